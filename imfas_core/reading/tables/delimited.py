"""Delimited text, such as CSV, as programs, spreadsheets and people write it."""

import csv
import io
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from imfas_core.reading.files.text import LINE_BREAK, check_last_number, read_text
from imfas_core.reading.names import COLUMN_ALIASES, EPOCH_COLUMNS, STEP_COLUMNS, ColumnNames, normalize_name
from imfas_core.reading.tables.raw_table import RawTable, format_cell
from imfas_core.utils.errors import InputError

SEPARATORS = ",;\t|"
HEADER_SEARCH_ROW_COUNT = 50
HEAD_LENGTH = 1 << 22
TAIL_LENGTH = 1 << 14
BLOCK_BYTES = 1 << 24
# An unterminated last line is compared with this many lines above it.
REFERENCE_LINE_COUNT = 10
MAX_LINE_LENGTH_SHOWN = 60
# Only a table with one of these columns grows by a line per step, and so can end in a partial line.
COUNTER_NAMES = {"fidelity", "l", *COLUMN_ALIASES["fidelity"], *EPOCH_COLUMNS, *STEP_COLUMNS}


def read_delimited_table(path: Path, names: ColumnNames) -> list[RawTable]:
    """Return the table in a text file, with all cells as text, or no table if the file is blank."""
    text = read_text(path)
    head_lines = list(islice(io.StringIO(text[:HEAD_LENGTH], newline=""), HEADER_SEARCH_ROW_COUNT))
    if not any(map(str.strip, head_lines)):
        return []
    if "\0" in head_lines[0]:
        raise InputError(f"{path} is not a table. Save it as CSV, TSV, Parquet or xlsx.")
    header_index, separator, header = _find_header(head_lines, names)
    if COUNTER_NAMES.intersection(map(normalize_name, header)):
        text = text[: len(text) - _measure_partial_line(path, text[-TAIL_LENGTH:], separator)]
    title_byte_count = len("".join(head_lines[:header_index]).encode())
    ends_with_quote = text[-TAIL_LENGTH:].rstrip().endswith('"')
    body = pa.py_buffer(text.encode())[title_byte_count:]
    del text

    cells, irregular_lines = _parse_cells(body, separator, len(header), first_row_number=header_index + 1)
    if not ends_with_quote and "\n" in "".join(cells.iloc[-1:, -1]):
        raise InputError(
            f"{path}, row {cells.index[-1]}: a quotation mark is never closed. Close or remove it."
        )
    if irregular_lines:
        rows = [
            _pad_row(line, separator, len(header), f"{path}, row {row_number}")
            for row_number, line in irregular_lines.items()
        ]
        cells = pd.concat([cells, pd.DataFrame(rows, list(irregular_lines), dtype="str")]).sort_index()
    return [RawTable(str(path), list(map(format_cell, header)), cells.iloc[1:], names)]


def _find_header(lines: list[str], names: ColumnNames) -> tuple[int, str, list[str]]:
    """Return the line index, separator and cells of the first split that has the most recognized names."""
    splits = [
        (index, separator, _split_line(line, separator))
        for index, line in enumerate(lines)
        for separator in SEPARATORS
    ]
    return max(splits, key=lambda split: names.score_header(split[-1]))


def _split_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # under the wrong separator, a long line exceeds the limit for one cell
        return []


def _measure_partial_line(path: Path, tail: str, separator: str) -> int:
    """Return the length of a last line that was only partly written, or 0."""
    *lines, last_line = LINE_BREAK.split(tail)
    last_cells = _split_line(last_line, separator)
    # The first line is the header, or was cut by the start of `tail`.
    reference_lines = lines[1:][-REFERENCE_LINE_COUNT:] or lines
    rows = list(filter(None, (_split_line(line, separator) for line in reference_lines)))
    if not (last_cells and rows):
        return 0
    if len(last_cells) < min(map(len, rows)) or last_line.count('"') % 2:
        return len(last_line)
    if last_line.endswith('"'):
        return 0
    previous_cells = [row[len(last_cells) - 1].strip() for row in rows if len(row) >= len(last_cells)]
    return 0 if check_last_number(path, last_cells[-1].strip(), previous_cells) else len(last_line)


def _parse_cells(
    body: pa.Buffer, separator: str, column_count: int, first_row_number: int
) -> tuple[pd.DataFrame, dict[int, str]]:
    """Return the rows that have `column_count` cells, and the text of the others, both by row number."""
    irregular_lines: dict[int, str] = {}

    def handle_irregular_row(row: pa.csv.InvalidRow) -> str:
        irregular_lines[first_row_number + row.number - 1] = row.text
        return "skip"

    column_names = [str(index) for index in range(column_count)]
    table = pa.csv.read_csv(
        body,
        pa.csv.ReadOptions(column_names=column_names, use_threads=False, block_size=BLOCK_BYTES),
        pa.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=handle_irregular_row,
        ),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(column_names, pa.large_string()), check_utf8=False),
    )
    row_numbers = pd.RangeIndex(first_row_number, first_row_number + len(table) + len(irregular_lines))
    cells = table.to_pandas().set_axis(range(column_count), axis=1)
    cells.index = row_numbers.difference(list(irregular_lines))
    return cells, irregular_lines


def _pad_row(line: str, separator: str, column_count: int, location: str) -> list[str]:
    """Pad a short row. Reject a long one, since its cells may be under the wrong columns."""
    cells = _split_line(line, separator)
    excerpt = line[:MAX_LINE_LENGTH_SHOWN]
    if line.startswith(("# ", "```")) and len(cells) == 1:
        return [""] * column_count
    if line.count('"') % 2 or not cells:
        raise InputError(f"{location}: a quotation mark is never closed, in {excerpt!r}. Close or remove it.")
    if any(map(str.strip, cells[column_count:])):
        raise InputError(
            f"{location}: {len(cells)} cells under a header of {column_count}, in {excerpt!r}. "
            f"Put quotation marks around any value that contains {separator!r}."
        )
    return (cells + [""] * column_count)[:column_count]
