"""What pruning saved in an Optuna study, and why each trial stopped."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite, nan

import numpy as np
import pandas as pd
from optuna import Study
from optuna.trial import FrozenTrial, TrialState

from imfas_core.tuning.pruner import Pruner
from imfas_core.tuning.trial_plan import Planned, TrialPlan, infer_trial_plan, validate_planned
from imfas_core.tuning.trials import get_direction, get_sign, to_utilities
from imfas_core.utils.curves import Array

SECONDS_PER_HOUR = 3600
TRIAL_COLUMNS = ["trial", "state", "value", "steps", "steps_saved", "hours", "hours_saved", "reason"]
REASONS_BY_STATE = {
    TrialState.COMPLETE: "completed",
    TrialState.FAIL: "failed",
    TrialState.RUNNING: "running",
    TrialState.WAITING: "waiting",
}


@dataclass(frozen=True, eq=False, repr=False)
class StudyReport:
    """The savings of a study. Printing it gives the totals.

    Attributes:
        trials: A row per trial, with `state`, the returned `value`, the `steps` and `hours` that it trained,
            the `steps_saved` and `hours_saved` by pruning it, and the `reason` for which it ended. Savings
            are NaN if the planned length is unknown.
    """

    trials: pd.DataFrame

    @property
    def totals(self) -> pd.Series:
        """The sums of `steps`, `steps_saved`, `hours` and `hours_saved`."""
        return self.trials[["steps", "steps_saved", "hours", "hours_saved"]].astype(float).sum(skipna=False)

    def __repr__(self) -> str:
        steps, steps_saved, hours, hours_saved = self.totals
        pruned_count = (self.trials["state"] == "pruned").sum()
        text = (
            f"{pruned_count} of {len(self.trials)} trials were pruned. The study trained {steps:,.0f} steps"
        )
        text += f" in {hours:.3g} hours."
        if not isfinite(steps_saved):
            return f"{text} Savings are unknown until a trial completes, or `planned` is given."
        saved_fraction = steps_saved / max(steps + steps_saved, 1)
        text += f" Pruning saved {steps_saved:,.0f} steps ({saved_fraction:.0%})"
        return f"{text} and about {hours_saved:.3g} hours."


def report_study(study: Study, planned: Planned = None) -> StudyReport:
    """Return what pruning saved in a single-objective study, with any sampler and pruner.

    A pruned trial's saved hours assume that its remaining steps would have been as fast as its earlier ones.

    Args:
        study: The study. It is only read.
        planned: As in `Pruner`. None takes that of the study's pruner, or infers it from completed trials.
    """
    validate_planned(planned)
    if planned is None and isinstance(study.pruner, Pruner):
        planned = study.pruner.planned
    trials = study.get_trials(deepcopy=False)
    plan = infer_trial_plan(planned, trials)
    sorted_utilities = _sort_utilities_by_step(trials, get_sign(get_direction(study)))
    rows = []
    for trial in trials:
        steps = 0 if trial.last_step is None else trial.last_step + (plan.step_offset if plan else 0)
        hours = trial.duration.total_seconds() / SECONDS_PER_HOUR if trial.duration else 0.0
        saved_ratio = _compute_saved_ratio(trial, plan)
        value = trial.value if trial.state == TrialState.COMPLETE else nan
        reason = REASONS_BY_STATE.get(trial.state) or _format_pruning_reason(study, trial, sorted_utilities)
        state = trial.state.name.lower()
        rows.append(
            [
                trial.number,
                state,
                value,
                steps,
                np.round(steps * saved_ratio),
                hours,
                hours * saved_ratio,
                reason,
            ]
        )
    return StudyReport(pd.DataFrame(rows, columns=TRIAL_COLUMNS).set_index("trial"))


def _compute_saved_ratio(trial: FrozenTrial, plan: TrialPlan | None) -> float:
    """Return the work that pruning saved, as a multiple of the work that the trial did."""
    if trial.state != TrialState.PRUNED or not trial.intermediate_values:
        return 0.0
    if plan is None:
        return nan
    work, _ = plan.read_reports(trial)
    return max(plan.length / work[-1] - 1, 0) if len(work) else 0.0


def _sort_utilities_by_step(trials: Sequence[FrozenTrial], sign: int) -> dict[int, Array]:
    """Return the sorted utilities of all trials, at each step at which a trial was pruned."""
    pruning_steps = {trial.last_step for trial in trials if trial.state == TrialState.PRUNED}
    scores_by_step: dict[int, list[float]] = defaultdict(list)
    for trial in trials:
        for step in trial.intermediate_values.keys() & pruning_steps:
            scores_by_step[step].append(trial.intermediate_values[step])
    return {step: np.sort(to_utilities(np.array(scores), sign)) for step, scores in scores_by_step.items()}


def _format_pruning_reason(study: Study, trial: FrozenTrial, sorted_utilities: dict[int, Array]) -> str:
    step, attributes = trial.last_step, trial.user_attrs
    if step is None:
        return "pruned by the objective before its first report"
    score = trial.intermediate_values[step]
    if not isfinite(score):
        return f"diverged at step {step}"
    if "imfas_chance" in attributes:
        leader = f"trial {attributes['imfas_leader']}" if "imfas_leader" in attributes else "the best trial"
        return (
            f"pruned at step {step}: a {attributes['imfas_chance']:.1%} chance of beating {leader}, "
            f"where it needed {attributes['imfas_threshold']:.1%}"
        )
    utilities = sorted_utilities[step]
    rank = 1 + len(utilities) - utilities.searchsorted(get_sign(get_direction(study)) * score, "right")
    return f"pruned at step {step}: its score {score:.4g} ranks {rank} of the {len(utilities)} at that step"
