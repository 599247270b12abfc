"""Regret: how far a result falls short of the best one, on a scale from 0 to 1."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from imfas_core.utils.curves import Array


def compute_regret(utility: ArrayLike, *, best: ArrayLike, reference: ArrayLike) -> Array:
    """Return (best - utility) / (best - reference), clipped to [0, 1]. The arguments broadcast.

    Args:
        utility: The results, where higher is better. -inf (diverged, or no result) has regret 1, and NaN
            stays NaN.
        best: The utility whose regret is 0.
        reference: The utility whose regret is 1. If it equals `best`, every lower utility has regret 1.
    """
    utility = np.asarray(utility, float)
    with np.errstate(invalid="ignore", divide="ignore"):
        regret = np.subtract(best, utility) / np.subtract(best, reference)
    return np.select([np.isneginf(utility), utility >= np.asarray(best)], [1.0, 0.0], regret.clip(0, 1))


def compute_normalized_regret(
    final_utilities: Array, reference: Literal["worst", "median"] = "worst"
) -> Array:
    """Return each run's `compute_regret` among the runs of its dataset.

    Args:
        final_utilities: (..., run_count), where higher is better, NaN is missing and -inf is diverged.
        reference: The run whose regret is 1. "worst" is the worst finite one, which suits a portfolio of
            algorithms. "median" suits a hyperparameter search, whose worst loss can be arbitrarily large.
            If most runs diverge, the worst finite one replaces the median.

    Returns:
        An array with the shape of `final_utilities`, with values from 0 to 1, or NaN where it is NaN.
    """
    is_finite = np.isfinite(final_utilities)
    best = np.max(final_utilities, axis=-1, where=is_finite, initial=-np.inf, keepdims=True)
    reference_utility = np.min(final_utilities, axis=-1, where=is_finite, initial=np.inf, keepdims=True)
    if reference == "median":
        has_finite = is_finite.any(-1, keepdims=True)  # nanmedian warns about a row that is all NaN
        median = np.nanmedian(np.where(has_finite, final_utilities, 0), axis=-1, keepdims=True)
        reference_utility = np.maximum(median, reference_utility)
    return compute_regret(final_utilities, best=best, reference=reference_utility)
