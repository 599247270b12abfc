"""Imputation of a history's missing scores: absent curves, gaps, and the remainder of pruned runs."""

import numpy as np

from imfas_core.forecasting.gaussian_process import (
    GaussianProcess,
    compute_matern_correlation,
    compute_squared_distances,
)
from imfas_core.utils.curves import Array, compute_nanmean
from imfas_core.utils.ranks import compute_unit_ranks

NOISE_VARIANCE = 0.1
HYPERPARAMETER_KERNEL_VARIANCE = 0.5
RANK_PROFILE_KERNEL_VARIANCE = 3
RANK_PROFILE_LENGTH = 3  # the first, the middle and the last fidelity
MAX_REFERENCE_COUNT = 200  # algorithms per dataset that the regression conditions on


def impute_missing_scores(utility: Array, hyperparameter_features: Array) -> Array:
    """Fill each dataset's missing scores by Gaussian-process regression across its algorithms.

    Two algorithms are similar if they have similar ranks on the other datasets, or similar hyperparameters.

    Args:
        utility: (dataset_count, algorithm_count, fidelity_count), finite or NaN.
        hyperparameter_features: (algorithm_count, feature_count).

    Returns:
        `utility` without NaN.
    """
    is_missing = np.isnan(utility)
    if not is_missing.any():
        return utility
    imputed = utility.copy()
    rank_profiles = _compute_rank_profiles(utility)
    for dataset_index in np.flatnonzero(is_missing.any((1, 2))):
        score_counts = (~is_missing[dataset_index]).sum(1)
        reference_count = min(np.count_nonzero(score_counts), MAX_REFERENCE_COUNT)
        reference_indices = np.argsort(-score_counts, kind="stable")[:reference_count]
        incomplete_indices = np.flatnonzero(is_missing[dataset_index].any(1))
        indices = np.concatenate([reference_indices, incomplete_indices])

        other_profiles = np.delete(rank_profiles[indices], dataset_index, axis=1).reshape(len(indices), -1)
        profile_kernel = _compute_rbf_kernel(other_profiles, reference_count)
        hyperparameter_kernel = _compute_rbf_kernel(hyperparameter_features[indices], reference_count)
        covariance = (
            RANK_PROFILE_KERNEL_VARIANCE * profile_kernel
            + HYPERPARAMETER_KERNEL_VARIANCE * hyperparameter_kernel
        )
        curves = _impute_curves(utility[dataset_index, indices], covariance)
        imputed[dataset_index, incomplete_indices] = curves[reference_count:]
    return imputed


def _compute_rank_profiles(utility: Array) -> Array:
    """Return (algorithm_count, dataset_count, RANK_PROFILE_LENGTH) centered unit ranks.

    A missing rank is the algorithm's mean rank on the other datasets, or 0 if fewer than two have one.
    """
    fidelity_indices = np.linspace(0, utility.shape[2] - 1, RANK_PROFILE_LENGTH).astype(int)
    ranks = compute_unit_ranks(utility[..., fidelity_indices], axis=1) - 0.5
    mean_ranks = np.where((~np.isnan(ranks)).sum(0) > 1, compute_nanmean(ranks, 0), 0)
    return np.where(np.isnan(ranks), mean_ranks, ranks).transpose(1, 0, 2)


def _compute_rbf_kernel(points: Array, reference_count: int) -> Array:
    """Return the kernel from the first `reference_count` points to all, scaled by their mean distance."""
    squared_distances = compute_squared_distances(points[:reference_count], points)
    return compute_matern_correlation(squared_distances / max(squared_distances.mean(), 1e-9), "infinite")


def _impute_curves(curves: Array, covariance: Array) -> Array:
    """Fill (algorithm_count, fidelity_count) `curves` in place, conditioning on the rows of `covariance`.

    The regression target is the increment from the previous fidelity. A pruned run therefore continues as
    similar runs did, and no imputed score depends on a later one.
    """
    previous_scores = np.zeros(len(curves))
    weight_indices, weights = np.zeros(0, int), np.zeros((len(curves), 0))
    for scores in curves.T:
        observed_indices = np.flatnonzero(~np.isnan(scores[: len(covariance)]))
        estimates = previous_scores
        if len(observed_indices):
            if not np.array_equal(observed_indices, weight_indices):
                weight_indices = observed_indices
                process = GaussianProcess(covariance[np.ix_(weight_indices, weight_indices)], NOISE_VARIANCE)
                weights = process.compute_weights(covariance[weight_indices])
            increments = (scores - previous_scores)[observed_indices]
            estimates = previous_scores + increments.mean() + weights @ (increments - increments.mean())
        scores[:] = np.where(np.isnan(scores), estimates, scores)
        previous_scores = scores
    return curves
