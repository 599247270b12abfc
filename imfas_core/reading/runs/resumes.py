"""Joining the logs of a run that was resumed into a new log.

A wrong join hides a run, whereas a missed one only shows a run in two parts. So a log is joined to another
only if all of these hold:

1. They have equal hyperparameters or, if none were logged, equal names apart from a version or timestamp.
2. It starts where the other ends, at the same number of steps per epoch.
3. It fits no other log equally well, and no other log continues the same one.
4. The scores that it replaces are neither further nor better than its own.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from imfas_core.reading.names import is_seed_name
from imfas_core.reading.runs.candidates import DIRECTORY_HYPERPARAMETER
from imfas_core.reading.runs.rows import starts_at_origin
from imfas_core.reading.runs.run import LOGGED_NAN, Run
from imfas_core.utils.curves import Array

# Hyperparameters that change when a run is resumed.
RESUME_HYPERPARAMETER = re.compile(r".*(epochs|start_epoch|max_steps|resume|ckpt|checkpoint|_dir|_path).*")
# The part of a name that changes when a run is resumed.
RESUME_NAME_PART = re.compile(
    r"(^|[/_ .-])(version_\d+|\d{8}[_-]\d{6}|(resumed?|continued|cont|restart(ed)?|part)[_ -]?\d*)"
    r"(?=$|[/_.-])",
    re.IGNORECASE,
)
# How well a log continues another one.
NO_MATCH, OVERLAPPING, ADJACENT = range(3)


def join_resumed_runs(runs: Sequence[Run], unit: str, sign: int) -> list[Run]:
    """Return `runs`, with each continuation appended to the run that it continues.

    Args:
        runs: The runs of one search, with normalized hyperparameters.
        unit: The counter that is the fidelity.
        sign: 1 if higher scores are better, otherwise -1.
    """
    indices_by_identity = defaultdict(list)
    for index, run in enumerate(runs):
        if run.may_be_continuation and unit in run.counters and len(run.scores):
            indices_by_identity[_get_identity(run)].append(index)
    predecessors: dict[int, int] = {}
    for indices in indices_by_identity.values():
        if len(indices) > 1:
            predecessors |= _find_predecessors({index: runs[index] for index in indices}, unit, sign)
    # Several logs that continue one checkpoint are branches, and each is a run of its own.
    successor_counts = Counter(predecessors.values())
    successors = {first: second for second, first in predecessors.items() if successor_counts[first] == 1}

    continuation_indices = set(successors.values())
    joined_runs = []
    for index, run in enumerate(runs):
        if index not in continuation_indices:
            while index in successors:
                index = successors[index]
                run = _concatenate_runs(run, runs[index])
            joined_runs.append(run)
    return joined_runs


def _get_identity(run: Run) -> Hashable:
    hyperparameters = tuple(
        (name, RESUME_NAME_PART.sub("", str(value)) if name == DIRECTORY_HYPERPARAMETER else value)
        for name, value in run.hyperparameters.items()
        if not RESUME_HYPERPARAMETER.fullmatch(name)
    )
    return hyperparameters, "" if _has_configuration(run) else RESUME_NAME_PART.sub("", run.name)


def _has_configuration(run: Run) -> bool:
    return not all(
        RESUME_HYPERPARAMETER.fullmatch(name) or is_seed_name(name) for name in run.hyperparameters
    )


def _find_predecessors(runs: dict[int, Run], unit: str, sign: int) -> dict[int, int]:
    """Return, for each log that starts late, the index of the one log that it continues best."""
    predecessors = {}
    for index, run in runs.items():
        counter = run.counters[unit]
        # One counter value shows no logging interval, so it may be a run's first and rare evaluation.
        may_be_first_evaluation = not np.ptp(counter) and not _has_configuration(run)
        if may_be_first_evaluation or starts_at_origin(counter, np.nan_to_num(run.counter_offset)):
            continue
        grades = {
            other_index: _score_continuation(other_run, run, unit, sign)
            for other_index, other_run in runs.items()
            if other_run.counters[unit][0] < counter[0]
        }
        best_grade = max(grades.values(), default=NO_MATCH)
        best_indices = [other_index for other_index, grade in grades.items() if grade == best_grade]
        if best_grade != NO_MATCH and len(best_indices) == 1:
            predecessors[index] = best_indices[0]
    return predecessors


def _score_continuation(first: Run, second: Run, unit: str, sign: int) -> int:
    first_counter, second_counter = first.counters[unit], second.counters[unit]
    start = second_counter[0]
    if start > first_counter[-1] + np.diff(first_counter).max(initial=1):
        return NO_MATCH
    if unit == "epoch" and "step" in first.counters and "step" in second.counters:
        first_steps, second_steps = first.counters["step"], second.counters["step"]
        max_steps_per_epoch = (first_steps.max() + 1) / max(first_counter[-1], 1)
        earlier_step = first_steps[first_counter < start - 1].max(initial=-1)
        has_global_steps = (np.diff(first_steps) >= 0).all()
        if has_global_steps and not earlier_step < second_steps[0] <= (start + 1) * max_steps_per_epoch:
            return NO_MATCH
    replaced_scores = first.scores[(first_counter >= start) & ~np.isnan(first.scores)]
    if not len(replaced_scores):
        return ADJACENT
    is_further = second_counter[-1] > first_counter[-1]
    is_as_good = _find_best_utility(second.scores, sign) >= _find_best_utility(replaced_scores, sign)
    return OVERLAPPING if is_further and is_as_good else NO_MATCH


def _find_best_utility(scores: Array, sign: int) -> float:
    return float((sign * scores[abs(scores) < LOGGED_NAN]).max(initial=-np.inf))


def _concatenate_runs(first: Run, second: Run) -> Run:
    """The result has the state, plan and path of `second`, and the label of `first`."""

    def concatenate_optional(first_values: Array | None, second_values: Array | None) -> Array | None:
        if first_values is None and second_values is None:
            return None
        return np.append(
            np.full(len(first.scores), np.nan) if first_values is None else first_values,
            np.full(len(second.scores), np.nan) if second_values is None else second_values,
        )

    epoch_limits = {name: value for name, value in second.hyperparameters.items() if "epochs" in name}
    return replace(
        second,
        name=f"{first.name} + {second.name}",
        segment_names=(*(first.segment_names or [first.name]), second.name),
        scores=np.append(first.scores, second.scores),
        counters={
            unit: np.append(first.counters[unit], counter)
            for unit, counter in second.counters.items()
            if unit in first.counters
        },
        seconds=concatenate_optional(first.seconds, second.seconds),
        learning_rates=concatenate_optional(first.learning_rates, second.learning_rates),
        hyperparameters={
            name: epoch_limits.get(name, value) for name, value in first.hyperparameters.items()
        },
    )
