"""imfas_plus with histories that are whole, pruned, short, disjoint or large.

    python benchmarks/histories.py [calibration] [disjoint] [large]

All three take about five minutes on one core. The first two need the benchmark data in IMFAS_DATA.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import imfas_core as imfas
from imfas_study.fractions import EARLY_FRACTIONS, get_prefixes
from imfas_study.plus.calibration import compute_calibration_metrics, compute_outcomes
from imfas_study.plus.disjoint_histories import load_searches, sample_splits
from imfas_study.plus.ratios import compute_error_ratio
from imfas_study.plus.robustness import hide_best_runs, prune_by_halving

SMALL_REAL_TABLES = ("lcbench_raw_loss", "metalc")
FOLD_COUNT = 3
DISJOINT_COLLECTIONS = ("algoperf", "nmtlc", "lcbench")
DISJOINT_SPLIT_COUNT = 8
MAXRSS_PER_GB = 2**30 if sys.platform == "darwin" else 2**20


class HistorySize(NamedTuple):
    """The shape of a synthetic history."""

    dataset_count: int
    run_count: int
    epoch_count: int
    shares_algorithms: bool


LARGE_HISTORIES = (HistorySize(50, 500, 100, False), HistorySize(100, 2000, 20, True))


def print_calibration() -> None:
    """Print the calibration at 10, 20 and 50% of the fidelities, for histories of decreasing quality."""
    rng = np.random.default_rng(0)
    tables = []
    for name in SMALL_REAL_TABLES:
        for train, test in imfas.load_benchmark(f"tables/{name}").folds(FOLD_COUNT):
            datasets = rng.permutation(train.datasets)
            histories = {
                "whole": train,
                "15 datasets, pruned": prune_by_halving(train.select(datasets[:15])),
                "two datasets": train.select(datasets[:2]),
                "one dataset": train.select(datasets[:1]),
            }
            for label, history in histories.items():
                ranker = imfas.make_ranker("imfas_plus").fit(history)
                outcomes = compute_outcomes(ranker, test, get_prefixes(test, EARLY_FRACTIONS))
                tables.append(outcomes.assign(benchmark=name, history=label))
                if history is train:
                    outcomes = compute_outcomes(ranker, hide_best_runs(test), get_prefixes(test, ["50%"]))
                    tables.append(outcomes.assign(benchmark=name, history="whole; the best run is behind"))
    by_history = pd.concat(tables, ignore_index=True).groupby(["history", "benchmark"], sort=False)
    print(by_history.apply(compute_calibration_metrics).round(3).to_string())


def print_disjoint_error_ratios() -> None:
    """Print the error ratios against last value, for histories that share no run with the new searches."""
    methods = ("imfas_plus", "imfas_zero")
    ratios = {}
    for name in DISJOINT_COLLECTIONS:
        results = pd.concat(
            imfas.evaluate(imfas.make_ranker(method).fit(history), test, get_prefixes(test, EARLY_FRACTIONS))
            for history, test in sample_splits(load_searches(name), DISJOINT_SPLIT_COUNT)
            for method in (*methods, "last_value")
        )
        table = results.pivot_table("spearman", "prefix", "method")
        ratios[name] = {method: compute_error_ratio(table, method, ["last_value"]) for method in methods}
    table = pd.DataFrame(ratios)
    table["all"] = np.exp(np.log(table).mean(axis=1))
    print("Error ratio against last value:", table.round(3), sep="\n")


def generate_log(size: HistorySize) -> pd.DataFrame:
    """Return synthetic losses for the history's datasets, and for one more."""
    rng = np.random.default_rng(0)
    datasets, algorithms, steps = np.indices(
        (size.dataset_count + 1, size.run_count, size.epoch_count)
    ).reshape(3, -1)
    if not size.shares_algorithms:
        algorithms += datasets * size.run_count
    asymptotes, speeds = rng.random((2, algorithms.max() + 1))[:, algorithms]
    epochs = steps + 1
    losses = (
        asymptotes + np.exp(-(1 + 5 * speeds) * epochs / size.epoch_count) + rng.normal(0, 0.02, len(epochs))
    )
    return pd.DataFrame(
        {"dataset": datasets, "algorithm": algorithms, "epoch": epochs, "loss": losses.round(5)}
    )


def measure_advice(history_path: Path, running_path: Path, planned: int) -> tuple[float, float]:
    """Read, fit and advise. Return the process's CPU seconds, with imports, and its peak memory in GB."""
    history, running = (
        imfas.read_curves(path, metric="loss", direction="minimize", planned=planned)
        for path in (history_path, running_path)
    )
    imfas.advise(imfas.make_ranker("imfas_plus").fit(history), running)
    return time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MAXRSS_PER_GB


def print_large_history_costs() -> None:
    """Print the cost of advice from large CSV files, for a new search at a fifth of its plan."""
    for size in LARGE_HISTORIES:
        log = generate_log(size)
        is_past = log["dataset"] < size.dataset_count
        with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            history_path, running_path = Path(directory, "history.csv"), Path(directory, "running.csv")
            log[is_past].to_csv(history_path, index=False)
            log[~is_past & (log["epoch"] <= size.epoch_count // 5)].to_csv(running_path, index=False)
            seconds, peak_gb = pool.submit(
                measure_advice, history_path, running_path, size.epoch_count
            ).result()
        print(f"{size}: {seconds:.1f} CPU seconds, {peak_gb:.2f} GB")


MEASUREMENTS = {
    "calibration": print_calibration,
    "disjoint": print_disjoint_error_ratios,
    "large": print_large_history_costs,
}

if __name__ == "__main__":
    for measurement in sys.argv[1:] or MEASUREMENTS:
        MEASUREMENTS[measurement]()
