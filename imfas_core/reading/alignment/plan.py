"""The planned length of each search and each run, and which runs have reached it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from imfas_core.metadataset import FIDELITY_TOLERANCE
from imfas_core.reading.runs.curve_table import CurveTable
from imfas_core.reading.runs.run import STOPPED
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, Parameter, format_names
from imfas_core.utils.steps import infer_step_offset

type Planned = float | Mapping[str, float] | None

# A trainer that works in rounds ends with the first round that reaches the plan, at most this far past it.
MAX_OVERSHOOT_FACTOR = 1.5
OPEN_STATES = ("", "running")


def apply_plan(table: CurveTable, planned: Planned, infer: bool) -> tuple[CurveTable, Array | None]:
    """Determine the plan of each search, and make fidelities count the training done.

    Args:
        table: Curves with counters as logged.
        planned: The user's plan.
        infer: Whether a plan may be taken from the source if `planned` is None.

    Returns:
        The table, with the final `state` and `planned` of each run, and a (run_count,) array with the plan
        of each run's search. That is None unless every search has a plan.
    """
    user_plans = _broadcast_user_plan(planned, table.runs["dataset"])
    own_plans = table.runs["planned"].to_numpy(float)
    offsets = _infer_offsets(table, _fill_missing(user_plans, table.compute_search_maximum(own_plans)))
    shifted_table = _shift_fidelities(table, offsets)
    ends = shifted_table.last_fidelities

    # A run that went past its own limit was resumed with another limit, which was not logged.
    own_plans = np.where(_is_past_plan(shifted_table, own_plans, True), np.nan, own_plans)
    states = table.runs["state"]
    states = states.mask(_has_reached(ends, own_plans) & states.isin([*OPEN_STATES, STOPPED]), "complete")
    stated_plans = _fill_missing(user_plans, table.compute_search_maximum(own_plans))
    completed_ends = np.where(states == "complete", ends, np.nan)
    plans = _fill_missing(stated_plans, table.compute_search_maximum(completed_ends))
    if planned is None and len(distinct_plans := np.unique(plans[~np.isnan(plans)])) == 1:
        plans = np.full(len(plans), distinct_plans[0])

    is_past_plan = _is_past_plan(shifted_table, plans, np.isfinite(stated_plans))
    if planned is None and (not infer or is_past_plan.any() or np.isnan(plans).any()):
        table = _shift_fidelities(table, _infer_common_origin_offsets(table))
        return table.with_runs(state=_resolve_stopped(table, states, None), planned=own_plans), None
    _validate_plans(shifted_table, plans, is_past_plan)
    states = _resolve_stopped(shifted_table, states, plans)
    return shifted_table.with_runs(state=states, planned=np.minimum(own_plans, plans)), plans


def _fill_missing(values: Array, defaults: Array) -> Array:
    return np.where(np.isnan(values), defaults, values)


def _has_reached(ends: Array, plans: Array) -> Array:
    return ends >= plans * (1 - FIDELITY_TOLERANCE)


def _broadcast_user_plan(planned: Planned, datasets: pd.Series) -> Array:
    if planned is None:
        return np.full(len(datasets), np.nan)
    for value in planned.values() if isinstance(planned, Mapping) else [planned]:
        is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
        if not (is_number and 0 < value < np.inf):
            raise InputError(
                t"{Parameter('planned')} must be a number > 0, or one per dataset, got {value!r}."
            )
    if isinstance(planned, Mapping):
        return datasets.map({str(dataset): plan for dataset, plan in planned.items()}).to_numpy(float)
    return np.full(len(datasets), planned, float)


def _is_past_plan(table: CurveTable, plans: Array, may_overshoot: Array | bool) -> Array:
    ends = table.last_fidelities
    is_past = ends > plans * (1 + FIDELITY_TOLERANCE)
    if not is_past.any():
        return is_past
    previous_fidelities = table.reduce_by_run("fidelity", np.fmax, table["fidelity"] < ends[table["run"]])
    is_overshoot = may_overshoot & (previous_fidelities < plans) & (ends < MAX_OVERSHOOT_FACTOR * plans)
    return is_past & ~is_overshoot


def _validate_plans(table: CurveTable, plans: Array, is_past_plan: Array) -> None:
    if np.isnan(plans).any():
        datasets = format_names(table.runs["dataset"][np.isnan(plans)].unique())
        raise InputError(t"{Parameter('planned')} has no entry for {datasets}. Give one for each dataset.")
    if is_past_plan.any():
        index = int(np.where(is_past_plan, table.last_fidelities / plans, 0).argmax())
        run = table.runs.iloc[index]
        unit = f", counted in {run['unit']!r}" if run["unit"] else ""
        raise InputError(
            t"{run['run']!r} has reached {table.last_fidelities[index]:.10g}{unit}, past the plan of "
            t"{plans[index]:.10g}. Set {Parameter('planned')} to the fidelity at which a run is finished, in "
            t"the unit of the log."
        )


def _resolve_stopped(table: CurveTable, states: pd.Series, plans: Array | None) -> pd.Series:
    """A stopped run is complete at the end of the plan, and pruned before it.

    With no plan, the furthest run marks the end, once no run of its search is open.
    """
    is_stopped = states == STOPPED
    if not is_stopped.any():
        return states
    if plans is None:
        plans = table.compute_search_maximum(
            np.where(states.isin(OPEN_STATES), np.inf, table.last_fidelities)
        )
    is_complete = _has_reached(table.last_fidelities, plans)
    return states.mask(is_stopped & is_complete, "complete").mask(is_stopped & ~is_complete, "pruned")


def _infer_offsets(table: CurveTable, plans: Array) -> Array:
    """Return each run's counter offset: its writer's, or else the one that its search's steps show."""
    writer_offsets = table.runs["counter_offset"].to_numpy(float)
    if not np.isnan(writer_offsets).any():
        return writer_offsets
    dataset_indices = table.dataset_indices
    plan_by_dataset = dict(zip(dataset_indices, plans, strict=True))
    offset_by_dataset = np.zeros(dataset_indices.max() + 1)
    steps_by_dataset = pd.Series(table["fidelity"]).groupby(dataset_indices[table["run"]]).unique()
    for dataset_index, steps in steps_by_dataset.items():
        offset_by_dataset[dataset_index] = infer_step_offset(steps, plan_by_dataset[dataset_index])
    return _fill_missing(writer_offsets, offset_by_dataset[dataset_indices])


