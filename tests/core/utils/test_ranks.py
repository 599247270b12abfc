import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata

from imfas_core.utils.ranks import (
    compute_hard_ranks,
    compute_min_max_ranks,
    compute_ordinal_ranks,
    compute_standardized_ranks,
    compute_unit_ranks,
)


@pytest.mark.parametrize("shape", [(1,), (9,), (3, 0), (4, 7, 5)])
def test_min_max_and_ordinal_ranks_match_scipy(shape):
    values = np.random.default_rng(0).choice([-np.inf, 0, 1e-300, 1, 2, np.inf], shape)

    min_ranks, max_ranks = compute_min_max_ranks(values)

    assert_array_equal(min_ranks, rankdata(values, "min", axis=-1))
    assert_array_equal(max_ranks, rankdata(values, "max", axis=-1))
    assert_array_equal(compute_ordinal_ranks(values) + 1, rankdata(values, "ordinal", axis=-1))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_unit_ranks_match_scipy_with_missing_and_infinite_values(axis):
    values = np.random.default_rng(0).choice([-np.inf, 0, 1, 2, np.inf, np.nan], (6, 7, 8))
    present_count = (~np.isnan(values)).sum(axis, keepdims=True)
    expected = (rankdata(values, axis=axis, nan_policy="omit") - 0.5) / present_count

    assert_allclose(compute_unit_ranks(values, axis), expected)


def test_standardized_ranks_have_mean_0_and_variance_1():
    ranks = compute_standardized_ranks(np.random.default_rng(0).lognormal(size=1000))

    assert (ranks.mean(), ranks.var()) == pytest.approx((0, 1), abs=1e-5)


def test_hard_ranks_order_finite_then_missing_then_diverged_then_unlisted():
    values = np.array([-np.inf, 2, np.nan, 2, -1e300, 9])

    assert compute_hard_ranks(values, values != 9).tolist() == [5, 1, 4, 1, 3, 6]
