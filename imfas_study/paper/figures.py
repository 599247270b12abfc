"""Notebook 5's figures: the paper's table and figure, the cost of each method, and the ablations."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from imfas_core.explorer.palette import METHOD_COLORS, get_method_color
from imfas_core.explorer.style import render_with_style
from imfas_study.fractions import FRACTIONS
from imfas_study.paper import table_1
from imfas_study.paper.protocol import Results, Task, select_task
from imfas_study.paper.published import HALVING
from imfas_study.train_imfas import FRACTION_COLORS, plot_held_out_loss

MAX_COLUMN_COUNT = 4
HALVING_COLOR = METHOD_COLORS["successive_halving"]
COST_TICKS = (0, 2, 5, 10, 20, 50, 100, 200, 500)
LINE_STYLES: dict[str, dict[str, Any]] = {
    table_1.PUBLISHED: {"color": "black", "marker": "s", "ls": "-"},
    table_1.POOLED: {"color": "#888888", "marker": "o", "ls": "-"},
    table_1.RESCORED: {"color": "#888888", "marker": "o", "ls": "--", "mfc": "white"},
    table_1.TRUE: {"color": METHOD_COLORS["imfas"], "marker": "o", "ls": "-"},
    table_1.PLUS: {"color": METHOD_COLORS["imfas_plus"], "marker": "o", "ls": "-"},
}


def _create_panels(tasks: Iterable[Task], x_label: str, y_label: str) -> tuple[Figure, dict[Task, Axes]]:
    """Return a figure with a panel per task, and room for a legend on the right."""
    tasks = list(tasks)
    column_count = min(len(tasks), MAX_COLUMN_COUNT)
    row_count = math.ceil(len(tasks) / column_count)
    figure = Figure(figsize=(max(2.6 * column_count, 4.8) + 2.6, max(2.3 * row_count + 0.5, 3.4)))
    panels = {
        task: figure.add_subplot(row_count, column_count, number) for number, task in enumerate(tasks, 1)
    }
    for task, axes in panels.items():
        axes.set_title(str(task), loc="left", fontsize=9)
    figure.supxlabel(x_label, fontsize=10)
    figure.supylabel(y_label, fontsize=10)
    return figure, panels


def _list_tasks(table: pd.DataFrame) -> list[Task]:
    return [Task(*labels) for labels in table[list(Task._fields)].drop_duplicates().to_numpy()]


def _add_legend(figure: Figure) -> None:
    """Add one legend with the distinct labels of all panels."""
    handles_by_label: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        handles_by_label |= dict(zip(labels, handles, strict=True))
    figure.legend(handles_by_label.values(), handles_by_label.keys(), loc="outside right upper")


@render_with_style
def plot_table_1(results: Results, cells: pd.DataFrame) -> Figure:
    """Plot each version of Table 1, with a panel per row."""
    figure, panels = _create_panels(
        results.protocol.table_tasks, "fraction of the fidelities read", "correlation"
    )
    for task, axes in panels.items():
        for version, style in LINE_STYLES.items():
            is_printed = version == table_1.PUBLISHED
            rows = cells[cells["benchmark"] == task.paper_row] if is_printed else select_task(cells, task)
            means = rows[rows["version"] == version].set_index("column")["mean"]
            if len(means):
                axes.plot(means.reindex(list(FRACTIONS)).to_numpy(), label=version, ms=4, **style)
            if version == table_1.TRUE:
                axes.axhline(
                    means[HALVING], color=HALVING_COLOR, ls=":", lw=2.2, label="halving, true Spearman"
                )
        axes.set_xticks(range(len(FRACTIONS)), FRACTIONS)
        axes.set(xlim=(-0.2, len(FRACTIONS) - 0.8), ylim=(min(0, cells["mean"].min() - 0.05), 1))
    _add_legend(figure)
    return figure


@render_with_style
def plot_figure_2(results: Results) -> Figure:
    """Plot the held-out loss during training, with a panel per row of Table 1."""
    tasks = results.protocol.table_tasks
    figure, panels = _create_panels(tasks, "epoch", "held-out loss, 1 − Spearman's ρ")
    for task, axes in panels.items():
        plot_held_out_loss(
            axes, select_task(results.progress, task), results.select_scores(task), tasks[task]
        )
    _add_legend(figure)
    return figure


@render_with_style
def plot_gains(gains: pd.DataFrame, measure: str) -> Figure:
    """Plot one measure of `compare_with_halving` against cost, omitting `random`, which is far off."""
    rows = gains[(gains["measure"] == measure) & (gains["method"] != "random")]
    name = "Spearman's ρ" if measure == "spearman" else f"top-{measure.removeprefix('regret_')} regret"
    figure, panels = _create_panels(
        _list_tasks(rows), "cost (full trainings, log scale)", f"{name} minus halving's"
    )
    for task, axes in panels.items():
        task_rows = select_task(rows, task)
        axes.axhline(0, color=HALVING_COLOR, ls=":", lw=1.5)
        for method, method_rows in task_rows.groupby("method"):
            _draw_gain(axes, str(method), method_rows.drop_duplicates("cost", keep="last"))
        max_cost = 1.2 * max(task_rows["cost"].max(), 1)
        ticks = [tick for tick in COST_TICKS if tick < max_cost]
        axes.set_xscale("symlog", linthresh=1, linscale=0.15)
        axes.set_xticks(ticks, map(str, ticks))
        axes.set_xlim(-0.7, max_cost)
    _add_legend(figure)
    return figure


def _draw_gain(axes: Axes, method: str, rows: pd.DataFrame) -> None:
    color = get_method_color(method)
    if method == "successive_halving":
        axes.plot(rows["cost"].max(), 0, "D", color=color, label="halving's bracket", zorder=5)
    elif len(rows) == 1:
        half_width = (rows["high"] - rows["gain"]).fillna(0)
        axes.errorbar(rows["cost"], rows["gain"], half_width, fmt="o", ms=4, color=color, label=method)
    else:
        axes.plot(rows["cost"], rows["gain"], color=color, marker="o", ms=2.5, label=method)
        axes.fill_between(rows["cost"], rows["low"], rows["high"], color=color, alpha=0.13, lw=0)


@render_with_style
def plot_ablations(ablations: pd.DataFrame) -> Figure:
    """Plot the result of `compare_ablations`, with a panel per task."""
    figure, panels = _create_panels(_list_tasks(ablations), "Spearman's ρ minus that of unchanged imfas", "")
    names = list(ablations["ablation"].unique())
    positions = np.arange(len(names))
    offsets = np.linspace(-0.24, 0.24, len(FRACTION_COLORS))
    for panel_index, (task, axes) in enumerate(panels.items()):
        task_rows = select_task(ablations, task)
        axes.axvline(0, color="#555555", lw=1)
        for offset, (fraction, color) in zip(offsets, FRACTION_COLORS.items(), strict=True):
            rows = task_rows[task_rows["share"] == fraction]
            half_widths = (rows["high"] - rows["mean"]).fillna(0)
            style: dict[str, Any] = {"fmt": "o", "ms": 4, "color": color, "label": f"at {fraction}"}
            axes.errorbar(rows["mean"], positions + offset, xerr=half_widths, **style)
        axes.set_yticks(positions, names if panel_index % MAX_COLUMN_COUNT == 0 else [""] * len(names))
        axes.invert_yaxis()
        axes.grid(visible=False, axis="y")
    _add_legend(figure)
    return figure
