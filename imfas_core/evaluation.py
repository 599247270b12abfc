"""Scoring of rankings. Every method is evaluated by these functions."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import comb, stdtrit

from imfas_core.metadataset import MetaDataset
from imfas_core.ranker import Ranker
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, Parameter
from imfas_core.utils.ranks import compute_unit_ranks, to_comparable
from imfas_core.utils.regret import compute_normalized_regret

# The baselines that need no model.
SIMPLE_RULES = ("successive_halving", "last_value", "average_rank")
PAPER_PERCENTAGES = (10, 20, 50, 100)
MIN_FINAL_SCORE_COUNT = 3
CONFIDENCE_LEVEL = 0.95


def evaluate(
    ranker: Ranker, test: MetaDataset, prefixes: Iterable[int] | None = None, *, resume: bool = True
) -> pd.DataFrame:
    """Score a ranker on held-out datasets.

    Args:
        ranker: A fitted ranker, or one that needs no fit.
        test: Finished curves. The last fidelity is the label.
        prefixes: The numbers of fidelities to rank from. None uses `get_paper_prefixes`.
        resume: Whether the cost assumes that a run continues from its previous fidelity.

    Returns:
        One row per dataset and prefix, with the columns `dataset`, `method`, `prefix`, `status`, `spearman`,
        `regret_1`, `regret_3` and `cost` (in full trainings). The correlation and the regrets are NaN
        unless `status` is "scored".
    """
    test = ranker.align(test, held_out=True)
    prefixes = sorted(set(get_paper_prefixes(test).values() if prefixes is None else prefixes))
    if not prefixes or prefixes[-1] >= len(test.fidelities):
        raise InputError(
            t"{Parameter('prefixes')} must hold numbers from 0 to {len(test.fidelities) - 1}, because the "
            t"last fidelity is the label, got {prefixes}."
        )
    final_utilities = test.final_utilities
    status = get_scoring_status(final_utilities)
    tables = []
    for prefix in prefixes:
        values = ranker.predict(test, prefix).to_numpy()
        measures = {
            "spearman": compute_spearman(values, final_utilities),
            "regret_1": compute_top_k_regret(values, final_utilities, 1),
            "regret_3": compute_top_k_regret(values, final_utilities, 3),
        }
        columns = {
            "dataset": test.datasets,
            "method": ranker.name,
            "prefix": prefix,
            "status": status,
            **{name: np.where(status == "scored", measure, np.nan) for name, measure in measures.items()},
            "cost": ranker.cost(test, prefix, resume),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def get_paper_prefixes(curves: MetaDataset) -> dict[str, int]:
    """Return the number of fidelities for each of "10%", "20%", "50%" and "100%". The label is excluded."""
    fidelity_count = len(curves.fidelities)
    return {
        f"{percentage}%": min(max(fidelity_count * percentage // 100, 1), fidelity_count - 1)
        for percentage in PAPER_PERCENTAGES
    }


def get_scoring_status(final_utilities: Array) -> Array:
    """Return, per dataset, "unscorable" (fewer than three final scores), "flat" (all equal) or "scored"."""
    is_unscorable = (~np.isnan(final_utilities)).sum(-1) < MIN_FINAL_SCORE_COUNT
    is_flat = np.fmax.reduce(final_utilities, -1) == np.fmin.reduce(final_utilities, -1)
    return np.select([is_unscorable, is_flat], ["unscorable", "flat"], "scored")


def compute_spearman(values: Array, final_utilities: Array) -> Array:
    """Return Spearman's ρ along the last axis, over the algorithms with a final score.

    Args:
        values: (..., algorithm_count) predictions, where higher is better. A constant prediction scores 0.
        final_utilities: Broadcasts against `values`, with NaN for an algorithm without a final score.
    """
    predicted_ranks = np.nan_to_num(compute_unit_ranks(_mask_unlabeled(values, final_utilities)) - 0.5)
    true_ranks = np.nan_to_num(compute_unit_ranks(final_utilities) - 0.5)
    norm = np.sqrt((predicted_ranks**2).sum(-1) * (true_ranks**2).sum(-1))
    return (predicted_ranks * true_ranks).sum(-1) / np.where(norm > 0, norm, 1)


def compute_top_k_regret(values: Array, final_utilities: Array, k: int = 1) -> Array:
    """Return the least regret among the `k` highest values, in expectation over random tie-breaking.

    The reference of the regret is the worst run. The arrays are as for `compute_spearman`.
    """
    values = _mask_unlabeled(values, final_utilities)
    regret = np.broadcast_to(compute_normalized_regret(final_utilities), values.shape)
    order = regret.argsort(-1)
    values, regret = np.take_along_axis(values, order, -1), np.take_along_axis(regret, order, -1)

    # Values above the k-th highest are always selected. Those equal to it are drawn for the remaining slots.
    slot_count = (~np.isnan(values)).sum(-1, keepdims=True).clip(1, k)
    threshold = -np.take_along_axis(np.sort(-values, -1), slot_count - 1, -1)
    is_selected, is_tied = values > threshold, values == threshold
    tie_count = is_tied.sum(-1, keepdims=True)
    draw_count = slot_count - is_selected.sum(-1, keepdims=True)

    # The probability that a tied algorithm is drawn, and that all other draws have at least its regret.
    worse_tie_count = tie_count - is_tied.cumsum(-1)
    probability = is_tied * comb(worse_tie_count, draw_count - 1) / comb(tie_count, draw_count).clip(1)
    selected_regret = np.min(regret, -1, where=is_selected, initial=1, keepdims=True)
    return (probability * np.fmin(regret, selected_regret)).sum(-1)


def _mask_unlabeled(values: Array, final_utilities: Array) -> Array:
    """Return comparable `values`, with NaN for each algorithm that has no final score."""
    return np.where(np.isnan(final_utilities), np.nan, to_comparable(values))


def compute_mean_interval(values: pd.Series) -> pd.Series:
    """Return the `mean` of one value per dataset, its 95% t-interval `low` to `high`, and `datasets`."""
    dataset_count, mean = values.count(), values.mean()
    half_width = np.nan
    if dataset_count > 1:
        t_quantile = stdtrit(dataset_count - 1, (1 + CONFIDENCE_LEVEL) / 2)
        half_width = t_quantile * values.std() / dataset_count**0.5
    return pd.Series(
        {"mean": mean, "low": mean - half_width, "high": mean + half_width, "datasets": dataset_count}
    )


def compute_paired_differences(
    results: pd.DataFrame, reference: str, measure: str = "spearman"
) -> pd.DataFrame:
    """Compare each method with `reference`, paired by dataset. Seeds are averaged first.

    Args:
        results: Rows of `evaluate` for one benchmark.
        reference: The method to subtract.
        measure: The column to compare.

    Returns:
        `compute_mean_interval` of the differences, indexed by method and prefix.
    """
    by_method = results.pivot_table(measure, ["prefix", "dataset"], "method")
    differences = by_method.drop(columns=reference).sub(by_method[reference], axis=0)
    long_differences = differences.melt(ignore_index=False).reset_index()
    return long_differences.groupby(["method", "prefix"])["value"].apply(compute_mean_interval).unstack()
