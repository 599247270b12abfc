"""How far each run has been trained when a forecast is asked for.

Each function maps complete curves (search_count, run_count, step_count) to the number of observed steps,
with shape (search_count, run_count).
"""

import numpy as np

from imfas_core.utils.curves import Array
from imfas_core.utils.ranks import compute_unit_ranks


def _sample_depth(rng: np.random.Generator, step_count: int) -> int:
    is_early = rng.random() < 0.85
    fraction = np.exp(rng.uniform(np.log(0.02), np.log(0.7))) if is_early else rng.uniform(0.5, 1)
    return int(np.clip(round(fraction * step_count), 1, step_count - 1))


def _sample_noisy_ranks(rng: np.random.Generator, utility: Array) -> Array:
    """Return ranks per step as a stopping rule estimates them, with an error that persists per run."""
    error = rng.normal(size=(*utility.shape[:2], 1)) * rng.uniform(0.02, 0.2)
    return compute_unit_ranks(utility, axis=1) + error


def censor_cold(rng: np.random.Generator, utility: Array) -> Array:
    """All runs are at the same step."""
    return np.full(utility.shape[:2], _sample_depth(rng, utility.shape[2]))


def censor_warm(rng: np.random.Generator, utility: Array) -> Array:
    """Some runs have finished, and the others are at the same step."""
    is_finished = rng.random(utility.shape[:2]) < rng.uniform(0.05, 0.5, (len(utility), 1))
    return np.where(is_finished, utility.shape[2], censor_cold(rng, utility))


def censor_unevenly(rng: np.random.Generator, utility: Array) -> Array:
    """Runs started at different times, and some have not started."""
    search_count, run_count, step_count = utility.shape
    shape, ages = (search_count, 1), rng.random((search_count, run_count))
    staggered = np.ceil(ages ** rng.uniform(0.5, 3, shape) * step_count * rng.uniform(0.2, 1.4, shape))
    # In some searches most runs are at the same step, and a few have only just begun.
    is_new = ages < rng.uniform(0.05, 0.3)
    nearly_even = np.where(is_new, rng.integers(1, 3), np.ceil(rng.uniform(0.3, 0.9) * step_count))
    depths = np.where(rng.random(shape) < 0.45, nearly_even, staggered).clip(1, step_count)
    is_waiting = rng.random((search_count, run_count)) < rng.uniform(-1, 0.8, shape)
    return np.where(is_waiting, 0, depths).astype(int)


def censor_by_advice(rng: np.random.Generator, utility: Array) -> Array:
    """All runs train side by side, and at a few checkpoints the worst have been stopped."""
    search_count, _, step_count = utility.shape
    depth = int(np.clip(round(rng.uniform(0.15, 0.9) * step_count), 2, step_count - 1))
    steps = np.arange(1, step_count + 1)
    is_checkpoint = (steps < depth) & (rng.random((search_count, 1, step_count)) < rng.uniform(0.3, 1))
    stopped_fraction = rng.uniform(0.2, 0.95, (search_count, 1, 1)) * (steps / depth) ** rng.uniform(0.2, 0.8)
    is_stopped = is_checkpoint & (_sample_noisy_ranks(rng, utility) < stopped_fraction)
    return np.where(is_stopped.any(2), is_stopped.argmax(2) + 1, depth)


def censor_by_pruner(rng: np.random.Generator, utility: Array) -> Array:
    """Runs train in turn, and continue while they are near the top. The last few are still running."""
    search_count, run_count, step_count = utility.shape
    shape = (search_count, 1, 1)
    threshold = (
        rng.uniform(0.3, 0.9, shape) + rng.uniform(0, 0.4, shape) * np.linspace(0, 1, step_count) ** 0.5
    )
    is_pruned = _sample_noisy_ranks(rng, utility) < threshold
    is_pruned[:, : rng.integers(1, 3)] = False
    depths = np.where(is_pruned.any(2), is_pruned.argmax(2) + 1, step_count)
    is_running = np.arange(run_count) >= max(run_count - rng.integers(1, 2 + run_count // 4), 1)
    running_depths = np.ceil(rng.random((search_count, run_count)) ** 2 * (step_count - 1))
    return np.where(is_running, running_depths, depths).astype(int)


def censor_by_race(rng: np.random.Generator, utility: Array) -> Array:
    """Most runs are paused after a step or two, and the better ones have been resumed further."""
    search_count, _, step_count = utility.shape
    shape, steps = (search_count, 1, 1), np.arange(1, step_count + 1)
    last_fraction = np.exp(rng.uniform(np.log(0.02), np.log(0.3), shape))
    resumed_fraction = last_fraction ** (steps / (step_count - 1)) ** rng.uniform(0.3, 1, shape)
    is_paused = _sample_noisy_ranks(rng, utility) < 1 - resumed_fraction
    is_paused |= steps >= rng.uniform(0.1, 1.3, shape) * step_count
    return np.where(is_paused.any(2), is_paused.argmax(2) + 1, step_count)


CENSORING_PROBABILITIES = {
    censor_cold: 0.28,
    censor_warm: 0.2,
    censor_unevenly: 0.11,
    censor_by_advice: 0.14,
    censor_by_pruner: 0.15,
    censor_by_race: 0.12,
}
