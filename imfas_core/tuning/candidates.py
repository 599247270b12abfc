"""The candidates of a race: their names and hyperparameters."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from imfas_core.metadataset import MetaDataset
from imfas_core.tuning.space import Params
from imfas_core.utils.errors import InputError, Parameter, format_names

MAX_CANDIDATE_COUNT = 5000

type Candidates = Iterable[str | Params] | Mapping[str, Params] | pd.DataFrame


def normalize_candidates(candidates: Candidates) -> dict[str, Params]:
    """Return each candidate's hyperparameters by name. An unnamed one is named by its hyperparameters."""
    pairs: list[tuple[Any, Any]] = []
    if isinstance(candidates, pd.DataFrame):
        pairs = list(zip(candidates.index, extract_params(candidates), strict=True))
    elif isinstance(candidates, Mapping):
        pairs = list(candidates.items())
    elif isinstance(candidates, Iterable) and not isinstance(candidates, str):
        pairs = [
            (_format_params(candidate), candidate) if isinstance(candidate, Mapping) else (candidate, {})
            for candidate in candidates
        ]
    if not pairs or not all(isinstance(params, Mapping) for _, params in pairs):
        raise InputError(
            t"{Parameter('candidates')} must be a non-empty list of names or of dicts of hyperparameters, a "
            t"dict from names to such dicts, or a table with a row per candidate."
        )
    name_counts = Counter(str(name) for name, _ in pairs)
    if duplicates := [name for name, name_count in name_counts.items() if name_count > 1]:
        raise InputError(
            t"{Parameter('candidates')} must have distinct names, but {format_names(duplicates)} are "
            t"listed twice."
        )
    return {str(name): dict(params) for name, params in pairs}


def extract_params(table: pd.DataFrame, reference_table: pd.DataFrame | None = None) -> list[Params]:
    """Return a dict per row of `table`, without its missing values.

    Logs and missing values turn integers into floats. A column is converted back if all of its values are
    integral, in `table` and in `reference_table`.
    """
    typed_table = pd.concat([table, reference_table], ignore_index=True).convert_dtypes()
    return [
        {str(name): value for name, value in row.items() if pd.isna(value) is not True}
        for row in typed_table[: len(table)].to_dict("index").values()
    ]


def validate_serializable(params_by_name: Mapping[str, Params]) -> None:
    """Raise InputError unless all hyperparameters can be written as JSON."""
    for name, params in params_by_name.items():
        try:
            json.dumps(params, default=np.generic.item)
        except TypeError, ValueError:
            raise InputError(
                f"The hyperparameters of {name!r} cannot be saved: they must be numbers, strings or lists, "
                f"got {params}."
            ) from None


def add_candidates(curves: MetaDataset, params_by_name: Mapping[str, Params]) -> MetaDataset:
    """Return one dataset's `curves` with these candidates, and their hyperparameters as features."""
    names = list(dict.fromkeys([*curves.algorithms, *params_by_name]))
    rows = [
        {name: value if isinstance(value, Real) else str(value) for name, value in params.items()}
        for params in params_by_name.values()
    ]
    features = pd.DataFrame(rows, list(params_by_name))
    extended_curves = curves.with_candidates(names, np.ones(len(names), bool))
    if features.columns.empty:
        return extended_curves
    return replace(extended_curves, algorithm_features=merge_features(features, curves.algorithm_features))


def merge_features(preferred: pd.DataFrame | None, fallback: pd.DataFrame | None) -> pd.DataFrame | None:
    """Return the rows of `preferred` that have any value, and for other labels the rows of `fallback`."""
    if preferred is None or fallback is None:
        return fallback if preferred is None else preferred
    preferred = preferred.dropna(how="all")
    return pd.concat([preferred, fallback.drop(preferred.index, errors="ignore")])


def _format_params(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in params.items())
