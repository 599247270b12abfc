"""Other policies for spending a budget, replayed on known curves.

A `Policy` takes `utility` (run_count, fidelity_count), the fidelities as `fractions` of the last, `budgets`
in full trainings, and an `order` of the runs. It returns (budget_count, run_count): the number of fidelities
that each run is trained for.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import optuna

from imfas_core.halving import select_rung_indices
from imfas_core.tuning.race_state import COST_TOLERANCE
from imfas_core.utils.curves import Array, compute_nanmean
from imfas_study.tuner.simulation import suppress_optuna_logs

type Policy = Callable[[Array, Array, Array, Array], Array]

REDUCTION_FACTORS = (2, 3, 4)
FINISH_COUNTS = (0, 1, 2, 3, 5)
OPTUNA_STEP_COUNT = 1000  # Optuna needs integer steps, so a full training is reported as this many.
MIN_RESOURCE_FACTOR = 0.98  # Keeps rounding from pushing a rung past its fidelity.
TIE_BREAK_WEIGHT = 1e-6


def run_halving(
    utility: Array, fractions: Array, budgets: Array, order: Array, *, factor: int, first_index: int
) -> Array:
    """Run the largest successive-halving bracket that fits, from the fidelity at `first_index`."""
    rung_indices = first_index + select_rung_indices(fractions[first_index:], factor)
    rung_costs = np.diff(fractions[rung_indices], prepend=0)

    def compute_rung_sizes(run_count: int | np.integer) -> Array:
        sizes = np.ceil(run_count / factor ** np.arange(len(rung_indices))).astype(int)
        return sizes * (sizes > 1)  # A single survivor needs no further training.

    bracket_costs = [compute_rung_sizes(run_count) @ rung_costs for run_count in range(len(order) + 1)]
    reached_counts = np.zeros((len(budgets), len(utility)), int)
    for row, budget in zip(reached_counts, budgets, strict=True):
        survivors = order
        sizes = compute_rung_sizes(np.searchsorted(bracket_costs, budget + COST_TOLERANCE) - 1)
        for rung_index, size in zip(rung_indices, sizes, strict=True):
            survivors = survivors[:size]
            row[survivors] = rung_index + 1
            survivors = survivors[np.argsort(-utility[survivors, rung_index], kind="stable")]
    return reached_counts


def run_brief_then_finish(
    utility: Array, fractions: Array, budgets: Array, order: Array, *, brief_index: int, finish_count: int
) -> Array:
    """Train as many runs as the budget allows to `brief_index`, and finish the best `finish_count`."""
    reached_counts = np.zeros((len(budgets), len(utility)), int)
    brief_budgets = budgets + COST_TOLERANCE - finish_count * (1 - fractions[brief_index])
    for row, brief_budget in zip(reached_counts, brief_budgets, strict=True):
        started = order[: max(int(brief_budget / fractions[brief_index]), 0)]
        row[started] = brief_index + 1
        row[started[np.argsort(-utility[started, brief_index], kind="stable")[:finish_count]]] = len(
            fractions
        )
    return reached_counts


@suppress_optuna_logs()
def run_optuna_pruner(
    utility: Array,
    fractions: Array,
    budgets: Array,
    order: Array,
    *,
    use_hyperband: bool,
    factor: int,
    first_index: int,
) -> Array:
    """Try the runs in `order`, under Optuna's `HyperbandPruner` or `SuccessiveHalvingPruner`."""
    rounded_steps = (fractions * OPTUNA_STEP_COUNT).round().astype(int)
    steps = np.maximum(rounded_steps, np.arange(len(fractions)) + 1).tolist()
    min_resource = int(steps[first_index] * MIN_RESOURCE_FACTOR) or 1
    pruner = (
        optuna.pruners.HyperbandPruner(min_resource, steps[-1], factor)
        if use_hyperband
        else optuna.pruners.SuccessiveHalvingPruner(min_resource, factor)
    )
    # HyperbandPruner derives its brackets from the study's name.
    study = optuna.create_study(
        study_name=str(order), direction="maximize", pruner=pruner, sampler=optuna.samplers.RandomSampler(0)
    )
    reached_counts, spent = np.zeros((len(budgets), len(utility)), int), 0.0
    for run_index in order:
        trial = study.ask()
        for fidelity_index, cost in enumerate(np.diff(fractions, prepend=0)):
            spent += cost
            if spent > budgets.max() + COST_TOLERANCE:
                return reached_counts
            reached_counts[spent <= budgets + COST_TOLERANCE, run_index] = fidelity_index + 1
            trial.report(utility[run_index, fidelity_index], steps[fidelity_index])
            if trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, utility[run_index, -1])
    return reached_counts


def run_full_trainings(utility: Array, fractions: Array, budgets: Array, order: Array) -> Array:
    """Train the first runs of `order` to the end."""
    return len(fractions) * (order.argsort() + 1 <= budgets[:, None] + COST_TOLERANCE)


def build_greedy_portfolio(regret: Array) -> Array:
    """Return the algorithms in the order in which each most lowers the mean of the best regret so far.

    Args:
        regret: (dataset_count, algorithm_count). NaN is replaced by the algorithm's mean.
    """
    regret = np.where(np.isnan(regret), compute_nanmean(regret, 0, empty=1), regret)
    best_regret = np.ones(len(regret))
    order: list[int] = []
    for _ in range(regret.shape[1]):
        losses = np.minimum(best_regret[:, None], regret).mean(0) + TIE_BREAK_WEIGHT * regret.mean(0)
        losses[order] = np.inf
        order.append(int(losses.argmin()))
        best_regret = np.minimum(best_regret, regret[:, order[-1]])
    return np.array(order)


def list_policy_variants(fidelity_count: int) -> dict[str, list[Policy]]:
    """Return, for each baseline, the variants among which it is tuned."""
    early_indices = sorted({0, min(1, fidelity_count - 1), fidelity_count // 3})
    brackets = [
        {"factor": factor, "first_index": index}
        for factor, index in product(REDUCTION_FACTORS, early_indices)
    ]
    # Optuna's trials are slow to replay, so its pruners start at one of the first two fidelities.
    optuna_brackets = [bracket for bracket in brackets if bracket["first_index"] <= 1]
    return {
        "successive_halving": [partial(run_halving, **bracket) for bracket in brackets],
        "brief_then_finish": [
            partial(run_brief_then_finish, brief_index=index, finish_count=finish_count)
            for index, finish_count in product(early_indices, FINISH_COUNTS)
        ],
        "optuna_halving": [
            partial(run_optuna_pruner, use_hyperband=False, **bracket) for bracket in optuna_brackets
        ],
        "optuna_hyperband": [
            partial(run_optuna_pruner, use_hyperband=True, **bracket) for bracket in optuna_brackets
        ],
    }
