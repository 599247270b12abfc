"""From the runs of one search to a `CurveTable`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from imfas_core.reading.options import ReadOptions, Restarts
from imfas_core.reading.runs.candidates import assign_candidate_labels
from imfas_core.reading.runs.curve_table import CurveTable, build_points
from imfas_core.reading.runs.resumes import join_resumed_runs
from imfas_core.reading.runs.rows import (
    drop_final_evaluation,
    estimate_last_epoch_fraction,
    is_evaluation_only,
    select_curve_rows,
)
from imfas_core.reading.runs.run import Run
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError
from imfas_core.utils.hyperparameters import normalize_hyperparameters


class Curve(NamedTuple):
    """One run's curve: `rows` are indices into the run's arrays, and `fidelities` has their shape."""

    rows: Array
    fidelities: Array
    logged_to: float = np.nan
    last_epoch_fraction: float = 1.0


def build_search_table(dataset: str, runs: Sequence[Run], options: ReadOptions) -> CurveTable:
    """Return the curves of the runs that compete on `dataset`."""
    runs = [run for run in runs if not is_evaluation_only(run)] or runs
    runs = [
        replace(drop_final_evaluation(run), hyperparameters=normalize_hyperparameters(run.hyperparameters))
        for run in runs
    ]
    unit = _choose_unit(runs, options)
    runs = join_resumed_runs(runs, unit, sign=1 if options.direction == "maximize" else -1)
    states = [_get_state(run, unit) for run in runs]
    curves = [_extract_curve(run, unit, options.restarts) for run in runs]
    labels, features = assign_candidate_labels(dataset, runs)
    run_table = {
        "dataset": dataset,
        "algorithm": labels,
        "run": [run.name for run in runs],
        "latest_name": [run.segment_names[-1] if run.segment_names else "" for run in runs],
        "tracker_id": [run.tracker_id for run in runs],
        "path": [run.path for run in runs],
        "state": states,
        "planned": [run.plans.get(unit, np.nan) for run in runs],
        "updated_at": [run.updated_at for run in runs],
        "counter_offset": [run.counter_offset for run in runs],
        "unit": unit,
        "logged_to": [curve.logged_to for curve in curves],
        "last_epoch_fraction": [
            1.0 if state == "complete" else curve.last_epoch_fraction
            for state, curve in zip(states, curves, strict=True)
        ],
    }
    points = build_points(
        np.arange(len(runs)).repeat([len(curve.rows) for curve in curves]),
        np.concatenate([curve.fidelities for curve in curves]),
        _concatenate_rows([run.scores for run in runs], curves),
        seconds=_concatenate_rows([run.seconds for run in runs], curves),
        learning_rate=_concatenate_rows([run.learning_rates for run in runs], curves),
    )
    return CurveTable(pd.DataFrame(run_table), points, features)


def _choose_unit(runs: Sequence[Run], options: ReadOptions) -> str:
    """Prefer epochs, which compare across batch sizes, unless they never change or the user means steps."""
    started_runs = [run for run in runs if not np.isnan(run.scores).all()]
    started_runs = started_runs or [run for run in runs if run.counters]
    if not started_runs:
        return ""
    first_run = started_runs[0]
    shared_units = [unit for unit in first_run.counters if all(unit in run.counters for run in started_runs)]
    if not shared_units:
        other_run = next(run for run in started_runs if run.counters.keys() != first_run.counters.keys())
        descriptions = [
            f"{run.name!r} counts in {next(iter(run.counters))!r}" for run in (first_run, other_run)
        ]
        raise InputError(f"{', and '.join(descriptions)}. The runs of one search must count in one unit.")
    if len(shared_units) == 1:
        return shared_units[0]
    if user_columns := options.names.user_columns.get("fidelity"):
        return "epoch" if "epoch" in user_columns[0].lower() else "step"
    for unit in shared_units:
        if any(run.plans.get(unit, np.nan) == options.planned for run in started_runs):
            return unit
    epochs = np.concatenate([run.counters["epoch"][~np.isnan(run.scores)] for run in started_runs])
    is_single_epoch = len(epochs) > len(started_runs) and not np.ptp(epochs)
    return "step" if is_single_epoch else "epoch"


def _get_state(run: Run, unit: str) -> str:
    """A run that is read in epochs is also complete when it has reached its limit of steps."""
    if unit == "epoch" and not run.state and "step" in run.plans and "step" in run.counters:
        step_count = run.counters["step"].max(initial=0) + np.nan_to_num(run.counter_offset)
        if step_count == run.plans["step"]:
            return "complete"
    return run.state


def _extract_curve(run: Run, unit: str, restarts: Restarts | None) -> Curve:
    if unit not in run.counters or not len(run.scores):
        return Curve(np.empty(0, int), np.empty(0))
    scored_rows = np.flatnonzero(~np.isnan(run.scores))
    counter = run.counters[unit][scored_rows]
    steps = run.counters["step"][scored_rows] if unit == "epoch" and "step" in run.counters else None
    rows, fidelities = select_curve_rows(
        run.name, counter, run.scores[scored_rows], steps, run.restarts or restarts
    )
    logs_within_epochs = unit == "epoch" and len(rows) < len(counter)
    fraction = estimate_last_epoch_fraction(counter, steps) if logs_within_epochs else 1.0
    return Curve(scored_rows[rows], fidelities, run.counters[unit][-1], fraction)


def _concatenate_rows(arrays: Sequence[Array | None], curves: Sequence[Curve]) -> Array | None:
    """Return each run's values in the rows of its curve, or None if no run has the array."""
    if all(values is None for values in arrays):
        return None
    return np.concatenate(
        [
            np.full(len(curve.rows), np.nan) if values is None else values[curve.rows]
            for values, curve in zip(arrays, curves, strict=True)
        ]
    )
