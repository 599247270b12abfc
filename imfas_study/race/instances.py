"""The instances of a replay: candidates of one dataset, each with a whole measured curve."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Literal

import numpy as np
import pandas as pd

from imfas_core.evaluation import get_scoring_status
from imfas_core.metadataset import MetaDataset
from imfas_core.utils.curves import Array
from imfas_core.utils.regret import compute_normalized_regret
from imfas_study.zero.searches import MAX_RUN_COUNT, MAX_STEP_COUNT, load_collection

MIN_SUBSET_COUNT = 32  # per collection of searches


@dataclass(frozen=True, eq=False)
class ReplayInstance:
    """One problem for the policies.

    Attributes:
        dataset: The name of the dataset.
        candidates: The names of the candidates.
        utility: (run_count, fidelity_count) their curves, where higher is better.
        regret: (run_count,) the regret of picking each.
        order: (run_count,) a random permutation, for the policies that have no order of their own.
    """

    dataset: str
    candidates: list[str]
    utility: Array
    regret: Array
    order: Array


def sample_instances(curves: MetaDataset, seed: int = 0, is_search: bool = False) -> list[ReplayInstance]:
    """Return one instance per scorable dataset or, if `is_search`, several random subsets of each."""
    instances = []
    subset_count = ceil(MIN_SUBSET_COUNT / len(curves.datasets)) if is_search else 1
    for dataset_index, dataset in enumerate(curves.datasets):
        utility, rng = curves.select(dataset).utility[0], np.random.default_rng([seed, dataset_index])
        complete_indices = np.flatnonzero(~np.isnan(utility).any(1))
        for _ in range(subset_count):
            rows = (
                np.sort(rng.permutation(complete_indices)[:MAX_RUN_COUNT]) if is_search else complete_indices
            )
            if len(rows) and get_scoring_status(utility[rows, -1]) == "scored":
                names = [curves.algorithms[row] for row in rows]
                regret = compute_normalized_regret(utility[rows, -1], get_regret_reference(is_search))
                instances.append(
                    ReplayInstance(dataset, names, utility[rows], regret, rng.permutation(len(rows)))
                )
    return instances


def get_regret_reference(is_search: bool) -> Literal["median", "worst"]:
    """Return the run whose regret is 1. A search's worst loss can be arbitrarily large."""
    return "median" if is_search else "worst"


def load_pooled_searches(name: str) -> MetaDataset:
    """Return as one meta-dataset a collection in which a label always means the same hyperparameters."""
    searches = load_collection(name)
    step_count = min(MAX_STEP_COUNT, *(len(search.fidelities) for search in searches))
    steps, tables = np.arange(1, step_count + 1), []
    for search in searches:  # They differ in length, so each keeps `step_count` evenly spaced steps.
        scores = search.run_scores[:, steps * len(search.fidelities) // step_count - 1]
        scores = np.where(np.isfinite(scores), scores, np.inf)
        tables.append(replace(search, scores=scores, fidelities=steps.astype(float)).to_long())
    features = pd.concat(search.algorithm_features for search in searches)
    return MetaDataset.from_long(
        pd.concat(tables),
        metric="score",
        direction=searches[0].direction,
        algorithm_features=features[~features.index.duplicated()],
        source=f"real, from searches/{name}",
        planned=step_count,
    )
