import pytest
from numpy import array, inf, nan
from numpy.testing import assert_allclose

from imfas_core.utils.regret import compute_normalized_regret, compute_regret


def test_regret_is_linear_between_best_and_reference_and_clipped_outside():
    actual = compute_regret([11, 10, 9, 6, 0, -inf, nan], best=10, reference=6)

    assert_allclose(actual, [0, 0, 0.25, 1, 1, 1, nan])


@pytest.mark.parametrize(
    ("final_utilities", "reference", "expected"),
    [
        ([9, 8, 7, 1, nan], "worst", [0, 0.125, 0.25, 1, nan]),
        ([9, 8, -inf, 5], "worst", [0, 0.25, 1, 1]),
        ([3, 3, 3], "worst", [0, 0, 0]),
        ([9, 8, 7, 6, -1e30, nan], "median", [0, 0.5, 1, 1, 1, nan]),
        ([9, 9, 9, 8], "median", [0, 0, 0, 1]),
        ([9, 8, 5, -inf, -inf, -inf, -inf], "median", [0, 0.25, 1, 1, 1, 1, 1]),
        ([-inf, -inf, nan], "median", [1, 1, nan]),
        ([nan, nan], "median", [nan, nan]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_normalized_regret_matches_worked_examples(final_utilities, reference, expected):
    assert_allclose(compute_normalized_regret(array(final_utilities, float), reference), expected)


def test_normalized_regret_scales_each_dataset_separately():
    assert_allclose(compute_normalized_regret(array([[0.0, 1, 2], [40, 30, 0]])), [[1, 0.5, 0], [0, 0.25, 1]])
