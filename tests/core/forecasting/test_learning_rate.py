"""Finding the learning rate among the hyperparameters."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from imfas_core.forecasting.learning_rate import compute_base_learning_rates, is_learning_rate_name


@pytest.mark.parametrize(
    "name",
    [
        "lr",
        "LR",
        "lr0",
        "eta",
        "learning_rate",
        "learningRate",
        "Learning Rate",
        "learning_rate_init",
        "initial_lr",
        "optimizer.lr",
        "config/max_lr",
        "params_lr",
    ],
)
def test_learning_rate_names_are_recognized(name):
    assert is_learning_rate_name(name)


@pytest.mark.parametrize(
    "name",
    [
        "min_lr",
        "eta_min",
        "warmup_lr",
        "lr_decay",
        "lr_scheduler_type",
        "lr_step_size",
        "lrf",
        "beta",
        "theta",
        "dropout_rate",
        "learning_starts",
    ],
)
def test_other_names_are_not_recognized(name):
    assert not is_learning_rate_name(name)


def test_base_rate_is_the_geometric_mean_of_the_valid_rates():
    table = pd.DataFrame(
        {"actor_lr": ["1e-2", "auto", None], "critic_lr": [1e-4, 1e-4, 0], "width": [1, 2, 3]}
    )
    assert_allclose(compute_base_learning_rates(table, None), [1e-3, 1e-4, np.nan])


def test_named_feature_overrides_recognized_names():
    table = pd.DataFrame({"lr": [1.0, 2.0], "alpha": [0.1, 0.2]})
    assert_allclose(compute_base_learning_rates(table, "alpha"), [0.1, 0.2])
