"""Finding the learning rate of each run: in the logged values, or else among the hyperparameters."""

import re
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from imfas_core.metadataset import MetaDataset
from imfas_core.utils.curves import Array, compute_nanmean

LEARNING_RATE_WORDS = frozenset({"lr", "lr0", "learningrate", "eta"})
# With one of these words, a name describes the schedule and not the peak rate: `min_lr`, `lr_decay`.
SCHEDULE_WORDS = re.compile(
    r"min(imum)?|end|final|last|floor|warm(up)?|decay|drop|factor|gamma|mult(iplier)?|ratio|scale|power|"
    r"sched(ule|uler)?|policy|steps?|epochs?|patience|cycles?|noise|milestones?|log(10)?|exp(onent)?"
)


@lru_cache(1024)
def is_learning_rate_name(name: str) -> bool:
    """Return whether a hyperparameter's name denotes the initial or peak learning rate."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[a-z0-9]+", re.sub(r"learning[\W_]*rate", "learningrate", separated))
    return bool(LEARNING_RATE_WORDS.intersection(words)) and not any(map(SCHEDULE_WORDS.fullmatch, words))


def find_learning_rate_columns(hyperparameters: pd.DataFrame | None, feature: str | None) -> list[str]:
    """Return the columns that hold a learning rate: `feature` if it is given, or those with such a name."""
    if hyperparameters is None:
        return []
    if feature is not None:
        return [feature] if feature in hyperparameters else []
    return [name for name in hyperparameters.columns.tolist() if is_learning_rate_name(str(name))]


def compute_base_learning_rates(hyperparameters: pd.DataFrame, feature: str | None) -> Array:
    """Return (run_count,): the learning rate among each run's hyperparameters, or NaN if it has none.

    A run with several rates, such as an actor's and a critic's, gets their geometric mean.
    """
    columns = find_learning_rate_columns(hyperparameters, feature)
    values = hyperparameters.to_numpy()[:, [name in columns for name in hyperparameters.columns.tolist()]]
    rates = pd.to_numeric(values.ravel(), errors="coerce").astype(float).reshape(values.shape)
    is_valid = np.isfinite(rates) & (rates > 0)
    return np.exp(compute_nanmean(np.log(np.where(is_valid, rates, np.nan)), 1))


def has_learning_rate(curves: MetaDataset) -> bool:
    """Return whether `curves` has logged learning rates, or a hyperparameter that is one."""
    columns = find_learning_rate_columns(curves.algorithm_features, curves.learning_rate_feature)
    return curves.run_learning_rates is not None or bool(columns)


def hide_learning_rate(curves: MetaDataset) -> MetaDataset:
    """Return `curves` without its logged learning rates, and without hyperparameters that are one."""
    features = curves.algorithm_features
    if features is not None:
        named = find_learning_rate_columns(features, curves.learning_rate_feature)
        features = features.drop(columns=[*named, *find_learning_rate_columns(features, None)])
    return replace(curves, learning_rates=None, learning_rate_feature=None, algorithm_features=features)
