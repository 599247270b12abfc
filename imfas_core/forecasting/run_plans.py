"""Curves on which runs of different planned lengths are compared by their own progress."""

from dataclasses import replace

import numpy as np

from imfas_core.forecasting.run_progress import RunProgress, get_search_plans
from imfas_core.metadataset import FIDELITY_TOLERANCE, MetaDataset
from imfas_core.utils.curves import Array

MIN_GRID_CAPACITY = 50  # a rescaled grid has at most this many fidelities, or as many as the original one
FRACTION_DECIMALS = 9  # fractions that are equal at this precision are one point of the grid


def apply_run_plans(curves: MetaDataset, progress: RunProgress, *, keep_grid: bool = False) -> MetaDataset:
    """Return curves on which every run ends at the last fidelity.

    A run with a shorter plan than its search is stretched, so that equal fractions of a plan coincide. A
    finished run has its latest score as its final score, however early it came.

    Args:
        curves: Curves with a row per run of `progress`.
        progress: The result of `compute_run_progress`.
        keep_grid: Whether the result must have the same fidelities as `curves`.
    """
    stretch_factors = get_search_plans(curves) / progress.planned
    is_stretched = (stretch_factors > 1 + FIDELITY_TOLERANCE) & ~np.isnan(progress.score)
    if is_stretched.any():
        curves = _stretch_curves(curves, stretch_factors, keep_grid)
    lacks_final = progress.is_finished & (is_stretched | np.isnan(curves.run_scores[:, -1]))
    if not lacks_final.any():
        return curves
    scores = curves.run_scores.copy()
    scores[lacks_final, -1] = progress.score[lacks_final]
    return replace(curves, scores=scores)


def _stretch_curves(curves: MetaDataset, stretch_factors: Array, keep_grid: bool) -> MetaDataset:
    """Multiply each run's fidelities by its factor, and interpolate all runs on one grid."""
    end = curves.fidelities[-1]
    run_fractions = (curves.fidelities / end * stretch_factors[:, None]).round(FRACTION_DECIMALS)
    run_fractions = run_fractions.clip(max=1)  # readers put a finished run's last score at the search's end
    if keep_grid:
        fidelities, grid = curves.fidelities, (curves.fidelities / end).round(FRACTION_DECIMALS)
    else:
        grid = _build_grid(run_fractions[~np.isnan(curves.run_scores)], len(curves.fidelities))
        fidelities = grid * end

    def interpolate_runs(values: Array | None) -> Array | None:
        if values is None:
            return None
        return np.array([_interpolate_run(grid, *run) for run in zip(run_fractions, values, strict=True)])

    return replace(
        curves,
        fidelities=fidelities,
        scores=interpolate_runs(curves.run_scores),
        seconds=interpolate_runs(curves.run_seconds),
        learning_rates=interpolate_runs(curves.run_learning_rates),
    )


def _build_grid(observed_fractions: Array, original_size: int) -> Array:
    """Return the distinct fractions up to 1, thinned evenly if they are many."""
    grid = np.union1d(observed_fractions[observed_fractions < 1], [1.0])
    size = min(len(grid), max(original_size, MIN_GRID_CAPACITY))
    return grid[np.linspace(0, len(grid) - 1, size).round().astype(int)]


def _interpolate_run(grid: Array, fractions: Array, values: Array) -> Array:
    """Interpolate linearly between finite values. The result is NaN outside them, or ±inf on divergence."""
    interpolated = np.full(len(grid), np.nan)
    is_finite = np.isfinite(values)
    if is_finite.any():
        interpolated = np.interp(grid, fractions[is_finite], values[is_finite], left=np.nan, right=np.nan)
    observed_indices = np.flatnonzero(~np.isnan(values))
    if len(observed_indices) and not is_finite[latest_index := observed_indices[-1]]:
        interpolated[min(grid.searchsorted(fractions[latest_index]), len(grid) - 1)] = values[latest_index]
    return interpolated
