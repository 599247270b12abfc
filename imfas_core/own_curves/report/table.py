"""The cells of the advice table, as the terminal and the page show them."""

import numpy as np

from imfas_core.own_curves.messages import escape_control_characters
from imfas_core.own_curves.report.formatting import (
    format_number,
    format_percentage,
    make_score_formatter,
)
from imfas_core.own_curves.report.search import SearchAdvice

type Cells = dict[str, list[str]]


def format_cells(search: SearchAdvice) -> Cells:
    """Return the text of each column, by its key in `get_headers`."""
    rows = search.rows
    format_score = make_score_formatter(rows["score"].to_numpy())
    has_forecast = np.isfinite(rows["forecast"].to_numpy())
    score_intervals = zip(rows["forecast_low"], rows["forecast_high"], has_forecast, strict=True)
    rank_intervals = zip(rows["rank_low"], rows["rank_high"], has_forecast, strict=True)
    return {
        "rank": [str(rank) for rank in rows["rank"]],
        "run": [escape_control_characters(name) for name in rows["name"]],
        "advice": list(rows["advice"]),
        "p_best": [format_percentage(probability) for probability in rows["p_best"]],
        "fidelity": [format_number(fidelity) for fidelity in rows["fidelity"]],
        "score": [format_score(score) for score in rows["score"]],
        "forecast": [format_score(score) for score in rows["forecast"].where(has_forecast)],
        "score_interval": [
            f"{format_score(low)} to {format_score(high)}" if is_shown and low < high else ""
            for low, high, is_shown in score_intervals
        ],
        "rank_interval": [f"{low} to {high}" if is_shown else "" for low, high, is_shown in rank_intervals],
    }


def get_headers(search: SearchAdvice) -> dict[str, str]:
    """Return each column's header by its key."""
    return {
        "rank": "rank",
        "run": "run",
        "advice": "advice",
        "p_best": "p_best",
        "fidelity": search.unit or "reached",
        "score": "score",
        "forecast": "forecast",
        "score_interval": "80% interval",
        "rank_interval": "80% ranks",
    }
