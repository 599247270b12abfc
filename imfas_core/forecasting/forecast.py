"""The joint distribution of a search's final results: the source of ranks, probabilities and intervals."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from imfas_core.forecasting.bounds import UtilityBounds
from imfas_core.utils.curves import Array
from imfas_core.utils.ranks import compute_min_max_ranks, compute_ordinal_ranks

SAMPLE_COUNT = 255
TAIL_PROBABILITY = 0.1  # on each side of an 80% interval
TAIL_Z_SCORE = ndtri(1 - TAIL_PROBABILITY)
OBSERVED_STD = 1e-6  # of the latent score of a run whose result is observed
DIVERGED_OFFSET = 1e3  # distance of a diverged run's latent score below all others
MAX_REFERENCE_RUNS = 192  # that an expected percentile is computed against, so that its cost is linear
BLOCK_RUN_COUNT = 64  # compared at once, so that temporary arrays fit in the CPU cache
GRID_SIZE = 64  # of the numerical integration in `p_best`


class Mixture(NamedTuple):
    """A Gaussian mixture per run. All arrays have shape (run_count, component_count)."""

    weights: Array
    means: Array
    stds: Array

    def select(self, run_indices: Array) -> Mixture:
        """Return the mixtures of the runs at `run_indices`."""
        return Mixture(self.weights[run_indices], self.means[run_indices], self.stds[run_indices])

    def compute_win_probabilities(self, others: Mixture) -> Array:
        """Return (run_count,): the mean probability that a run's value exceeds that of a run in `others`."""
        if len(self.weights) > BLOCK_RUN_COUNT:
            blocks = np.array_split(np.arange(len(self.weights)), len(self.weights) // BLOCK_RUN_COUNT + 1)
            return np.concatenate([self.select(block).compute_win_probabilities(others) for block in blocks])
        differences = self.means[..., None] - others.means.ravel()
        difference_stds = np.sqrt(self.stds[..., None] ** 2 + others.stds.ravel() ** 2)
        by_component = np.vecdot(ndtr(differences / difference_stds), others.weights.ravel())
        return (by_component * self.weights).sum(1) / len(others.weights)

    def subsample(self, max_run_count: int) -> Mixture:
        """Return at most `max_run_count` runs, at evenly spaced quantiles of the runs' means."""
        order = (self.weights * self.means).sum(1).argsort()
        run_count = min(len(order), max_run_count)
        return self.select(order[((np.arange(run_count) + 0.5) * len(order) / run_count).astype(int)])


class RandomNumbers(NamedTuple):
    """Fixed stratified samples, with SAMPLE_COUNT rows each."""

    shared_normal: Array  # one column
    run_normal: Array  # a column per run
    run_uniform: Array  # a column per run, which selects the mixture component


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """The runs of one search at the end of its plan. Arrays have a row per run, and higher is better.

    A run's *latent score* is a number on an arbitrary scale, and latent scores decide the final order. They
    are independent, and each is a Gaussian mixture. A sample of final utilities is drawn from `quantiles`,
    sorted, and assigned to the runs in the order of their latent scores.

    Attributes:
        component_weights: (run_count, component_count) mixture weights. Each row sums to 1.
        component_means: (run_count, component_count). Those of finished runs must be in the order of their
            `observed_final`.
        component_stds: (run_count, component_count).
        quantiles: (run_count, 3) the 10, 50 and 90% quantiles of the final utility, clipped to `bounds`.
        correlation: The correlation between the final utilities of two unfinished runs.
        observed_final: (run_count,) the final utility: NaN if unfinished, and -inf if the run cannot win.
        bounds: The range of attainable final utilities.
        hidden_states: (run_count, width) each run's latest LSTM state, if the forecaster has one.
    """

    component_weights: Array
    component_means: Array
    component_stds: Array
    quantiles: Array
    correlation: float
    observed_final: Array
    bounds: UtilityBounds = field(default_factory=UtilityBounds)
    hidden_states: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "quantiles", self.bounds.clip(self.quantiles.T).T)

    @classmethod
    def from_normal(cls, *, mean: Array, std: Array | float, observed_final: Array) -> Self:
        """Create a forecast from an independent normal distribution of each run's final utility.

        Args:
            mean: (run_count,) finite means. Those of finished and diverged runs are ignored.
            std: Positive standard deviations, as a scalar or with shape (run_count,).
            observed_final: (run_count,) the final utility: NaN if unfinished, and -inf if diverged.
        """
        is_unfinished = np.isnan(observed_final)
        means = np.where(is_unfinished, mean, np.nan_to_num(observed_final, neginf=0))[:, None]
        stds = np.where(is_unfinished, std, 0)[:, None]
        latent_unit = np.median(stds[is_unfinished]) if is_unfinished.any() else means.std()
        latent_unit = latent_unit or 1.0
        return cls(
            component_weights=np.ones_like(means),
            component_means=means / latent_unit,
            component_stds=np.maximum(stds / latent_unit, OBSERVED_STD),
            quantiles=means + stds * [-TAIL_Z_SCORE, 0, TAIL_Z_SCORE],
            correlation=0.0,
            observed_final=observed_final,
        )

    def select(self, run_indices: Array) -> Self:
        """Return the forecast of the runs at `run_indices`, in that order, without hidden states."""
        lower_bounds = np.broadcast_to(self.bounds.lower, self.observed_final.shape)
        return replace(
            self,
            component_weights=self.component_weights[run_indices],
            component_means=self.component_means[run_indices],
            component_stds=self.component_stds[run_indices],
            quantiles=self.quantiles[run_indices],
            observed_final=self.observed_final[run_indices],
            bounds=self.bounds._replace(lower=lower_bounds[run_indices]),
            hidden_states=None,
        )

    @cached_property
    def _is_unfinished(self) -> Array:
        return np.isnan(self.observed_final)

    @cached_property
    def _mixture(self) -> Mixture:
        """The latent scores, with observed runs fixed and diverged runs below all others."""
        is_diverged = np.isneginf(self.observed_final)[:, None]
        means = np.where(is_diverged, self.component_means.min() - DIVERGED_OFFSET, self.component_means)
        stds = np.where(self._is_unfinished[:, None], self.component_stds, OBSERVED_STD)
        return Mixture(self.component_weights, means.astype(float), stds)

    @cached_property
    def expected_percentile(self) -> Array:
        """(run_count,): the expected fraction of the runs that a run ends ahead of. It orders the ranking."""
        is_unfinished, mixture = self._is_unfinished, self._mixture
        unfinished, observed = mixture.select(is_unfinished), mixture.select(~is_unfinished)
        win_counts = np.zeros(len(is_unfinished))
        if is_unfinished.any():
            references = unfinished.subsample(MAX_REFERENCE_RUNS)
            win_counts += is_unfinished.sum() * mixture.compute_win_probabilities(references)
        if not is_unfinished.all():
            references = observed.subsample(MAX_REFERENCE_RUNS)
            win_probabilities = unfinished.compute_win_probabilities(references)
            win_counts[is_unfinished] += (~is_unfinished).sum() * win_probabilities
            min_ranks, max_ranks = compute_min_max_ranks(self.observed_final[~is_unfinished])
            win_counts[~is_unfinished] += (min_ranks + max_ranks - 1) / 2
        # Rounding keeps floating-point error from breaking ties.
        return (win_counts / len(win_counts)).round(9)

    def compute_win_probability(self, run_index: int, other_index: int) -> float:
        """Return the probability that the run at `run_index` ends ahead of the run at `other_index`."""
        run, other = (self._mixture.select(np.array([index])) for index in (run_index, other_index))
        return float(run.compute_win_probabilities(other)[0])

    @cached_property
    def p_best(self) -> Array:
        """(run_count,): each run's probability of ending best. Finished runs that tie share theirs.

        The maximum latent score has the distribution function G = Π F. Each increment of G on a grid is
        divided among the runs in proportion to the increments of their log F.
        """
        weights, means, stds = self._mixture
        start = (means - 4 * stds).min(1).max() - 4 * OBSERVED_STD
        stop = (means + 5 * stds).max()
        # The grid is densest at its start, where the best finished run lies.
        grid = start + (stop - start) * np.append([0, 2e-5], np.linspace(0, 1, GRID_SIZE)[1:] ** 2)
        cdf = (ndtr((grid - means[..., None]) / stds[..., None]) * weights[..., None]).sum(1).T
        log_cdf = np.log(cdf.clip(1e-300))
        log_increments = np.diff(log_cdf, axis=0).clip(0)
        maximum_increments = np.diff(np.exp(log_cdf.sum(1)))
        probabilities = maximum_increments / log_increments.sum(1).clip(1e-300) @ log_increments
        return probabilities / probabilities.sum()

    @cached_property
    def _random_numbers(self) -> RandomNumbers:
        """Columns are assigned in the order of the forecasts, so that the runs' labels have no effect."""
        column_indices = compute_ordinal_ranks(self.expected_percentile)
        shared, normal, uniform = _sample_stratified(2 ** max(len(column_indices).bit_length(), 7))
        return RandomNumbers(shared, normal[:, column_indices], uniform[:, column_indices])

    @cached_property
    def _latent_samples(self) -> Array:
        """(SAMPLE_COUNT, run_count) latent scores."""
        weights, means, stds = self._mixture
        _, normal, uniform = self._random_numbers
        component_indices = sum(uniform > threshold for threshold in weights.cumsum(1).T[:-1])
        flat_indices = np.arange(len(means)) * means.shape[1] + component_indices
        return means.take(flat_indices) + stds.take(flat_indices) * normal * self._is_unfinished

    @cached_property
    def ranks(self) -> Array:
        """(SAMPLE_COUNT, run_count): samples of the final ranks. Ties share the better rank."""
        return compute_min_max_ranks(-self._latent_samples)[0]

    @cached_property
    def utilities(self) -> Array:
        """(SAMPLE_COUNT, run_count): the samples of `ranks`, as final utilities."""
        utilities = np.tile(self.observed_final, (SAMPLE_COUNT, 1))
        if not self._is_unfinished.any():
            return utilities
        run_indices = np.flatnonzero(self._is_unfinished)
        order = self._latent_samples[:, run_indices].argsort()
        cells = np.arange(SAMPLE_COUNT)[:, None], run_indices[order]
        sorted_utilities = np.sort(self._sample_from_quantiles())
        if np.isfinite(self.observed_final).any():
            sorted_utilities = sorted_utilities.clip(*self._compute_order_limits(self._latent_samples[cells]))
        utilities[cells] = sorted_utilities
        return np.where(self._is_unfinished, self.bounds.clip(utilities), utilities)

    def _sample_from_quantiles(self) -> Array:
        """Return (SAMPLE_COUNT, unfinished_count) utilities from split normal distributions.

        They are normal on a scale that is linear near the best median and logarithmic far from it. On a
        linear scale, the upper tail of a run whose loss has exploded would pass all other runs.
        """
        quantiles = self.quantiles[self._is_unfinished]
        best_low, origin, best_high = quantiles[quantiles[:, 1].argmax()]
        unit = 2 * (best_high - best_low) or abs(origin) or 1.0
        low, median, high = np.arcsinh((quantiles - origin) / unit).T
        shared, normal, _ = self._random_numbers
        z_scores = self.correlation**0.5 * shared
        z_scores = z_scores + (1 - self.correlation) ** 0.5 * normal[:, self._is_unfinished]
        mean_std, skew = (high - low) / (2 * TAIL_Z_SCORE), (high + low - 2 * median) / (2 * TAIL_Z_SCORE)
        with np.errstate(over="ignore"):
            return origin + unit * np.sinh(median + mean_std * z_scores + skew * np.abs(z_scores))

    def _compute_order_limits(self, latent_scores: Array) -> tuple[Array, Array]:
        """Return lower and upper utilities that keep `latent_scores` in their order among the finished runs.

        Each limit lies a third of the way from the neighboring finished run's utility to the interpolated
        one, so that clipped samples do not tie with that run.
        """
        weights, means, stds = self._mixture
        is_finished = np.isfinite(self.observed_final)
        knots, knot_utilities = np.sort(means[is_finished, 0]), np.sort(self.observed_final[is_finished])
        utility_stds = np.ptp(self.quantiles, axis=1) / (2 * TAIL_Z_SCORE)
        slope = np.median((utility_stds / (stds * weights).sum(1))[self._is_unfinished])
        excess = latent_scores - latent_scores.clip(knots[0], knots[-1])
        interpolated = np.interp(latent_scores, knots, knot_utilities) + slope * excess

        edges = np.concatenate([[-np.inf], knot_utilities, [np.inf]])
        interval_indices = knots.searchsorted(latent_scores)
        lower, upper = edges[interval_indices], edges[interval_indices + 1]
        lower_limit = ((2 * lower + interpolated) / 3).clip(lower, upper)
        upper_limit = ((2 * upper + interpolated) / 3).clip(lower, upper)
        return lower_limit, upper_limit

    def to_columns(self, sign: int) -> dict[str, Array]:
        """Return the columns of a ranking, each with shape (run_count,).

        Args:
            sign: 1 if the metric is maximized and -1 if it is minimized. It converts utilities to scores.
        """
        tail_count = int(TAIL_PROBABILITY * SAMPLE_COUNT)
        quantile_indices = [tail_count, SAMPLE_COUNT // 2, -1 - tail_count]
        ranks = compute_min_max_ranks(-self.expected_percentile)[0]
        rank_low, _, rank_high = np.sort(self.ranks.T.astype(np.int32, order="C")).T[quantile_indices]
        low, median, high = np.sort(sign * self.utilities.T.copy()).T[quantile_indices]
        return {
            "value": self.expected_percentile,
            "p_best": self.p_best,
            "rank_low": np.where(self.p_best > TAIL_PROBABILITY, 1, np.minimum(rank_low, ranks)),
            "rank_high": np.maximum(rank_high, ranks),
            "forecast": median,
            "forecast_low": low,
            "forecast_high": high,
        }


@lru_cache(4)
def _sample_stratified(column_count: int) -> RandomNumbers:
    rng = np.random.default_rng(0)
    # Without the jitter, runs with equal forecasts would tie in some samples.
    offsets = rng.uniform(0.49, 0.51, (2 * column_count + 1, 1))
    levels = rng.permuted((np.arange(SAMPLE_COUNT) + offsets) / SAMPLE_COUNT, axis=1).T
    return RandomNumbers(ndtri(levels[:, :1]), ndtri(levels[:, 1::2]), levels[:, 2::2].copy())
