"""The calibration of a forecaster's intervals and probabilities on held-out datasets."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from imfas_core.evaluation import get_scoring_status
from imfas_core.metadataset import MetaDataset
from imfas_core.ranker import Ranker

RISK = 0.05
FORECAST_KEYS = ["prefix", "dataset"]  # the columns that identify one forecast
PROBABILITY_BIN_EDGES = [0, 0.02, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 1]


def compute_outcomes(ranker: Ranker, test: MetaDataset, prefixes: Sequence[int]) -> pd.DataFrame:
    """Compare the rankings of a fitted forecaster with the final results.

    Args:
        ranker: The forecaster.
        test: Finished held-out curves.
        prefixes: The numbers of fidelities to forecast from.

    Returns:
        The rows of `rank` for each prefix and run that has a final score, with these further columns.
        `covered` and `score_covered`: whether the 80% intervals hold the final rank and score. Where final
        scores are missing, the ranks of the others are spread over all candidates. `best`: 1 for the best
        run, divided among runs that tie. `stopped`: whether the run is among those of lowest `p_best` whose
        probabilities sum to at most RISK.
    """
    test = test.select(np.array(test.datasets)[get_scoring_status(test.final_utilities) == "scored"])
    labels = pd.MultiIndex.from_product([test.datasets, test.algorithms], names=["dataset", "algorithm"])
    final_utilities = pd.Series(test.final_utilities.ravel(), labels, name="final")
    rankings = [ranker.rank_aligned(ranker.align(test, prefix)).assign(prefix=prefix) for prefix in prefixes]
    rows = pd.concat(rankings, ignore_index=True).join(final_utilities, on=labels.names)

    by_forecast = rows.groupby(FORECAST_KEYS)["final"]
    rank_scale = (by_forecast.transform("size") - 1) / (by_forecast.transform("count") - 1)
    final_ranks = ((by_forecast.rank(ascending=False) - 1) * rank_scale + 1).round()
    final_scores = rows["final"] * (1 if test.direction == "maximize" else -1)
    is_best = rows["final"] == by_forecast.transform("max")
    cumulative_risk = rows.sort_values("p_best", kind="stable").groupby(FORECAST_KEYS)["p_best"].cumsum()
    return rows.assign(
        covered=final_ranks.between(rows["rank_low"], rows["rank_high"]),
        score_covered=final_scores.between(rows["forecast_low"], rows["forecast_high"]),
        best=is_best / is_best.groupby([rows[key] for key in FORECAST_KEYS]).transform("sum"),
        stopped=cumulative_risk <= RISK,
    ).dropna(subset="final")


def tabulate_coverage(outcomes: pd.DataFrame) -> pd.DataFrame:
    """Return the coverage of the rank intervals: a row per benchmark, and a column per fraction."""
    return outcomes.pivot_table("covered", "benchmark", "share", sort=False)


def compute_calibration_metrics(outcomes: pd.DataFrame) -> pd.Series:
    """Return the coverage of both intervals, and what stopping runs at RISK saves and loses."""
    keys = [key for key in ("benchmark", "share", *FORECAST_KEYS) if key in outcomes]
    best_runs = outcomes[outcomes["best"] > 0]
    return pd.Series(
        {
            "ranks covered": outcomes["covered"].mean(),
            "scores covered": outcomes["score_covered"].mean(),
            "runs stopped": outcomes["stopped"].mean(),
            "best run lost": best_runs.groupby(keys)["stopped"].all().mean(),
        }
    )


def tabulate_reliability(outcomes: pd.DataFrame) -> pd.DataFrame:
    """Return, for bins of `p_best`, its mean, the frequency of ending best, and the number of runs."""
    bins = pd.cut(outcomes["p_best"].clip(0, 1), PROBABILITY_BIN_EDGES, include_lowest=True)
    return outcomes.groupby(bins, observed=True).agg(
        stated=("p_best", "mean"), observed=("best", "mean"), count=("best", "size")
    )
