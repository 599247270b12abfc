"""The language-model sweeps as searches, with the learning rate logged, only named, or hidden."""

from dataclasses import replace

import numpy as np
import pandas as pd

from imfas_core import MetaDataset
from imfas_core.forecasting.learning_rate import hide_learning_rate
from imfas_core.utils.cache import call_cached
from imfas_study.zero.language_models import train_sweep


def load_sweep(architecture_name: str, seed: int) -> MetaDataset:
    """Return the sweep of `train_sweep`, which is trained once and then cached."""
    return convert_sweep(call_cached(train_sweep, architecture_name, seed))


def convert_sweep(log: pd.DataFrame) -> MetaDataset:
    """Return the table of `train_sweep` as a search, with its runs in the order of the table."""
    curves = MetaDataset.from_long(
        log[["dataset", "algorithm", "fidelity", "val_loss", "learning_rate"]],
        metric="val_loss",
        direction="minimize",
        algorithm_features=log.groupby("algorithm")[["peak_lr", "weight_decay", "beta2"]].first(),
        planned=np.max(log["fidelity"]),
        source="character-level language models, really trained",
    )
    return curves.select(algorithms=log["algorithm"].unique())


def vary_learning_rate_visibility(sweeps: list[MetaDataset]) -> dict[str, list[MetaDataset]]:
    """Return three collections of the same `sweeps`, which differ in what is known of the learning rate."""
    return {
        "rate logged": sweeps,
        "rate as a hyperparameter": [replace(sweep, learning_rates=None) for sweep in sweeps],
        "rate hidden": [hide_learning_rate(sweep) for sweep in sweeps],
    }
