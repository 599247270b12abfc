"""The race against its baselines, at equal cost, on curves that are already known."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cache
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from imfas_core.forecasting.joint_gaussian.forecaster import JointGaussian
from imfas_core.metadataset import MetaDataset
from imfas_core.methods import make_ranker
from imfas_core.ranker import Ranker
from imfas_core.tuning.race import Race
from imfas_core.utils.curves import Array, find_latest_index
from imfas_core.utils.regret import compute_normalized_regret
from imfas_study.race.baselines import (
    Policy,
    build_greedy_portfolio,
    list_policy_variants,
    run_full_trainings,
)
from imfas_study.race.instances import ReplayInstance, get_regret_reference, sample_instances

RACE, RACE_WITHOUT_HISTORY = "race", "race_no_history"


class Outcome(NamedTuple):
    """The result of one policy, on one instance and budget.

    Attributes:
        reached_counts: (run_count,) the number of fidelities that each candidate was trained for.
        pick_index: The candidate that the policy picks.
        p_best: The probability that the policy gives its pick, if it gives one.
    """

    reached_counts: Array
    pick_index: int
    p_best: float = nan


def replay_races(
    ranker: Ranker, curves: MetaDataset, instance: ReplayInstance, budgets: Array
) -> list[Outcome]:
    """Return the outcome of a race for each of `budgets`, in full trainings."""
    # The order is random, because a race with no history starts with its first candidates.
    full_curves = curves.select(instance.dataset, [instance.candidates[index] for index in instance.order])

    def run_jobs(race: Race, max_spent: float = inf) -> None:
        while race.spent <= max_spent and (job := race.ask()):
            fidelity_index = np.abs(curves.fidelities - job.fidelity).argmin()
            race.tell(
                job, full_curves.run_scores[full_curves.algorithms.index(job.algorithm), fidelity_index]
            )

    shared_race = Race(
        ranker, budgets.max(), curves=full_curves.truncate(0), candidates=full_curves.algorithms
    )
    outcomes = {}
    for budget in np.sort(budgets):
        # With a history, the budget changes no job while a full training is left, so races share their start.
        if ranker.fitted:
            run_jobs(shared_race, max_spent=budget - 1)
        race = deepcopy(shared_race, {id(ranker): ranker})
        race.budget = budget
        run_jobs(race)
        scores = race.curves.select(algorithms=instance.candidates).regrid(curves.fidelities).run_scores
        ranking = race.ranking().set_index("algorithm")
        pick = ranking.index[0] if ranker.fitted or race.best is None else race.best.algorithm
        reached_counts = find_latest_index(~np.isnan(scores))[:, -1] + 1
        outcomes[budget] = Outcome(reached_counts, instance.candidates.index(pick), ranking["p_best"][pick])
    return [outcomes[budget] for budget in budgets]


def replay_policies(
    curves: MetaDataset,
    budget_fractions: Sequence[float] = (0.05, 0.1, 0.2),
    *,
    is_search: bool = False,
    folds: int | None = None,
    seed: int = 0,
    max_instance_count: int | None = None,
    tuning_instance_count: int | None = None,
) -> pd.DataFrame:
    """Replay the race and every baseline on held-out datasets.

    For each budget, a baseline takes the variant with the least regret on the training datasets. Its pick is
    the best latest score.

    Args:
        curves: The benchmark.
        budget_fractions: The budgets, as fractions of the cost of finishing every candidate.
        is_search: Whether the datasets are hyperparameter searches. The race then also runs with no history,
            at the middle budget.
        folds: The number of folds over datasets. None holds out one fifth.
        seed: The seed of the folds, subsets and orders.
        max_instance_count: The limit on held-out instances per fold.
        tuning_instance_count: The limit on training instances that select a baseline's variant.

    Returns:
        A row per instance, policy and budget (`share`). `trained` lists the fraction of a full training that
        each candidate got, best candidate first, and `pick` is an index into that list.
    """
    replayer = _Replayer(curves, np.array(budget_fractions), is_search)
    instances = sample_instances(curves, seed, is_search)
    instances = [instances[index] for index in np.random.default_rng(seed).permutation(len(instances))]
    rows = []
    for history, held_out in curves.folds(folds, seed) if folds else [curves.split(seed)]:
        training_instances = [instance for instance in instances if instance.dataset in history.datasets]
        test_instances = [instance for instance in instances if instance.dataset in held_out.datasets]
        variants = replayer.tune_baselines(training_instances[:tuning_instance_count])
        forecaster = JointGaussian().fit(history)
        for instance in test_instances[:max_instance_count]:
            labels = {"dataset": instance.dataset, "instance": instances.index(instance)}
            rows += [labels | row for row in replayer.replay_instance(instance, variants, forecaster)]
    kind = "real searches" if is_search else "real tables" if is_real(curves) else "other curves"
    return pd.DataFrame(rows).assign(kind=kind)


def is_real(curves: MetaDataset) -> bool:
    """Return whether the curves were measured, and do not come from a surrogate."""
    return curves.source.startswith("real")


class _Replayer:
    """Runs policies on the instances of one benchmark."""

    def __init__(self, curves: MetaDataset, budget_fractions: Array, is_search: bool) -> None:
        self._curves, self._budget_fractions, self._is_search = curves, budget_fractions, is_search
        self._fractions = curves.fidelities / curves.fidelities[-1]
        self._variants = list_policy_variants(len(self._fractions))
        self._run_variant = cache(lambda policy, instance: self._run_policy(policy, instance, instance.order))

    def tune_baselines(self, instances: list[ReplayInstance]) -> dict[str, list[Policy]]:
        """Return each baseline's variant with the least mean regret on `instances`, for each budget."""
        best_variants = {}
        for name, variants in self._variants.items():
            regrets = [
                [self._compute_regrets(policy, instance) for instance in instances] for policy in variants
            ]
            best_variants[name] = [variants[index] for index in np.mean(regrets, axis=1).argmin(0)]
        return best_variants

    def replay_instance(
        self, instance: ReplayInstance, variants: dict[str, list[Policy]], forecaster: JointGaussian
    ) -> Iterator[dict[str, Any]]:
        """Yield a row per policy and budget."""
        budgets = self._budget_fractions * len(instance.candidates)
        outcomes = {
            name: [self._run_variant(policy, instance)[index] for index, policy in enumerate(policies)]
            for name, policies in variants.items()
        }
        past_utilities = forecaster.history.select(algorithms=instance.candidates).final_utilities
        past_regret = compute_normalized_regret(past_utilities, get_regret_reference(self._is_search))
        portfolio = build_greedy_portfolio(past_regret)
        outcomes["greedy_portfolio"] = self._run_policy(run_full_trainings, instance, portfolio)
        outcomes[RACE] = replay_races(forecaster, self._curves, instance, budgets)
        for name, policy_outcomes in outcomes.items():
            for budget_index, outcome in enumerate(policy_outcomes):
                yield self._build_row(instance, name, budget_index, outcome)
        if self._is_search:
            budget_index = len(budgets) // 2
            [outcome] = replay_races(
                make_ranker("imfas_zero"), self._curves, instance, budgets[[budget_index]]
            )
            yield self._build_row(instance, RACE_WITHOUT_HISTORY, budget_index, outcome)

    def _compute_regrets(self, policy: Policy, instance: ReplayInstance) -> list[float]:
        return [instance.regret[outcome.pick_index] for outcome in self._run_variant(policy, instance)]

    def _run_policy(self, policy: Policy, instance: ReplayInstance, order: Array) -> list[Outcome]:
        """Return an outcome per budget. The pick is the best latest score, or else the first untried run."""
        reached_counts = policy(instance.utility, self._fractions, self._budget_fractions * len(order), order)
        latest_utility = instance.utility[np.arange(len(order)), reached_counts - 1]
        latest_utility = np.where(reached_counts > 0, latest_utility, np.finfo(float).min)
        pick_indices = order[latest_utility[:, order].argmax(1)]
        return list(map(Outcome, reached_counts, pick_indices, strict=True))

    def _build_row(
        self, instance: ReplayInstance, policy: str, budget_index: int, outcome: Outcome
    ) -> dict[str, Any]:
        trained_fractions = np.append(0, self._fractions)[outcome.reached_counts]
        final_order = np.argsort(-instance.utility[:, -1], kind="stable")
        return {
            "policy": policy,
            "share": self._budget_fractions[budget_index],
            "cost": trained_fractions.sum(),
            "regret": instance.regret[outcome.pick_index],
            "p_best": outcome.p_best,
            "pick": final_order.argsort()[outcome.pick_index],
            "trained": trained_fractions[final_order].tolist(),
        }
