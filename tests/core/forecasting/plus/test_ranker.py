from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from imfas_core import (
    InputError,
    MetaDataset,
    evaluate,
    load_benchmark,
    load_ranker,
    make_ranker,
    read_curves,
)
from imfas_core.evaluation import compute_spearman
from imfas_core.forecasting.plus import portfolio
from imfas_core.forecasting.plus.ranker import ImfasPlus
from imfas_core.forecasting.zero.ranker import ImfasZero
from imfas_study.plus.ablations import LatestRankPrior
from imfas_study.plus.calibration import compute_calibration_metrics, compute_outcomes
from imfas_study.plus.robustness import build_perturbations, hide_best_runs, prune_by_halving
from tests.core.forecasting.plus.stubs import PlusWithStubPrior, build_search
from tests.support.synthetic import make_synthetic_curves

CURVES = make_synthetic_curves(60, 15, 6)
TRAIN, TEST = CURVES.split(test_share=0.4)
ONE_DATASET = TEST.select(TEST.datasets[0])
PERTURBATIONS = build_perturbations(TRAIN, TEST, seed=0)


def fit_ranker(history=TRAIN, steps=20, ranker_class=PlusWithStubPrior):
    return ranker_class(steps=steps).fit(history)


def compute_mean_spearman(ranker, test=TEST, prefix=2):
    return evaluate(ranker, test, [prefix])["spearman"].mean()


def make_decaying_losses(dataset_count, seed):
    """Return ten runs per dataset whose losses fall by a factor of 1e6, nearly in their initial order."""
    epochs = np.arange(1.0, 21)
    noise = np.random.default_rng(seed).normal(0, 0.02, (dataset_count, 10, 20))
    losses = np.exp(0.1 * np.arange(10)[:, None] - 0.7 * epochs + noise)
    curves = replace(
        make_synthetic_curves(dataset_count, 10, 20), meta_features=None, algorithm_features=None
    )
    return replace(curves, scores=losses, fidelities=epochs, metric="loss", direction="minimize")


@pytest.fixture(scope="module")
def ranker():
    return fit_ranker()


@pytest.fixture(scope="module")
def pretrained_ranker():
    return fit_ranker(ranker_class=ImfasPlus)


@pytest.fixture(scope="module")
def lcdb_split():
    train, test = replace(load_benchmark("lcdb"), meta_features=None).split(test_share=0.25)
    return train.select(train.datasets[::9]), test


@pytest.mark.parametrize("name", PERTURBATIONS)
def test_beats_last_value_under_each_perturbation(name):
    history, test = PERTURBATIONS[name]
    baseline = compute_mean_spearman(make_ranker("last_value").fit(history), test)
    assert compute_mean_spearman(fit_ranker(history), test) > baseline + 0.1


def test_disjoint_searches_transfer_through_hyperparameters():
    curves = make_synthetic_curves(16, 160, 5)
    candidate_mask = np.arange(160) // 10 == np.arange(16)[:, None]
    train, test = replace(curves.hide(~candidate_mask[..., None]), listed=candidate_mask).split(
        test_share=0.3
    )
    test = MetaDataset.from_long(
        test.to_long(), metric="accuracy", direction="maximize", algorithm_features=curves.algorithm_features
    )

    ranker = fit_ranker(replace(train, meta_features=None), steps=48)

    assert ranker.rank(test, 1).groupby("dataset").size().tolist() == [10] * 5
    assert compute_mean_spearman(ranker, test, 0) > 0.3
    assert (
        compute_mean_spearman(ranker, test, 1)
        > compute_mean_spearman(make_ranker("last_value"), test, 1) + 0.1
    )


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_prediction_is_invariant_to_the_scale_of_the_metric(ranker, factor):
    train, test = (replace(curves, scores=curves.scores * factor) for curves in (TRAIN, TEST))
    assert_allclose(fit_ranker(train).predict(test, 2), ranker.predict(TEST, 2), atol=0.02)


@pytest.mark.parametrize("exploded_loss", [np.inf, 1e8, 1e300])
def test_diverged_runs_rank_last_without_harming_the_others(ranker, exploded_loss):
    losses = 1 - CURVES.scores
    losses[np.arange(60), np.arange(60) % 15, 1:] = exploded_loss
    train, test = replace(CURVES, scores=losses, direction="minimize", metric="loss").split(test_share=0.4)
    is_diverged = test.scores[..., -1] == exploded_loss

    exposed_ranker = fit_ranker(train)

    ranking = exposed_ranker.rank(test, 3).sort_values(["dataset", "algorithm"])
    assert ranking.loc[is_diverged.ravel(), ["rank", "p_best"]].drop_duplicates().to_numpy().tolist() == [
        [15, 0]
    ]
    final_utilities = np.where(is_diverged, np.nan, test.final_utilities)
    expected = compute_spearman(ranker.predict(TEST, 3).to_numpy(), final_utilities).mean()
    assert (
        compute_spearman(exposed_ranker.predict(test, 3).to_numpy(), final_utilities).mean() > expected - 0.05
    )


@pytest.mark.parametrize("component_count", [1, 5])
def test_prior_may_have_any_number_of_components(ranker, component_count):
    class Prior(LatestRankPrior):
        def forecast_search(self, search):
            forecast = super().forecast_search(search)
            ones = np.ones((len(search.utility), component_count))
            return replace(
                forecast,
                component_weights=ones / component_count,
                component_means=forecast.component_means[:, :1] * ones,
                component_stds=forecast.component_stds[:, 1:] * np.linspace(0.8, 1.2, component_count),
            )

    class Plus(ImfasPlus):
        zero = Prior()

    assert compute_mean_spearman(fit_ranker(ranker_class=Plus)) > compute_mean_spearman(ranker) - 0.03


def test_prior_gets_learning_rates_only_up_to_the_observed_step():
    searches = []

    class RecordingPrior(LatestRankPrior):
        def forecast_search(self, search):
            searches.append(search)
            return super().forecast_search(search)

    class Plus(ImfasPlus):
        zero = RecordingPrior()

    train, test = (replace(curves, learning_rates=curves.scores + 1) for curves in (TRAIN, ONE_DATASET))
    fit_ranker(train, 12, Plus).rank(test, 2)

    assert len(searches) == 13
    for search in searches:
        assert_array_equal(search.learning_rates, search.utility + 1)
        assert search.hyperparameters.columns.tolist() == ["capacity", "rate"]


def test_intervals_and_probabilities_are_coherent_and_calibrated(ranker):
    outcomes = compute_outcomes(ranker, TEST, [0, 1, 2])
    assert outcomes["rank"].between(outcomes["rank_low"], outcomes["rank_high"]).all()
    assert_allclose(outcomes.groupby(["prefix", "dataset"])["p_best"].sum(), 1)
    # Ranks are integers, so the nominal 80% lies between the coverage without and with the two ends.
    final_ranks = outcomes.groupby(["prefix", "dataset"])["final"].rank(ascending=False)
    is_interior = final_ranks.between(outcomes["rank_low"], outcomes["rank_high"], inclusive="neither")
    assert is_interior.mean() < 0.8 < outcomes["covered"].mean()


def test_finished_runs_are_ranked_by_their_scores(pretrained_ranker):
    ranking = pretrained_ranker.rank(TEST)
    assert_frame_equal(ranking.iloc[:, :3], make_ranker("last_value").fit(TRAIN).rank(TEST))
    assert (ranking["rank_low"] == ranking["rank_high"]).all()
    assert_array_equal(ranking["p_best"], ranking["rank"] == 1)


def test_unroll_gives_the_ranking_at_every_prefix(pretrained_ranker):
    unrolled = pretrained_ranker.unroll(ONE_DATASET)
    for prefix in range(6):
        ranking = pretrained_ranker.rank(ONE_DATASET, prefix).sort_values("algorithm")
        assert_array_equal(unrolled.ranks[0, prefix], ranking["rank"])
        assert_array_equal(unrolled.columns["p_best"][0, prefix], ranking["p_best"])
    assert_array_equal(
        pretrained_ranker.hidden_states(ONE_DATASET.truncate(2))[:, :3], unrolled.hidden[:, :3]
    )


def test_loading_fits_again_only_if_the_pretrained_weights_differ(pretrained_ranker, tmp_path, monkeypatch):
    tree = pretrained_ranker.to_tree()
    tree["options"]["steps"] = 0  # so that a new fit would return the prior
    ImfasPlus(steps=0).restore(tree).save(tmp_path / "plus.ranker")
    expected = pretrained_ranker.rank(ONE_DATASET, 2)
    assert_frame_equal(load_ranker(tmp_path / "plus.ranker").rank(ONE_DATASET, 2), expected)

    monkeypatch.setattr(ImfasZero, "weights_digest", np.zeros(32, np.uint8))
    expected = fit_ranker(steps=0, ranker_class=ImfasPlus).rank(ONE_DATASET, 2)
    assert_frame_equal(load_ranker(tmp_path / "plus.ranker").rank(ONE_DATASET, 2), expected)


