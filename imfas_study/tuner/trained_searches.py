"""Tuners compared on really trained models, with their own CPU time counted."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from imfas_core.evaluation import compute_mean_interval
from imfas_core.sweep import Experiment, run_experiments
from imfas_core.utils.errors import validate_minimum
from imfas_core.utils.regret import compute_regret
from imfas_study.tuner.optuna_searches import OPTUNA_BASELINES, SAMPLER_WITH_PRUNER, run_optuna_search
from imfas_study.tuner.race_searches import run_space_race
from imfas_study.tuner.speedup import find_matching_budget
from imfas_study.tuner.trained_tasks import STEP_COUNT, get_trained_task

RACE = "race"
IMFAS_TUNERS = (SAMPLER_WITH_PRUNER, RACE)
BASELINE_BUDGET_FACTOR = 2
MIN_BUDGET = 3
SEARCH_KEY = ["task", "seed"]
JOB_COLUMNS = ["run", "start", "fidelity", "score", "training_seconds", "tuner_seconds"]


def run_trained_search(tuner: str, task_name: str, budget: int, seed: int) -> pd.DataFrame:
    """Return a row per job, in order. A job trains the run `run` from step `start` to step `fidelity`.

    Further columns are its last `score`, its CPU seconds `training_seconds` and `tuner_seconds`, and the
    cumulative `cost` in full trainings. An Optuna trial is a single job.
    """
    task = get_trained_task(task_name)
    if tuner == RACE:
        jobs = run_space_race(task, budget, seed)[JOB_COLUMNS]
    else:
        rows = [
            (run, 0, len(trial.scores), trial.scores[-1], trial.training_seconds, trial.tuner_seconds)
            for run, trial in enumerate(run_optuna_search(tuner, task, budget, seed))
        ]
        jobs = pd.DataFrame(rows, columns=JOB_COLUMNS)
    return jobs.assign(cost=(jobs["fidelity"] - jobs["start"]).cumsum() / task.step_count)


def run_trained_searches(
    task_names: Sequence[str], budget: int, seed_count: int, workers: int | None = None
) -> pd.DataFrame:
    """Return the jobs of every `tuner`, `task` and `seed`. Baselines get a larger budget, to catch up."""
    validate_minimum(MIN_BUDGET, tuner_budget=budget)
    validate_minimum(1, tuner_seeds=seed_count)
    budgets = dict.fromkeys(OPTUNA_BASELINES, BASELINE_BUDGET_FACTOR * budget) | dict.fromkeys(
        IMFAS_TUNERS, budget
    )
    experiments = [
        Experiment(
            {"tuner": tuner, "task": task.name, "seed": seed},
            run_trained_search,
            (tuner, task.name, budgets[tuner], seed),
        )
        for task, seed, tuner in product(
            map(get_trained_task, dict.fromkeys(task_names)), range(seed_count), budgets
        )
    ]
    return run_experiments(experiments, workers=workers)


def compute_regret_curves(jobs: pd.DataFrame, budget: int) -> pd.DataFrame:
    """Return the `regret` of each `tuner`, `task` and `seed` at each whole `budget`.

    Regret is 0 at the least loss that any search found on the task, and 1 at the median loss of random
    configurations.
    """
    jobs = jobs.assign(utility=-jobs["score"].where(jobs["fidelity"] == STEP_COUNT).fillna(np.inf))
    best_utilities = jobs.groupby("task")["utility"].max()
    tables = []
    for (tuner, task_name, seed), search in jobs.groupby(["tuner", *SEARCH_KEY], sort=False):
        reference_losses = get_trained_task(task_name).reference_scores
        median_utility = -np.median(np.where(np.isfinite(reference_losses), reference_losses, np.inf))
        budgets = np.arange(1 + budget * (1 if tuner in IMFAS_TUNERS else BASELINE_BUDGET_FACTOR))
        best_so_far = np.maximum.accumulate(np.append(-np.inf, search["utility"]))
        utilities = best_so_far[search["cost"].searchsorted(budgets, "right")]
        best_utility = max(best_utilities[task_name], median_utility)
        regrets = compute_regret(utilities, best=best_utility, reference=median_utility)
        tables.append(
            pd.DataFrame(
                {"tuner": tuner, "task": task_name, "seed": seed, "budget": budgets, "regret": regrets}
            )
        )
    return pd.concat(tables, ignore_index=True)


def summarize_searches(jobs: pd.DataFrame, regrets: pd.DataFrame, budget: int) -> pd.DataFrame:
    """Return a row per tuner, with the best baseline at `budget` first.

    Returns:
        The mean `regret` at `budget`; its `gain` over the best baseline, with the paired 95% interval `low`
        to `high`; the `speedup` in steps, at most `BASELINE_BUDGET_FACTOR`; the tuner's own CPU time as
        `overhead_seconds` per full training; and `cpu_speedup`, which counts that time too.
    """
    final_regrets = regrets[regrets["budget"] == budget].pivot(
        index=SEARCH_KEY, columns="tuner", values="regret"
    )
    best_baseline = final_regrets[list(OPTUNA_BASELINES)].mean().idxmin()
    gains = final_regrets.rsub(final_regrets[best_baseline], axis=0).apply(compute_mean_interval).T
    frontier = regrets.pivot_table("regret", "budget", "tuner")[list(OPTUNA_BASELINES)].min(axis=1)
    matching_budgets = final_regrets.mean().map(
        lambda regret: find_matching_budget(frontier.index.to_numpy(), frontier.to_numpy(), regret)
    )

    totals = (
        jobs.assign(trainings=(jobs["fidelity"] - jobs["start"]) / STEP_COUNT)
        .groupby("tuner")
        .sum(numeric_only=True)
    )
    seconds_per_training = (totals["training_seconds"] + totals["tuner_seconds"]) / totals["trainings"]
    speedups = matching_budgets[list(IMFAS_TUNERS)] / budget
    summary = pd.DataFrame(
        {
            "regret": final_regrets.mean(),
            "gain": gains["mean"],
            "low": gains["low"],
            "high": gains["high"],
            "speedup": speedups,
            "training_seconds": totals["training_seconds"] / totals["trainings"],
            "overhead_seconds": totals["tuner_seconds"] / totals["trainings"],
            "cpu_speedup": speedups * seconds_per_training[best_baseline] / seconds_per_training,
        }
    )
    return summary.loc[list(dict.fromkeys([best_baseline, *OPTUNA_BASELINES, *IMFAS_TUNERS]))].rename_axis(
        "tuner"
    )
