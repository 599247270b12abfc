"""Gaussian-process regression, against scikit-learn's implementation."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from imfas_core.forecasting.gaussian_process import (
    LENGTH_SCALE_PRIOR,
    NOISE_VARIANCE_PRIOR,
    SIGNAL_VARIANCE_PRIOR,
    GaussianProcess,
    MaternKernel,
    compute_matern_correlation,
    compute_squared_distances,
    fit_matern_kernel,
)

RNG = np.random.default_rng(0)
POINTS, QUERIES = RNG.random((30, 3)), RNG.random((5, 3))
TARGETS = np.sin(7 * POINTS[:, 0]) + RNG.normal(0, 0.1, 30)
NOISE_VARIANCES = RNG.uniform(0.001, 0.02, 30)
KERNEL = MaternKernel(np.array([0.3, 1.0, 2.0]), signal_variance=1.5, noise_variance=0.0)


def fit_reference(mask):
    kernel = KERNEL.signal_variance * Matern(KERNEL.length_scales, nu=2.5)
    regressor = GaussianProcessRegressor(kernel, alpha=NOISE_VARIANCES[mask], optimizer=None)
    return regressor.fit(POINTS[mask], TARGETS[mask])


@pytest.mark.parametrize(("smoothness", "nu"), [("1/2", 0.5), ("5/2", 2.5), ("infinite", np.inf)])
def test_matern_correlation_matches_scikit_learn(smoothness, nu):
    actual = compute_matern_correlation(compute_squared_distances(POINTS, QUERIES), smoothness)

    np.testing.assert_allclose(actual, Matern(nu=nu)(POINTS, QUERIES))


def test_posterior_matches_scikit_learn():
    expected_mean, expected_covariance = fit_reference(slice(None)).predict(QUERIES, return_cov=True)
    process = GaussianProcess(KERNEL.compute_covariance(POINTS, POINTS), NOISE_VARIANCES)
    cross_covariance = KERNEL.compute_covariance(POINTS, QUERIES)
    prior_covariance = KERNEL.compute_covariance(QUERIES, QUERIES)

    variance = process.predict_variance(cross_covariance, KERNEL.signal_variance)
    covariance = process.predict_covariance(cross_covariance, cross_covariance, prior_covariance)

    np.testing.assert_allclose(process.predict_mean(cross_covariance, TARGETS), expected_mean)
    np.testing.assert_allclose(process.compute_weights(cross_covariance) @ TARGETS, expected_mean)
    np.testing.assert_allclose(variance, expected_covariance.diagonal())
    np.testing.assert_allclose(covariance, expected_covariance, atol=1e-10)


def test_leave_one_out_matches_refit():
    expected_mean, expected_std = fit_reference(np.arange(30) != 4).predict(POINTS[[4]], return_std=True)
    process = GaussianProcess(KERNEL.compute_covariance(POINTS, POINTS), NOISE_VARIANCES)

    assert process.compute_leave_one_out_weights()[4] @ TARGETS == pytest.approx(expected_mean[0])
    assert process.compute_leave_one_out_variance()[4] == pytest.approx(
        expected_std[0] ** 2 + NOISE_VARIANCES[4]
    )


def test_posterior_without_observations_equals_prior():
    process = GaussianProcess(np.zeros((0, 0)))

    assert process.predict_mean(np.zeros((0, 2)), np.zeros(0)).tolist() == [0, 0]
    assert process.predict_variance(np.zeros((0, 2)), 1.5).tolist() == [1.5, 1.5]


def test_fit_matern_kernel_maximizes_posterior_density():
    length_scale_prior = (LENGTH_SCALE_PRIOR[0] * 3**0.5, LENGTH_SCALE_PRIOR[1])
    medians, log_stds = np.array([*[length_scale_prior] * 3, SIGNAL_VARIANCE_PRIOR, NOISE_VARIANCE_PRIOR]).T

    def compute_log_density(parameters):
        covariance = parameters[3] * Matern(parameters[:3], nu=2.5)(POINTS)
        covariance += np.diag(NOISE_VARIANCES + parameters[4])
        log_prior = -((np.log(parameters / medians) / log_stds) ** 2).sum() / 2
        return multivariate_normal.logpdf(TARGETS, cov=covariance) + log_prior

    kernel = fit_matern_kernel(POINTS, TARGETS, NOISE_VARIANCES)

    fitted = np.array([*kernel.length_scales, kernel.signal_variance, kernel.noise_variance])
    neighbors = fitted * 1.5 ** np.vstack([np.eye(5), -np.eye(5)])
    assert compute_log_density(fitted) > max(map(compute_log_density, neighbors))
    assert kernel.length_scales[0] < kernel.length_scales[1:].min() / 3
