"""Rows of `evaluate`, arranged by the paper's fractions of the fidelity sequence.

A fraction is a label such as "10%". In tables, it is in the column `share`.
"""

from collections.abc import Mapping, Sequence

import pandas as pd

from imfas_core.evaluation import PAPER_PERCENTAGES, compute_paired_differences, get_paper_prefixes
from imfas_core.metadataset import MetaDataset
from imfas_study.answer import join_words

FRACTIONS = tuple(f"{percentage}%" for percentage in PAPER_PERCENTAGES)
EARLY_FRACTIONS = FRACTIONS[:-1]  # those of the paper's Table 1


def get_prefixes(curves: MetaDataset, fractions: Sequence[str] = FRACTIONS) -> list[int]:
    """Return the distinct numbers of fidelities that `fractions` stand for, in ascending order."""
    prefix_by_fraction = get_paper_prefixes(curves)
    return sorted({prefix_by_fraction[fraction] for fraction in fractions})


def select_fractions(
    rows: pd.DataFrame, curves: MetaDataset | Mapping[str, MetaDataset], fractions: Sequence[str] = FRACTIONS
) -> pd.DataFrame:
    """Return the rows whose `prefix` is that of one of `fractions`, with the new column `share`.

    Args:
        rows: Rows of `evaluate`. A row is repeated if several fractions have its prefix.
        curves: The curves that were evaluated, or a mapping from the column `benchmark` to them.
        fractions: The fractions to select.
    """
    if isinstance(curves, Mapping):
        tables = [
            select_fractions(rows[rows["benchmark"] == name], benchmark, fractions)
            for name, benchmark in curves.items()
        ]
        return pd.concat(tables, ignore_index=True)
    prefix_by_fraction = get_paper_prefixes(curves)
    prefixes = [prefix_by_fraction[fraction] for fraction in fractions]
    return pd.DataFrame({"share": fractions, "prefix": prefixes}).merge(rows)


def tabulate_by_fraction(rows: pd.DataFrame, curves: MetaDataset, measure: str = "spearman") -> pd.DataFrame:
    """Return the mean of `measure` over the scored datasets: a row per method, and a column per fraction."""
    scored_rows = select_fractions(rows[rows["status"] == "scored"], curves)
    return scored_rows.pivot_table(measure, "method", "share", sort=False).rename_axis(columns=None)


def compute_differences(rows: pd.DataFrame, curves: MetaDataset, method: str) -> pd.DataFrame:
    """Return Spearman's ρ of `method` minus that of each other method, paired by dataset.

    The result is indexed by the other method and the fraction. Its columns are `mean`, and `low` and `high`
    of the 95% interval.
    """
    rows = select_fractions(rows, curves)
    others_minus_method = compute_paired_differences(rows.assign(prefix=rows["share"]), method)
    differences = -others_minus_method.rename(columns={"low": "high", "high": "low"})
    other_methods = differences.index.unique(0)
    index = pd.MultiIndex.from_product([other_methods, FRACTIONS], names=[f"{method} minus", "share"])
    return differences.reindex(index)[["mean", "low", "high"]]


def format_difference_table(differences: pd.DataFrame) -> pd.DataFrame:
    """Return the result of `compute_differences` as text: a row per other method, a column per fraction."""
    cells = differences.apply(lambda row: "{mean:+.3f} ({low:+.3f} to {high:+.3f})".format(**row), axis=1)
    return cells.unstack()[list(FRACTIONS)].rename_axis(columns=None)


def format_difference_summary(differences: pd.DataFrame, other_method: str) -> str:
    """Return where the intervals of `compute_differences` lie, such as "ahead at 10%, behind at 100%"."""
    fractions_by_outcome: dict[str, list[str]] = {}
    for fraction, interval in differences.xs(other_method).iterrows():
        if interval["low"] > 0:
            outcome = "ahead"
        elif interval["high"] < 0:
            outcome = "behind"
        else:
            outcome = "not told apart"
        fractions_by_outcome.setdefault(outcome, []).append(str(fraction))
    return ", ".join(
        f"{outcome} at {join_words(fractions)}" for outcome, fractions in fractions_by_outcome.items()
    )
