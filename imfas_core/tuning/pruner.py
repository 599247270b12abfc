"""An Optuna pruner that stops a trial once it is unlikely to end as the study's best."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from math import isfinite, nan
from numbers import Real
from typing import NamedTuple

import numpy as np
from optuna import Study
from optuna.pruners import BasePruner
from optuna.samplers import GPSampler
from optuna.trial import FrozenTrial, TrialState

from imfas_core.forecasting.forecaster import Forecaster
from imfas_core.metadataset import Target
from imfas_core.tuning.trial_plan import Planned, infer_trial_plan, validate_last_step, validate_planned
from imfas_core.tuning.trials import (
    StudyCache,
    TrialReader,
    check_reports_predict_values,
    get_constraint_violation,
    get_direction,
    get_trial_reader,
    is_feasible,
    resolve_forecaster,
    sort_completed_trials,
)
from imfas_core.utils.errors import InputError, Parameter, make_unknown_name_error

DEFAULT_RISK = 0.3
MIN_TRIAL_COUNT = 10  # The risk budget assumes a study of at least this many trials.
SPENDABLE_FRACTION = 1 / 3  # Of the remaining risk budget, that one trial may spend.
MAX_THRESHOLD = 0.5  # A trial that is more likely than not to win is never pruned.
MIN_REPORT_COUNT = 2  # One score shows no trend, and may be from a warm-up.
CHECKPOINT_FIDELITY_INDICES = (1, 2, 3, 5, 8, 12, 18, 27, 39)  # Each is about 1.5 times the previous one.
MAX_CHECKPOINT_PROGRESS = 0.8
# A forecast reads at most this many best completed, active and latest trials.
BEST_CONTEXT_COUNT, ACTIVE_CONTEXT_COUNT, LATEST_CONTEXT_COUNT = 12, 16, 32
WORK_TOLERANCE = 1e-6


@dataclass
class _TrialWatch:
    """What the pruner remembers of a running trial between two calls.

    Attributes:
        report_counts: The number of reports of each running trial, when this trial was last examined.
        next_step: The step before which the trial needs no new forecast.
        is_pruned: Whether the latest decision was to prune it.
    """

    report_counts: dict[int, int] | None = None
    next_step: float = 0
    is_pruned: bool = False

    def find_active_trials(self, others: Sequence[FrozenTrial]) -> list[FrozenTrial]:
        """Return the running trials that have reported since the previous call, and so have not died."""
        running = [other for other in others if other.state == TrialState.RUNNING]
        previous_counts = self.report_counts
        self.report_counts = {other.number: len(other.intermediate_values) for other in running}
        if previous_counts is None:
            return []
        return [
            other
            for other in running
            if len(other.intermediate_values)
            >= max(previous_counts.get(other.number, 0) + 1, MIN_REPORT_COUNT)
        ]


class _Comparison(NamedTuple):
    """A trial's probability of beating the trial `leader_number`, and its 10, 50 and 90% final scores."""

    win_probability: float
    leader_number: int
    score_quantiles: Sequence[float] = (nan, nan, nan)


