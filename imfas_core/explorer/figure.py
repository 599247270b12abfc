"""The explorer's panels at one prefix, as a static figure."""

import math
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from imfas_core.explorer.json_values import Json
from imfas_core.explorer.style import render_with_style
from imfas_core.utils.curves import Array
from imfas_core.utils.labels import shorten_labels

GRAY = "#9a9a9a"
CURSOR_COLOR = "#555555"
MAX_FORECAST_ROW_COUNT = 12
MAX_FIDELITY_TICK_COUNT = 11
TITLE_WIDTH = 40
RUN_LABEL_WIDTH = 24
PATH_MARGIN = 0.15  # As a fraction of the path's extent.


@dataclass(frozen=True)
class Frame:
    """The scene of `model` at one position, with its `top_count` best-ranked runs highlighted."""

    model: Json
    position: int
    top_count: int

    @property
    def scene(self) -> Json:
        """The model's only scene."""
        return self.model["scenes"][0]

    @property
    def prefix(self) -> int:
        """The number of fidelities read."""
        return self.scene["prefixes"][self.position]

    @property
    def color(self) -> str:
        """The model's color."""
        return self.model["methods"][0]["color"]

    @cached_property
    def order(self) -> Array:
        """The indices of the runs, best predicted rank first."""
        return np.argsort(self.scene["ranks"][0][self.position], kind="stable")

    @property
    def top_runs(self) -> Array:
        """The indices of the highlighted runs."""
        return self.order[: self.top_count]

    def get_line_style(self, run: int) -> dict[str, Any]:
        """Return the arguments of `Axes.plot` for the run with this index."""
        if run in self.top_runs:
            return {"color": self.color, "lw": 2, "zorder": 3}
        return {"color": GRAY, "lw": 1, "zorder": 2}


@render_with_style
def plot_scene(model: Json, prefix: int, top_count: int) -> Figure:
    """Plot the one scene of `model`, from `SceneBuilder.build_model`, after `prefix` fidelities."""
    scene = model["scenes"][0]
    frame = Frame(model, bisect(scene["prefixes"], prefix) - 1, top_count)
    has_true_ranks = "trueRanks" in scene
    has_forecast = "forecast" in scene["columns"] and frame.prefix > 0
    # Each function draws one panel, and returns its title.
    is_drawn: dict[Callable[[Axes, Frame], str], bool] = {
        _draw_curves: True,
        _draw_dataset_path: "datasetPath" in scene,
        _draw_run_paths: "runPaths" in scene,
        _draw_forecasts: has_forecast,
        _draw_ranks: has_true_ranks and not has_forecast,
        _draw_spearman: has_true_ranks,
    }
    panels = [draw_panel for draw_panel in is_drawn if is_drawn[draw_panel]]
    row_count = math.ceil(len(panels) / 2)
    figure = Figure(figsize=(10, 0.4 + 3 * row_count))
    for number, draw_panel in enumerate(panels, 1):
        last_cell = 2 * row_count if number == len(panels) else number  # The last panel fills its row.
        axes = figure.add_subplot(row_count, 2, (number, last_cell))
        axes.set_title(f"{number}  {draw_panel(axes, frame)}", loc="left")
    [title] = shorten_labels([scene["title"]], TITLE_WIDTH).values()
    figure.suptitle(f"{model['methods'][0]['name']} on {title}, with {frame.prefix} of its fidelities read")
    return figure


def set_path_limits(axes: Axes, points: Array) -> None:
    """Limit `axes` to the bounding box of `points` of shape (point_count, 2), plus a margin."""
    lower, upper = points.min(axis=0), points.max(axis=0)
    margin = np.where(upper > lower, PATH_MARGIN * (upper - lower), 1)
    x_limits, y_limits = np.stack([lower - margin, upper + margin], axis=1)
    axes.set(xlim=x_limits, ylim=y_limits)


