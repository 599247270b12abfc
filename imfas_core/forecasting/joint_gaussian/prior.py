"""What a history shows of a set of candidates: their curves, their similarity and their failure rates."""

from dataclasses import dataclass

import numpy as np

from imfas_core.forecasting.gaussian_process import (
    GaussianProcess,
    compute_matern_correlation,
    compute_squared_distances,
)
from imfas_core.metadataset import MetaDataset
from imfas_core.utils.curves import Array, compute_nanmean, fill_forward, find_latest_index
from imfas_core.utils.features import Scaler

MIN_COVERED_FRACTION = 0.5  # of the candidates, that the history must have run
MIN_DATASET_COUNT = 2
MAX_DATASET_COUNT = 200  # the nearest by meta-features, which bounds the time of a forecast
MAX_FIDELITY_COUNT = 12
MAX_SCALED_DISTANCE = 20  # from the best score, in units of the scale; also the value of a diverged run
BASELINE_MISSING_RATE = 0.1  # of final scores, which is attributed to logging and not to failures
META_LENGTH_SCALE, META_NOISE_VARIANCE = 2 / 0.3**0.5, 0.3  # of the Gaussian process on meta-features
# Powers of RBF kernels whose length scale is the root mean squared distance. Higher is narrower.
CURVE_KERNEL_POWER, FEATURE_KERNEL_POWER, IMPUTATION_KERNEL_POWER = 6, 3, 8


@dataclass(frozen=True)
class Prior:
    """The history of one new dataset's candidates.

    Attributes:
        fidelity_indices: (fidelity_count,) the fidelities of the new dataset that are modeled.
        curves: (dataset_count, run_count, fidelity_count) past utilities without gaps. On each dataset the
            best final utility is 0 and the median is -1.
        dataset_counts: (run_count,) the number of datasets on which each candidate has a final score.
        failure_probability: (run_count,) the probability that a run which is ahead does not finish.
        similarity: (run_count, run_count) from 0 to 1.
        mean_weights: (dataset_count,) weights of the past datasets that predict the new one.
        residual_weights: (dataset_count, dataset_count) weights that give each past dataset's
            leave-one-out residual.
    """

    fidelity_indices: Array
    curves: Array
    dataset_counts: Array
    failure_probability: Array
    similarity: Array
    mean_weights: Array
    residual_weights: Array


def build_prior(history: MetaDataset, curves: MetaDataset, rung_indices: Array | None = None) -> Prior | None:
    """Summarize what `history` shows of the candidates of `curves`.

    Args:
        history: The past datasets.
        curves: One planned dataset, all of whose algorithms are candidates.
        rung_indices: The fidelities of `curves` to model, beside that of each run's latest score. They must
            include the last. None selects those nearest to the history's.

    Returns:
        None unless the history has run `MIN_COVERED_FRACTION` of the candidates, and has different final
        scores for them on `MIN_DATASET_COUNT` datasets.
    """
    is_covered = np.isin(curves.algorithms, history.algorithms)
    if is_covered.mean() < MIN_COVERED_FRACTION:
        return None
    covered_history = history.select(algorithms=np.array(curves.algorithms)[is_covered])
    final_utilities = covered_history.final_utilities
    final_utilities = np.where(np.isfinite(final_utilities), final_utilities, np.nan)
    dataset_indices = np.flatnonzero(np.fmax.reduce(final_utilities, 1) > np.fmin.reduce(final_utilities, 1))
    if len(dataset_indices) < MIN_DATASET_COUNT:
        return None

    scaler = Scaler(history.meta_features)
    meta_features = scaler(history.meta_features, len(history.datasets))
    new_meta_features = scaler(curves.meta_features, 1)
    distances = ((meta_features[dataset_indices] - new_meta_features) ** 2).sum(1)
    dataset_indices = dataset_indices[distances.argsort(kind="stable")[:MAX_DATASET_COUNT]]
    mean_weights, residual_weights = _regress_on_meta_features(
        meta_features[dataset_indices], new_meta_features
    )

    utility = np.full((len(dataset_indices), len(is_covered), len(history.fidelities)), np.nan)
    utility[:, is_covered] = covered_history.select(np.array(history.datasets)[dataset_indices]).utility
    has_final_score, has_failed = ~np.isnan(utility[..., -1]), _detect_failures(utility)
    failure_rate = has_failed.sum(0) / (has_failed | has_final_score).sum(0).clip(MIN_DATASET_COUNT)
    utility[has_failed[..., None] & np.isinf(utility)] = np.nan  # `failure_probability` accounts for these

    fidelity_indices = _select_fidelity_indices(history, curves, rung_indices)
    history_fractions = history.fidelities / history.fidelities[-1]
    utility = utility[..., find_nearest_index(history_fractions, curves.shares[fidelity_indices])]
    best, scale = compute_best_and_scale(final_utilities[dataset_indices])
    scaled_utility = (utility - best[:, None, None]) / scale[:, None, None]
    features = Scaler(curves.algorithm_features)(curves.algorithm_features, len(is_covered))
    feature_similarity = _compute_rbf_kernel(features)
    compressed_curves = _impute_curves(
        np.arcsinh(scaled_utility.clip(-MAX_SCALED_DISTANCE, MAX_SCALED_DISTANCE)), feature_similarity
    )
    centered_curves = compressed_curves - compressed_curves.mean(1, keepdims=True)
    curve_similarity = _compute_rbf_kernel(centered_curves.swapaxes(0, 1).reshape(len(is_covered), -1))
    # Single precision halves the time of a posterior.
    return Prior(
        fidelity_indices=fidelity_indices,
        curves=np.sinh(compressed_curves).astype(np.float32),
        dataset_counts=has_final_score.sum(0),
        failure_probability=(failure_rate - BASELINE_MISSING_RATE).clip(0),
        similarity=curve_similarity**CURVE_KERNEL_POWER * feature_similarity**FEATURE_KERNEL_POWER,
        mean_weights=mean_weights.astype(np.float32),
        residual_weights=residual_weights.astype(np.float32),
    )


