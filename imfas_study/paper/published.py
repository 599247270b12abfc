"""The paper's results and hyperparameters, as printed."""

import re

import pandas as pd

from imfas_study.fractions import EARLY_FRACTIONS

HALVING = "halving"  # the last column of Table 1
EPOCHS = 300
SEED_COUNT = 5

# Table 1: (mean, standard deviation) at 10%, 20% and 50%, and for successive halving.
_TABLE_1 = {
    "rbv2_super": ((0.606, 0.021), (0.698, 0.070), (0.759, 0.021), (0.694, 0.073)),
    "rbv2_svm": ((0.431, 0.013), (0.504, 0.182), (0.660, 0.104), (0.641, 0.079)),
    "rbv2_xgboost": ((0.473, 0.054), (0.596, 0.034), (0.769, 0.010), (0.668, 0.096)),
    "rbv2_ranger": ((0.454, 0.028), (0.454, 0.144), (0.552, 0.092), (0.500, 0.084)),
    "rbv2_rpart": ((0.391, 0.342), (0.554, 0.237), (0.749, 0.086), (0.351, 0.093)),
    "rbv2_aknn": ((0.539, 0.209), (0.633, 0.059), (0.704, 0.057), (0.497, 0.068)),
    "lcbench": ((0.616, 0.045), (0.710, 0.041), (0.759, 0.031), (0.641, 0.079)),
}
# Table 3: batch size and learning rate.
_TABLE_3 = {
    "rbv2_super": (10, 0.001),
    "rbv2_svm": (10, 0.0005),
    "rbv2_xgboost": (10, 0.0005),
    "rbv2_ranger": (10, 0.001),
    "rbv2_rpart": (10, 0.001),
    "rbv2_aknn": (10, 0.0005),
    "lcbench": (8, 0.001),
}


def build_printed_table() -> pd.DataFrame:
    """Return Table 1 with a row per cell, and the columns `benchmark`, `column`, `mean` and `sd`."""
    cells = [
        (benchmark, column, *cell)
        for benchmark, row in _TABLE_1.items()
        for column, cell in zip((*EARLY_FRACTIONS, HALVING), row, strict=True)
    ]
    return pd.DataFrame(cells, columns=["benchmark", "column", "mean", "sd"])


def find_paper_row(benchmark: str) -> str | None:
    """Return the row of Table 1 that `benchmark` stands for, such as "rbv2_svm" for "rbv2_svm_prerelease"."""
    name = re.sub("^tables/|_(prerelease|surrogate|paper)$", "", benchmark)
    return name if name in _TABLE_1 else None


def find_paper_metric(benchmark: str) -> str | None:
    """Return the metric that Table 1 uses for `benchmark`, or None if it has no row."""
    row = find_paper_row(benchmark)
    if row is None:
        return None
    return "accuracy" if row == "lcbench" else "f1"


def get_paper_options(benchmark: str) -> dict[str, float]:
    """Return Table 3's options for `imfas`, or its most frequent ones if the paper lacks `benchmark`."""
    batch_size, learning_rate = _TABLE_3[find_paper_row(benchmark) or "rbv2_super"]
    return {"batch_size": batch_size, "learning_rate": learning_rate}