class Pruner(BasePruner):
    """Prunes a trial when its probability of beating the study's leader falls below a threshold.

    The thresholds spend `risk` over the whole study. docs/pruner.md gives the rule.

    Args:
        planned: The number of steps in a full trial, in the unit of `trial.report`; or the name of the
            parameter that holds it; or a function of the trial that returns it. None infers it from the
            completed trials.
        risk: The accepted probability that the study's best trial is pruned. 0 never prunes.
        target: "last" if the objective returns its last score, and "best" if it returns its best one.
        ranker: The forecaster, which may be fitted on past searches. None is the pretrained imfas_zero.
    """

    def __init__(
        self,
        planned: Planned = None,
        *,
        risk: float = DEFAULT_RISK,
        target: Target = "last",
        ranker: Forecaster | None = None,
    ) -> None:
        validate_planned(planned)
        if isinstance(risk, bool) or not isinstance(risk, Real) or not 0 <= float(risk) <= 1:
            raise InputError(
                t"{Parameter('risk')} must be a probability from 0 to 1, got {risk!r}. Write 5% as 0.05."
            )
        if target not in ("last", "best"):
            raise make_unknown_name_error(Parameter("target"), target, ("last", "best"))
        self.planned: Planned = planned
        self.risk: float = float(risk)
        self.target: Target = target
        self.ranker: Forecaster = resolve_forecaster(ranker)
        if self.ranker.fitted and self.ranker.history.target != target:
            raise InputError(
                t"{Parameter('target', target)} must equal the target of the ranker's history, "
                t"{self.ranker.history.target!r}."
            )
        self._watches: StudyCache[dict[int, _TrialWatch]] = StudyCache()

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        """Return whether to prune `trial`. If so, record the reason in its `user_attrs`."""
        get_direction(study, self.ranker)
        if (step := trial.last_step) is None:
            return False
        validate_last_step(self.planned, trial, step)
        watch = self._watches.setdefault(study, {}).setdefault(trial.number, _TrialWatch())
        if self.risk > 0 and (step >= watch.next_step or _has_diverged(trial)):
            watch.is_pruned = self._evaluate_trial(study, trial, watch)
        return watch.is_pruned

    def _evaluate_trial(self, study: Study, trial: FrozenTrial, watch: _TrialWatch) -> bool:
        """Return whether to prune `trial`, and update `watch`."""
        others = [
            other
            for other in study.get_trials(deepcopy=False)
            if other.number != trial.number and other.state != TrialState.WAITING
        ]
        active_trials = watch.find_active_trials(others)
        if (plan := infer_trial_plan(self.planned, [*others, trial])) is None:
            return False
        reader = get_trial_reader(study, plan, self.target)
        if not _schedule_next_checkpoint(watch, trial, reader) or _is_needed_by_sampler(study, others):
            return False
        if not check_reports_predict_values(others, reader.direction):
            return False
        if (comparison := self._compare_with_leaders(trial, others, active_trials, reader)) is None:
            return False

        progress = plan.read_reports(trial)[0][-1] / plan.length
        threshold = compute_threshold(self.risk, others, progress)
        if comparison.win_probability > threshold:
            return False
        _record_reason(study, trial, comparison, threshold, len(others) + 1)
        return True

    def _compare_with_leaders(
        self,
        trial: FrozenTrial,
        others: list[FrozenTrial],
        active_trials: list[FrozenTrial],
        reader: TrialReader,
    ) -> _Comparison | None:
        """Compare `trial` with the leader that it is least likely to beat. None means that it must go on."""
        completed = sort_completed_trials(others, reader.direction)
        if any(get_constraint_violation(other) is not None for other in completed[:BEST_CONTEXT_COUNT]):
            # A running trial may still turn out to be infeasible.
            active_trials = [other for other in active_trials if get_constraint_violation(other) is not None]
        best_completed = _select_eligible_leaders(completed, reader, BEST_CONTEXT_COUNT)
        active_trials = _select_eligible_leaders(active_trials, reader, ACTIVE_CONTEXT_COUNT)
        leaders = best_completed[:1] + active_trials
        if not leaders or self._has_best_result(trial, best_completed, reader):
            return None
        if _has_diverged(trial):
            step = max(trial.intermediate_values)
            is_transient = any(_has_recovered(other, step) for other in best_completed + leaders)
            return None if is_transient else _Comparison(0.0, leaders[0].number)

        latest = islice(
            (other for other in reversed(others) if other.intermediate_values), LATEST_CONTEXT_COUNT
        )
        context = {other.number: other for other in (*leaders, *best_completed, *latest)}
        forecast = reader.forecast_trials(self.ranker, [trial, *context.values()])
        win_probability, leader_number = min(
            (forecast.compute_win_probability(0, row), leader.number) for row, leader in enumerate(leaders, 1)
        )
        return _Comparison(win_probability, leader_number, sorted(reader.sign * forecast.quantiles[0]))

    def _has_best_result(self, trial: FrozenTrial, completed: list[FrozenTrial], reader: TrialReader) -> bool:
        """Return whether `trial` would beat all of `completed`, whatever it reports from now on."""
        if self.target != "best" or not completed:
            return False
        best_utility = max(reader.read_curve(other).latest_utility for other in completed)
        return reader.read_curve(trial).latest_utility > best_utility


