"""An Optuna sampler that learns from pruned and running trials through their forecasts."""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from math import ceil, log
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.forecaster import Forecaster
from imfas_core.forecasting.gaussian_process import MaternKernel
from imfas_core.metadataset import Direction, MetaDataset
from imfas_core.tuning.acquisition import Observations, PointScorer, fit_feasibility_model, propose_points
from imfas_core.tuning.pruner import Pruner
from imfas_core.tuning.space import Params, SearchSpace
from imfas_core.tuning.trial_plan import infer_trial_plan
from imfas_core.tuning.trials import (
    StudyCache,
    check_reports_predict_values,
    get_constraint_violation,
    get_direction,
    get_sign,
    get_trial_reader,
    is_feasible,
    resolve_forecaster,
    sort_completed_trials,
    to_utilities,
)
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import validate_minimum
from imfas_core.utils.hyperparameters import normalize_hyperparameters
from imfas_core.utils.ranks import compute_unit_ranks
from imfas_core.utils.regret import compute_normalized_regret

STARTUP_TRIAL_COUNT = 10
MAX_PORTFOLIO_SIZE = 5  # Of the startup trials, this many may come from a history.
MIN_OBSERVATION_COUNT = 2
# A proposal reads at most this many best completed, latest, and evenly spaced other trials.
BEST_CONTEXT_COUNT, LATEST_CONTEXT_COUNT, SPACED_CONTEXT_COUNT = 32, 48, 48
MAX_PENDING_COUNT = 64
KERNEL_REFIT_FACTOR = 1.2  # The kernel is refitted whenever the study has grown by this factor.

# Two threads that proposed at once would not know of each other, and could choose the same point.
_PROPOSAL_LOCK = threading.Lock()


