"""The back-test, with a stub in place of imfas_plus."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from imfas_core import advise, load_benchmark, read_curves
from imfas_core.own_curves import backtest as backtest_module
from imfas_core.own_curves.backtest import BASELINES, Backtest, backtest
from tests.core.own_curves.stubs import LatestScoreForecaster
from tests.support.synthetic import make_synthetic_curves


@pytest.fixture
def training_datasets(monkeypatch):
    """Replace the fit of imfas_plus, and return the list of the datasets that it is given."""
    datasets = []

    def fit_stub(method, history, seed):
        datasets.extend(history.datasets)
        ranker = LatestScoreForecaster().fit(history)
        ranker.name = method
        return ranker

    monkeypatch.setattr(backtest_module, "fit_cached", fit_stub)
    return datasets


def test_each_dataset_is_held_out_once(training_datasets):
    history = make_synthetic_curves(6)

    result = backtest(history, history.select(history.datasets[:1]).truncate(4), folds=2, keep=8)

    assert sorted(training_datasets) == list(history.datasets)
    assert result.prefix == 4 and (result.results.groupby("method").size() == 6).all()
    assert "stopped 0% of the runs, and kept the best run on 6 of 6" in result.verdict()


def test_large_history_of_disjoint_searches_is_tested_in_part(training_datasets, monkeypatch):
    monkeypatch.setattr(backtest_module, "SUFFICIENT_RUN_COUNT", 70)
    rows = [
        (f"d{dataset}", f"d{dataset} r{run}", epoch, run + 1 / epoch)
        for dataset in range(16)
        for run in range(10)
        for epoch in range(1, 5)
    ]
    table = pd.DataFrame(rows, columns=["dataset", "run", "epoch", "val_loss"])
    history = read_curves(table, metric="val_loss", direction="minimize")

    result = backtest(history, history.own("d0").truncate(2), folds=2)

    assert len(training_datasets) == 8 and "kept the best run on 7 of 7" in result.verdict()


def test_pruned_history_gives_no_loss_rate():
    lcdb = load_benchmark("lcdb")
    history = lcdb.select(lcdb.datasets[:15])
    for rung, survivor_count in ((0, 7), (2, 3)):
        ranks = (-np.nan_to_num(history.utility[..., rung], nan=-1)).argsort().argsort()
        history = history.hide((ranks >= survivor_count)[..., None] & (np.arange(10) > rung))

    verdict = backtest(history, lcdb.select(lcdb.datasets[15:16]).truncate(2)).verdict()

    assert "cannot be known" in verdict and "kept the best run" not in verdict


def test_one_unfinished_run_makes_best_run_unknown(training_datasets):
    history = make_synthetic_curves(6)
    hidden_mask = np.zeros(history.shape, bool)
    hidden_mask[:4, 0, 3:] = True

    verdict = backtest(history.hide(hidden_mask), history.truncate(2), folds=2).verdict()

    assert "of 2 datasets" in verdict and "On the other 4, the best run cannot be known" in verdict


def test_small_history_is_not_tested(synthetic_curves):
    result = backtest(synthetic_curves.select(synthetic_curves.datasets[:2]), synthetic_curves.truncate(1))

    assert result.verdict().startswith("No back-test") and result.method == "imfas_plus"


@pytest.mark.parametrize(
    ("lead", "conclusion", "method"),
    [
        (0.1, "beats every", "imfas_plus"),
        (-0.002, "cannot tell", "imfas_plus"),
        (-0.1, "so the advice follows", "average_rank"),
    ],
)
def test_only_significant_lead_changes_method(synthetic_curves, lead, conclusion, method):
    correlations = dict.fromkeys(BASELINES, 0.2)
    correlations |= {"average_rank": 0.7 - lead + np.tile([0.02, -0.02], 5), "imfas_plus": 0.7}
    columns = {"dataset": range(10), "prefix": 2, "status": "scored"}
    results = pd.concat(
        pd.DataFrame(columns | {"method": name, "spearman": values}) for name, values in correlations.items()
    )
    outcomes = pd.DataFrame({"open_count": 4, "stopped_count": [1, 3, 2, 2], "lost_best": [1, 0, 0, 0]})

    result = Backtest(history=synthetic_curves, prefix=2, results=results, outcomes=outcomes)

    first_line, _, difference_line, last_line = result.verdict().splitlines()
    assert result.method == method and conclusion in first_line and f"{lead:+.3f}" in difference_line
    assert (
        last_line
        == "The advice would have stopped 50% of the runs, and kept the best run on 3 of 4 datasets."
    )
    assert "Do not rely" in replace(result, outcomes=outcomes.assign(lost_best=[1, 1, 0, 0])).verdict()


def test_advice_follows_rule_that_wins_backtest(training_datasets):
    # The worse a run begins, the better it ends. Only average rank can learn that.
    curves = make_synthetic_curves(8)
    scores = np.linspace(-1, 0.2, 6) * np.arange(8)[:, None] + 2 * np.arange(6) + 0.1 * curves.scores
    curves = replace(curves, scores=scores)
    history, running = curves.select(curves.datasets[:7]), curves.select(curves.datasets[7:]).truncate(2)

    result = backtest(history, running, keep=1)
    advice = advise(result.ranker(), running, keep=1)

    assert result.method == "average_rank" and "kept the best run on 7 of 7" in result.verdict()
    assert advice["algorithm"].tolist() == list(running.algorithms[::-1])
    assert advice["advice"].iloc[[0, -1]].tolist() == ["continue", "stop"]
