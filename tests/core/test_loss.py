import numpy as np
import pytest
import torch
from scipy.stats import rankdata, spearmanr

from imfas_core.loss import compute_isotonic_soft_ranks, compute_pooled_loss, compute_spearman_loss


def sample_normal(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))


@pytest.mark.parametrize("scale", [0.01, 1, 10, 1000])
def test_isotonic_soft_ranks_match_torchsort_in_value_and_gradient(scale):
    torchsort = pytest.importorskip("torchsort")
    values, weights = sample_normal(7, 30).requires_grad_(), sample_normal(7, 30, seed=1)

    actual, expected = compute_isotonic_soft_ranks(values * scale), torchsort.soft_rank(values * scale)

    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, values, weights), torch.autograd.grad(expected, values, weights)
    )


def test_isotonic_soft_rank_gradient_matches_finite_differences():
    assert torch.autograd.gradcheck(compute_isotonic_soft_ranks, (5 * sample_normal(3, 9)).requires_grad_())


def test_spearman_loss_converges_to_one_minus_spearman_over_labeled_algorithms():
    values, final_scores = sample_normal(4, 12), sample_normal(4, 12, seed=1).numpy()
    final_scores[:2, 3:6] = np.nan
    true_ranks = torch.tensor(rankdata(final_scores, axis=1, nan_policy="omit"))
    correlations = [
        spearmanr(x, y, nan_policy="omit").statistic
        for x, y in zip(values.numpy(), final_scores, strict=True)
    ]

    assert compute_spearman_loss(values * 1e5, true_ranks).item() == pytest.approx(1 - np.mean(correlations))


def test_spearman_loss_of_constant_prediction_is_one_with_finite_gradient():
    values = torch.zeros(2, 5, requires_grad=True)

    loss = compute_spearman_loss(values, torch.arange(10.0).view(2, 5))
    loss.backward()

    assert loss.item() == 1
    assert values.grad.isfinite().all()


def test_pooled_loss_is_one_pearson_correlation_for_small_scores():
    values, final_scores = sample_normal(4, 9) / 10, sample_normal(4, 9, seed=1) / 10
    centered = [(rows - rows.mean(1, keepdim=True)).flatten().numpy() for rows in (values, final_scores)]

    assert compute_pooled_loss(values, final_scores).item() == pytest.approx(1 - np.corrcoef(centered)[0, 1])
