"""Final ranks of recurring algorithms, estimated from past datasets whose curves began similarly.

Past curves are cut to exactly the scores that are observed on the new dataset. Any pattern of observations
is then an ordinary regression problem, with past datasets as its examples. It is solved in two stages:

1. A Gaussian process across datasets gives a weighted sum of past datasets that resembles the new one.
2. A locally weighted ridge regression maps each run's own features, and those of the same algorithm in that
   sum, to the change in its rank.
"""

from typing import NamedTuple

import numpy as np

from imfas_core.forecasting.gaussian_process import (
    GaussianProcess,
    compute_matern_correlation,
    compute_squared_distances,
)
from imfas_core.forecasting.plus.curve_features import (
    RANK,
    SLOPE_RANK,
    Z_SCORE,
    CurveFeatures,
    compute_curve_features,
    compute_z_scores,
)
from imfas_core.utils.curves import Array
from imfas_core.utils.ranks import compute_standardized_ranks

# The weights in the distance between datasets of: ranks, z-scores, slopes, score level, meta-features.
VIEW_WEIGHTS = (1, 1, 1, 0.5, 0.4)
MIN_VIEW_VARIANCE = 1e-12
LENGTH_SCALE = 2  # where the mean squared distance between past datasets is 1
NOISE_VARIANCE = 0.03
GAIN_FRACTIONS = np.array([0.3, 1])  # of the estimated gain in score, after which runs are ranked again
LOCAL_WEIGHT_DECAY = 4  # per unit of squared distance
GLOBAL_WEIGHT = 0.5  # of every past dataset, beside local weights whose mean is 1
IMPUTED_WEIGHT = 0.1  # of a final score that was imputed
RIDGE_PENALTY = 1.0
ERROR_PRIOR_WEIGHT = 0.01  # of a squared error of 1
MIN_SQUARED_ERROR = 1e-4


class RankEstimate(NamedTuple):
    """Estimated standardized final ranks. Both arrays have shape (dataset_count, algorithm_count).

    Attributes:
        rank: The estimate.
        error: The leave-one-out root mean squared error of such estimates on similar past datasets.
    """

    rank: Array
    error: Array


