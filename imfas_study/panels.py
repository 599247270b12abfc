"""Figures, and parts of figures, that several notebooks share."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from imfas_core.evaluation import compute_mean_interval
from imfas_core.explorer.palette import get_method_color
from imfas_core.explorer.style import render_with_style
from imfas_core.metadataset import MetaDataset
from imfas_core.utils.curves import Array

BEST_RUN_COLOR = "#111111"
MUTED_COLOR = "#c8c8c8"
MAX_COLUMN_COUNT = 4
MAX_LOG_TICK_COUNT = 4
CLIPPED_QUANTILE = 0.05  # The worst scores would flatten all other curves.
AXIS_MARGIN = 0.05
LOG_SCALE_STEP_RATIO = 3  # The axis is logarithmic if the last step is this many times the first.


def plot_lines_by_benchmark(table: pd.DataFrame, bold: str, xlabel: str, ylabel: str) -> Figure:
    """Plot a panel per benchmark, with a line per method.

    Args:
        table: Rows indexed by (benchmark, x), and a column per method.
        bold: The method whose line is thick.
        xlabel: The label of all x axes.
        ylabel: The label of all y axes.
    """
    benchmarks = table.index.unique(0)
    row_count = math.ceil(len(benchmarks) / MAX_COLUMN_COUNT)
    column_count = math.ceil(len(benchmarks) / row_count)
    figure = Figure(figsize=(4.5 + 1.8 * column_count, 1.4 + 2 * row_count))
    for number, benchmark in enumerate(benchmarks, 1):
        axes = figure.add_subplot(row_count, column_count, number, title=benchmark)
        for method, values in table.loc[benchmark].items():
            width = 2.5 if method == bold else 1.2
            axes.plot(values, marker="o", ms=4, lw=width, color=get_method_color(str(method)), label=method)
        axes.set_ylim(bottom=0)
    figure.supxlabel(xlabel, fontsize="medium")
    figure.supylabel(ylabel, fontsize="medium")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


@render_with_style
def plot_against_cost(results: pd.DataFrame) -> Figure:
    """Plot the rows of `evaluate`: a point per method and prefix, with the 95% interval of its mean."""
    figure = Figure(figsize=(10, 3.9))
    spearman_axes, regret_axes = figure.subplots(1, 2)
    for method, rows in results[results["status"] == "scored"].groupby("method", sort=False):
        rows_by_prefix = rows.groupby("prefix")
        for axes, measure in ((spearman_axes, "spearman"), (regret_axes, "regret_1")):
            points = rows_by_prefix[measure].apply(compute_mean_interval).unstack()
            points["cost"] = rows_by_prefix["cost"].mean()
            points = points.drop_duplicates("cost")  # Halving is constant between its rungs.
            axes.errorbar(
                points["cost"],
                points["mean"],
                yerr=points["high"] - points["mean"],
                fmt="o-",
                ms=5,
                elinewidth=0.8,
                color=get_method_color(str(method)),
                label=method,
            )
            axes.set_xlabel("cost (full trainings)")
            axes.xaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10]))
    spearman_axes.set(title="The whole ranking (higher is better)", ylabel="Spearman's ρ")
    regret_axes.set(title="The pick (lower is better)", ylabel="top-1 regret", ylim=(0, None))
    figure.legend(handles=spearman_axes.containers, loc="outside lower center", ncols=4)
    return figure


def draw_curve(axes: Axes, fidelities: Array, scores: Array, **style: Any) -> None:
    """Draw a line through the finite `scores`, with the `style` arguments of `Axes.plot`."""
    is_finite = np.isfinite(scores)
    axes.plot(fidelities[is_finite], scores[is_finite], **style)


def format_metric(curves: MetaDataset) -> str:
    """Return the metric's name and direction."""
    return f"{curves.metric} ({'higher' if curves.direction == 'maximize' else 'lower'} is better)"


def configure_curve_axes(axes: Axes, curves: MetaDataset, visible_algorithms: list[str]) -> None:
    """Set the labels, legend and limits. The limits omit the worst scores, except of `visible_algorithms`."""
    utility = curves.utility[np.isfinite(curves.utility)]
    visible_utility = curves.select(algorithms=set(visible_algorithms)).utility
    if len(utility):
        low = visible_utility.min(
            where=np.isfinite(visible_utility), initial=np.quantile(utility, CLIPPED_QUANTILE)
        )
        high = utility.max()
        if low < high:
            margin = AXIS_MARGIN * (high - low)
            limits = np.array([low - margin, high + margin])
            axes.set_ylim(*(limits if curves.direction == "maximize" else -limits[::-1]))
    configure_fidelity_axis(axes, curves.fidelities)
    axes.set_ylabel(format_metric(curves))
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.2), borderaxespad=0)


def configure_fidelity_axis(axes: Axes, fidelities: Array) -> None:
    """Label the x axis, and make it logarithmic if the steps between `fidelities` grow."""
    axes.set_xlabel("fidelity")
    steps = np.diff(fidelities)
    if len(steps) and fidelities[0] > 0 and steps[-1] > LOG_SCALE_STEP_RATIO * steps[0]:
        ticks = fidelities[:: math.ceil(len(fidelities) / MAX_LOG_TICK_COUNT)]
        axes.set(xscale="log", xlabel="fidelity (log scale)")
        axes.set_xticks(ticks, [f"{tick:.3g}" if tick < 100 else f"{tick:,.0f}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