def test_sharding_a_long_history_loses_little(ranker, monkeypatch):
    monkeypatch.setattr(portfolio, "MAX_SHARD_SIZE", 20)
    sharded = fit_ranker()
    assert sharded.portfolio_regressor.shard_count == 2
    assert compute_mean_spearman(sharded) > compute_mean_spearman(ranker) - 0.03


@pytest.mark.parametrize(("history", "steps"), [(TRAIN, 0), (replace(TRAIN.truncate(3), planned=1), 20)])
def test_uninformative_history_leaves_the_forecast_of_imfas_zero(history, steps):
    test = replace(TEST.select(TEST.datasets[:2]), planned=1)
    expected = make_ranker("imfas_zero").rank(test, 2)
    actual = fit_ranker(history, steps, ImfasPlus).rank(test, 2)
    assert_frame_equal(actual, expected, rtol=1e-4)  # The network computes in float32.


@pytest.mark.slow
def test_a_lagging_run_is_compared_with_the_others_at_its_own_fidelity():
    curves = make_decaying_losses(1, seed=1)
    scores = 2 * curves.truncate(15).scores
    scores[0, 0, 1:] = np.nan
    ranker = fit_ranker(make_decaying_losses(8, seed=0), ranker_class=ImfasPlus)
    assert ranker.rank(replace(curves, scores=scores))["algorithm"][0] == "a0000"


@pytest.mark.slow
def test_best_run_at_its_first_fidelity_is_rarely_stopped(lcdb_split):
    train, test = lcdb_split
    outcomes = compute_outcomes(fit_ranker(train, 36, ImfasPlus), hide_best_runs(test), [5])
    assert compute_calibration_metrics(outcomes)["best run lost"] <= 0.12


@pytest.mark.slow
@pytest.mark.parametrize("degrade", [prune_by_halving, lambda train: train.select(train.datasets[0])])
def test_calibration_holds_with_a_pruned_history_or_one_dataset(lcdb_split, degrade):
    train, test = lcdb_split
    metrics = compute_calibration_metrics(
        compute_outcomes(fit_ranker(degrade(train), 36, ImfasPlus), test, [2])
    )
    assert metrics["ranks covered"] >= 0.72
    assert metrics["best run lost"] <= 0.08


def test_runs_with_high_p_best_end_best():
    train, test = make_synthetic_curves(100, 6, 6).split(test_share=0.5)
    outcomes = compute_outcomes(fit_ranker(train, 36), test, [5])
    confident = outcomes[outcomes["p_best"] > 0.9]
    assert len(confident) >= 5
    assert confident["best"].mean() > 0.9


def test_new_algorithm_that_finished_far_ahead_ranks_first(pretrained_ranker):
    final_row = {"dataset": TEST.datasets[0], "algorithm": "new", "fidelity": 1.0, "accuracy": 0.99}
    rows = pd.concat([ONE_DATASET.truncate(2).to_long(), pd.DataFrame([final_row])])
    curves = MetaDataset.from_long(
        rows, metric="accuracy", direction="maximize", meta_features=TEST.meta_features
    )
    first = pretrained_ranker.rank(curves).iloc[0]
    assert (first["algorithm"], first["rank_low"]) == ("new", 1)


def test_runs_past_the_end_of_the_history_are_forecast_to_their_plan():
    ranker = fit_ranker(make_decaying_losses(4, seed=0), 12, ImfasPlus)
    losses = np.linspace([1, 1.2, 1.3, 1.4, 2], [0.9, 1.1, 1.2, 1.3, 0.3], 60).T
    with pytest.raises(InputError, match="planned"):
        ranker.rank(build_search(losses))

    running = build_search(np.pad(losses, [(0, 0), (0, 40)], constant_values=np.nan), planned=100)
    ranking = ranker.rank(running).set_index("algorithm").filter(like="run", axis=0)

    assert ranking["p_best"].idxmax() == "run04"
    assert (ranking["forecast_low"] < ranking["forecast_high"]).all()
    assert (ranking["forecast"] > 0).all()  # although the history's losses all fell to about 0


def test_past_runs_that_stopped_early_keep_their_best_score():
    datasets, algorithms, steps = np.indices((6, 8, 30)).reshape(3, -1)
    best_steps = 8 + algorithms + datasets
    losses = 1 + algorithms + abs(steps - best_steps) / 9
    rows = pd.DataFrame({"dataset": datasets, "algorithm": algorithms, "epoch": steps + 1, "loss": losses})
    history = read_curves(
        rows[steps <= best_steps + 5], metric="loss", direction="minimize", planned=30, target="best"
    )
    assert_allclose(fit_ranker(history, 0).history.final_utilities, np.tile(-1.0 - np.arange(8), (6, 1)))
