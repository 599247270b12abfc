"""The state of `imfas watch` between polls: its decisions, and how often each log is written."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from imfas_core.forecasting.run_status import STALL_INTERVAL_COUNT, RunState, compute_run_status
from imfas_core.metadataset import FIDELITY_TOLERANCE, MetaDataset
from imfas_core.own_curves.decisions import Decision, DecisionLog
from imfas_core.own_curves.labels import list_processes
from imfas_core.own_curves.report import Report
from imfas_core.utils.errors import format_names

COMMAND_TIMEOUT_SECONDS = 60
MAX_COMMAND_ATTEMPTS = 3
RECORDED_SCORE_COUNT = 8
UNENDED_STATES = ("", "running")  # of `MetaDataset.runs`

type RunKey = tuple[str, str]  # dataset and algorithm


@dataclass
class StallDetector:
    """Finds stalled logs by the intervals between their writes, as observed over successive polls.

    Attributes:
        poll_interval: Seconds between polls, which is the shortest interval that can be observed.
    """

    poll_interval: float
    _write_times: dict[RunKey, float] = field(default_factory=dict)
    _longest_intervals: dict[RunKey, float] = field(default_factory=dict)

    def update(self, runs: pd.DataFrame) -> pd.Series:
        """Record the `updated_at` of each row of `MetaDataset.runs`, and return a mask of stalled ones."""
        keys = list(zip(runs["dataset"], runs["algorithm"], strict=True))
        for key, updated_at in zip(keys, runs["updated_at"], strict=True):
            interval = updated_at - self._write_times.get(key, np.nan)
            if interval > 0:
                self._longest_intervals[key] = max(
                    interval, self._longest_intervals.get(key, self.poll_interval)
                )
            self._write_times[key] = updated_at
        typical_interval = median(self._longest_intervals.values()) if self._longest_intervals else np.inf
        intervals = np.array([self._longest_intervals.get(key, typical_interval) for key in keys])
        lag = runs.groupby("dataset")["updated_at"].transform("max") - runs["updated_at"]
        return lag > STALL_INTERVAL_COUNT * intervals


class Watcher:
    """Applies the advice to successive readings of the logs, and records its decisions in a file.

    Args:
        read_curves: Reads the logs as they are now.
        build_report: Returns the advice for those curves.
        decisions_path: The decisions file. If it exists, its decisions are resumed.
        poll_interval: Seconds between calls of `poll`.
    """

    def __init__(
        self,
        read_curves: Callable[[], MetaDataset],
        build_report: Callable[[MetaDataset], Report],
        decisions_path: Path,
        poll_interval: float,
    ) -> None:
        self.read_curves = read_curves
        self.build_report = build_report
        self.decisions_path = decisions_path
        self.log = DecisionLog.load(decisions_path)
        self.stall_detector = StallDetector(poll_interval)
        self._process_names: dict[tuple[str, str], str] = {}

    def poll(self) -> tuple[Report, list[Decision]]:
        """Read the logs, and record the runs that the advice stops. Return the report and those decisions."""
        polled_at = time.time()
        curves = self.read_curves()
        processes = list_processes(curves)
        self._process_names = processes.set_index(["dataset", "process"])["name"].to_dict()
        is_stopped = self._match_decisions(curves, processes)
        curves = self._mark_stalled_runs(curves)
        notes = list(_describe_stopped_runs(curves, processes[is_stopped]))

        # A candidate with several seeds is open for as long as one of them has no decision.
        is_candidate_stopped = is_stopped.groupby([processes["dataset"], processes["algorithm"]]).all()
        report = self.build_report(
            _mark_pruned_runs(curves, set(is_candidate_stopped.index[is_candidate_stopped]))
        )
        decided_names = set(processes.loc[is_stopped, "name"])
        new_decisions = [
            _create_decision(curves, process)
            for process in report.processes_to_stop.to_dict("records")
            if process["name"] not in decided_names
        ]
        self.log.decisions += new_decisions
        self.log.polled_at = polled_at
        self.log.save(self.decisions_path)
        return replace(report, notes=[*report.notes, *notes]), new_decisions

    def run_stop_commands(self, command: Sequence[str]) -> Iterator[str]:
        """Run `command` for each active decision for which it has not succeeded, and yield any failures."""
        for decision in self.log.decisions:
            is_settled = decision.command_succeeded or decision.command_attempt_count >= MAX_COMMAND_ATTEMPTS
            if not decision.is_active or is_settled:
                continue
            name = self._process_names[decision.dataset, decision.run]
            failure = _run_stop_command(command, name, decision)
            decision.command_attempt_count += 1
            decision.command_succeeded = not failure
            self.log.save(self.decisions_path)
            if failure:
                attempt = f"attempt {decision.command_attempt_count} of {MAX_COMMAND_ATTEMPTS}"
                yield f"The command for {name!r} failed ({attempt}): {failure}"

    def _match_decisions(self, curves: MetaDataset, processes: pd.DataFrame) -> pd.Series:
        """Update `is_active` of every decision, and return a mask of the processes with an active one."""
        is_stopped = pd.Series(False, processes.index)
        keys = zip(processes["dataset"], processes["process"], processes["path"], strict=True)
        index_by_key = {
            path or (dataset, process): index for index, (dataset, process, path) in enumerate(keys)
        }
        for decision in self.log.decisions:
            index = index_by_key.get(decision.path or (decision.dataset, decision.run))
            decision.is_active = index is not None and _is_same_run(decision, curves, processes.iloc[index])
            if decision.is_active:
                # A run's labels change when new runs make a subdirectory a search of its own.
                decision.dataset, decision.run = processes.iloc[index][["dataset", "process"]]
                is_stopped.iloc[index] = True
        return is_stopped

    def _mark_stalled_runs(self, curves: MetaDataset) -> MetaDataset:
        if (runs := curves.runs) is None:
            return curves
        is_stalled = self.stall_detector.update(runs) & runs["state"].isin(UNENDED_STATES)
        return replace(curves, runs=runs.assign(state=runs["state"].mask(is_stalled, "stalled")))


def _mark_pruned_runs(curves: MetaDataset, stopped_keys: set[RunKey]) -> MetaDataset:
    """Set the state of the stopped runs to "pruned", unless they have finished all the same.

    That overrides "complete", which a tracker also reports when a callback ends a training early.
    """
    if (runs := curves.runs) is None:
        return curves
    status = compute_run_status(curves)
    has_finished = status.fidelity >= status.planned * (1 - FIDELITY_TOLERANCE)
    pruned_keys = stopped_keys - set(
        zip(status.dataset[has_finished], status.algorithm[has_finished], strict=True)
    )
    is_pruned = [key in pruned_keys for key in zip(runs["dataset"], runs["algorithm"], strict=True)]
    return replace(curves, runs=runs.assign(state=runs["state"].mask(is_pruned, "pruned")))


def _describe_stopped_runs(curves: MetaDataset, stopped_processes: pd.DataFrame) -> Iterator[str]:
    """Yield a note on the runs that were told to stop and whose logs have not ended or stalled since."""
    status = compute_run_status(curves)
    is_open = status.has_state(RunState.OPEN, RunState.DIVERGED) & (status.remaining > 0)
    open_runs = pd.DataFrame({"dataset": status.dataset[is_open], "algorithm": status.algorithm[is_open]})
    if len(names := stopped_processes.merge(open_runs)["name"]):
        yield f"Told to stop, and perhaps still running: {format_names(names, len(names))}."


def _format_objective(curves: MetaDataset) -> str:
    return f"{curves.direction} the {curves.target} {curves.metric}"


def _list_scores(curves: MetaDataset, dataset: str, algorithm: str) -> list[tuple[float, float]]:
    """Return one run's finite (fidelity, score) pairs."""
    run = curves.select([dataset], [algorithm])
    [scores] = run.run_scores
    is_finite = np.isfinite(scores)
    return list(zip(run.fidelities[is_finite].tolist(), scores[is_finite].tolist(), strict=True))


