"""The members of a `MetaDataset` as a tree of JSON values and arrays, and the checksum of that tree."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from imfas_core.utils.archive import Tree
from imfas_core.utils.curves import Array

# For each feature table, the axis whose labels are its index.
FEATURE_TABLE_AXES = {"meta_features": "datasets", "algorithm_features": "algorithms"}
# Written only when they are set, so that curves without them have one checksum in format versions 2 and 3.
OPTIONAL_MEMBERS = ("learning_rates", "learning_rate_feature", "fidelity_unit")


def encode_members(members: Mapping[str, Any]) -> Tree:
    """Return the keyword arguments of a `MetaDataset` as a tree for `write_archive`."""
    return {
        name: _encode_table(value) if isinstance(value, pd.DataFrame) else value
        for name, value in members.items()
        if name not in OPTIONAL_MEMBERS or (value is not None and len(value) > 0)
    }


def decode_members(tree: Tree) -> dict[str, Any]:
    """Invert `encode_members`.

    Each format version has only added optional members and columns of `runs`. The constructor of
    `MetaDataset` supplies their defaults, which migrates versions 1 and 2.
    """
    members = dict(tree)
    for table_name, axis in FEATURE_TABLE_AXES.items():
        members[axis] = tuple(tree[axis])
        if tree[table_name] is not None:
            members[table_name] = pd.DataFrame(dict(tree[table_name]), index=list(tree[axis]))
    if tree.get("runs") is not None:
        members["runs"] = pd.DataFrame(dict(tree["runs"]))
    return members


def compute_checksum(tree: Tree) -> str:
    """Return the SHA-256 digest of a tree from `encode_members`."""
    return hashlib.sha256(json.dumps(tree, default=_hash_array).encode()).hexdigest()


def _hash_array(array: Array) -> str:
    # NaN has many bit patterns, which differ between machines.
    return hashlib.sha256(np.where(np.isnan(array), np.nan, array).tobytes()).hexdigest()


def _encode_table(table: pd.DataFrame) -> list[tuple[str, list[object]]]:
    return [(str(name), _encode_column(column)) for name, column in table.items()]


def _encode_column(column: pd.Series) -> list[object]:
    """Return the column as JSON values: a missing number is NaN, and a missing string is None."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan).tolist()
    return [None if pd.isna(value) else str(value) for value in column]
