"""The input of a forecast: the runs of one search, as plain arrays."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from imfas_core.forecasting.bounds import infer_utility_bounds
from imfas_core.metadataset import MetaDataset, Target
from imfas_core.utils.curves import Array


@dataclass(frozen=True)
class Search:
    """The runs on one dataset.

    Attributes:
        utility: (run_count, step_count) scores, where higher is better. NaN is missing and -inf is diverged.
        fractions: (step_count,) increasing fractions of the planned length. The last is 1.
        hyperparameters: One row per run, or None.
        target: "best" if each score is the run's best so far, otherwise "last".
        learning_rates: (run_count, step_count) logged learning rates with NaN where missing, or None.
        learning_rate_feature: The column of `hyperparameters` that is the learning rate. If None, it is
            recognized by its name.
        upper_bound: The highest utility that the metric can have.
    """

    utility: Array
    fractions: Array
    hyperparameters: pd.DataFrame | None = None
    target: Target = "last"
    learning_rates: Array | None = None
    learning_rate_feature: str | None = None
    upper_bound: float = np.inf


def iter_searches(curves: MetaDataset) -> Iterator[Search]:
    """Yield one `Search` per dataset of `curves`, with a row per listed algorithm."""
    features, learning_rates = curves.algorithm_features, curves.run_learning_rates
    run_indices_by_dataset = curves.by_dataset(np.arange(len(curves.run_utility)))
    for run_indices, candidate_mask in zip(run_indices_by_dataset, curves.listed, strict=True):
        utility = curves.run_utility[run_indices]
        yield Search(
            utility=utility,
            fractions=curves.shares,
            hyperparameters=features
            if features is None or candidate_mask.all()
            else features[candidate_mask],
            target=curves.target,
            learning_rates=None if learning_rates is None else learning_rates[run_indices],
            learning_rate_feature=curves.learning_rate_feature,
            upper_bound=infer_utility_bounds(curves.metric, utility).upper,
        )
