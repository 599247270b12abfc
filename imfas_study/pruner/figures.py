"""Notebook 11: one search trial by trial, and regret against cost."""

from collections.abc import Mapping

import optuna
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from optuna.trial import FrozenTrial, TrialState

from imfas_core.explorer.palette import get_method_color
from imfas_core.explorer.style import render_with_style
from imfas_study.panels import BEST_RUN_COLOR, MUTED_COLOR
from imfas_study.pruner.recorded import IMFAS_PRUNER
from imfas_study.pruner.summary import select_frontier


@render_with_style
def plot_trial(
    unpruned_study: optuna.Study, studies: Mapping[str, optuna.Study], number: int, metric: str
) -> Figure:
    """Draw a panel per pruner, with its study as it stood when the trial `number` ended.

    Args:
        unpruned_study: The same trials with no pruning, which shows how a pruned trial would have gone on.
        studies: A study per pruner name.
        number: The trial's number.
        metric: The label of the score axis.
    """
    figure = Figure(figsize=(8, 3.3))
    panels = figure.subplots(1, len(studies), sharex=True, sharey=True, squeeze=False)[0]
    full_reports = unpruned_study.get_trials(deepcopy=False)[number].intermediate_values
    for axes, (name, study) in zip(panels, studies.items(), strict=True):
        color = get_method_color(name)
        *earlier_trials, trial = trials = study.get_trials(deepcopy=False)[: number + 1]
        for earlier_trial in earlier_trials:
            is_completed = earlier_trial.state == TrialState.COMPLETE
            _draw_trial(axes, earlier_trial, BEST_RUN_COLOR if is_completed else MUTED_COLOR, line_width=1)
        axes.plot(list(full_reports), list(full_reports.values()), ":", color=color)
        _draw_trial(axes, trial, color, line_width=2.5)
        if interval := _get_forecast_interval(trial):
            axes.vlines(max(full_reports), *interval, color, linewidth=4)
        step_count = sum(len(other.intermediate_values) for other in trials)
        axes.set_title(f"{name}: {step_count} epochs so far\n{_format_outcome(trial)}", loc="left")
        axes.set_xlabel("epoch")
    # All frames share the range of the unpruned scores, which only a forecast interval can extend.
    for trial in unpruned_study.get_trials(deepcopy=False):
        panels[0].update_datalim(list(trial.intermediate_values.items()))
    panels[0].autoscale_view()
    panels[0].set_ylabel(metric)
    panels[0].xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@render_with_style
def plot_frontier(means: pd.DataFrame) -> Figure:
    """Draw the mean regret against the mean cost of each pruner in `means`."""
    figure = Figure(figsize=(8, 3.6))
    axes = figure.subplots()
    imfas_means, frontier = means[means.index.str.startswith(IMFAS_PRUNER)], select_frontier(means)
    axes.plot(frontier["cost"], frontier["regret"], "--", color=MUTED_COLOR, label="Optuna's frontier")
    axes.plot(imfas_means["cost"], imfas_means["regret"], color=get_method_color(IMFAS_PRUNER))
    for name, row in means.iterrows():
        is_imfas = name in imfas_means.index
        marker, size = ("*", 15) if name == IMFAS_PRUNER else ("D" if is_imfas else "o", 6)
        color = get_method_color(IMFAS_PRUNER if is_imfas else str(name))
        axes.plot(row["cost"], row["regret"], marker, markersize=size, color=color, label=name, clip_on=False)
    axes.set(xlabel="cost (fraction of all steps)", ylabel="mean regret", xlim=(0, None), ylim=(0, None))
    figure.legend(loc="outside right center")
    return figure


def _draw_trial(axes: Axes, trial: FrozenTrial, color: str, line_width: float) -> None:
    marker = "" if trial.state == TrialState.COMPLETE else "x"
    steps, scores = zip(*trial.intermediate_values.items(), strict=True)
    axes.plot(steps, scores, color=color, linewidth=line_width, marker=marker, markevery=[-1], mew=line_width)


def _format_outcome(trial: FrozenTrial) -> str:
    """Return two lines that say how the trial ended, and why."""
    if trial.state == TrialState.COMPLETE:
        return f"trial {trial.number} completed\n"
    outcome, attributes = f"trial {trial.number} stopped at epoch {trial.last_step}", trial.user_attrs
    if "imfas_chance" not in attributes:
        return f"{outcome}\n"
    return (
        f"{outcome}, with a {attributes['imfas_chance']:.1%} chance\n"
        f"of beating trial {attributes['imfas_leader']}; it needed {attributes['imfas_threshold']:.1%}"
    )


def _get_forecast_interval(trial: FrozenTrial) -> list[float]:
    bounds = (trial.user_attrs.get(name) for name in ("imfas_forecast_low", "imfas_forecast_high"))
    return [bound for bound in bounds if bound is not None]