def _draw_curves(axes: Axes, frame: Frame) -> str:
    scores = np.array(frame.scene["scores"], float)
    steps = np.arange(1, scores.shape[1] + 1)
    for run, curve in enumerate(scores):
        style = frame.get_line_style(run)
        is_present = ~np.isnan(curve)
        is_read = is_present & (steps <= frame.prefix)
        axes.plot(steps[is_present], curve[is_present], alpha=0.3, **style)
        axes.plot(steps[is_read], curve[is_read], marker="o", markersize=2.5, **style)
    axes.axvline(frame.prefix, color=CURSOR_COLOR, lw=1)

    tick_steps = steps[:: -(len(steps) // MAX_FIDELITY_TICK_COUNT + 1)]
    fidelities = [frame.scene["fidelities"][step - 1] for step in tick_steps]
    tick_labels = [f"{value:.0f}" if value == round(value) else f"{value:.3g}" for value in fidelities]
    axes.set_xticks(tick_steps, tick_labels, fontsize=7)
    axes.set(xlabel="fidelity", ylabel=frame.model["metric"], xlim=(0.5, len(steps) + 0.2))
    return f"The curves read, and the top {len(frame.top_runs)} predicted"


def _draw_dataset_path(axes: Axes, frame: Frame) -> str:
    history = frame.model["historyStates"]
    history_paths = np.array(history["paths"])
    path = np.array(frame.scene["datasetPath"])
    axes.plot(*history_paths.T, color=GRAY, lw=0.6, alpha=0.25)
    history_x, history_y = history_paths[:, min(frame.prefix, history_paths.shape[1] - 1)].T
    sns.scatterplot(x=history_x, y=history_y, color=GRAY, s=10, linewidth=0, ax=axes)
    axes.plot(*path.T, alpha=0.3, color=frame.color, lw=2)
    axes.plot(*path[: frame.position + 1].T, marker="o", markersize=4, color=frame.color, lw=2)
    set_path_limits(axes, np.vstack([frame.scene["pathCorners"], path[frame.position]]))
    _set_component_labels(axes, history["explainedVariance"])
    return "The hidden state, among past datasets'"


def _draw_run_paths(axes: Axes, frame: Frame) -> str:
    paths = np.array(frame.scene["runPaths"])[:, 1 : frame.position + 1]
    for run, path in enumerate(paths):
        style = frame.get_line_style(run)
        axes.plot(*path.T, alpha=1 if run in frame.top_runs else 0.4, **style)
        axes.plot(*path[-1:].T, "o", markersize=4, **style)
    _set_component_labels(axes, frame.scene["explainedVariance"])
    return f"The hidden state of each {frame.model['noun']}"


def _draw_forecasts(axes: Axes, frame: Frame) -> str:
    scene = frame.scene
    runs = frame.order[:MAX_FORECAST_ROW_COUNT]
    low, median, high = (
        np.array(scene["columns"][name][frame.position], float)[runs]
        for name in ("forecast_low", "forecast", "forecast_high")
    )
    rows = np.arange(len(runs))
    colors = [frame.get_line_style(run)["color"] for run in runs]
    axes.hlines(rows, low, high, colors, lw=5, alpha=0.45)
    axes.scatter(median, rows, s=22, c="white", edgecolors=colors, zorder=3)
    axes.scatter(np.array(scene["finalScores"], float)[runs], rows, s=22, c=colors, zorder=3)

    labels = shorten_labels(scene["names"], RUN_LABEL_WIDTH)
    axes.set_yticks(rows, [labels[scene["names"][run]] for run in runs], fontsize=8)
    axes.set(xlabel=f"final {frame.model['metric']}", ylim=(len(runs) - 0.5, -0.5))
    axes.grid(False, axis="y")
    return "The leaders' forecasts, with 80% intervals"


def _draw_ranks(axes: Axes, frame: Frame) -> str:
    true_ranks = np.array(frame.scene["trueRanks"], float)
    ranks = np.array(frame.scene["ranks"][0][frame.position])
    run_count, top_runs = len(ranks), frame.top_runs
    axes.plot([1, run_count], [1, run_count], color=GRAY, ls="--", lw=1)
    sns.scatterplot(x=true_ranks, y=ranks, color=GRAY, s=30 if run_count < 100 else 8, linewidth=0, ax=axes)
    sns.scatterplot(x=true_ranks[top_runs], y=ranks[top_runs], color=frame.color, s=60, ax=axes)

    ticks = np.unique(np.clip(MaxNLocator(5, integer=True).tick_values(1, run_count), 1, run_count))
    axes.set(xlabel="true rank", ylabel="predicted rank", xticks=ticks, yticks=ticks)
    axes.invert_yaxis()
    return "The predicted ranking, against the true one"


def _draw_spearman(axes: Axes, frame: Frame) -> str:
    scene = frame.scene
    for method, values in zip(frame.model["methods"], scene["spearman"], strict=True):
        is_model = method is frame.model["methods"][0]
        style: dict[str, Any] = {"lw": 2.5, "zorder": 3} if is_model else {"lw": 1.3, "zorder": 2}
        axes.plot(scene["prefixes"], values, label=method["name"], color=method["color"], **style)
    axes.legend()
    axes.axvline(frame.prefix, color=CURSOR_COLOR, lw=1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="fidelities read", ylabel="Spearman's ρ")
    return "How well the ranking agrees with the true one"


def _set_component_labels(axes: Axes, explained_variance: list[float]) -> None:
    x_label, y_label = (
        f"component {number} ({fraction:.0%} of variance)"
        for number, fraction in enumerate(explained_variance, 1)
    )
    axes.set(xlabel=x_label, ylabel=y_label, xticks=[], yticks=[])
