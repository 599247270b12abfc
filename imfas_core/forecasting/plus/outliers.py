"""Scores that lie far below those of the other runs, such as exploded losses."""

from typing import NamedTuple

import numpy as np

from imfas_core.utils.curves import Array

THRESHOLD_DISTANCE = 10  # from the lower quartile down to the threshold, in units of the scale
MIN_RELATIVE_SCALE = 0.1  # as a fraction of the best score's magnitude
MIN_SCALE = 1e-30
MAX_EXCESS = 1e300
MAX_ABSOLUTE_UTILITY = 1e100  # so that squares stay finite


class OutlierThreshold(NamedTuple):
    """The utility below which a run is an outlier, with one value per dataset and fidelity.

    Attributes:
        threshold: (..., 1, fidelity_count).
        scale: (..., 1, fidelity_count) distance from the lower quartile to the best utility.
    """

    threshold: Array
    scale: Array

    def compute_excess(self, utility: Array) -> Array:
        """Return the distance of `utility` below the threshold in units of `scale`, or 0 if it is above."""
        with np.errstate(over="ignore"):
            return ((self.threshold - utility) / self.scale).clip(0, MAX_EXCESS)


def compute_run_quantiles(utility: Array, levels: tuple[float, ...]) -> list[Array]:
    """Return quantiles across runs of the finite values, rounded up to a value that occurs.

    Args:
        utility: (..., run_count, fidelity_count).
        levels: Probabilities from 0 to 1.

    Returns:
        Per level, a (..., 1, fidelity_count) array, which is 0 where no value is finite.
    """
    is_finite = np.isfinite(utility)
    sorted_utility = np.sort(np.where(is_finite, utility, np.nan), axis=-2)
    last_index = np.maximum(is_finite.sum(-2, keepdims=True) - 1, 0)
    indices = np.ceil(last_index * np.array(levels)[:, None]).astype(int)
    quantiles = np.take_along_axis(sorted_utility, indices, -2)
    quantiles[np.isnan(quantiles)] = 0
    return [quantiles[..., index, None, :] for index in range(len(levels))]


def compute_outlier_threshold(utility: Array) -> OutlierThreshold:
    """Return the threshold for `utility` of shape (..., run_count, fidelity_count)."""
    quartile, best = compute_run_quantiles(utility, (0.25, 1))
    scale = np.maximum(best - quartile, MIN_RELATIVE_SCALE * np.abs(best) + MIN_SCALE)
    return OutlierThreshold(quartile - THRESHOLD_DISTANCE * scale, scale)


def compress_outliers(utility: Array) -> Array:
    """Map outliers, including -inf, to finite values just below the threshold. The order is preserved.

    Args:
        utility: (..., run_count, fidelity_count). NaN stays NaN.

    Returns:
        An array of the same shape, whose means and variances are not dominated by a diverged run.
    """
    utility = np.where(
        np.isfinite(utility), utility.clip(-MAX_ABSOLUTE_UTILITY, MAX_ABSOLUTE_UTILITY), utility
    )
    outliers = compute_outlier_threshold(utility)
    excess = outliers.compute_excess(utility)
    return np.where(excess > 0, outliers.threshold - outliers.scale * np.log1p(np.log1p(excess)), utility)