def _infer_common_origin_offsets(table: CurveTable) -> Array:
    """With no plan, counters stay as logged, unless some searches start at 0 and others at 1."""
    starts = -table.compute_search_maximum(-table.reduce_by_run("fidelity", np.fmin))
    if not ((starts == 0).any() and (starts == 1).any()):
        return np.zeros(len(starts))
    # A search from 0 that ends where one from 1 ends has a score before training, and is not shifted.
    ends = table.compute_search_maximum(table.last_fidelities)
    shared_ends = np.where(np.isin(ends, ends[starts == 1]), ends, np.nan)
    return _infer_offsets(table, np.where(starts == 0, shared_ends, 0))


def _shift_fidelities(table: CurveTable, offsets: Array) -> CurveTable:
    """Add each run's offset, and move a last score from within an epoch back to its fraction of it."""
    remainders = 1 - table.runs["last_epoch_fraction"].to_numpy(float)
    if not (offsets.any() or remainders.any()):
        return table
    run_indices = table["run"]
    is_last = table["fidelity"] == table.last_fidelities[run_indices]
    fidelities = table["fidelity"] + offsets[run_indices] - is_last * remainders[run_indices]
    logged_to = table.runs["logged_to"] + offsets - remainders
    return table.with_runs(logged_to=logged_to).with_points(fidelity=fidelities)
