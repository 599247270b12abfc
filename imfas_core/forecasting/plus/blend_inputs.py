"""The estimates for one search, before they are weighted."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from imfas_core.forecasting.forecast import Forecast, Mixture
from imfas_core.forecasting.plus.curve_features import RANK, compute_curve_features
from imfas_core.forecasting.plus.outliers import compress_outliers
from imfas_core.forecasting.search import Search
from imfas_core.utils.curves import Array, find_latest_index
from imfas_core.utils.ranks import compute_standardized_ranks

UNIFORM_STD = 12**-0.5  # of percentiles
SCALE_SMOOTHING = 0.05  # keeps the rescaling of latent scores defined where all runs have the same forecast
MIN_TIED_SCORE_COUNT = 3


@dataclass(frozen=True)
class BlendInputs:
    """The forecast of imfas_zero and the kernel estimate for one search. All arrays have a row per run.

    Ranks and latent scores are on the scale of `compute_standardized_ranks`.

    Attributes:
        search: The runs.
        hyperparameter_features: (run_count, feature_count) on the history's scale.
        prior: The forecast of imfas_zero.
        kernel_rank: The kernel estimate of the final rank. NaN outside the portfolio.
        kernel_error: Its root mean squared error on similar past datasets. NaN outside the portfolio.
    """

    search: Search
    hyperparameter_features: Array
    prior: Forecast
    kernel_rank: Array
    kernel_error: Array

    @cached_property
    def is_unfinished(self) -> Array:
        """A mask of the runs that have neither finished nor diverged."""
        return np.isnan(self.prior.observed_final)

    @cached_property
    def is_diverged(self) -> Array:
        """A mask of the runs that cannot end best."""
        return np.isneginf(self.prior.observed_final)

    @cached_property
    def progress(self) -> Array:
        """The fraction of the plan at the latest score, and 0 for a run that has not started."""
        return np.append(self.search.fractions, 0)[self._latest_indices]

    @cached_property
    def _latest_indices(self) -> Array:
        return find_latest_index(~np.isnan(self.search.utility))[:, -1]

    @cached_property
    def prior_rank(self) -> Array:
        """The expected final rank under the prior."""
        return (self.prior.expected_percentile - 0.5) / UNIFORM_STD

    @cached_property
    def prior_mixture(self) -> Mixture:
        """The prior's latent scores, shifted and scaled so that their means lie near `prior_rank`."""
        weights, means, stds = (
            self.prior.component_weights,
            self.prior.component_means,
            self.prior.component_stds,
        )
        if self.is_diverged.all():
            return Mixture(weights, means, stds)
        run_means = (weights * means).sum(1)[~self.is_diverged]
        ranks = self.prior_rank[~self.is_diverged]
        typical_std = (weights * stds).sum(1).mean()
        scale = (ranks.std() + SCALE_SMOOTHING) / (run_means.std() + SCALE_SMOOTHING * typical_std)
        return Mixture(weights, (means - run_means.mean()) * scale + ranks.mean(), stds * scale)

    @cached_property
    def prior_mean(self) -> Array:
        """The mean of `prior_mixture`."""
        return (self.prior_mixture.weights * self.prior_mixture.means).sum(1)

    @cached_property
    def prior_std(self) -> Array:
        """The standard deviation of `prior_mixture`.

        A finished run gets the mean variance of the unfinished ones, since its rank depends on theirs.
        """
        weights, means, stds = self.prior_mixture
        variance = (weights * (stds**2 + (means - self.prior_mean[:, None]) ** 2)).sum(1)
        finished_variance = variance[self.is_unfinished].mean() if self.is_unfinished.any() else 1
        return np.sqrt(np.where(self.is_unfinished, variance, finished_variance))

    @cached_property
    def kernel_shift(self) -> Array:
        """The kernel estimate minus `prior_mean`, or all 0 if there is no estimate.

        The estimate gives only the order within the portfolio, so the shifts are centered. Any other run
        keeps its quantile among the portfolio's latent scores.
        """
        shift = self.kernel_rank - self.prior_mean
        has_estimate = ~np.isnan(shift) & ~self.is_diverged
        if not has_estimate.any():
            return np.zeros(len(shift))
        shift -= shift[has_estimate].mean()
        original, shifted = np.sort([self.prior_mean[has_estimate], (self.prior_mean + shift)[has_estimate]])
        return np.where(has_estimate, shift, np.interp(self.prior_mean, original, shifted - original))

    @cached_property
    def residual_scale(self) -> Array:
        """The typical size of the prior's error. Dividing by it lets early and late stages share trees."""
        return np.sqrt(self.prior_std * self.prior_std.mean())

    @cached_property
    def tree_features(self) -> Array:
        """(run_count, feature_count) float32 inputs of the trees."""
        utility = self.search.utility
        [curve_features], _ = compute_curve_features(compress_outliers(utility[None]), ~np.isnan(utility))
        median_score_rank = compute_standardized_ranks(np.nan_to_num(self.prior.quantiles[:, 1]))
        columns = [
            self.prior_rank,
            self.prior_std,
            self.prior_rank - curve_features[:, RANK],
            median_score_rank - self.prior_rank,
            self.progress,
            self.kernel_shift,
            curve_features,
            self.hyperparameter_features,
        ]
        return np.column_stack(columns).astype(np.float32)

    @cached_property
    def tied_groups(self) -> list[list[int]]:
        """Groups of runs that have the same curve, if it is the best one or has MIN_TIED_SCORE_COUNT scores.

        Such runs have mostly saturated the metric or failed to learn, and end in a tie whatever the history
        suggests.
        """
        utility = self.search.utility + 0.0  # turns -0.0 into 0.0
        latest_scores = utility[np.arange(len(utility)), self._latest_indices]
        is_best = latest_scores == np.fmax.reduce(latest_scores)
        runs_by_curve = defaultdict(list)
        for run_index in np.flatnonzero(is_best | ((~np.isnan(utility)).sum(1) >= MIN_TIED_SCORE_COUNT)):
            runs_by_curve[utility[run_index].tobytes()].append(run_index)
        return [run_indices for run_indices in runs_by_curve.values() if len(run_indices) > 1]
