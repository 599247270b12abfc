"""Forecasts of single searches, scored against how those searches really ended."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from imfas_core import Forecaster, MetaDataset, Ranker, make_ranker
from imfas_core.evaluation import compute_spearman
from imfas_core.sweep import Experiment, run_experiments
from imfas_core.utils.curves import Array
from imfas_study.answer import Answer, escape_markdown, join_words
from imfas_study.zero.baselines import PowerLaw, SmoothedLastValue
from imfas_study.zero.searches import load_collection, sample_subsets

PERCENTAGES = (10, 20, 50)
METHODS = ("last_value", SmoothedLastValue, PowerLaw, "imfas_zero")
COVERAGE_COLUMNS = ["rank coverage", "score coverage"]
ACCEPTED_COVERAGE = (0.70, 0.92)  # of an 80% interval
MIN_ERROR = 1e-4
BOOTSTRAP_COUNT = 200


class Snapshot(NamedTuple):
    """A search under way."""

    start: str  # "cold" if no run has finished, and "warm" if a quarter has
    percentage: int  # of the steps that the unfinished runs have reached
    curves: MetaDataset
    is_unfinished: Array


def iter_snapshots(search: MetaDataset) -> Iterator[Snapshot]:
    """Yield the snapshots on which `search` is scored. Its runs are in random order, so the first finish."""
    _, run_count, step_count = search.shape
    for start, finished_count in (("cold", 0), ("warm", run_count // 4)):
        is_unfinished = np.arange(run_count) >= finished_count
        for percentage in PERCENTAGES:
            is_future = np.arange(step_count) >= max(step_count * percentage // 100, 1)
            yield Snapshot(start, percentage, search.hide(is_unfinished[:, None] & is_future), is_unfinished)


def score_searches(rankers: Sequence[Ranker], searches: Sequence[MetaDataset]) -> pd.DataFrame:
    """Return a row per search, snapshot and method, with `error` and, for a forecaster, its coverage."""
    return pd.DataFrame(
        {"draw": draw, "start": snapshot.start, "percentage": snapshot.percentage, "method": ranker.name}
        | _score_snapshot(ranker, search, snapshot)
        for draw, search in enumerate(searches)
        for snapshot in iter_snapshots(search)
        for ranker in rankers
    )


def _score_snapshot(ranker: Ranker, search: MetaDataset, snapshot: Snapshot) -> dict[str, float]:
    """Score the unfinished runs. `error` is 1 − ρ, or NaN if they all end with the same score."""
    ranking = ranker.rank(snapshot.curves).set_index("algorithm").loc[list(search.algorithms)]
    ranking = ranking.assign(
        final_utility=search.final_utilities[0],
        final_score=search.scores[0, :, -1],
        final_rank=rankdata(-search.final_utilities[0]),
    )[snapshot.is_unfinished]
    is_constant = ranking["final_utility"].nunique() == 1
    spearman = compute_spearman(-ranking["rank"].to_numpy(float), ranking["final_utility"].to_numpy())
    measures = {"error": np.nan if is_constant else 1 - float(spearman)}
    if isinstance(ranker, Forecaster):
        measures["rank coverage"] = (
            ranking["final_rank"].between(ranking["rank_low"], ranking["rank_high"]).mean()
        )
        measures["score coverage"] = (
            ranking["final_score"].between(ranking["forecast_low"], ranking["forecast_high"]).mean()
        )
    return measures


def score_collections(
    rankers: Sequence[Ranker], collections: Mapping[str, Sequence[MetaDataset]]
) -> pd.DataFrame:
    """Return the rows of `score_searches` for each collection, with the column `collection`."""
    tables = [
        score_searches(rankers, searches).assign(collection=name) for name, searches in collections.items()
    ]
    return pd.concat(tables, ignore_index=True)


def _score_methods(searches: Sequence[MetaDataset]) -> pd.DataFrame:
    return score_searches([make_ranker(method) for method in METHODS], searches)


def compare_methods(
    collections: Mapping[str, Sequence[MetaDataset]], workers: int | None = None
) -> pd.DataFrame:
    """Return `score_collections` for imfas_zero and its baselines, in parallel and cached."""
    experiments = [
        Experiment({"collection": name}, _score_methods, [searches]) for name, searches in collections.items()
    ]
    return run_experiments(experiments, workers=workers)


def sample_collections(
    names: Sequence[str], draw_count: int = 32, seed: int = 0
) -> dict[str, list[MetaDataset]]:
    """Return `draw_count` subsets of each named collection of real searches."""
    return {name: list(sample_subsets(load_collection(name), draw_count, seed)) for name in names}


def compute_error_ratios(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each method's error over last value's, with a row per collection and (method, start) columns.

    Errors are averaged over draws, and ratios geometrically over percentages and, in the row "all", over
    collections.
    """
    errors = rows.pivot_table("error", ["collection", "percentage"], ["method", "start"], sort=False)
    errors = errors.clip(lower=MIN_ERROR)
    ratios = errors.drop(columns="last_value", level="method").div(errors["last_value"], level="start")
    log_ratios = ratios.map(np.log).groupby("collection", sort=False).mean()
    log_ratios.loc["all"] = log_ratios.mean()
    return log_ratios.map(np.exp)


