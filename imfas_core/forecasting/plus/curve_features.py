"""Each run's rank and trend among the runs of its dataset, independent of the metric's scale."""

from typing import NamedTuple

import numpy as np

from imfas_core.utils.curves import Array, find_latest_index
from imfas_core.utils.ranks import compute_standardized_ranks

FEATURE_COUNT = 14
# The features that other modules read by index.
RANK, Z_SCORE, SLOPE_RANK = 0, 1, 2

# The linear extrapolations, as coefficients of the slope and of the curvature at the latest score.
EXTRAPOLATIONS = ((1, 0), (3, 0), (8, 0), (2, 3))
MAX_Z_SCORE = 4
MAX_TRANSFERRED_Z_SCORE = 6
MIN_REFERENCE_COUNT = 3  # runs that a z-score can be computed against


class CurveFeatures(NamedTuple):
    """The result of `compute_curve_features`.

    Attributes:
        values: (dataset_count, run_count, FEATURE_COUNT). All 0 for a run that has not started.
        latest_scores: (dataset_count, run_count). Meaningless for a run that has not started.
    """

    values: Array
    latest_scores: Array


def compute_z_scores(values: Array) -> Array:
    """Return clipped z-scores along the last axis. Values that differ only by rounding give about 0."""
    deviations = values - values.mean(-1, keepdims=True)
    std = np.sqrt((deviations**2).mean(-1, keepdims=True))
    rounding_error = 1e-9 * np.abs(values).max(-1, keepdims=True) + 1e-300
    return (deviations / (std + rounding_error)).clip(-MAX_Z_SCORE, MAX_Z_SCORE)


def compute_curve_features(utility: Array, observed_mask: Array) -> CurveFeatures:
    """Return the features of every run, reading only the scores in `observed_mask`.

    Scores are extrapolated before they are ranked, because the same slope passes more runs where scores
    lie close together.

    Args:
        utility: (dataset_count, run_count, fidelity_count), finite within `observed_mask`.
        observed_mask: (run_count, fidelity_count), the same for all datasets.
    """
    lagged_scores = _gather_lagged_scores(utility, observed_mask)
    values = np.zeros((*utility.shape[:2], FEATURE_COUNT))
    has_started = observed_mask.any(1)
    if has_started.any():
        scores = lagged_scores[..., has_started]
        latest, previous, second_previous, _ = scores
        slope = latest - previous
        curvature = latest - 2 * previous + second_previous
        extrapolated = [
            latest + slope_weight * slope + curvature_weight * curvature
            for slope_weight, curvature_weight in EXTRAPOLATIONS
        ]
        ranks = compute_standardized_ranks(np.concatenate([scores, extrapolated, slope[None]]))
        rank, other_ranks, slope_rank = ranks[:1], ranks[1:-1], ranks[-1:]
        z_scores = compute_z_scores(scores)
        z_score, other_z_scores = z_scores[:1], z_scores[1:]
        columns = [rank, z_score, slope_rank, other_ranks - rank, other_z_scores - z_score, np.abs(z_score)]
        values[:, has_started] = np.concatenate(columns).transpose(1, 2, 0)
    return CurveFeatures(values, lagged_scores[0])


def _find_lagged_indices(observed_mask: Array) -> Array:
    """Return (4, run_count) observed fidelity indices: the latest, the two before it, and one halfway."""
    latest_by_fidelity = find_latest_index(observed_mask)
    run_indices = np.arange(len(observed_mask))

    def find_latest_up_to(limit: Array, default: Array) -> Array:
        indices = latest_by_fidelity[run_indices, np.maximum(limit, 0)]
        return np.where(indices >= 0, indices, default)

    latest = np.maximum(latest_by_fidelity[:, -1], 0)
    previous = find_latest_up_to(latest - 1, latest)
    second_previous = find_latest_up_to(previous - 1, previous)
    halfway = find_latest_up_to((latest - 1) // 2, previous)
    return np.array([latest, previous, second_previous, halfway])


def _gather_lagged_scores(utility: Array, observed_mask: Array) -> Array:
    """Return the (4, dataset_count, run_count) scores at `_find_lagged_indices`.

    Scores at different fidelities are not comparable. A run that is behind the median run is therefore
    moved to that run's fidelity, keeping its z-score among the runs that have scores at both.
    """
    lagged_indices = _find_lagged_indices(observed_mask)
    scores = utility[:, np.arange(len(observed_mask)), lagged_indices].transpose(1, 0, 2)
    has_started, latest_indices = observed_mask.any(1), lagged_indices[0]
    started_runs = np.flatnonzero(has_started)
    if not len(started_runs):
        return scores
    median_run = started_runs[latest_indices[started_runs].argsort(kind="stable")[len(started_runs) // 2]]
    is_behind = has_started & (latest_indices < latest_indices[median_run])
    if not is_behind.any():
        return scores

    utility_by_fidelity = np.where(observed_mask, utility, 0).transpose(2, 0, 1).copy()
    for lag_scores, fidelity_indices in zip(scores, lagged_indices, strict=True):
        source_indices, groups = np.unique(fidelity_indices[is_behind], return_inverse=True)
        target_index = fidelity_indices[median_run]
        reference_mask = ~is_behind & observed_mask.T[source_indices] & observed_mask[:, target_index]
        source_mean, source_std = _compute_moments(utility_by_fidelity[source_indices], reference_mask)
        target_mean, target_std = _compute_moments(utility_by_fidelity[[target_index]], reference_mask)

        original = lag_scores[:, is_behind]
        z_scores = (original - source_mean[:, groups]) / (source_std[:, groups] + 1e-150)
        z_scores = z_scores.clip(-MAX_TRANSFERRED_Z_SCORE, MAX_TRANSFERRED_Z_SCORE)
        moved = target_mean[:, groups] + z_scores * target_std[:, groups]
        has_references = reference_mask.sum(1)[groups] >= MIN_REFERENCE_COUNT
        lag_scores[:, is_behind] = np.where(has_references, moved, original)
    return scores


def _compute_moments(scores: Array, reference_mask: Array) -> tuple[Array, Array]:
    """Return the (dataset_count, group_count) mean and standard deviation of each group of runs.

    Args:
        scores: (group_count or 1, dataset_count, run_count).
        reference_mask: (group_count, run_count) members of each group.
    """
    weights = (reference_mask / np.maximum(reference_mask.sum(1, keepdims=True), 1))[..., None]
    # Centering on a member makes the standard deviation of equal scores exactly 0.
    origin = np.take_along_axis(scores, reference_mask.argmax(1)[:, None, None], axis=2)
    centered = scores - origin
    mean = centered @ weights
    variance = np.square(centered - mean) @ weights
    return (origin + mean)[..., 0].T, np.sqrt(variance)[..., 0].T
