"""The fit and the answer of notebook 3."""

import numpy as np
import pandas as pd
import pytest

from imfas_core import evaluate, make_ranker
from imfas_core.evaluation import SIMPLE_RULES
from imfas_core.model import Imfas
from imfas_core.utils.cache import fit_cached
from imfas_study.fractions import compute_differences, tabulate_by_fraction
from imfas_study.train_imfas import summarize_results, train_with_evaluation
from tests.support.synthetic import make_synthetic_curves


@pytest.mark.slow
def test_fit_with_evaluation_equals_ordinary_fit_and_is_cached(synthetic_curves, tmp_path, monkeypatch):
    monkeypatch.setenv("IMFAS_DATA", str(tmp_path))
    train, test = synthetic_curves.split()
    expected = make_ranker("imfas", epochs=3, seed=1).fit(train).predict(test, 2)
    monkeypatch.setattr(Imfas, "fit", lambda *_: pytest.fail("The ranker was fitted a second time."))

    _, progress = train_with_evaluation(train, test, seed=1, epochs=3)

    pd.testing.assert_frame_equal(fit_cached("imfas", train, seed=1, epochs=3).predict(test, 2), expected)
    assert set(progress["epoch"]) == {1, 2, 3}


@pytest.mark.parametrize(
    ("gains", "expected_start", "expected_comparison"),
    [
        ((-1, -1, -1, -1), "No:", "behind at 10%, 20%, 50% and 100%"),
        ((1, 1, 1, 1), "Yes:", "ahead at 10%, 20%, 50% and 100%"),
        ((1, 1, 0, -1), "In part:", "ahead at 10% and 20%, not told apart at 50%, behind at 100%"),
        ((0, 0, 0, -1), "Not shown:", "not told apart at 10%, 20% and 50%, behind at 100%"),
    ],
)
def test_answer_follows_the_intervals(gains, expected_start, expected_comparison):
    curves = make_synthetic_curves(fidelities=10)
    baseline_rows = evaluate(make_ranker("last_value"), curves)
    spearman = baseline_rows["spearman"] + np.repeat(gains, len(curves.datasets))
    tables = [baseline_rows.assign(method=method) for method in SIMPLE_RULES]
    rows = pd.concat([baseline_rows.assign(method="imfas", spearman=spearman), *tables])

    text = summarize_results(
        tabulate_by_fraction(rows, curves), compute_differences(rows, curves, "imfas")
    ).text

    assert text.startswith(expected_start)
    assert f"Against successive halving it is {expected_comparison}." in text
