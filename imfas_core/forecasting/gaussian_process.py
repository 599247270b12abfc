"""Gaussian-process regression: conditioning, leave-one-out prediction, and the Matérn kernel.

The formulas are those of Rasmussen and Williams, "Gaussian Processes for Machine Learning" (2006):
conditioning in section 2.2, the kernel in 4.2.1, and the likelihood and leave-one-out in 5.4.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize

from imfas_core.utils.curves import Array

# The (median, standard deviation of the logarithm) of the log-normal priors in `fit_matern_kernel`.
# They assume points in the unit cube and targets with a variance near 1.
LENGTH_SCALE_PRIOR = (0.35, 0.7)  # The median is multiplied by the square root of the dimension count.
SIGNAL_VARIANCE_PRIOR = (1.0, 1.0)
NOISE_VARIANCE_PRIOR = (0.05, 1.0)
MAX_PRIOR_DEVIATION = 5.0  # The bound on each fitted parameter, in prior standard deviations.
MAX_FIT_ITERATIONS = 20


class GaussianProcess:
    """A zero-mean Gaussian process, conditioned on noisy observations at n points.

    The object depends only on covariances, so one instance serves any number of target vectors. In all
    methods, `cross_covariance` is the (n, query_count) prior covariance of observations and queries.

    Args:
        covariance: (n, n) prior covariance of the observed points. n may be 0.
        noise_variance: The observation noise, as a scalar or with shape (n,).

    Attributes:
        whitening_matrix: (n, n) inverse of the lower Cholesky factor of the noisy covariance.
    """

    def __init__(self, covariance: Array, noise_variance: float | Array = 0.0) -> None:
        identity = np.eye(len(covariance))
        factor = cholesky(covariance + noise_variance * identity, lower=True, check_finite=False)
        self.whitening_matrix: Array = solve_triangular(factor, identity, lower=True, check_finite=False)

    @cached_property
    def precision(self) -> Array:
        """The (n, n) inverse of the noisy covariance."""
        return self.whitening_matrix.T @ self.whitening_matrix

    def whiten(self, values: Array) -> Array:
        """Return `whitening_matrix @ values`, for `values` of shape (n,) or (n, column_count)."""
        return self.whitening_matrix @ values

    def compute_weights(self, cross_covariance: Array) -> Array:
        """Return the (query_count, n) weights whose product with the targets is the posterior mean."""
        return cross_covariance.T @ self.precision

    def predict_mean(self, cross_covariance: Array, targets: Array) -> Array:
        """Return the (query_count, ...) posterior mean, for `targets` of shape (n,) or (n, column_count)."""
        return cross_covariance.T @ (self.precision @ targets)

    def predict_variance(self, cross_covariance: Array, prior_variance: float | Array) -> Array:
        """Return the (query_count,) posterior variance, given the queries' `prior_variance`."""
        explained_variance = (self.whiten(cross_covariance) ** 2).sum(axis=0)
        return (prior_variance - explained_variance).clip(0)

    def predict_covariance(
        self, row_cross_covariance: Array, column_cross_covariance: Array, prior_covariance: Array
    ) -> Array:
        """Return the posterior covariance of two sets of queries.

        Args:
            row_cross_covariance: (n, row_count) covariance of the observations and the first set.
            column_cross_covariance: (n, column_count) covariance of the observations and the second set.
            prior_covariance: (row_count, column_count) covariance of the two sets.

        Returns:
            An array with the shape of `prior_covariance`.
        """
        return prior_covariance - self.whiten(row_cross_covariance).T @ self.whiten(column_cross_covariance)

    def compute_leave_one_out_weights(self) -> Array:
        """Return (n, n) weights whose row i predicts target i from the others. The diagonal is 0."""
        return np.eye(len(self.precision)) - self.precision / self.precision.diagonal()[:, None]

    def compute_leave_one_out_variance(self) -> Array:
        """Return the (n,) variance of each noisy target given all the others."""
        return 1 / self.precision.diagonal()


def compute_squared_distances(points: Array, other_points: Array) -> Array:
    """Return the (row_count, other_row_count) squared Euclidean distances between two sets of rows."""
    squared_norms = (points**2).sum(axis=1)
    other_squared_norms = (other_points**2).sum(axis=1)
    return (squared_norms[:, None] + other_squared_norms - 2 * points @ other_points.T).clip(0)


