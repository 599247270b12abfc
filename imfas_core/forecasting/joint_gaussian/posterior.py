"""The distribution of the candidates' final results, given their scores so far.

Each dataset, past or new, is scaled by its own scores at the cells that the new dataset has observed. The
unit of the metric therefore has no effect, and the past datasets are samples of the same regression problem.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.gaussian_process import GaussianProcess
from imfas_core.forecasting.joint_gaussian.covariance import CurveCovariance
from imfas_core.forecasting.joint_gaussian.prior import MAX_SCALED_DISTANCE, Prior, compute_best_and_scale
from imfas_core.utils.curves import Array

# Distances from the best score count linearly up to this many scales, and logarithmically beyond.
ASINH_SCALE, FINAL_ASINH_SCALE = 0.7, 0.3
DATASET_WEIGHT_DECAY = 3  # per unit of distance between a past dataset's scores and the new ones
MAX_OBSERVATION_COUNT = 200
REFERENCE_RUN_COUNT, REFERENCE_INVERSE_TEMPERATURE = 12, 3  # of the top runs that variances are relative to
MIN_VARIANCE = 1e-8


class Posterior:
    """A Gaussian over the scores and the latent final score of every candidate.

    Args:
        prior: The history of the candidates.
        utility: (run_count, all fidelities) utilities so far. NaN is missing and -inf is diverged.

    Attributes:
        prior: As given.
        utility: (run_count, fidelity_count) the columns `prior.fidelity_indices` of the given array.
        variable_indices: (run_count, fidelity_count + 1) the indices of the variables in `covariance`.
        latent_indices: The last column of `variable_indices`.
        observed_indices: The variables that the posterior is conditioned on.
        dataset_weights: (dataset_count,) the weight of each past dataset in `covariance`.
        covariance: The prior covariance.
        process: The conditioning on `observed_indices`.
        latent_means: (run_count,) posterior means, with finished runs in the order of their final scores.
        failure_probability: (run_count,) the probability that a run will not finish.
    """

    def __init__(self, prior: Prior, utility: Array) -> None:
        self.prior, self.utility = prior, utility[:, prior.fidelity_indices]
        run_count, fidelity_count = self.utility.shape
        self.variable_indices = np.arange(run_count * (fidelity_count + 1)).reshape(run_count, -1)
        self.latent_indices = self.variable_indices[:, -1]
        self.failure_probability = prior.failure_probability * np.isnan(self.utility[:, -1])
        observed_cells = _select_observed_cells(np.isfinite(self.utility))
        self.observed_indices = self.variable_indices[observed_cells]

        samples, observations = _standardize(prior.curves, observed_cells, self.utility[observed_cells])
        sample_mean = samples.mean(0)
        centered_samples = samples - sample_mean
        prior_mean = sample_mean + prior.mean_weights @ centered_samples
        self._residuals = (prior.residual_weights @ centered_samples).astype(float)
        self.dataset_weights = _compute_dataset_weights(samples[:, self.observed_indices], observations)
        self.covariance = CurveCovariance(
            prior,
            prior_mean.reshape(run_count, -1),
            self._residuals.reshape(len(samples), run_count, -1),
            self.dataset_weights,
        )

        self.process = GaussianProcess(
            self.covariance.compute_block(self.observed_indices, self.observed_indices)
        )
        self._whitened_cross_covariance = self.process.whiten(
            self.covariance.compute_block(self.observed_indices, self.latent_indices)
        )
        innovations = self.process.whiten(observations - prior_mean[self.observed_indices])
        latent_means = prior_mean[self.latent_indices] + innovations @ self._whitened_cross_covariance
        self.latent_means = _reorder_finished_runs(latent_means, self.utility[:, -1])

    def compute_difference_variance(self, run_indices: Array, weights: Array) -> Array:
        """Return (run_count,): the variance of each latent score minus a weighted mean of latent scores.

        Args:
            run_indices: (reference_count,) the runs in the weighted mean.
            weights: (reference_count,) their weights.
        """
        whitened = self._whitened_cross_covariance
        prior_block = self.covariance.compute_block(self.latent_indices[run_indices], self.latent_indices)
        reference_covariance = weights @ (prior_block - whitened[:, run_indices].T @ whitened)
        reference_variance = weights @ reference_covariance[run_indices]
        variance = self.covariance.compute_diagonal(self.latent_indices) - (whitened**2).sum(0)
        return (variance - 2 * reference_covariance + reference_variance).clip(MIN_VARIANCE)

    def compute_past_errors(self) -> Array:
        """Return (dataset_count, run_count): the errors of this regression on each past dataset."""
        innovations = self.process.whiten(self._residuals[:, self.observed_indices].T)
        return self._residuals[:, self.latent_indices] - innovations.T @ self._whitened_cross_covariance

    def replace_latent_scores(self, forecast: Forecast) -> Forecast:
        """Return `forecast` with this posterior's latent scores. A run's second component is its failure.

        The latent scores of a `Forecast` are independent, so each takes the variance of its difference from
        the top runs. That removes the error which all runs share.
        """
        means, failure_probability = self.latent_means, self.failure_probability
        top_indices = np.argsort(-means, kind="stable")[:REFERENCE_RUN_COUNT]
        top_weights = softmax(REFERENCE_INVERSE_TEMPERATURE * means[top_indices])
        stds = np.sqrt(self.compute_difference_variance(top_indices, top_weights))
        failure_means = np.where(failure_probability > 0, means.min() - 1, means)
        return replace(
            forecast,
            component_weights=np.column_stack([1 - failure_probability, failure_probability]),
            component_means=np.column_stack([means, failure_means]),
            component_stds=np.column_stack([stds, stds]),
        )


def _select_observed_cells(observed_mask: Array) -> tuple[Array, ...]:
    """Return the run and fidelity indices of each run's latest scores, up to `MAX_OBSERVATION_COUNT` in all.

    A single score has no scale, so it is not selected.
    """
    recency = observed_mask[:, ::-1].cumsum(1)[:, ::-1]  # 1 for a run's latest score
    cumulative_counts = np.bincount(recency[observed_mask]).cumsum()
    max_recency = max(np.searchsorted(cumulative_counts, MAX_OBSERVATION_COUNT, "right") - 1, 1)
    return np.nonzero(observed_mask & (recency <= max_recency) & (observed_mask.sum() > 1))


def _standardize(curves: Array, observed_cells: tuple[Array, ...], utility: Array) -> tuple[Array, Array]:
    """Put each dataset on the scale of its own utilities at `observed_cells`.

    Args:
        curves: (dataset_count, run_count, fidelity_count) `Prior.curves`.
        observed_cells: Run indices and fidelity indices.
        utility: (observation_count,) the new dataset's utilities at those cells.

    Returns:
        The (dataset_count, variable_count) past variables, and the (observation_count,) new ones. A latent
        score is the mean of the final score on this scale and on the scale of all final scores.
    """
    samples = np.dstack([curves, curves[..., -1]])
    if len(utility):
        best, scale = compute_best_and_scale(np.vstack([curves[:, *observed_cells], utility]))
        utility = (utility - best[-1]) / scale[-1]
        samples -= best[:-1, None, None].astype(np.float32)
        samples /= scale[:-1, None, None].astype(np.float32)
    samples, utility = (
        _compute_arcsinh((values / ASINH_SCALE).clip(-MAX_SCALED_DISTANCE, MAX_SCALED_DISTANCE))
        for values in (samples, utility)
    )
    samples[..., -1] = (samples[..., -1] + _compute_arcsinh(curves[..., -1] / FINAL_ASINH_SCALE)) / 2
    return samples.reshape(len(curves), -1), utility.astype(np.float32)


def _compute_arcsinh(values: Array) -> Array:
    """Return arcsinh, several times as fast as NumPy and accurately enough for bounded `values`."""
    return -np.log(np.sqrt(values * values + 1) - values)


def _compute_dataset_weights(past_observations: Array, observations: Array) -> Array:
    """Return (dataset_count,) weights: half uniform, and half on the datasets with similar scores."""
    squared_distances = ((past_observations - observations) ** 2).sum(1)
    squared_distances /= 2 * past_observations.var(0).sum() + 1e-9
    return (softmax(-DATASET_WEIGHT_DECAY * np.sqrt(squared_distances)) + 1 / len(past_observations)) / 2


def _reorder_finished_runs(latent_means: Array, final_utilities: Array) -> Array:
    """Return `latent_means`, with those of the finished runs permuted into the order of their utilities."""
    is_finished = np.isfinite(final_utilities)
    finished_utilities = final_utilities[is_finished]
    positions = np.sort(finished_utilities).searchsorted(finished_utilities, "right") - 1
    reordered_means = latent_means.copy()
    reordered_means[is_finished] = np.sort(latent_means[is_finished])[positions]
    return reordered_means
