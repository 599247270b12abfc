"""The columns of a wide table, which has one column of scores per step."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from imfas_core.reading.diagnostics import validate_size
from imfas_core.reading.names import COLUMN_ALIASES, normalize_name
from imfas_core.reading.runs.run import LOGGED_NAN
from imfas_core.reading.tables.loading import MAX_ROW_COUNT
from imfas_core.reading.tables.raw_table import RawTable
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import format_names

STEP_COLUMN = re.compile(r"(?P<prefix>.*?)(?P<step>\d[\d.,]*(?:e[+-]?\d+)?)(?P<suffix>\D*)", re.IGNORECASE)
# Words that may accompany the step in a column name.
STEP_WORDS = (*COLUMN_ALIASES["fidelity"], "fidelity", "steps", "iter", "ep", "at", "size", *"efstx")
METRIC_AND_STEP = re.compile(
    rf"(?P<metric>.+?)[@_ -]+(({'|'.join(STEP_WORDS)})[_ -]?)?\d[\d.]*", re.IGNORECASE
)


def find_step_columns(table: RawTable, extra_words: Iterable[str] = ()) -> dict[int, float]:
    """Return the step of each column with a name such as "5", "epoch_5" or "accuracy@5"."""
    families = _group_step_columns(table, extra_words)
    metric_words = _split_words(table.names.metric)
    keys = [words for words in families if words >= metric_words] or list(families)
    # A single column "f1" is the F1 score, and not fidelity 1.
    keys = [
        words for words in keys if [table.normalized_header[index] for index in families[words]] != ["f1"]
    ]
    if len(keys) > 1:
        examples = format_names(table.header[next(iter(families[words]))] for words in keys)
        raise table.make_error(f"the columns of steps are named in several ways: {examples}. Use one.")
    if not keys:
        return {}
    step_texts = families[keys[0]]
    steps = table.parse_header_numbers(step_texts.values())
    if (is_duplicate := pd.Index(steps).duplicated()).any():
        raise table.make_error(
            "this step has two columns. Keep one.", column=list(step_texts)[is_duplicate.argmax()]
        )
    return dict(zip(step_texts, steps, strict=True))


def list_wide_metrics(table: RawTable) -> list[str]:
    """Return the metrics that several column names contain before a step, as in "loss@1" and "loss@2"."""
    counts = Counter(match["metric"] for match in map(METRIC_AND_STEP.fullmatch, table.header) if match)
    return [name for name, count in counts.items() if count > 1 and normalize_name(name) not in STEP_WORDS]


def find_step_unit(column_name: str) -> str:
    """Return the unit in the name of a step column, such as "epoch" for "loss_epoch_5", or ""."""
    return next((unit for unit in ("epoch", "step", "iter") if unit in column_name.lower()), "")


def read_score_matrix(table: RawTable, columns: list[int]) -> Array:
    """Return the scores in `columns`, of shape (row_count, len(columns))."""
    validate_size(table.location, len(table.cells) * len(columns), MAX_ROW_COUNT, "scores")
    return np.column_stack([table.read_numbers(column, LOGGED_NAN) for column in columns])


def _group_step_columns(table: RawTable, extra_words: Iterable[str]) -> dict[frozenset[str], dict[int, str]]:
    """Return the text of each column's step, grouped by the other words in the column's name."""
    metric = table.names.metric
    metric_words = _split_words(metric)
    step_names = (*STEP_WORDS, *extra_words, *table.names.user_columns.get("fidelity", ()))
    step_words = {word for name in step_names for word in _split_words(name)}
    metric_pattern = re.compile(re.escape(metric) + r"(?![a-z])", re.IGNORECASE)
    has_digits = any(map(str.isdigit, metric))  # the 1 of "top1_5" is no step
    families: dict[frozenset[str], dict[int, str]] = defaultdict(dict)
    for index, name in enumerate(table.header):
        if normalize_name(name) == normalize_name(metric):
            continue
        remainder, contains_metric = metric_pattern.subn(" ", name, count=1)
        if match := STEP_COLUMN.fullmatch(remainder if has_digits else name):
            words = _split_words(f"{match['prefix']} {match['suffix']}")
            words |= metric_words if contains_metric else set()
            if words <= step_words or metric_words <= words <= step_words | metric_words:
                families[frozenset(words)][index] = match["step"]
    return families


def _split_words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", normalize_name(name)))
