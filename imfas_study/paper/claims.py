"""The paper's claims, each evaluated by a fixed rule on the results of a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from imfas_study.answer import Answer, join_words
from imfas_study.fractions import EARLY_FRACTIONS
from imfas_study.paper import published_run, table_1
from imfas_study.paper.comparisons import compute_difference, select_method
from imfas_study.paper.protocol import Results, Task
from imfas_study.paper.published import EPOCHS, HALVING
from imfas_study.paper.variants import NO_CURVES, NO_META_FEATURES

TABLE_ROWS = "Table 1's rows"
EQUIVALENCE_MARGIN = 0.05  # in Spearman's ρ: a smaller loss counts as "about as good"
COST_TOLERANCE = 1e-9


class Claim(NamedTuple):
    """The claim that `imfas` at `fractions`, plus `margin`, beats `reference` at `reference_fractions`."""

    text: str
    fractions: Sequence[str]
    reference: str
    reference_fractions: Sequence[str]
    margin: float = 0

    def compute_interval(self, scores: pd.DataFrame) -> pd.Series:
        """Return the paired difference on one task's `Results.select_fraction_scores`. Above 0 is support."""
        rows = select_method(scores, "imfas", self.fractions)
        reference_rows = select_method(scores, self.reference, self.reference_fractions)
        return compute_difference(rows, reference_rows) + self.margin


MAIN_CLAIM = Claim("With 50% of the fidelities, IMFAS beats halving", ["50%"], "successive_halving", ["100%"])
PAPER_CLAIMS = [
    MAIN_CLAIM,
    Claim("The ranking improves from 10% to 50% of the fidelities", ["50%"], "imfas", ["10%"]),
    Claim(
        f"50% of the fidelities come within {EQUIVALENCE_MARGIN} of all of them",
        ["50%"],
        "imfas",
        ["100%"],
        EQUIVALENCE_MARGIN,
    ),
]
BASELINE_CLAIMS = [
    Claim(f"{text}, at 10 to 50%", EARLY_FRACTIONS, baseline, EARLY_FRACTIONS)
    for baseline, text in {
        "last_value": "IMFAS is less short-sighted than the last value seen",
        "average_rank": "IMFAS beats one fixed ranking for all datasets",
        "ridge": "The LSTM does better than ridge regression on the same curves",
    }.items()
]
ABLATION_CLAIMS = [
    Claim(
        "Meta-features improve the ranking, at 10 to 50%", EARLY_FRACTIONS, NO_META_FEATURES, EARLY_FRACTIONS
    ),
    Claim("At 50%, curves improve on meta-features alone", ["50%"], NO_CURVES, ["50%"]),
]
EQUAL_COST_CLAIM = "At no more than halving's cost, IMFAS beats it"
POOLED_CLAIM = "Our conjecture: the pooled score lies nearer to the printed cells than true Spearman does"

OPENING_BY_VERDICT = {
    "holds": "Its main claim does.",
    "mostly holds": "Its main claim mostly does.",
    "depends on the benchmark": "Only in part.",
    "mostly fails": "Mostly not.",
    "fails": "No.",
    "not shown": "These results cannot tell.",
}


def classify_intervals(intervals: pd.DataFrame) -> tuple[str, str]:
    """Return a verdict and its tally, from one interval (`low`, `high`) per benchmark. Above 0 is support."""
    total_count = len(intervals)
    for_count = int((intervals["low"] > 0).sum())
    against_count = int((intervals["high"] < 0).sum())
    conditions = {
        "not tested": total_count == 0,
        "holds": for_count == total_count,
        "fails": against_count == total_count,
        "depends on the benchmark": for_count > 0 and against_count > 0,
        "mostly holds": for_count > total_count / 2,
        "mostly fails": against_count > total_count / 2,
    }
    verdict = next((verdict for verdict, applies in conditions.items() if applies), "not shown")
    return (
        verdict,
        f"{for_count} for, {against_count} against, {total_count - for_count - against_count} undecided",
    )


@dataclass(frozen=True, repr=False)
class ClaimResults:
    """The verdicts, which a notebook shows in Markdown.

    Attributes:
        table: The columns `claim`, `tested on`, `verdict` and `benchmarks`, which is the tally.
    """

    table: pd.DataFrame

    def _repr_markdown_(self) -> str:
        return self.table.assign(verdict="**" + self.table["verdict"] + "**").to_markdown(index=False)

    def __repr__(self) -> str:
        return "<ClaimResults>"


def evaluate_claims(results: Results) -> ClaimResults:
    """Return a verdict on each claim, for each group of tasks that tests it."""
    rows = [
        (claim, group, *classify_intervals(pd.DataFrame(intervals, columns=["low", "high"])))
        for claim, group, intervals in _iter_intervals(results)
    ]
    return ClaimResults(pd.DataFrame(rows, columns=["claim", "tested on", "verdict", "benchmarks"]))


