"""`Race`: ask what to train next, tell the result, and stay within a budget."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from math import inf
from numbers import Real
from threading import RLock
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from optuna.distributions import BaseDistribution

from imfas_core.files import PathLike
from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.forecaster import Forecaster
from imfas_core.forecasting.joint_gaussian.forecaster import JointGaussian, forecast_candidates
from imfas_core.forecasting.joint_gaussian.posterior import Posterior
from imfas_core.forecasting.joint_gaussian.prior import build_prior, find_nearest_index
from imfas_core.forecasting.plus.ranker import ImfasPlus
from imfas_core.forecasting.zero.ranker import ImfasZero
from imfas_core.metadataset import Direction, MetaDataset
from imfas_core.methods import deserialize_ranker
from imfas_core.ranker import Ranker
from imfas_core.tuning import information_gain, pause_resume
from imfas_core.tuning.candidates import (
    MAX_CANDIDATE_COUNT,
    Candidates,
    add_candidates,
    extract_params,
    normalize_candidates,
    validate_serializable,
)
from imfas_core.tuning.cost_model import RuntimeModel, create_cost_model
from imfas_core.tuning.initial_curves import MetaFeatures, build_initial_curves, select_rungs
from imfas_core.tuning.proposer import Proposer, deserialize_space, serialize_space
from imfas_core.tuning.race_state import COST_TOLERANCE, NOT_PENDING, RaceState, Target
from imfas_core.tuning.space import Params
from imfas_core.utils import archive
from imfas_core.utils.curves import Array, find_latest_index
from imfas_core.utils.errors import InputError, Parameter, make_unknown_name_error, validate_minimum
from imfas_core.utils.ranks import compute_hard_ranks

UNITS = ("trainings", "seconds")
TIMEOUT_BUDGET_FRACTION = 0.25  # of the free budget, that a job may take beyond its cost
TIMEOUT_TOLERANCE = 0.01  # A job that ends this close to its timeout, relatively, was stopped there.
MAX_COST_DRIFT = 2  # A queued job is planned again once its cost has grown by this factor.
LOG_FIELDS = ("number", "algorithm", "start", "fidelity", "cost")
SAVED_OPTIONS = ("budget", "unit", "resume", "stop_at", "seed")
# One lock for all races, because they can share a ranker, and so that a race can be copied.
_LOCK = RLock()


@dataclass(frozen=True)
class Job:
    """A request to train one run from one fidelity to another.

    Attributes:
        number: The index of the job in its race.
        algorithm: The name of the run. It is the same in all of the run's jobs, so it can name a checkpoint.
        start: The fidelity to continue from. 0 is from scratch.
        fidelity: The fidelity at which to stop and report the score.
        cost: The part of the budget that is reserved for the job.
        timeout: The seconds after which to stop the job, or None if the budget is in trainings.
        params: The hyperparameters of the run.
    """

    number: int
    algorithm: str
    start: float
    fidelity: float
    cost: float
    timeout: float | None = None
    params: Params = field(default_factory=dict, compare=False)


class FinishedRun(NamedTuple):
    """The name, hyperparameters and final score of a run that was trained to the end."""

    algorithm: str
    params: Params
    score: float


class _Result(NamedTuple):
    score: float
    cost: float


class Race:
    """Spends a budget on finding the best of some candidates, or of a search space. Threads can share one.

    Args:
        ranker: A `Forecaster`, such as `imfas_zero` or a fitted `imfas_plus`.
        budget: The total cost of all jobs, in `unit`. Scores in `curves` are free.
        unit: "trainings", where a job costs its fraction of a full training, or "seconds".
        resume: Whether a job continues from the run's latest fidelity, or starts from scratch.
        space: An Optuna distribution per hyperparameter, from which the race proposes candidates.
        candidates: Names or dicts of hyperparameters. The default is the portfolio of the ranker's history.
            With `space`, they are the first candidates.
        planned: The fidelity of a finished run. A history or `curves` supplies it.
        direction: "maximize" or "minimize". A history or `curves` supplies it.
        curves: One dataset's scores so far. Its runs are candidates too.
        meta_features: The new dataset's meta-features, by name.
        stop_at: The `p_best` of the top-ranked candidate at which the race ends. It excludes `space`.
        seed: The seed of the proposals from `space`.

    Attributes:
        forecaster: The forecaster in use. It is `ranker`, with one exception: `joint_gaussian` takes over
            from `imfas_zero` and `imfas_plus` if their history has run at least half of fixed candidates.
    """

    def __init__(
        self,
        ranker: Ranker,
        budget: float,
        *,
        unit: Literal["trainings", "seconds"] = "trainings",
        resume: bool = True,
        space: Mapping[str, BaseDistribution] | None = None,
        candidates: Candidates | None = None,
        planned: float | None = None,
        direction: Direction | None = None,
        curves: MetaDataset | None = None,
        meta_features: MetaFeatures | None = None,
        stop_at: float | None = None,
        seed: int = 0,
    ) -> None:
        self.ranker = self.forecaster = _validate_forecaster(ranker)
        _validate_options(budget, unit, stop_at, has_space=space is not None)
        self.budget, self.unit, self.resume = budget, unit, resume
        self.space, self.stop_at, self.seed = space, stop_at, seed

        params_by_name = {} if candidates is None else normalize_candidates(candidates)
        self._proposer = None if space is None else Proposer(space, seed)
        if self._proposer:
            params_by_name |= self._proposer.sample_initial_design(list(params_by_name.values()))
        self._initial_curves = initial_curves = build_initial_curves(
            ranker, curves, params_by_name, planned, direction, meta_features
        )
        self._params = _collect_params(ranker, initial_curves, params_by_name)
        fidelities = initial_curves.fidelities
        self._rung_indices = find_nearest_index(fidelities, select_rungs(ranker, fidelities))
        history = ranker.history if ranker.fitted else None
        self._cost_model = create_cost_model(unit, budget, initial_curves, history)

        self._prior = None
        if history is not None and space is None and type(ranker) in (ImfasZero, ImfasPlus, JointGaussian):
            self._prior = build_prior(history, initial_curves, self._rung_indices)
        if self._prior and not isinstance(ranker, JointGaussian):
            self.forecaster = JointGaussian.from_forecaster(self.ranker)

        self._scores = initial_curves.run_scores.copy()
        self._timed_out_indices: list[int] = []
        self._jobs: list[Job] = []
        self._results: dict[int, _Result] = {}  # by job number, in the order in which they were told
        self._pending: dict[int, Target] = {}  # by job number
        self._interrupted_numbers: list[int] = []  # of the jobs that were pending when the race was saved
        self._queue: dict[Target, float] = {}  # planned jobs, with their cost when they were planned
        self._cached_forecast: Forecast | None = None

    def __repr__(self) -> str:
        return (
            f"Race({len(self._params)} candidates, forecaster={self.forecaster.name!r}, "
            f"spent {self.spent:g} of {self.budget:g} {self.unit})"
        )

    def ask(self) -> Job | None:
        """Return the next job, or None if none should start now. Telling a pending job can bring more."""
        with _LOCK:
            while self._interrupted_numbers:
                if (number := self._interrupted_numbers.pop(0)) in self._pending:
                    return self._jobs[number]
            if self._is_decided():
                return None
            state = self._get_state()
            if not self._is_queue_valid(state):
                targets = self._plan_targets(state)
                if len(self._scores) > len(state.utility):
                    state = self._get_state()
                self._queue = {target: float(state.costs.reserved[target]) for target in targets}
            if not self._queue:
                return None
            target = next(iter(self._queue))
            del self._queue[target]
            job = self._create_job(target, state)
            self._register_job(job)
            return job

    def tell(self, job: Job, score: float | None, cost: float | None = None) -> None:
        """Report the result of a job.

        Args:
            job: A pending job of this race.
            score: The score at `job.fidelity`. None, NaN or infinity drops the candidate, unless the job was
                stopped at its `timeout`. Such a candidate gets no more jobs, and keeps its earlier scores.
            cost: The seconds that the job took, if the budget is in seconds. If the history has runtimes, it
                defaults to `job.cost`.
        """
        with _LOCK:
            if not isinstance(job, Job) or self._jobs[job.number : job.number + 1] != [job]:
                raise InputError(t"{Parameter('job')} must be a job from this race's ask(), got {job!r}.")
            if job.number in self._results:
                raise InputError(
                    f"Job {job.number} ({job.algorithm!r} at {job.fidelity:g}) was already told."
                )
            try:
                score = np.nan if score is None else float(score)
            except TypeError, ValueError:
                raise InputError(
                    t"{Parameter('score')} must be a number, or None for a failed job, got {score!r}."
                ) from None
            self._cost_model.validate_cost(cost)
            self._record_result(job, _Result(score, job.cost if cost is None else float(cost)))

    def ranking(self) -> pd.DataFrame:
        """Return the columns of `Ranker.rank`, with a row per candidate. Dropped candidates come last."""
        with _LOCK:
            columns, curves = self._get_forecast().to_columns(self._sign), self._initial_curves
        ranks = compute_hard_ranks(columns.pop("value"))
        labels = {"dataset": curves.datasets[0], "algorithm": curves.algorithms, "rank": ranks}
        return pd.DataFrame(labels | columns).sort_values("rank", kind="stable", ignore_index=True)

    @property
    def best(self) -> FinishedRun | None:
        """The finished run with the best final score, or None if no run has finished."""
        with _LOCK:
            final_utilities = self._utility[:, -1]
            if not np.isfinite(final_utilities).any():
                return None
            run_index = np.nanargmax(final_utilities)
            name = self._initial_curves.algorithms[run_index]
            return FinishedRun(name, deepcopy(self._params[name]), float(self._scores[run_index, -1]))

    @property
    def curves(self) -> MetaDataset:
        """Every score so far, including those that the race was given."""
        with _LOCK:
            return replace(self._initial_curves, scores=self._scores.copy())

    @property
    def pending(self) -> list[Job]:
        """The jobs that were handed out and not yet told."""
        with _LOCK:
            return [self._jobs[number] for number in self._pending]

    @property
    def spent(self) -> float:
        """The cost of the jobs that were told."""
        with _LOCK:
            return sum(result.cost for result in self._results.values())

    @property
    def remaining(self) -> float:
        """The budget that is neither spent nor reserved for pending jobs."""
        with _LOCK:
            return self.budget - self.spent - sum(job.cost for job in self.pending)

    @property
    def log(self) -> pd.DataFrame:
        """A row per job, in the order in which they were told, with its score and its actual cost."""
        with _LOCK:
            rows = [vars(self._jobs[number]) | result._asdict() for number, result in self._results.items()]
        return pd.DataFrame(rows, columns=[*LOG_FIELDS, "score"])

    def save(self, path: PathLike) -> None:
        """Write the race, with its ranker, to one file."""
        with _LOCK:
            validate_serializable(self._params)
            names, fidelities = self._initial_curves.algorithms, self._initial_curves.fidelities
            content = {
                "ranker": self.ranker.to_tree(),
                "given": self._initial_curves.to_tree(),
                "settings": {name: getattr(self, name) for name in SAVED_OPTIONS},
                "space": self.space and serialize_space(self.space),
                "params": [list(self._params[name].items()) for name in names],
                "issued": [
                    {key: getattr(job, key) for key in (*LOG_FIELDS, "timeout")} for job in self._jobs
                ],
                "told": list(self._results.items()),
                "queue": [
                    (names[target.run_index], fidelities[target.fidelity_index], cost)
                    for target, cost in self._queue.items()
                ],
            }
            archive.write_archive(path, "race", content)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open a saved race. Its pending jobs can be told, or else `ask` hands them out again."""
        with archive.read_archive(path, "race") as tree:
            curves = MetaDataset.from_tree(tree["given"])
            curves = curves.own(curves.datasets[0])
            # Format 1 has no "params". Formats 1 and 2 have no "space" and no "queue".
            params = tree.get("params") or [()] * len(curves.algorithms)
            race = cls(
                deserialize_ranker(tree["ranker"]),
                curves=curves,
                candidates=dict(zip(curves.algorithms, map(dict, params), strict=True)),
                space=deserialize_space(tree["space"]) if tree.get("space") else None,
                **tree["settings"],
            )
            for job_fields in tree["issued"]:
                race._register_job(Job(**job_fields, params=deepcopy(race._params[job_fields["algorithm"]])))
            for number, result in tree["told"]:
                race._record_result(race._jobs[number], _Result(*result))
            race._interrupted_numbers = list(race._pending)
            race._queue = {
                race._find_target(name, fidelity): cost for name, fidelity, cost in tree.get("queue", ())
            }
            return race

    @property
    def _sign(self) -> int:
        return 1 if self._initial_curves.direction == "maximize" else -1

    @property
    def _utility(self) -> Array:
        return np.where(np.isinf(self._scores), -inf, self._sign * self._scores)

    def _get_state(self) -> RaceState:
        run_indices = np.arange(len(self._scores))
        reached_counts = _count_reached_fidelities(self._scores)
        pending_indices = np.full(len(run_indices), NOT_PENDING)
        for target in self._pending.values():
            pending_indices[target.run_index] = target.fidelity_index
        unspent_budget = self.budget - self.spent
        return RaceState(
            utility=self._utility,
            rung_indices=self._rung_indices,
            reached_counts=reached_counts,
            is_dropped=np.isinf(self._scores[run_indices, reached_counts - 1]),
            has_timed_out=np.isin(run_indices, self._timed_out_indices),
            pending_indices=pending_indices,
            costs=self._cost_model.estimate_costs(reached_counts * self.resume),
            resume=self.resume,
            budget=self.budget,
            remaining_budget=unspent_budget - sum(job.cost for job in self.pending),
            free_budget=unspent_budget - sum(job.timeout or job.cost for job in self.pending),
            start_cost=self._compute_start_cost(),
        )

    def _compute_start_cost(self) -> float:
        """Return the cost of all runs' first jobs: the actual one if told, and else the reserved one."""
        first_jobs = {job.algorithm: job for job in reversed(self._jobs)}
        return sum(self._results.get(job.number, job).cost for job in first_jobs.values())

    def _get_forecast(self) -> Forecast:
        if self._cached_forecast is None:
            if self._prior and isinstance(self.forecaster, JointGaussian):
                self._cached_forecast = self.forecaster.forecast_with_prior(self.curves, self._prior)
            else:
                self._cached_forecast = forecast_candidates(self.forecaster, self.curves)
        return self._cached_forecast

    def _is_decided(self) -> bool:
        if self.stop_at is None:
            return False
        forecast = self._get_forecast()
        return forecast.p_best[forecast.expected_percentile.argmax()] >= self.stop_at

    def _is_queue_valid(self, state: RaceState) -> bool:
        """Return whether there is a queued job, and the next one still fits its plan and the budget."""
        if not self._queue:
            return False
        target, planned_cost = next(iter(self._queue.items()))
        max_cost = min(MAX_COST_DRIFT * planned_cost, state.free_budget + COST_TOLERANCE)
        return state.costs.reserved[target] <= max_cost

    def _plan_targets(self, state: RaceState) -> list[Target]:
        """Return the next jobs by the policy that fits the forecaster. This may add candidates."""
        if not (self._proposer or state.feasible_mask.any()):
            return []
        if self._prior:
            return [information_gain.select_target(state, Posterior(self._prior, state.utility))]
        if self._proposer:
            return self._plan_space_targets(state, self._proposer)
        return pause_resume.plan_batch(state, self._get_forecast().p_best).targets

    def _plan_space_targets(self, state: RaceState, proposer: Proposer) -> list[Target]:
        """Return the next jobs of a race over a search space, and add the candidates that they start."""
        forecast, params_list, run_count = (
            self._get_forecast(),
            list(self._params.values()),
            len(self._scores),
        )
        model = proposer.fit_model(params_list, forecast, state.reached_counts > 0)
        novelty = model.compute_novelty(state.committed_counts) if model else 1.0
        batch = pause_resume.plan_batch(state, forecast.p_best, novelty, MAX_CANDIDATE_COUNT - run_count)
        if batch.proposal_count:
            proposals = proposer.propose_candidates(params_list, model, batch.proposal_count)
            if not proposals:  # The space is exhausted.
                return pause_resume.plan_batch(state, forecast.p_best, novelty).targets
            self._add_candidates(proposals)
        first_rung_index = int(self._rung_indices[0])
        return batch.targets + [
            Target(index, first_rung_index) for index in range(run_count, len(self._scores))
        ]

    def _add_candidates(self, params_by_name: dict[str, Params]) -> None:
        self._initial_curves = add_candidates(self._initial_curves, params_by_name)
        self._params |= params_by_name
        self._scores = np.vstack([self._scores, self._initial_curves.run_scores[len(self._scores) :]])
        self._cached_forecast = None

    def _create_job(self, target: Target, state: RaceState) -> Job:
        name = self._initial_curves.algorithms[target.run_index]
        fidelities = np.append(0, self._initial_curves.fidelities)
        cost = float(state.costs.reserved[target])
        timeout = cost + TIMEOUT_BUDGET_FRACTION * (state.free_budget - cost)
        return Job(
            number=len(self._jobs),
            algorithm=name,
            start=_to_int_if_integral(fidelities[state.reached_counts[target.run_index] * self.resume]),
            fidelity=_to_int_if_integral(fidelities[target.fidelity_index + 1]),
            cost=cost,
            timeout=float(timeout) if self.unit == "seconds" else None,
            params=deepcopy(self._params[name]),
        )

    def _register_job(self, job: Job) -> None:
        self._jobs.append(job)
        self._pending[job.number] = self._find_target(job.algorithm, job.fidelity)

    def _find_target(self, name: str, fidelity: float) -> Target:
        curves = self._initial_curves
        return Target(curves.algorithms.index(name), int(find_nearest_index(curves.fidelities, fidelity)))

    def _record_result(self, job: Job, result: _Result) -> None:
        target = self._pending.pop(job.number)
        self._results[job.number], self._cached_forecast = result, None
        is_measured = result.cost != job.cost
        has_timed_out = (
            is_measured
            and np.isnan(result.score)
            and result.cost >= (1 - TIMEOUT_TOLERANCE) * (job.timeout or inf)
        )
        if (
            isinstance(self._cost_model, RuntimeModel)
            and is_measured
            and (has_timed_out or np.isfinite(result.score))
        ):
            start_count = _count_reached_fidelities(self._scores[target.run_index]) * self.resume
            self._cost_model.record_job(target.run_index, start_count, target.fidelity_index, result.cost)

        if has_timed_out:
            self._timed_out_indices.append(target.run_index)
        elif not np.isfinite(result.score):
            self._scores[target] = inf
        elif self._initial_curves.target == "best":
            best_utility = np.fmax.reduce(self._utility[target.run_index], initial=self._sign * result.score)
            self._scores[target] = self._sign * best_utility
        else:
            self._scores[target] = result.score


