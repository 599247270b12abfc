"""Training data for the blend: past datasets, cut back to an earlier stage and forecast from the others."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.plus.blend_inputs import BlendInputs
from imfas_core.forecasting.plus.portfolio import PortfolioRegressor
from imfas_core.forecasting.search import Search, iter_searches
from imfas_core.metadataset import MetaDataset
from imfas_core.utils.curves import Array
from imfas_core.utils.ranks import compute_standardized_ranks

MAX_RUN_COUNT = 64  # a replay of a larger search takes a random subset


class Stage(NamedTuple):
    """A state of a search in progress.

    Attributes:
        exponent: Unfinished runs have fidelity_count ** exponent scores. None draws one per run.
        finished_fraction: The probability that a run has finished.
    """

    exponent: float | None
    finished_fraction: float = 0

    def sample_prefixes(self, run_count: int, fidelity_count: int, rng: np.random.Generator) -> Array:
        """Return the (run_count,) number of fidelities that each run has reached."""
        if self.exponent is None:
            prefixes = np.floor(fidelity_count ** rng.random(run_count))
            # A search that works through a queue has finished runs, and also runs that have not started.
            prefixes *= rng.random(run_count) > 2 * self.finished_fraction
        else:
            prefixes = np.full(run_count, round(fidelity_count**self.exponent))
        is_finished = rng.random(run_count) < self.finished_fraction
        return np.where(is_finished, fidelity_count, prefixes.clip(0, fidelity_count - 1))


# Ordered so that the first few are already varied, since a small fit uses only those.
STAGES = (
    Stage(0),
    Stage(0.5),
    Stage(None),
    Stage(0.3),
    Stage(0.3, 0.25),
    Stage(0.7),
    Stage(0.15),
    Stage(None, 0.1),
    Stage(0.85),
    Stage(0.6, 0.25),
    Stage(0.4),
    Stage(-np.inf),  # no score yet
)


class Replay(NamedTuple):
    """One past dataset at one stage.

    Attributes:
        dataset_index: Its index in the history.
        inputs: The estimates, none of which has read this dataset's later scores.
        final_ranks: (run_count,) standardized final ranks.
        final_utilities: (run_count,).
        measured_fraction: The fraction of the final results that were logged. The others are sampled.
    """

    dataset_index: int
    inputs: BlendInputs
    final_ranks: Array
    final_utilities: Array
    measured_fraction: float


class ReplaySampler:
    """Samples replays from a history.

    The final result of a pruned run is sampled from the prior, given all that was logged. Training on the
    surviving runs alone would hide every error about the others. With sampled results, whatever the history
    cannot show leaves the prior unchanged.

    Args:
        history: The past datasets.
        portfolio_mask: (algorithm_count,) mask of the algorithms that `regressor` covers.
        regressor: The kernel regression on `history`.
        hyperparameter_features: (algorithm_count, feature_count).
        forecast_prior: Returns the forecast of imfas_zero for a search.
    """

    def __init__(
        self,
        history: MetaDataset,
        portfolio_mask: Array,
        regressor: PortfolioRegressor,
        hyperparameter_features: Array,
        forecast_prior: Callable[[Search], Forecast],
    ) -> None:
        self._history = history
        self._searches = list(iter_searches(replace(history, planned=history.fidelities[-1])))
        self._portfolio_mask = portfolio_mask
        self._regressor = regressor
        self._hyperparameter_features = hyperparameter_features
        self._forecast_prior = forecast_prior
        self._final_forecasts: dict[tuple[int, bytes], Forecast] = {}

    def sample(self, max_count: int, seed: int) -> Iterator[Replay]:
        """Yield at most `max_count` replays, and at most one per dataset and stage."""
        rng = np.random.default_rng(seed)
        usable_indices = rng.permutation(
            np.flatnonzero(np.isfinite(self._history.final_utilities).sum(1) >= 2)
        )
        schedule = np.resize(usable_indices, min(max_count, len(usable_indices) * len(STAGES)))
        for stage, dataset_indices in zip(STAGES, np.array_split(schedule, len(STAGES)), strict=True):
            if len(dataset_indices):
                yield from self._sample_stage(stage, dataset_indices, rng)

    def _sample_stage(
        self, stage: Stage, dataset_indices: Array, rng: np.random.Generator
    ) -> Iterator[Replay]:
        """All datasets share the pattern of observations, so that one regression serves them all."""
        _, algorithm_count, fidelity_count = self._history.shape
        prefixes = stage.sample_prefixes(algorithm_count, fidelity_count, rng)
        observed_mask = np.arange(fidelity_count) < prefixes[:, None]
        priorities = rng.random(algorithm_count)
        subsets = [self._select_runs(dataset_index, priorities) for dataset_index in dataset_indices]

        used_mask = np.zeros(algorithm_count, bool)
        used_mask[np.concatenate([algorithm_indices for _, algorithm_indices in subsets])] = True
        estimated_mask = used_mask & self._portfolio_mask
        estimate = self._regressor.predict_leave_one_out(
            np.flatnonzero(used_mask[self._portfolio_mask]), observed_mask[estimated_mask]
        )

        for dataset_index, (run_indices, algorithm_indices) in zip(dataset_indices, subsets, strict=True):
            full_search = _select_rows(self._searches[dataset_index], run_indices)
            search = _hide_unobserved(full_search, observed_mask[algorithm_indices])
            kernel_estimate = np.full((2, algorithm_count), np.nan)
            kernel_estimate[:, estimated_mask] = estimate.rank[dataset_index], estimate.error[dataset_index]
            inputs = BlendInputs(
                search,
                self._hyperparameter_features[algorithm_indices],
                self._forecast_prior(search),
                *kernel_estimate[:, algorithm_indices],
            )
            sort_keys = final_utilities = full_search.utility[:, -1]
            measured_fraction = np.mean(~np.isnan(final_utilities))
            if measured_fraction < 1:
                forecast = self._get_final_forecast(dataset_index, run_indices, full_search)
                sample_index = rng.integers(len(forecast.ranks))
                sort_keys, final_utilities = -forecast.ranks[sample_index], forecast.utilities[sample_index]
            if inputs.is_unfinished.any():
                final_ranks = compute_standardized_ranks(sort_keys)
                yield Replay(dataset_index, inputs, final_ranks, final_utilities, measured_fraction)

    def _select_runs(self, dataset_index: int, priorities: Array) -> tuple[Array, Array]:
        """Return at most MAX_RUN_COUNT started runs, as indices into the search and into the algorithms."""
        algorithm_indices = np.flatnonzero(self._history.listed[dataset_index])
        started = np.flatnonzero(~np.isnan(self._searches[dataset_index].utility).all(1))
        run_indices = np.sort(started[priorities[algorithm_indices[started]].argsort()[:MAX_RUN_COUNT]])
        return run_indices, algorithm_indices[run_indices]

    def _get_final_forecast(self, dataset_index: int, run_indices: Array, full_search: Search) -> Forecast:
        key = dataset_index, run_indices.tobytes()
        if key not in self._final_forecasts:
            self._final_forecasts[key] = self._forecast_prior(full_search)
        return self._final_forecasts[key]


def _select_rows(search: Search, run_indices: Array) -> Search:
    hyperparameters, learning_rates = search.hyperparameters, search.learning_rates
    return replace(
        search,
        utility=search.utility[run_indices],
        hyperparameters=None if hyperparameters is None else hyperparameters.iloc[run_indices],
        learning_rates=None if learning_rates is None else learning_rates[run_indices],
    )


def _hide_unobserved(search: Search, observed_mask: Array) -> Search:
    """Hide later learning rates as well as later scores, since a running search has logged neither."""
    learning_rates = search.learning_rates
    return replace(
        search,
        utility=np.where(observed_mask, search.utility, np.nan),
        learning_rates=None if learning_rates is None else np.where(observed_mask, learning_rates, np.nan),
    )
