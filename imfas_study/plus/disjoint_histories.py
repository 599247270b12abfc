"""Histories of real searches that share no run with each other, or with the new searches."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from imfas_core.files import data_home
from imfas_core.metadataset import MetaDataset
from imfas_core.utils.curves import Array
from imfas_study.zero.searches import load_collection

PAST_SEARCH_COUNT = 6
NEW_SEARCH_COUNT = 8
RUN_COUNT = 30
MAX_STEP_COUNT = 20
MAX_CANDIDATE_COUNT = 8 * RUN_COUNT  # among which unused configurations are sought
LCBENCH_EPOCH_COUNT = 50
LCBENCH_HYPERPARAMETERS = (
    "batch_size",
    "learning_rate",
    "momentum",
    "weight_decay",
    "layers",
    "units",
    "dropout",
)

type Configuration = frozenset[tuple[object, object]]


def load_searches(name: str) -> list[MetaDataset]:
    """Return a collection of searches. "lcbench" is the validation loss of 2,000 runs per dataset."""
    if name != "lcbench":
        return load_collection(name)
    searches = []
    for path in sorted((data_home() / "lcbench/val_cross_entropy").glob("*.npz")):
        with np.load(path) as arrays:
            losses = arrays["Y"][None, :, 1 : LCBENCH_EPOCH_COUNT + 1].astype(float)  # index 0 is untrained
            hyperparameters = arrays["X"]
        labels = [str(index) for index in range(len(hyperparameters))]
        search = MetaDataset(
            scores=np.where(np.isnan(losses), np.inf, losses),
            datasets=(path.stem,),
            algorithms=tuple(labels),
            fidelities=np.arange(1.0, LCBENCH_EPOCH_COUNT + 1),
            metric="score",
            direction="minimize",
            listed=np.ones(losses.shape[:2], bool),
            algorithm_features=pd.DataFrame(hyperparameters, labels, LCBENCH_HYPERPARAMETERS),
        )
        searches.append(search)
    return searches


def sample_splits(
    collection: Sequence[MetaDataset], split_count: int, seed: int = 0
) -> Iterator[tuple[MetaDataset, MetaDataset]]:
    """Yield pairs of a history of PAST_SEARCH_COUNT searches, and NEW_SEARCH_COUNT samples of the others.

    All runs have distinct labels. New runs have configurations that the history lacks, if there are any.
    """
    rng = np.random.default_rng(seed)
    step_count = min(MAX_STEP_COUNT, *(len(search.fidelities) for search in collection))
    past_count = min(PAST_SEARCH_COUNT, len(collection) - 1)
    for _ in range(split_count):
        past_indices, other_indices = np.split(rng.permutation(len(collection)), [past_count])
        past_searches = [collection[index] for index in past_indices]
        new_searches = [collection[index] for index in np.resize(other_indices, NEW_SEARCH_COUNT)]
        history = _sample_searches(past_searches, step_count, set(), rng, "past")
        used_configurations = set(_list_configurations(_get_hyperparameters(history)))
        yield history, _sample_searches(new_searches, step_count, used_configurations, rng, "new")


def _get_hyperparameters(curves: MetaDataset) -> pd.DataFrame:
    assert curves.algorithm_features is not None, "every collection has hyperparameters"
    return curves.algorithm_features


def _list_configurations(hyperparameters: pd.DataFrame) -> list[Configuration]:
    return [
        frozenset((name, value) for name, value in row.items() if pd.notna(value))
        for row in hyperparameters.to_dict("records")
    ]


def _sample_runs(
    search: MetaDataset, used_configurations: set[Configuration], rng: np.random.Generator
) -> Array:
    """Return the indices of RUN_COUNT runs without missing scores, preferring unused configurations."""
    candidates = rng.permutation(np.flatnonzero(~np.isnan(search.run_scores).any(1)))[:MAX_CANDIDATE_COUNT]
    configurations = _list_configurations(_get_hyperparameters(search).iloc[candidates])
    is_used = [configuration in used_configurations for configuration in configurations]
    return candidates[np.argsort(is_used, kind="stable")[:RUN_COUNT]]


def _sample_searches(
    searches: Sequence[MetaDataset],
    step_count: int,
    used_configurations: set[Configuration],
    rng: np.random.Generator,
    label_prefix: str,
) -> MetaDataset:
    """Return one meta-dataset with a sample of each search's runs, on evenly spaced steps."""
    scores, hyperparameters = [], []
    for search in searches:
        run_indices = _sample_runs(search, used_configurations, rng)
        step_indices = np.linspace(0, len(search.fidelities) - 1, step_count).round().astype(int)
        scores.append(search.run_scores[np.ix_(run_indices, step_indices)])
        hyperparameters.append(_get_hyperparameters(search).iloc[run_indices])
    search_indices = np.arange(len(searches))
    search_by_run = np.repeat(search_indices, [len(search_scores) for search_scores in scores])
    labels = [f"{label_prefix} run {index:03}" for index in range(len(search_by_run))]
    return MetaDataset(
        scores=np.vstack(scores),
        datasets=tuple(f"{label_prefix} search {index}" for index in search_indices),
        algorithms=tuple(labels),
        fidelities=np.arange(1.0, step_count + 1),
        planned=np.full(len(searches), step_count),
        metric=searches[0].metric,
        direction=searches[0].direction,
        listed=search_by_run == search_indices[:, None],
        algorithm_features=pd.concat(hyperparameters).set_axis(labels),
    )
