"""Means, Optuna's frontier, and intervals, from the table of `compare_pruners`."""

import numpy as np
import pandas as pd

from imfas_study.pruner.recorded import BASELINE_PRUNERS, IMFAS_PRUNER, MEDIAN_PRUNER

RESAMPLE_COUNT = 200
INTERVAL_QUANTILES = [0.025, 0.975]
MIN_SEARCH_COUNT = 8  # A bootstrap interval from fewer searches is too narrow to decide anything.
FRONTIER_GAIN = "regret_below_frontier"


def compute_means(scores: pd.DataFrame) -> pd.DataFrame:
    """Return each pruner's mean `cost`, `regret` and `lost`, cheapest first."""
    return scores.groupby("pruner")[["cost", "regret", "lost"]].mean().sort_values("cost")


def select_frontier(means: pd.DataFrame) -> pd.DataFrame:
    """Return the baselines in `means` that have less regret than every cheaper baseline."""
    baselines = means[means.index.isin(list(BASELINE_PRUNERS))].sort_values(["cost", "regret"])
    cheaper_regret = baselines["regret"].cummin().shift(fill_value=np.inf)
    return baselines[baselines["regret"] < cheaper_regret]


def interpolate_frontier(means: pd.DataFrame, cost: float) -> float:
    """Return the frontier's regret at `cost`. Beyond its ends, that is the nearest baseline's."""
    frontier = select_frontier(means)
    return float(np.interp(cost, frontier["cost"], frontier["regret"]))


def summarize_collections(scores: pd.DataFrame) -> pd.DataFrame:
    """Return imfas's means per collection and overall, beside `MedianPruner`'s and the frontier's regret."""
    rows = {}
    for collection, collection_scores in [*scores.groupby("collection", sort=False), ("all", scores)]:
        means = compute_means(collection_scores)
        rows[collection] = {
            **means.loc[IMFAS_PRUNER],
            **means.loc[MEDIAN_PRUNER].add_prefix("median_"),
            "frontier_regret": interpolate_frontier(means, means.loc[IMFAS_PRUNER, "cost"]),
        }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("collection")


def compute_comparisons(means: pd.DataFrame) -> dict[str, float]:
    """Return imfas's pruner relative to `MedianPruner` and to the frontier. A ratio to 0 is NaN."""
    pruner, median = means.loc[IMFAS_PRUNER], means.loc[MEDIAN_PRUNER]
    frontier_regret = interpolate_frontier(means, pruner["cost"])
    return {
        "cost_vs_median": pruner["cost"] / median["cost"],
        "regret_vs_median": pruner["regret"] / (median["regret"] or np.nan),
        "regret_vs_frontier": pruner["regret"] / (frontier_regret or np.nan),
        FRONTIER_GAIN: frontier_regret - pruner["regret"],
    }


def bootstrap_comparisons(scores: pd.DataFrame) -> pd.DataFrame:
    """Return `compute_comparisons` as `value`, with the 95% interval `low` to `high`.

    Each collection's draws are resampled, in the same way for all pruners.
    """
    rng = np.random.default_rng(0)
    table = scores.pivot(index=["collection", "draw"], columns="pruner", values=["cost", "regret"])
    collection_rows = table.groupby("collection").indices.values()
    resamples = []
    for _ in range(RESAMPLE_COUNT):
        row_indices = np.concatenate([rng.choice(rows, len(rows)) for rows in collection_rows])
        means = table.to_numpy()[row_indices].mean(axis=0).reshape(2, -1).T
        resamples.append(compute_comparisons(pd.DataFrame(means, table["cost"].columns, ["cost", "regret"])))
    low, high = pd.DataFrame(resamples).quantile(INTERVAL_QUANTILES).to_numpy()
    values = pd.Series(compute_comparisons(compute_means(scores)))
    return pd.DataFrame({"value": values, "low": low, "high": high}).rename_axis("measure")