def compute_threshold(risk: float, others: Sequence[FrozenTrial], progress: float) -> float:
    """Return the win probability at or below which a trial is pruned.

    The best of n exchangeable trials is still the best of N with probability n / N. So pruning a trial whose
    win probability among n is p loses the study's best trial with a probability of at most p · n / N. The
    thresholds keep the sum of p · n over all pruned trials below `risk` · N.

    Args:
        risk: The pruner's option.
        others: The study's other trials that have started.
        progress: The fraction of its planned length that the trial has trained.
    """
    trial_count = len(others) + 1
    spent_budget = sum(
        other.user_attrs["imfas_chance"] * other.user_attrs.get("imfas_trial_count", other.number + 1)
        for other in others
        if "imfas_chance" in other.user_attrs
    )
    remaining_budget = max(risk * max(trial_count, MIN_TRIAL_COUNT) - spent_budget, 0)
    return min(SPENDABLE_FRACTION * remaining_budget / trial_count, MAX_THRESHOLD) * (1 - progress**2)


def _schedule_next_checkpoint(watch: _TrialWatch, trial: FrozenTrial, reader: TrialReader) -> bool:
    """Set `watch.next_step`, and return whether the trial may be pruned at its latest report."""
    plan, fidelities = reader.plan, reader.fidelities
    work, _ = plan.read_reports(trial)
    if len(work) < (1 if _has_diverged(trial) else MIN_REPORT_COUNT):
        return False
    checkpoints = [
        fidelities[index]
        for index in CHECKPOINT_FIDELITY_INDICES
        if index + 1 <= MAX_CHECKPOINT_PROGRESS * len(fidelities)
    ]
    next_work = min((checkpoint for checkpoint in checkpoints if checkpoint > work[-1]), default=plan.length)
    steps_per_work = (max(trial.intermediate_values) + plan.step_offset) / work[-1]
    watch.next_step = next_work * steps_per_work - plan.step_offset - WORK_TOLERANCE

    is_due = _has_diverged(trial) or any(checkpoint <= work[-1] for checkpoint in checkpoints)
    # Pruning at the last report would save nothing, and lose a result.
    next_report_work = work[-1] + np.diff(work, prepend=0)[-1]
    return is_due and next_report_work <= plan.length + WORK_TOLERANCE


def _is_needed_by_sampler(study: Study, others: Sequence[FrozenTrial]) -> bool:
    """Return whether the sampler needs the next trial to complete.

    GPSampler ignores pruned trials. It samples at random until enough trials have completed, and after a
    pruned trial it proposes nearly the same configuration again.
    """
    if not isinstance(study.sampler, GPSampler):
        return False
    states = [other.state for other in others if other.state.is_finished()]
    startup_count = study.sampler._n_startup_trials
    return states.count(TrialState.COMPLETE) < startup_count or states[-1:] == [TrialState.PRUNED]


def _select_eligible_leaders(trials: list[FrozenTrial], reader: TrialReader, count: int) -> list[FrozenTrial]:
    """Return the first `count` trials that have a curve and can be the study's result."""
    eligible_trials = (
        trial
        for trial in trials
        if trial.intermediate_values
        and is_feasible(trial)
        and isfinite(reader.read_curve(trial).latest_utility)
    )
    return list(islice(eligible_trials, count))


def _has_diverged(trial: FrozenTrial) -> bool:
    return not isfinite(trial.intermediate_values[max(trial.intermediate_values)])


def _has_recovered(trial: FrozenTrial, step: int) -> bool:
    """Return whether `trial` has a finite latest score after one that was not finite, at `step` or later."""
    later_scores = (score for other_step, score in trial.intermediate_values.items() if other_step >= step)
    return not _has_diverged(trial) and not all(map(isfinite, later_scores))


def _record_reason(
    study: Study, trial: FrozenTrial, comparison: _Comparison, threshold: float, trial_count: int
) -> None:
    """Write the trial's `imfas_*` attributes. A pruner has no live trial, so it uses the storage."""
    if trial.state != TrialState.RUNNING:
        return
    # JSON has no NaN.
    low, median, high = (float(score) if isfinite(score) else None for score in comparison.score_quantiles)
    attributes = {
        "imfas_trial_count": trial_count,
        "imfas_leader": comparison.leader_number,
        "imfas_threshold": float(threshold),
        "imfas_forecast": median,
        "imfas_forecast_low": low,
        "imfas_forecast_high": high,
        "imfas_chance": comparison.win_probability,  # Last, because readers take it to imply the others.
    }
    for name, value in attributes.items():
        study._storage.set_trial_user_attr(trial._trial_id, name, value)
    trial.user_attrs.update(attributes)  # The objective's trial shares this dictionary.
