"""Notebook 1: how well a meta-dataset's early scores predict its final rankings, with no model."""

import math

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from imfas_core.evaluation import (
    compute_mean_interval,
    compute_spearman,
    compute_top_k_regret,
    get_paper_prefixes,
    get_scoring_status,
)
from imfas_core.explorer.palette import METHOD_COLORS
from imfas_core.explorer.style import render_with_style
from imfas_core.metadataset import MetaDataset
from imfas_core.utils.curves import Array, compute_nanmean, fill_forward
from imfas_core.utils.errors import InputError
from imfas_core.utils.labels import shorten_labels
from imfas_core.utils.ranks import compute_unit_ranks
from imfas_study.answer import Answer
from imfas_study.fractions import EARLY_FRACTIONS, select_fractions
from imfas_study.panels import (
    BEST_RUN_COLOR,
    MUTED_COLOR,
    configure_curve_axes,
    configure_fidelity_axis,
    draw_curve,
    format_metric,
)

MAX_COMPARISONS_PER_ALGORITHM = 60
EXAMPLE_QUANTILES = (0.1, 0.5, 0.9)
MAX_RANK_GROUP_COUNT = 5
MAX_ROW_LABEL_COUNT = 25
EARLY_SCORE_COLOR = METHOD_COLORS["last_value"]  # That method ranks by the early scores.


def tabulate_overview(curves: MetaDataset) -> pd.DataFrame:
    """Return a one-column table of the size of `curves`, and of what is missing."""
    fidelities, meta_features = curves.fidelities, curves.meta_features
    status = get_scoring_status(curves.final_utilities)
    if meta_features is None:
        meta_feature_summary = "none"
    else:
        missing_count = meta_features.isna().all(axis=1).sum()
        meta_feature_summary = f"{meta_features.shape[1]}; {missing_count} datasets have none"
    rows = {
        "source": curves.source.partition(";")[0],
        "metric": format_metric(curves),
        "datasets": len(curves.datasets),
        "algorithms": len(curves.algorithms),
        "fidelities": f"{len(fidelities)}, from {fidelities[0]:g} to {fidelities[-1]:g}",
        "missing": f"{np.isnan(curves.scores).mean():.1%} of all scores",
        "meta-features": meta_feature_summary,
        "datasets with fewer than 3 final scores": (status == "unscorable").sum(),
        "datasets with all final scores equal": (status == "flat").sum(),
    }
    return pd.Series(rows).to_frame("")


def select_scorable(curves: MetaDataset) -> MetaDataset:
    """Return the datasets of `curves` that have a final ranking to compare with."""
    datasets = np.array(curves.datasets)[get_scoring_status(curves.final_utilities) == "scored"]
    if not len(datasets) or len(curves.fidelities) < 2:
        raise InputError(
            "`curves` must have two fidelities, and a dataset with three final scores that are not all equal."
        )
    return curves.select(datasets.tolist())


def measure_early_scores(curves: MetaDataset) -> pd.DataFrame:
    """Compare the order of the latest scores with the final ranking.

    Returns:
        A row per scorable `dataset` and `fidelity` before the last. `crossing` is the fraction of pairs whose
        order reverses, `spearman` is the rank correlation, and `leader_wins` is the probability that the
        top algorithm (a random one of a tie) ends best.
    """
    curves = select_scorable(curves)
    early_utilities = fill_forward(curves.utility)[..., :-1].swapaxes(1, 2)  # (dataset, fidelity, algorithm)
    final_utilities = curves.final_utilities[:, None]
    is_best = final_utilities == np.nanmax(final_utilities, axis=-1, keepdims=True)
    # With 0 for the best and -1 for all others, the regret is the probability of a wrong pick.
    binary_utilities = np.where(np.isnan(final_utilities), np.nan, is_best - 1.0)
    measures = {
        "crossing": _compute_crossing_fraction(early_utilities, final_utilities),
        "spearman": compute_spearman(early_utilities, final_utilities),
        "leader_wins": 1 - compute_top_k_regret(early_utilities, binary_utilities),
    }
    index = pd.MultiIndex.from_product(
        [curves.datasets, curves.fidelities[:-1]], names=["dataset", "fidelity"]
    )
    return pd.DataFrame({name: values.ravel() for name, values in measures.items()}, index).reset_index()


