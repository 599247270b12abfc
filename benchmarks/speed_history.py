"""Measurements of the methods that learn from a history, and of building one."""

import os
import time
from collections.abc import Iterator, Sequence
from functools import cache, partial
from importlib.util import find_spec
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from speed_rows import (
    Row,
    format_seconds,
    get_cpu_time,
    make_duration_row,
    make_speedup_row,
    measure_interleaved,
    measure_seconds,
)
from speed_scaling import BASE_SHAPE, warm_up

import imfas_core as imfas
from imfas_core.files import data_home
from tests.support.synthetic import make_synthetic_curves

PAPER_EPOCHS = 300
MIN_FIT_SPEEDUP = 3.5
MAX_RANK_SECONDS = 0.01
MAX_ASK_SECONDS = 0.02


def has_surrogate() -> bool:
    """Return whether rbv2_xgboost can be loaded without a download."""
    return bool(find_spec("yahpo_gym")) and (data_home() / "yahpo" / "rbv2_xgboost" / "model.onnx").exists()


@cache
def load_curves() -> tuple[str, imfas.MetaDataset]:
    """Return a label and curves of about `BASE_SHAPE`: the surrogate if present, or else synthetic."""
    if has_surrogate():
        return "rbv2_xgboost surrogate", imfas.load_benchmark("rbv2_xgboost")
    return "synthetic", make_synthetic_curves(*BASE_SHAPE)


def measure_fit(epochs: int = 20, round_count: int = 3) -> Iterator[Row]:
    """Yield the times to fit `imfas` and `imfas_plus`, against the plain recipe."""
    if not find_spec("torchsort"):
        yield Row("Fitting", "not measured: the baseline needs torchsort")
        return
    from speed_baselines import PlainImfas

    label, curves = load_curves()
    train, test = curves.split()

    def fit_ranker(ranker: imfas.Ranker) -> None:
        warm_up(ranker.fit(train))

    def format_quality(ranker: imfas.Ranker) -> str:
        correlations = imfas.evaluate(ranker, test).groupby("prefix")["spearman"].mean()
        return "; ρ " + " ".join(f"{correlation:.2f}" for correlation in correlations)

    PlainImfas(epochs=1).fit(train)  # torch's first optimizer triggers slow imports
    baseline = PlainImfas(epochs=epochs)
    rankers = [imfas.make_ranker("imfas", epochs=epochs), imfas.make_ranker("imfas_plus")]
    calls = [partial(fit_ranker, ranker) for ranker in [baseline, *rankers]]
    baseline_seconds, *durations = measure_interleaved(calls, round_count)

    yield Row(
        f"Plain fit, {epochs} epochs ({label})", format_seconds(baseline_seconds) + format_quality(baseline)
    )
    for ranker, seconds, baseline_epochs in zip(rankers, durations, (epochs, PAPER_EPOCHS), strict=True):
        yield make_speedup_row(
            f"Fit of `{ranker.name}`, against the plain fit of {baseline_epochs} epochs",
            seconds,
            baseline_seconds * baseline_epochs / epochs,
            MIN_FIT_SPEEDUP,
            note=format_quality(ranker),
        )


def measure_rank() -> Iterator[Row]:
    """Yield the times of `rank` for one dataset, and of `Race.ask`."""
    label, curves = load_curves()
    train, test = curves.split()
    lstm = imfas.make_ranker("imfas", epochs=1).fit(train)
    forecaster = imfas.make_ranker("imfas_plus").fit(train)
    rng = np.random.default_rng(0)
    cases = [
        (f"`rank` of `imfas`, one dataset ({label})", lstm, 0),
        (f"`rank` of `imfas_plus`, one dataset ({label})", forecaster, 0),
        ("The same, with a fifth of the scores missing", forecaster, 0.2),
    ]
    for description, ranker, missing_fraction in cases:
        # Each call gets a new object, so that no cached property can serve it.
        queries = [test.select(dataset).truncate(5) for dataset in test.datasets * 3]
        queries = [query.hide(rng.random(query.shape) < missing_fraction) for query in queries]
        seconds = median(measure_seconds(partial(ranker.rank, query)) for query in queries)
        yield make_duration_row(description, seconds, MAX_RANK_SECONDS)

    durations = measure_race(forecaster, test.select(test.datasets[0]))
    yield Row(
        f"`Race.ask`, over a budget of 10 ({label})",
        f"{format_seconds(median(durations))}, at most {format_seconds(max(durations))}",
        format_seconds(MAX_ASK_SECONDS),
        max(durations) <= MAX_ASK_SECONDS,
    )


