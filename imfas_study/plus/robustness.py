"""Perturbations that occur in practice: incomplete, pruned or short histories, and uneven curves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from imfas_core.evaluation import evaluate
from imfas_core.metadataset import MetaDataset
from imfas_core.methods import make_ranker
from imfas_core.utils.cache import fit_cached
from imfas_core.utils.ranks import compute_unit_ranks
from imfas_study.fractions import get_prefixes

BASELINES = ("imfas_zero", "last_value")  # neither learns from the history
UNSTARTED_PROBABILITY = 0.2
HALVING_FACTOR = 3


def build_perturbations(
    train: MetaDataset, test: MetaDataset, seed: int
) -> dict[str, tuple[MetaDataset, MetaDataset]]:
    """Return the history and the held-out curves under each perturbation, by its description."""
    rng = np.random.default_rng(seed)
    _, algorithm_count, fidelity_count = train.shape
    steps = np.arange(fidelity_count)

    is_removed = rng.random(train.listed.shape) < 0.5
    incomplete = replace(train.hide(is_removed[..., None]), listed=train.listed & ~is_removed)

    pruning_step = fidelity_count // 3
    is_pruned = compute_unit_ranks(train.utility[..., pruning_step]) < 0.5
    pruned = train.hide(is_pruned[..., None] & (steps > pruning_step))

    retained_algorithms = np.sort(rng.permutation(train.algorithms)[round(algorithm_count / 5) :])

    prefixes = rng.integers(fidelity_count, size=test.listed.shape)
    prefixes *= rng.random(test.listed.shape) > UNSTARTED_PROBABILITY
    uneven = test.hide((steps >= prefixes[..., None]) & (steps < fidelity_count - 1))

    return {
        "none": (train, test),
        "half of the curves removed": (incomplete, test),
        "the worse half pruned": (pruned, test),
        "five past datasets": (train.select(np.sort(rng.permutation(train.datasets)[:5])), test),
        "a fifth of the algorithms unseen": (train.select(algorithms=retained_algorithms), test),
        "each at its own fidelity": (train, uneven),
    }


def prune_by_halving(curves: MetaDataset, rung_indices: Sequence[int] = (0, 2)) -> MetaDataset:
    """Return `curves` as if only the best third of each dataset's runs had continued past each rung."""
    for rung_index in rung_indices:
        is_promoted = compute_unit_ranks(curves.utility[..., rung_index]) > 1 - 1 / HALVING_FACTOR
        curves = curves.hide(~is_promoted[..., None] & (np.arange(len(curves.fidelities)) > rung_index))
    return curves


def hide_best_runs(test: MetaDataset) -> MetaDataset:
    """Hide all scores of each dataset's best run but the first, and the last, which is the label."""
    is_best = test.final_utilities == np.fmax.reduce(test.final_utilities, 1, keepdims=True)
    steps = np.arange(len(test.fidelities))
    return test.hide(is_best[..., None] & (steps > 0) & (steps < steps[-1]))


def evaluate_perturbations(
    train: MetaDataset, test: MetaDataset, fractions: Sequence[str], seed: int, options: dict[str, Any]
) -> pd.DataFrame:
    """Return the rows of `evaluate` for imfas_plus and BASELINES, with the column `perturbation`.

    The arguments are those of `evaluate_ablations`.
    """
    prefixes = get_prefixes(test, fractions)
    baselines = [make_ranker(name).fit(train) for name in BASELINES]
    unperturbed_rows = [evaluate(baseline, test, prefixes) for baseline in baselines]
    tables = []
    for name, (history, curves) in build_perturbations(train, test, seed).items():
        rows = evaluate(fit_cached("imfas_plus", history, seed=seed, **options), curves, prefixes)
        baseline_rows = unperturbed_rows
        if curves is not test:
            baseline_rows = [evaluate(baseline, curves, prefixes) for baseline in baselines]
        tables.append(pd.concat([rows, *baseline_rows]).assign(perturbation=name))
    return pd.concat(tables)


def tabulate_by_perturbation(results: pd.DataFrame) -> pd.DataFrame:
    """Return mean ρ with a row per perturbation and a column per method. Benchmarks count equally."""
    by_benchmark = results.groupby(["perturbation", "method", "benchmark"], sort=False)["spearman"].mean()
    means = by_benchmark.groupby(["perturbation", "method"], sort=False).mean()
    return means.unstack(sort=False).rename_axis(columns=None)
