"""The search space's encoding, and proposals from a forecast."""

import numpy as np
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from imfas_core.forecasting.forecast import Forecast
from imfas_core.tuning.acquisition import Observations, fit_feasibility_model, propose_points
from imfas_core.tuning.space import SearchSpace
from imfas_core.utils.errors import InputError

MIXED_DISTRIBUTIONS = {
    "rate": FloatDistribution(1e-5, 1e-1, log=True),
    "dropout": FloatDistribution(0.1, 0.7, step=0.2),
    "depth": IntDistribution(1, 4),
    "width": IntDistribution(8, 512, log=True),
    "batch": IntDistribution(16, 64, step=16),
    "fixed": FloatDistribution(2, 2),
    "optimizer": CategoricalDistribution(["adam", None, 3]),
}
PLANE = SearchSpace({"x": FloatDistribution(0, 1), "y": FloatDistribution(0, 1)})


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_observations(points, means, std=0.01, diverged_mask=False):
    observed_final = np.where(diverged_mask, -np.inf, np.full(len(means), np.nan))
    forecast = Forecast.from_normal(mean=means, std=std, observed_final=observed_final)
    return Observations.from_forecast(points, forecast)


def build_peak_observations(rng, count=30):
    points = PLANE.sample(rng, count)
    return build_observations(points, -((points - [0.7, 0.3]) ** 2).sum(axis=1))


def test_decode_gives_valid_values_that_encode_to_snapped_point(rng):
    space = SearchSpace(MIXED_DISTRIBUTIONS)
    points = rng.uniform(-0.2, 1.2, (100, space.dimension_count))

    for point, snapped_point in zip(points, space.snap(points), strict=True):
        params = space.decode(point)
        for name, distribution in MIXED_DISTRIBUTIONS.items():
            assert distribution._contains(distribution.to_internal_repr(params[name]))
        assert (type(params["depth"]), type(params["rate"])) == (int, float)
        np.testing.assert_allclose(space.encode(params), snapped_point, atol=1e-12)


def test_sample_is_uniform_over_integers_and_logarithms(rng):
    space = SearchSpace(MIXED_DISTRIBUTIONS)

    samples = [space.decode(point) for point in space.sample(rng, 2000)]

    np.testing.assert_allclose(np.bincount([params["depth"] for params in samples])[1:], 500, rtol=0.15)
    assert np.median([params["rate"] for params in samples]) == pytest.approx(1e-3, rel=0.3)


@pytest.mark.parametrize("params", [{}, {"rate": 0, "optimizer": "sgd"}, {"rate": "high", "depth": np.nan}])
def test_encode_uses_default_point_for_unencodable_values(params, rng):
    space = SearchSpace(MIXED_DISTRIBUTIONS)
    [default_point] = space.sample(rng, 1)

    np.testing.assert_array_equal(space.encode(params, default_point), default_point)


@pytest.mark.parametrize("distributions", [{}, [1], {"rate": (0.1, 1)}])
def test_search_space_rejects_invalid_distributions(distributions):
    with pytest.raises(InputError, match=r"space.* must be"):
        SearchSpace(distributions)


@pytest.mark.parametrize("count", [30, 1000])
def test_proposal_is_near_optimum(count, rng):
    [point] = propose_points(PLANE, build_peak_observations(rng, count), rng)

    assert np.linalg.norm(point - [0.7, 0.3]) < 0.12


def test_uncertain_forecast_has_more_noise_and_diverged_run_ranks_last(rng):
    stds = np.array([0.1, 0.1, 2, 0.1, 0.1])

    observations = build_observations(PLANE.sample(rng, 5), np.arange(5.0), stds, np.arange(5) == 4)

    assert observations.noise_variances.argmax() == 2
    assert observations.values.argsort().tolist() == [4, 0, 1, 2, 3]


def test_proposals_exhaust_discrete_space_before_repeating(rng):
    space = SearchSpace({"depth": IntDistribution(1, 3), "kind": CategoricalDistribution(["a", "b"])})
    points = np.array([space.encode({"depth": depth, "kind": "a"}) for depth in (1, 2, 3)])

    proposals = propose_points(
        space, build_observations(points[:2], np.arange(2.0)), rng, count=4, pending=points[2:]
    )

    first_three = sorted(tuple(space.decode(point).values()) for point in proposals[:3])
    assert first_three == [(1, "b"), (2, "b"), (3, "b")]


def test_pending_point_repels_next_proposal(rng):
    observations = build_peak_observations(rng, 6)
    first = propose_points(PLANE, observations, np.random.default_rng(1))

    second = propose_points(PLANE, observations, np.random.default_rng(1), pending=first + 0.001)

    assert np.linalg.norm(second - first) > 0.1


def test_constraint_moves_proposal_to_feasible_region(rng):
    observations = build_peak_observations(rng)
    score_feasibility = fit_feasibility_model(observations.points, observations.points[:, 0] - 0.4)

    [point] = propose_points(PLANE, observations, rng, score_feasibility=score_feasibility)

    assert 0.25 < point[0] < 0.41