def _iter_intervals(results: Results) -> Iterator[tuple[str, str, list[pd.Series]]]:
    """Yield each claim's text, the group of tasks that tests it, and an interval per task."""
    protocol = results.protocol
    scores = {task: results.select_fraction_scores(task) for task in protocol.tasks}
    groups = {TABLE_ROWS: list(protocol.table_tasks)}
    if protocol.further_tasks:
        groups["other metrics and benchmarks"] = protocol.further_tasks
    for claim in PAPER_CLAIMS + [claim for claim in BASELINE_CLAIMS if claim.reference in protocol.methods]:
        for group, tasks in groups.items():
            yield claim.text, group, [claim.compute_interval(scores[task]) for task in tasks]
    for group, tasks in groups.items():
        yield EQUAL_COST_CLAIM, group, [_compare_at_equal_cost(results, task) for task in tasks]
    for claim in ABLATION_CLAIMS:
        intervals = [claim.compute_interval(scores[task]) for task in protocol.ablation_tasks]
        yield claim.text, "the ablations' benchmarks", intervals
    yield POOLED_CLAIM, TABLE_ROWS, _compare_distances_to_paper(table_1.compute_cells(results))


def _compare_at_equal_cost(results: Results, task: Task) -> pd.Series:
    """Compare halving's bracket with `imfas` at its longest prefix that costs no more, or at its first."""
    rows = results.select_scores(task)
    rows = rows[rows["method"] == "imfas"]
    bracket = select_method(results.select_fraction_scores(task), "successive_halving", ["100%"])
    costs = rows.groupby("prefix")["cost"].mean()
    prefix = max(costs.index[costs <= bracket["cost"].mean() + COST_TOLERANCE], default=1)
    return compute_difference(rows[rows["prefix"] == prefix], bracket)


def _compare_distances_to_paper(cells: pd.DataFrame) -> list[pd.Series]:
    """Return, per row, how much closer to the printed cells the pooled score is than true Spearman.

    This compares means, so each interval is a point.
    """
    comparable = table_1.select_comparable_cells(cells)
    if comparable.empty:
        return []
    distances = comparable.assign(gap=comparable["gap"].abs()).pivot_table("gap", "benchmark", "version")
    advantages = distances[[table_1.TRUE, table_1.RESCORED]].min(axis=1) - distances[table_1.POOLED]
    return [pd.Series({"low": advantage, "high": advantage}) for advantage in advantages]


def summarize_results(results: Results, cells: pd.DataFrame, claim_results: ClaimResults) -> Answer:
    """Answer whether the paper's table holds up, by the verdict on its main claim.

    A run that lacks the paper's benchmarks or its epochs answers from the published run, and says so.
    """
    protocol = results.protocol
    if protocol.epochs >= EPOCHS and any(task.paper_row for task in protocol.table_tasks):
        summary = _format_summary(cells, claim_results.table, "In this run,")
    else:
        summary = _format_summary(
            published_run.load_table("table1"),
            published_run.load_table("verdicts"),
            "In the [published run](../docs/results.md), not this one,",
        )
    means = cells[cells["version"] == table_1.TRUE].groupby("column")["mean"].mean()
    return Answer(
        f"{summary} Over this run's own rows, after {protocol.epochs} epochs, IMFAS has "
        f"ρ = {means['50%']:.2f} at 50% of the fidelities, and halving {means[HALVING]:.2f}.",
        headline={"imfas at 50%": means["50%"], "halving": means[HALVING]},
        tolerance=0.03,
    )


def _format_summary(cells: pd.DataFrame, verdicts: pd.DataFrame, run_phrase: str) -> str:
    is_main = (verdicts["claim"] == MAIN_CLAIM.text) & (verdicts["tested on"] == TABLE_ROWS)
    [main_result] = verdicts[is_main].to_dict("records")
    data_types = sorted(set(cells.loc[cells["version"] == table_1.TRUE, "data"]))
    differences = table_1.compute_distance_to_paper(cells)["mean gap"]
    return (
        f"{OPENING_BY_VERDICT[main_result['verdict']]} The paper reports that IMFAS beats successive halving "
        f"with half of the fidelities on each of its benchmarks. {run_phrase} the benchmarks' 95% intervals "
        f"give {main_result['benchmarks']} ({join_words(data_types)} data). On average, our cells differ "
        f"from the printed ones by {differences[table_1.TRUE]:+.2f} in ρ, and by "
        f"{differences[table_1.POOLED]:+.2f} when trained and scored as in the authors' code, whose score is "
        "not a rank correlation."
    )
