"""Conversion of arrays to the JSON values that the view receives."""

import json
import math
from typing import Any

import numpy as np

from imfas_core.utils.curves import Array

type Json = dict[str, Any]


def to_rounded_list(values: Array, digits: int) -> list[Any]:
    """Return `values` as nested lists, with `digits` significant digits and None for NaN and infinity."""
    if values.dtype.kind == "i":
        return values.tolist()
    rounded = [
        float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in values.ravel().tolist()
    ]
    return np.array(rounded, object).reshape(values.shape).tolist()


def serialize_json(value: Json) -> str:
    """Return `value` as compact, strictly valid JSON."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def select_even_indices(item_count: int, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced indices from 0 to `item_count - 1`."""
    return np.linspace(0, item_count - 1, min(item_count, max_count)).round().astype(int)