def _validate_forecaster(ranker: Ranker) -> Forecaster:
    if not isinstance(ranker, Forecaster) or (ranker.learns and not ranker.fitted):
        raise InputError(
            t"{Parameter('ranker')} must be a Forecaster that is ready for use, such as "
            t"make_ranker('imfas_zero') or make_ranker('imfas_plus').fit(history), got {ranker!r}."
        )
    return ranker


def _validate_options(budget: float, unit: str, stop_at: float | None, *, has_space: bool) -> None:
    validate_minimum(0.0, budget=budget)
    if unit not in UNITS:
        raise make_unknown_name_error(Parameter("unit"), unit, UNITS)
    if stop_at is not None and not (isinstance(stop_at, Real) and 0 < stop_at <= 1):
        raise InputError(t"{Parameter('stop_at')} must be a probability in (0, 1], got {stop_at!r}.")
    if stop_at is not None and has_space:
        raise InputError(
            t"{Parameter('stop_at')} cannot be combined with {Parameter('space')}: `p_best` covers only the "
            t"candidates proposed so far."
        )


def _collect_params(
    ranker: Ranker, curves: MetaDataset, params_by_name: dict[str, Params]
) -> dict[str, Params]:
    """Return the hyperparameters of the algorithms of `curves`: as given, or else from their features."""
    features = curves.algorithm_features
    extracted_params = extract_params(
        pd.DataFrame(index=curves.algorithms) if features is None else features,
        ranker.history.algorithm_features if ranker.fitted else None,
    )
    return {
        name: params_by_name.get(name) or params
        for name, params in zip(curves.algorithms, extracted_params, strict=True)
    }


def _count_reached_fidelities(scores: Array) -> Array:
    return find_latest_index(~np.isnan(scores))[..., -1] + 1


def _to_int_if_integral(fidelity: float) -> float:
    """Return an integral fidelity as `int`, so that it can count epochs."""
    return int(fidelity) if fidelity == int(fidelity) else float(fidelity)
