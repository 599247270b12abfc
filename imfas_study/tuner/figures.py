"""Notebook 12: the jobs of one search as they accumulate, and regret against budget."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from imfas_core.explorer.palette import get_method_color
from imfas_core.explorer.style import render_with_style
from imfas_study.panels import BEST_RUN_COLOR
from imfas_study.tuner.trained_searches import IMFAS_TUNERS, RACE
from imfas_study.tuner.trained_tasks import STEP_COUNT

FIRST_JOB_COLOR, RESUMED_JOB_COLOR = "#56B4E9", "#D55E00"
BEST_RUN_STYLE: dict[str, Any] = {"color": BEST_RUN_COLOR, "marker": "*", "markersize": 10, "linestyle": ""}
JOB_SEPARATION_STEPS = 0.15
# The names under which the palette knows these tuners.
PALETTE_NAMES = {
    "sampler_pruner": "pruner",
    "tpe_median": "optuna_median",
    "tpe_hyperband": "optuna_hyperband",
    "tpe_halving": "halving_2_from_2",
}


@render_with_style
def plot_jobs(jobs: pd.DataFrame, tuners: Sequence[str], cost: float, budget: float) -> Figure:
    """Draw a panel per tuner with a bar per run, as one search stood at `cost` of `budget` full trainings."""
    figure = Figure(figsize=(8, 3.4))
    panels = figure.subplots(1, len(tuners), sharex=True, sharey=True, squeeze=False)[0]
    for axes, tuner in zip(panels, tuners, strict=True):
        _draw_jobs(axes, tuner, jobs[jobs["tuner"] == tuner], cost)
    run_count = jobs["run"][jobs["tuner"].isin(tuners) & (jobs["cost"] <= budget + 1)].max() + 1
    panels[0].set(xlim=(0, STEP_COUNT + 1), ylim=(run_count, -1), ylabel="run, in order of its start")
    panels[0].xaxis.set_major_locator(MaxNLocator(4, integer=True))
    panels[0].yaxis.set_major_locator(MaxNLocator(integer=True))
    handles = [
        Line2D([], [], color=FIRST_JOB_COLOR, linewidth=3, label="trained"),
        Line2D([], [], color=RESUMED_JOB_COLOR, linewidth=3, label="resumed after a pause"),
        Line2D([], [], label="best finished run", **BEST_RUN_STYLE),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    return figure


def _draw_jobs(axes: Axes, tuner: str, jobs: pd.DataFrame, cost: float) -> None:
    steps_past_cost = ((jobs["cost"] - cost) * STEP_COUNT).round().clip(lower=0)
    jobs = jobs.assign(fidelity=jobs["fidelity"] - steps_past_cost)
    jobs = jobs[jobs["fidelity"] > jobs["start"]]
    colors = [RESUMED_JOB_COLOR if start else FIRST_JOB_COLOR for start in jobs["start"]]
    axes.hlines(jobs["run"], jobs["start"], jobs["fidelity"] - JOB_SEPARATION_STEPS, colors, linewidth=2.5)
    finished = jobs[jobs["fidelity"] == STEP_COUNT].dropna(subset="score")
    result = "no run has finished"
    if len(finished):
        best_job = finished.loc[finished["score"].idxmin()]
        axes.plot(STEP_COUNT, best_job["run"], **BEST_RUN_STYLE)
        result = f"best loss {best_job['score']:.3f}"
    axes.set_title(f"{tuner}\n{result}", loc="left")
    axes.set_xlabel("step")


@render_with_style
def plot_regret_curves(regrets: pd.DataFrame, budget: int) -> Figure:
    """Draw each tuner's mean regret. The race plans for `budget`, so only its end is drawn."""
    figure = Figure(figsize=(8, 3.4))
    axes = figure.subplots()
    for tuner, tuner_regrets in regrets.groupby("tuner", sort=False):
        means = tuner_regrets.groupby("budget")["regret"].mean()
        style = {"color": get_method_color(PALETTE_NAMES.get(tuner, tuner)), "label": tuner}
        if tuner == RACE:
            axes.plot(budget, means[budget], "D", clip_on=False, **style)
        else:
            axes.plot(means, linewidth=2.5 if tuner in IMFAS_TUNERS else 1.2, **style)
    axes.set(xlabel="budget (full trainings)", ylabel="mean regret", xlim=(1, None), ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right center")
    return figure