class DatasetKernelRegressor:
    """The regression for one pattern of observations.

    Args:
        utility: (dataset_count, algorithm_count, fidelity_count) past curves, all finite.
        meta_features: (dataset_count, feature_count).
        is_measured: (dataset_count, algorithm_count) mask of the final scores that were not imputed.
        observed_mask: (algorithm_count, fidelity_count) pattern of the scores that queries have.

    Attributes:
        leave_one_out: The estimate for each past dataset from the others.
    """

    def __init__(
        self, utility: Array, meta_features: Array, is_measured: Array, observed_mask: Array
    ) -> None:
        self._observed_mask = observed_mask
        self._has_started = observed_mask.any(1)
        features = compute_curve_features(utility, observed_mask)
        self._fit_embedding(features, meta_features)
        squared_distances = compute_squared_distances(self._points, self._points)
        process = GaussianProcess(_compute_covariance(squared_distances), NOISE_VARIANCE)
        self._process = process

        final_scores = utility[..., -1]
        final_ranks = compute_standardized_ranks(final_scores)
        self._gains = final_scores - features.latest_scores
        self._outputs = np.dstack([features.values, final_ranks, compute_z_scores(final_scores)])
        design = self._build_design(features, process.compute_leave_one_out_weights())

        # Per past dataset, XᵀX and Xᵀy side by side, so that a local regression only has to sum them.
        weighted_design = design * np.where(is_measured, 1, IMPUTED_WEIGHT)[..., None]
        rank_changes = final_ranks - design[..., RANK]
        self._moments = weighted_design.transpose(0, 2, 1) @ np.dstack([design, rank_changes])

        local_weights = _compute_local_weights(squared_distances, ~np.eye(len(utility), dtype=bool))
        estimated_ranks = self._regress(design, local_weights)
        squared_errors = (final_ranks - estimated_ranks) ** 2
        self._squared_errors = (squared_errors + squared_errors.mean(1, keepdims=True)) / 2
        self.leave_one_out = RankEstimate(estimated_ranks, self._estimate_error(local_weights))

    @property
    def nbytes(self) -> int:
        """The approximate memory use."""
        arrays = [value for value in vars(self).values() if isinstance(value, np.ndarray)]
        return sum(array.nbytes for array in arrays) + 2 * self._process.precision.nbytes

    def predict(self, utility: Array, meta_features: Array) -> RankEstimate:
        """Return the estimate for new datasets.

        Args:
            utility: (query_count, algorithm_count, fidelity_count), finite within `observed_mask`.
            meta_features: (query_count, feature_count).
        """
        features = compute_curve_features(utility, self._observed_mask)
        points = self._embed(self._build_views(features, meta_features))
        squared_distances = compute_squared_distances(points, self._points)
        kernel_weights = self._process.compute_weights(_compute_covariance(squared_distances).T)
        design = self._build_design(features, kernel_weights)
        local_weights = _compute_local_weights(squared_distances, np.ones(squared_distances.shape, bool))
        return RankEstimate(self._regress(design, local_weights), self._estimate_error(local_weights))

    def _fit_embedding(self, features: CurveFeatures, meta_features: Array) -> None:
        """Scale the views so that each has its weight, and the mean squared distance is 1."""
        self._past_levels = self._compute_levels(features.latest_scores)
        views = self._build_views(features, meta_features)
        variances = np.array([view.var(0).sum() for view in views])
        weights = np.where(variances > MIN_VIEW_VARIANCE, VIEW_WEIGHTS, 0)
        weights = weights / (weights.sum() or 1)
        self._view_scales = np.sqrt(weights / (2 * variances + MIN_VIEW_VARIANCE))
        self._points = self._embed(views)

    def _compute_levels(self, latest_scores: Array) -> Array:
        """Return the (dataset_count, 2) mean and standard deviation of the latest scores."""
        if not self._has_started.any():
            return np.zeros((len(latest_scores), 2))
        scores = latest_scores[:, self._has_started]
        return np.column_stack([scores.mean(1), scores.std(1)])

    def _build_views(self, features: CurveFeatures, meta_features: Array) -> list[Array]:
        """Return a (dataset_count, ...) description of the datasets for each of VIEW_WEIGHTS."""
        level_quantiles = (self._compute_levels(features.latest_scores)[:, None] > self._past_levels).mean(1)
        curve_views = [features.values[..., index] for index in (RANK, Z_SCORE, SLOPE_RANK)]
        return [*curve_views, level_quantiles, meta_features]

    def _embed(self, views: list[Array]) -> Array:
        return np.hstack([view * scale for view, scale in zip(views, self._view_scales, strict=True)])

    def _build_design(self, features: CurveFeatures, kernel_weights: Array) -> Array:
        """Return the (dataset_count, algorithm_count, column_count) inputs of the ridge regression.

        The columns are a run's own features; its features and final result in the weighted sum of past
        datasets; and the change in its rank if all runs gained what they gained in that sum.
        """
        started = self._has_started
        rank_changes = np.zeros((*features.latest_scores.shape, len(GAIN_FRACTIONS)))
        if started.any():
            gains = (kernel_weights @ self._gains)[:, None, started] * GAIN_FRACTIONS[:, None]
            ranks = compute_standardized_ranks(features.latest_scores[:, None, started] + gains)
            rank_changes[:, started] = ranks.transpose(0, 2, 1) - features.values[:, started, RANK, None]
        return np.dstack([features.values, np.tensordot(kernel_weights, self._outputs, 1), rank_changes])

    def _regress(self, design: Array, local_weights: Array) -> Array:
        """Solve one ridge regression per query. With few past datasets, ranks stay near the current ones."""
        moments = np.tensordot(local_weights, self._moments, 1)
        penalty = RIDGE_PENALTY * np.eye(design.shape[-1])
        coefficients = np.linalg.solve(moments[..., :-1] + penalty, moments[..., -1:])
        return design[..., RANK] + (design @ coefficients)[..., 0]

    def _estimate_error(self, local_weights: Array) -> Array:
        weighted_sum = local_weights @ self._squared_errors + ERROR_PRIOR_WEIGHT
        total_weight = local_weights.sum(1, keepdims=True) + ERROR_PRIOR_WEIGHT
        return np.sqrt(weighted_sum / total_weight + MIN_SQUARED_ERROR)


def _compute_covariance(squared_distances: Array) -> Array:
    """Return a constant plus an exponential kernel. The constant lets the weights sum to about 1."""
    return 1 + compute_matern_correlation(squared_distances / LENGTH_SCALE**2, "1/2")


def _compute_local_weights(squared_distances: Array, training_mask: Array) -> Array:
    """Return each past dataset's weight in each query's regression, and 0 outside `training_mask`."""
    nearest = squared_distances.min(1, where=training_mask, initial=np.inf, keepdims=True)
    similarity = np.exp(-LOCAL_WEIGHT_DECAY * (squared_distances - nearest).clip(0)) * training_mask
    return similarity / similarity.mean(1, keepdims=True) + GLOBAL_WEIGHT * training_mask
