"""The scale on which the network reads and forecasts utilities. It does not depend on the metric's units."""

from typing import NamedTuple, Self

import numpy as np

from imfas_core.utils.curves import Array

MAX_DISTANCE = 1e6  # from the best utility, in units. A diverged run lies at this distance.
# Multiples of the lowest decile of the distances from the best utility.
MAX_UNIT_RATIO = 30
EXPLODED_RATIO = 300  # a larger distance has no influence on the unit
BOUND_MARGIN = 0.05  # as a fraction of the least positive distance to the bound; keeps the logarithm finite
MAX_EXPONENT = np.log(np.finfo(float).max) / 2


class UtilityScale(NamedTuple):
    """An increasing map per search. All arrays have shape (search_count, 1, 1).

    If the metric has an upper bound, a utility first becomes minus the logarithm of its distance to that
    bound. The result is 0 at the best utility so far, linear near it, and logarithmic far from it.

    Attributes:
        upper_bound: Of the utility, or infinity if there is none.
        pole: A little above `upper_bound`.
        origin: The best utility so far, after the logarithm.
        unit: The typical distance of a utility from the best one, after the logarithm.
    """

    upper_bound: Array
    pole: Array
    origin: Array
    unit: Array

    @classmethod
    def fit(cls, utility: Array, upper_bound: Array) -> Self:
        """Fit to `utility` (search_count, run_count, step_count) and `upper_bound` (search_count,)."""
        pooled = np.where(np.isfinite(utility), utility, np.nan).reshape(len(utility), -1, 1)
        upper_bound = upper_bound[:, None, None]
        [least_headroom] = compute_quantiles(_mask_nonpositive(upper_bound - pooled), 0)
        pole = upper_bound + BOUND_MARGIN * np.where(least_headroom > 0, least_headroom, 1)

        pooled = _apply_logarithm(pooled, pole)
        [origin] = compute_quantiles(pooled, 1)
        distances = _mask_nonpositive(origin - pooled)
        [decile] = compute_quantiles(distances, 0.1)
        [median] = compute_quantiles(np.where(distances < EXPLODED_RATIO * decile, distances, np.nan), 0.5)
        unit = np.minimum(median, MAX_UNIT_RATIO * decile)
        # If all utilities are equal, only their magnitude suggests a unit.
        fallback_unit = np.where(np.isfinite(pole) | (origin == 0), 1, np.abs(origin)) / 4
        return cls(upper_bound, pole, origin, np.where(unit > 0, unit, fallback_unit))

    def transform(self, utility: Array) -> Array:
        """Map utilities of shape (search_count, run_count, any) to the network's scale."""
        with np.errstate(over="ignore"):
            distance = (_apply_logarithm(utility, self.pole) - self.origin) / self.unit
        return np.arcsinh(3 * distance.clip(-MAX_DISTANCE, MAX_DISTANCE))

    def invert(self, scaled: Array) -> Array:
        """Map values of shape (search_count, run_count, any) back to utilities."""
        values = self.origin + self.unit * np.sinh(scaled) / 3
        with np.errstate(invalid="ignore"):  # where there is no bound
            utility = self.pole - np.exp((-np.minimum(values, self.origin)).clip(max=MAX_EXPONENT))
            # Beyond the best utility, values approach the bound and not the pole.
            gain_fraction = -np.expm1(np.minimum(self.origin - values, 0))
            utility += (self.upper_bound - utility) * gain_fraction
        return np.where(np.isfinite(self.pole), utility, values)


def _apply_logarithm(utility: Array, pole: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(pole), -np.log((pole - utility).clip(np.finfo(float).tiny)), utility)


def _mask_nonpositive(values: Array) -> Array:
    return np.where(values > 0, values, np.nan)


def compute_quantiles(values: Array, *levels: float) -> list[Array]:
    """Return, for each level, the lower quantile of the non-NaN `values` along axis 1, or 0 if all are NaN.

    `values` has three axes, and each result keeps them. `np.nanquantile` loops over slices in Python.
    """
    sorted_values = np.sort(values, axis=1)
    last_index = ((~np.isnan(values)).sum(1, keepdims=True) - 1).clip(0)
    search_indices, step_indices = np.arange(len(values))[:, None, None], np.arange(values.shape[2])
    level_indices = (np.array(levels)[:, None, None, None] * last_index).astype(int)
    quantiles = sorted_values[search_indices, level_indices, step_indices]
    return list(np.where(np.isnan(quantiles), 0, quantiles))
