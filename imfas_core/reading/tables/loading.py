"""From a file or a DataFrame to `RawTable`s."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from imfas_core.reading.diagnostics import validate_size
from imfas_core.reading.files.formats import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from imfas_core.reading.files.text import MAX_BYTES
from imfas_core.reading.names import ColumnNames, normalize_name
from imfas_core.reading.tables.delimited import HEADER_SEARCH_ROW_COUNT, read_delimited_table
from imfas_core.reading.tables.raw_table import RawTable, format_cell
from imfas_core.utils.errors import InputError

MAX_ROW_COUNT = 25_000_000


class EmptyTableError(InputError):
    """A table has no rows. In a directory of logs, it is a run that has not started."""


def read_tables(path: Path, names: ColumnNames) -> list[RawTable]:
    """Return the nonempty tables in a file: one, or several for a workbook."""
    suffix = path.suffix.lower()
    try:
        if suffix in PARQUET_SUFFIXES:
            validate_size(path, pa.parquet.read_metadata(path).num_rows, MAX_ROW_COUNT, "rows")
            return [convert_dataframe(pd.read_parquet(path), names, str(path))]
        validate_size(path, path.stat().st_size, MAX_BYTES, "bytes")
        tables = (
            _read_workbook(path, names) if suffix in WORKBOOK_SUFFIXES else read_delimited_table(path, names)
        )
    except (OSError, csv.Error, pa.ArrowException, CalamineError) as error:
        raise InputError(f"{path} cannot be read: {error}. Check the file, or export it again.") from error
    for table in tables:
        validate_size(table.location, len(table.cells), MAX_ROW_COUNT, "rows")
    if not (tables := [table for table in map(_drop_repeated_headers, tables) if len(table.cells)]):
        raise make_empty_table_error(path)
    return tables


def convert_dataframe(frame: pd.DataFrame, names: ColumnNames, location: str) -> RawTable:
    """Return `frame` as a table. An index other than a plain range becomes its first columns."""
    validate_size(location, len(frame), MAX_ROW_COUNT, "rows")
    if not len(frame):
        raise make_empty_table_error(location)
    if frame.index.names != [None] or not isinstance(frame.index, pd.RangeIndex):
        levels = ["" if name is None or name in frame.columns else name for name in frame.index.names]
        frame = frame.reset_index(names=levels, allow_duplicates=True)
    header = [
        " ".join(map(format_cell, name if isinstance(name, tuple) else [name])).strip() for name in frame
    ]
    cells = frame.set_axis(range(len(header)), axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    return RawTable(location, header, cells, names)


def make_empty_table_error(location: object) -> EmptyTableError:
    """Return the error for a table or log without rows."""
    return EmptyTableError(f"{location} is empty. It needs a header, and at least one row below it.")


def _read_workbook(path: Path, names: ColumnNames) -> list[RawTable]:
    tables = []
    with CalamineWorkbook.from_path(path) as workbook:
        for title in workbook.sheet_names:
            worksheet = workbook.get_sheet_by_name(title, load_merged_cells=path.suffix.lower() != ".ods")
            if not (
                rows := [list(map(format_cell, row)) for row in worksheet.to_python(skip_empty_area=False)]
            ):
                continue
            # pandas merges the cells of repeated index labels.
            for (first_row, column), (last_row, _) in worksheet.merged_cell_ranges or ():
                for row in rows[first_row + 1 : last_row + 1] if column < len(rows[0]) else ():
                    row[column] = rows[first_row][column]
            header = max(rows[:HEADER_SEARCH_ROW_COUNT], key=names.score_header)
            header_number = rows.index(header) + 1
            row_numbers = range(header_number + 1, len(rows) + 1)
            cells = pd.DataFrame(rows[header_number:], row_numbers, range(len(header)), "str")
            tables.append(RawTable(f"{path}, sheet {title!r}", header, cells, names, title))
    # Worksheets of notes or features have fewer recognized column names than those of curves.
    name_counts = [names.score_header(table.header)[0] for table in tables]
    return [table for table, count in zip(tables, name_counts, strict=True) if count == max(name_counts)]


def _drop_repeated_headers(table: RawTable) -> RawTable:
    """Concatenated files repeat their header. A second header with other columns is an error."""
    header = table.normalized_header
    recognized_columns = [index for index, name in enumerate(header) if name in table.names.header_names]
    if not recognized_columns or table.cells.empty:
        return table
    key_cells = pc.ascii_lower(pc.ascii_trim_whitespace(pa.array(table.cells[recognized_columns[0]])))
    recognized_names = pc.ascii_lower(
        pa.array([table.header[index] for index in recognized_columns], key_cells.type)
    )
    candidate_rows = np.flatnonzero(pc.is_in(key_cells, recognized_names))
    is_header = np.zeros(len(table.cells), bool)
    for row, cells in zip(candidate_rows, table.cells.iloc[candidate_rows].to_numpy().tolist(), strict=True):
        is_header[row] = list(map(normalize_name, cells)) == header
        if not is_header[row] and table.names.score_header(cells) >= table.names.score_header(header):
            raise table.make_error(
                "a second header with other columns. Pass the parts as a list of files.", row
            )
    return table.select_rows(~is_header)
