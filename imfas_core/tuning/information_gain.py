"""The policy for candidates that the history has run: buy the score that says most about the best one.

It needs the covariance of scores and final results, which only the joint Gaussian has. docs/racing.md has
the formulas.
"""

import numpy as np
from scipy.special import ndtr

from imfas_core.forecasting.gaussian_process import GaussianProcess
from imfas_core.forecasting.joint_gaussian.posterior import Posterior
from imfas_core.tuning.race_state import COST_TOLERANCE, RaceState, Target
from imfas_core.utils.curves import Array

CHALLENGER_COUNT = 12  # of the runs that are compared with the incumbent
EVALUATED_RUN_COUNT = 16  # of the runs whose next scores are considered
SCENARIO_STD_FRACTION = 0.3  # of the posterior standard deviation, that remains within one scenario
GAUSSIAN_SCENARIO_COUNT = 3  # the weight of the Gaussian posterior, beside one scenario per past dataset
CORRELATION_POWER = 3  # above 2, one informative score is worth more than several weak ones
DROPPED_LATENT_SCORE = -1e3
MIN_SCORE_VARIANCE = 1e-7


def select_target(state: RaceState, posterior: Posterior) -> Target:
    """Return the feasible job with the highest acquisition value per cost. One job must be feasible."""
    values = np.zeros(state.utility.shape)
    values[:, posterior.prior.fidelity_indices] = compute_acquisition(state, posterior)
    # float32 rounding maps values that differ only by floating-point error to a tie.
    values_per_cost = (values / state.costs.expected.clip(COST_TOLERANCE)).astype(np.float32)
    flat_index = int(np.where(state.feasible_mask, values_per_cost, -1).argmax())
    run_index, fidelity_index = divmod(flat_index, values.shape[1])
    if state.resume:  # The rungs on the way cost nothing extra, and each allows a new decision.
        fidelity_index = int(state.feasible_mask[run_index].argmax())
    return Target(run_index, fidelity_index)


def compute_acquisition(state: RaceState, posterior: Posterior) -> Array:
    """Return the value of observing each score, with the shape of `posterior.utility`.

    The value is the sum over challengers of the expected improvement on the incumbent, times a power of the
    score's correlation with their difference. Pending scores count as observed.
    """
    means = posterior.latent_means
    means = means - posterior.failure_probability * (means - means.min())
    means = np.where(state.is_dropped, DROPPED_LATENT_SCORE, means)
    incumbent_index = int(means.argmax())
    difference_variance = posterior.compute_difference_variance(np.array([incumbent_index]), np.ones(1))
    improvements = _compute_improvements(posterior, means, incumbent_index, np.sqrt(difference_variance))

    run_order = np.append(incumbent_index, np.argsort(-improvements, kind="stable"))
    challenger_indices = run_order[1 : CHALLENGER_COUNT + 1]
    evaluated_indices = np.unique(run_order[state.feasible_mask.any(1)[run_order]][:EVALUATED_RUN_COUNT])
    score_indices = posterior.variable_indices[evaluated_indices, :-1].ravel()
    latent_indices = posterior.latent_indices[run_order[: CHALLENGER_COUNT + 1]]
    covariance, score_variance = _condition_on_pending(state, posterior, latent_indices, score_indices)
    difference_covariance = covariance[1:] - covariance[0]
    squared_correlations = (
        difference_covariance**2 / score_variance / difference_variance[challenger_indices, None]
    )

    values = np.zeros(posterior.utility.shape)
    score_values = improvements[challenger_indices] @ squared_correlations ** (CORRELATION_POWER / 2)
    values[evaluated_indices] = score_values.reshape(len(evaluated_indices), -1)
    return values


def _compute_improvements(posterior: Posterior, means: Array, incumbent_index: int, stds: Array) -> Array:
    """Return (run_count,): each run's expected improvement on the incumbent, up to a common factor.

    Each past dataset gives a scenario: `means` plus the regression's errors on that dataset. Only the best
    challenger of a scenario is credited, so near copies of one algorithm do not add up.
    """
    scenarios = means + posterior.compute_past_errors()
    by_scenario = _compute_expected_improvement(scenarios, incumbent_index, SCENARIO_STD_FRACTION * stds)
    scenario_weights = posterior.dataset_weights * len(scenarios)
    improvements = np.bincount(by_scenario.argmax(1), by_scenario.max(1) * scenario_weights, len(means))
    # Without this term, a short history would leave most challengers untried.
    improvements += GAUSSIAN_SCENARIO_COUNT * _compute_expected_improvement(means, incumbent_index, stds)
    is_finished = np.isfinite(posterior.utility[:, -1])
    improvements[is_finished & is_finished[incumbent_index]] = 0
    return improvements


def _compute_expected_improvement(means: Array, incumbent_index: int, stds: Array) -> Array:
    """Return the expected positive part of each run's Gaussian difference from the incumbent."""
    z_scores = (means - means[..., [incumbent_index]]) / stds
    density = np.exp(-(z_scores**2) / 2) / (2 * np.pi) ** 0.5
    improvements = stds * (density + z_scores * ndtr(z_scores))
    improvements[..., incumbent_index] = 0
    return improvements


def _condition_on_pending(
    state: RaceState, posterior: Posterior, latent_indices: Array, score_indices: Array
) -> tuple[Array, Array]:
    """Return the covariance of latent scores and scores, and the scores' variance, after the pending jobs."""
    covariance, process, conditioning_indices = (
        posterior.covariance,
        posterior.process,
        posterior.observed_indices,
    )
    if state.is_pending.any():
        columns = posterior.prior.fidelity_indices.searchsorted(state.pending_indices[state.is_pending])
        conditioning_indices = np.append(
            conditioning_indices, posterior.variable_indices[state.is_pending, columns]
        )
        process = GaussianProcess(covariance.compute_block(conditioning_indices, conditioning_indices))
    cross_covariance = covariance.compute_block(
        conditioning_indices, np.append(latent_indices, score_indices)
    )
    latent_cross, score_cross = np.hsplit(cross_covariance, [len(latent_indices)])
    prior_block = covariance.compute_block(latent_indices, score_indices)
    score_variance = process.predict_variance(score_cross, covariance.compute_diagonal(score_indices))
    return (
        process.predict_covariance(latent_cross, score_cross, prior_block),
        score_variance.clip(MIN_SCORE_VARIANCE),
    )
