from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from imfas_core import make_ranker
from imfas_core.forecasting.joint_gaussian.posterior import Posterior
from imfas_core.forecasting.joint_gaussian.prior import build_prior
from tests.support.synthetic import make_synthetic_curves

HISTORY, HELD_OUT = make_synthetic_curves(40, 12, 6).split()
NEW_CURVES = replace(HELD_OUT.select(HELD_OUT.datasets[0]), planned=1)


def get_top_algorithm(history, curves):
    return make_ranker("joint_gaussian").fit(history).rank(curves)["algorithm"][0]


def test_difference_variance_equals_the_dense_gaussian_conditional():
    posterior = Posterior(build_prior(HISTORY, NEW_CURVES), NEW_CURVES.truncate(2).run_utility)
    indices, observed = posterior.variable_indices.ravel(), posterior.observed_indices
    covariance = posterior.covariance.compute_block(indices, indices)
    weights = np.linalg.solve(covariance[np.ix_(observed, observed)], covariance[observed])
    conditional = covariance - covariance[:, observed] @ weights
    conditional = conditional[np.ix_(posterior.latent_indices, posterior.latent_indices)]
    differences = np.eye(12) - np.eye(12)[3]

    actual = posterior.compute_difference_variance(np.array([3]), np.ones(1))

    assert_allclose(actual, (differences @ conditional @ differences.T).diagonal(), atol=1e-7)
    assert_allclose(covariance, covariance.T, atol=1e-12)
    assert_allclose(posterior.covariance.compute_diagonal(indices), covariance.diagonal())
    assert np.linalg.eigvalsh(covariance).min() > 0


def test_candidates_outside_the_history_get_the_forecast_of_imfas_zero():
    curves = replace(NEW_CURVES, algorithms=tuple(f"new {index:02}" for index in range(12)))
    history = HISTORY.select(HISTORY.datasets[0])

    actual = make_ranker("joint_gaussian").fit(history).rank(curves, 2)

    assert_frame_equal(actual, make_ranker("imfas_zero").rank(curves, 2))


@pytest.mark.parametrize("final_score", [np.inf, np.nan])
def test_algorithm_that_often_fails_ranks_first_only_once_finished(final_score):
    favorite = get_top_algorithm(HISTORY, NEW_CURVES.truncate(4))
    scores = HISTORY.scores.copy()
    scores[::2, HISTORY.algorithms.index(favorite), -1] = final_score
    history = replace(HISTORY, scores=scores)

    assert get_top_algorithm(history, NEW_CURVES.truncate(4)) != favorite
    assert (
        get_top_algorithm(history, NEW_CURVES) == NEW_CURVES.algorithms[NEW_CURVES.final_utilities.argmax()]
    )


def test_pruned_runs_are_not_failures():
    is_behind = HISTORY.scores[..., 1] < np.median(HISTORY.scores[..., 1], axis=1, keepdims=True)
    history = HISTORY.hide(is_behind[..., None] & (np.arange(6) > 1))

    assert not build_prior(history, NEW_CURVES).failure_probability.any()
