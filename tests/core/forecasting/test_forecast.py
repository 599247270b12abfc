"""The joint distribution, against simulations and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm, rankdata

from imfas_core import Forecast
from imfas_core.forecasting.bounds import infer_utility_bounds


def test_probabilities_and_percentiles_match_a_simulation():
    rng, sample_count = np.random.default_rng(0), 100_000
    means, stds, weights = rng.normal(size=(6, 2)), rng.uniform(0.05, 1, (6, 2)), rng.dirichlet([2, 2], 6)
    means[0] = 0.8
    forecast = Forecast(
        component_weights=weights,
        component_means=means,
        component_stds=stds,
        quantiles=np.tile([4.0, 5, 6], (6, 1)),
        correlation=0.3,
        observed_final=np.array([5, np.nan, np.nan, np.nan, np.nan, -np.inf]),
    )
    components = rng.normal(means, stds, (sample_count, 6, 2))
    samples = np.where(rng.random((sample_count, 6)) < weights[:, 0], components[..., 0], components[..., 1])
    samples[:, 0], samples[:, -1] = 0.8, -np.inf

    assert_allclose(forecast.p_best, np.bincount(samples.argmax(1), minlength=6) / sample_count, atol=0.005)
    assert_allclose(forecast.expected_percentile, (rankdata(samples, axis=1).mean(0) - 0.5) / 6, atol=0.003)
    assert forecast.compute_win_probability(1, 0) == pytest.approx((samples[:, 1] > 0.8).mean(), abs=0.005)
    assert not (forecast.utilities[:, 1:] == 5).any()


def test_expected_percentiles_of_many_runs_match_the_exact_sum():
    rng = np.random.default_rng(0)
    means, stds = rng.normal(size=900), rng.uniform(0.1, 0.5, 900)
    is_finished = np.arange(900) % 3 == 0
    forecast = Forecast.from_normal(mean=means, std=stds, observed_final=np.where(is_finished, means, np.nan))

    variances = np.where(is_finished, 1e-20, stds**2)
    expected = norm.cdf((means[:, None] - means) / np.sqrt(variances[:, None] + variances)).mean(1)
    assert_allclose(forecast.expected_percentile, expected, atol=0.005)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_normal_forecast_has_normal_probabilities_and_quantiles(unit):
    forecast = Forecast.from_normal(
        mean=np.array([0, 1, -20]) * unit, std=unit, observed_final=np.array([np.nan, np.nan, -np.inf])
    )
    columns = forecast.to_columns(1)
    assert_allclose(forecast.p_best, [norm.cdf(-(0.5**0.5)), norm.cdf(0.5**0.5), 0], atol=0.005)
    assert_allclose(columns["forecast_high"][:2] / unit, [norm.ppf(0.9), 1 + norm.ppf(0.9)], atol=0.2)


def test_upper_tail_of_an_exploded_run_does_not_reach_a_healthy_run():
    forecast = Forecast(
        component_weights=np.ones((9, 1)),
        component_means=np.append(10.0, np.zeros(8))[:, None],
        component_stds=np.ones((9, 1)),
        quantiles=np.array([[-0.55, -0.5, -0.45], *[[-1e7, -1e6, -1e5]] * 8]),
        correlation=0.0,
        observed_final=np.full(9, np.nan),
    )
    columns = forecast.to_columns(-1)
    assert_allclose([columns["forecast_low"][0], columns["forecast_high"][0]], [0.45, 0.55], atol=0.01)


@pytest.mark.parametrize(
    ("metric", "utility", "expected"),
    [
        ("val_acc", [0.2, 0.9], (0, 1)),
        ("val_acc", [20, 90], (0, 100)),
        ("val_loss", [-3, -0.5], (-np.inf, 0)),
        ("val_loss", [-3, 0.5], (-np.inf, np.inf)),
        ("score", [0.2, 0.9], (-np.inf, np.inf)),
    ],
)
def test_bounds_follow_the_metric_name_if_the_scores_respect_them(metric, utility, expected):
    assert infer_utility_bounds(metric, np.array([utility], float)) == expected


def test_selected_runs_keep_their_own_lower_bounds():
    best_so_far = np.array([1.0, 5.0, 9.0])
    forecast = Forecast.from_normal(mean=best_so_far, std=1.0, observed_final=np.full(3, np.nan))
    forecast = replace(forecast, bounds=infer_utility_bounds("score", best_so_far[:, None], "best"))

    selected = forecast.select(np.array([2, 0]))

    assert_allclose(selected.quantiles[:, 0], [9, 1])
    assert_allclose(selected.utilities.min(0), [9, 1])