def _create_decision(curves: MetaDataset, process: dict[Any, Any]) -> Decision:
    scores = _list_scores(curves, process["dataset"], process["algorithm"])
    return Decision(
        dataset=process["dataset"],
        run=process["process"],
        path=process["path"],
        objective=_format_objective(curves),
        advice=process["advice"],
        p_best=process["p_best"],
        fidelity=process["fidelity"],
        scores=scores[:: len(scores) // RECORDED_SCORE_COUNT + 1],
        decided_at=time.time(),
    )


def _is_same_run(decision: Decision, curves: MetaDataset, process: pd.Series) -> bool:
    """Return whether `decision` was about this process and this objective, and not an earlier namesake."""
    if decision.objective != _format_objective(curves):
        return False
    if not process["reached"] >= decision.fidelity * (1 - FIDELITY_TOLERANCE):
        return False
    current_scores = dict(_list_scores(curves, process["dataset"], process["algorithm"]))
    # The grid is thinned as the runs grow, so a recorded fidelity may have left it.
    matches = [
        current_scores[fidelity] == score for fidelity, score in decision.scores if fidelity in current_scores
    ]
    return any(matches) or not matches


def _run_stop_command(command: Sequence[str], name: str, decision: Decision) -> str:
    """Run `command` with `name` as its last argument, without a shell. Return why it failed, or ""."""
    if name.startswith("-") and command[-1] != "--":
        return "the name would be parsed as an option. End the command with --, or rename the run."
    environment = os.environ | {"IMFAS_DATASET": decision.dataset, "IMFAS_RUN_PATH": decision.path}
    try:
        subprocess.run(
            [*command, name],
            env=environment,
            stdin=subprocess.DEVNULL,
            timeout=COMMAND_TIMEOUT_SECONDS,
            check=True,
        )
    except (subprocess.SubprocessError, OSError, ValueError) as error:
        return str(error)
    return ""
