"""Figures of what imfas_zero was trained on, what it forecasts, and how it scores."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from imfas_core import Forecaster, MetaDataset
from imfas_core.explorer.palette import get_method_color
from imfas_core.explorer.style import render_with_style
from imfas_core.forecasting.learning_rate import hide_learning_rate
from imfas_core.utils.curves import Array
from imfas_core.utils.ranks import compute_unit_ranks
from imfas_study.panels import BEST_RUN_COLOR, MUTED_COLOR
from imfas_study.pretraining.sampler import FAMILY_PROBABILITIES
from imfas_study.pretraining.sweeps import train_sweep
from imfas_study.pretraining.synthetic import generate_searches
from imfas_study.pretraining.trained import train_search

EXAMPLE_COUNT = 2  # searches per column
EXAMPLE_RUN_COUNT = 20
LATEST_SCORE_COLOR = "#888888"


@render_with_style
def plot_training_data(seed: int) -> Figure:
    """Plot a column per family of generated searches."""
    rng, fractions = np.random.default_rng(seed), np.arange(1, 21) / 20
    # A trained search fills its column with its two metrics.
    columns = {
        f"really trained:\n{name}": train(seed).utility[:, :EXAMPLE_RUN_COUNT, 1::2]
        for name, train in {"search": train_search, "sweep": train_sweep}.items()
    }
    for family in FAMILY_PROBABILITIES:
        corpus = generate_searches(rng, EXAMPLE_COUNT, EXAMPLE_RUN_COUNT, fractions, {family: 1})
        columns[f"synthetic:\n{family}"] = corpus.utility

    figure = Figure(figsize=(14, 4))
    grid = figure.subplots(EXAMPLE_COUNT, len(columns), sharex=True)
    for panels, (title, searches) in zip(grid.T, columns.items(), strict=True):
        panels[0].set_title(title)
        for axes, utility in zip(panels, searches, strict=True):
            _draw_search(axes, fractions, utility)
    figure.supxlabel("fraction of the plan", fontsize="medium")
    figure.supylabel("score (higher is better)", fontsize="medium")
    return figure


def _draw_search(axes: Axes, fractions: Array, utility: Array) -> None:
    axes.plot(fractions, utility.T, color=get_method_color("imfas_zero"), lw=0.7, alpha=0.55)
    axes.plot(fractions, utility[utility[:, -1].argmax()], color=BEST_RUN_COLOR, lw=1.4)
    axes.set(xticks=[0, 1], yticks=[])
    low, high = np.quantile(utility[np.isfinite(utility)], [0.15, 1])
    if low < high:
        axes.set_ylim(low, high + (high - low) / 12)


@render_with_style
def plot_forecast(full_curves: MetaDataset, ranking: pd.DataFrame, prefix: int) -> Figure:
    """Plot one search's curves, and each run's interval after `prefix` epochs beside its final score."""
    figure = Figure(figsize=(10, 3.8))
    left, right = figure.subplots(1, 2, sharey=True)
    epochs, scores, color = full_curves.fidelities, full_curves.scores[0], get_method_color("imfas_zero")
    left.plot(epochs, scores.T, color=MUTED_COLOR, lw=1)
    left.plot(epochs[:prefix], scores[:, :prefix].T, color=color, lw=1, marker=".")
    left.set(title="Observed, and still to come", xlabel="epoch", ylabel=full_curves.metric)
    left.xaxis.set_major_locator(MaxNLocator(integer=True))

    positions = np.arange(len(ranking)) + 1
    scores = scores[pd.Index(full_curves.algorithms).get_indexer(ranking["algorithm"])]
    interval = ranking["forecast_low"], ranking["forecast_high"]
    right.vlines(positions, *interval, color=color, lw=7, alpha=0.35, label="80% interval")
    right.plot(positions, ranking["forecast"], "_", color=color, ms=10, mew=2, label="forecast")
    right.plot(positions, scores[:, prefix - 1], ".", color=LATEST_SCORE_COLOR, label="latest score")
    right.plot(positions, scores[:, -1], "x", color=BEST_RUN_COLOR, label="real final score")
    right.set(title="Each run's forecast", xlabel="run, in the predicted order", xticks=positions)
    right.legend(loc="best")
    return figure


@render_with_style
def plot_crossing(forecaster: Forecaster, sweep: MetaDataset) -> Figure:
    """Plot a sweep's curves, and the probability that `forecaster` gives its best run at each step."""
    figure = Figure(figsize=(10, 3.9))
    left, right = figure.subplots(1, 2, sharex=True)
    losses, steps = sweep.scores[0], sweep.fidelities
    peak_rates = np.max(sweep.run_learning_rates, axis=1)
    colors = colormaps["viridis"](0.9 * compute_unit_ranks(peak_rates))
    best_index = losses[:, -1].argmin()
    for index in peak_rates.argsort():
        is_best = index == best_index
        label = f"{peak_rates[index]:.2g}" + (" (best)" if is_best else "")
        left.plot(steps, losses[index], color=colors[index], lw=2.8 if is_best else 1.1, label=label)
    lowest, highest = losses.min(), np.median(losses[:, 1])
    left.set(title="Validation loss", xlabel="training step", ylabel=sweep.metric)
    left.set_ylim(lowest - (highest - lowest) / 20, highest)
    figure.legend(*left.get_legend_handles_labels(), title="peak rate", loc="outside left center")

    prefixes = range(1, len(steps))
    for label, curves, style in (("logged", sweep, "-"), ("hidden", hide_learning_rate(sweep), "--")):
        probabilities = [forecaster.forecasts(curves, prefix)[0].p_best[best_index] for prefix in prefixes]
        right.plot(
            steps[:-1], probabilities, style, color=get_method_color("imfas_zero"), label=f"rate {label}"
        )
    right.set(title="p_best of the run that ends best", xlabel="training step", ylim=(0, None))
    right.legend(loc="best")
    return figure


@render_with_style
def plot_error_ratios(ratios: pd.DataFrame) -> Figure:
    """Plot the table of `compute_error_ratios`, with a panel per start."""
    figure = Figure(figsize=(10, 1.6 + 0.32 * len(ratios)))
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    titles = {"cold": "Cold: no run has finished", "warm": "Warm: a quarter has finished"}
    for axes, (start, title) in zip(panels, titles.items(), strict=True):
        axes.axvline(1, color=get_method_color("last_value"), lw=2, label="last_value")
        for marker, method in zip("s^o", ratios.columns.unique("method"), strict=True):
            axes.plot(
                ratios[method, start], ratios.index, marker, color=get_method_color(method), label=method
            )
        axes.set(title=title, xlabel="error ratio (lower is better)")
    panels[0].set_ylim(len(ratios) - 0.5, -0.5)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure
