from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr, ttest_rel

from imfas_core import InputError, evaluate, make_ranker
from imfas_core.evaluation import (
    compute_paired_differences,
    compute_spearman,
    compute_top_k_regret,
    get_paper_prefixes,
)
from tests.support.synthetic import make_synthetic_curves


def test_spearman_matches_scipy_with_ties_and_missing_scores():
    rng = np.random.default_rng(0)
    values, final_scores = rng.integers(5, size=(2, 40, 15)).astype(float)
    final_scores[rng.random(final_scores.shape) < 0.2] = np.nan
    expected = [
        spearmanr(x, y, nan_policy="omit").statistic for x, y in zip(values, final_scores, strict=True)
    ]

    assert compute_spearman(values, final_scores) == pytest.approx(expected)


def test_spearman_of_constant_prediction_is_zero():
    assert compute_spearman(np.ones(5), np.arange(5.0)) == 0


@pytest.mark.parametrize("k", [1, 3])
def test_top_k_regret_averages_over_all_tie_breaks(k):
    rng = np.random.default_rng(k)
    for values, final_scores in zip(rng.integers(3, size=(20, 5)), rng.random((20, 5)), strict=True):
        regret = (final_scores.max() - final_scores) / np.ptp(final_scores)
        selections = [sorted(order, key=lambda index: -values[index])[:k] for order in permutations(range(5))]

        assert compute_top_k_regret(values, final_scores, k) == pytest.approx(
            regret[selections].min(1).mean()
        )


def test_top_k_regret_skips_missing_final_scores_and_counts_divergence_as_worst():
    final_utilities = np.array([np.nan, -np.inf, 1, 3, 5])

    assert compute_top_k_regret(np.array([5, 4, 1, 3, 2]), final_utilities) == 1
    assert compute_top_k_regret(np.array([5, 1, 2, 4, 3]), final_utilities) == 0.5


def test_evaluate_reports_flat_and_unscorable_datasets_without_scores(synthetic_curves):
    scores = synthetic_curves.scores.copy()
    scores[0, :, -1] = 0.5
    scores[1, 2:, -1] = np.nan

    results = evaluate(make_ranker("last_value"), replace(synthetic_curves, scores=scores), [3])

    assert results["status"][:3].tolist() == ["flat", "unscorable", "scored"]
    assert results["spearman"].isna().sum() == 2
    assert results["cost"].tolist() == pytest.approx([8 * 0.5] * 24)


@pytest.mark.parametrize(("fidelity_count", "expected"), [(10, [1, 2, 5, 9]), (11, [1, 2, 5, 10])])
def test_paper_prefixes_exclude_last_fidelity(fidelity_count, expected):
    assert list(get_paper_prefixes(make_synthetic_curves(fidelities=fidelity_count)).values()) == expected


@pytest.mark.parametrize("prefixes", [[6], []])
def test_evaluate_rejects_invalid_prefixes(synthetic_curves, prefixes):
    with pytest.raises(InputError, match="`prefixes` must hold numbers from 0 to 5"):
        evaluate(make_ranker("last_value"), synthetic_curves, prefixes)


def test_paired_interval_matches_scipy_and_counts_each_dataset_once(synthetic_curves):
    method_rows, reference_rows = (
        evaluate(make_ranker(name).fit(synthetic_curves), synthetic_curves, [2])
        for name in ("last_value", "average_rank")
    )
    expected = ttest_rel(method_rows["spearman"], reference_rows["spearman"]).confidence_interval()

    results = pd.concat([method_rows, method_rows, reference_rows])
    actual = compute_paired_differences(results, "average_rank").loc["last_value", 2]

    assert [actual["low"], actual["high"]] == pytest.approx(expected)
