"""Synthetic curves that cross, and whose final scores depend on meta-features and hyperparameters."""

import numpy as np
import pandas as pd

from imfas_core import MetaDataset


def make_synthetic_curves(datasets=24, algorithms=8, fidelities=6, seed=0, gaps=0.0):
    """Return accuracies of shape (datasets, algorithms, fidelities), each missing with probability `gaps`.

    The files in tests/samples hold these values, so the formula and the order of the draws must not change.
    """
    rng = np.random.default_rng(seed)
    meta_features = rng.normal(size=(datasets, 2))
    hyperparameters = rng.normal(size=(algorithms, 2))
    capacity, rate = hyperparameters.T
    fractions = np.arange(1, fidelities + 1) / fidelities

    # A higher capacity ends better and starts worse, so the curves cross.
    final_scores = 0.7 + 0.05 * capacity + 0.03 * meta_features @ hyperparameters.T
    initial_deficits = 0.15 + 0.1 * np.tanh(capacity) + 0.02 * rng.normal(size=final_scores.shape)
    scores = final_scores[..., None] - initial_deficits[..., None] * (1 - fractions) ** 2
    scores += 0.003 * rng.normal(size=scores.shape)
    scores[rng.random(scores.shape) < gaps] = np.nan

    dataset_labels = [f"d{index:04}" for index in range(datasets)]
    algorithm_labels = [f"a{index:04}" for index in range(algorithms)]
    return MetaDataset(
        scores=scores,
        datasets=tuple(dataset_labels),
        algorithms=tuple(algorithm_labels),
        fidelities=fractions,
        metric="accuracy",
        direction="maximize",
        listed=np.ones(final_scores.shape, bool),
        seconds=np.exp(0.5 * rate + meta_features[:, :1])[..., None] * fractions,
        meta_features=pd.DataFrame(meta_features, dataset_labels, ["size", "noise"]),
        algorithm_features=pd.DataFrame(hyperparameters, algorithm_labels, ["capacity", "rate"]),
        source="synthetic",
    )