def measure_race(ranker: imfas.Ranker, dataset: imfas.MetaDataset) -> list[float]:
    """Return the CPU seconds of each `ask` that gives a job, in a race on the finished curves `dataset`."""
    scores = dataset.to_long().set_index(["algorithm", "fidelity"])[dataset.metric]
    race = imfas.Race(ranker, 10, curves=dataset.truncate(0))
    durations = []
    start = get_cpu_time()
    while job := race.ask():
        durations.append(get_cpu_time() - start)
        race.tell(job, scores[job.algorithm, job.fidelity])
        start = get_cpu_time()
    return durations


def measure_halving(baseline_dataset_count: int = 20) -> Iterator[Row]:
    """Yield the time of halving on all datasets, against scikit-learn's, extrapolated from a sample."""
    from speed_baselines import find_scikit_learn_best

    curves = make_synthetic_curves(*BASE_SHAPE)
    ranker = imfas.make_ranker("successive_halving")
    seconds = measure_seconds(partial(ranker.rank, curves), 9)

    start = get_cpu_time()
    expected_best = [find_scikit_learn_best(scores) for scores in curves.scores[:baseline_dataset_count]]
    baseline_seconds = (get_cpu_time() - start) * len(curves.datasets) / baseline_dataset_count
    actual_best = ranker.predict(curves).to_numpy().argmax(1)[:baseline_dataset_count]
    yield make_speedup_row(
        f"Halving on {len(curves.datasets)} datasets, against `HalvingGridSearchCV` (synthetic)",
        seconds,
        baseline_seconds,
        min_speedup=100,
        note=f"; the same choice on {(actual_best == expected_best).sum()} of {baseline_dataset_count}",
    )


def measure_sweep(fit_count: int = 8, epochs: int = 20) -> Iterator[Row]:
    """Yield the wall-clock time of a sweep on two workers, against one."""
    from imfas_core.sweep import sweep

    benchmarks = {"synthetic": make_synthetic_curves(*BASE_SHAPE)}

    def measure_uncached_sweep(workers: int, seeds: Sequence[int], epochs: int) -> float:
        call = partial(
            sweep, benchmarks, ["imfas"], seeds, options={"imfas": {"epochs": epochs}}, workers=workers
        )
        with TemporaryDirectory() as empty_directory, patch.dict(os.environ, IMFAS_DATA=empty_directory):
            return measure_seconds(call, clock=time.perf_counter)

    measure_uncached_sweep(1, [0], epochs=1)
    start_up_seconds = measure_uncached_sweep(2, range(4), epochs=1)  # joblib reuses these workers
    parallel_seconds = measure_uncached_sweep(2, range(fit_count), epochs)
    serial_seconds = measure_uncached_sweep(1, range(fit_count), epochs)
    yield make_speedup_row(
        f"Sweep of {fit_count} fits of {epochs} epochs, two cores against one (synthetic)",
        parallel_seconds,
        serial_seconds,
        min_speedup=1.7,
        note=f"; {serial_seconds / (parallel_seconds + start_up_seconds):.1f}× with the start of the workers",
    )


def measure_yahpo() -> Iterator[Row]:
    """Yield the time to build rbv2_xgboost, against one call of yahpo-gym per point."""
    description = "Building rbv2_xgboost, against one yahpo-gym call per point"
    if not has_surrogate():
        yield Row(description, "not measured: needs yahpo-gym, and rbv2_xgboost in IMFAS_DATA")
        return
    from yahpo_speed import measure

    durations = measure()
    yield make_speedup_row(description, durations["seconds"], durations["baseline_seconds"], min_speedup=3)