def _compute_crossing_fraction(early_utilities: Array, final_utilities: Array) -> Array:
    """Return the fraction of pairs along the last axis whose order reverses. A tie is no crossing.

    Each algorithm is compared with at most `MAX_COMPARISONS_PER_ALGORITHM` random others.
    """
    order = np.random.default_rng(0).permutation(early_utilities.shape[-1])
    early_ranks = compute_unit_ranks(early_utilities[..., order])
    final_ranks = compute_unit_ranks(final_utilities[..., order])
    crossing_count = np.zeros(early_ranks.shape[:-1])
    pair_count = np.zeros(early_ranks.shape[:-1])
    for shift in range(1, min(len(order), MAX_COMPARISONS_PER_ALGORITHM + 1)):
        early_difference = early_ranks - np.roll(early_ranks, shift, axis=-1)
        final_difference = final_ranks - np.roll(final_ranks, shift, axis=-1)
        concordance = early_difference * final_difference
        crossing_count += (concordance < 0).sum(axis=-1)
        pair_count += (~np.isnan(concordance)).sum(axis=-1)
    return crossing_count / np.where(pair_count > 0, pair_count, np.nan)


def tabulate_early_scores(curves: MetaDataset) -> pd.DataFrame:
    """Return the means of `measure_early_scores`, with a row per fraction of the fidelities in the paper."""
    means = measure_early_scores(curves).drop(columns="dataset").groupby("fidelity", as_index=False).mean()
    rows = select_fractions(means.assign(prefix=means.index + 1), curves)
    return rows.drop(columns="prefix").set_index("share").rename_axis("seen")


def summarize_results(curves: MetaDataset) -> Answer:
    """Return the notebook's answer for `curves`."""
    table = tabulate_early_scores(curves)
    spearman, win_rate = table["spearman"], table["leader_wins"]
    measures = measure_early_scores(curves)
    early_spearman = measures.loc[measures["fidelity"] == table.loc["10%", "fidelity"], "spearman"]
    interval = compute_mean_interval(early_spearman).clip(-1, 1)
    return Answer(
        f"After 10% of the fidelities, the order of the scores has ρ = {spearman['10%']:.2f} with the final "
        f"ranking (95% interval {interval['low']:.2f} to {interval['high']:.2f}), and the leader goes "
        f"on to win on {win_rate['10%']:.0%} of the {len(early_spearman)} datasets. After 50%, these are "
        f"{spearman['50%']:.2f} and {win_rate['50%']:.0%}.",
        headline={"ρ at 10%": spearman["10%"], "leader wins at 10%": win_rate["10%"]},
        tolerance=0.001,
    )


@render_with_style
def plot_example_curves(curves: MetaDataset) -> Figure:
    """Plot the datasets at `EXAMPLE_QUANTILES` of the crossing fraction after the first fidelity."""
    crossing = measure_early_scores(curves).groupby("dataset")["crossing"].first()
    crossing = crossing.dropna().sort_values(kind="stable")
    algorithm_labels = shorten_labels(curves.algorithms)
    dataset_labels = shorten_labels(curves.datasets)
    figure = Figure(figsize=(10, 3.9))
    for axes, quantile in zip(figure.subplots(1, len(EXAMPLE_QUANTILES)), EXAMPLE_QUANTILES, strict=True):
        dataset = crossing.index[round(quantile * (len(crossing) - 1))]
        dataset_curves = curves.select([dataset])
        [scores] = dataset_curves.scores
        for curve in scores:
            draw_curve(axes, curves.fidelities, curve, color=MUTED_COLOR, lw=0.9)

        has_final_score = ~np.isnan(dataset_curves.final_utilities[0])
        utility = np.where(has_final_score[:, None], dataset_curves.utility[0], np.nan)
        # At a fidelity with no finite score, `nanargmax` could return a missing one.
        first_step = np.isfinite(utility).any(axis=0).argmax()
        highlights = (("first leader", first_step, EARLY_SCORE_COLOR, 3), ("winner", -1, BEST_RUN_COLOR, 1.5))
        highlighted_algorithms = []
        for role, step, color, width in highlights:
            index = np.nanargmax(utility[:, step])
            highlighted_algorithms.append(curves.algorithms[index])
            label = f"{role}: {algorithm_labels[curves.algorithms[index]]}"
            draw_curve(axes, curves.fidelities, scores[index], label=label, color=color, lw=width)
        axes.set_title(f"{dataset_labels[dataset]}\n{crossing[dataset]:.0%} of pairs cross")
        configure_curve_axes(axes, dataset_curves, highlighted_algorithms)
    return figure


