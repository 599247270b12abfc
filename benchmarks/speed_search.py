"""Measurements on one synthetic hyperparameter search, without a history."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import numpy as np
import pandas as pd
from speed_rows import MAX_GROWTH, Row, make_duration_row, make_ratio_row, measure_seconds

import imfas_core as imfas

PLANNED_EPOCHS = 50
MEASURED_TRIAL_COUNT = 5
MEASURED_EPOCH_COUNT = 6


def generate_losses(run_count: int, epoch_count: int, seed: int = 0) -> np.ndarray:
    """Return (run_count, epoch_count) power laws with noise."""
    rng = np.random.default_rng(seed)
    asymptotes, half_exponents = rng.lognormal(-1, 0.3, (2, run_count, 1))
    epochs = np.arange(1, epoch_count + 1)
    return asymptotes + epochs ** (-2 * half_exponents) + rng.normal(0, 0.01, (run_count, epoch_count))


def generate_searches(
    run_count: int, epoch_count: int = 10, planned: int = 20, seed: int = 0, search_count: int = 1
) -> imfas.MetaDataset:
    """Return searches over the same learning rates, with each run trained for `epoch_count` epochs."""
    datasets = [f"search {seed}.{index}" for index in range(search_count)]
    algorithms = [f"run {index}" for index in range(run_count)]
    table = pd.MultiIndex.from_product(
        [datasets, algorithms, range(1, epoch_count + 1)], names=["dataset", "algorithm", "fidelity"]
    ).to_frame(index=False)
    learning_rates = np.random.default_rng(0).lognormal(-6, 1, run_count)
    return imfas.read_curves(
        table.assign(loss=generate_losses(search_count * run_count, epoch_count, seed).ravel()),
        metric="loss",
        direction="minimize",
        planned=planned,
        algorithm_features=pd.DataFrame({"algorithm": algorithms, "lr": learning_rates}),
    )


def measure_on_new_searches(
    call: Callable[[imfas.MetaDataset], object], run_count: int, search_count: int
) -> float:
    """Return the median CPU seconds of `call`. Each call gets a new search, so no cache can serve it."""
    searches = [generate_searches(run_count, seed=seed) for seed in range(search_count)]
    return median(measure_seconds(partial(call, search)) for search in searches)


def measure_imfas_zero() -> Iterator[Row]:
    """Yield the times of `rank` and `advise`, and their growth with the number of runs."""
    ranker = imfas.make_ranker("imfas_zero")
    seconds, tenfold_seconds = (measure_on_new_searches(ranker.rank, count, 9) for count in (40, 400))
    yield make_duration_row("`rank` of `imfas_zero`, 40 runs", seconds, 0.01)
    yield make_ratio_row("The same, 400 runs against 40", tenfold_seconds, seconds, MAX_GROWTH)

    large_search = generate_searches(2000, epoch_count=100, planned=200)
    seconds = measure_seconds(partial(ranker.rank, large_search))
    yield make_duration_row("The same, 2,000 runs of 100 steps", seconds, 5)

    advise = partial(imfas.advise, ranker)
    for run_count, search_count in ((40, 9), (600, 3)):
        seconds = measure_on_new_searches(advise, run_count, search_count)
        tenfold_seconds = measure_on_new_searches(advise, 10 * run_count, search_count)
        description = f"`advise`, {10 * run_count:,} runs against {run_count}"
        yield make_ratio_row(description, tenfold_seconds, seconds, MAX_GROWTH)


def measure_should_prune(trial_count: int) -> float:
    """Return the median CPU seconds of `should_prune`, in a study with `trial_count` completed trials."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {"lr": optuna.distributions.FloatDistribution(1e-5, 1, log=True)}
    losses = generate_losses(trial_count + MEASURED_TRIAL_COUNT, PLANNED_EPOCHS).tolist()
    study = optuna.create_study(pruner=imfas.Pruner(PLANNED_EPOCHS), sampler=optuna.samplers.RandomSampler(0))
    study.add_trials(
        optuna.trial.create_trial(
            params={"lr": 1 / (number + 1)},
            distributions=distributions,
            intermediate_values=dict(enumerate(curve, 1)),
            value=curve[-1],
        )
        for number, curve in enumerate(losses[:trial_count])
    )
    durations = []
    for curve in losses[trial_count:]:
        trial = study.ask(distributions)
        for epoch, loss in enumerate(curve[:MEASURED_EPOCH_COUNT], 1):
            trial.report(loss, epoch)
            durations.append(measure_seconds(trial.should_prune))
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    return median(durations)


def measure_pruner() -> Iterator[Row]:
    """Yield the time of `should_prune`, and its growth with the number of trials."""
    seconds = measure_should_prune(100)
    yield make_duration_row("`should_prune` with `Pruner`, 100 trials in the study", seconds, 0.01)
    yield make_ratio_row(
        "The same, 1,000 trials against 100", measure_should_prune(1000), seconds, MAX_GROWTH
    )
    yield make_duration_row("The same, 5,000 trials", measure_should_prune(5000), 0.05)
