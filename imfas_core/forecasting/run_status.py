"""The state and progress of each run, derived from its log alone."""

from dataclasses import dataclass, fields
from enum import StrEnum

import numpy as np

from imfas_core.forecasting.run_progress import (
    Columns,
    compute_run_fidelities,
    compute_run_progress,
    find_rows,
    list_run_labels,
    read_run_columns,
    take_rows,
)
from imfas_core.metadataset import FIDELITY_TOLERANCE, MetaDataset
from imfas_core.utils.curves import Array, fill_forward, find_latest_index

# A run is stalled if its log's latest write lags the newest write of its search by more than a timeout.
STALL_INTERVAL_COUNT = 5  # the timeout, in intervals between two scores, if their duration is known
MIN_STALL_TIMEOUT_SECONDS = 600  # loggers buffer their writes, and copying logs changes their timestamps
BEHIND_STALL_TIMEOUT_SECONDS = 3600  # if the duration is unknown, for a run that has fallen behind
DEFAULT_STALL_TIMEOUT_SECONDS = 86_400  # and for any other run, which may be within a long epoch


class RunState(StrEnum):
    """The states of a run. Only OPEN and UNSTARTED runs are expected to log further scores."""

    UNSTARTED = "unstarted"  # no score, and no tracker reports it as running
    OPEN = "open"
    STALLED = "stalled"  # its log or its scores have ceased, and no tracker says why
    FINISHED = "finished"  # it reached its planned length, or its tracker reports it as complete
    DIVERGED = "diverged"  # its latest score is NaN or infinite
    PRUNED = "pruned"
    FAILED = "failed"


@dataclass(frozen=True, kw_only=True)
class RunStatus:
    """One array of shape (run_count,) per attribute. Fidelities are in the unit of the run's dataset.

    Attributes:
        dataset: The label of the dataset.
        algorithm: The label of the candidate.
        run: The name in the source, or "".
        state: Values of `RunState`.
        fidelity: The fidelity of the latest score, or NaN. For a diverged run, where it diverged.
        score: The latest score, or NaN.
        planned: The run's own planned length.
        remaining: The training that the run will still do unless it is stopped. It is 0 once it has ended.
        seconds_per_fidelity: The run's mean speed so far, or NaN.
        is_in_logs: False for a candidate that only a ranker's history lists.
    """

    dataset: Array
    algorithm: Array
    run: Array
    state: Array
    fidelity: Array
    score: Array
    planned: Array
    remaining: Array
    seconds_per_fidelity: Array
    is_in_logs: Array

    def has_state(self, *states: RunState) -> Array:
        """Return a mask of the runs that are in any of `states`."""
        return (self.state[:, None] == np.array(states, str)).any(1)

    def select(self, run_indices: Array) -> RunStatus:
        """Return the status of the runs at `run_indices`."""
        return RunStatus(**{field.name: getattr(self, field.name)[run_indices] for field in fields(self)})


def compute_run_status(curves: MetaDataset, aligned: MetaDataset | None = None) -> RunStatus:
    """Derive each run's state from its tracker, its scores, its plan and the time of its latest write.

    Args:
        curves: The curves as they were read.
        aligned: The result of `Ranker.align(curves)`, which may add a plan and candidates.

    Returns:
        A row per listed run of `aligned` if it is given, and otherwise of `curves`.
    """
    aligned = curves if aligned is None else aligned
    labels = list_run_labels(aligned)
    columns = _read_log_columns(curves)
    if aligned is not curves:
        columns = take_rows(columns, find_rows(list_run_labels(curves), labels))
    progress = compute_run_progress(aligned, columns)

    # The first condition that holds decides.
    conditions = {
        RunState.PRUNED: columns["state"] == "pruned",
        RunState.FAILED: columns["state"] == "failed",
        RunState.DIVERGED: np.isinf(columns["score"]),
        RunState.FINISHED: progress.is_finished,
        RunState.STALLED: progress.is_complete | columns["has_stale_log"] | columns["has_stale_score"],
        RunState.OPEN: ~np.isnan(progress.score) | (columns["state"] == "running"),
    }
    state = np.select(
        list(conditions.values()), [str(state) for state in conditions], str(RunState.UNSTARTED)
    )

    is_diverged = state == RunState.DIVERGED
    is_training = (state == RunState.OPEN) | (state == RunState.UNSTARTED)
    is_training |= is_diverged & ~progress.is_complete & ~columns["has_stale_log"]
    trained = np.fmax(columns["fidelity"], np.where(is_diverged, columns["logged_to"], 0))
    return RunStatus(
        **labels,
        run=columns["run"],
        state=state,
        fidelity=np.where(np.isinf(columns["score"]), columns["diverged_at"], columns["fidelity"]),
        score=columns["score"],
        planned=progress.planned,
        remaining=(progress.planned - trained).clip(0) * is_training,
        seconds_per_fidelity=columns["seconds_per_fidelity"],
        is_in_logs=columns["is_in_logs"],
    )


