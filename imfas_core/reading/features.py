"""Tables of meta-features and algorithm features, which are joined to the curves by label."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from imfas_core.files import PathLike
from imfas_core.reading.names import RUN_COLUMNS, ColumnNames, is_index_name, normalize_name
from imfas_core.reading.runs.curve_table import CurveTable
from imfas_core.reading.tables.loading import convert_dataframe, read_tables
from imfas_core.reading.tables.raw_table import RawTable
from imfas_core.utils.errors import format_names
from imfas_core.utils.metrics import infer_metric_properties

type FeatureSource = PathLike | pd.DataFrame

RUN_NAME_COLUMNS = ("name", "tags.mlflow.runname")
# A table with one of these columns is a tracker's list of runs.
TRACKER_TABLE_COLUMNS = {"start_time", "datetime_start", "status", "state", "runtime", "run_id"}
PARAMETER_PREFIX = re.compile(r"params?[._]|config[./]")
BOOKKEEPING_COLUMN = re.compile(
    r"(start|end)_time|datetime_.*|duration|runtime|created|updated|status|state|user|source_(type|name)|name"
    r"|experiment_id|artifact_uri|(metrics|tags|mlflow)[./].*|(best|final|last)_(epoch|step)"
)
LAST_WORD = re.compile(r"(?:.*?[_./])??(?P<word>top_\d+|[^_./]+)(?:_epoch|_step)?")
GENERIC_RESULT_WORD = re.compile(r"(score|value)\d*")
# Hyperparameters whose names end in the name of a metric.
HYPERPARAMETER_WORDS = re.compile(r"weight|lambda|clip|.value|^(.*[./]|mixed_)?precision$")
# A history with more datasets than this must have meta-features for at least one. New datasets need not.
MAX_NEW_DATASET_COUNT = 2
INT64_LIMIT = 2**63


def read_meta_features(
    source: FeatureSource | None, datasets: Sequence[str], names: ColumnNames
) -> pd.DataFrame | None:
    """Return the table of meta-features, indexed by dataset, or None if there is no `source`."""
    return (
        None
        if source is None
        else _read_features(source, "dataset", {label: label for label in datasets}, names)
    )


def read_algorithm_features(
    source: FeatureSource | None, curves: CurveTable, algorithms: Sequence[str], names: ColumnNames
) -> pd.DataFrame | None:
    """Return the logged hyperparameters, overridden by those in `source`, with one row per algorithm."""
    features = curves.features
    if features is not None:
        features = features[~features.index.duplicated()].sort_index(axis=1)
    if source is not None:
        aliases = curves.runs.melt("algorithm", ["run", "tracker_id"]).astype(str)[["value", "algorithm"]]
        label_by_name = dict(aliases.drop_duplicates().drop_duplicates("value", keep=False).to_numpy())
        label_by_name.pop("", None)
        user_features = _read_features(
            source, "algorithm", label_by_name | {label: label for label in algorithms}, names
        )
        features = user_features if features is None else user_features.astype(object).combine_first(features)
    if features is None:
        return None
    features = features.reindex(list(algorithms))
    return pd.DataFrame({name: _infer_dtype(values) for name, values in features.items()}, features.index)


def _infer_dtype(values: pd.Series) -> pd.Series:
    """Return `values` in the type that they share. Integers stay integers beside a missing value."""
    dtype = pd.api.types.infer_dtype(values.dropna().astype(object))
    if dtype == "integer" and values.dropna().abs().max() < INT64_LIMIT:
        return values.astype("Int64" if values.hasnans else "int64")
    return values.astype(float) if dtype in ("floating", "mixed-integer-float") else values.infer_objects()


def _read_features(
    source: FeatureSource, role: str, label_by_name: Mapping[str, str], names: ColumnNames
) -> pd.DataFrame:
    """Return a table with one row per label. `role` is "dataset" or "algorithm"."""
    names = names.select_role(role)
    if isinstance(source, pd.DataFrame):
        table = convert_dataframe(source, names, f"The table of {role} features")
    else:
        # In a workbook that also holds the curves, the features are on the worksheet with the fewest rows.
        table = min(read_tables(Path(source).expanduser(), names), key=lambda table: len(table.cells))
    key_columns = _find_key_columns(table, role, label_by_name)
    table = table.select_rows(np.asarray(table.read_labels(key_columns) != ""))
    if table.cells.empty:
        raise table.make_error("no row has a label. Fill them in.", column=key_columns[0])
    row_names = table.read_labels(key_columns)
    labels = pd.Index([label_by_name.get(name, name) for name in row_names], dtype="str")
    columns = [
        index
        for index, name in enumerate(table.header)
        if index not in key_columns and not is_index_name(name)
    ]
    if len({table.header[index] for index in columns}) < len(columns):
        raise table.make_error("two columns have the same name. Rename one.")
    if role == "dataset":  # only a hyperparameter may mix words and numbers, such as "sqrt" and 0.5
        values = {table.header[index]: table.read_values(index, strict=True) for index in columns}
    else:
        values = {
            table.header[index]: table.read_hyperparameter(index) for index in _drop_results(table, columns)
        }
    features = pd.DataFrame(values, labels)

    is_copy = features.reset_index(allow_duplicates=True).duplicated().to_numpy()
    is_further_seed = labels.duplicated() & ~pd.Index(row_names).duplicated()
    is_redundant = is_copy | is_further_seed
    if (is_conflict := labels.duplicated() & ~is_redundant).any():
        row = int(is_conflict.argmax())
        raise table.make_error(f"{labels[row]!r} has a second row, with other values. Keep one.", row)
    _validate_labels(table, role, labels, sorted(set(label_by_name.values()) - {""}))
    return features[~is_redundant]


def _validate_labels(table: RawTable, role: str, labels: pd.Index, curve_labels: list[str]) -> None:
    unused_labels = {_normalize_label(label): label for label in labels.difference(curve_labels)}
    missing_labels = sorted(set(curve_labels) - set(labels))
    for label in missing_labels:
        if similar_label := unused_labels.get(_normalize_label(label)):
            raise table.make_error(
                f"{similar_label!r} is {label!r} in the curves. Labels are text: spell them identically."
            )
    may_all_be_new = role == "dataset" and len(curve_labels) <= MAX_NEW_DATASET_COUNT
    if len(missing_labels) == len(curve_labels) and not may_all_be_new:
        raise table.make_error(
            f"its labels, {format_names(labels)}, match none in the curves: {format_names(curve_labels)}. "
            "Use the same labels, or omit the table."
        )


def _normalize_label(label: str) -> str:
    """Remove the differences that a spreadsheet or a typist introduces, as between 1.10 and 1.1."""
    try:
        return repr(float(label))
    except ValueError:
        return normalize_name(label).rstrip(".")


def _find_key_columns(table: RawTable, role: str, label_by_name: Mapping[str, str]) -> list[int]:
    """Return the columns of labels. A tracker's table has ids and names, and the curves may use either."""
    header, label_names = table.normalized_header, table.names.header_names
    if role not in table.names.user_columns and table.find_column(role) is None:
        match_counts = {
            index: table.read_labels([index]).isin(list(label_by_name)).sum()
            for index, name in enumerate(header)
            if name in label_names or name in RUN_NAME_COLUMNS
        }
        if any(match_counts.values()):
            return [max(match_counts, key=match_counts.__getitem__)]
    has_only_index = is_index_name(header[0]) and label_names.isdisjoint(header)
    return [0] if has_only_index else table.require_role(role)


