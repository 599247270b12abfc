"""The benchmark suites of whole searches: recorded tables and a surrogate, each as a list of tasks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from optuna.distributions import BaseDistribution, FloatDistribution

from imfas_core.files import data_home, write_atomically
from imfas_core.metadataset import Direction
from imfas_core.sources import yahpo
from imfas_core.sources.catalog import fetch_yahpo_file
from imfas_core.sources.lcbench import HYPERPARAMETERS
from imfas_core.tuning.space import Params, SearchSpace
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, make_unknown_name_error
from imfas_study.zero.searches import load_collection

SUITES = ("lcbench", "yahpo_lcbench", "arlbench")
MAX_STEP_COUNT = 20
LCBENCH_EPOCHS = tuple(np.linspace(1, 51, MAX_STEP_COUNT).round().astype(int).tolist())
# LCBench logs a score before training as entry 0, which the surrogate calls epoch 1.
SURROGATE_EPOCHS = tuple(epoch + 1 for epoch in LCBENCH_EPOCHS)
LEARNING_RATE = "learning_rate"
SURROGATE_REFERENCE_COUNT = 10_000  # Configurations that give a surrogate task's best and median score.

type RunStarter = Callable[[Params], Iterable[float]]


@dataclass(frozen=True, eq=False)
class Task(ABC):
    """A tuning problem.

    Attributes:
        name: The name, which is unique within a suite.
        space: An Optuna distribution per hyperparameter.
        direction: Whether scores are maximized or minimized.
        step_count: The number of steps in a full training.
    """

    name: str
    space: dict[str, BaseDistribution]
    direction: Direction
    step_count: int

    @abstractmethod
    def create_run_starter(self, seed: int) -> RunStarter:
        """Return a function, for one study, that starts a run and yields its score after each step."""

    @property
    @abstractmethod
    def reference_scores(self) -> Array:
        """The final scores of random configurations, which give regret its scale. NaN is divergence."""


@dataclass(frozen=True, eq=False)
class TableTask(Task):
    """Recorded runs. A request gets the nearest configuration that the study has not trained yet.

    Attributes:
        points: (run_count, dimension_count) quantiles of each run's hyperparameters, sorted by name.
        curves: (run_count, step_count) scores.
    """

    points: Array
    curves: Array

    def create_run_starter(self, seed: int) -> Callable[[Params], Array]:
        """Return a function from hyperparameters to a curve. It repeats no run until all were used."""
        search_space = SearchSpace(self.space)
        use_counts = np.zeros(len(self.points), int)

        def start_run(params: Params) -> Array:
            squared_distances = ((self.points - search_space.encode(params)) ** 2).sum(axis=1)
            run_index = np.where(use_counts == use_counts.min(), squared_distances, np.inf).argmin()
            use_counts[run_index] += 1
            return self.curves[run_index]

        return start_run

    @property
    def reference_scores(self) -> Array:
        """The final scores of all recorded runs."""
        return self.curves[:, -1]


@dataclass(frozen=True, eq=False)
class SurrogateTask(Task):
    """One dataset of YAHPO Gym's LCBench surrogate, scored by validation accuracy in percent."""

    def create_run_starter(self, seed: int) -> Callable[[Params], Array]:
        """Return a function from hyperparameters to the surrogate's curve."""
        return partial(self._query_curve, SearchSpace(self.space))

    @cached_property
    def reference_scores(self) -> Array:
        """The final scores of a Latin hypercube design."""
        return _load_surrogate_reference()[self.name].to_numpy()

    def _query_curve(self, search_space: SearchSpace, params: Params) -> Array:
        surrogate = _open_surrogate()
        point = search_space.encode(params).clip(0, 1)
        configuration = {
            name: surrogate.config_space[name].to_value(point[coordinates]).item()
            for name, coordinates in search_space.coordinate_slices.items()
        }
        return _query_accuracy([self.name], [configuration], SURROGATE_EPOCHS)[0, 0]


def get_task(suite: str, study_index: int) -> Task:
    """Return the task of a study. Studies go through a suite's tasks in turn."""
    tasks = load_suite(suite)
    return tasks[study_index % len(tasks)]


