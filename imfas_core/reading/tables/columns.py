"""One run's log as arrays by column name, from a CSV file, a `RawTable` or JSON records."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from imfas_core.reading.files.text import read_head
from imfas_core.reading.names import TOTAL_LABELS, ColumnNames, normalize_name
from imfas_core.reading.runs.run import LOGGED_NAN
from imfas_core.reading.tables.raw_table import RawTable, format_cell
from imfas_core.reading.tables.roles import infer_column_roles
from imfas_core.utils.curves import Array

# Each array holds floats, with NaN where empty and LOGGED_NAN where "nan" was written, or else objects.
type LogColumns = dict[str, Array]

KEY_COLUMNS = ("metric", "key", "tag")
MAX_FAST_PATH_BYTES = 1 << 24
FAST_PATH_OPTIONS = {
    "read_options": pa.csv.ReadOptions(use_threads=False),
    "convert_options": pa.csv.ConvertOptions(null_values=["", "NA"], timestamp_parsers=[]),
}


def try_read_regular_csv(path: Path, names: ColumnNames) -> LogColumns | None:
    """Return one run's log if it is a CSV file exactly as a program writes it, and otherwise None.

    This is the fast path for directories of thousands of logs.
    """
    data = read_head(path, MAX_FAST_PATH_BYTES)
    if not data.endswith(b"\n") or len(data) >= MAX_FAST_PATH_BYTES:
        return None
    header_line = data[: data.find(b"\n")].decode(errors="replace")
    header = tuple(name.strip() for name in header_line.split(","))
    roles = infer_column_roles(header, names)
    has_distinct_names = len(set(map(normalize_name, header))) == len(header)
    is_undecorated = '"' not in header_line and header_line.isascii()
    if not (is_undecorated and has_distinct_names and roles.counters) or roles.labels:
        return None
    try:
        table = pa.csv.read_csv(pa.py_buffer(data), **FAST_PATH_OPTIONS)
        columns = dict(zip(header, map(_convert_arrow_column, table.columns), strict=True))
    except ValueError:  # includes pyarrow's errors
        return None
    used_names = [roles.score, roles.seconds, roles.learning_rate, *roles.counters.values()]
    numeric_names = [name for name in used_names if name is not None] if roles.score else header
    if not len(table) or any(columns[name].dtype.kind != "f" for name in numeric_names):
        return None
    finest_counter = columns[list(roles.counters.values())[-1]]
    return None if np.isnan(finest_counter).any() else columns


def _convert_arrow_column(column: pa.ChunkedArray) -> Array:
    if pa.types.is_null(column.type):
        return np.full(len(column), np.nan)
    values = column.to_numpy()
    if values.dtype.kind == "f" and (is_nan := np.isnan(values)).sum() > column.null_count:
        return np.where(is_nan & column.is_valid().to_numpy(), LOGGED_NAN, values)
    return values.astype(float) if values.dtype.kind == "i" else values


def convert_table(table: RawTable, phase: str = "") -> LogColumns:
    """Return the columns of a table that holds one run."""
    roles = infer_column_roles(tuple(table.header), table.names, phase)
    key_columns = table.find_columns(KEY_COLUMNS)
    numeric_names = [roles.score, roles.seconds, *roles.counters.values(), "value" if key_columns else None]
    numeric_columns = table.find_columns(name for name in numeric_names if name is not None)
    if format_cell(table.cells.iat[-1, 0]).lower() in TOTAL_LABELS:
        raise table.make_error("this looks like a row of totals. Remove it.", -1)
    columns = {
        name: table.read_numbers(index, LOGGED_NAN) if index in numeric_columns else table.read_values(index)
        for index, name in enumerate(table.header)
    }
    if roles.score and roles.counters:
        has_no_counter = np.all([np.isnan(columns[name]) for name in roles.counters.values()], axis=0)
        if (is_invalid := has_no_counter & ~np.isnan(columns[roles.score])).any():
            raise table.make_error(
                "a score needs a step. Fill it in, or remove the row.", int(is_invalid.argmax())
            )
    return columns


def convert_records(records: Sequence[Mapping[str, Any]]) -> LogColumns:
    """Return the columns of JSON records. Nested keys are joined by slashes."""
    flat_records = [dict(_iterate_fields(record)) for record in records]
    columns = {}
    for key in dict.fromkeys(key for record in flat_records for key in record):
        values = [record.get(key) for record in flat_records]
        with suppress(ValueError, TypeError, OverflowError):
            numbers = np.array(values, float)
            is_logged = np.array([value is not None for value in values])
            columns[key] = np.where(np.isnan(numbers) & is_logged, LOGGED_NAN, numbers)
            continue
        columns[key] = np.array([None if value is None else str(value) for value in values], object)
    return columns


def _iterate_fields(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _iterate_fields(value, f"{prefix}{key}/")
        elif not isinstance(value, list):
            yield prefix + key, value
        elif len(value) == 1 and isinstance(value[0], float):  # such as a scheduler's get_last_lr()
            yield prefix + key, value[0]
