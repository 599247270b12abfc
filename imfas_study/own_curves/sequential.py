"""Advice that is asked for repeatedly and followed, on recorded searches.

    python -m imfas_study.own_curves --output outputs/published/tables

docs/own-curves.md states the protocol and the results.
"""

import argparse
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from imfas_core.files import write_csv
from imfas_core.metadataset import RUN_COLUMN_DEFAULTS, MetaDataset
from imfas_core.methods import make_ranker
from imfas_core.own_curves.advice import STOP_ADVICE, advise
from imfas_core.own_curves.direction import DirectionWarning
from imfas_core.ranker import Ranker
from imfas_core.sweep import Experiment, run_experiments
from imfas_core.utils.curves import Array
from imfas_core.utils.ranks import compute_hard_ranks
from imfas_study.zero.searches import load_collection, sample_subsets

DESIGN_COLLECTIONS = ("algoperf", "arlbench", "baker_vision", "stepback")
COLLECTIONS = tuple(sorted((*DESIGN_COLLECTIONS, "deepobs", "dopamine_atari", "nmtlc")))
DESIGN_SEED = 1
SUBSET_COUNT = 16  # of each size, per collection
SMALL_RUN_COUNT = 12
CALL_FRACTIONS = (0.1, 0.2, 0.3, 0.5, 0.7)


@dataclass(frozen=True)
class Policy:
    """How runs are stopped during a search.

    Attributes:
        asks_every_step: Whether to decide after every step, instead of at CALL_FRACTIONS.
        stopped_runs: What later calls see of a stopped run: its curve with the state "pruned", its curve
            alone, or nothing.
        retained_fraction: If set, `advise` is not used: this fraction of the runs with the best latest
            scores continues at each call.
    """

    asks_every_step: bool = False
    stopped_runs: Literal["pruned", "unmarked", "deleted"] = "pruned"
    retained_fraction: float | None = None


POLICIES = {
    "default": Policy(),
    "every step": Policy(asks_every_step=True),
    "unmarked": Policy(stopped_runs="unmarked"),
    "deleted": Policy(stopped_runs="deleted"),
    "keep the best 80%": Policy(retained_fraction=0.8),
    "keep the best 90%": Policy(retained_fraction=0.9),
}


def sample_searches(collection: str, seed: int) -> list[MetaDataset]:
    """Return SUBSET_COUNT random searches of SMALL_RUN_COUNT runs, and as many of at most 40 runs."""
    subsets = list(sample_subsets(load_collection(collection), 2 * SUBSET_COUNT, seed))
    small = [
        subset.select(algorithms=subset.algorithms[:SMALL_RUN_COUNT]) for subset in subsets[:SUBSET_COUNT]
    ]
    return small + subsets[SUBSET_COUNT:]


def replay_search(search: MetaDataset, policy: Policy, ranker: Ranker) -> dict[str, float]:
    """Train all runs of a finished search in step, and stop them as `policy` says.

    Returns:
        `lost`, 1 if no best run finishes; `trained`, the fraction of all steps that is trained; and
        `stated_risk`, the sum of the column `risk` over the runs at the calls that stopped them.
    """
    run_count, step_count = search.run_scores.shape
    call_steps = sorted({max(round(fraction * step_count), 1) for fraction in CALL_FRACTIONS} - {step_count})
    trained_steps = np.full(run_count, step_count)
    stated_risk = 0.0
    for step in range(1, step_count) if policy.asks_every_step else call_steps:
        is_open = trained_steps == step_count
        if policy.retained_fraction is None:
            curves = _hide_future(search, np.minimum(trained_steps, step), is_open, policy)
            advice = advise(ranker, curves).set_index("algorithm").reindex(search.algorithms)
            stop_mask = is_open & advice["advice"].isin(STOP_ADVICE).to_numpy()
            stated_risk += advice["risk"][stop_mask].sum()
        else:
            ranks = compute_hard_ranks(search.run_utility[:, step - 1], is_open)
            stop_mask = is_open & (ranks > math.ceil(policy.retained_fraction * is_open.sum()))
        trained_steps[stop_mask] = step
        if (trained_steps < step_count).all():
            break
    final_utilities = search.run_utility[:, -1]
    is_lost = not (trained_steps[final_utilities == final_utilities.max()] == step_count).any()
    return {"lost": float(is_lost), "trained": trained_steps.mean() / step_count, "stated_risk": stated_risk}


def _hide_future(search: MetaDataset, trained_steps: Array, is_open: Array, policy: Policy) -> MetaDataset:
    """Return the logs as they are when each run has trained its number of steps."""
    curves = search.hide(np.arange(len(search.fidelities)) >= trained_steps[:, None])
    if policy.stopped_runs == "deleted":
        return curves.select(algorithms=np.array(search.algorithms)[is_open])
    if policy.stopped_runs == "unmarked":
        return curves
    states = np.where(is_open, "running", "pruned")
    columns = {"dataset": search.datasets[0], "algorithm": search.algorithms, "state": states}
    return replace(curves, runs=pd.DataFrame(RUN_COLUMN_DEFAULTS | columns))


def replay_searches(searches: Sequence[MetaDataset], policy: Policy) -> pd.DataFrame:
    """Return the result of `replay_search` with imfas_zero, with a row per search."""
    ranker = make_ranker("imfas_zero")
    with warnings.catch_warnings(action="ignore", category=DirectionWarning):
        rows = [replay_search(search, policy, ranker) for search in searches]
    return pd.DataFrame(rows).assign(run_count=[len(search.algorithms) for search in searches])


def measure_policies(
    policies: Sequence[str], collections: Sequence[str], seed: int, workers: int | None = None
) -> pd.DataFrame:
    """Return a row per policy, collection and search. Results are cached."""
    searches = {collection: sample_searches(collection, seed) for collection in collections}
    experiments = [
        Experiment({"policy": name, "collection": collection}, replay_searches, (subsets, POLICIES[name]))
        for name in policies
        for collection, subsets in searches.items()
    ]
    return run_experiments(experiments, workers=workers)


def summarize_policies(results: pd.DataFrame) -> pd.DataFrame:
    """Return a row per policy: the means over all searches, and the loss on the worst collection."""
    by_policy = results.groupby("policy", sort=False)
    loss_by_collection = results.groupby(["policy", "collection"])["lost"].mean().unstack()
    return (
        by_policy[["lost", "trained", "stated_risk"]]
        .mean()
        .assign(
            lost_standard_error=by_policy["lost"].sem(),
            worst_lost=loss_by_collection.max(axis=1),
            worst_collection=loss_by_collection.idxmax(axis=1),
        )
    )


def main() -> None:
    """Print the results by collection and by policy, and write them if a directory is given."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--design", action="store_true", help="use the design collections and their seed")
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=list(POLICIES))
    parser.add_argument("--workers", type=int, help="processes (default: all cores)")
    parser.add_argument("--output", type=Path, metavar="DIR", help="where to write the two tables")
    options = parser.parse_args()
    collections, seed = (DESIGN_COLLECTIONS, DESIGN_SEED) if options.design else (COLLECTIONS, 0)
    results = measure_policies(options.policies, collections, seed, options.workers)
    by_collection = results.groupby(["policy", "collection"], sort=False)[
        ["lost", "trained", "stated_risk"]
    ].mean()
    tables = {"advice_collections": by_collection, "advice_policies": summarize_policies(results)}
    for name, table in tables.items():
        print(table.round(3).to_string(), end="\n\n")
        if options.output:
            write_csv(table.round(4), options.output / f"{name}.csv")
