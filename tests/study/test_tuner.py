"""The protocols that measure pruners and tuners."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from optuna.distributions import FloatDistribution

from imfas_study.pruner.recorded import score_pruner
from imfas_study.pruner.summary import bootstrap_comparisons
from imfas_study.tuner.simulation import simulate_search, tabulate_trials
from imfas_study.tuner.speedup import compute_regret_curve, compute_speedups
from imfas_study.tuner.suites import TableTask

FINAL_LOSSES = np.array([5.0, 4, 3, 2, 1])
TABLE_TASK = TableTask(
    name="line",
    space={"x": FloatDistribution(0, 1)},
    direction="minimize",
    step_count=4,
    points=np.linspace(0, 1, 5)[:, None],
    curves=FINAL_LOSSES[:, None] + [3, 2, 1, 0],
)


class AlternatingTuner:
    """Always asks for x = 0.1, and stops every second trial at its first step."""

    def start_trial(self, trial_index):
        return {"x": 0.1}

    def report_score(self, trial_index, step, score):
        return trial_index % 2 == 0


def test_table_answers_with_nearest_unused_configuration():
    start_run = TABLE_TASK.create_run_starter(seed=0)

    assert [start_run({"x": 0.7})[-1] for _ in range(6)] == [2, 3, 1, 4, 5, 2]


@pytest.mark.parametrize("worker_count", [1, 4])
def test_regret_counts_only_runs_that_finished_within_budget(worker_count):
    trials = tabulate_trials(simulate_search(AlternatingTuner(), TABLE_TASK, 2.5, 0, worker_count), 4)

    curve = compute_regret_curve(TABLE_TASK, trials, [1, 2.4, 2.5])

    assert trials["cost"][:4].tolist() == [0.25, 1.25, 1.5, 2.5]
    assert curve["regret"].tolist() == [1, 1, 0.5]


def test_speedup_is_geometric_mean_against_best_baseline():
    studies = pd.DataFrame({"suite": ["a", "a", "b", "b"], "study": [0, 1, 0, 1]})
    curves = [
        (name, budget, max(1 - budget / end, 0.1))
        for name, end in [("fast", 50), ("slow", 99)]
        for budget in range(61)
    ]
    baselines = studies.merge(pd.DataFrame(curves, columns=["tuner", "budget", "regret"]), "cross")
    regrets = studies.merge(pd.DataFrame({"budget": [10, 20], "regret": [0.69, 0.2]}), "cross")
    regrets.loc[(regrets["suite"] == "b") & (regrets["budget"] == 20), "regret"] = 0.05

    speedups = compute_speedups(regrets, baselines)

    assert speedups.loc["a", ["speedup", "low", "high"]].tolist() == pytest.approx([(1.55 * 2) ** 0.5] * 3)
    assert speedups["is_lower_bound"].to_dict() == {"a": False, "b": True, "all": False}


def test_replay_is_charged_for_steps_that_it_trains(synthetic_curves):
    scores = np.array([0.5, 0.9, 0.1, 0.2, 0.3, 0.4, 0.45, 0.35])[:, None].repeat(6, axis=1)
    scores[1, 0] = 0  # The best run starts worst.
    search = replace(synthetic_curves.select(synthetic_curves.datasets[:1]), scores=scores[None])

    [row] = score_pruner([search], "optuna_halving").to_dict("records")

    assert row["regret"] == pytest.approx((0.9 - 0.5) / (0.9 - 0.375))
    assert row["lost"]
    assert row["cost"] == (6 + 7) / 48  # The first trial finishes, and the others stop at step 1.


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("regret_scale", "expected_ratio"), [(1, 0.07 / 0.175), (0, np.nan)])
def test_frontier_skips_dominated_baselines_and_ratio_to_zero_is_nan(regret_scale, expected_ratio):
    scores = pd.DataFrame(
        {
            "pruner": ["optuna_halving", "optuna_median", "optuna_hyperband", "pruner"],
            "cost": [0.2, 0.4, 0.6, 0.3],
            "regret": regret_scale * np.array([0.2, 0.3, 0.1, 0.07]),
        }
    )

    comparisons = bootstrap_comparisons(scores.assign(lost=0, collection="a", draw=0))

    assert comparisons.loc["cost_vs_median"].tolist() == pytest.approx([0.75] * 3)
    assert comparisons.loc["regret_vs_frontier"].tolist() == pytest.approx([expected_ratio] * 3, nan_ok=True)
