"""Spearman's ρ by benchmark and fraction, and the error ratio that summarizes it."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from imfas_core.metadataset import MetaDataset
from imfas_core.utils.curves import Array
from imfas_study.answer import Answer, join_words

# Successive halving is left out, because it reads a subset of what last value reads.
SIMPLE_RULES = ["last_value", "average_rank"]
BETTER_RULE = "the better simple rule"
ALL_BENCHMARKS = "all"
MIN_ERROR = 1e-6
BOOTSTRAP_COUNT = 1000


def tabulate_spearman(results: pd.DataFrame) -> pd.DataFrame:
    """Return mean Spearman's ρ with a row per benchmark and fraction, and a column per method."""
    table = results.pivot_table("spearman", ["benchmark", "share"], "method", sort=False)
    return table.rename_axis(columns=None)


def compute_error_ratio(table: pd.DataFrame, method: str, references: Iterable[str]) -> float:
    """Return the geometric mean over the rows of `table` of 1 − ρ for `method`, over the best reference's."""
    return float(np.exp(_compute_log_ratios(table[[method, *references]].to_numpy()).mean()))


def _compute_log_ratios(correlations: Array) -> Array:
    """Along the last axis, the first correlation is the method's and the others are the references'."""
    log_errors = np.log(np.maximum(1 - correlations, MIN_ERROR))
    return log_errors[..., 0] - log_errors[..., 1:].min(-1)


def compute_ratio_interval(
    results: pd.DataFrame, method: str, references: Sequence[str]
) -> tuple[float, float]:
    """Return the 95% bootstrap interval of the error ratio, resampling datasets within each benchmark.

    Args:
        results: Rows of `evaluate`, with the columns `benchmark` and `share`.
        method: The numerator.
        references: The methods whose best error is the denominator.
    """
    rng = np.random.default_rng(0)
    methods = [method, *references]
    log_ratios = []
    for _, rows in results.groupby("benchmark"):
        table = rows.pivot_table("spearman", "dataset", ["share", "method"])
        correlations = np.stack([table[share][methods] for share in table.columns.unique("share")], axis=1)
        resampled = correlations[rng.integers(len(table), size=(BOOTSTRAP_COUNT, len(table)))]
        log_ratios.append(_compute_log_ratios(resampled.mean(1)))
    low, high = np.exp(np.quantile(np.hstack(log_ratios).mean(1), [0.025, 0.975]))
    return float(low), float(high)


def group_benchmarks(benchmarks: Mapping[str, MetaDataset]) -> dict[str, list[str]]:
    """Return the benchmarks' names under "real curves" and "surrogates", and under "all" if both occur."""
    groups: dict[str, list[str]] = {}
    for name, curves in benchmarks.items():
        groups.setdefault("surrogates" if "surrogate" in curves.source else "real curves", []).append(name)
    groups = dict(sorted(groups.items()))
    if len(groups) > 1:
        groups[ALL_BENCHMARKS] = list(benchmarks)
    return groups


def compute_reference_ratios(table: pd.DataFrame, groups: Mapping[str, list[str]]) -> pd.DataFrame:
    """Return the error ratios of imfas_plus: a row per reference, and a column per group of benchmarks."""
    other_methods = list(table.columns.drop("imfas_plus"))
    references = {BETTER_RULE: SIMPLE_RULES, "the best of all others": other_methods}
    references |= {method: [method] for method in other_methods}
    ratios = {
        group: {
            label: compute_error_ratio(table.loc[names], "imfas_plus", methods)
            for label, methods in references.items()
        }
        for group, names in groups.items()
    }
    return pd.DataFrame(ratios).rename_axis("imfas_plus against")


def compute_ablation_ratios(table: pd.DataFrame, groups: Mapping[str, list[str]]) -> pd.DataFrame:
    """Return each ablation's error over that of imfas_plus, with a column per group of benchmarks."""
    variants = table.columns.drop("imfas_plus")
    ratios = {
        group: {
            variant: compute_error_ratio(table.loc[names], variant, ["imfas_plus"]) for variant in variants
        }
        for group, names in groups.items()
    }
    return pd.DataFrame(ratios).rename_axis("variant")


def tabulate_by_dataset(results: pd.DataFrame) -> pd.DataFrame:
    """Return the mean ρ of imfas_plus and last value on each dataset, by ascending difference."""
    table = results.pivot_table("spearman", ["benchmark", "dataset"], "method")[["imfas_plus", "last_value"]]
    table = table.assign(gain=table["imfas_plus"] - table["last_value"])
    return table.sort_values("gain").rename_axis(columns=None)


def summarize_results(results: pd.DataFrame, groups: Mapping[str, list[str]], imfas_epochs: int) -> Answer:
    """Answer whether imfas_plus beats imfas. It is yes or no only if every group's interval excludes 1.

    The headline leaves out imfas, whose long training amplifies rounding differences between CPUs.

    Args:
        results: The rows of `Comparison.evaluate_methods`.
        groups: The result of `group_benchmarks`.
        imfas_epochs: The epochs for which imfas was trained.
    """
    groups = {group: names for group, names in groups.items() if group != ALL_BENCHMARKS}
    ratios = compute_reference_ratios(tabulate_spearman(results), groups)
    imfas_phrases, rule_phrases, imfas_intervals = [], [], []
    for group, names in groups.items():
        rows = results[results["benchmark"].isin(names)]
        imfas_intervals.append(compute_ratio_interval(rows, "imfas_plus", ["imfas"]))
        rule_interval = compute_ratio_interval(rows, "imfas_plus", SIMPLE_RULES)
        imfas_phrases.append(_format_ratio(ratios.loc["imfas", group], imfas_intervals[-1], group))
        rule_phrases.append(_format_ratio(ratios.loc[BETTER_RULE, group], rule_interval, group))

    lows, highs = np.transpose(imfas_intervals)
    if (highs < 1).all():
        verdict = "Yes."
    elif (lows > 1).all():
        verdict = "No."
    else:
        verdict = "In part." if (highs < 1).any() else "These datasets do not show it."
    gains = tabulate_by_dataset(results)["gain"]
    text = (
        f"{verdict} The error of `imfas_plus`, over that of `imfas` trained for {imfas_epochs} epochs, is "
        f"{join_words(imfas_phrases)}. Against the better of last value and the history's average ranking, "
        f"the ratio is {join_words(rule_phrases)}. It is behind last value on {(gains < 0).sum()} of the "
        f"{len(gains)} held-out datasets."
    )
    first_group = ratios.iloc[:, 0]
    headline = {
        "against the simple rules": first_group[BETTER_RULE],
        "against imfas_zero": first_group["imfas_zero"],
    }
    return Answer(text, headline, tolerance=0.06)


def _format_ratio(ratio: float, interval: tuple[float, float], group: str) -> str:
    return f"{ratio:.2f} (95% interval {interval[0]:.2f} to {interval[1]:.2f}) on {group}"
