import numpy as np
import pytest
from numpy.testing import assert_allclose

from imfas_core import Race, make_ranker
from imfas_core.utils.regret import compute_normalized_regret
from imfas_study.race.baselines import build_greedy_portfolio, run_halving
from imfas_study.race.instances import sample_instances
from imfas_study.race.replay import replay_policies, replay_races
from imfas_study.race.summary import RATIO, compute_regret_ratios
from tests.support.synthetic import make_synthetic_curves


def test_halving_baseline_equals_the_bracket_of_the_ranker():
    curves = make_synthetic_curves(1, 50, 10)
    bracket = make_ranker("successive_halving").fit(curves).bracket(curves)

    [reached_counts] = run_halving(
        curves.utility[0], curves.fidelities, np.array([50]), np.arange(50), factor=2, first_index=0
    )

    assert_allclose(reached_counts / 10, bracket.groupby("algorithm")["fidelity"].max())


def test_greedy_portfolio_adds_the_complementary_algorithm_second():
    final_utilities = np.array([[1, 0.9, 0], [1, 0.9, 0], [0, 0, 1]])

    assert build_greedy_portfolio(compute_normalized_regret(final_utilities)).tolist() == [0, 2, 1]


def test_instances_exclude_runs_with_gaps():
    curves = make_synthetic_curves(6, 12, 6, gaps=0.05)
    for instance in sample_instances(curves):
        table = curves.select(instance.dataset).to_long().pivot(index="algorithm", columns="fidelity")
        final_scores = table["accuracy"].dropna()[1.0]

        assert instance.candidates == final_scores.index.tolist()
        assert len(final_scores) < 12
        assert_allclose(instance.regret, (final_scores.max() - final_scores) / np.ptp(final_scores))


def test_races_that_share_their_start_equal_separate_races():
    history, held_out = make_synthetic_curves(40, 12, 6).split()
    curves, forecaster = held_out.select(held_out.datasets[0]), make_ranker("joint_gaussian").fit(history)
    [instance], budgets = sample_instances(curves), np.array([2.5, 1.5])
    scores = curves.to_long().set_index(["algorithm", "fidelity"])["accuracy"]

    for budget, outcome in zip(budgets, replay_races(forecaster, curves, instance, budgets), strict=True):
        race = Race(forecaster, budget, curves=curves.truncate(0))
        while job := race.ask():
            race.tell(job, scores[job.algorithm].asof(job.fidelity))

        assert outcome.reached_counts.tolist() == np.isfinite(race.curves.run_scores).sum(1).tolist()
        assert outcome.p_best == pytest.approx(race.ranking()["p_best"][0])


@pytest.mark.slow
def test_every_policy_is_replayed_within_its_budget():
    curves = make_synthetic_curves(40, 20, 6, gaps=0.02)

    rows = replay_policies(curves, (0.1, 0.3), tuning_instance_count=2, max_instance_count=3)

    assert len(rows) == 6 * 2 * 3
    assert (rows["cost"] / (rows["share"] * rows["trained"].map(len))).between(0.5, 1 + 1e-9).all()
    ratios = compute_regret_ratios(rows.assign(benchmark="synthetic"))[RATIO]
    mean_regrets = rows.groupby("policy")["regret"].mean()
    expected = mean_regrets["race"] / mean_regrets["successive_halving"]
    assert ratios["other curves", "successive_halving"] == pytest.approx(expected)
    assert expected < 1
