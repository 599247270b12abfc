"""The baselines and the scoring of notebook 10."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from imfas_study.zero import scoring
from imfas_study.zero.annealing import convert_sweep
from imfas_study.zero.architectures import ARCHITECTURES
from imfas_study.zero.baselines import PowerLaw
from imfas_study.zero.language_models import train_sweep
from tests.support.searches import make_search


def make_rows(errors_by_method, coverage=0.8):
    return pd.DataFrame(
        {
            "collection": "c",
            "start": start,
            "method": method,
            "percentage": percentage,
            "draw": draw,
            "error": error,
        }
        | dict.fromkeys(scoring.COVERAGE_COLUMNS, coverage)
        for start in ("cold", "warm")
        for (method, percentage), errors in errors_by_method.items()
        for draw, error in enumerate(errors)
    )


def test_power_law_recovers_final_scores():
    curves = make_search(np.array([[0.9], [0.7]]) - np.array([[0.5], [0.1]]) / np.arange(1, 21) ** 3)
    assert_allclose(PowerLaw().predict(curves, 6), curves.final_utilities)


def test_error_ratios_average_draws_first_and_then_logarithms():
    rows = make_rows(
        {
            ("last_value", 10): [0.1, 0.3],
            ("last_value", 20): [0.1, 0.1],
            ("other", 10): [0.4, 0.4],
            ("other", 20): [0.0, 0.025],
        }
    )
    assert scoring.compute_error_ratios(rows).loc["all", ("other", "cold")] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("errors", "coverage", "expected"),
    [
        ([0.1, 0.12] * 4, 0.8, "Yes."),
        ([0.1, 0.12] * 4, 0.65, "In part."),
        ([0.01, 0.37] * 4, 0.8, "Not shown"),
    ],
)
def test_answer_follows_uncertainty_and_coverage(errors, coverage, expected):
    rows = make_rows({("last_value", 10): [0.2] * 8, ("imfas_zero", 10): errors}, coverage)
    assert scoring.summarize_results(rows).text.startswith(expected)


@pytest.mark.slow
@pytest.mark.parametrize("architecture_name", ARCHITECTURES)
def test_language_models_learn_under_a_decaying_rate(architecture_name):
    sweep = convert_sweep(train_sweep(architecture_name, 0, run_count=3, step_count=60))
    assert sweep.shape == (1, 3, 20)
    assert sweep.run_scores[:, -1].min() < 0.8 * np.log(96)
    assert (sweep.run_learning_rates[:, -1] < 0.01 * sweep.run_learning_rates.max(1)).all()
