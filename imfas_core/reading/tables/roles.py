"""The role of each column in a log, inferred from the header, and the selection of one phase."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from imfas_core.reading.names import (
    COLUMN_ALIASES,
    EPOCH_COLUMNS,
    PHASE_COLUMNS,
    PHASE_PATTERN,
    STEP_COLUMNS,
    ColumnNames,
    find_name,
    is_index_name,
    is_seed_name,
    make_mixed_phases_error,
    normalize_name,
)
from imfas_core.utils.curves import Array

RAY_COUNTER = "training_iteration"


@dataclass(frozen=True)
class ColumnRoles:
    """Column names by role.

    Attributes:
        score: The requested metric, or None.
        counters: The counters, by unit.
        seconds: The time since training began, or None.
        learning_rate: The learning rate, or None.
        seeds: The columns that distinguish repeats.
        phase: The column that says whether a row is of training or validation, or None.
        labels: The columns that name a "dataset" or an "algorithm", by role.
        metrics: All columns that could be requested as the metric.
    """

    score: str | None
    counters: dict[str, str]
    seconds: str | None
    learning_rate: str | None
    seeds: list[str]
    phase: str | None
    labels: dict[str, str]
    metrics: list[str]


@lru_cache(256)  # thousands of logs share one header
def infer_column_roles(header: tuple[str, ...], names: ColumnNames, phase: str = "") -> ColumnRoles:
    """Return the roles of the columns in `header`. `phase` is the phase of the whole log, if it has one."""
    phase_column = find_name(PHASE_COLUMNS, header)
    score = names.find_metric(header, phase)
    if score is None and phase_column:
        score = names.find_metric(header, names.metric_phase)
    other_columns = [name for name in header if name != score]

    def find_role(role: str) -> str | None:
        return find_name(names.user_columns.get(role, (role, *COLUMN_ALIASES[role])), other_columns)

    # In Ray Tune's logs, `trial_id` is constant and `config` holds the hyperparameters.
    label_roles = () if find_name([RAY_COUNTER], header) else ("dataset", "algorithm")
    return ColumnRoles(
        score=score,
        counters=_find_counters(other_columns, names),
        seconds=find_role("seconds"),
        learning_rate=names.find_learning_rate(other_columns),
        seeds=[name for name in header if is_seed_name(name) or name == find_role("seed")],
        phase=phase_column,
        labels={role: name for role in label_roles if (name := find_role(role))},
        metrics=names.select_metric_names(header),
    )


def _find_counters(header: Sequence[str], names: ColumnNames) -> dict[str, str]:
    defaults = {"epoch": find_name(EPOCH_COLUMNS, header), "step": find_name(STEP_COLUMNS, header)}
    counters = {unit: name for unit, name in defaults.items() if name}
    if not counters and (name := find_name(["epochs"], header)):  # beside a step, it is a hyperparameter
        counters = {"epoch": name}
    preferred_name = find_name(names.user_columns.get("fidelity", ("fidelity", RAY_COUNTER)), header)
    if preferred_name:
        return counters if preferred_name in counters.values() else {preferred_name: preferred_name}
    if "fidelity" in names.user_columns:
        return {}
    if not counters and header and is_index_name(header[0]):  # a history that pandas saved
        return {"epoch": header[0]}
    return counters


def list_phases(scores: Array, phase_cells: Array) -> list[str]:
    """Return the phases, such as "train" and "val", of the rows that have a score."""
    words = {normalize_name(str(cell)) for cell in pd.unique(phase_cells[pd.notna(scores)])}
    return sorted(word for word in words if re.fullmatch(PHASE_PATTERN, word))


def select_phase(
    scores: Array, phase_cells: Array, column: str, names: ColumnNames, location: object
) -> Array:
    """Return `scores` with NaN outside the phase that the metric names, as "val/loss" does for "loss"."""
    phases = list_phases(scores, phase_cells)
    metric_names_phase = names.find_metric([column]) is None
    if not metric_names_phase and len(phases) < 2:
        return scores
    if not metric_names_phase or (phases and names.metric_phase not in phases):
        raise make_mixed_phases_error(location, column, phases)
    codes, words = pd.factorize(phase_cells, use_na_sentinel=False)
    is_selected = np.array([normalize_name(str(word)) == names.metric_phase for word in words])
    return np.where(is_selected[codes], scores, np.nan)


def qualify_metric(name: str, scores: Array, phase_cells: Array | None) -> list[str]:
    """Return the values of `metric` that select the column `name`: itself, or one per phase."""
    phases = [] if phase_cells is None else list_phases(scores, phase_cells)
    return [f"{phase}/{name}" for phase in phases] if len(phases) > 1 else [name]
