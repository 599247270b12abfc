import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.stats import rankdata

from imfas_core.utils.features import Scaler


def test_numeric_columns_are_interpolated_between_standardized_training_ranks():
    rng = np.random.default_rng(0)
    training = pd.DataFrame(rng.integers(8, size=(30, 3)) * [1e-9, 1, 1e200])
    queries = pd.concat([training, pd.DataFrame(rng.uniform(-2, 10, (30, 3)) * [1e-9, 1, 1e200])])
    queries.iloc[:2] = [[np.inf] * 3, [-np.inf] * 3]

    actual = Scaler(training)(queries, len(queries))

    for column, values in training.items():
        knots = np.sort(values)
        expected = np.interp(queries[column], knots, ((rankdata(knots) - 0.5) / 30 - 0.5) * 12**0.5)
        assert_allclose(actual[:, column], expected, atol=1e-12)


def test_missing_values_and_columns_become_the_training_average():
    scaler = Scaler(pd.DataFrame({"constant": 1, "optimizer": ["adam", "sgd"], "size": [1, 2]}))
    table = pd.DataFrame({"size": ["large", None], "optimizer": ["sgd", None], "unknown": 3})

    assert_allclose(scaler(table, 2), [[0, -1, 1], [0, 0, 0]])
    assert_allclose(scaler(table[["optimizer"]], 2), [[0, -1, 1], [0, 0, 0]])
    assert_allclose(scaler(None, 1), [[0, 0, 0]])
    assert scaler.find_empty_rows(table, 2).tolist() == [False, True]


def test_scaler_without_training_columns_returns_one_constant_feature():
    assert Scaler(None)(None, 2).tolist() == [[0], [0]]
