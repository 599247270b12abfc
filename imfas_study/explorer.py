"""Notebook 4: the path of a hidden state, and the step at which its ranking stops changing."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from imfas_core import evaluate, make_ranker
from imfas_core.evaluation import compute_spearman, get_scoring_status
from imfas_core.explorer.figure import set_path_limits
from imfas_core.explorer.latent import compute_path_corners
from imfas_core.explorer.palette import get_method_color
from imfas_core.explorer.style import render_with_style
from imfas_core.metadataset import MetaDataset
from imfas_core.ranker import RecurrentRanker
from imfas_core.utils.curves import Array
from imfas_core.utils.labels import shorten_labels
from imfas_study.answer import Answer

SELF_COLUMN = "with its own last ranking"
TRUE_RANKING_COLUMN = "with the truth"
LAST_VALUE_COLUMN = "last value, with the truth"


@render_with_style
def plot_path(history_paths: Array, path: Array, step: int, dataset: str, pick: str) -> Figure:
    """Plot the projected hidden states of one dataset, in a view that fits them.

    Args:
        history_paths: (dataset_count, step_count, 2) the paths of the training datasets.
        path: (step_count, 2) the path of `dataset`.
        step: The number of fidelities read.
        dataset: The dataset's name.
        pick: The top-ranked algorithm at `step`.
    """
    figure = Figure(figsize=(7, 3.6))
    axes = figure.subplots()
    color = get_method_color("imfas")
    axes.plot(*history_paths.T, color="0.6", lw=0.6, alpha=0.25)
    axes.plot(*history_paths[:, step].T, ".", color="0.6", ms=4)
    axes.plot(*path.T, color=color, alpha=0.3)
    axes.plot(*path[: step + 1].T, "o-", color=color, lw=2, ms=4)
    set_path_limits(axes, np.vstack([compute_path_corners(path), path[step]]))

    labels = shorten_labels([dataset, pick])
    title = f"{labels[dataset]}, step {step}: it picks {labels[pick]}"
    axes.set(title=title, xlabel="component 1", ylabel="component 2", xticks=[], yticks=[])
    return figure


def tabulate_agreement(ranker: RecurrentRanker, test: MetaDataset) -> pd.DataFrame:
    """Return mean Spearman's ρ over the scorable datasets, with a row per number of fidelities read."""
    unrolled = ranker.unroll(test)
    curves = unrolled.curves
    is_scored = get_scoring_status(curves.final_utilities) == "scored"
    values = np.where(curves.listed[:, None], -unrolled.ranks, np.nan)[is_scored]
    last_value_results = evaluate(make_ranker("last_value"), curves, range(values.shape[1]))
    columns = {
        SELF_COLUMN: compute_spearman(values, values[:, -1:]).mean(axis=0),
        TRUE_RANKING_COLUMN: compute_spearman(values, curves.final_utilities[is_scored, None]).mean(axis=0),
        LAST_VALUE_COLUMN: last_value_results.groupby("prefix")["spearman"].mean(),
    }
    return pd.DataFrame(columns).rename_axis(index="fidelities read", columns="Spearman's ρ")


def summarize_results(table: pd.DataFrame, threshold: float) -> Answer:
    """Return the notebook's answer, from the table of `tabulate_agreement`.

    The ranking has converged at the first step from which its ρ with the last one stays above `threshold`.
    """
    last_step = len(table) - 1
    unconverged_steps = np.flatnonzero(table[SELF_COLUMN] <= threshold)
    step = min(int(unconverged_steps.max(initial=-1)) + 1, last_step)
    initial_spearman, converged_spearman, final_spearman = table[TRUE_RANKING_COLUMN].iloc[[0, step, -1]]
    last_value_spearman = table[LAST_VALUE_COLUMN].iloc[-1]
    timing = (
        f"after {step} of the {last_step} fidelities that it reads" if step else "before it reads a score"
    )
    converged_clause = f"{converged_spearman:.2f} at that point, " if step else ""
    return Answer(
        f"The ranking of `imfas` settles {timing}: from then on its mean ρ with its last ranking stays above "
        f"{threshold:g}. Its mean ρ with the true ranking is {initial_spearman:.2f} from the dataset's "
        f"meta-features (such as its size) alone, {converged_clause}and {final_spearman:.2f} at the end, "
        f"where last value has {last_value_spearman:.2f}.",
        headline={
            "from meta-features": initial_spearman,
            "at the end": final_spearman,
            "last value": last_value_spearman,
        },
        tolerance=0.03,
    )
