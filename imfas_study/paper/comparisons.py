"""Comparisons between methods. Differences are paired by dataset, after averaging over seeds."""

from collections.abc import Iterable, Sequence

import pandas as pd

from imfas_core.evaluation import compute_mean_interval, compute_paired_differences
from imfas_study.fractions import FRACTIONS
from imfas_study.paper.protocol import Results, Task
from imfas_study.paper.variants import ABLATIONS, VARIANTS

MEASURES = ("spearman", "regret_1", "regret_3")


def compare_with_halving(results: Results) -> pd.DataFrame:
    """Return a row per task, measure, method and prefix, with its `cost` and its `mean`.

    The column `gain` is the method's value minus that of halving's whole bracket. Its 95% interval runs from
    `low` to `high`.
    """
    tables = []
    for task in results.protocol.tasks:
        rows = _drop_variants(results.select_scores(task))
        halving = rows[rows["method"] == "successive_halving"]
        bracket = halving[halving["prefix"] == halving["prefix"].max()].drop(columns="prefix")
        bracket = bracket.merge(rows[["prefix"]].drop_duplicates(), how="cross").assign(method="bracket")
        for measure in MEASURES:
            gains = compute_paired_differences(pd.concat([rows, bracket]), "bracket", measure)
            by_dataset = rows.groupby(["method", "prefix", "dataset"])[["cost", measure]].mean()
            means = by_dataset.groupby(["method", "prefix"]).mean().rename(columns={measure: "mean"})
            table = means.join(gains.rename(columns={"mean": "gain"})).reset_index()
            tables.append(table.assign(**task._asdict(), measure=measure))
    leading_columns = [*Task._fields, "measure", "method", "prefix"]
    return pd.concat(tables).set_index(leading_columns).reset_index()


def tabulate_methods(results: Results, tasks: Iterable[Task]) -> pd.DataFrame:
    """Return each method's Spearman's ρ at the paper's fractions, averaged over `tasks`, best first."""
    rows = pd.concat(_drop_variants(results.select_fraction_scores(task)) for task in tasks)
    by_seed = rows.groupby([*Task._fields, "method", "share", "seed"])["spearman"].mean()
    table = by_seed.groupby(["method", "share"]).mean().unstack()[list(FRACTIONS)]
    return table.loc[table.mean(axis=1).sort_values(ascending=False).index].rename_axis(columns=None)


def compare_ablations(results: Results) -> pd.DataFrame:
    """Return a row per task, ablation and fraction: its ρ minus that of `imfas`, with the interval."""
    rows = []
    for task in results.protocol.ablation_tasks:
        scores = results.select_fraction_scores(task)
        for ablation in ABLATIONS:
            for fraction in FRACTIONS:
                difference = compute_difference(
                    select_method(scores, ablation, [fraction]), select_method(scores, "imfas", [fraction])
                )
                rows.append({**task._asdict(), "ablation": ablation, "share": fraction, **difference})
    return pd.DataFrame(rows)


def select_method(scores: pd.DataFrame, method: str, fractions: Sequence[str]) -> pd.DataFrame:
    """Return the rows of `Results.select_fraction_scores` for one method at `fractions`."""
    return scores[(scores["method"] == method) & scores["share"].isin(fractions)]


def compute_difference(rows: pd.DataFrame, reference_rows: pd.DataFrame) -> pd.Series:
    """Return `compute_mean_interval` of the difference in Spearman's ρ, on shared datasets and seeds."""
    means, reference_means = (
        table.groupby(["dataset", "seed"])["spearman"].mean() for table in (rows, reference_rows)
    )
    return compute_mean_interval((means - reference_means).groupby("dataset").mean())


def _drop_variants(scores: pd.DataFrame) -> pd.DataFrame:
    return scores[~scores["method"].isin(VARIANTS.keys() - {"imfas"})]
