from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from imfas_core import MetaDataset, make_ranker
from tests.core.forecasting.plus.stubs import PlusWithStubPrior, build_search

RUN_COUNT, EPOCH_COUNT, PREFIX = 12, 20, 4
# The later a run's index, the slower its start and the lower its final loss.
SLOWNESS = np.linspace(0, 1, RUN_COUNT)[:, None]
LOSSES = 1 - 0.6 * SLOWNESS + (0.5 + 3 * SLOWNESS) * np.exp(-np.arange(1, EPOCH_COUNT + 1) / 5)
HYPERPARAMETERS = pd.DataFrame({"width": 2 ** np.arange(RUN_COUNT), "optimizer": "adam"})


def build_curves(losses, name="new", label_prefix="run", hyperparameters=None):
    curves = build_search(losses, name, label_prefix, planned=EPOCH_COUNT)
    if hyperparameters is None:
        return curves
    return replace(curves, algorithm_features=hyperparameters.set_axis(list(curves.algorithms)))


def rank_by_run(history, running, prefix=PREFIX, method=PlusWithStubPrior):
    ranking = make_ranker(method, steps=0).fit(history).rank(running, prefix)
    return ranking.sort_values("algorithm", ignore_index=True)


def assert_forecast_is_known_result(ranking):
    assert ranking["rank"].tolist() == list(range(RUN_COUNT, 0, -1))
    assert ranking["p_best"].iloc[-1] > 0.95
    assert_allclose(ranking["forecast"], LOSSES[:, -1], atol=1e-3)
    assert (ranking["forecast_low"] < ranking["forecast_high"]).all()


@pytest.mark.parametrize("prefix", [1, PREFIX, EPOCH_COUNT - 1])
def test_repeats_are_recognized_by_label(prefix):
    history = build_curves(LOSSES, "past")
    assert_forecast_is_known_result(rank_by_run(history, build_curves(LOSSES), prefix, "imfas_plus"))


def test_repeats_are_recognized_by_hyperparameters_under_other_labels():
    history = build_curves(LOSSES[::-1], "past", "trial", HYPERPARAMETERS[::-1])
    running = build_curves(LOSSES, hyperparameters=HYPERPARAMETERS[["width"]])
    assert_forecast_is_known_result(rank_by_run(history, running))


def test_repeats_are_found_among_other_past_searches():
    searches = [build_curves(LOSSES[::-1] + offset, f"past{offset}") for offset in range(3)]
    rows = pd.concat(search.to_long() for search in [*searches, build_curves(LOSSES, "same")])
    history = MetaDataset.from_long(rows, metric="loss", direction="minimize", planned=EPOCH_COUNT)
    ranking = PlusWithStubPrior(steps=12).fit(history).rank(build_curves(LOSSES), PREFIX)
    assert_forecast_is_known_result(ranking.sort_values("algorithm"))


def test_unstarted_and_finished_runs_of_a_repeated_search():
    losses = LOSSES.copy()
    losses[2:, PREFIX:] = np.nan
    losses[-1] = np.nan
    ranking = rank_by_run(build_curves(LOSSES, "past"), build_curves(losses), prefix=None)
    assert ranking["rank"].iloc[-1] == 1
    assert_allclose(ranking["forecast"], LOSSES[:, -1], atol=1e-3)


def test_intervals_of_noisy_repeats_cover_their_final_scores():
    past_losses, losses = LOSSES + np.random.default_rng(0).normal(0, 0.005, (2, *LOSSES.shape))
    ranking = rank_by_run(build_curves(past_losses, "past"), build_curves(losses))
    assert ranking["rank"].iloc[-1] == 1
    assert (ranking["forecast_high"] - ranking["forecast_low"]).max() < 0.1
    assert pd.Series(losses[:, -1]).between(ranking["forecast_low"], ranking["forecast_high"]).mean() >= 0.75


def test_a_repeat_that_will_diverge_ranks_last_and_is_not_yet_diverged():
    losses = LOSSES.copy()
    losses[0, 10:] = np.inf
    ranking = rank_by_run(build_curves(losses, "past"), build_curves(losses))
    assert ranking["rank"].iloc[[0, -1]].tolist() == [RUN_COUNT, 1]
    assert np.isfinite(ranking["forecast"]).all()


def test_past_searches_that_end_differently_leave_the_result_uncertain():
    other_losses = np.hstack([LOSSES[:, :10], LOSSES[::-1, 10:]])
    rows = pd.concat(
        [build_curves(LOSSES, "first").to_long(), build_curves(other_losses, "second").to_long()]
    )
    history = MetaDataset.from_long(rows, metric="loss", direction="minimize", planned=EPOCH_COUNT)
    assert rank_by_run(history, build_curves(LOSSES))["p_best"].max() < 0.7


@pytest.mark.parametrize(
    "running",
    [
        build_curves(LOSSES + 0.3, hyperparameters=HYPERPARAMETERS),
        build_curves(LOSSES, hyperparameters=HYPERPARAMETERS.assign(optimizer="sgd")),
        build_curves(np.vstack([LOSSES[:6], LOSSES[6:] + 0.5]), hyperparameters=HYPERPARAMETERS),
        build_curves(np.vstack([LOSSES[:2] + 0.01, LOSSES[2:] * np.nan]), hyperparameters=HYPERPARAMETERS),
    ],
    ids=["other curves", "other hyperparameters", "half of the curves", "two similar curves"],
)
def test_other_searches_are_not_repeats(running):
    history = build_curves(LOSSES, "past", hyperparameters=HYPERPARAMETERS)
    unrelated_history = build_curves(LOSSES + 10, "past", hyperparameters=HYPERPARAMETERS)
    assert_frame_equal(rank_by_run(history, running), rank_by_run(unrelated_history, running))
