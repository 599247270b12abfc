"""Notebook 7's figures: imfas_plus beside the other methods, its ablations, and its calibration."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from imfas_core.explorer.palette import METHOD_COLORS
from imfas_core.explorer.style import render_with_style
from imfas_study.panels import plot_lines_by_benchmark
from imfas_study.plus.calibration import tabulate_coverage, tabulate_reliability
from imfas_study.plus.ratios import ALL_BENCHMARKS

PLUS_COLOR = METHOD_COLORS["imfas_plus"]
REFERENCE_LINE: dict[str, Any] = {"color": "#888888", "ls": ":"}
FRACTION_LABEL = "fraction of the fidelities read"
Z_SCORE_95 = 1.96


@render_with_style
def plot_errors(table: pd.DataFrame) -> Figure:
    """Plot 1 − ρ from `tabulate_spearman`, with a panel per benchmark."""
    return plot_lines_by_benchmark(1 - table, "imfas_plus", FRACTION_LABEL, "error, 1 − Spearman's ρ")


@render_with_style
def plot_ablations(ratios: pd.DataFrame) -> Figure:
    """Plot the result of `compute_ablation_ratios`, with a panel for real curves and one for surrogates."""
    groups = ratios.columns.drop(ALL_BENCHMARKS, errors="ignore")
    figure = Figure(figsize=(4 + 3 * len(groups), 2.6))
    [panels] = figure.subplots(1, len(groups), sharey=True, squeeze=False)
    for axes, group in zip(panels, groups, strict=True):
        bars = axes.barh(ratios.index, 100 * (ratios[group] - 1), color=PLUS_COLOR)
        axes.bar_label(bars, fmt="%+.1f%%", padding=3)
        axes.use_sticky_edges = False
        axes.margins(x=0.25)
        axes.grid(False, axis="y")
        axes.set_title(f"On {group}", loc="left")
        axes.set(xlabel="error, above that of the whole method (%)")
    panels[0].invert_yaxis()
    return figure


@render_with_style
def plot_calibration(outcomes: pd.DataFrame) -> Figure:
    """Plot the coverage of the rank intervals, and the reliability of `p_best`."""
    figure = Figure(figsize=(9, 3.5))
    coverage_axes, reliability_axes = figure.subplots(1, 2)

    coverage = tabulate_coverage(outcomes)
    positions = np.arange(coverage.shape[1])
    for index, values in enumerate(coverage.to_numpy()):
        offset = 0.4 * ((index + 0.5) / len(coverage) - 0.5)
        coverage_axes.plot(positions + offset, values, "o", color=PLUS_COLOR)
    coverage_axes.axhline(0.8, **REFERENCE_LINE)
    coverage_axes.set_xticks(positions, coverage.columns)
    coverage_axes.set(xlabel=FRACTION_LABEL, xlim=(-0.5, len(positions) - 0.5))
    coverage_axes.set(
        ylabel="true ranks within the interval", ylim=(min(0.5, coverage.min(axis=None) - 0.05), 1.02)
    )
    coverage_axes.set_title("80% intervals, a dot per benchmark", loc="left")

    bins = tabulate_reliability(outcomes)
    half_widths = Z_SCORE_95 * np.sqrt(bins["stated"] * (1 - bins["stated"]) / bins["count"])
    reliability_axes.plot([0, 1], [0, 1], **REFERENCE_LINE)
    reliability_axes.errorbar(bins["stated"], bins["observed"], half_widths, fmt="o", color=PLUS_COLOR)
    reliability_axes.set(xlabel="stated p_best", xlim=(-0.03, 1.03))
    reliability_axes.set(ylabel="how often it was best", ylim=(-0.03, 1.03))
    reliability_axes.set_title("Probability of being best, ± 95% sampling error", loc="left")
    return figure


@render_with_style
def plot_failures(by_dataset: pd.DataFrame) -> Figure:
    """Plot imfas_plus against last value, from `tabulate_by_dataset`."""
    figure = Figure(figsize=(5.5, 4))
    axes = figure.subplots()
    is_behind = by_dataset["gain"] < 0
    for mask, color, outcome in (
        (~is_behind, PLUS_COLOR, "ahead or level"),
        (is_behind, "#222222", "behind"),
    ):
        rows = by_dataset[mask]
        axes.scatter(
            rows["last_value"], rows["imfas_plus"], s=16, color=color, label=f"{outcome} on {len(rows)}"
        )
    axes.axline((1, 1), slope=1, **REFERENCE_LINE)
    axes.set(xlabel="last_value, Spearman's ρ", ylabel="imfas_plus, Spearman's ρ")
    axes.set_title("A dot per held-out dataset", loc="left")
    figure.legend(loc="outside lower center", ncols=2)
    return figure
