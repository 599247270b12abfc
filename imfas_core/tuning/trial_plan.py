"""How far an Optuna trial has progressed through its own planned length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from itertools import islice
from math import inf
from numbers import Real

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, Parameter, make_unknown_name_error, validate_minimum
from imfas_core.utils.steps import infer_step_offset

type LengthSource = str | Callable[[FrozenTrial], float]
type Planned = int | LengthSource | None

EVIDENCE_TRIAL_COUNT = 20  # A plan is inferred from this many latest completed trials, and as many others.
ROUNDING_DECIMALS = 9


@dataclass(frozen=True)
class TrialPlan:
    """A common scale of *work* for the reports of all trials. Every full trial ends at `length`.

    Attributes:
        length: The work of a full trial: its number of steps, or of reports if `counts_reports`.
        step_offset: 1 if step k is reported after k + 1 steps of training, otherwise 0.
        length_source: The parameter or function that gives each trial's number of steps, if that varies.
            Such a trial's work is rescaled to `length`.
        counts_reports: Whether trials make equal numbers of reports at different steps.
    """

    length: float
    step_offset: int
    length_source: LengthSource | None = None
    counts_reports: bool = False

    def read_reports(self, trial: FrozenTrial) -> tuple[Array, Array]:
        """Return the increasing work and the score of each report, except one from before training."""
        reports = trial.intermediate_values
        step_counts = np.fromiter(reports, float) + self.step_offset
        order = step_counts.argsort()
        order = order[step_counts[order] > 0]
        scores = np.fromiter(reports.values(), float)[order]
        if self.counts_reports:
            return np.arange(1.0, len(order) + 1), scores
        trial_length = _get_trial_length(self.length_source, trial) or self.length
        return (step_counts[order] * self.length / trial_length).round(ROUNDING_DECIMALS), scores


def validate_planned(planned: Planned) -> None:
    """Raise InputError unless `planned` is None, a positive integer, a name or a function."""
    if not (planned is None or isinstance(planned, str) or callable(planned)):
        validate_minimum(1, planned=planned)


def validate_last_step(planned: Planned, trial: FrozenTrial, last_step: int) -> None:
    """Raise InputError unless `planned` gives `trial` a length of at least `last_step`."""
    if isinstance(planned, str) and planned not in trial.params:
        raise make_unknown_name_error(Parameter("planned"), planned, trial.params)
    length = _get_trial_length(planned, trial)
    if length is not None and last_step > length:
        raise InputError(
            t"Trial {trial.number} reported step {last_step}, past its planned length of {length:g}. "
            t"{Parameter('planned')} must give the number of steps in a full trial, in the unit of "
            t"`trial.report`, or be left out."
        )


def infer_trial_plan(planned: Planned, trials: Sequence[FrozenTrial]) -> TrialPlan | None:
    """Return the plan of a study, or None if its trials do not show it yet.

    Args:
        planned: The number of steps in a full trial, the name of the parameter or a function that gives it,
            or None to infer it from the completed trials.
        trials: The study's trials, oldest first.
    """
    completed = _select_evidence(trials, is_complete=True)
    evidence = completed + _select_evidence(trials, is_complete=False)
    if not (completed if planned is None else evidence):
        return None
    reference = max(completed or evidence, key=lambda trial: len(trial.intermediate_values))
    step_offset = infer_step_offset(reference.intermediate_values, _get_trial_length(planned, reference))
    length_source = planned if isinstance(planned, str) or callable(planned) else None
    if planned is None:
        length_source = _find_length_parameter(completed, evidence, step_offset)
    if length_source is not None:
        length = max(_get_trial_length(length_source, trial) or 1 for trial in evidence)
        return TrialPlan(length, step_offset, length_source)

    fixed_length = _get_trial_length(planned, reference)
    if _has_report_count_plan(fixed_length, completed, evidence):
        report_count = sum(step + step_offset > 0 for step in reference.intermediate_values)
        return TrialPlan(report_count, step_offset, counts_reports=True)
    length = fixed_length or max(max(trial.intermediate_values) for trial in completed) + step_offset
    return TrialPlan(length, step_offset)


def _get_trial_length(planned: Planned, trial: FrozenTrial) -> float | None:
    """Return the number of steps that `planned` gives `trial`, or None if it gives none."""
    if planned is None or (isinstance(planned, str) and planned not in trial.params):
        return None
    if isinstance(planned, str):
        length = trial.params[planned]
    else:
        length = planned(trial) if callable(planned) else planned
    if isinstance(length, bool) or not isinstance(length, Real) or not 1 <= float(length) < inf:
        raise InputError(
            t"{Parameter('planned')} must give a number of steps >= 1, "
            t"got {length!r} for trial {trial.number}."
        )
    return float(length)


def _select_evidence(trials: Sequence[FrozenTrial], is_complete: bool) -> list[FrozenTrial]:
    matches = (
        trial
        for trial in reversed(trials)
        if trial.intermediate_values and (trial.state == TrialState.COMPLETE) == is_complete
    )
    return list(islice(matches, EVIDENCE_TRIAL_COUNT))


def _find_length_parameter(
    completed: list[FrozenTrial], evidence: list[FrozenTrial], step_offset: int
) -> str | None:
    """Return an integer parameter that equals each completed trial's length and that no trial exceeds."""

    def compute_remaining_steps(trial: FrozenTrial, name: str) -> float:
        value = trial.params.get(name)
        return value - max(trial.intermediate_values) - step_offset if type(value) is int else -inf

    for name in completed[0].params:
        if all(compute_remaining_steps(trial, name) == 0 for trial in completed) and all(
            compute_remaining_steps(trial, name) >= 0 for trial in evidence
        ):
            return name
    return None


def _has_report_count_plan(
    fixed_length: float | None, completed: list[FrozenTrial], evidence: list[FrozenTrial]
) -> bool:
    """Return whether trials share their number of reports and not their number of steps.

    That is so if each reports its count of batches once per epoch, and the batch size is tuned.
    """
    intervals = {_get_report_interval(trial) for trial in evidence} - {0}
    if len(intervals) < 2 or not completed:
        return False
    last_steps = np.array([max(trial.intermediate_values) for trial in completed])
    next_steps = last_steps + [_get_report_interval(trial) for trial in completed]
    if fixed_length is not None and (next_steps >= fixed_length).all():
        return False
    report_counts = [len(trial.intermediate_values) for trial in completed]
    return round(np.log(report_counts).std() - np.log(last_steps.clip(1)).std(), ROUNDING_DECIMALS) <= 0


def _get_report_interval(trial: FrozenTrial) -> int:
    """Return the number of steps between the first two reports, or 0 if there is only one."""
    first_steps = nsmallest(2, trial.intermediate_values)
    return first_steps[-1] - first_steps[0]