@render_with_style
def plot_early_against_final(curves: MetaDataset) -> Figure:
    """Plot crossings and correlation by fidelity: the median over datasets, and the middle 50% and 80%."""
    measures_by_fidelity = measure_early_scores(curves).groupby("fidelity")
    figure = Figure(figsize=(10, 3.3))
    crossing_axes, spearman_axes = figure.subplots(1, 2)
    for axes, measure in ((crossing_axes, "crossing"), (spearman_axes, "spearman")):
        quantiles = measures_by_fidelity[measure].quantile(np.array([0.1, 0.25, 0.5, 0.75, 0.9])).unstack()
        axes.plot(quantiles.index, quantiles[0.5], "o-", color=EARLY_SCORE_COLOR, label="median dataset")
        for low, high, alpha in ((0.25, 0.75, 0.3), (0.1, 0.9, 0.15)):
            style = {"color": EARLY_SCORE_COLOR, "alpha": alpha, "lw": 0, "label": f"middle {high - low:.0%}"}
            axes.fill_between(quantiles.index, quantiles[low], quantiles[high], **style)
        configure_fidelity_axis(axes, curves.fidelities[:-1])
    crossing_axes.set(
        title="Crossings still to come", ylabel="pairs that end the other way round", ylim=(0, None)
    )
    crossing_axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    crossing_axes.legend()
    spearman_axes.set(title="Agreement with the final ranking", ylabel="Spearman's ρ", ylim=(None, 1))
    return figure


def _compute_transition_matrix(early_utilities: Array, final_utilities: Array, group_count: int) -> Array:
    """Return the fraction of each early rank group (rows, best first) that ends in each final one."""
    is_paired = ~np.isnan(early_utilities) & ~np.isnan(final_utilities)
    early_ranks, final_ranks = (
        1 - compute_unit_ranks(np.where(is_paired, utilities, np.nan))[is_paired]
        for utilities in (early_utilities, final_utilities)
    )
    counts = np.histogram2d(early_ranks, final_ranks, bins=group_count, range=[(0, 1), (0, 1)])[0]
    return counts / counts.sum(axis=1, keepdims=True).clip(1)


@render_with_style
def plot_rank_transitions(curves: MetaDataset) -> Figure:
    """Plot where the algorithms in each group of an early ranking end."""
    curves = select_scorable(curves)
    group_count = min(MAX_RANK_GROUP_COUNT, len(curves.algorithms))
    labels = ["best", *map(str, range(2, group_count)), "worst"]
    figure = Figure(figsize=(10, 3.4))
    for axes, fraction in zip(figure.subplots(1, len(EARLY_FRACTIONS)), EARLY_FRACTIONS, strict=True):
        step = get_paper_prefixes(curves)[fraction] - 1
        early_utilities = fill_forward(curves.utility)[..., step]
        sns.heatmap(
            _compute_transition_matrix(early_utilities, curves.final_utilities, group_count),
            ax=axes,
            annot=True,
            fmt=".0%",
            vmin=0,
            vmax=1,
            cmap="Blues",
            cbar=False,
            xticklabels=labels,
            yticklabels=labels,
        )
        title = f"{fraction} seen (fidelity {curves.fidelities[step]:g})"
        axes.set(title=title, xlabel="final rank", ylabel="early rank")
        axes.tick_params(axis="y", rotation=0)
    return figure


@render_with_style
def plot_final_ranks(curves: MetaDataset) -> Figure:
    """Plot every final ranking: algorithms by their mean rank, and datasets by their deviation from it."""
    ranks = compute_unit_ranks(select_scorable(curves).final_utilities)
    mean_ranks = compute_nanmean(ranks, 0, empty=0)
    algorithm_order = np.argsort(-mean_ranks, kind="stable")
    dataset_order = compute_nanmean(abs(ranks - mean_ranks), 1).argsort(kind="stable")
    figure = Figure(figsize=(10, 4.4))
    axes = figure.subplots()
    ordered_ranks = ranks[np.ix_(dataset_order, algorithm_order)]
    image = axes.imshow(ordered_ranks.T, aspect="auto", cmap="viridis", vmin=0, vmax=1, interpolation="none")

    labels = shorten_labels(curves.algorithms)
    rows = range(0, len(algorithm_order), math.ceil(len(algorithm_order) / MAX_ROW_LABEL_COUNT))
    axes.set_yticks(rows, [labels[curves.algorithms[algorithm_order[row]]] for row in rows], fontsize=8)
    axes.set(xticks=[], xlabel=f"{len(dataset_order)} datasets, from the most usual ranking to the least")
    axes.grid(False)
    figure.colorbar(image, label="final rank", pad=0.01).set_ticks([0, 1], labels=["worst", "best"])
    return figure
