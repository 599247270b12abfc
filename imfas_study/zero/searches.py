"""Real searches, and the subsets of them on which forecasts, advice and pruners are scored."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import pandas as pd

from imfas_core import MetaDataset, load_benchmark
from imfas_core.files import data_home
from imfas_core.utils.errors import make_unknown_name_error

MAX_RUN_COUNT = 40
MAX_STEP_COUNT = 20
MIN_RUN_COUNT = 4


def load_collection(name: str) -> list[MetaDataset]:
    """Return the searches in `IMFAS_DATA/searches/<name>/`. Each dataset of "lcdb" counts as a search too."""
    if name == "lcdb":
        curves = load_benchmark(name)
        return [curves.select(dataset) for dataset in curves.datasets]
    directories = {path.parent.name: path.parent for path in (data_home() / "searches").glob("*/about.json")}
    if name not in directories:
        raise make_unknown_name_error("collection of searches", name, ["lcdb", *sorted(directories)])
    directory = directories[name]
    metadata = json.loads((directory / "about.json").read_text())
    features = pd.read_csv(directory / "algorithm_features.csv", dtype={"dataset": str, "algorithm": str})
    hyperparameters_by_search = {
        search_name: table.set_index("algorithm").drop(columns="dataset").dropna(axis=1, how="all")
        for search_name, table in features.groupby("dataset")
    }
    return [
        MetaDataset.from_long(
            table,
            metric="score",
            direction=metadata["direction"],
            algorithm_features=hyperparameters_by_search[str(search_name)],
            source=f"{name}, real",
        )
        for search_name, table in pd.read_parquet(directory / "curves.parquet").groupby("dataset")
    ]


def sample_subsets(searches: Sequence[MetaDataset], count: int = 32, seed: int = 0) -> Iterator[MetaDataset]:
    """Yield `count` subsets, from each search in turn.

    A subset has at most MAX_RUN_COUNT runs without a missing score, in random order, on at most
    MAX_STEP_COUNT evenly spaced steps.
    """
    rng = np.random.default_rng(seed)
    candidates = [(search, np.flatnonzero(~np.isnan(search.scores[0]).any(1))) for search in searches]
    candidates = [
        (search, run_indices) for search, run_indices in candidates if len(run_indices) >= MIN_RUN_COUNT
    ]
    for search, run_indices in islice(cycle(candidates), count):
        selected_indices = rng.permutation(run_indices)[:MAX_RUN_COUNT]
        subset = search.select(algorithms=[search.algorithms[index] for index in selected_indices])
        step_count = len(subset.fidelities)
        step_indices = np.linspace(0, step_count - 1, min(step_count, MAX_STEP_COUNT)).round().astype(int)
        fidelities = subset.fidelities[step_indices]
        yield replace(
            subset,
            scores=subset.scores[..., step_indices],
            fidelities=fidelities,
            planned=fidelities[-1:],
            seconds=None,
        )