class Sampler(BaseSampler):
    """Bayesian optimization on the forecast final results of all trials: completed, pruned and running.

    If the study's pruner is `imfas.Pruner`, the sampler shares its `planned`, `target` and `ranker`.
    docs/tuner.md describes the method.

    Args:
        seed: The random seed. Parallel workers may share one. None draws a new one.
        ranker: A forecaster that was fitted on past searches. The first trials then take the configurations
            that did best in those.
    """

    def __init__(self, *, seed: int | None = None, ranker: Forecaster | None = None) -> None:
        if seed is not None:
            validate_minimum(0, seed=seed)
        self.seed = int(np.random.default_rng().integers(2**63)) if seed is None else seed
        self.ranker = None if ranker is None else resolve_forecaster(ranker)
        self._kernels: StudyCache[tuple[object, MaternKernel]] = StudyCache()
        self._proposals: StudyCache[dict[int, Params]] = StudyCache()
        self._portfolios: StudyCache[list[Params]] = StudyCache()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """Return the latest distribution of each parameter in the study, conditional ones included."""
        if trial.number < STARTUP_TRIAL_COUNT:
            return {}
        distributions: dict[str, BaseDistribution] = {}
        for other in study.get_trials(deepcopy=False):
            distributions |= other.distributions
        return {
            name: distribution for name, distribution in distributions.items() if not distribution.single()
        }

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> Params:
        """Return a value for every parameter of `search_space`, or none while there is too little data."""
        get_direction(study, self._get_ranker(study))
        if not search_space:
            return {}
        with _PROPOSAL_LOCK:
            params = self._propose_params(study, trial, SearchSpace(search_space))
            self._proposals.setdefault(study, {})[trial.number] = params
        return params

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Return a startup value, or a value for a parameter that no earlier trial had.

        The first trials take the history's portfolio or, with no history, the center of the space. The
        others form Latin hypercubes.
        """
        portfolio = self._get_portfolio(study)
        configuration = portfolio[trial.number] if trial.number < len(portfolio) else {}
        if matching_values := _find_matching_values(configuration, param_name, param_distribution):
            return matching_values[0]
        space = SearchSpace({param_name: param_distribution})
        if trial.number == 0:
            return space.decode(space.encode({}))[param_name]
        design_index, row_index = divmod(trial.number, STARTUP_TRIAL_COUNT)
        rng = np.random.default_rng([self.seed, crc32(param_name.encode(errors="replace")), design_index])
        shape = (STARTUP_TRIAL_COUNT, space.dimension_count)
        strata = rng.random(shape).argsort(axis=0)
        design = (strata + rng.random(shape)) / STARTUP_TRIAL_COUNT
        return space.decode(design[row_index])[param_name]

    def _propose_params(self, study: Study, trial: FrozenTrial, space: SearchSpace) -> Params:
        others = [other for other in study.get_trials(deepcopy=False) if other.number != trial.number]
        context = _select_context(others, get_direction(study))
        observed_trials, forecast = self._forecast_trials(study, others, context)
        if forecast is None:
            return {}
        observations = Observations.from_forecast(_encode_trials(space, observed_trials), forecast)
        crashed_trials = [other for other in context if _has_crashed(other)]
        observations = observations.append_failures(_encode_trials(space, crashed_trials))

        # A trial stores each parameter only when its objective asks for it.
        proposals = self._proposals.get(study, {})
        observed_numbers = {other.number for other in observed_trials}
        pending_params = [
            proposals.get(other.number, {}) | other.params
            for other in others
            if other.state == TrialState.RUNNING and other.number not in observed_numbers
        ]
        pending_points = [space.encode(params) for params in pending_params[-MAX_PENDING_COUNT:] if params]
        [point] = propose_points(
            space,
            observations,
            np.random.default_rng([self.seed, trial.number]),
            pending=np.reshape(pending_points, (-1, space.dimension_count)),
            kernel=self._get_kernel(study, trial, space, observations),
            score_feasibility=_fit_constraints(space, context),
        )
        return space.decode(point)

    @cached_property
    def _default_pruner(self) -> Pruner:
        return Pruner(target=self.ranker.history.target if self.ranker and self.ranker.fitted else "last")

    def _get_pruner(self, study: Study) -> Pruner:
        """Return the pruner whose options say how to read the trials."""
        return study.pruner if isinstance(study.pruner, Pruner) else self._default_pruner

    def _get_ranker(self, study: Study) -> Forecaster:
        return self.ranker or self._get_pruner(study).ranker

    def _get_portfolio(self, study: Study) -> list[Params]:
        if study not in self._portfolios:
            ranker = self._get_ranker(study)
            self._portfolios[study] = select_portfolio(ranker.history) if ranker.fitted else []
        return self._portfolios[study]

    def _get_kernel(
        self, study: Study, trial: FrozenTrial, space: SearchSpace, observations: Observations
    ) -> MaternKernel:
        key = (space.coordinate_slices, int(log(trial.number + 1, KERNEL_REFIT_FACTOR)))
        entry = self._kernels.get(study)
        if entry is None or entry[0] != key:
            entry = self._kernels[study] = (key, observations.fit_kernel())
        return entry[1]

    def _forecast_trials(
        self, study: Study, trials: list[FrozenTrial], context: list[FrozenTrial]
    ) -> tuple[list[FrozenTrial], Forecast | None]:
        """Return those trials of `context` that have a usable score, and their forecast if there are enough.

        Without usable reports, these are the completed trials, and the forecast holds their values.
        """
        pruner, direction = self._get_pruner(study), get_direction(study)
        plan = infer_trial_plan(pruner.planned, trials)
        if plan is not None and check_reports_predict_values(trials, direction):
            reader = get_trial_reader(study, plan, pruner.target)
            observed = [trial for trial in context if not np.isnan(reader.read_curve(trial).utility).all()]
            if len(observed) >= MIN_OBSERVATION_COUNT:
                return observed, reader.forecast_trials(self._get_ranker(study), observed)
        observed = [trial for trial in context if trial.state == TrialState.COMPLETE]
        if len(observed) < MIN_OBSERVATION_COUNT:
            return observed, None
        utilities = to_utilities(np.array([trial.values[0] for trial in observed]), get_sign(direction))
        ranks = np.where(np.isfinite(utilities), compute_unit_ranks(utilities), -np.inf)
        return observed, Forecast.from_normal(mean=np.zeros(len(observed)), std=1.0, observed_final=ranks)


def select_portfolio(history: MetaDataset) -> list[Params]:
    """Return the configurations that, chosen greedily, leave the least mean regret on the past searches."""
    if history.algorithm_features is None:
        return []
    regrets = np.nan_to_num(compute_normalized_regret(history.final_utilities, "median"), nan=1.0)
    best_regrets = np.ones((len(regrets), 1))
    portfolio: list[Params] = []
    while len(portfolio) < MAX_PORTFOLIO_SIZE:
        gains = (best_regrets - regrets).clip(0).sum(axis=0)
        if gains.max() <= 0:
            break
        algorithm_index = gains.argmax()
        best_regrets = np.minimum(best_regrets, regrets[:, [algorithm_index]])
        row = history.algorithm_features.iloc[algorithm_index]
        portfolio.append({str(name): value for name, value in row.items() if not pd.isna(value)})
    return portfolio


def _find_matching_values(
    configuration: Mapping[str, Any], name: str, distribution: BaseDistribution
) -> list[Any]:
    """Return the values of `distribution` that stand for the parameter `name` of a past configuration."""
    past_values = {
        key.casefold(): value for key, value in configuration.items() if key.casefold() == name.casefold()
    }
    if not past_values:
        return []
    if isinstance(distribution, CategoricalDistribution):
        expected = normalize_hyperparameters(past_values)
        return [
            choice
            for choice in distribution.choices
            if normalize_hyperparameters({name.casefold(): choice}) == expected
        ]
    space = SearchSpace({name: distribution})
    return [space.decode(space.encode({name: past_values[name.casefold()]}))[name]]


def _select_context(trials: Sequence[FrozenTrial], direction: Direction) -> list[FrozenTrial]:
    """Return a bounded subset of the trials that have parameters."""
    trials = [trial for trial in trials if trial.params]
    best_completed = list(
        islice(filter(is_feasible, sort_completed_trials(trials, direction)), BEST_CONTEXT_COUNT)
    )
    older, latest = trials[:-LATEST_CONTEXT_COUNT], trials[-LATEST_CONTEXT_COUNT:]
    spaced = older[:: ceil(len(older) / SPACED_CONTEXT_COUNT) or 1]
    return list({trial.number: trial for trial in (*best_completed, *reversed(latest), *spaced)}.values())


def _has_crashed(trial: FrozenTrial) -> bool:
    """Return whether the trial ended with no score, as a configuration that runs out of memory does."""
    return trial.state in (TrialState.FAIL, TrialState.PRUNED) and not trial.intermediate_values


def _encode_trials(space: SearchSpace, trials: Sequence[FrozenTrial]) -> Array:
    """Return (trial_count, dimension_count) points.

    An inactive conditional parameter gets a fixed random value, from which the model learns that it has no
    effect there. One shared value would make all its other values look unexplored forever.
    """
    points = np.empty((len(trials), space.dimension_count))
    for index, trial in enumerate(trials):
        has_all_parameters = space.distributions.keys() <= trial.params.keys()
        default_point = (
            None if has_all_parameters else space.sample(np.random.default_rng(trial.number), 1)[0]
        )
        points[index] = space.encode(trial.params, default_point)
    return points


def _fit_constraints(space: SearchSpace, trials: Sequence[FrozenTrial]) -> PointScorer | None:
    """Return the feasibility model, or None if no trial violates a constraint."""
    if all(map(is_feasible, trials)):
        return None
    constrained = [trial for trial in trials if get_constraint_violation(trial) is not None]
    violations = np.array([get_constraint_violation(trial) for trial in constrained])
    return fit_feasibility_model(_encode_trials(space, constrained), violations)
