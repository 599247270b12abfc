"""Measure one tuner's speed-up on the suites of whole searches. docs/tuner.md gives the protocol."""

import argparse
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import pandas as pd

from imfas_core.files import write_csv
from imfas_core.sweep import Experiment, run_experiments
from imfas_study.tuner.external_tuners import EXTERNAL_TUNERS
from imfas_study.tuner.optuna_searches import OPTUNA_SETUPS, SAMPLER_WITH_PRUNER
from imfas_study.tuner.speedup import compute_speedups, load_baseline_regrets, measure_study
from imfas_study.tuner.suites import SUITES


def measure_regrets(
    tuner: str, study_indices: Iterable[int], worker_count: int, process_count: int
) -> pd.DataFrame:
    """Return the rows of `measure_study` for each `suite` and `study`. Finished studies are cached."""
    experiments = [
        Experiment({"suite": suite, "study": study}, measure_study, (tuner, suite, study, worker_count))
        for study, suite in product(study_indices, SUITES)
    ]
    return run_experiments(experiments, workers=process_count)


def main() -> None:
    """Print the speed-ups for the command line's tuner and numbers of workers and studies."""
    parser = argparse.ArgumentParser(prog="python -m imfas_study.tuner", description=__doc__)
    parser.add_argument("--tuner", choices=[*OPTUNA_SETUPS, *EXTERNAL_TUNERS], default=SAMPLER_WITH_PRUNER)
    parser.add_argument("--workers", type=int, default=1, help="the number of simulated workers")
    parser.add_argument("--studies", type=int, default=40, help="the number of studies per suite")
    parser.add_argument("--processes", type=int, default=1, help="the number of real processes")
    parser.add_argument("--csv", type=Path, help="a file for the table of speed-ups")
    arguments = parser.parse_args()
    regrets = measure_regrets(
        arguments.tuner, range(arguments.studies), arguments.workers, arguments.processes
    )
    speedups = compute_speedups(regrets, load_baseline_regrets(regrets, arguments.workers)).round(3)
    if arguments.csv:
        write_csv(speedups, arguments.csv)
    print(speedups.to_string())


if __name__ == "__main__":
    main()
