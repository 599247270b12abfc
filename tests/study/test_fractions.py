import pandas as pd

from imfas_core import evaluate, make_ranker
from imfas_study.fractions import (
    EARLY_FRACTIONS,
    compute_differences,
    format_difference_summary,
    format_difference_table,
    select_fractions,
)
from tests.support.synthetic import make_synthetic_curves


def test_difference_is_positive_for_the_better_method(synthetic_curves):
    rows = pd.concat(evaluate(make_ranker(name), synthetic_curves) for name in ("last_value", "random"))

    differences = compute_differences(rows, synthetic_curves, "last_value")

    mean, low, high = differences.loc["random", "100%"]
    assert 0 < low < mean < high
    assert format_difference_table(differences).loc["random", "100%"].startswith(f"+{mean:.3f} (+{low:.3f}")


def test_difference_summary_follows_the_intervals():
    index = pd.MultiIndex.from_product([["random"], ["10%", "20%", "50%", "100%"]])
    differences = pd.DataFrame({"low": [-2, -1, 1, 2], "high": [-1, 1, 2, 3]}, index)

    actual = format_difference_summary(differences, "random")

    assert actual == "behind at 10%, not told apart at 20%, ahead at 50% and 100%"


def test_select_fractions_uses_each_benchmarks_prefixes():
    benchmarks = {"short": make_synthetic_curves(fidelities=4), "long": make_synthetic_curves(fidelities=20)}
    rows = pd.MultiIndex.from_product([benchmarks, range(1, 20)], names=["benchmark", "prefix"]).to_frame(
        index=False
    )

    selected = select_fractions(rows, benchmarks, EARLY_FRACTIONS)

    assert selected["prefix"].tolist() == [1, 1, 2, 2, 4, 10]
    assert selected["share"].tolist() == [*EARLY_FRACTIONS] * 2
