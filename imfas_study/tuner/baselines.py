"""The results of Optuna's own tuners on the suites. They are computed once per Optuna version."""

import optuna
import pandas as pd

from imfas_core.files import write_atomically
from imfas_study.tuner.optuna_searches import run_optuna_search
from imfas_study.tuner.simulation import tabulate_trials
from imfas_study.tuner.suites import get_results_directory, get_task

# Baselines run further than the compared tuners, so that they can reach those tuners' regret.
SEQUENTIAL_BASELINE_BUDGET, PARALLEL_BASELINE_BUDGET = 60, 40


def get_baseline_budget(worker_count: int) -> int:
    """Return the budget of the baselines, in full trainings."""
    return SEQUENTIAL_BASELINE_BUDGET if worker_count == 1 else PARALLEL_BASELINE_BUDGET


def load_baseline_trials(tuner: str, suite: str, study_index: int, worker_count: int) -> pd.DataFrame:
    """Return the `tabulate_trials` table of one baseline search. It is computed if it is not on disk."""
    directory = get_results_directory() / f"optuna-{optuna.__version__}"
    path = directory / f"{tuner}-{suite}-{worker_count}-{study_index}.parquet"
    if not path.exists():
        task = get_task(suite, study_index)
        trials = run_optuna_search(tuner, task, get_baseline_budget(worker_count), study_index, worker_count)
        with write_atomically(path) as temporary_path:
            tabulate_trials(trials, task.step_count).to_parquet(temporary_path)
    return pd.read_parquet(path)
