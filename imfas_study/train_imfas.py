"""Notebook 3: a fit of `imfas`, evaluated on held-out datasets during training, for the paper's Figure 2."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from imfas_core.evaluation import evaluate
from imfas_core.explorer.palette import METHOD_COLORS
from imfas_core.explorer.style import render_with_style
from imfas_core.metadataset import MetaDataset
from imfas_core.model import Imfas
from imfas_core.ranker import Ranker
from imfas_core.utils.cache import call_cached, fit_cached, lock_fit, store_fit
from imfas_core.utils.progress import track_progress
from imfas_core.utils.ranks import compute_unit_ranks
from imfas_core.utils.torch_state import to_tensor
from imfas_study.answer import Answer
from imfas_study.fractions import format_difference_summary, select_fractions

# One hue, since all four are `imfas`. More fidelities are darker.
FRACTION_COLORS = {"10%": "#9ECAE1", "20%": "#4BA3D6", "50%": METHOD_COLORS["imfas"], "100%": "#08306B"}
EVALUATION_COUNT = 30


def build_training_tensors(history: MetaDataset) -> tuple[Tensor, Tensor, Tensor]:
    """Return what `imfas` trains on.

    Returns:
        The meta-features (dataset_count, feature_count), the scores (fidelity_count - 1, dataset_count,
        algorithm_count), and the final unit ranks (dataset_count, algorithm_count).
    """
    ranker = Imfas(epochs=1).fit(history)  # Only its feature scaling is used.
    meta_features, scores = ranker.inputs(ranker.history)
    return meta_features, scores, to_tensor(compute_unit_ranks(ranker.history.final_utilities))


def train_with_evaluation(
    train: MetaDataset, test: MetaDataset, *, seed: int, epochs: int
) -> tuple[Ranker, pd.DataFrame]:
    """Return `fit_cached("imfas", train, ...)` and the table of `fit_with_evaluation`, from one fit."""
    progress = call_cached(_fit_and_store, train, test, seed, epochs)
    return fit_cached("imfas", train, seed=seed, epochs=epochs), progress


def _fit_and_store(train: MetaDataset, test: MetaDataset, seed: int, epochs: int) -> pd.DataFrame:
    ranker = Imfas(seed=seed, epochs=epochs)
    with lock_fit(ranker, train):
        progress = fit_with_evaluation(ranker, train, test)
        store_fit(ranker, train)
    return progress


def fit_with_evaluation(ranker: Imfas, train: MetaDataset, test: MetaDataset) -> pd.DataFrame:
    """Fit `ranker`, and return the rows of `evaluate` at about `EVALUATION_COUNT` values of `epoch`.

    The scores on `test` do not affect the fit.
    """
    interval = max(ranker.epochs // EVALUATION_COUNT, 1)
    tables = [
        evaluate(ranker, test).assign(epoch=epoch)
        for epoch in track_progress(ranker.fit_by_epoch(train), ranker.name, ranker.epochs, unit="epoch")
        if epoch % interval == 0 or epoch in (1, ranker.epochs)
    ]
    return pd.concat(tables, ignore_index=True)


def summarize_results(table: pd.DataFrame, differences: pd.DataFrame) -> Answer:
    """Return the notebook's answer, from the tables of `tabulate_by_fraction` and `compute_differences`."""
    spearman = table["50%"]
    gain = differences.xs("last_value")
    if (gain["high"] < 0).all():
        conclusion = "No: `imfas` loses to last value, although it reads the same scores."
    elif (gain["low"] > 0).all():
        conclusion = "Yes: `imfas` beats last value, from the same scores."
    elif (gain["low"] > 0).any():
        conclusion = "In part: `imfas` beats last value after some shares of the fidelities."
    else:
        conclusion = "Not shown: `imfas` has no clear gain on last value, which reads the same scores."
    half_gain = gain.loc["50%"]
    return Answer(
        f"{conclusion} At 50% of the fidelities it has ρ = {spearman['imfas']:.2f} against "
        f"{spearman['last_value']:.2f}, a difference of {half_gain['mean']:+.2f} (95% interval "
        f"{half_gain['low']:+.2f} to {half_gain['high']:+.2f}). Against successive halving it is "
        f"{format_difference_summary(differences, 'successive_halving')}. Against the past datasets' average "
        f"ranking, which reads no curve, it is {format_difference_summary(differences, 'average_rank')}.",
        headline={"imfas at 50%": spearman["imfas"], "last_value at 50%": spearman["last_value"]},
        tolerance=0.015,
    )


def _compute_loss(rows: pd.DataFrame, key: str) -> pd.DataFrame:
    """Return the `mean` and `std` over seeds of 1 − Spearman's ρ, for each value of the column `key`."""
    keys = [key, "seed"] if "seed" in rows else [key]
    loss = 1 - rows.groupby(keys)["spearman"].mean()
    return loss.groupby(key).agg(["mean", "std"]).fillna({"std": 0})


def plot_held_out_loss(axes: Axes, progress: pd.DataFrame, scores: pd.DataFrame, curves: MetaDataset) -> None:
    """Draw 1 − Spearman's ρ by epoch, with a line per fraction of the fidelities.

    Args:
        axes: The axes to draw on.
        progress: Rows of `fit_with_evaluation`. With a column `seed`, one standard deviation is shaded.
        scores: Rows of `evaluate` that include successive halving's, on the same datasets.
        curves: Those datasets.
    """
    rows = select_fractions(progress, curves)
    for fraction, color in FRACTION_COLORS.items():
        loss = _compute_loss(rows[rows["share"] == fraction], "epoch")
        mean, std = loss["mean"], loss["std"]
        axes.plot(mean, color=color, label=f"imfas at {fraction}", marker="o" if len(mean) == 1 else None)
        axes.fill_between(mean.index, mean - std, mean + std, color=color, alpha=0.15, lw=0)
    halving_loss = _compute_loss(scores[scores["method"] == "successive_halving"], "prefix")["mean"].iloc[-1]
    halving_color = METHOD_COLORS["successive_halving"]
    axes.axhline(halving_loss, color=halving_color, ls=":", lw=2.2, label="successive halving")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set_ylim(bottom=0)


@render_with_style
def plot_figure_2(
    progress: pd.DataFrame, scores: pd.DataFrame, test: MetaDataset, training_log: pd.DataFrame
) -> Figure:
    """Plot `plot_held_out_loss`, with the loss from the ranker's `training_log`."""
    figure = Figure(figsize=(8, 3.8))
    axes = figure.subplots()
    training_style: dict[str, Any] = {
        "color": "#888888",
        "lw": 1,
        "ls": "--",
        "label": "training loss (soft ranks)",
    }
    axes.plot(training_log["epoch"], training_log["loss"], **training_style)
    plot_held_out_loss(axes, progress, scores, test)
    axes.autoscale(axis="y")
    axes.set(xlabel="epoch", ylabel="loss, 1 − Spearman's ρ", ylim=(0, None))
    title = f"The loss on {len(test.datasets)} held-out datasets, by the share of fidelities read"
    axes.set_title(title, loc="left")
    figure.legend(loc="outside right center")
    return figure
