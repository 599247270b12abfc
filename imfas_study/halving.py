"""Notebook 2: successive halving, and the other rules that need no model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from imfas_core.evaluation import SIMPLE_RULES, compute_mean_interval, compute_top_k_regret, evaluate
from imfas_core.explorer.palette import METHOD_COLORS
from imfas_core.explorer.style import render_with_style
from imfas_core.halving import SuccessiveHalving, select_rung_indices
from imfas_core.metadataset import MetaDataset
from imfas_core.methods import make_ranker
from imfas_core.utils.labels import shorten_labels
from imfas_study.answer import Answer
from imfas_study.fractions import select_fractions, tabulate_by_fraction
from imfas_study.meta_dataset import select_scorable
from imfas_study.panels import BEST_RUN_COLOR, MUTED_COLOR, configure_curve_axes, draw_curve

HALVING_COLOR = METHOD_COLORS["successive_halving"]
MEASURES = ("spearman", "regret_1", "cost")


def tabulate_schedule(ranker: SuccessiveHalving, curves: MetaDataset) -> pd.DataFrame:
    """Return a row per rung before the last fidelity: candidates and cost so far, as means over datasets."""
    fidelities = curves.fidelities
    max_prefix = len(fidelities) - 1
    bracket = ranker.bracket(curves, max_prefix)
    rows = [
        {
            "fidelity": fidelities[step],
            "candidates": (bracket["fidelity"] == fidelities[step]).sum() / len(curves.datasets),
            "cost so far": ranker.cost(curves, step + 1).mean(),
            "cost without resuming": ranker.cost(curves, step + 1, resume=False).mean(),
        }
        for step in select_rung_indices(fidelities, ranker.factor)
        if step < max_prefix
    ]
    return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="rung"))


def tabulate_outcomes(ranker: SuccessiveHalving, curves: MetaDataset) -> pd.DataFrame:
    """Return what halving did with the best algorithm of each scorable dataset.

    Returns:
        A row per dataset: the best algorithm (`winner`), the last `rung` that it ran at, and halving's `pick`
        with its `regret`. Of algorithms tied for the best final score, the one ranked highest is the winner.
    """
    curves = ranker.align(select_scorable(curves))
    final_utilities = curves.final_utilities
    values = ranker.predict(curves, len(curves.fidelities) - 1).to_numpy()
    is_best = final_utilities == np.nanmax(final_utilities, axis=1, keepdims=True)
    best_values = np.where(is_best, values, -np.inf)
    pick_indices = np.where(np.isnan(final_utilities), -np.inf, values).argmax(axis=1)
    algorithms = np.array(curves.algorithms)
    columns = {
        "winner": algorithms[best_values.argmax(axis=1)],
        # Halving's value is the index of the last rung reached, plus a unit rank below 1.
        "rung": best_values.max(axis=1).astype(int) + 1,
        "pick": algorithms[pick_indices],
        "regret": compute_top_k_regret(values, final_utilities),
    }
    return pd.DataFrame(columns, pd.Index(curves.datasets, name="dataset"))


def score_rules(train: MetaDataset, test: MetaDataset, prefixes: Sequence[int] | None = None) -> pd.DataFrame:
    """Return the rows of `evaluate` for each of `SIMPLE_RULES`, fitted on `train`."""
    tables = [evaluate(make_ranker(method).fit(train), test, prefixes) for method in SIMPLE_RULES]
    return pd.concat(tables, ignore_index=True)


def tabulate_measures(results: pd.DataFrame, curves: MetaDataset) -> pd.DataFrame:
    """Return the means of `evaluate`'s `results`: a row per method, and a column per (measure, fraction)."""
    return pd.concat(
        {measure: tabulate_by_fraction(results, curves, measure) for measure in MEASURES}, axis=1
    )


def summarize_results(results: pd.DataFrame, curves: MetaDataset) -> Answer:
    """Return the notebook's answer, from the rows of `score_rules` on `curves`."""
    scored_rows = select_fractions(results[results["status"] == "scored"], curves)
    rows_by_setting = scored_rows.groupby(["method", "share"])

    def format_measures(method: str, fraction: str) -> str:
        rows = rows_by_setting.get_group((method, fraction))
        spearman = compute_mean_interval(rows["spearman"]).clip(-1, 1)
        return (
            f"ρ = {spearman['mean']:.2f} (95% interval {spearman['low']:.2f} to {spearman['high']:.2f}) "
            f"and a regret of {rows['regret_1'].mean():.3f}, for {rows['cost'].mean():.1f} full trainings"
        )

    final_spearman = tabulate_by_fraction(results, curves)["100%"]
    return Answer(
        f"On {scored_rows['dataset'].nunique()} held-out datasets, successive halving reaches "
        f"{format_measures('successive_halving', '100%')}. Last value at 50% of the fidelities reaches "
        f"{format_measures('last_value', '50%')}. The past datasets' average ranking has "
        f"ρ = {final_spearman['average_rank']:.2f} with no training at all. "
        "A learned method has to beat these.",
        headline={str(method): spearman for method, spearman in final_spearman.items()},
        tolerance=0.001,
    )


