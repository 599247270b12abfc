"""Ranks of arrays. Every convention derives from `compute_min_max_ranks`."""

from math import prod

import numpy as np

from imfas_core.utils.curves import Array

# Stands for a missing prediction: below every finite value in use, and above -inf (a diverged run).
MISSING_PREDICTION = -1e308


def compute_min_max_ranks(values: Array) -> tuple[Array, Array]:
    """Return the lowest and the highest ascending rank, from 1, of each value's group of ties.

    This equals `scipy.stats.rankdata` with the methods "min" and "max" along the last axis, without the
    second that `scipy.stats` takes to import.

    Args:
        values: (..., n) without NaN.

    Returns:
        Two integer arrays with the shape of `values`.
    """
    length = values.shape[-1]
    # Flat indices take a fraction of the time of `np.take_along_axis` and `np.put_along_axis`.
    row_starts = length * np.arange(prod(values.shape[:-1])).reshape(*values.shape[:-1], 1)
    order = values.argsort(-1) + row_starts
    sorted_values = values.take(order)
    is_tied = sorted_values[..., 1:] == sorted_values[..., :-1]

    group_starts = group_ends = np.arange(1, length + 1)
    if is_tied.any():
        # Entry i is true if a group of ties ends before sorted index i.
        is_boundary = np.ones((*values.shape[:-1], length + 1), bool)
        is_boundary[..., 1:-1] = ~is_tied
        group_starts = np.maximum.accumulate(group_starts * is_boundary[..., :-1], -1)
        reversed_ends = np.where(is_boundary[..., 1:], group_ends, length)[..., ::-1]
        group_ends = np.minimum.accumulate(reversed_ends, -1)[..., ::-1]
    min_ranks, max_ranks = np.empty((2, values.size), int)
    min_ranks[order], max_ranks[order] = group_starts, group_ends
    return min_ranks.reshape(values.shape), max_ranks.reshape(values.shape)


def compute_unit_ranks(values: Array, axis: int = -1) -> Array:
    """Return (rank - 0.5) / n along `axis`, in (0, 1), so the highest value has the highest unit rank.

    Ties get their average rank. NaN stays NaN, and does not count towards n.
    """
    is_missing = np.isnan(values)
    # Missing values sort last, which leaves the other ranks unchanged.
    min_ranks, max_ranks = compute_min_max_ranks(np.where(is_missing, np.inf, values).swapaxes(axis, -1))
    present_count = (~is_missing).sum(axis, keepdims=True).clip(1)
    max_ranks = np.minimum(max_ranks.swapaxes(axis, -1), present_count)  # +inf must not tie with NaN
    average_ranks = (min_ranks.swapaxes(axis, -1) + max_ranks) / 2
    return np.where(is_missing, np.nan, (average_ranks - 0.5) / present_count)


def compute_standardized_ranks(values: Array, axis: int = -1) -> Array:
    """Return unit ranks scaled to mean 0 and, in the limit of many distinct values, variance 1."""
    return (compute_unit_ranks(values, axis) - 0.5) * 12**0.5


def compute_hard_ranks(values: Array, candidate_mask: Array | bool = True) -> Array:
    """Return descending integer ranks along the last axis: 1 is the highest value, and ties share the best.

    Args:
        values: (..., n). NaN ranks below all finite values and above -inf.
        candidate_mask: Broadcasts against `values`. Entries outside the mask rank after all others.
    """
    sort_keys = np.where(candidate_mask, -to_comparable(values), np.inf)
    return compute_min_max_ranks(sort_keys)[0]


def compute_ordinal_ranks(values: Array) -> Array:
    """Return each value's index, from 0, in ascending order along the last axis. Ties keep their order."""
    return values.argsort(kind="stable").argsort()


def to_comparable(values: Array) -> Array:
    """Return finite floats in the same order, with NaN (no prediction) just above -inf (diverged)."""
    return np.nan_to_num(values.astype(float), nan=MISSING_PREDICTION)
