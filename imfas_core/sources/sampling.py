"""A Latin hypercube over a ConfigSpace search space."""

from collections.abc import Collection
from typing import Any

import numpy as np

from imfas_core.utils.curves import Array

type Configuration = dict[str, Any]


def sample_latin_hypercube(
    space: Any, sample_count: int, seed: int, excluded_names: Collection[str] = ()
) -> list[Configuration]:
    """Sample configurations that stratify every hyperparameter.

    A hyperparameter that is active in n configurations has one value in each of n equal strata of its own
    scale, linear or logarithmic. So a conditional hyperparameter is covered as evenly as any other.

    Args:
        space: A `ConfigSpace.ConfigurationSpace`.
        sample_count: The number of configurations.
        seed: The seed of the random generator.
        excluded_names: Hyperparameters that are not sampled.

    Returns:
        The configurations, each with its active hyperparameters only.
    """
    rng = np.random.default_rng(seed)
    samples: list[Configuration] = [dict.fromkeys(space) for _ in range(sample_count)]  # None is inactive
    for name in space:  # parents precede their children
        if name in excluded_names:
            continue
        conditions = space.parent_conditions_of[name]
        active_samples = [
            sample
            for sample in samples
            if all(condition.satisfied_by_value(sample) for condition in conditions)
        ]
        stratum_count = len(active_samples)
        quantiles = (rng.permutation(stratum_count) + rng.random(stratum_count)) / stratum_count
        for sample, value in zip(active_samples, _map_quantiles(space[name], quantiles), strict=True):
            sample[name] = value
    return [{name: value for name, value in sample.items() if value is not None} for sample in samples]


def _map_quantiles(hyperparameter: Any, quantiles: Array) -> list[Any]:
    """Return the hyperparameter's value at each quantile in [0, 1)."""
    if choices := getattr(hyperparameter, "choices", None):
        return [choices[int(quantile * len(choices))] for quantile in quantiles]
    lower, upper = hyperparameter.lower, hyperparameter.upper
    is_integer = isinstance(lower, int)
    if is_integer:  # the two bounds get intervals as wide as those of the integers between them
        lower, upper = lower - 0.5, upper + 0.5
    values = (
        lower * (upper / lower) ** quantiles if hyperparameter.log else lower + (upper - lower) * quantiles
    )
    # The surrogates read float32, whose rounding removes last-bit differences between machines.
    return (values.round().astype(int) if is_integer else values.astype(np.float32)).tolist()
