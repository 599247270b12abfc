"""Sampling the parameters of synthetic searches, from ranges that depend on each search's family."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from imfas_core.utils.curves import Array

FAMILY_PROBABILITIES = {
    "tuning": 0.25,  # a random search over hyperparameters or architectures
    "reward": 0.14,  # reinforcement learning: slow starts, failures and very noisy scores
    "sweep": 0.11,  # the learning rate spans many decades, and little else differs
    "recipes": 0.12,  # tuned optimizers with schedules of their own: close scores, and a late decision
    "annealing": 0.34,  # smooth curves on ample data, whose learning rate decays
    "boosting": 0.04,  # a constant rate: a high one converges sooner, and overfits
    # Only the last stage has the remaining families; see `stages.py`.
    "unstable": 0.0,  # most losses explode within the first steps
    "noise_floor": 0.0,  # annealing in long, stable training: high rates trail until the decay, and end best
}
# A family has the ranges of its parent, except where it has its own. It always adheres to them, since
# the parent supplies the cases in between.
PARENT_FAMILIES = {"noise_floor": "annealing"}
# The probability that a parameter comes from its family's range. With 1, the network would be too sure of
# a search's future once it has recognized the family.
FAMILY_ADHERENCE = 0.88


class ParameterSampler:
    """Samples one value per search, with shape (search_count, 1, 1). A keyword gives a family's own range."""

    def __init__(
        self,
        rng: np.random.Generator,
        search_count: int,
        run_count: int,
        times: Array,
        family_probabilities: Mapping[str, float],
    ) -> None:
        self.rng = rng
        self.times = times
        self.intervals = np.diff(times, prepend=0)
        self.search_shape = (search_count, 1, 1)
        self.run_shape = (search_count, run_count, 1)
        self.step_shape = (search_count, run_count, times.shape[-1])
        families = rng.choice(
            list(family_probabilities), self.search_shape, p=list(family_probabilities.values())
        )
        self.family_masks = {family: families == family for family in FAMILY_PROBABILITIES}
        for family, parent in PARENT_FAMILIES.items():
            self.family_masks[parent] |= self.family_masks[family]
        self._has_parent = np.isin(families, list(PARENT_FAMILIES))

    def _select_by_family(self, default: ArrayLike, overrides: Mapping[str, ArrayLike]) -> Array:
        values = np.asarray(default)
        adheres = (self.rng.random(self.search_shape) < FAMILY_ADHERENCE) | self._has_parent
        for family in sorted(overrides, key=lambda family: family in PARENT_FAMILIES):
            values = np.where(self.family_masks[family] & adheres, overrides[family], values)
        return values

    def sample_uniform(self, low: float, high: float, **ranges: tuple[float, float]) -> Array:
        """Sample uniformly between `low` and `high`."""
        level = self.rng.random(self.search_shape)
        overrides = {family: start + (stop - start) * level for family, (start, stop) in ranges.items()}
        return self._select_by_family(low + (high - low) * level, overrides)

    def sample_log_uniform(self, low: float, high: float, **ranges: tuple[float, float]) -> Array:
        """Sample between `low` and `high`, uniformly in the logarithm."""
        log_ranges = {family: (np.log(start), np.log(stop)) for family, (start, stop) in ranges.items()}
        return np.exp(self.sample_uniform(np.log(low), np.log(high), **log_ranges))

    def sample_flag(self, probability: float, **probabilities: float) -> Array:
        """Sample True with the given probability."""
        return self.rng.random(self.search_shape) < self._select_by_family(probability, probabilities)

    def sample_normal(self) -> Array:
        """Sample from the standard normal distribution."""
        return self.rng.normal(size=self.search_shape)

    def sample_noise(self, correlation_time: Array | float = 1e-9) -> Array:
        """Sample an Ornstein-Uhlenbeck process of variance 1 per run, with shape `step_shape`."""
        noise = self.rng.standard_normal(self.step_shape, np.float32)
        retention = np.exp(-self.intervals / correlation_time)
        if retention.any():
            innovations = np.sqrt(1 - retention**2) * noise
            for step in range(1, noise.shape[-1]):
                noise[..., step] = retention[..., step] * noise[..., step - 1] + innovations[..., step]
        return noise
