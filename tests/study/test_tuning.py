import numpy as np
import pandas as pd
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution

from imfas_core import evaluate, make_ranker
from imfas_core.model import Imfas
from imfas_study import tuning
from imfas_study.fractions import EARLY_FRACTIONS, get_prefixes
from tests.support.synthetic import make_synthetic_curves

CURVES = make_synthetic_curves(datasets=10)
INITIAL_OPTIONS = {"batch_size": 10, "learning_rate": 0.001}
SPACE = {
    "batch_size": CategoricalDistribution([4, 8, 10, 16, 32]),
    "learning_rate": FloatDistribution(1e-4, 1e-2, log=True),
}


@pytest.mark.slow
def test_hyperband_prunes_and_resumes_as_if_uninterrupted(tmp_path, monkeypatch):
    def run_search(cache_name, trial_count):
        monkeypatch.setenv("IMFAS_DATA", str(tmp_path / cache_name))
        return tuning.run_hyperband(CURVES, SPACE, INITIAL_OPTIONS, trial_count=trial_count, epochs=9)

    expected = run_search("uninterrupted", 8)
    run_search("resumed", 4)
    histories, fit_by_epoch = [], Imfas.fit_by_epoch

    def record_fit(ranker, history):
        histories.append(history)
        return fit_by_epoch(ranker, history)

    monkeypatch.setattr(Imfas, "fit_by_epoch", record_fit)

    pd.testing.assert_frame_equal(run_search("resumed", 8), expected)
    assert [len(history.datasets) for history in histories] == [8] * 4
    ranked = tuning.rank_trials(expected)
    assert ranked.loc[0, ["batch_size", "learning_rate", "finished"]].tolist() == [10, 0.001, True]
    assert not ranked["finished"].all()
    best_trial = ranked.loc[ranked["finished"], "spearman"].idxmax()
    assert tuning.get_best_options(expected)["learning_rate"] == ranked.loc[best_trial, "learning_rate"]


def test_changed_search_space_is_not_served_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("IMFAS_DATA", str(tmp_path))
    fit_curves, validation_curves = CURVES.split()
    for rate in (0.1, 0.2):
        space = {
            "learning_rate": CategoricalDistribution([rate]),
            "loss": CategoricalDistribution(["pooled"]),
        }

        trials = tuning.run_hyperband(CURVES, space, INITIAL_OPTIONS, trial_count=2, epochs=1)

        assert trials[["learning_rate", "loss"]].to_numpy().tolist() == [
            [0.001, "spearman"],
            [rate, "pooled"],
        ]
        ranker = make_ranker("imfas", epochs=1, learning_rate=rate, loss="pooled").fit(fit_curves)
        expected = evaluate(ranker, validation_curves, get_prefixes(CURVES, EARLY_FRACTIONS))[
            "spearman"
        ].mean()
        assert trials["spearman"][1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("tuned_shifts", "opening"),
    [
        ((-0.2, -0.1), "No: `imfas` stays below"),
        ((0.2, 0.1), "Yes: `imfas` moves above"),
        ((0.3, -0.1), "These datasets and seeds cannot tell"),
        ((0.001, 0.001), "These datasets and seeds cannot tell"),
    ],
)
def test_answer_needs_the_interval_and_every_seed_to_agree(tuned_shifts, opening):
    baseline = evaluate(make_ranker("last_value"), CURVES)
    noise = np.resize([0.02, -0.02], len(baseline))
    scores = pd.concat(
        baseline.assign(method=setting, seed=seed, spearman=baseline["spearman"] + shift + noise)
        for setting, shifts in {
            tuning.PAPER_SETTING: (-0.3, -0.3),
            tuning.TUNED_SETTING: tuned_shifts,
        }.items()
        for seed, shift in enumerate(shifts)
    )
    assert tuning.summarize_results(scores, baseline, CURVES, epochs=1).text.startswith(opening)