def compute_ratio_interval(rows: pd.DataFrame, start: str, method: str = "imfas_zero") -> Array:
    """Return a 95% interval of the error ratio over all collections, by resampling each one's draws."""
    rng = np.random.default_rng(0)
    log_ratios = []
    for _, collection_rows in rows[rows["start"] == start].groupby("collection"):
        errors = collection_rows.pivot_table("error", "draw", ["method", "percentage"])
        draw_indices = rng.integers(len(errors), size=(BOOTSTRAP_COUNT, len(errors)))
        actual, reference = (errors[name].to_numpy()[draw_indices].mean(1) for name in (method, "last_value"))
        log_ratios.append(np.log(actual.clip(MIN_ERROR) / reference.clip(MIN_ERROR)).mean(1))
    return np.exp(np.quantile(np.mean(log_ratios, axis=0), [0.025, 0.975]))


def compute_coverage(rows: pd.DataFrame, method: str = "imfas_zero") -> pd.DataFrame:
    """Return the coverage of the 80% intervals, with a row per collection and (measure, start) columns."""
    coverage = rows[rows["method"] == method].pivot_table(COVERAGE_COLUMNS, "collection", "start", sort=False)
    coverage.loc["all"] = coverage.mean()
    return coverage


def summarize_results(rows: pd.DataFrame) -> Answer:
    """Answer "Yes" only if both error ratios are below 1 beyond noise, and every coverage is near 0.8."""
    ratios, coverage = compute_error_ratios(rows)["imfas_zero"], compute_coverage(rows)
    intervals = {start: compute_ratio_interval(rows, start) for start in ("cold", "warm")}
    is_ahead = [high < 1 for _, high in intervals.values()]
    lowest, highest = coverage.min(axis=None), coverage.max(axis=None)
    is_calibrated = ACCEPTED_COVERAGE[0] <= lowest and highest <= ACCEPTED_COVERAGE[1]
    verdict = "Yes" if all(is_ahead) and is_calibrated else "In part" if any(is_ahead) else "Not shown here"

    cold, warm = (
        f"{ratios.loc['all', start]:.2f} times (95% interval {low:.2f} to {high:.2f})"
        for start, (low, high) in intervals.items()
    )
    by_collection = ratios.drop(index="all")
    losses = [
        f"{name} ({start})" for start, column in by_collection.items() for name in column.index[column > 1]
    ]
    return Answer(
        f"{verdict}. With no history, the ranking error of imfas_zero is {cold} that of last value "
        f"while no run has finished, and {warm} once a quarter has. "
        + (f"It is behind last value on {escape_markdown(join_words(losses))}. " if losses else "")
        + f"Its 80% intervals hold {lowest:.0%} to {highest:.0%} of the true ranks and scores.",
        headline={
            "cold": ratios.loc["all", "cold"],
            "warm": ratios.loc["all", "warm"],
            "lowest coverage": lowest,
        },
        tolerance=0.03,
    )
