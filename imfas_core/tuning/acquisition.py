"""Proposes configurations from the forecast of the runs so far, finished or not.

A Gaussian process maps configurations to the normal scores of their forecast ranks, and takes each
forecast's variance as its observation noise. A proposal maximizes the upper confidence bound.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_ndtr, ndtri

from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.gaussian_process import (
    GaussianProcess,
    MaternKernel,
    compute_squared_distances,
    fit_matern_kernel,
)
from imfas_core.tuning.space import SearchSpace
from imfas_core.utils.curves import Array
from imfas_core.utils.ranks import compute_unit_ranks

EXPLORATION_WEIGHT = 2.0  # Standard deviations that the upper confidence bound adds to the mean.
MAX_OBSERVATION_COUNT = 160
MAX_KERNEL_FIT_COUNT = 64
RANDOM_CANDIDATE_COUNT = 128
LOCAL_CANDIDATE_COUNT = 256  # Perturbations of the best observed points.
LOCAL_CENTER_COUNT = 5
PERTURBATION_STDS = (0.03, 0.1, 0.25)
RESAMPLE_PROBABILITY = 0.1  # Of each coordinate of a perturbation. This is what changes a category.
DUPLICATE_SQUARED_DISTANCE = 1e-12
DUPLICATE_PENALTY = 1e6
FAILURE_NOISE_VARIANCE = 0.3  # A failure may be due to the machine, and not to the configuration.
MIN_VARIANCE = 1e-6

type PointScorer = Callable[[Array], Array]


@dataclass(frozen=True)
class Observations:
    """Noisy values of a function on the unit cube.

    Attributes:
        points: (n, dimension_count).
        values: (n,) with a mean near 0 and a variance near 1. Higher is better.
        noise_variances: (n,).
    """

    points: Array
    values: Array
    noise_variances: Array

    @classmethod
    def from_forecast(cls, points: Array, forecast: Forecast) -> Self:
        """Return the normal scores of the forecast ranks. Diverged runs rank last.

        Args:
            points: (run_count, dimension_count) configurations, in the order of the forecast's rows.
            forecast: The forecast in which every run, stopped or not, is trained to its end.
        """
        weights = forecast.component_weights
        means = (weights * forecast.component_means).sum(axis=1)
        squared_deviations = forecast.component_stds**2 + (forecast.component_means - means[:, None]) ** 2
        stds = np.sqrt((weights * squared_deviations).sum(axis=1)) * np.isnan(forecast.observed_final)
        is_diverged = np.isneginf(forecast.observed_final)
        means = np.where(is_diverged, means.min() - 1, means)

        normal_scores = ndtri(compute_unit_ranks(means))
        order = means.argsort()
        upper, lower = np.interp([means + stds, means - stds], means[order], normal_scores[order])
        return cls(points, normal_scores, ((upper - lower) / 2) ** 2)

    def append_failures(self, points: Array) -> Observations:
        """Return these observations and the (failure_count, dimension_count) `points`, at the worst value."""
        return Observations(
            np.vstack([self.points, points]),
            np.append(self.values, np.full(len(points), self.values.min())),
            np.append(self.noise_variances, np.full(len(points), FAILURE_NOISE_VARIANCE)),
        )

    def select(self, indices: Array) -> Observations:
        """Return the observations at `indices`, which may be a mask."""
        return Observations(self.points[indices], self.values[indices], self.noise_variances[indices])

    def subsample(self, max_count: int) -> Observations:
        """Return at most `max_count` observations: half are the best, and half are spread over the rest."""
        if len(self.values) <= max_count:
            return self
        order = np.argsort(-self.values, kind="stable")
        best_count = max_count // 2
        spread_ranks = np.linspace(best_count, len(order) - 1, max_count - best_count).astype(int)
        return self.select(np.append(order[:best_count], order[spread_ranks]))

    def fit_kernel(self) -> MaternKernel:
        """Return the kernel that best explains at most `MAX_KERNEL_FIT_COUNT` of the observations."""
        subset = self.subsample(MAX_KERNEL_FIT_COUNT)
        return fit_matern_kernel(subset.points, subset.values, subset.noise_variances)


class _Posterior:
    """The Gaussian-process posterior at fixed candidate points."""

    def __init__(self, observations: Observations, kernel: MaternKernel, candidates: Array) -> None:
        points = observations.points
        process = GaussianProcess(
            kernel.compute_covariance(points, points), observations.noise_variances + kernel.noise_variance
        )
        self._kernel, self._candidates = kernel, candidates
        self._factors = process.whiten(kernel.compute_covariance(points, candidates))
        self.mean = process.whiten(observations.values) @ self._factors
        self._variance = kernel.signal_variance - (self._factors**2).sum(axis=0)

    @property
    def std(self) -> Array:
        return np.sqrt(self._variance.clip(MIN_VARIANCE))

    def add_pending(self, candidate_index: int) -> None:
        """Condition on observing the mean at one candidate, which lowers the variance around it."""
        point = self._candidates[[candidate_index]]
        prior_covariance = self._kernel.compute_covariance(point, self._candidates)[0]
        covariance = prior_covariance - self._factors[:, candidate_index] @ self._factors
        factor = covariance / np.sqrt(self._variance[candidate_index] + self._kernel.noise_variance)
        self._factors = np.vstack([self._factors, factor])
        self._variance = self._variance - factor**2


def propose_points(
    space: SearchSpace,
    observations: Observations,
    rng: np.random.Generator,
    *,
    count: int = 1,
    pending: Array | None = None,
    kernel: MaternKernel | None = None,
    score_feasibility: PointScorer | None = None,
) -> Array:
    """Return (count, dimension_count) configurations to try next.

    They differ from each other and from the observed and pending points, until the space runs out.

    Args:
        space: The search space.
        observations: At least one observation, usually from `Observations.from_forecast`.
        rng: The source of the candidate points.
        count: The number of proposals.
        pending: (pending_count, dimension_count) configurations that have started and have no score yet.
        kernel: The result of an earlier `observations.fit_kernel()`. None fits a new one.
        score_feasibility: A function from `fit_feasibility_model`, if there are constraints.
    """
    pending = np.zeros((0, space.dimension_count)) if pending is None else pending
    candidates = np.vstack([pending, _sample_candidates(space, observations, rng)])
    posterior = _Posterior(
        observations.subsample(MAX_OBSERVATION_COUNT), kernel or observations.fit_kernel(), candidates
    )
    offsets = -DUPLICATE_PENALTY * _find_duplicates(candidates, np.vstack([observations.points, pending]))
    if score_feasibility is not None:
        offsets += score_feasibility(candidates)
    offsets[: len(pending)] = -np.inf
    for candidate_index in range(len(pending)):
        posterior.add_pending(candidate_index)

    chosen_indices = []
    for _ in range(count):
        candidate_index = (posterior.mean + EXPLORATION_WEIGHT * posterior.std + offsets).argmax()
        chosen_indices.append(candidate_index)
        posterior.add_pending(candidate_index)
        offsets -= DUPLICATE_PENALTY * _find_duplicates(candidates, candidates[[candidate_index]])
    return candidates[chosen_indices]


def fit_feasibility_model(points: Array, violations: Array) -> PointScorer:
    """Return a function from (n, dimension_count) points to the log probability that each is feasible.

    Args:
        points: (observation_count, dimension_count) configurations.
        violations: (observation_count,) the largest constraint value of each. At most 0 is feasible.
    """
    violations = np.nan_to_num(violations)
    scale = np.median(np.abs(violations)) or 1.0
    margins = -np.arcsinh(violations.clip(-1e3 * scale, 1e3 * scale) / scale)
    observations = Observations(points, margins, np.zeros(len(points))).subsample(MAX_OBSERVATION_COUNT)
    kernel = observations.fit_kernel()

    def score_feasibility(candidates: Array) -> Array:
        posterior = _Posterior(observations, kernel, candidates)
        return log_ndtr(posterior.mean / posterior.std)

    return score_feasibility


def _sample_candidates(space: SearchSpace, observations: Observations, rng: np.random.Generator) -> Array:
    """Return random points, and perturbations of the best observed ones."""
    centers = observations.points[np.argsort(-observations.values, kind="stable")[:LOCAL_CENTER_COUNT]]
    shape = (LOCAL_CANDIDATE_COUNT, space.dimension_count)
    stds = rng.choice(PERTURBATION_STDS, (LOCAL_CANDIDATE_COUNT, 1))
    local_points = rng.choice(centers, LOCAL_CANDIDATE_COUNT) + stds * rng.normal(size=shape)
    local_points = np.where(rng.random(shape) < RESAMPLE_PROBABILITY, rng.random(shape), local_points)
    return np.vstack([space.sample(rng, RANDOM_CANDIDATE_COUNT), space.snap(local_points)])


def _find_duplicates(candidates: Array, points: Array) -> Array:
    """Return a mask of the `candidates` that equal one of `points`."""
    return (compute_squared_distances(candidates, points) < DUPLICATE_SQUARED_DISTANCE).any(axis=1)
