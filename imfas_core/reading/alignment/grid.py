"""Alignment of logged steps to one grid of fidelities, on the long table, before any dense array exists."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from imfas_core.metadataset import FIDELITY_TOLERANCE, MAX_CELLS
from imfas_core.reading.alignment.thinning import (
    NEAR_END_FRACTION,
    build_scattered_grid,
    build_shared_grid,
    select_event_steps,
)
from imfas_core.reading.diagnostics import validate_size
from imfas_core.reading.runs.curve_table import CurveTable
from imfas_core.utils.curves import Array

MAX_STEP_COUNT = 100
MAX_SCATTERED_STEP_COUNT = 20
# Runs log at the same steps if their density is at least the first, and at unrelated steps below the second.
SHARED_DENSITY = 0.7
SCATTERED_DENSITY = 0.4
NO_SCORE = -1


@dataclass(frozen=True)
class LoggedSteps:
    """Where the runs have scores.

    Attributes:
        values: (step_count,) the distinct fidelities, sorted.
        indices: (point_count,) each point's index into `values`.
        ends: (run_count,) each run's last fidelity, or NO_SCORE.
        is_last: (point_count,) mask of each run's last point.
        density: The fraction of `values` that runs have, up to their own ends.
    """

    values: Array
    indices: Array
    ends: Array
    is_last: Array
    density: float


def align_points(
    table: CurveTable, grid: Array | None, plans: Array | None, is_diverged: Array, carry_forward: bool
) -> pd.DataFrame:
    """Return `table.points` on one grid.

    As in `MetaDataset.regrid`, a fidelity takes the latest score since the previous fidelity, if the run has
    reached it.

    Args:
        table: Curves with at least one score.
        grid: The user's fidelities, or None to derive them from the logged steps.
        plans: (run_count,) the plan of each run's search, or None. If they differ, the fidelities become
            fractions of the plan.
        is_diverged: (run_count,) mask of the runs whose last score is infinite.
        carry_forward: Whether the last score of a run that finished early is repeated up to the final
            fidelity. Otherwise it is moved there.
    """
    uses_fractions = plans is not None and np.ptp(plans) > 0
    if plans is not None:
        point_plans = plans[table["run"]]
        is_before_end = table["fidelity"] < point_plans * (1 - FIDELITY_TOLERANCE)
        fidelities = np.where(is_before_end, table["fidelity"], point_plans)
        table = table.with_points(fidelity=fidelities / point_plans if uses_fractions else fidelities)
    steps = _collect_steps(table, uses_fractions)
    if plans is not None:
        final_fidelity = 1.0 if uses_fractions else plans[0]
    else:
        final_fidelity = _infer_final_fidelity(table, steps) if grid is None else grid[-1]

    states = table.runs["state"].to_numpy()
    finished_early = (states == "complete") & (steps.ends >= 0) & (carry_forward or plans is not None)
    if steps.density < SHARED_DENSITY or plans is not None:
        finished_early |= (states == "") & _has_last_scheduled_score(table, steps, final_fidelity)
    finished_early &= steps.ends < final_fidelity * (1 - FIDELITY_TOLERANCE)

    reached_fidelities = steps.ends
    uses_logged_steps = grid is None and len(steps.values) <= _get_max_step_count(steps, final_fidelity)
    if grid is None:
        grid = (
            steps.values
            if uses_logged_steps
            else _build_thinned_grid(table, steps, final_fidelity, finished_early)
        )
        # An open run's last score goes to the next fidelity if its own step is not in the grid.
        next_fidelities = np.append(grid, np.inf)[np.searchsorted(grid, steps.ends)]
        reached_fidelities = np.where(finished_early, steps.ends, next_fidelities)
    if plans is not None:
        grid = np.append(grid[grid < final_fidelity * (1 - FIDELITY_TOLERANCE)], final_fidelity)
    if uses_logged_steps:
        points = table.points.assign(fidelity=steps.values[steps.indices])
    else:
        points = _select_latest_points(table, steps, grid, reached_fidelities)

    # A diverged run keeps its score for as long as any run of its search continues.
    search_ends = table.compute_search_maximum(np.where(finished_early, final_fidelity, steps.ends))
    extended_ends = np.where(finished_early, final_fidelity, np.where(is_diverged, search_ends, NO_SCORE))
    is_moved = finished_early & ~is_diverged & (not carry_forward)
    return _extend_last_points(table, points, steps, grid, extended_ends, is_moved)


def _collect_steps(table: CurveTable, uses_fractions: bool) -> LoggedSteps:
    indices, values = pd.factorize(table["fidelity"], sort=True)
    differences = np.diff(values, append=np.inf)
    is_distinct = (differences > values * FIDELITY_TOLERANCE) | (differences >= 1)
    if not is_distinct.all():  # 0.1 + 0.2 and 0.3 are one step
        indices, values = (is_distinct.cumsum() - is_distinct)[indices], values[is_distinct]
    run_indices = table["run"]
    last_indices = np.full(len(table.runs), NO_SCORE)
    np.maximum.at(last_indices, run_indices, indices)
    possible_counts = last_indices + 1
    actual_counts = np.minimum(np.bincount(run_indices, minlength=len(table.runs)), possible_counts)
    return LoggedSteps(
        values=values,
        indices=indices,
        ends=np.where(last_indices >= 0, values[last_indices], NO_SCORE),
        is_last=indices == last_indices[run_indices],
        # Fractions differ between searches, and not between the runs of one search.
        density=1.0 if uses_fractions else actual_counts.sum() / possible_counts.sum(),
    )


def _infer_final_fidelity(table: CurveTable, steps: LoggedSteps) -> float:
    """Return the last step that two runs reach on half of the datasets, which one long run cannot move."""
    has_score = steps.ends >= 0
    ends = pd.Series(steps.ends[has_score], table.dataset_indices[has_score]).sort_values(ascending=False)
    second_ends = ends.groupby(level=0).nth(1).to_numpy()
    return float(second_ends[(len(second_ends) - 1) // 2] if len(second_ends) else steps.ends.max())


def _has_last_scheduled_score(table: CurveTable, steps: LoggedSteps, final_fidelity: float) -> Array:
    """Return a mask of the runs near the final fidelity whose next score would be logged beyond it."""
    is_near_end = (steps.ends >= (1 - NEAR_END_FRACTION) * final_fidelity) & (steps.ends < final_fidelity)
    is_near_end &= table.runs["last_epoch_fraction"].to_numpy() == 1
    rows = is_near_end[table["run"]]
    keys = np.unique(table["run"][rows] * len(steps.values) + steps.indices[rows])
    run_indices, step_indices = np.divmod(keys, len(steps.values))
    is_same_run = run_indices[1:] == run_indices[:-1]
    intervals = pd.Series(np.diff(steps.values[step_indices])[is_same_run]).groupby(
        run_indices[1:][is_same_run]
    )
    interval_by_run = intervals.max() if steps.density < SCATTERED_DENSITY else intervals.min()
    next_fidelities = steps.ends + interval_by_run.reindex(range(len(steps.ends))).to_numpy()
    return next_fidelities > final_fidelity * (1 + FIDELITY_TOLERANCE)


def _get_max_step_count(steps: LoggedSteps, final_fidelity: float) -> int:
    """Finished runs need steps in common. Open runs keep theirs, to be aligned to a history later."""
    is_finished = np.median(steps.ends[steps.ends >= 0]) >= (1 - NEAR_END_FRACTION) * final_fidelity
    return MAX_SCATTERED_STEP_COUNT if is_finished and steps.density < SCATTERED_DENSITY else MAX_STEP_COUNT


def _build_thinned_grid(
    table: CurveTable, steps: LoggedSteps, final_fidelity: float, finished_early: Array
) -> Array:
    if steps.density >= SHARED_DENSITY:
        grid = build_shared_grid(steps.values, final_fidelity)
    else:
        logging_interval = steps.ends.clip(0).sum() / len(table.points)
        grid = build_scattered_grid(steps.values, final_fidelity, logging_interval)
    divergence_steps = table.reduce_by_run("fidelity", np.fmin, np.isinf(table["score"]))
    event_steps = np.append(steps.ends[~finished_early & (steps.ends >= 0)], divergence_steps)
    max_count = _get_max_step_count(steps, final_fidelity)
    return np.union1d(grid, select_event_steps(steps.values, event_steps, final_fidelity, max_count))


def _select_latest_points(
    table: CurveTable, steps: LoggedSteps, grid: Array, reached_fidelities: Array
) -> pd.DataFrame:
    """Return each run's latest point in each interval of `grid`, at the fidelity that ends the interval."""
    run_count, interval_count = len(table.runs), len(grid) + 1
    validate_size("The log", run_count * len(grid), MAX_CELLS, "runs × fidelities")
    interval_indices = np.searchsorted(grid * (1 + FIDELITY_TOLERANCE), steps.values)[steps.indices]
    cell_indices = table["run"] * interval_count + interval_indices
    latest_step_indices = np.full(run_count * interval_count, NO_SCORE, np.int32)
    np.maximum.at(latest_step_indices, cell_indices, steps.indices.astype(np.int32))
    fidelities = np.append(grid, np.inf)[interval_indices]
    is_reached = reached_fidelities[table["run"]] >= fidelities * (1 - FIDELITY_TOLERANCE)
    rows = (steps.indices == latest_step_indices[cell_indices]) & is_reached & np.isfinite(fidelities)
    return table.points[rows].assign(fidelity=fidelities[rows])


def _extend_last_points(
    table: CurveTable,
    points: pd.DataFrame,
    steps: LoggedSteps,
    grid: Array,
    extended_ends: Array,
    is_moved: Array,
) -> pd.DataFrame:
    """Repeat each run's last point on `grid` up to its extended end or, if `is_moved`, move it there."""
    is_extended = extended_ends > steps.ends
    if not is_extended.any():
        return points
    last_points = table.points[steps.is_last & is_extended[table["run"]]]
    run_indices = last_points["run"].to_numpy()
    starts, stops = steps.ends[run_indices, None], extended_ends[run_indices, None]
    is_in_extension = (grid > starts) & (grid <= stops * (1 + FIDELITY_TOLERANCE))
    point_indices, grid_indices = (
        is_in_extension & (~is_moved[run_indices, None] | (grid == stops))
    ).nonzero()
    added_points = last_points.iloc[point_indices].assign(fidelity=grid[grid_indices])

    point_runs = points["run"].to_numpy()
    is_retained = ~is_moved[point_runs] | (points["fidelity"].to_numpy() < steps.ends[point_runs])
    return pd.concat([points[is_retained], added_points], ignore_index=True)