def _draw_bracket(axes: Axes, ranker: SuccessiveHalving, curves: MetaDataset, outcome: pd.Series) -> None:
    """Draw the bracket on the one dataset of `curves`. `outcome` is its row of `tabulate_outcomes`."""
    fidelities = curves.fidelities
    scores_by_algorithm = dict(zip(curves.algorithms, curves.scores[0], strict=True))
    bracket = ranker.bracket(curves, len(fidelities) - 1)
    last_evaluations = bracket.groupby("algorithm").last()
    for algorithm, last_fidelity in last_evaluations["fidelity"].items():
        scores = scores_by_algorithm[str(algorithm)]
        is_trained = fidelities <= last_fidelity
        draw_curve(axes, fidelities, scores, color=MUTED_COLOR, lw=0.7, zorder=1)
        draw_curve(axes, fidelities[is_trained], scores[is_trained], color=HALVING_COLOR, lw=1)
    stop_style: dict[str, Any] = {"color": HALVING_COLOR, "ms": 5, "label": "paid for, until stopped at ×"}
    axes.plot(last_evaluations["fidelity"], last_evaluations["score"], "x", **stop_style)

    labels = shorten_labels(curves.algorithms)
    styles = {
        "pick": {"color": HALVING_COLOR, "lw": 4, "alpha": 0.5},
        "winner": {"color": BEST_RUN_COLOR, "lw": 1.5, "ls": "--"},
    }
    for role, style in styles.items():
        algorithm = outcome[role]
        draw_curve(
            axes, fidelities, scores_by_algorithm[algorithm], label=f"{role}: {labels[algorithm]}", **style
        )
    configure_curve_axes(axes, curves, [outcome[role] for role in styles])

    axes.grid(False, axis="x")
    candidate_counts = bracket.groupby("fidelity").size()
    for fidelity in candidate_counts.index:
        axes.axvline(fidelity, color=MUTED_COLOR, lw=1, zorder=0)
    top_axis = axes.secondary_xaxis("top")
    top_axis.set_xticks(candidate_counts.index, candidate_counts.astype(str))
    top_axis.set_xlabel("candidates at each rung")
    top_axis.minorticks_off()


@render_with_style
def plot_brackets(ranker: SuccessiveHalving, curves: MetaDataset) -> Figure:
    """Plot the bracket on the datasets with the median and the highest regret."""
    outcomes = tabulate_outcomes(ranker, curves).sort_values("regret", kind="stable")
    dataset_labels = shorten_labels(curves.datasets)
    row_indices = {"Median regret": (len(outcomes) - 1) // 2, "Highest regret": -1}
    figure = Figure(figsize=(10, 4.6))
    for axes, (title, row_index) in zip(figure.subplots(1, 2), row_indices.items(), strict=True):
        dataset, outcome = outcomes.index[row_index], outcomes.iloc[row_index]
        _draw_bracket(axes, ranker, ranker.align(curves.select([dataset])), outcome)
        axes.set_title(f"{title}, {outcome['regret']:.2f}: {dataset_labels[dataset]}")
    return figure


@render_with_style
def plot_lost_winners(ranker: SuccessiveHalving, curves: MetaDataset) -> Figure:
    """Plot the fractions of the datasets and of the regret, by the rung at which halving lost the winner."""
    outcomes = tabulate_outcomes(ranker, curves)
    rung_count = len(tabulate_schedule(ranker, curves))
    labels = [f"stopped at rung {rung}" for rung in range(1, rung_count)]
    labels += ["outranked at the last rung", "picked"]
    group_indices = np.where(outcomes["regret"] == 0, rung_count, outcomes["rung"].clip(upper=rung_count) - 1)
    weights_by_title = {"share of datasets": None, "share of all regret": outcomes["regret"]}

    figure = Figure(figsize=(10, 1.3 + 0.32 * len(labels)))
    for axes, (title, weights) in zip(
        figure.subplots(1, 2, sharey=True), weights_by_title.items(), strict=True
    ):
        totals = np.bincount(group_indices, weights, minlength=len(labels))
        colors = [MUTED_COLOR] * rung_count + [HALVING_COLOR]
        bars = axes.barh(labels, totals / (totals.sum() or 1), color=colors)
        axes.bar_label(bars, fmt="{:.0%}", padding=3)
        axes.set(xlabel=title, xlim=(0, 1.1), xticks=np.linspace(0, 1, 5))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(False, axis="y")
    figure.axes[0].invert_yaxis()
    figure.axes[0].set_ylabel("the winner was")
    return figure