@cache
def load_suite(suite: str) -> Sequence[Task]:
    """Return the tasks of one of `SUITES`. Their data must be under `IMFAS_DATA`."""
    loaders = {"lcbench": _load_lcbench, "yahpo_lcbench": _load_surrogate, "arlbench": _load_arlbench}
    if suite not in loaders:
        raise make_unknown_name_error("suite", suite, loaders)
    return loaders[suite]()


def get_results_directory() -> Path:
    """Return the directory of results that do not depend on the code of imfas. It is safe to delete."""
    return data_home() / "whole_searches"


def _build_space(names: Iterable[str], learning_rate_range: Iterable[float]) -> dict[str, BaseDistribution]:
    """Return the unit cube of quantiles.

    The learning rate's axis is labeled with its logarithmic range, so that tuners see realistic values.
    """
    space: dict[str, BaseDistribution] = {name: FloatDistribution(0, 1) for name in names}
    low, high = learning_rate_range
    space[LEARNING_RATE] = FloatDistribution(low, high, log=True)
    return space


def _build_table_task(name: str, hyperparameters: pd.DataFrame, curves: Array, direction: Direction) -> Task:
    quantiles = (hyperparameters.rank() - 0.5) / len(hyperparameters)
    return TableTask(
        name=name,
        space=_build_space(hyperparameters.columns, hyperparameters[LEARNING_RATE].agg(["min", "max"])),
        direction=direction,
        step_count=curves.shape[1],
        points=quantiles.sort_index(axis=1).to_numpy(),
        curves=np.where(np.isfinite(curves), curves, np.nan).astype(float),
    )


def _load_lcbench() -> list[Task]:
    directory = data_home() / "lcbench" / "val_cross_entropy"
    tasks = []
    for path in sorted(directory.glob("*.npz")):
        with np.load(path) as arrays:
            hyperparameters = pd.DataFrame(arrays["X"], columns=HYPERPARAMETERS)
            tasks.append(
                _build_table_task(path.stem, hyperparameters, arrays["Y"][:, LCBENCH_EPOCHS], "minimize")
            )
    if not tasks:
        raise InputError(f"The suite 'lcbench' needs .npz files in {directory}. See docs/tuner.md.")
    return tasks


def _load_arlbench() -> list[Task]:
    tasks = []
    for search in load_collection("arlbench"):
        features = pd.DataFrame(search.algorithm_features, index=list(search.algorithms))
        hyperparameters = features.select_dtypes("number").dropna(axis=1)
        tasks.append(
            _build_table_task(search.datasets[0], hyperparameters, search.run_scores, search.direction)
        )
    return tasks


def _load_surrogate() -> list[Task]:
    surrogate = _open_surrogate()
    learning_rate = surrogate.config_space[LEARNING_RATE]
    space = _build_space(HYPERPARAMETERS, (learning_rate.lower, learning_rate.upper))
    return [SurrogateTask(name, space, "maximize", MAX_STEP_COUNT) for name in sorted(surrogate.instances)]


@cache
def _open_surrogate() -> Any:
    fetch_yahpo_file("lcbench", "model.onnx")
    return yahpo.open_scenario("lcbench")


def _query_accuracy(datasets: list[str], configurations: list[Params], epochs: tuple[int, ...]) -> Array:
    """Return validation accuracy, with shape (dataset_count, configuration_count, epoch_count)."""
    family = replace(yahpo.LCBENCH, fidelities=epochs)
    return yahpo.predict_targets(_open_surrogate(), family, datasets, configurations)["val_accuracy"]


@cache
def _load_surrogate_reference() -> pd.DataFrame:
    """Return the final scores of the reference design, with a column per dataset."""
    path = get_results_directory() / f"surrogate_reference_{SURROGATE_REFERENCE_COUNT}.parquet"
    if not path.exists():
        datasets = sorted(_open_surrogate().instances)
        design = yahpo.sample_configurations(_open_surrogate(), SURROGATE_REFERENCE_COUNT)
        final_scores = _query_accuracy(datasets, design, SURROGATE_EPOCHS[-1:])[..., 0]
        with write_atomically(path) as temporary_path:
            pd.DataFrame(final_scores.T, columns=datasets).to_parquet(temporary_path)
    return pd.read_parquet(path)
