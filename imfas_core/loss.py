"""The loss of Section 3, L = 1 − Spearman's ρ, made differentiable by soft ranks (Blondel et al., 2020).

The paper's notation:
    r_p  the predicted ranks: the soft ranks of the network's output
    r_g  the ground-truth ranks, at the last fidelity
"""

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

VARIANCE_EPSILON = 1e-12  # gives a constant row the correlation 0 and a finite gradient


def compute_spearman_loss(values: Tensor, true_ranks: Tensor) -> Tensor:
    """Return L = 1 − Cov(r_p, r_g) / (σ_p σ_g), averaged over the datasets.

    Args:
        values: (dataset_count, algorithm_count) outputs of the network.
        true_ranks: r_g, of the same shape. An algorithm without a final score is NaN, and is left out.
    """
    is_labeled = ~true_ranks.isnan()
    # Values this far below the others shift all other soft ranks by one constant, which Cov ignores.
    lowest_value = values.detach().min() - values.shape[1]
    r_p = compute_soft_ranks(torch.where(is_labeled, values, lowest_value))
    r_g = true_ranks
    return 1 - compute_correlation(r_p, r_g, is_labeled).mean()


def compute_pooled_loss(values: Tensor, final_scores: Tensor) -> Tensor:
    """Return the loss of the authors' released code, which explains the paper's published figures.

    It takes soft ranks of the final scores too, and one correlation over the whole batch. Soft ranks only
    shift scores that lie within [0, 1], so the result is neither a rank correlation nor per dataset.

    Args:
        values: (dataset_count, algorithm_count) outputs of the network.
        final_scores: f_n, of the same shape. Entries that are not finite are left out.
    """
    is_labeled = final_scores.isfinite()
    final_scores = torch.where(is_labeled, final_scores, final_scores[is_labeled].mean())
    r_p = compute_soft_ranks(values).reshape(1, -1)
    r_g = compute_soft_ranks(final_scores).reshape(1, -1)
    return 1 - compute_correlation(r_p, r_g, is_labeled.reshape(1, -1))[0]


def compute_correlation(x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    """Return Pearson's correlation of each row of `x` and `y`, over the entries where `mask` is true."""
    x, y = _center_rows(x, mask), _center_rows(y, mask)
    covariance = (x * y).sum(1)
    variance_product = (x * x).sum(1) * (y * y).sum(1)
    return covariance * (variance_product + VARIANCE_EPSILON).rsqrt()


def _center_rows(x: Tensor, mask: Tensor) -> Tensor:
    """Subtract each row's mean over `mask`, and set the entries outside `mask` to 0."""
    x = torch.where(mask, x, 0)
    mean = x.sum(1, keepdim=True) / mask.sum(1, keepdim=True).clamp(min=1)
    return (x - mean) * mask


def compute_isotonic_soft_ranks(values: Tensor) -> Tensor:
    """Project each row of `values` onto the permutahedron of w = (1, ..., n), as torchsort does by default.

    With s the sorted row, the projection is s − v, where v is the isotonic regression of s − w. SciPy finds
    the blocks of v. Within a block v is a mean, which autograd can differentiate.
    """
    s, order = values.sort(dim=1)
    w = torch.arange(1, s.shape[1] + 1, dtype=s.dtype)
    y = s - w
    rows = y.detach().double().numpy()
    # Offsetting each row above the previous one keeps blocks within rows, so one call serves the batch.
    row_offsets = (np.ptp(rows) + 1) * np.arange(len(rows))[:, None]
    block_sizes = torch.from_numpy(np.diff(isotonic_regression((rows + row_offsets).ravel()).blocks))
    block_indices = torch.repeat_interleave(block_sizes)
    block_means = y.new_zeros(len(block_sizes)).index_add(0, block_indices, y.flatten()) / block_sizes
    v = block_means[block_indices].view_as(s)
    return torch.empty_like(s).scatter(1, order, s - v)


try:
    from torchsort import soft_rank as compute_soft_ranks
except ImportError:  # torchsort has no wheels, so it is absent wherever it could not be compiled
    compute_soft_ranks = compute_isotonic_soft_ranks
