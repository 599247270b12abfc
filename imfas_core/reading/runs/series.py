"""Runs of trackers that store each logged name as a separate series, as TensorBoard and MLflow do."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Self

import numpy as np

from imfas_core.reading.names import EPOCH_COLUMNS, ColumnNames, find_name
from imfas_core.reading.runs.run import Run, mark_logged_nans, mask_invalid_rates
from imfas_core.utils.curves import Array

# Two series count in the same unit if their last steps differ by at most this factor.
MAX_LAST_STEP_RATIO = 2


class Series(NamedTuple):
    """The points of one logged name, in the order logged. Each array has shape (point_count,)."""

    steps: Array
    values: Array
    timestamps: Array

    @classmethod
    def from_points(cls, points: Sequence[tuple[float, float, float]]) -> Self:
        """Build a series from (step, value, timestamp) tuples."""
        return cls(*np.array(points, float).reshape(-1, len(cls._fields)).T)


def build_series_run(
    logged_names: Collection[str], load_series: Callable[[str], Series], names: ColumnNames, phase: str = ""
) -> Run:
    """Return a run with a row for each point of the metric or, without the metric, of the learning rate."""
    metric_name = names.find_metric(logged_names, phase)
    rate_name = names.find_learning_rate(logged_names)
    if (row_name := metric_name or rate_name) is None:
        return Run()
    rows = load_series(row_name)
    scores = mark_logged_nans(rows.values) if metric_name else np.full(len(rows.steps), np.nan)
    run = Run(scores=scores, counters={"step": rows.steps})
    if epoch_name := find_name(EPOCH_COLUMNS, logged_names):
        epochs = load_series(epoch_name)
        epoch_by_step = dict(zip(epochs.steps, epochs.values, strict=True))
        row_epochs = np.array([epoch_by_step.get(step, np.nan) for step in rows.steps])
        if np.isfinite(row_epochs).all():
            run.counters = {"epoch": row_epochs, "step": rows.steps}
    if rate_name:
        run.learning_rates = sample_learning_rates(load_series(rate_name), rows)
    return run


def sample_learning_rates(rates: Series, scores: Series) -> Array:
    """Return the latest rate at each point of `scores`, or NaN.

    Points are matched by step. If the steps have different units, as when a loop logs the rate by batch and
    the score by epoch, they are matched by timestamp.
    """
    if not (len(rates.steps) and len(scores.steps)):
        return np.full(len(scores.steps), np.nan)
    smaller_step, larger_step = sorted([rates.steps.max() + 1, scores.steps.max() + 1])
    has_same_unit = larger_step <= MAX_LAST_STEP_RATIO * smaller_step
    if has_same_unit or not (scores.timestamps > 0).all():
        rate_keys, score_keys = rates.steps, scores.steps
    else:
        rate_keys, score_keys = rates.timestamps, scores.timestamps
    order = rate_keys.argsort(kind="stable")
    latest_indices = np.searchsorted(rate_keys[order], score_keys, side="right") - 1
    return mask_invalid_rates(np.where(latest_indices >= 0, rates.values[order][latest_indices], np.nan))
