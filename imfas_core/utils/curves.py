"""Array operations on learning curves. Fidelity is the last axis, and NaN is a missing score."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


def find_latest_index(observed_mask: Array) -> Array:
    """Return, at each fidelity, the index of the latest true entry of `observed_mask` so far, or -1."""
    indices = np.where(observed_mask, np.arange(observed_mask.shape[-1]), -1)
    return np.maximum.accumulate(indices, axis=-1)


def fill_forward(curves: Array) -> Array:
    """Return `curves` with each NaN replaced by the latest score before it. Leading NaNs remain."""
    return np.take_along_axis(curves, find_latest_index(~np.isnan(curves)).clip(0), axis=-1)


def count_reached_fidelities(curves: Array) -> Array:
    """Map (..., algorithm_count, fidelity_count) to (...): the length of the longest curve."""
    return find_latest_index(~np.isnan(curves).all(axis=-2))[..., -1] + 1


def compute_nanmean(
    values: Array, axis: int | tuple[int, ...], empty: float = np.nan, keepdims: bool = False
) -> Array:
    """Return `np.nanmean`, but with the value `empty` and no warning for a slice that is all NaN."""
    present_count = (~np.isnan(values)).sum(axis, keepdims=keepdims)
    total = np.nansum(values, axis, keepdims=keepdims)
    return np.where(present_count > 0, total / present_count.clip(1), empty)


def compute_training_cost(trained_mask: Array, fidelities: Array, resume: bool = True) -> Array:
    """Return the cost of a set of evaluations, in full trainings.

    Args:
        trained_mask: (..., algorithm_count, fidelity_count) mask of the evaluations.
        fidelities: (fidelity_count,). The last is a full training.
        resume: Whether a run continues from its previous fidelity, instead of training from scratch.

    Returns:
        An array of shape (...).
    """
    fractions = trained_mask * (fidelities / fidelities[-1])
    cost_by_algorithm = fractions.max(-1) if resume else fractions.sum(-1)
    return cost_by_algorithm.sum(-1)
