"""What to do in one search, what that saves, and what it risks, in sentences."""

from imfas_core.own_curves.advice import DISCARD_ADVICE, STOP_ADVICE, Advice
from imfas_core.own_curves.messages import escape_control_characters
from imfas_core.own_curves.report.formatting import (
    format_count,
    format_duration,
    format_fidelity,
    format_number,
    format_percentage,
)
from imfas_core.own_curves.report.search import SearchAdvice
from imfas_core.utils.errors import format_names

MAX_CHECK_SENTENCES = 5
MIN_VISIBLE_PROBABILITY = 1e-3  # the resolution of `p_best` in the table


def summarize_search(search: SearchAdvice) -> list[str]:
    """Return the sentences of the summary. The first one says what to do."""
    sentences = [*_describe_action(search), *_describe_saving(search), *_describe_risk(search)]
    lowest_continued_probability = search.select_rows(Advice.CONTINUE)["p_best"].min()
    if (
        search.select_rows(Advice.STOP)["p_best"].max()
        > lowest_continued_probability + MIN_VISIBLE_PROBABILITY
    ):
        sentences.append(
            "A less likely run continues because it ranks higher, has trained less, or costs less to finish."
        )
    return [*sentences, *_describe_stalled_runs(search)]


def _describe_action(search: SearchAdvice) -> list[str]:
    stop_count = len(search.select_rows(*STOP_ADVICE))
    start_count = len(search.select_rows(Advice.START))
    sentences = []
    if open_count := stop_count + len(search.select_rows(Advice.CONTINUE)):
        sentences.append(f"Of {format_count(open_count, 'open run')}, stop {stop_count or 'none'}.")
    if untried_count := start_count + len(search.select_rows(Advice.SKIP)):
        sentences.append(
            f"Of {format_count(untried_count, 'untried candidate')}, start {start_count or 'none'}."
        )
    if sentences:
        return sentences
    finished_labels = search.select_rows(Advice.FINISHED)["label"]
    best_sentences = [f"The best that finished is {label!r}." for label in finished_labels.head(1)]
    return ["No run is open.", *best_sentences]


def _describe_saving(search: SearchAdvice) -> list[str]:
    rows = search.rows
    saved, saved_seconds = rows[["saved", "saved_seconds"]].sum()
    if not saved:
        return []
    retained = search.select_rows(Advice.CONTINUE, Advice.START)
    remaining = saved + (retained["planned"] - retained["fidelity"].fillna(0)).clip(lower=0).sum()
    if search.unit:
        amount = format_fidelity(saved, search.unit)
    else:
        amount = format_count(round(saved / rows["planned"].max(), 2), "full training")
    duration = f", or about {format_duration(saved_seconds)}" if saved_seconds else ""
    return [f"That saves {amount}{duration}: {format_percentage(saved / remaining, 0)} of the training left."]


def _describe_risk(search: SearchAdvice) -> list[str]:
    risk, expected_loss, spent, left = search.rows[["risk", "expected_loss", "risk_spent", "risk_left"]].sum()
    sentences = []
    if len(search.select_rows(Advice.STOP, Advice.SKIP)):
        loss = f"{expected_loss:.2g}" if expected_loss else "too small to measure"
        sentences.append(
            f"The probability that this loses the best run is {format_percentage(risk)}, and the expected "
            f"loss in {escape_control_characters(search.curves.metric)} is {loss}."
        )
    if spent or len(search.select_rows(Advice.CONTINUE, Advice.START, *DISCARD_ADVICE)):
        spent_text = f"at most {format_percentage(spent)}" if spent else "none"
        sentences.append(
            f"Of the {format_percentage(spent + left)} risk for the whole search, {spent_text} is spent "
            f"and {format_percentage(left)} is left."
        )
    return sentences


def _describe_stalled_runs(search: SearchAdvice) -> list[str]:
    stalled = search.select_rows(Advice.CHECK)
    sentences = []
    for fidelity in sorted(stalled["silent_since"].unique())[:MAX_CHECK_SENTENCES]:
        names = format_names(stalled.loc[stalled["silent_since"] == fidelity, "name"])
        position = f"{search.unit} {format_number(fidelity)}".strip()
        sentences.append(f"Check {names}: no score {f'since {position}' if fidelity else 'at all'}.")
    return sentences