def _drop_results(table: RawTable, columns: list[int]) -> list[int]:
    """Return the columns that are hyperparameters. A result among the features would leak the ranking."""
    header = table.normalized_header
    result_columns = [
        index
        for index in columns
        if _is_result_name(header[index], table.names.metric) and table.read_values(index).dtype.kind == "f"
    ]
    if TRACKER_TABLE_COLUMNS.intersection(header):
        if parameter_columns := [index for index in columns if PARAMETER_PREFIX.match(header[index])]:
            return parameter_columns
        columns = [
            index
            for index in columns
            if not (BOOKKEEPING_COLUMN.fullmatch(header[index]) or header[index] in RUN_COLUMNS)
        ]
        # MLflow's runs.csv lists all parameters before the first metric.
        leading_columns = list(takewhile(lambda index: index not in result_columns, columns))
        if leading_columns and "start_time" in header:
            return leading_columns
    return [index for index in columns if index not in result_columns]


def _is_result_name(name: str, metric: str) -> bool:
    if name == normalize_name(metric):
        return True
    if HYPERPARAMETER_WORDS.search(name) or not (match := LAST_WORD.fullmatch(name)):
        return False
    return bool(
        GENERIC_RESULT_WORD.fullmatch(match["word"]) or infer_metric_properties(match["word"]).direction
    )