def select_history_fractions(history: MetaDataset) -> Array:
    """Return at most `MAX_FIDELITY_COUNT` geometrically spaced fidelities, as fractions of the last."""
    fidelities = history.fidelities[history.fidelities > 0]
    if len(fidelities) > MAX_FIDELITY_COUNT:
        fidelities = fidelities[np.geomspace(1, len(fidelities), MAX_FIDELITY_COUNT).round().astype(int) - 1]
    return fidelities / fidelities[-1]


def find_nearest_index(grid: Array, values: Array | float) -> Array:
    """Return, for each of `values`, the index of the nearest entry of the increasing `grid`."""
    return np.searchsorted((grid[1:] + grid[:-1]) / 2, values)


def compute_best_and_scale(utility: Array) -> tuple[Array, Array]:
    """Return each row's maximum, and its distance to the row's median or, if those tie, to its mean.

    Args:
        utility: (row_count, column_count), with NaN where missing.

    Returns:
        Two arrays of shape (row_count,). The scale of a constant row is 1.
    """
    sorted_utility, row_indices = np.sort(utility), np.arange(len(utility))
    last_indices = (~np.isnan(utility)).sum(1) - 1
    best = sorted_utility[row_indices, last_indices]
    median = sorted_utility[row_indices, last_indices // 2]
    scale = np.where(best > median, best - median, compute_nanmean(best[:, None] - utility, 1))
    return best, np.where(scale > 0, scale, 1)


def _select_fidelity_indices(history: MetaDataset, curves: MetaDataset, rung_indices: Array | None) -> Array:
    if rung_indices is None:
        rung_indices = find_nearest_index(curves.shares, select_history_fractions(history))
    latest_indices = find_latest_index(~np.isnan(curves.run_scores))[:, -1]
    return np.union1d(rung_indices, latest_indices[latest_indices >= 0])


def _compute_relative_distances(points: Array) -> Array:
    """Return the squared distances between the rows of `points`, scaled to a mean of 1."""
    centered_points = points - points.mean(0, float)
    squared_distances = compute_squared_distances(centered_points, centered_points)
    np.fill_diagonal(squared_distances, 0)
    return squared_distances / max(squared_distances.mean(), 1e-9)


def _compute_rbf_kernel(points: Array) -> Array:
    return compute_matern_correlation(_compute_relative_distances(points), "infinite")


def _regress_on_meta_features(meta_features: Array, new_meta_features: Array) -> tuple[Array, Array]:
    """Return `Prior.mean_weights` and `Prior.residual_weights`, from a Gaussian process."""
    squared_distances = _compute_relative_distances(np.vstack([meta_features, new_meta_features]))
    covariance = 1 + compute_matern_correlation(squared_distances / META_LENGTH_SCALE**2, "1/2")
    process = GaussianProcess(covariance[:-1, :-1], META_NOISE_VARIANCE)
    [mean_weights] = process.compute_weights(covariance[:-1, -1:])
    return mean_weights, np.eye(len(meta_features)) - process.compute_leave_one_out_weights()


def _detect_failures(utility: Array) -> Array:
    """Return a (dataset_count, run_count) mask of the runs that failed.

    These ended early or diverged while ahead of half of the finished runs, so they were not pruned.
    """
    is_finite = np.isfinite(utility)
    is_finished, latest_indices = is_finite[..., -1], find_latest_index(is_finite)[..., -1]
    has_failed = np.zeros(is_finished.shape, bool)
    for dataset_index, run_index in np.argwhere(~is_finished & (latest_indices >= 0)):
        peer_utility = utility[dataset_index, :, latest_indices[dataset_index, run_index]]
        is_behind = peer_utility[is_finished[dataset_index]] <= peer_utility[run_index]
        has_failed[dataset_index, run_index] = is_behind.mean() >= 0.5
    return has_failed


def _impute_curves(curves: Array, feature_similarity: Array) -> Array:
    """Fill the gaps of (dataset_count, run_count, fidelity_count) `curves`.

    A gap is the sum of a dataset effect, a candidate effect and the run's latest residual. A candidate
    that never ran takes the kernel-weighted mean of the others.
    """
    candidate_effects = compute_nanmean(curves - compute_nanmean(curves, 1, keepdims=True), 0, 0)
    dataset_effects = compute_nanmean(curves - candidate_effects, 1, 0, keepdims=True)
    fitted_curves = candidate_effects + dataset_effects
    imputed_curves = fitted_curves + np.nan_to_num(fill_forward(curves - fitted_curves))

    is_new = np.isnan(curves).all((0, 2))
    weights = feature_similarity[np.ix_(is_new, ~is_new)] ** IMPUTATION_KERNEL_POWER + 1e-9
    imputed_curves[:, is_new] = weights / weights.sum(1, keepdims=True) @ imputed_curves[:, ~is_new]
    return imputed_curves
