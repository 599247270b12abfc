"""Variants of `imfas` that each remove or change one thing, in the data or in the options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from imfas_core.evaluation import evaluate
from imfas_core.loss import compute_pooled_loss
from imfas_core.metadataset import MetaDataset
from imfas_core.model import Imfas
from imfas_core.ranker import Ranker
from imfas_study.train_imfas import fit_with_evaluation


def remove_meta_features(curves: MetaDataset, seed: int) -> MetaDataset:
    """Return `curves` without meta-features."""
    return replace(curves, meta_features=None)


def shuffle_meta_features(curves: MetaDataset, seed: int) -> MetaDataset:
    """Permute the rows of the meta-features, which then identify datasets but no longer describe them."""
    if curves.meta_features is None:
        return curves
    shuffled = curves.meta_features.iloc[np.random.default_rng(seed).permutation(len(curves.datasets))]
    return replace(curves, meta_features=shuffled.set_axis(list(curves.datasets)))


def remove_curves(curves: MetaDataset, seed: int) -> MetaDataset:
    """Keep the final scores after one free step of zeros, so that training and testing unroll equally far."""
    final_scores = curves.scores[..., -1]
    return replace(
        curves,
        scores=np.stack([np.zeros_like(final_scores), final_scores], axis=-1),
        fidelities=np.array([0, curves.fidelities[-1]]),
        seconds=None,
        learning_rates=None,
    )


def to_percent(curves: MetaDataset) -> MetaDataset:
    """Return `curves` with its scores multiplied by 100."""
    return replace(curves, scores=curves.scores * 100)


@dataclass(frozen=True)
class Variant:
    """A change to the data, to the options of `imfas`, or to both.

    Attributes:
        transform: Takes curves and a seed. It is applied to the training and test datasets separately.
        options: Options of `imfas`.
    """

    transform: Callable[[MetaDataset, int], MetaDataset] = lambda curves, seed: curves
    options: Mapping[str, Any] = field(default_factory=dict)


NO_CURVES = "no curves"
NO_META_FEATURES = "no meta-features"
ABLATIONS = {
    NO_META_FEATURES: Variant(remove_meta_features),
    "shuffled meta-features": Variant(shuffle_meta_features),
    NO_CURVES: Variant(remove_curves),
    "every prefix scored": Variant(options={"every_prefix": True}),
}

# The released code divides all meta-features by one norm, which leaves nearly every entry at about 0.
# Removing them is the closest equivalent.
RELEASED = "imfas as released"
VARIANTS = {"imfas": Variant(), RELEASED: Variant(remove_meta_features, {"loss": "pooled"}), **ABLATIONS}


def fit_and_score_imfas(
    options: Mapping[str, Any], train: MetaDataset, test: MetaDataset, with_progress: bool, with_pooled: bool
) -> pd.DataFrame:
    """Return the rows of `evaluate` for one fit of `imfas`, at every prefix.

    Args:
        options: Options of `imfas`.
        train: The history.
        test: The held-out datasets.
        with_progress: Append the rows of `fit_with_evaluation`. Only those have an `epoch`.
        with_pooled: Add the column `pooled`, which repeats `compute_pooled_score` on each row of a prefix.
    """
    ranker = Imfas(**options)
    progress_tables = []
    if with_progress:
        progress_tables.append(fit_with_evaluation(ranker, train, test))
    else:
        ranker.fit(train)
    prefixes = range(1, len(test.fidelities))
    scores = evaluate(ranker, test, prefixes)
    if with_pooled:
        pooled_scores = {
            prefix: compute_pooled_score(ranker, test, prefix, ranker.batch_size) for prefix in prefixes
        }
        scores["pooled"] = scores["prefix"].map(pooled_scores)
    return pd.concat([scores, *progress_tables], ignore_index=True)


def compute_pooled_score(ranker: Ranker, test: MetaDataset, prefix: int, batch_size: int) -> float:
    """Return what the released code reports: 1 − `compute_pooled_loss`, averaged over batches of `test`.

    It is not a rank correlation, and it depends on which datasets share a batch.
    """
    test = ranker.align(test, held_out=True)
    is_labeled = np.isfinite(test.final_utilities).any(1)
    predictions = np.nan_to_num(ranker.predict(test, prefix).to_numpy())
    prediction_batches = torch.tensor(predictions[is_labeled]).split(batch_size)
    target_batches = torch.tensor(test.final_utilities[is_labeled]).split(batch_size)
    losses = [
        compute_pooled_loss(*batch).item() for batch in zip(prediction_batches, target_batches, strict=True)
    ]
    return 1 - float(np.mean(losses))
