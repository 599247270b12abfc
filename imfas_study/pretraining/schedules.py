"""Learning-rate schedules, as factors of the peak rate."""

from enum import IntEnum

import numpy as np

from imfas_core.utils.curves import Array


class Schedule(IntEnum):
    """The shapes of a schedule."""

    CONSTANT = 0
    COSINE = 1
    LINEAR = 2
    STEPS = 3
    COOLDOWN = 4  # constant, and then linear to 0
    EXPONENTIAL = 5
    INVERSE_SQUARE_ROOT = 6


DECAY_PROBABILITIES = {
    Schedule.COSINE: 0.3,
    Schedule.LINEAR: 0.15,
    Schedule.STEPS: 0.22,
    Schedule.COOLDOWN: 0.17,
    Schedule.EXPONENTIAL: 0.09,
    Schedule.INVERSE_SQUARE_ROOT: 0.07,
}
# Of the schedules that anneal completely, to a rate of 0.
COMPLETE_DECAY_PROBABILITIES = {Schedule.COSINE: 0.2, Schedule.STEPS: 0.15, Schedule.COOLDOWN: 0.65}


def sample_decays(
    rng: np.random.Generator, shape: tuple[int, ...], is_complete: Array | bool = False
) -> Array:
    """Sample schedules other than the constant one. `is_complete` broadcasts to `shape`."""
    levels = rng.random(shape)
    complete, other = (
        np.array(list(probabilities))[np.cumsum(list(probabilities.values()))[:-1].searchsorted(levels)]
        for probabilities in (COMPLETE_DECAY_PROBABILITIES, DECAY_PROBABILITIES)
    )
    return np.where(is_complete, complete, other)


def compute_schedule(
    rng: np.random.Generator, schedules: Array, times: Array, is_complete: Array | bool = False
) -> Array:
    """Return the factors of `schedules` at `times`, sampling each shape's parameters per search.

    All arrays broadcast to (search_count, run_count, step_count). A schedule ends at time 1. It decays
    towards a small factor, or towards 0 where `is_complete`.
    """

    def sample(low: float, high: float) -> Array:
        return rng.uniform(low, high, (len(schedules), 1, 1))

    first_drop = sample(0.25, 0.8)
    drop_interval = first_drop * sample(0.25, 1)
    drop_count = np.ceil((times - first_drop) / drop_interval).clip(0, 3)
    factors = {
        Schedule.CONSTANT: 1,
        Schedule.COSINE: 0.5 + 0.5 * np.cos(np.pi * times.clip(0, 1)),
        Schedule.LINEAR: (1 - times).clip(0),
        Schedule.STEPS: np.exp(sample(-2.8, -0.7)) ** drop_count,
        Schedule.COOLDOWN: ((1 - times) / sample(0.08, 0.45)).clip(0, 1),
        Schedule.EXPONENTIAL: np.exp(-sample(1, 5) * times),
        Schedule.INVERSE_SQUARE_ROOT: (1 + np.exp(sample(1.5, 5)) * times) ** -0.5,
    }
    final_factor = np.where(is_complete, 0, np.exp(sample(-7, -2)))
    shape = np.select([schedules == schedule for schedule in factors], list(factors.values()))
    return final_factor + (1 - final_factor) * shape
