"""Regret against budget, and the speed-up over the best of Optuna's tuners."""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
import pandas as pd

from imfas_core.utils.curves import Array
from imfas_core.utils.regret import compute_regret
from imfas_study.tuner.baselines import get_baseline_budget, load_baseline_trials
from imfas_study.tuner.external_tuners import EXTERNAL_TUNERS
from imfas_study.tuner.optuna_searches import OPTUNA_BASELINES, run_optuna_search
from imfas_study.tuner.simulation import simulate_search, tabulate_trials
from imfas_study.tuner.suites import Task, get_task

BUDGETS = (10, 20)
STUDY_KEY = ["suite", "study"]
ALL_SUITES = "all"
RESAMPLE_COUNT = 1000
INTERVAL_QUANTILES = (0.025, 0.975)


def compute_task_regret(task: Task, scores: Array | float) -> Array:
    """Return the regret of finished runs' scores: 0 at the task's best, and 1 at its median or for NaN."""
    sign = 1 if task.direction == "maximize" else -1
    utilities, reference_utilities = (
        np.where(np.isfinite(values), sign * values, -np.inf) for values in (scores, task.reference_scores)
    )
    worst_finite = reference_utilities[np.isfinite(reference_utilities)].min()
    median = max(np.median(reference_utilities), worst_finite)
    return compute_regret(utilities, best=reference_utilities.max(), reference=median)


def compute_regret_curve(task: Task, trials: pd.DataFrame, budgets: Iterable[float]) -> pd.DataFrame:
    """Return the columns `budget` and `regret`, given each trial's cumulative `cost` and final `score`."""
    budgets = np.array(list(budgets))
    regrets = np.minimum.accumulate(np.append(1, compute_task_regret(task, trials["score"].to_numpy())))
    trial_counts = trials["cost"].to_numpy().searchsorted(budgets, "right")
    return pd.DataFrame({"budget": budgets, "regret": regrets[trial_counts]})


def measure_study(tuner: str, suite: str, study_index: int, worker_count: int) -> pd.DataFrame:
    """Return the `regret` at each `budget` of `BUDGETS`, for an Optuna setup or an external tuner."""
    task, budget = get_task(suite, study_index), max(BUDGETS)
    if tuner in EXTERNAL_TUNERS:
        external_tuner = EXTERNAL_TUNERS[tuner](task, study_index)
        trials = simulate_search(external_tuner, task, budget, study_index, worker_count)
    else:
        trials = run_optuna_search(tuner, task, budget, study_index, worker_count)
    return compute_regret_curve(task, tabulate_trials(trials, task.step_count), BUDGETS)


def load_baseline_regrets(studies: pd.DataFrame, worker_count: int = 1) -> pd.DataFrame:
    """Return the regret of `OPTUNA_BASELINES` at every whole budget.

    Args:
        studies: Any table with the columns `suite` and `study`.
        worker_count: The number of simulated workers.

    Returns:
        The columns `suite`, `study`, `tuner`, `budget` and `regret`.
    """
    budgets = range(get_baseline_budget(worker_count) + 1)
    tables = []
    for (suite, study), tuner in product(studies[STUDY_KEY].drop_duplicates().to_numpy(), OPTUNA_BASELINES):
        trials = load_baseline_trials(tuner, suite, study, worker_count)
        curve = compute_regret_curve(get_task(suite, study), trials, budgets)
        tables.append(curve.assign(suite=suite, study=study, tuner=tuner))
    return pd.concat(tables, ignore_index=True)


def compute_speedups(
    regrets: pd.DataFrame, baseline_regrets: pd.DataFrame, budgets: Sequence[float] = BUDGETS
) -> pd.DataFrame:
    """Return one tuner's speed-up over the best baseline, with a row per suite and one for all suites.

    The speed-up at a budget is the budget at which the least of the baselines' mean regrets reaches the
    tuner's mean regret, divided by that budget. The result is the geometric mean over `budgets`.

    Args:
        regrets: The tuner's results, with the columns `suite`, `study`, `budget` and `regret`.
        baseline_regrets: The same columns and `tuner`, for at least the same studies, at increasing budgets.
        budgets: The budgets at which the tuner is compared.

    Returns:
        The columns `studies`, `regret_<budget>`, `speedup`, the 95% bootstrap interval `low` and `high`, and
        `is_lower_bound`, which is true if the baselines never reached one of the tuner's regrets.
    """
    tuner_table = regrets.pivot(index=STUDY_KEY, columns="budget", values="regret")[list(budgets)]
    baseline_table = baseline_regrets.pivot(index=STUDY_KEY, columns=["tuner", "budget"], values="regret")
    baseline_table = baseline_table.sort_index(axis=1).loc[tuner_table.index]
    baseline_budgets = np.sort(baseline_regrets["budget"].unique())
    suites = tuner_table.index.get_level_values("suite").to_numpy()
    study_counts = _resample_studies(suites)

    rows = {}
    for suite in [*dict.fromkeys(regrets["suite"]), ALL_SUITES]:
        weights = study_counts * ((suites == suite) | (suite == ALL_SUITES))
        weights = weights / weights.sum(axis=1, keepdims=True)
        mean_regrets = weights @ tuner_table.to_numpy()
        baseline_means = weights @ baseline_table.to_numpy()
        frontiers = baseline_means.reshape(len(weights), -1, len(baseline_budgets)).min(axis=1)
        matching_budgets = np.array(
            [
                [find_matching_budget(baseline_budgets, frontier, regret) for regret in resampled_regrets]
                for frontier, resampled_regrets in zip(frontiers, mean_regrets, strict=True)
            ]
        )
        speedups = (matching_budgets / budgets).prod(axis=1) ** (1 / len(budgets))
        low, high = np.quantile(speedups[1:], INTERVAL_QUANTILES)
        rows[suite] = {
            "studies": np.count_nonzero(weights[0]),
            **{f"regret_{budget:g}": regret for budget, regret in zip(budgets, mean_regrets[0], strict=True)},
            "speedup": speedups[0],
            "low": low,
            "high": high,
            "is_lower_bound": bool(mean_regrets[0].min() < frontiers[0, -1]),
        }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("suite")


def find_matching_budget(budgets: Array, regrets: Array, target_regret: float) -> float:
    """Return the first budget, interpolated, at which `regrets` reach `target_regret`, or the last budget."""
    reached_indices = np.flatnonzero(regrets <= target_regret)
    if not len(reached_indices):
        return budgets[-1]
    segment = [reached_indices[0], max(reached_indices[0] - 1, 0)]
    return float(np.interp(target_regret, regrets[segment], budgets[segment]))


def _resample_studies(suites: Array) -> Array:
    """Return (1 + RESAMPLE_COUNT, study_count) bootstrap counts within suites. Row 0 is the sample itself."""
    rng = np.random.default_rng(0)
    counts = np.ones((1 + RESAMPLE_COUNT, len(suites)))
    for suite in dict.fromkeys(suites):
        study_count = np.count_nonzero(suites == suite)
        probabilities = np.full(study_count, 1 / study_count)
        counts[1:, suites == suite] = rng.multinomial(study_count, probabilities, RESAMPLE_COUNT)
    return counts
