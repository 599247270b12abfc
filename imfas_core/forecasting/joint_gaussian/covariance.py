"""The prior covariance of all candidates' curves, estimated with shrinkage from few past datasets."""

import numpy as np

from imfas_core.forecasting.joint_gaussian.prior import Prior
from imfas_core.utils.curves import Array

PRIOR_DATASET_COUNT = 20  # the weight of the covariance that is pooled over candidates
COVARIANCE_SHRINKAGE = 0.7  # the fraction of the sample covariance removed between dissimilar candidates
MIN_COMMON_COVARIANCE = 0.01
# The noise of a score before the last fidelity, of the final score, and of the latent score.
SCORE_NOISE_VARIANCE, FINAL_NOISE_VARIANCE, LATENT_NOISE_VARIANCE = 0.1**2, 1e-4, 1e-5


class CurveCovariance:
    """The covariance of variables with the flat index `run_index * column_count + column_index`.

    A run's columns are its scores at each fidelity, and then its latent score. The covariance is the sum of:

    - a common term, which moves all candidates together;
    - the sample covariance, tapered between dissimilar candidates;
    - a term along the curve, pooled over candidates, half of which similar candidates share;
    - an independent term, which is larger for a candidate that has seldom run.

    Args:
        prior: The history of the candidates.
        mean: (run_count, column_count) prior means.
        residuals: (dataset_count, run_count, column_count) leave-one-out residuals of the past datasets.
        dataset_weights: (dataset_count,) weights that sum to 1.
    """

    def __init__(self, prior: Prior, mean: Array, residuals: Array, dataset_weights: Array) -> None:
        run_count, self._column_count = mean.shape
        self._similarity = prior.similarity
        weighted_residuals = residuals * np.sqrt(dataset_weights)[:, None, None]
        common_residuals = np.full(run_count, 1 / run_count) @ weighted_residuals
        self._common = common_residuals.T @ common_residuals + MIN_COMMON_COVARIANCE

        run_residuals = (weighted_residuals - common_residuals[:, None]).reshape(-1, self._column_count)
        self._pooled = run_residuals.T @ run_residuals / run_count
        self._sample_factor = run_residuals.reshape(len(residuals), -1).T.copy()
        self._sample_weights = prior.dataset_counts / (PRIOR_DATASET_COUNT + prior.dataset_counts)
        self._pooled_weights = (1 - self._sample_weights) / 2

        centered_mean = mean - mean.mean(0)
        new_candidate_covariance = centered_mean.T @ centered_mean / run_count + self._pooled
        noise_variances = [SCORE_NOISE_VARIANCE] * (self._column_count - 2)
        self._independent = (
            self._pooled_weights[:, None, None] * self._pooled
            + new_candidate_covariance / (1 + prior.dataset_counts[:, None, None]) ** 2
            + np.diag([*noise_variances, FINAL_NOISE_VARIANCE, LATENT_NOISE_VARIANCE])
        )

    def compute_block(self, indices: Array, other_indices: Array) -> Array:
        """Return the (len(indices), len(other_indices)) covariance of two sets of variables."""
        runs, columns = np.divmod(indices, self._column_count)
        other_runs, other_columns = np.divmod(other_indices, self._column_count)
        similarity = self._similarity[runs].take(other_runs, 1)
        sample_scales, pooled_scales = np.sqrt(self._sample_weights), np.sqrt(self._pooled_weights)

        factor = self._sample_factor[indices] * sample_scales[runs, None]
        other_factor = self._sample_factor[other_indices].T * sample_scales[other_runs]
        block = factor @ other_factor * (1 - COVARIANCE_SHRINKAGE + COVARIANCE_SHRINKAGE * similarity)
        block += self._common[columns].take(other_columns, 1)
        pooled = (self._pooled[columns] * pooled_scales[runs, None]).take(other_columns, 1)
        block += similarity * pooled * pooled_scales[other_runs]
        left, right = np.nonzero(runs[:, None] == other_runs)
        block[left, right] += self._independent[runs[left], columns[left], other_columns[right]]
        return block

    def compute_diagonal(self, indices: Array) -> Array:
        """Return the variances of the variables at `indices`."""
        runs, columns = np.divmod(indices, self._column_count)
        return (
            self._sample_weights[runs] * (self._sample_factor[indices] ** 2).sum(1)
            + self._common[columns, columns]
            + self._pooled_weights[runs] * self._pooled[columns, columns]
            + self._independent[runs, columns, columns]
        )
