"""The stopping rule, on forecasters that are calibrated by construction."""

import numpy as np
import pytest

from imfas_core import InputError, advise
from imfas_core.own_curves.risk import select_runs_to_stop
from tests.core.own_curves.stubs import LatestScoreForecaster, compute_advice, make_curves, set_run_column

GRADED_SCORES = {f"r{index:02}": [-0.3 * index] * 2 for index in range(20)}
STEP_COUNT = 8


class RandomWalkForecaster(LatestScoreForecaster):
    """The exact forecast of a random walk with standard normal steps."""

    def compute_std(self, utility):
        return np.sqrt(np.isnan(utility).sum(1).clip(1))


def sample_random_walks(rng, run_count):
    steps = rng.normal(size=(run_count, STEP_COUNT))
    steps[:, 0] *= 3
    return {f"r{index:02}": walk for index, walk in enumerate(steps.cumsum(1))}


def follow_advice(walks, call_steps, stopped_runs, risk):
    """Return the probabilities at which runs were stopped, summed, and the last advice."""
    stop_steps, total_risk = {}, 0.0
    for step in call_steps:
        visible = {
            name: walk[: stop_steps.get(name, step)]
            for name, walk in walks.items()
            if stopped_runs != "deleted" or name not in stop_steps
        }
        states = dict.fromkeys(stop_steps, "pruned") if stopped_runs == "pruned" else {}
        advice = advise(RandomWalkForecaster(), make_curves(visible, STEP_COUNT, state=states), risk=risk)
        newly_stopped = advice[(advice["advice"] == "stop") & ~advice["algorithm"].isin(list(stop_steps))]
        stop_steps |= dict.fromkeys(newly_stopped["algorithm"], step)
        total_risk += newly_stopped["risk"].sum()
    return total_risk, advice


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::imfas_core.own_curves.direction.DirectionWarning")
@pytest.mark.parametrize("stopped_runs", ["pruned", "unmarked"])
def test_risk_of_all_calls_together_stays_within_bound(stopped_runs):
    rng = np.random.default_rng(0)
    total_risks = []
    for _ in range(8):
        total_risk, advice = follow_advice(
            sample_random_walks(rng, 20), range(1, STEP_COUNT), stopped_runs, 0.1
        )
        total_risks.append(total_risk)
        assert advice[["risk_spent", "risk_left"]].sum().sum() == pytest.approx(0.1)
        if stopped_runs == "pruned":
            assert total_risk <= advice["risk_spent"].sum() + 1e-12

    assert np.mean(total_risks) > 0.03 and max(total_risks) <= 0.1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::imfas_core.own_curves.direction.DirectionWarning")
def test_mean_risk_stays_within_bound_if_stopped_runs_are_deleted():
    rng = np.random.default_rng(0)

    total_risks = [
        follow_advice(sample_random_walks(rng, 20), [1, 2, 3, 4, 6], "deleted", 0.1)[0] for _ in range(8)
    ]

    assert 0.03 < np.mean(total_risks) <= 0.1


@pytest.mark.filterwarnings("ignore::imfas_core.own_curves.direction.DirectionWarning")
def test_second_call_without_new_scores_stops_nothing_more():
    rng = np.random.default_rng(1)
    stopped_count = 0
    for _ in range(15):
        walks = sample_random_walks(rng, 15)
        curves = make_curves({name: walk[: rng.integers(2, 6)] for name, walk in walks.items()}, STEP_COUNT)
        first = advise(RandomWalkForecaster(), curves, risk=0.2)
        stopped = first.loc[first["advice"] == "stop", "algorithm"]
        stopped_count += len(stopped)

        marked = set_run_column(curves, "state", dict.fromkeys(stopped, "pruned"))
        second = advise(RandomWalkForecaster(), marked, risk=0.2)

        assert "stop" not in set(second["advice"])
        assert second["risk_spent"].sum() == pytest.approx(first["risk_spent"].sum())
    assert stopped_count > 30


@pytest.mark.parametrize("risk", [0.1, 0.4])
def test_stated_risk_and_expected_loss_match_simulation(risk):
    stated_losses, simulated_losses = [], []
    for run_count in range(10, 20):
        advice = compute_advice(dict(list(GRADED_SCORES.items())[:run_count]), risk=risk)
        stop_mask = (advice["advice"] == "stop").to_numpy()
        final_scores = advice["score"].to_numpy() + np.random.default_rng(0).normal(size=(40_000, run_count))

        assert advice["risk"].sum() == pytest.approx(stop_mask[final_scores.argmax(1)].mean(), rel=0.15)
        assert advice["risk_spent"].sum() == pytest.approx(risk * stop_mask.sum() / run_count)
        assert advice["saved"].tolist() == (8 * stop_mask).tolist()
        stated_losses.append(advice["expected_loss"].sum())
        simulated_losses.append((final_scores.max(1) - final_scores[:, ~stop_mask].max(1)).mean())
    assert np.mean(stated_losses) == pytest.approx(np.mean(simulated_losses), rel=0.3)


def test_runs_pool_their_shares_only_at_equal_fidelity():
    probabilities, shares = np.array([0.001, 0.015, 0.03]), np.full(3, 0.01)

    assert select_runs_to_stop(probabilities, shares, np.array([4, 4, 4])).tolist() == [True, True, False]
    assert select_runs_to_stop(probabilities, shares, np.array([2, 4, 4])).tolist() == [True, False, False]


def test_costlier_of_two_equal_runs_is_stopped():
    scores_by_run = {"best": [2.6, 2.6], "slow": [0, 0], "quick": [0, 0]}

    advice = compute_advice(
        make_curves(scores_by_run, seconds_per_epoch={"best": 1, "slow": 900, "quick": 1})
    )

    assert advice["advice"].to_dict() == {"best": "continue", "slow": "stop", "quick": "continue"}
    assert advice["saved_seconds"].sum() == 8 * 900


def test_tied_runs_get_same_advice():
    scores_by_run = {"best": [2.6, 2.6], "a": [0, 0], "b": [0, 0]}

    assert compute_advice(scores_by_run)["advice"].tolist() == ["continue"] * 3
    assert compute_advice(scores_by_run, risk=0.15)["advice"].tolist() == ["continue", "stop", "stop"]


def test_leaders_are_never_stopped():
    assert (
        compute_advice(GRADED_SCORES, keep=5, risk=0.9)["advice"].tolist() == ["continue"] * 5 + ["stop"] * 15
    )


def test_zero_risk_stops_nothing():
    assert set(compute_advice({"a": [99, 99], "b": [0, 0]}, risk=0)["advice"]) == {"continue"}


def test_advise_continues_runs_below_half_median_fidelity():
    scores_by_run = {
        "best": [9] * 6,
        "second_best": [8] * 6,
        "at_median": [0] * 6,
        "at_half_median": [0] * 3,
        "below_half_median": [0] * 2,
    }
    expected = {"at_median": "stop", "at_half_median": "stop", "below_half_median": "continue"}

    assert compute_advice(scores_by_run)["advice"][list(expected)].to_dict() == expected


@pytest.mark.parametrize(
    "options", [{"risk": 5}, {"risk": -0.1}, {"risk": np.nan}, {"risk": "0.1"}, {"keep": 0}]
)
def test_invalid_options_are_named(options):
    with pytest.raises(InputError) as error:
        compute_advice(GRADED_SCORES, **options)

    assert [parameter.name for parameter in error.value.parameters] == list(options)
