import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.tree import ExtraTreeRegressor

from imfas_core.forecasting.plus.curve_features import RANK, compute_curve_features
from imfas_core.forecasting.plus.imputation import impute_missing_scores
from imfas_core.forecasting.plus.kernel_regression import DatasetKernelRegressor
from imfas_core.forecasting.plus.outliers import compress_outliers
from imfas_core.forecasting.plus.trees import Forest, fit_forest
from imfas_core.utils.ranks import compute_standardized_ranks
from tests.support.synthetic import make_synthetic_curves

UTILITY = make_synthetic_curves(60, 15, 6).utility


def test_kernel_regression_estimates_its_error_on_new_datasets():
    past, new = UTILITY[:40], UTILITY[40:]
    observed_mask = np.tile(np.arange(6) < 2, (15, 1))
    regressor = DatasetKernelRegressor(past, np.zeros((40, 1)), np.ones((40, 15), bool), observed_mask)

    estimate = regressor.predict(np.where(observed_mask, new, np.nan), np.zeros((20, 1)))

    final_ranks = compute_standardized_ranks(new[..., -1])
    actual_error = np.sqrt(np.mean((estimate.rank - final_ranks) ** 2))
    latest_rank_error = np.sqrt(np.mean((compute_standardized_ranks(new[..., 1]) - final_ranks) ** 2))
    assert actual_error < 0.5 * latest_rank_error
    assert actual_error / 1.5 < estimate.error.mean() < actual_error * 1.5


def test_leave_one_out_estimate_finds_nothing_in_random_final_scores():
    utility = np.random.default_rng(0).normal(size=(40, 30, 3))
    observed_mask = np.tile([True, True, False], (30, 1))
    regressor = DatasetKernelRegressor(utility, np.zeros((40, 1)), np.ones((40, 30), bool), observed_mask)
    assert stats.pearsonr(regressor.leave_one_out.rank.ravel(), utility[..., -1].ravel()).statistic < 0.1


def test_curve_features_move_a_lagging_run_by_its_z_score():
    utility = np.array([[1.0, 10], [2, 30], [3, 50], [4, 70], [3.5, np.nan]])
    reference = utility[:4]
    z_score = (3.5 - reference[:, 0].mean()) / reference[:, 0].std()

    features = compute_curve_features(utility[None], ~np.isnan(utility))

    assert features.latest_scores[0, 4] == pytest.approx(
        reference[:, 1].mean() + z_score * reference[:, 1].std()
    )
    assert features.values[0, :, RANK].argsort().tolist() == [0, 1, 2, 4, 3]


def test_forest_predicts_as_scikit_learn():
    rng = np.random.default_rng(0)
    features = rng.random((300, 4), np.float32)
    trees = [
        ExtraTreeRegressor(max_depth=depth, random_state=0).fit(features, rng.random(300))
        for depth in (1, 5, 12)
    ]
    expected = np.mean([tree.predict(features) for tree in trees], 0)
    assert_allclose(Forest.from_trees([tree.tree_ for tree in trees]).predict(features), expected)


def test_fit_forest_predicts_each_group_from_the_others():
    features, groups = np.random.default_rng(0).random((300, 4), np.float32), np.arange(300) % 2
    _, predictions = fit_forest(features, 10.0 * groups, np.ones(300), groups, seed=0)
    assert_allclose(predictions, 10 * (1 - groups))


def test_imputation_continues_a_pruned_run_like_similar_runs():
    utility = UTILITY.copy()
    utility[0, :4, 2:] = np.nan

    imputed = impute_missing_scores(utility, np.zeros((15, 1)))

    assert_array_equal(imputed[~np.isnan(utility)], utility[~np.isnan(utility)])
    final_scores = UTILITY[0, :4, -1]
    assert abs(imputed[0, :4, -1] - final_scores).mean() < abs(utility[0, :4, 1] - final_scores).mean() / 3


def test_compress_outliers_preserves_order():
    utility = np.array([-0.2, -0.3, -0.4, -0.5, -0.6, -0.7, -1e9, -1e30, -np.inf])
    compressed = compress_outliers(utility[:, None]).ravel()
    assert (np.diff(compressed) < 0).all()
    assert compressed[-1] > -20


def test_compress_outliers_leaves_accuracies_unchanged():
    accuracies = np.array([0.99, 0.99, 0.99, 0.99, 0.01])[:, None]
    assert_array_equal(compress_outliers(accuracies), accuracies)
