"""The hyperparameters of synthetic runs, and the latent traits through which they shape the curves."""

from typing import NamedTuple

import numpy as np

from imfas_core.forecasting.zero.hyperparameters import FIRST_CATEGORY_CODE
from imfas_core.utils.curves import Array
from imfas_study.pretraining.corpus import HYPERPARAMETER_COUNT
from imfas_study.pretraining.sampler import ParameterSampler

OPTIMIZER_COLUMN, LEARNING_RATE_COLUMN = 0, 1
CONTINUOUS_LEVEL_COUNT = 1000


class Traits(NamedTuple):
    """Standardized random functions of the hyperparameters, each with shape (search_count, run_count, 1)."""

    step_size: Array  # how other hyperparameters, such as the batch size, change the effective learning rate
    quality: Array  # lowers the asymptotic error
    speed: Array
    exponent: Array  # of the power law
    schedule_type: Array
    schedule_length: Array
    instability: Array  # noise and overfitting
    delay: Array  # before learning starts
    warmup: Array
    late_gain: Array  # an improvement that shows only late, as that of regularization


class Configurations(NamedTuple):
    """The runs of a batch of searches."""

    hyperparameters: Array  # (search_count, run_count, HYPERPARAMETER_COUNT), as they are logged
    log_learning_rate: Array  # (search_count, run_count, 1), centered
    traits: Traits


def sample_configurations(sampler: ParameterSampler) -> Configurations:
    """Sample a search space per search, and a configuration per run."""
    rng = sampler.rng
    search_count, run_count, _ = sampler.run_shape
    column_shape, column_indices = (search_count, 1, HYPERPARAMETER_COUNT), np.arange(HYPERPARAMETER_COUNT)

    # Some searches repeat a few configurations with several seeds.
    distinct_count = sampler.sample_log_uniform(4, 60, reward=(3, 15), recipes=(8, 80)).astype(int)
    configuration_indices = np.where(
        sampler.sample_flag(0.15, reward=0.35, recipes=0.8),
        rng.integers(distinct_count, size=sampler.run_shape) % run_count,
        np.arange(run_count)[:, None],
    )
    positions = rng.random((search_count, run_count, HYPERPARAMETER_COUNT))
    positions = np.take_along_axis(positions, configuration_indices, 1)

    is_optimizer = (column_indices == OPTIMIZER_COLUMN) & sampler.sample_flag(0.1, sweep=0.6, recipes=0.9)
    is_learning_rate = column_indices == LEARNING_RATE_COLUMN
    level_counts = rng.choice([2, 3, 4, 6, 11, *[CONTINUOUS_LEVEL_COUNT] * 5], column_shape)
    level_counts = np.where(is_optimizer, rng.integers(2, 13, column_shape), level_counts)
    level_counts = np.where(is_learning_rate & sampler.sample_flag(0.8), level_counts + 4, level_counts)
    is_discrete = (level_counts < CONTINUOUS_LEVEL_COUNT) & ~is_learning_rate
    is_categorical = is_optimizer | is_discrete & (rng.random(column_shape) < 0.35)
    codes = (positions * level_counts).astype(int)
    positions = (codes + 0.5) / level_counts

    column_count = sampler.sample_log_uniform(
        1.5, HYPERPARAMETER_COUNT + 3, sweep=(1, 5), recipes=(3, 12), annealing=(1, 7)
    )
    varies_learning_rate = sampler.sample_flag(0.75, sweep=1, annealing=0.95, boosting=0.9, reward=0.6)
    is_used = np.where(
        is_learning_rate, varies_learning_rate, is_optimizer | (column_indices + 1 < column_count)
    )
    log_rate_std = sampler.sample_log_uniform(
        0.4, 2.7, sweep=(1.5, 4.5), recipes=(0.2, 1), annealing=(0.4, 1.8), boosting=(0.4, 1.6)
    )
    rate_position = 12**0.5 * (positions[..., [LEARNING_RATE_COLUMN]] - 0.5)

    log_importance = rng.normal(size=column_shape) * sampler.sample_uniform(0.3, 1.3)
    log_importance += is_optimizer * sampler.sample_uniform(0.5, 2.5)
    traits = _sample_traits(
        sampler, positions, is_categorical, is_used * np.exp(log_importance), configuration_indices
    )
    is_logged = is_used & (rng.random(column_shape) < 0.94) & sampler.sample_flag(0.87)
    return Configurations(
        hyperparameters=np.where(is_categorical, codes + FIRST_CATEGORY_CODE, positions) * is_logged,
        log_learning_rate=varies_learning_rate * log_rate_std * rate_position,
        traits=traits,
    )


def _sample_traits(
    sampler: ParameterSampler,
    positions: Array,
    is_categorical: Array,
    importance: Array,
    configuration_indices: Array,
) -> Traits:
    """Each trait sums a random function per hyperparameter, an interaction, and unexplained parts."""
    rng, shape = sampler.rng, (len(Traits._fields), *importance.shape)
    centered = 2 * positions - 1
    frequency = np.where(is_categorical, rng.uniform(20, 200, shape), rng.uniform(0.3, 2, shape))
    angles = (frequency * centered + rng.uniform(0, 2 * np.pi, shape)).astype(np.float32)
    slopes = 0.6 * rng.normal(size=shape) * ~is_categorical
    effects = (np.sin(angles) * rng.normal(size=shape) + slopes * centered) * importance
    effects -= effects.mean(2, keepdims=True)

    explained = effects.sum(-1, keepdims=True)
    interaction = effects[..., [OPTIMIZER_COLUMN]] * effects[..., [LEARNING_RATE_COLUMN]]
    explained += interaction * sampler.sample_normal() / (explained.std(2, keepdims=True) + 1e-3)
    explained /= explained.std(2, keepdims=True) + 1e-3

    unexplained = np.take_along_axis(rng.normal(size=explained.shape), configuration_indices[None], 2)
    unexplained_std = sampler.sample_uniform(0, 1, sweep=(0, 0.3), recipes=(0.2, 0.8), annealing=(0, 0.6))
    seed_std = sampler.sample_log_uniform(0.02, 0.5, sweep=(0.01, 0.15), reward=(0.1, 0.8))
    traits = np.sqrt(1 - unexplained_std**2) * explained + unexplained_std * unexplained
    return Traits(*(traits + seed_std * rng.normal(size=traits.shape)).clip(-3.5, 3.5))
