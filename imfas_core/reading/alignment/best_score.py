"""Curves for `target="best"`, and the detection of early stopping in logs that have no states."""

import numpy as np
import pandas as pd

from imfas_core.reading.runs.curve_table import CurveTable
from imfas_core.utils.curves import Array

# Early stopping is inferred if open runs would show its pattern with a lower probability than this.
SIGNIFICANCE_LEVEL = 0.005


def accumulate_best_scores(table: CurveTable, sign: int) -> CurveTable:
    """Replace each score by its run's best so far, and mark early-stopped runs as complete.

    Args:
        table: Curves in which infinity is divergence.
        sign: 1 if higher scores are better, otherwise -1.
    """
    table = table.select_points(np.lexsort((table["fidelity"], table["run"])))
    run_indices = table["run"]
    utilities = np.where(np.isinf(table["score"]), -np.inf, sign * table["score"])
    best_utilities = pd.Series(utilities).groupby(run_indices).cummax().to_numpy()

    is_first = np.diff(run_indices, prepend=-1) != 0
    is_improvement = is_first | (best_utilities > np.roll(best_utilities, 1))
    rows = np.arange(len(run_indices))
    counts_since_best = rows - np.maximum.accumulate(np.where(is_improvement, rows, 0))
    states = table.runs["state"]
    states = states.mask((states == "") & _detect_early_stopping(table, counts_since_best), "complete")
    scores = np.where(np.isinf(best_utilities), np.inf, sign * best_utilities)
    return table.with_runs(state=states).with_points(score=scores)


def _detect_early_stopping(table: CurveTable, counts_since_best: Array) -> Array:
    """Return a mask of the runs that end n scores after their best, where no run went on from that count."""
    is_last = np.diff(table["run"], append=-1) != 0
    searches = table.dataset_indices[table["run"]]
    stopping_counts = pd.Series(counts_since_best).groupby(searches).transform("max").to_numpy()
    is_at_count = (counts_since_best == stopping_counts) & (counts_since_best > 0)
    is_at_count &= ~np.isin(searches, searches[is_at_count & ~is_last])

    # The probability that a run ends at a fidelity is estimated from the search's runs that reached it.
    end_probabilities = pd.Series(is_last).groupby([searches, table["fidelity"]]).transform("mean").to_numpy()
    ends = pd.DataFrame(
        {"run": table["run"], "search": searches, "count": stopping_counts, "probability": end_probabilities}
    )[is_at_count]
    # One run of each search defines its count, and so is no evidence for it.
    defines_count = ends.groupby("search")["probability"].rank(method="first") == 1
    p_values = ends["probability"].mask(defines_count, 1).groupby(ends["count"]).transform("prod")
    return np.isin(np.arange(len(table.runs)), ends["run"][p_values < SIGNIFICANCE_LEVEL])
