"""What notebook 9 adds to the advice, and the measurement of repeated advice."""

from dataclasses import replace

import numpy as np
import pytest

from imfas_core import InputError, load_benchmark
from imfas_core.own_curves import EXAMPLE
from imfas_study.own_curves.answer import summarize_report
from imfas_study.own_curves.diagnostics import tabulate_diagnostics
from imfas_study.own_curves.figures import plot_stopping_rule
from imfas_study.own_curves.inputs import UserCurves
from imfas_study.own_curves.sequential import POLICIES, replay_search
from tests.core.own_curves.stubs import LatestScoreForecaster, make_curves
from tests.support.synthetic import make_synthetic_curves


def test_example_is_subset_of_lcdb_and_found_from_any_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    inputs, lcdb = UserCurves.read(), load_benchmark("lcdb")

    for curves in (inputs.history, inputs.running):
        expected = lcdb.select(curves.datasets, curves.algorithms).scores[..., : len(curves.fidelities)]
        np.testing.assert_allclose(curves.scores, expected, atol=5.1e-5)
    assert not set(inputs.history.datasets) & set(inputs.running.datasets)


def test_diagnostics_count_planted_defects():
    curves = make_synthetic_curves(5, 4, 5)
    scores = curves.scores.copy()
    scores[0, :2, 2:] = np.nan
    scores[1, 0] = 0.5
    scores[2, 0, 3:] = np.inf
    scores[3, 0, 1] = np.nan
    scores[4, :, -1] = 1
    expected = {
        "runs": "20",
        "candidates that recur in the past": "4",
        "runs with no final score": "2",
        "runs with a constant score": "1",
        "runs that diverged": "1",
        "gaps within runs": f"{1 / 94:.1%}",
        "datasets with under three final scores": "1",
        "datasets whose final scores are all equal": "1",
    }

    table = tabulate_diagnostics(
        curves.select(curves.datasets[:1]).truncate(0), replace(curves, scores=scores)
    )

    assert table["past"][list(expected)].to_dict() == expected
    assert table["running"][["runs with no score", "datasets that are in the past too"]].tolist() == [
        "4",
        "1",
    ]


def test_running_curves_alone_give_answer():
    inputs = UserCurves.read(EXAMPLE / "running.csv", planned=1)

    report, ranker, backtest = inputs.compute_advice(risk=0.5)

    stop_count = (report.advice["advice"] == "stop").sum()
    assert (ranker.name, backtest, report.notes) == ("imfas_zero", None, ["Chose to maximize 'accuracy'."])
    assert f"Of 12 open runs, stop {stop_count or 'none'}." in summarize_report(report).text
    assert inputs.compare_risks(ranker, 3, [0, 0.5])["runs stopped"].tolist() == [0, stop_count]


@pytest.mark.slow
def test_finished_search_has_figure_without_points():
    report, _, _ = UserCurves(make_curves({"a": [1] * 10})).compute_advice()

    [axes] = plot_stopping_rule(report).figure.axes

    assert not any(len(line.get_xdata()) for line in axes.lines)


def test_errors_name_notebook_parameters(tmp_path):
    (tmp_path / "log.csv").write_text("run,epoch,a,b\nx,1,1,2\nx,2,1,2\n")

    with pytest.raises(InputError, match="Set `score`"):
        UserCurves.read(tmp_path / "log.csv")
    with pytest.raises(InputError, match="`past_planned`"):
        UserCurves.read(past_planned=0.25)
    with pytest.raises(InputError, match="Set `running`"):
        UserCurves.read(past=EXAMPLE / "past.csv")


@pytest.mark.parametrize("policy", ["default", "every step", "unmarked", "deleted"])
@pytest.mark.parametrize(("final_score", "expected_loss"), [(-49, 0), (9, 1)])
def test_replay_counts_steps_and_lost_best_run(policy, final_score, expected_loss):
    search = make_curves({"a": [1] * 10, "b": [1] * 10, "c": [1] * 10, "trailing": [-50] * 9 + [final_score]})

    result = replay_search(search, POLICIES[policy], LatestScoreForecaster())

    assert (result["lost"], result["trained"]) == (expected_loss, 31 / 40)
