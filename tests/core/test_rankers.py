"""Properties of the `Ranker` interface. Those with the `ranker` fixture run for every entry of METHODS."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from imfas_core import (
    METHODS,
    InputError,
    MetaDataset,
    MissingMetaFeatures,
    Ranker,
    evaluate,
    load_ranker,
    make_ranker,
)
from imfas_core.ranker import CUSTOM_RANKERS
from tests.support.synthetic import make_synthetic_curves

QUICK_OPTIONS = {"imfas": {"epochs": 12}, "imfas_plus": {"steps": 5}}
SLOW_METHODS = {"imfas", "imfas_plus", "meta_features_only"}
METHOD_CASES = [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_METHODS)) for name in METHODS]
TRAIN, TEST = make_synthetic_curves(gaps=0.1).split()


def fit_ranker(method, history=TRAIN):
    return make_ranker(method, **QUICK_OPTIONS.get(method, {})).fit(history)


@pytest.fixture(scope="module", params=METHOD_CASES)
def ranker(request):
    return fit_ranker(request.param)


def shuffle_rows(curves):
    return MetaDataset.from_long(
        curves.to_long().sample(frac=1, random_state=1),
        metric=curves.metric,
        direction=curves.direction,
        meta_features=curves.meta_features.sample(frac=1, random_state=1),
        algorithm_features=curves.algorithm_features.sample(frac=1, random_state=1),
    )


def invert_direction(curves):
    return replace(curves, scores=-curves.scores, direction="minimize")


@pytest.mark.parametrize("prefix", [0, 1, 3])
def test_rank_ignores_scores_after_prefix(ranker, prefix):
    scores = TEST.scores.copy()
    scores[..., prefix:] = np.random.default_rng(0).normal(size=scores[..., prefix:].shape)
    expected = ranker.rank(TEST, prefix)

    assert_frame_equal(ranker.rank(replace(TEST, scores=scores), prefix), expected)
    assert_frame_equal(ranker.rank(TEST.truncate(prefix)), expected)


def test_rank_of_one_dataset_is_independent_of_the_others(ranker):
    curve_lengths = np.arange(len(TEST.datasets))[:, None, None]
    curves = TEST.hide(np.arange(6) >= curve_lengths)

    separate_rankings = [ranker.rank(curves.select(dataset)) for dataset in TEST.datasets]

    assert_frame_equal(pd.concat(separate_rankings, ignore_index=True), ranker.rank(curves), atol=1e-5)
    assert_frame_equal(evaluate(ranker, TEST.select(TEST.datasets[0]), [2]), evaluate(ranker, TEST, [2])[:1])


def test_rank_is_invariant_to_row_order(ranker):
    actual = fit_ranker(ranker.name, shuffle_rows(TRAIN)).rank(shuffle_rows(TEST), 2)

    assert_frame_equal(actual, ranker.rank(TEST, 2))


def test_rank_joins_algorithms_by_label(ranker):
    assert_frame_equal(ranker.rank(TEST.select(algorithms=TEST.algorithms[::-1]), 2), ranker.rank(TEST, 2))


def test_rank_is_invariant_to_negating_scores_and_direction(ranker):
    # A name such as "accuracy" would bound the forecasts on one side of the comparison only.
    train, test = replace(TRAIN, metric="score"), replace(TEST, metric="score")
    expected = fit_ranker(ranker.name, train).rank(test, 2)

    actual = fit_ranker(ranker.name, invert_direction(train)).rank(invert_direction(test), 2)

    if "forecast" in actual:
        quantile_columns = ["forecast_low", "forecast", "forecast_high"]
        actual[quantile_columns] = -actual[quantile_columns[::-1]].to_numpy()
    assert_frame_equal(actual, expected)


def test_loaded_ranker_predicts_like_saved_one(ranker, tmp_path):
    ranker.save(tmp_path / "saved.ranker")

    assert_frame_equal(load_ranker(tmp_path / "saved.ranker").predict(TEST, 2), ranker.predict(TEST, 2))


def test_refit_is_deterministic_and_discards_earlier_state(ranker):
    refitted = fit_ranker(ranker.name, make_synthetic_curves(8, seed=1))
    refitted.rank(TEST, 2)

    assert_frame_equal(refitted.fit(TRAIN).predict(TEST, 2), ranker.predict(TEST, 2), check_exact=True)


def test_rank_includes_absent_and_diverged_runs(ranker):
    scores = TEST.scores.copy()
    scores[:, 0, 1:] = np.inf
    scores[:, 1, 1:] = -1e300

    ranking = ranker.rank(replace(TEST, scores=scores).select(algorithms=TEST.algorithms[:-1]), 3)

    assert len(ranking) == TEST.listed.size
    assert ranking["rank"].between(1, 8).all()
    assert ranking.notna().all(axis=None)


def test_rank_rejects_another_metric_direction_or_target(ranker):
    for curves in (invert_direction(TEST), replace(TEST, metric="f1")):
        with pytest.raises(InputError, match="same metric and direction"):
            ranker.rank(curves)
    with pytest.raises(InputError, match="same `target`"):
        ranker.rank(replace(TEST, target="best"))


def test_rank_warns_about_datasets_without_meta_features(ranker):
    message = f"No meta-features for {TEST.datasets[0]!r}: using the training average."
    expected = [(MissingMetaFeatures, message)] if ranker.reads_meta_features else []

    with warnings.catch_warnings(record=True, action="always") as caught:
        ranker.rank(replace(TEST, meta_features=TEST.meta_features[1:]), 1)

    assert [(warning.category, str(warning.message)) for warning in caught] == expected


def test_ranking_correlates_with_final_scores_unless_random(ranker):
    curves = make_synthetic_curves()
    # Fewer crossings, because halving decides at the first fidelity.
    curves = replace(curves, scores=(curves.scores + 3 * curves.scores[..., -1:]) / 4)

    spearman = evaluate(ranker, curves, [5])["spearman"].mean()

    assert abs(spearman) < 0.25 if ranker.name == "random" else spearman > 0.5


def test_rank_compares_datasets_by_fraction_of_plan(ranker):
    longer_curves = replace(TEST, fidelities=np.arange(1.0, 7) * 50, planned=300)

    assert_frame_equal(ranker.rank(longer_curves.truncate(2)), ranker.rank(TEST, 2))
    assert (ranker.align(longer_curves).planned == 300).all()


@pytest.mark.parametrize("method", METHOD_CASES)
def test_fit_accepts_one_dataset_without_features(method):
    history = replace(TRAIN, meta_features=None, algorithm_features=None).select(TRAIN.datasets[0])

    assert len(fit_ranker(method, history).rank(TEST, 2)) == TEST.listed.size


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_ranker("imfsa"), "Did you mean 'imfas'"),
        (lambda: make_ranker("imfas", epoch=3), "Did you mean 'epochs'"),
        (lambda: make_ranker("imfas", epochs=2.5), "`epochs` must be an integer >= 1, got 2.5"),
        (lambda: make_ranker("random", name="other"), "Unknown random option 'name'"),
        (lambda: make_ranker("ridge").rank(TEST), "not fitted"),
        (lambda: fit_ranker("ridge", TRAIN.select(algorithms=["a0000"])), "no final ranking"),
        (lambda: fit_ranker("ridge").rank(TEST, 7), "from 0 to 6"),
        (lambda: fit_ranker("ridge", TRAIN.select(algorithms=TRAIN.algorithms[1:])).rank(TEST), "'a0000'"),
        (lambda: fit_ranker("ridge").rank(replace(TEST, fidelities=TEST.fidelities * 100)), "same unit"),
    ],
)
def test_invalid_call_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_unplanned_runs_past_the_history_are_rejected_unless_held_out():
    ranker = fit_ranker("ridge", TRAIN.regrid(TRAIN.fidelities[:4]))

    with pytest.raises(InputError, match="Set `planned`"):
        ranker.rank(TEST.truncate(5))
    assert_frame_equal(evaluate(ranker, TEST), evaluate(ranker, TEST.regrid(TEST.fidelities[:4])))


def test_unplanned_runs_are_rejected_if_past_plans_differ():
    ranker = fit_ranker("ridge", replace(TRAIN, planned=np.arange(len(TRAIN.datasets)) + 1))

    with pytest.raises(InputError, match="end at different fidelities"):
        ranker.rank(TEST, 2)


@pytest.mark.parametrize(
    ("method", "history_first_epoch"),
    [("ridge", 0), ("ridge", 1), pytest.param("imfas_plus", 1, marks=pytest.mark.slow)],
)
def test_epochs_from_0_align_with_planned_epochs_from_1(method, history_first_epoch):
    def set_first_epoch(curves, first_epoch):
        return replace(curves, fidelities=np.arange(6.0) + first_epoch, planned=6 if first_epoch else None)

    ranker = fit_ranker(method, set_first_epoch(TRAIN, history_first_epoch))

    assert_frame_equal(
        ranker.predict(set_first_epoch(TEST, 0).truncate(2)),
        ranker.predict(set_first_epoch(TEST, 1).truncate(2)),
    )


def test_ranker_that_does_not_learn_is_saved_and_used_without_fit(tmp_path):
    make_ranker("successive_halving", factor=3).save(tmp_path / "saved")

    loaded = load_ranker(tmp_path / "saved")

    assert (loaded.factor, loaded.fitted) == (3, False)
    assert_frame_equal(loaded.rank(TEST, 4), make_ranker(loaded).fit(TRAIN).rank(TEST, 4))


@dataclass(kw_only=True, eq=False)
class ScaledFirstScore(Ranker):
    factor: float = 1

    def _predict(self, curves):
        return self.factor * curves.utility[..., 0]


def test_make_ranker_accepts_custom_name_class_and_instance():
    for method in ("ScaledFirstScore", ScaledFirstScore, ScaledFirstScore().fit(TRAIN)):
        ranker = make_ranker(method, seed=3)

        assert (type(ranker), ranker.seed, ranker.fitted) == (ScaledFirstScore, 3, False)


def test_custom_ranker_loads_only_if_its_class_is_defined(tmp_path, monkeypatch):
    ranker = ScaledFirstScore(factor=-1).fit(TRAIN)
    ranker.save(tmp_path / "saved")

    assert_frame_equal(load_ranker(tmp_path / "saved").rank(TEST), ranker.rank(TEST))
    monkeypatch.delitem(CUSTOM_RANKERS, (__name__, "ScaledFirstScore"))
    with pytest.raises(InputError, match="Import or define that class"):
        load_ranker(tmp_path / "saved")


def test_save_rejects_option_that_is_not_data(tmp_path):
    with pytest.raises(InputError, match="cannot be saved"):
        ScaledFirstScore(factor=abs).fit(TRAIN).save(tmp_path / "saved")