def compute_matern_correlation(
    squared_distances: Array, smoothness: Literal["1/2", "5/2", "infinite"] = "5/2"
) -> Array:
    """Return the Matérn correlation, elementwise.

    Args:
        squared_distances: Squared distances r², in units of the length scale.
        smoothness: The order of the kernel. "1/2" gives exp(−r), and "infinite" the RBF, exp(−r² / 2).

    Returns:
        An array with the shape of `squared_distances`.
    """
    if smoothness == "infinite":
        return np.exp(-squared_distances / 2)
    if smoothness == "1/2":
        return np.exp(-np.sqrt(squared_distances))
    scaled_distances = np.sqrt(5 * squared_distances)
    return (1 + scaled_distances + scaled_distances**2 / 3) * np.exp(-scaled_distances)


@dataclass(frozen=True)
class MaternKernel:
    """A Matérn 5/2 kernel with one length scale per dimension.

    Attributes:
        length_scales: (dimension_count,) length scales.
        signal_variance: The prior variance of the function.
        noise_variance: The observation noise that all points share. `compute_covariance` excludes it.
    """

    length_scales: Array
    signal_variance: float
    noise_variance: float

    def compute_covariance(self, points: Array, other_points: Array) -> Array:
        """Return the (row_count, other_row_count) prior covariance of two sets of points."""
        squared_distances = compute_squared_distances(
            points / self.length_scales, other_points / self.length_scales
        )
        return self.signal_variance * compute_matern_correlation(squared_distances)


def fit_matern_kernel(points: Array, targets: Array, noise_variance: float | Array = 0.0) -> MaternKernel:
    """Return the maximum a posteriori kernel under log-normal priors. The result is deterministic.

    Args:
        points: (n, dimension_count) inputs in the unit cube.
        targets: (n,) observations with a mean near 0 and a variance near 1.
        noise_variance: Known observation noise, as a scalar or (n,). The fitted noise is added to it.

    Returns:
        The fitted kernel.
    """
    dimension_count = points.shape[1]
    length_scale_prior = (LENGTH_SCALE_PRIOR[0] * dimension_count**0.5, LENGTH_SCALE_PRIOR[1])
    priors = [length_scale_prior] * dimension_count + [SIGNAL_VARIANCE_PRIOR, NOISE_VARIANCE_PRIOR]
    prior_medians, prior_log_stds = np.array(priors).T

    def build_kernel(deviations: Array) -> MaternKernel:
        parameters = prior_medians * np.exp(prior_log_stds * deviations)
        return MaternKernel(parameters[:-2], parameters[-2], parameters[-1])

    def compute_loss(deviations: Array) -> tuple[float, Array]:
        loss, gradient = _compute_negative_log_likelihood(
            build_kernel(deviations), points, targets, noise_variance
        )
        return loss + deviations @ deviations / 2, gradient * prior_log_stds + deviations

    result = minimize(
        compute_loss,
        np.zeros(len(priors)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-MAX_PRIOR_DEVIATION, MAX_PRIOR_DEVIATION)] * len(priors),
        options={"maxiter": MAX_FIT_ITERATIONS, "ftol": 1e-3},
    )
    return build_kernel(result.x)


def _compute_negative_log_likelihood(
    kernel: MaternKernel, points: Array, targets: Array, noise_variance: float | Array
) -> tuple[float, Array]:
    """Return the negative log marginal likelihood, up to a constant, and its gradient.

    The gradient is with respect to the logarithms of the length scales, signal variance and noise variance.
    """
    scaled_points = points / kernel.length_scales
    squared_distances = compute_squared_distances(scaled_points, scaled_points)
    covariance = kernel.signal_variance * compute_matern_correlation(squared_distances)
    process = GaussianProcess(covariance, noise_variance + kernel.noise_variance)
    coefficients = process.precision @ targets
    loss = targets @ coefficients / 2 - np.log(process.whitening_matrix.diagonal()).sum()

    covariance_gradient = (process.precision - np.outer(coefficients, coefficients)) / 2
    # d covariance[i, j] / d log length_scale[k] = slope[i, j] * (scaled_points[i, k] - scaled_points[j, k])²
    scaled_distances = np.sqrt(5 * squared_distances)
    slope = kernel.signal_variance * 5 / 3 * (1 + scaled_distances) * np.exp(-scaled_distances)
    pair_weights = covariance_gradient * slope
    square_terms = pair_weights.sum(axis=1) @ scaled_points**2
    product_terms = (scaled_points * (pair_weights @ scaled_points)).sum(axis=0)
    length_scale_gradient = 2 * (square_terms - product_terms)
    signal_gradient = (covariance_gradient * covariance).sum()
    noise_gradient = covariance_gradient.trace() * kernel.noise_variance
    return loss, np.append(length_scale_gradient, [signal_gradient, noise_gradient])
