"""The answer of notebook 9."""

from imfas_core.own_curves.advice import Advice
from imfas_core.own_curves.messages import escape_control_characters
from imfas_core.own_curves.report import Report
from imfas_core.own_curves.report.formatting import format_percentage
from imfas_core.own_curves.report.summary import summarize_search
from imfas_study.answer import Answer, escape_markdown

MAX_SUMMARIZED_DATASETS = 3
HEADLINE_TOLERANCE = 0.1


def summarize_report(report: Report) -> Answer:
    """Return the advice in a few sentences. The headline is that of the first dataset."""
    sentences = []
    for search in report.searches[:MAX_SUMMARIZED_DATASETS]:
        best = search.rows.iloc[0]
        leader = f"On {search.dataset}, {best['label']} ranks first, with a probability of "
        leader += f"{format_percentage(best['p_best'], 0)} of ending best."
        sentences += [escape_control_characters(leader), *summarize_search(search)]
    if further_count := len(report.searches[MAX_SUMMARIZED_DATASETS:]):
        sentences.append(f"The table has the advice for {further_count} more.")
    rows = report.searches[0].rows
    headline = {
        "stopped": (rows["advice"] == Advice.STOP).mean(),
        "best forecast": rows["forecast"].iloc[0],
        "p_best": rows["p_best"].max(),
    }
    return Answer(escape_markdown(" ".join(sentences)), headline, HEADLINE_TOLERANCE)
