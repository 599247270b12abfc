"""The trials of an Optuna study as learning curves, and their forecast."""

import threading
from collections.abc import Sequence
from math import ceil, isclose, isfinite
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from optuna import Study
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.forecaster import Forecaster
from imfas_core.metadataset import Direction, MetaDataset, Target
from imfas_core.methods import make_ranker
from imfas_core.tuning.trial_plan import TrialPlan
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, Parameter
from imfas_core.utils.hyperparameters import format_configuration_label, normalize_hyperparameters

MAX_FIDELITY_COUNT = 50
AGREEMENT_TRIAL_COUNT = 30  # The latest completed trials whose reports and values are compared.
OPPOSITION_Z_SCORE = 3.5  # Of Kendall's τ. Nine trials in exactly opposite orders exceed it.
MIN_OPPOSED_PAIR_COUNT = 3  # That suffice if every curve also worsens.

# A forecast sets torch's thread count and restores it, which is not safe in two threads at once.
_FORECAST_LOCK = threading.Lock()


class StudyCache[Value](WeakKeyDictionary[Study, Value]):
    """Values by study, which do not keep a study alive. A pickled or copied cache is empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def __deepcopy__(self, memo: object) -> Any:
        return type(self)()


class TrialCurve(NamedTuple):
    """One trial's reports on the fidelities of a `TrialPlan`.

    Attributes:
        label: The label that `read_curves` gives the same configuration in a history.
        hyperparameters: The normalized parameters.
        utility: (fidelity_count,) where NaN is missing and -inf is diverged.
        latest_utility: The utility of the latest report, or of the best one if the target is "best".
    """

    label: str
    hyperparameters: dict[str, object]
    utility: Array
    latest_utility: float


class TrialReader:
    """Reads and forecasts the trials of one study under one plan. A finished trial is read only once."""

    def __init__(self, plan: TrialPlan, direction: Direction, target: Target) -> None:
        self.plan, self.direction, self.target = plan, direction, target
        self.sign = get_sign(direction)
        fidelity_count = min(ceil(plan.length), MAX_FIDELITY_COUNT)
        fidelities = np.ceil(np.arange(1, fidelity_count + 1) * plan.length / fidelity_count)
        self.fidelities = np.unique(fidelities.clip(max=plan.length))
        self._finished_curves: dict[int, TrialCurve] = {}

    def read_curve(self, trial: FrozenTrial) -> TrialCurve:
        """Return the curve of a trial in any state."""
        if not trial.state.is_finished():
            return self._build_curve(trial)
        if trial.number not in self._finished_curves:
            self._finished_curves[trial.number] = self._build_curve(trial)
        return self._finished_curves[trial.number]

    def forecast_trials(self, ranker: Forecaster, trials: Sequence[FrozenTrial]) -> Forecast:
        """Return the forecast in which all `trials` are trained to their end, with a row for each."""
        curves = self._build_dataset(trials, ranker.history.metric if ranker.fitted else "score")
        with _FORECAST_LOCK:
            aligned = ranker.align(curves)
            [forecast] = ranker.forecasts(aligned)
        # A fitted ranker reorders the runs, and adds those of its portfolio.
        row_indices = {
            aligned.algorithms[index]: row for row, index in enumerate(aligned.listed[0].nonzero()[0])
        }
        rows = [row_indices[label] for label in curves.algorithms]
        return forecast.select(np.array(rows))

    def _build_curve(self, trial: FrozenTrial) -> TrialCurve:
        work, scores = self.plan.read_reports(trial)
        is_complete = trial.state == TrialState.COMPLETE
        if is_complete and not len(work):
            work, scores = self.fidelities[-1:], np.array(trial.values)
        utilities = to_utilities(scores, self.sign)
        has_diverged = len(work) > 0 and np.isneginf(utilities[-1])
        if self.target == "best":
            utilities = np.maximum.accumulate(utilities)
        latest_utility = utilities[-1] if len(work) else np.nan

        # A fidelity has a score if a report lies between it and the next fidelity.
        row = np.full(len(self.fidelities), np.nan)
        fidelity_indices = self.fidelities.searchsorted(work, "right") - 1
        is_finite = np.isfinite(utilities)
        observed_indices = fidelity_indices[is_finite & (fidelity_indices >= 0)]
        if len(observed_indices):
            row[observed_indices] = np.interp(
                self.fidelities[observed_indices], work[is_finite], utilities[is_finite]
            )
        if is_complete:  # It may have stopped early by a rule of its own.
            row[min(fidelity_indices[-1] + 1, len(row) - 1) :] = latest_utility
        else:
            row[-1] = np.nan
            if has_diverged:
                row[max(min(fidelity_indices[-1], len(row) - 2), 0)] = -np.inf
        hyperparameters = normalize_hyperparameters(trial.params)
        return TrialCurve(format_configuration_label(hyperparameters), hyperparameters, row, latest_utility)

    def _build_dataset(self, trials: Sequence[FrozenTrial], metric: str) -> MetaDataset:
        """Return one search with a run per trial. Only completed trials have a final score."""
        curves = [self.read_curve(trial) for trial in trials]
        utility = np.array([curve.utility for curve in curves])
        # An objective may return another metric than it reports. So the returned values give the order of
        # the completed trials, and their latest reports give the scale.
        completed_indices = [
            index
            for index, trial in enumerate(trials)
            if trial.state == TrialState.COMPLETE and isfinite(curves[index].latest_utility)
        ]
        completed_indices.sort(
            key=lambda index: (self.sign * trials[index].values[0], curves[index].latest_utility)
        )
        utility[completed_indices, -1] = sorted(curves[index].latest_utility for index in completed_indices)

        labels: dict[str, None] = {}
        for trial, curve in zip(trials, curves, strict=True):
            is_unique = curve.label and curve.label not in labels
            labels[curve.label if is_unique else f"#{trial.number}"] = None
        names = sorted({name for curve in curves for name in curve.hyperparameters})
        values = np.array(
            [[curve.hyperparameters.get(name, np.nan) for name in names] for curve in curves], object
        )
        return MetaDataset(
            scores=self.sign * utility,
            datasets=("the study",),
            algorithms=tuple(labels),
            fidelities=self.fidelities,
            metric=metric,
            direction=self.direction,
            listed=np.ones((1, len(curves)), bool),
            algorithm_features=pd.DataFrame(
                values, pd.Index(list(labels), dtype=object), pd.Index(names, dtype=object), object
            ),
            planned=self.plan.length,
            target=self.target,
        )


_READERS: StudyCache[TrialReader] = StudyCache()


def get_trial_reader(study: Study, plan: TrialPlan, target: Target) -> TrialReader:
    """Return the study's reader, which is replaced when `plan` or `target` changes."""
    reader = _READERS.get(study)
    if reader is None or (reader.plan, reader.target) != (plan, target):
        reader = _READERS[study] = TrialReader(plan, get_direction(study), target)
    return reader


