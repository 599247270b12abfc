"""The states and plans of runs, in `advise` and in `rank`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from imfas_core import InputError, advise, make_ranker
from tests.core.own_curves.stubs import LatestScoreForecaster, compute_advice, make_curves

HOUR = 3600
NOW = 1.8e9


class RecordingForecaster(LatestScoreForecaster):
    """Keeps the curves that a forecaster is given."""

    def _forecast(self, curves):
        self.received_curves = curves
        return super()._forecast(curves)


def test_advice_for_each_state():
    scores_by_run = {
        "finished": [1] * 10,
        "best": [3, 3],
        "weak": [-5, -5],
        "diverging": [2, 2, np.inf, np.inf],
        "diverged_to_end": [2, 2, *[np.inf] * 8],
        "queued": [None],
        "warming_up": [None],
    }

    advice = compute_advice(make_curves(scores_by_run, state={"warming_up": "running"}), risk=0.01)

    assert advice["advice"].to_dict() == {
        "best": "continue",
        "finished": "finished",
        "queued": "start",
        "warming_up": "continue",
        "weak": "stop",
        "diverging": "stop (diverged)",
        "diverged_to_end": "diverged",
    }
    assert advice.loc["diverging", ["p_best", "fidelity", "risk", "saved"]].tolist() == [0, 3, 0, 6]
    assert advice["saved"]["diverged_to_end"] == 0
    assert advice["rank_now"][["best", "finished", "queued", "weak"]].tolist() == [1, 2, pd.NA, 3]


def test_unstarted_candidate_that_cannot_win_is_skipped():
    assert compute_advice({"best": [9, 9], "queued": [None]})["advice"]["queued"] == "skip"


def test_aborted_runs_cannot_win_and_rank_agrees():
    scores_by_run = {"early": [0, 0.5], "pruned": [9, 9], "failed": [9], "a": [1, 1], "b": [0.9, 0.9]}
    curves = make_curves(scores_by_run, state={"early": "complete", "pruned": "pruned", "failed": "failed"})

    advice = compute_advice(curves).loc[list(scores_by_run)]
    ranking = LatestScoreForecaster().rank(curves).set_index("algorithm").loc[list(scores_by_run)]

    assert advice["advice"].tolist() == ["finished", "pruned", "failed", "continue", "continue"]
    assert advice["forecast"]["early"] == 0.5 and advice["saved"].sum() == 0
    assert advice["p_best"][["pruned", "failed"]].tolist() == [0, 0]
    assert advice["p_best"].sum() == pytest.approx(1)
    pd.testing.assert_frame_equal(advice[ranking.columns], ranking)


def test_pruned_run_is_forecast_if_curves_have_no_run_table():
    curves = make_curves({"pruned": [9, 9], "a": [1, 1]}, state={"pruned": "pruned"})

    [forecast] = LatestScoreForecaster().forecasts(replace(curves, runs=None))

    assert forecast.p_best[0] > 0.99


def test_rows_without_scores_get_check():
    scores_by_run = {"silent": [9, 9, None, None, None], "a": [0] * 5, "b": [-0.1] * 5, "never": [None] * 5}

    advice = compute_advice(scores_by_run)

    assert advice["advice"].to_dict() == {
        "silent": "check",
        "a": "continue",
        "never": "check",
        "b": "continue",
    }
    assert advice["silent_since"].dropna().to_dict() == {"silent": 2, "never": 0}


def test_run_between_two_validations_is_open():
    every_third = [None, None, 1, None, None, 1, None, None]
    scores_by_run = {"a": every_third, "b": every_third[:5], "c": every_third[:2], "d": [1, 1, None]}

    assert "check" not in set(compute_advice(scores_by_run)["advice"])


@pytest.mark.parametrize(
    ("epoch_count", "lag", "seconds_per_epoch", "expected"),
    [
        (3, 2 * HOUR, None, "check"),
        (3, 0.5 * HOUR, None, "continue"),
        (5, 2 * HOUR, None, "continue"),  # one epoch behind, and an epoch may take that long
        (8, 72 * HOUR, None, "check"),
        (5, 0.5 * HOUR, 60, "check"),
        (3, 72 * HOUR, 24 * HOUR, "continue"),
        (5, 60, 1, "continue"),
    ],
)
def test_stall_timeout_follows_duration_of_epoch(epoch_count, lag, seconds_per_epoch, expected):
    scores_by_run = {"lagging": [1] * epoch_count, "current": [1] * 6}
    speeds = seconds_per_epoch and dict.fromkeys(scores_by_run, seconds_per_epoch)
    curves = make_curves(scores_by_run, 10, speeds, updated_at={"lagging": NOW - lag, "current": NOW})

    assert compute_advice(curves)["advice"]["lagging"] == expected


def test_stalled_leader_holds_no_slot_and_stops_no_open_run():
    scores_by_run = {"dead": [9] * 4, "dead_weak": [-9] * 4, "a": [0] * 6, "b": [-0.2] * 6, "c": [-9] * 6}
    write_times = {name: NOW - 72 * HOUR * name.startswith("dead") for name in scores_by_run}

    advice = compute_advice(make_curves(scores_by_run, updated_at=write_times))

    assert advice["advice"][list(scores_by_run)].tolist() == [
        "check",
        "check",
        "continue",
        "continue",
        "stop",
    ]
    assert advice["saved"].sum() == 4


@pytest.mark.parametrize(("own_plan", "expected"), [(4, "continue"), (10, "stop")])
def test_finished_run_holds_keep_slot_only_if_it_had_longest_plan(own_plan, expected):
    curves = make_curves({"finished": [9] * own_plan, "open": [0] * 4}, run_planned={"finished": own_plan})

    assert compute_advice(curves)["advice"].to_dict() == {"finished": "finished", "open": expected}


def test_savings_use_each_runs_own_plan():
    curves = make_curves({"best": [9] * 3, "short": [0] * 3, "long": [0] * 3}, run_planned={"short": 5})

    advice = compute_advice(curves)

    assert advice["saved"].to_dict() == {"best": 0, "short": 2, "long": 7}
    assert advice["planned"]["short"] == 5


def test_forecaster_sees_runs_at_fractions_of_their_own_plans():
    scores_by_run = {"long": [1, 2, 3, 4], "short": [1, 2, 3], "done": [5, 6], "diverged": [1, np.inf]}
    curves = make_curves(scores_by_run, run_planned={"short": 5, "done": 2, "diverged": 5})
    forecaster = RecordingForecaster()

    forecaster.rank(curves)

    nan = np.nan
    np.testing.assert_allclose(forecaster.received_curves.shares, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 1])
    np.testing.assert_allclose(
        forecaster.received_curves.run_scores,
        [
            [1, 2, 3, 4, nan, nan, nan],
            [nan, 1, 1.5, 2, 2.5, 3, nan],
            [nan, nan, nan, nan, 5, 5.2, 6],
            [nan, 1, nan, np.inf, nan, nan, nan],
        ],
    )


def test_grid_stays_bounded_when_all_plans_differ():
    scores_by_run = {f"r{index}": np.arange(10.0) for index in range(80)}
    plans = {name: 20 + index for index, name in enumerate(scores_by_run)}
    forecaster = RecordingForecaster()

    forecaster.rank(make_curves(scores_by_run, 100, run_planned=plans))

    assert len(forecaster.received_curves.fidelities) <= 100


@pytest.mark.parametrize("scores", [[np.inf, np.inf], [None], [1] * 10])
def test_search_without_open_run_gets_advice(scores):
    advice = compute_advice({"a": scores, "b": scores})

    assert not advice["advice"].isin(["continue", "stop"]).any()
    assert advice["risk_left"].sum() == pytest.approx(0.05)


def test_ranker_without_forecast_is_rejected():
    with pytest.raises(InputError, match="got last_value"):
        advise(make_ranker("last_value"), make_curves({"a": [1]}))
