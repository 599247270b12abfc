"""imfas_zero on one search."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from imfas_core import InputError, load_ranker, make_ranker
from imfas_core.forecasting.learning_rate import has_learning_rate, hide_learning_rate
from imfas_core.forecasting.zero.network import Network
from imfas_core.forecasting.zero.ranker import ImfasZero
from imfas_core.utils.torch_state import build_seeded
from imfas_study.own_curves.sequential import Policy, replay_search
from imfas_study.pretraining.synthetic import generate_searches
from imfas_study.zero import scoring
from tests.support.searches import make_search

ZERO = make_ranker("imfas_zero")
SCORE_COLUMNS = ["forecast_low", "forecast", "forecast_high"]


def make_irregular_scores(seed, run_count=None):
    """Return runs at different steps, with missing scores. Some are finished, diverged or not started."""
    rng, steps = np.random.default_rng(seed), np.arange(30)
    utility = generate_searches(rng, 1, run_count or rng.integers(1, 90), (steps + 1) / 30).utility[0]
    depths = rng.integers(-2, 38, (len(utility), 1))
    depths[0] = 9
    is_skipped = (rng.random(utility.shape) < 0.15) & (steps != 0)
    return np.where((steps < depths) & ~is_skipped, utility, np.nan)


def make_rising_scores(run_count=12, step_count=20):
    return np.linspace(0.6, 0.9, run_count)[:, None] - 0.3 / np.arange(1, step_count + 1)


def make_annealed_sweep():
    """Return runs under a linear decay. The highest rate is last at half of the plan, and ends best."""
    peak_rates = np.geomspace(1e-4, 3e-3, 12)
    rates = peak_rates[:, None] * np.linspace(1, 0, 20)
    losses = 2.4 + 0.1 / np.sqrt(rates.cumsum(1) * 200) + 8 * np.sqrt(rates)
    return make_search(losses, "val_loss", "minimize", {"lr": peak_rates}, learning_rates=rates[None])


@pytest.mark.parametrize("seed", range(12))
def test_ranks_probabilities_and_intervals_are_consistent(seed):
    curves = make_search(make_irregular_scores(seed))
    ranking, [forecast] = ZERO.rank(curves), ZERO.forecasts(curves)

    assert ranking.notna().all(axis=None)
    assert ranking["p_best"].sum() == pytest.approx(1)
    assert ranking["rank"].between(ranking["rank_low"], ranking["rank_high"]).all()
    assert (ranking["rank_low"][ranking["p_best"] > 0.1] == 1).all()
    assert ranking["forecast"].between(ranking["forecast_low"], ranking["forecast_high"]).all()
    sorted_utilities = np.take_along_axis(forecast.utilities, forecast.ranks.argsort(1), 1)
    assert (sorted_utilities[:, :-1] >= sorted_utilities[:, 1:]).all()
    is_best = forecast.ranks == 1
    assert_allclose((is_best / is_best.sum(1, keepdims=True)).mean(0), forecast.p_best, atol=0.09)
    final_scores = pd.Series(curves.scores[0, :, -1], curves.algorithms).dropna()
    for column in SCORE_COLUMNS:
        assert_array_equal(ranking.set_index("algorithm")[column][final_scores.index], final_scores)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e12, 0), (3, -700)])
def test_forecast_is_invariant_to_the_scale_and_level_of_an_unnamed_metric(scale, shift):
    scores = make_irregular_scores(3, run_count=20)
    expected, actual = (
        ZERO.rank(make_search(values)).set_index("algorithm").sort_index()
        for values in (scores, scores * scale + shift)
    )
    assert_allclose(actual["p_best"], expected["p_best"], atol=1e-4)
    assert_allclose((actual[SCORE_COLUMNS] - shift) / scale, expected[SCORE_COLUMNS], rtol=1e-3)


def test_rank_requires_a_plan():
    with pytest.raises(InputError, match="planned"):
        ZERO.rank(make_search(make_rising_scores()[:, :4], planned=None))


def test_unfitted_ranker_saves_and_loads(tmp_path):
    curves = make_search(make_rising_scores())
    ZERO.save(tmp_path / "zero")
    assert load_ranker(tmp_path / "zero").rank(curves, 4).equals(ZERO.rank(curves, 4))


def test_intervals_narrow_towards_the_final_score():
    scores = make_rising_scores()
    rankings = [ZERO.rank(make_search(scores), prefix) for prefix in (2, 8, 18)]
    widths = [(ranking["forecast_high"] - ranking["forecast_low"]).mean() for ranking in rankings]
    assert widths[0] > widths[1] > 2 * widths[2]
    assert_allclose(rankings[2]["forecast"], scores[::-1, -1], atol=0.01)


def test_single_run_is_forecast():
    losses = 1 + 2 / np.arange(1, 21)
    [row] = ZERO.rank(make_search([losses], direction="minimize"), 6).itertuples()
    assert (row.rank, row.p_best) == (1, 1)
    assert row.forecast_low < losses[-1] < row.forecast_high
    assert row.forecast < losses[5]


def test_identical_runs_tie_and_diverged_runs_rank_last():
    scores = make_rising_scores()
    scores[3], scores[-1, 2:] = scores[4], np.inf
    ranking = ZERO.rank(make_search(scores, hyperparameters={"width": np.arange(12.0)}), 5).set_index(
        "algorithm"
    )
    assert ranking["rank"]["run 0003"] == ranking["rank"]["run 0004"]
    assert ranking.loc["run 0011", ["rank", "rank_low", "p_best"]].tolist() == [12, 12, 0]


@pytest.mark.parametrize("values", [["sgd", "adam"], [False, True], [0.1, np.nan], [[64], [64, 64]]])
def test_finished_runs_show_which_hyperparameters_improve_late(values):
    improves_late = np.arange(24) % 2
    scores = make_rising_scores(24) / 10 + 0.2 * improves_late[:, None] * (np.arange(20) > 10)
    is_unfinished = np.arange(24) % 6 > 1
    scores[is_unfinished, 4:] = np.nan

    def compute_advantage(hyperparameters):
        percentiles = ZERO.predict(make_search(scores, hyperparameters=hyperparameters)).to_numpy()[0]
        late, other = (percentiles[is_unfinished & (improves_late == flag)].mean() for flag in (1, 0))
        return late - other

    assert compute_advantage({"variant": [values[flag] for flag in improves_late]}) > 0.2
    assert compute_advantage(None) < 0.1


def test_logged_decay_raises_the_probability_of_a_trailing_high_rate():
    sweep = make_annealed_sweep()
    hidden = hide_learning_rate(sweep)
    assert sweep.run_scores[:, 9].argmax() == sweep.run_scores[:, -1].argmin() == 11
    assert has_learning_rate(sweep)
    assert not has_learning_rate(hidden)

    logged_probability, hidden_probability = (
        ZERO.forecasts(curves, 10)[0].p_best[-1] for curves in (sweep, hidden)
    )
    assert logged_probability > max(0.03, 3 * hidden_probability)


@pytest.mark.parametrize("is_logged", [True, False])
@pytest.mark.parametrize("noise_floor", [0.05, 0.3])
def test_advice_keeps_a_high_rate_that_trails_until_a_late_cooldown(is_logged, noise_floor):
    peak_rates = np.geomspace(0.1, 2, 8)
    rates = peak_rates[:, None] * np.linspace(4.75, 0, 20).clip(max=1)
    losses = 2 + (5 * rates.cumsum(1)) ** -0.8 + noise_floor * rates
    assert losses[:, 13].argsort().argsort()[-1] >= 5
    assert losses[:, -1].argmin() == 7
    sweep = make_search(
        losses, "val_loss", "minimize", {"lr": peak_rates}, learning_rates=rates[None] if is_logged else None
    )
    assert replay_search(sweep, Policy(), ZERO)["lost"] == 0


def test_chunks_of_runs_give_the_forecast_of_a_single_pass(monkeypatch):
    rng = np.random.default_rng(0)
    scores = np.where(np.arange(10) < rng.integers(11, size=(150, 1)), rng.random((150, 10)), np.nan)
    curves = make_search(scores, hyperparameters={"lr": rng.random(150), "width": rng.integers(4, size=150)})
    [expected] = ZERO.forecasts(curves)
    monkeypatch.setattr("imfas_core.forecasting.zero.network.CHUNK_RUN_COUNT", 25)
    [actual] = ZERO.forecasts(curves)
    for name in ("component_means", "component_stds", "quantiles", "hidden_states", "correlation"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-3, atol=1e-3)


def test_learning_rates_beyond_the_latest_score_are_not_read():
    sweep = make_annealed_sweep()
    scores = np.where(np.arange(20) < 6, sweep.run_scores, np.nan)
    assert ZERO.rank(replace(sweep, scores=scores)).equals(ZERO.rank(sweep, 6))


def test_learning_rate_feature_equals_a_recognized_name():
    named = replace(make_annealed_sweep(), learning_rates=None)
    unrecognized = replace(named, algorithm_features=named.algorithm_features.rename(columns={"lr": "alpha"}))
    assert ZERO.rank(replace(unrecognized, learning_rate_feature="alpha"), 6).equals(ZERO.rank(named, 6))
    assert not ZERO.rank(unrecognized, 6).equals(ZERO.rank(named, 6))


def test_intervals_stay_within_the_bounds_of_a_named_metric():
    scores = 1 - 0.4 * np.linspace(0.5, 1, 8)[:, None] / np.arange(1, 41)
    assert scores[0, 2] < ZERO.rank(make_search(scores, "val_acc"), 3)["forecast_high"].max() <= 1
    assert (
        0
        < ZERO.rank(make_search(1 - scores, "val_loss", "minimize"), 3)["forecast_low"].min()
        < 1 - scores[0, 2]
    )


def test_loss_after_one_epoch_is_not_forecast_near_zero():
    losses = np.full((8, 30), np.nan)
    losses[:, 0] = [3.5, 3.7, 4.1, 4.8, 5.6, 6.9, 8.2, 9.4]
    assert 1 < ZERO.rank(make_search(losses, "val_loss", "minimize"))["forecast"].min() < 3.5


@pytest.mark.parametrize("metric", ["val_loss", "score"])
@pytest.mark.parametrize("exploded_loss", [1e3, 1e30])
def test_exploded_majority_does_not_distort_healthy_forecasts(metric, exploded_loss):
    epochs = np.arange(1, 31)
    healthy = np.linspace(0.45, 0.55, 3)[:, None] + 0.5 / epochs
    exploded = exploded_loss * np.arange(1, 10)[:, None] * epochs
    ranking = ZERO.rank(make_search(np.vstack([healthy, exploded]), metric, "minimize"), 10)[:3]
    assert set(ranking["algorithm"]) == {"run 0000", "run 0001", "run 0002"}
    assert_allclose(ranking["forecast"], healthy[:, -1], rtol=0.25)


def test_best_target_intervals_are_no_worse_than_the_best_score_so_far():
    scores = np.maximum.accumulate(np.random.default_rng(0).normal(size=(12, 20)), axis=1)
    [forecast] = ZERO.forecasts(make_search(scores, target="best"), 8)
    assert (forecast.utilities >= scores[:, 7]).all()
    assert (forecast.quantiles[:, 0] >= scores[:, 7]).all()


def test_large_search_is_ranked_in_the_order_of_its_parallel_curves():
    ranking = ZERO.rank(make_search(make_rising_scores(600, 60)), 20)
    assert np.corrcoef(ranking["algorithm"].str[4:].astype(int), ranking["rank"])[0, 1] < -0.99


class UntrainedZero(ImfasZero):
    name = "untrained"
    network = build_seeded(0, Network)


@pytest.mark.slow
def test_pretrained_weights_transfer_to_real_curves():
    rankers = [make_ranker("last_value"), ZERO, UntrainedZero()]
    rows = scoring.score_collections(rankers, scoring.sample_collections(["lcdb"], 16))
    ratios = scoring.compute_error_ratios(rows).loc["all"]
    assert ratios["imfas_zero", "cold"] < 0.97 * min(1, ratios["untrained", "cold"])
    assert 0.65 < rows.query("method == 'imfas_zero'")["score coverage"].mean() < 0.9
