import numpy as np
import pandas as pd
import pytest

from imfas_study.plus import ratios
from imfas_study.plus.ablations import evaluate_ablations
from tests.support.synthetic import make_synthetic_curves


def make_results(plus_advantage, noise_std):
    """Return rows of 20 datasets on which all methods have ρ = 0.5, but for imfas_plus."""
    methods = ["imfas_plus", "imfas", "imfas_zero", *ratios.SIMPLE_RULES]
    index = pd.MultiIndex.from_product([["b"], ["10%", "20%"], range(20), methods])
    rows = index.to_frame(index=False, name=["benchmark", "share", "dataset", "method"])
    noise = noise_std * np.where(rows["dataset"] % 2, 1, -1)
    return rows.assign(spearman=0.5 + (rows["method"] == "imfas_plus") * (plus_advantage + noise))


def test_error_ratio_is_a_geometric_mean_against_the_best_reference():
    table = pd.DataFrame({"method": [0.9, 0.6], "first": [0.6, 0.0], "second": [0.2, 0.6]})
    assert ratios.compute_error_ratio(table, "method", ["first", "second"]) == pytest.approx(0.5)


def test_ratio_interval_matches_the_normal_approximation():
    half_width = 1.96 * 0.1 / 20**0.5
    expected = (0.25 - half_width) / 0.5, (0.25 + half_width) / 0.5
    actual = ratios.compute_ratio_interval(make_results(0.25, 0.1), "imfas_plus", ["imfas"])
    assert actual == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("plus_advantage", "opening"), [(0.3, "Yes."), (0.02, "These datasets do not show it."), (-0.3, "No.")]
)
def test_answer_follows_the_interval(plus_advantage, opening):
    answer = ratios.summarize_results(make_results(plus_advantage, 0.15), {"real curves": ["b"]}, 100)
    assert answer.text.startswith(opening)


@pytest.mark.slow
def test_ablations_show_what_the_history_adds():
    train, test = make_synthetic_curves(44, 15, 6).split()
    scores = evaluate_ablations(train, test, ["20%"], 0, {"steps": 12})
    means = scores.groupby("method")["spearman"].mean()
    assert means["imfas_plus"] > means["without the kernel regression"]
    assert means.idxmin() == "without the whole history"
