"""New candidates for a race, from its search space."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from optuna.distributions import BaseDistribution, distribution_to_json, json_to_distribution

from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.gaussian_process import GaussianProcess, MaternKernel
from imfas_core.tuning.acquisition import MAX_OBSERVATION_COUNT, Observations, propose_points
from imfas_core.tuning.candidates import MAX_CANDIDATE_COUNT
from imfas_core.tuning.space import Params, SearchSpace
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import validate_minimum

INITIAL_DESIGN_SIZE = 10
DIGEST_LENGTH = 6
NOVELTY_NOISE_VARIANCE = 0.3  # of a forecast error, that a run does not share even with its own configuration
NOVELTY_POWER = 1.5


class SpaceModel(NamedTuple):
    """A Gaussian process from configurations to their forecast results.

    Attributes:
        points: (run_count, dimension_count) the configurations of all candidates.
        has_score: (run_count,) mask of the candidates that are in `observations`.
        observations: Their forecast results.
        kernel: The kernel fitted to them.
    """

    points: Array
    has_score: Array
    observations: Observations
    kernel: MaternKernel

    def compute_novelty(self, depths: Array) -> Array:
        """Return (run_count,) factors in (0, 1], which are low for runs like those that have trained further.

        Similar configurations have similar forecast errors, so resuming one says much about the others. A
        factor is a power of the variance that is left of a run's error, given those of the deeper runs.

        Args:
            depths: (run_count,) how far each run has trained, in any unit.
        """
        kernel, variances = replace(self.kernel, signal_variance=1.0), np.ones(len(depths))
        deepest_indices = np.argsort(-depths, kind="stable")[:MAX_OBSERVATION_COUNT]
        for depth in np.unique(depths)[:-1]:
            deeper_points = self.points[deepest_indices[depths[deepest_indices] > depth]]
            process = GaussianProcess(
                kernel.compute_covariance(deeper_points, deeper_points), NOVELTY_NOISE_VARIANCE
            )
            cross_covariance = kernel.compute_covariance(deeper_points, self.points[depths == depth])
            variances[depths == depth] = process.predict_variance(cross_covariance, 1.0)
        return variances**NOVELTY_POWER


class Proposer:
    """Proposes distinct configurations. The result depends only on `seed` and the arguments of each call.

    Args:
        distributions: An Optuna distribution per hyperparameter.
        seed: The seed of the initial design and of the acquisition's random search.
    """

    def __init__(self, distributions: Mapping[str, BaseDistribution], seed: int) -> None:
        validate_minimum(0, seed=seed)
        self._space, self._seed = SearchSpace(distributions), seed

    def sample_initial_design(self, existing: list[Params]) -> dict[str, Params]:
        """Return random candidates by name, that bring the `existing` ones up to `INITIAL_DESIGN_SIZE`."""
        count = max(INITIAL_DESIGN_SIZE - len(existing), 0)
        points = self._space.sample(np.random.default_rng(self._seed), count)
        return self._create_candidates(points, self._encode(existing))

    def fit_model(self, existing: list[Params], forecast: Forecast, has_score: Array) -> SpaceModel | None:
        """Return the model of the space, or None if no candidate has a score.

        Args:
            existing: The hyperparameters of all candidates so far, in the order of the rows of `forecast`.
            forecast: Their forecast.
            has_score: (run_count,) whether each has a score, or has failed.
        """
        if not has_score.any():
            return None
        points = self._encode(existing)
        observations = Observations.from_forecast(points, forecast).select(has_score)
        return SpaceModel(points, has_score, observations, observations.fit_kernel())

    def propose_candidates(
        self, existing: list[Params], model: SpaceModel | None, count: int
    ) -> dict[str, Params]:
        """Return `count` candidates by name that differ from `existing`, or fewer if the space runs out."""
        rng = np.random.default_rng([self._seed, len(existing)])
        if model is None:
            return self._create_candidates(self._space.sample(rng, count), self._encode(existing))
        pending = model.points[~model.has_score]
        proposals = propose_points(
            self._space, model.observations, rng, count=count, pending=pending, kernel=model.kernel
        )
        return self._create_candidates(proposals, model.points)

    def _encode(self, params_list: list[Params]) -> Array:
        points = [self._space.encode(params) for params in params_list]
        return np.reshape(points, (len(points), self._space.dimension_count))

    def _create_candidates(self, points: Array, existing_points: Array) -> dict[str, Params]:
        """Name the new `points`. The digest keeps a name from matching another configuration of a history."""
        candidates = {}
        for point in points:
            if len(existing_points) < MAX_CANDIDATE_COUNT and not _contains_point(existing_points, point):
                params = self._space.decode(point)
                digest = hashlib.sha256(repr(params).encode()).hexdigest()[:DIGEST_LENGTH]
                candidates[f"run_{len(existing_points):04d}_{digest}"] = params
                existing_points = np.vstack([existing_points, point])
        return candidates


def serialize_space(distributions: Mapping[str, BaseDistribution]) -> list[tuple[str, str]]:
    """Return the names and distributions as JSON values."""
    return [(name, distribution_to_json(distribution)) for name, distribution in distributions.items()]


def deserialize_space(pairs: Iterable[tuple[str, str]]) -> dict[str, BaseDistribution]:
    """Return the distributions that `serialize_space` was given."""
    return {name: json_to_distribution(text) for name, text in pairs}


def _contains_point(points: Array, point: Array) -> bool:
    return bool((np.abs(points - point).max(axis=1) < 1e-9).any())
