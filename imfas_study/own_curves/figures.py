"""The figures of notebook 9."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, PercentFormatter

from imfas_core.evaluation import compute_mean_interval, compute_paired_differences
from imfas_core.explorer.palette import get_method_color
from imfas_core.explorer.style import render_with_style
from imfas_core.own_curves.advice import Advice
from imfas_core.own_curves.backtest import METHOD, Backtest
from imfas_core.own_curves.messages import escape_control_characters
from imfas_core.own_curves.report import Report
from imfas_core.utils.curves import Array
from imfas_core.utils.labels import shorten_labels

ADVICE_COLORS = {Advice.CONTINUE: "#1f86c9", Advice.STOP: "#d55e00"}  # as on the advice page
MAX_PLOTTED_RUNS = 40
MIN_PLOTTED_PROBABILITY = 1e-5
LOG_AXIS_RATIO = 20  # of the last to the first fidelity, from which the axis is logarithmic
SPARSE_TICK_RATIO = 1000


@render_with_style
def plot_stopping_rule(report: Report) -> Figure:
    """Plot each open run's `p_best` beside its share of the risk, for the first dataset."""
    rows = report.searches[0].select_rows(*ADVICE_COLORS).head(MAX_PLOTTED_RUNS)
    shares = (rows["risk_spent"] + rows["risk_left"]).to_numpy().clip(MIN_PLOTTED_PROBABILITY)
    probabilities, positions = rows["p_best"].to_numpy(), np.arange(len(rows))

    figure = Figure(figsize=(8, 1.4 + 0.22 * len(rows)))
    axes = figure.subplots()
    axes.plot(shares, positions, "|", color="0.2", ms=13, label="share of the risk")
    for advice, color in ADVICE_COLORS.items():
        has_advice = (rows["advice"] == advice).to_numpy()
        shown = probabilities[has_advice].clip(MIN_PLOTTED_PROBABILITY)
        axes.plot(shown, positions[has_advice], "o", color=color, label=f"p_best: {advice}")
    labels = [escape_control_characters(label) for label in rows["label"]]
    short_labels = shorten_labels(labels)
    axes.set_yticks(positions, [short_labels[label] for label in labels])
    axes.set(xscale="log", xlim=(0.7 * MIN_PLOTTED_PROBABILITY, 1.2), ylim=(len(rows) + 0.1, -1))
    axes.xaxis.set_major_formatter(
        lambda value, _: f"{'≤ ' if np.isclose(value, MIN_PLOTTED_PROBABILITY) else ''}{100 * value:g}%"
    )
    axes.set_xlabel("probability of ending best")
    figure.legend(loc="outside lower center", ncols=3)
    return figure


@render_with_style
def plot_backtest(backtest: Backtest) -> Figure:
    """Plot each method's correlation, and each baseline's paired difference from imfas_plus."""
    figure = Figure(figsize=(10, 3.6))
    left, right = figure.subplots(1, 2, sharex=True)
    fractions = backtest.history.fidelities / backtest.history.fidelities[-1]
    scored = backtest.results.query("status == 'scored'")
    means = (
        scored.groupby(["method", "prefix"], sort=False)["spearman"].apply(compute_mean_interval).unstack()
    )
    differences = compute_paired_differences(scored, METHOD)
    for method in scored["method"].unique():
        color, mean = get_method_color(method), means.loc[method]
        left.plot(fractions[mean.index - 1], mean["mean"], "o-", ms=4, color=color, label=method)
        if method != METHOD:
            difference = differences.loc[method]
            x = fractions[difference.index - 1]
            right.plot(x, difference["mean"], "o-", ms=4, color=color)
            right.fill_between(x, difference["low"], difference["high"], color=color, alpha=0.15, lw=0)
    right.axhline(0, color=get_method_color(METHOD))
    for axes in (left, right):
        axes.axvline(fractions[backtest.prefix - 1], color="0.3", ls=":", label="your runs are here")
        _format_fraction_axis(axes, fractions)
    left.set(title="Held-out datasets", ylabel="Spearman's ρ")
    right.set(title=f"Each baseline minus {METHOD}, with 95% intervals", ylabel="difference in ρ")
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return figure


def _format_fraction_axis(axes: Axes, fractions: Array) -> None:
    axes.set_xlabel("fraction of the plan that was read")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if fractions[0] > 0 and (ratio := fractions[-1] / fractions[0]) > LOG_AXIS_RATIO:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if ratio < SPARSE_TICK_RATIO else (1,)))
        axes.xaxis.set_major_formatter(lambda fraction, _: f"{100 * fraction:g}%")
        axes.xaxis.set_minor_formatter("")
