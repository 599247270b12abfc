"""A table as it was stored, and the parsing of its cells as labels or numbers."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from string.templatelib import Template
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from imfas_core.reading.names import COLUMN_ALIASES, STATE_BY_NAME, STATE_COLUMNS, ColumnNames, normalize_name
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, Parameter, format_names, make_unknown_name_error

MISSING_CELLS = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "–", "—", "?")
# A number, by its decimal mark. The other mark, a space or an apostrophe may group thousands.
NUMBER_PATTERNS = {
    mark: rf"[+-]?(([1-9]\d{{0,2}}([{separator} ']\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
    r"|[+-]?(inf|infinity|nan)"
    for mark, separator in (".,", ",.")
}
EXACT_INTEGER_PATTERN = r"[+-]?\d{1,15}"  # a float holds these exactly
# The decimal mark of a table is inferred from this many of its first rows and columns.
SAMPLE_ROW_COUNT, SAMPLE_COLUMN_COUNT = 100, 30
MAX_COLUMNS_SHOWN = 12


def format_cell(cell: object) -> str:
    """Return a cell as text. The float 3.0, as spreadsheets and pandas store the label 3, becomes "3"."""
    if isinstance(cell, float | np.floating) and cell.is_integer():
        return str(int(cell))
    text = re.sub(r'^\s+"(.*)"\s*$', r"\1", str(cell))
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\0", "").strip()


@dataclass(frozen=True)
class RawTable:
    """Cells under a header. Methods take row and column indices, and their errors name both.

    Attributes:
        location: The file, and the worksheet if there is one, for error messages.
        header: The column names.
        cells: Columns are numbered from 0. The index holds the row numbers that the user sees.
        names: The names by which columns are recognized.
        title: The name of the worksheet, or "".
    """

    location: str
    header: list[str]
    cells: pd.DataFrame
    names: ColumnNames
    title: str = ""

    def make_error(
        self, problem: str | Template | InputError, row: int | None = None, column: int | None = None
    ) -> InputError:
        """Return an error that says where `problem` is."""
        row_text = "" if row is None else f", row {self.cells.index[row]}"
        column_text = "" if column is None else f", column {self.header[column]!r}"
        return InputError(t"{self.location}{row_text}{column_text}: {problem}")

    def select_rows(self, rows: Array) -> Self:
        """Return the table with only `rows`, which are indices or a mask."""
        return self if rows.dtype == bool and rows.all() else replace(self, cells=self.cells.iloc[rows])

    @cached_property
    def normalized_header(self) -> list[str]:
        """The header after `normalize_name`."""
        return [normalize_name(name) for name in self.header]

    def find_column(self, name: str) -> int | None:
        """Return the index of the column called `name`, in any letter case, or None."""
        normalized_name = normalize_name(name)
        indices = [index for index, text in enumerate(self.normalized_header) if text == normalized_name]
        indices = [index for index in indices if self.header[index] == name] or indices
        if len(indices) > 1:
            raise self.make_error(f"{len(indices)} columns are called {name!r}. Keep one of them.")
        return indices[0] if indices else None

    def find_columns(self, names: Iterable[str]) -> list[int]:
        """Return the indices of those of `names` that are columns."""
        return [index for index in map(self.find_column, names) if index is not None]

    def find_role(self, role: str) -> list[int]:
        """Return the columns that the user named for `role`, or else the one with a default name, if any."""
        if user_columns := self.names.user_columns.get(role):
            absent_names = [name for name in user_columns if self.find_column(name) is None]
            if not absent_names:
                return self.find_columns(user_columns)
            if self.find_column(role) is None:
                raise self.make_error(make_unknown_name_error("column", absent_names[0], self.header))
        if indices := self.find_columns([role]):
            return indices
        name_groups = ([self.names.metric], *self.names.user_columns.values())
        assigned_names = {normalize_name(name) for names in name_groups for name in names}
        indices = self.find_columns(name for name in COLUMN_ALIASES[role] if name not in assigned_names)
        if len(indices) > 1:
            choices = [self.header[index] for index in indices]
            example = Parameter("columns", {role: choices[0]})
            raise self.make_error(
                t"each of {format_names(choices)} could be the {role}. Select one, as in {example}."
            )
        return indices

    def require_role(self, role: str) -> list[int]:
        """Return `find_role(role)`, or raise InputError if it is empty."""
        if indices := self.find_role(role):
            return indices
        raise self.make_error(
            t"no {role!r} column among {format_names(self.header, MAX_COLUMNS_SHOWN)}. "
            t"Add one, or name it, as in {Parameter('columns', {role: 'NAME'})}."
        )

    def read_labels(self, columns: Sequence[int]) -> pd.Categorical:
        """Return the columns as text, joined by " / ", and "" where empty."""
        codes, labels = np.zeros(len(self.cells), np.int64), [""]
        for column in columns:
            cells = self.cells[column]
            # Only distinct cells are formatted, for speed. Dicts, as in a column of configurations, are
            # formatted first, since they cannot be hashed.
            cell_codes, distinct_cells = pd.factorize(
                cells.map(format_cell, "ignore") if cells.dtype == object else cells
            )
            texts = ["", *map(format_cell, distinct_cells.tolist())]
            if labels == [""]:
                codes, labels = cell_codes + 1, texts
            else:
                codes, pair_codes = pd.factorize(codes * len(texts) + cell_codes + 1)
                pairs = [(labels[code // len(texts)], texts[code % len(texts)]) for code in pair_codes]
                labels = [" / ".join(pair) if any(pair) else "" for pair in pairs]
        label_codes, distinct_labels = pd.factorize(pd.Index(labels))
        return pd.Categorical.from_codes(label_codes[codes], distinct_labels)

    def read_numbers(self, column: int, nan_value: float = np.nan) -> Array:
        """Return a column as floats: NaN where it is empty, and `nan_value` where it says "nan"."""
        cells = self.cells[column]
        if pd.api.types.is_numeric_dtype(cells):
            return cells.to_numpy(float, na_value=np.nan)
        values = None
        if "," not in self._decimal_marks:
            text = pa.array(cells if cells.dtype == "str" else cells.astype("string[pyarrow]"))
            with suppress(pa.ArrowInvalid):
                values = pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64())
        if values is None:
            values = self._parse_formatted_numbers(column)
        numbers = np.asarray(values)
        return np.where(np.isnan(numbers) & np.asarray(values.is_valid()), nan_value, numbers)

    def read_steps(self, column: int, scores: Array) -> Array:
        """Return a column of fidelities, which must be finite and >= 0 wherever `scores` is not NaN."""
        steps = self.read_numbers(column)
        if (is_invalid := ~np.isnan(scores) & ~(np.isfinite(steps) & (steps >= 0))).any():
            row = int(is_invalid.argmax())
            problem = f"a score needs a step >= 0, got {str(self.cells[column].iloc[row])!r}."
            raise self.make_error(f"{problem} Fill it in, or remove the row.", row, column)
        return steps

    def read_values(self, column: int, strict: bool = False) -> Array:
        """Return numbers if all cells are, and otherwise text. `strict` rejects text among mostly numbers."""
        try:
            if self.cells[column].dtype.kind != "b":
                return self.read_numbers(column)
        except InputError:
            if strict and is_mostly_numeric(np.asarray(self.read_labels([column]))):
                raise
        return np.array([text or None for text in self.read_labels([column])], object)

    def read_hyperparameter(self, column: int) -> Array:
        """Return `read_values(column)`, with integers if all cells are written as integers."""
        values = self.read_values(column)
        cells = self.cells[column].dropna().astype(str).str.strip()
        is_integer = cells[~cells.str.lower().isin(MISSING_CELLS)].str.fullmatch(EXACT_INTEGER_PATTERN)
        if values.dtype.kind == "f" and len(is_integer) and is_integer.all():
            return np.array([None if np.isnan(value) else int(value) for value in values], object)
        return values

    def read_configurations(self, prefix: str) -> list[dict[str, object]]:
        """Return for each row the hyperparameters in the columns whose names start with `prefix`."""
        columns = {
            self.header[index][len(prefix) :]: self.read_hyperparameter(index).tolist()
            for index, name in enumerate(self.normalized_header)
            if name.startswith(prefix)
        }
        return [{name: values[row] for name, values in columns.items()} for row in range(len(self.cells))]

    def read_states(self) -> Array:
        """Return each row's state, from a column such as Optuna's `state` or MLflow's `status`."""
        labels = self.read_labels(self.find_columns(STATE_COLUMNS)[:1])
        states = [STATE_BY_NAME.get(normalize_name(label), "") for label in labels.categories]
        return np.array(states, object)[labels.codes]

    def parse_header_numbers(self, texts: Iterable[str]) -> Array:
        """Return numbers that are part of column names, parsed with the table's decimal mark."""
        cells = pd.DataFrame({0: list(texts)}).rename(lambda _: "1")
        table = replace(self, header=["header"], cells=cells)
        vars(table)["_decimal_marks"] = self._decimal_marks
        return table.read_numbers(0)

    def _parse_formatted_numbers(self, column: int) -> pa.Array:
        """Parse numbers as people and spreadsheets write them, with one decimal mark in the whole column."""
        text = self.cells[column].astype("string[pyarrow]")
        text = text.str.strip(" \t\xa0\"'").str.lower()  # MLflow writes an apostrophe before a minus sign
        if text.str.contains("[^ -~]").any():
            text = text.str.normalize("NFKC").str.replace("−", "-")
        text = text.mask(text.isin(MISSING_CELLS))
        mark = self._choose_decimal_mark(text, column)
        for separator in " '" + ("," if mark == "." else "."):
            text = text.str.replace(separator, "")
        return pa.array(text.str.replace(",", ".")).cast(pa.float64())

    def _choose_decimal_mark(self, text: pd.Series, column: int) -> str:
        is_valid = {
            mark: text.str.fullmatch(pattern).to_numpy(bool, na_value=True)
            for mark, pattern in NUMBER_PATTERNS.items()
        }
        marks = [mark for mark in is_valid if is_valid[mark].all()]
        if not marks:
            is_text = ~(is_valid["."] | is_valid[","])
            row = int((is_text if is_text.any() else ~max(is_valid.values(), key=np.sum)).argmax())
            problem = "is not a number" if is_text.any() else "has another decimal mark than the rest"
            raise self.make_error(
                f"{self.cells[column].iloc[row]!r} {problem}. Correct or empty it.", row, column
            )
        if len(marks) == 1:
            return marks[0]
        if len(self._decimal_marks) == 1:
            return next(iter(self._decimal_marks))
        if (is_ambiguous := text.str.contains("[,.]" if self._decimal_marks else ",", na=False)).any():
            row = int(is_ambiguous.argmax())
            problem = f"{text.iloc[row]!r} may have decimals or thousands."
            raise self.make_error(f"{problem} Write it as in 1234 or 1.2340.", row, column)
        return "."

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The decimal marks of the unambiguous numbers in the first cells. They decide what 1.000 means."""
        sample = self.cells.iloc[:SAMPLE_ROW_COUNT, :SAMPLE_COLUMN_COUNT].to_numpy(object).ravel()
        possible_marks = map(_find_decimal_marks, set(map(format_cell, sample)))
        return {marks[0] for marks in possible_marks if len(marks) == 1}


def is_mostly_numeric(values: Array) -> bool:
    """Return whether `values` are floats, or text whose first nonempty cells are mostly numbers."""
    if values.dtype.kind == "f":
        return True
    cells = list(islice(filter(None, values), SAMPLE_ROW_COUNT))
    return 2 * sum(bool(_find_decimal_marks(str(cell))) for cell in cells) > len(cells)


def _find_decimal_marks(text: str) -> list[str]:
    """Return the decimal marks under which `text` is a number."""
    return [mark for mark, pattern in NUMBER_PATTERNS.items() if re.fullmatch(pattern, text.lower())]