def _read_log_columns(curves: MetaDataset) -> Columns:
    """Return `read_run_columns`, and columns on divergence, speed and stalls."""
    scores, grid = curves.run_scores, compute_run_fidelities(curves)
    latest_indices = find_latest_index(~np.isnan(scores))
    reached = np.where(latest_indices >= 0, np.take_along_axis(grid, latest_indices, 1), np.nan)
    columns = read_run_columns(curves)
    columns["is_in_logs"] = np.ones(len(scores), bool)

    is_after_last_finite = np.arange(scores.shape[1]) > find_latest_index(np.isfinite(scores))[:, -1:]
    diverged_at = np.where(np.isinf(scores) & is_after_last_finite, grid, np.nan)
    columns["diverged_at"] = np.fmin(np.fmin.reduce(diverged_at, 1), columns["fidelity"])

    seconds = np.nan if curves.run_seconds is None else curves.run_seconds
    speed = fill_forward(seconds / np.where(reached > 0, reached, np.nan))[:, -1]
    columns["seconds_per_fidelity"] = np.where(speed > 0, speed, np.nan)

    interval = _compute_score_interval(curves, reached)
    unscored = columns["logged_to"] - np.nan_to_num(columns["fidelity"])
    columns["has_stale_score"] = unscored > interval * (1 + FIDELITY_TOLERANCE)
    # `imfas watch` measures the intervals between writes, and reports its result as a tracker's state.
    columns["has_stale_log"] = _find_stale_logs(curves, columns, interval) | (columns["state"] == "stalled")
    return columns


def _compute_score_interval(curves: MetaDataset, reached: Array) -> Array:
    """Return (run_count,): the largest difference in fidelity between two consecutive scores of each run.

    A run with fewer than two scores gets the largest interval of its search, or inf if no run has a score.
    """
    interval = np.fmax.reduce(np.diff(reached), 1, initial=0)
    first_fidelity = np.fmin.reduce(reached, 1)
    largest = _compute_search_maximum(curves, np.where(interval > 0, interval, first_fidelity))
    return np.where(interval > 0, interval, np.nan_to_num(largest, nan=np.inf))


def _find_stale_logs(curves: MetaDataset, columns: Columns, interval: Array) -> Array:
    """Return a mask of the runs whose log was not written for a timeout, while another of its search was."""
    lag_seconds = _compute_search_maximum(curves, columns["updated_at"]) - columns["updated_at"]
    fidelity = np.nan_to_num(columns["fidelity"])
    newest_fidelity = _compute_search_maximum(curves, np.where(lag_seconds == 0, fidelity, np.nan))
    is_behind = newest_fidelity - fidelity > interval * (1 + FIDELITY_TOLERANCE)
    untimed_timeout = np.where(is_behind, BEHIND_STALL_TIMEOUT_SECONDS, DEFAULT_STALL_TIMEOUT_SECONDS)
    timeout = STALL_INTERVAL_COUNT * interval * columns["seconds_per_fidelity"]
    return lag_seconds > np.where(np.isnan(timeout), untimed_timeout, timeout.clip(MIN_STALL_TIMEOUT_SECONDS))


def _compute_search_maximum(curves: MetaDataset, values: Array) -> Array:
    """Return (run_count,): the maximum of `values` over each run's dataset, ignoring NaN."""
    maxima = [np.fmax.reduce(subset, initial=np.nan) for subset in curves.by_dataset(values)]
    return np.repeat(maxima, curves.listed.sum(1))