def get_direction(study: Study, ranker: Forecaster | None = None) -> Direction:
    """Return the direction of a study. Raise InputError if it has several, or `ranker` has the other."""
    if len(study.directions) > 1:
        raise InputError(
            f"The study has {len(study.directions)} objectives, and imfas needs a single one. "
            "Combine them into one score, or make the others constraints."
        )
    direction: Direction = "maximize" if study.direction == StudyDirection.MAXIMIZE else "minimize"
    if ranker is not None and ranker.fitted and ranker.history.direction != direction:
        raise InputError(
            f"The study is set to {direction}, but the ranker was fitted to {ranker.history.direction} "
            f"{ranker.history.metric!r}. Report the history's metric, in the same direction."
        )
    return direction


def get_sign(direction: Direction) -> int:
    """Return the factor that converts a score to a utility, where higher is better."""
    return 1 if direction == "maximize" else -1


def to_utilities(scores: Array, sign: int) -> Array:
    """Return `sign * scores`, with -inf for NaN and for either infinity."""
    return np.where(np.isfinite(scores), sign * scores, -np.inf)


def resolve_forecaster(ranker: object) -> Forecaster:
    """Return `ranker`, or imfas_zero for None. Raise InputError unless it is ready to forecast."""
    ranker = make_ranker("imfas_zero") if ranker is None else ranker
    if not isinstance(ranker, Forecaster):
        name = getattr(ranker, "name", ranker)
        raise InputError(
            t"{Parameter('ranker')} must be a ranker that forecasts, got {name!r}. "
            t"Pass make_ranker('imfas_plus').fit(history), or leave it out for imfas_zero."
        )
    if ranker.learns and not ranker.fitted:
        raise InputError(f"This {ranker.name} ranker is not fitted. Call fit(history) first.")
    return ranker


def get_constraint_violation(trial: FrozenTrial) -> float | None:
    """Return the trial's largest constraint value, where at most 0 is feasible, or None if it has none."""
    return max(trial.constraints.values(), default=None)


def is_feasible(trial: FrozenTrial) -> bool:
    """Return whether the trial violates no constraint."""
    return (get_constraint_violation(trial) or 0) <= 0


def sort_completed_trials(trials: Sequence[FrozenTrial], direction: Direction) -> list[FrozenTrial]:
    """Return the completed trials, best first."""
    completed = (trial for trial in trials if trial.state == TrialState.COMPLETE)
    return sorted(completed, key=lambda trial: trial.values[0], reverse=direction == "maximize")


def check_reports_predict_values(trials: Sequence[FrozenTrial], direction: Direction) -> bool:
    """Return whether reports can be trusted to improve in the same direction as the returned values.

    Raises:
        InputError: If the completed trials show that they improve in opposite directions.
    """
    completed = [
        trial for trial in trials if trial.state == TrialState.COMPLETE and trial.intermediate_values
    ]
    completed = completed[-AGREEMENT_TRIAL_COUNT:]
    if all(_is_value_among_reports(trial) for trial in completed):
        return True
    rows = np.array([_get_first_last_and_value(trial) for trial in completed])
    first_reports, last_reports, values = get_sign(direction) * rows[np.isfinite(rows).all(axis=1)].T
    pair_signs = np.sign(last_reports[:, None] - last_reports) * np.sign(values[:, None] - values)
    agreement = pair_signs.sum() / 2  # Concordant minus discordant pairs.
    count = len(values)
    agreement_std = np.sqrt(count * (count - 1) * (2 * count + 5) / 18)
    all_curves_worsen = count > 0 and (last_reports < first_reports).all()
    if agreement < -OPPOSITION_Z_SCORE * agreement_std or (
        all_curves_worsen and agreement <= -MIN_OPPOSED_PAIR_COUNT
    ):
        raise InputError(
            f"The study is set to {direction}, but among its {count} latest completed trials, those that "
            "return better values report worse scores. `trial.report` and the objective's return value must "
            "improve in the same direction: report the metric that is returned, or negate one of them."
        )
    return bool(agreement > 0 or (agreement == 0 and not all_curves_worsen))


def _is_value_among_reports(trial: FrozenTrial) -> bool:
    scores = reversed(trial.intermediate_values.values())
    return any(isclose(score, trial.values[0], rel_tol=1e-6) for score in scores)


def _get_first_last_and_value(trial: FrozenTrial) -> tuple[float, float, float]:
    reports = trial.intermediate_values
    return reports[min(reports)], reports[max(reports)], trial.values[0]
