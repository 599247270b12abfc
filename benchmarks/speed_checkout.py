"""The time of `rank` in this checkout against another one.

Each checkout runs this file as a worker process, so it may use only what both have: the documented interface.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from speed_rows import Row, make_ratio_row, measure_seconds
from speed_search import generate_searches

import imfas_core as imfas

RUN_COUNT = 40
HISTORY_SEARCH_COUNT = 96
ROUND_COUNT = 101
MAX_RATIOS = {"imfas_zero": 1.0, "imfas_plus": 0.6}


def measure_against_checkout(checkout: Path) -> Iterator[Row]:
    """Yield a row per method. The two workers alternate, and only one computes at a time."""
    commit = subprocess.run(
        ["git", "rev-parse", "--short", "HEAD"], cwd=checkout, capture_output=True, text=True
    )
    label = commit.stdout.strip() or checkout.resolve().name
    with start_worker(Path(__file__).parents[1]) as worker, start_worker(checkout) as baseline_worker:
        for method, max_ratio in MAX_RATIOS.items():
            rounds = [
                (measure_in_worker(worker, method), measure_in_worker(baseline_worker, method))
                for _ in range(ROUND_COUNT)
            ]
            seconds, baseline_seconds = map(median, zip(*rounds, strict=True))
            description = f"`rank` of `{method}`, {RUN_COUNT} runs, against {label}"
            yield make_ratio_row(description, seconds, baseline_seconds, max_ratio)


def start_worker(checkout: Path) -> subprocess.Popen[str]:
    """Start `serve_measurements` with the `imfas_core` of `checkout`. It exits when its stdin is closed."""
    return subprocess.Popen(
        [sys.executable, __file__],
        env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def measure_in_worker(worker: subprocess.Popen[str], method: str) -> float:
    """Return the CPU seconds of one call of `rank` in `worker`."""
    print(method, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def serve_measurements() -> None:
    """For each method's name on stdin, rank a new search, and print the CPU seconds that it took."""
    rankers = {"imfas_zero": imfas.make_ranker("imfas_zero")}
    for seed, line in enumerate(sys.stdin, 1):
        method = line.strip()
        if method not in rankers:
            history = generate_searches(RUN_COUNT, epoch_count=20, search_count=HISTORY_SEARCH_COUNT)
            rankers[method] = imfas.make_ranker(method, steps=10).fit(history)
        search = generate_searches(RUN_COUNT, seed=seed)
        print(measure_seconds(partial(rankers[method].rank, search)), flush=True)


if __name__ == "__main__":
    serve_measurements()
