"""Growth of time and memory with ten times the datasets, algorithms or fidelities, on synthetic curves."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd
import psutil
from speed_rows import MAX_GROWTH, Row, format_seconds

import imfas_core as imfas
from tests.support.synthetic import make_synthetic_curves

type Shape = tuple[int, int, int]

BASE_SHAPE = (120, 50, 10)
TENFOLD_SHAPES = [(1200, 50, 10), (120, 500, 10), (120, 50, 100)]
WARM_UP_SHAPE = (12, 8, 4)
MAX_SAVED_SCORE_COUNT = 1_000_000  # larger curves are only read, so they are written only as CSV
MAX_PEAK_GIGABYTES = 4
MIN_GIGABYTES = 0.02  # smaller increases depend on the allocator more than on the task
MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024

FIT_OPTIONS = {"imfas": {"epochs": 3}, "imfas_plus": {"steps": 10}}
# A task is an action and, for most, a method. A method's fit must precede its other tasks.
TASK_DESCRIPTIONS = {
    "read_curves": "`read_curves`, a long CSV",
    "fit imfas": f"fit of `imfas`, {FIT_OPTIONS['imfas']['epochs']} epochs",
    "fit imfas_plus": f"fit of `imfas_plus`, {FIT_OPTIONS['imfas_plus']['steps']} steps",
    "rank imfas": "`rank` of `imfas`, all test datasets",
    "rank imfas_plus": "`rank` of `imfas_plus`, all test datasets",
    "race imfas_plus": "`Race`, a budget of 5",
    "explore imfas_plus": "`explore(...).save`",
}


class Cost(NamedTuple):
    """CPU time, the increase in memory at the peak, and the memory of the whole process at the peak."""

    seconds: float
    added_gigabytes: float
    peak_gigabytes: float


def write_curves(directory: Path, shape: Shape) -> None:
    """Write the inputs of the tasks: curves.csv, and the meta-datasets `train` and `test`."""
    curves = make_synthetic_curves(*shape)
    curves.to_long().drop(columns="seconds").to_csv(
        directory / "curves.csv", index=False, float_format="%.6g"
    )
    if curves.scores.size < MAX_SAVED_SCORE_COUNT:
        train, test = curves.split()
        train.save(directory / "train")
        test.save(directory / "test")


def warm_up(ranker: imfas.Ranker) -> imfas.Ranker:
    """Rank once and return `ranker`, so that the work that it defers to its first use is done."""
    ranker.rank(ranker.history.select(ranker.history.datasets[:1]), 1)
    return ranker


def run_race(ranker: imfas.Ranker, test: imfas.MetaDataset) -> None:
    """Run a race on the first dataset of `test`."""
    scores = pd.DataFrame(test.scores[0], list(test.algorithms), test.fidelities)
    race = imfas.Race(ranker, budget=5.0)
    while job := race.ask():
        race.tell(job, scores.at[job.algorithm, job.fidelity])


def prepare_task(task: str, directory: Path) -> Callable[[], object]:
    """Load the inputs of `task` from `directory`, and return the call to measure."""
    action, _, method = task.partition(" ")
    if action == "read_curves":
        return partial(imfas.read_curves, directory / "curves.csv", metric="accuracy", direction="maximize")
    if action == "read_csv":
        return partial(pd.read_csv, directory / "curves.csv")
    if action == "fit":
        train = imfas.MetaDataset.load(directory / "train")
        return lambda: warm_up(imfas.make_ranker(method, **FIT_OPTIONS[method]).fit(train))
    ranker = warm_up(imfas.load_ranker(directory / method))
    test = imfas.MetaDataset.load(directory / "test")
    return {
        "rank": partial(ranker.rank, test, len(test.fidelities) // 2),
        "race": partial(run_race, ranker, test),
        "explore": lambda: imfas.explore(ranker, test).save(directory / "explorer.html"),
    }[action]


def measure_task(task: str, directory: Path) -> Cost:
    """Return the cost of `task`. A fitted ranker is saved for the tasks that follow."""
    call = prepare_task(task, directory)
    initial_bytes = psutil.Process().memory_info().rss
    start = time.process_time()
    result = call()
    seconds = time.process_time() - start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT_BYTES
    if isinstance(result, imfas.Ranker):
        result.save(directory / result.name)
    return Cost(seconds, max(peak_bytes - initial_bytes, 0) / 1e9, peak_bytes / 1e9)


def measure_after_warm_up(task: str, directory: Path) -> Cost:
    """Run `task` on tiny curves first, so that imports and first calls are not measured."""
    warm_up_directory = directory / "warm_up"
    warm_up_directory.mkdir(exist_ok=True)
    write_curves(warm_up_directory, WARM_UP_SHAPE)
    measure_task(task, warm_up_directory)
    return measure_task(task, directory)


def measure_in_new_process(task: str, directory: Path) -> Cost:
    """Return the cost of `task` in a process of its own, so that the peak memory belongs to it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "scipy.stats", "pandas"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(measure_after_warm_up, task, directory).result()


def measure_scaling() -> Iterator[Row]:
    """Yield a row per task, with its cost at `BASE_SHAPE` and its growth along each axis."""
    costs_by_task: dict[str, list[Cost]] = {task: [] for task in TASK_DESCRIPTIONS}
    for shape in [BASE_SHAPE, *TENFOLD_SHAPES]:
        with TemporaryDirectory() as directory:
            write_curves(Path(directory), shape)
            for task, costs in costs_by_task.items():
                costs.append(measure_in_new_process(task, Path(directory)))
                print(f"{shape}, {task}: {format_seconds(costs[-1].seconds)}", file=sys.stderr)
    for task, (base_cost, *tenfold_costs) in costs_by_task.items():
        yield make_growth_row(TASK_DESCRIPTIONS[task], base_cost, tenfold_costs)


def make_growth_row(description: str, base_cost: Cost, tenfold_costs: list[Cost]) -> Row:
    """Return a row of the form "2 s × 9, 4, 3; 30 MB × 8, 5, 2; peak 0.5 GB"."""
    base_gigabytes = max(base_cost.added_gigabytes, MIN_GIGABYTES)
    time_ratios = [cost.seconds / base_cost.seconds for cost in tenfold_costs]
    memory_ratios = [max(cost.added_gigabytes, MIN_GIGABYTES) / base_gigabytes for cost in tenfold_costs]
    peak_gigabytes = max(cost.peak_gigabytes for cost in tenfold_costs)

    def format_ratios(ratios: list[float]) -> str:
        return ", ".join(f"{ratio:.1f}" for ratio in ratios)

    return Row(
        f"Growth: {description}",
        f"{format_seconds(base_cost.seconds)} × {format_ratios(time_ratios)}; "
        f"{1000 * base_cost.added_gigabytes:.0f} MB × {format_ratios(memory_ratios)}; "
        f"peak {peak_gigabytes:.2f} GB",
        f"≤ {MAX_GROWTH}×, {MAX_PEAK_GIGABYTES} GB",
        max(*time_ratios, *memory_ratios) <= MAX_GROWTH and peak_gigabytes <= MAX_PEAK_GIGABYTES,
    )
