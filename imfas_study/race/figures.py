"""The figures of notebook 8: regret against cost, and what each policy trained."""

from math import ceil

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from imfas_core.explorer.palette import get_method_color
from imfas_core.explorer.style import render_with_style
from imfas_study.panels import plot_lines_by_benchmark
from imfas_study.race.replay import RACE

FULL_TRAINING_COLOR = "#888888"


@render_with_style
def plot_regret(regrets: pd.DataFrame) -> Figure:
    """Plot the result of `tabulate_regret`."""
    regrets = regrets.rename(index="{:.0%}".format, level="share")
    return plot_lines_by_benchmark(
        regrets, RACE, "budget, as a fraction of training everything", "mean regret of the pick"
    )


@render_with_style
def plot_spending(replays: pd.DataFrame) -> Figure:
    """Plot the rows of `replay_policies` for one instance and budget, with a panel per policy."""
    figure = Figure(figsize=(9, 3.8))
    rows = replays.sort_values("policy", key=lambda names: names != RACE, kind="stable").to_dict("records")
    panels = figure.subplots(2, ceil(len(rows) / 2), sharex=True, sharey=True).flat
    for axes, row in zip(panels, rows, strict=False):
        fractions, pick_index = row["trained"], row["pick"]
        axes.bar(np.arange(len(fractions)) + 1, fractions, color=get_method_color(row["policy"]), lw=0)
        axes.plot(pick_index + 1, fractions[pick_index] + 0.1, "k*", ms=9)
        axes.set(ylim=(0, 1.2), yticks=[0, 0.5, 1])
        axes.set_title(f"{row['policy']}: regret {row['regret']:.3f}", loc="left")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.grid(False, axis="x")
    for axes in figure.axes[len(rows) :]:
        axes.set_axis_off()
    figure.supxlabel(
        f"candidates by their measured final rank on {rows[0]['dataset']}; ★ is the pick", fontsize="medium"
    )
    figure.supylabel("fraction of a full training", fontsize="medium")
    return figure


@render_with_style
def plot_live_race(log: pd.DataFrame, full_trainings: pd.DataFrame) -> Figure:
    """Plot the seconds in a race's `log` beside the result of `DigitsTask.train_all`."""
    figure = Figure(figsize=(9, 4.6))
    accuracy_axes, seconds_axes = figure.subplots(1, 2, sharey=True)
    full_trainings = full_trainings.sort_values("accuracy", ascending=False)
    positions = range(len(full_trainings))
    race_seconds = log.groupby("algorithm")["cost"].sum().reindex(full_trainings.index)
    seconds_axes.plot(
        full_trainings["seconds"], positions, "o", color=FULL_TRAINING_COLOR, label="one full training"
    )
    seconds_axes.plot(
        race_seconds, positions, "D", color=get_method_color(RACE), label="all of the race's jobs"
    )
    seconds_axes.set(xlabel="seconds", xscale="log", yticks=positions, yticklabels=full_trainings.index)
    seconds_axes.xaxis.set_major_formatter("{x:g}")
    seconds_axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=2)
    accuracy_axes.plot(full_trainings["accuracy"], positions, "o", color=FULL_TRAINING_COLOR)
    accuracy_axes.set(xlabel="validation accuracy after full training")
    return figure
