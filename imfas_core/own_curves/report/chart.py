"""The geometry of the page's figure. All coordinates are percentages, from the left and from the top."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from imfas_core.own_curves.report.formatting import format_number
from imfas_core.own_curves.report.search import SearchAdvice
from imfas_core.utils.curves import Array

MAX_DRAWN_RUNS = 40
MAX_RANK_LABELS = 4
TICK_COUNT = 5  # at most
TICK_MULTIPLES = (1, 2, 5, 10)
CURVE_PANEL_END = 70  # the curves lie left of this, and the final scores right of INTERVAL_PANEL_START
INTERVAL_PANEL_START = 74
AXIS_MARGIN = 0.06  # of the range of the scores, on each side
OUTLIER_DISTANCE = 3  # from the best quartile to an outlier, in distances from that quartile to the best run
MAX_COORDINATE = 1e4  # an exploded score is drawn this far outside the figure, where it is cut off


class Tick(NamedTuple):
    """A labeled position on an axis."""

    position: float
    label: str


class Interval(NamedTuple):
    """The 80% interval and the median of a final score, at the horizontal position `x`."""

    x: float
    low: float
    median: float
    high: float


@dataclass(frozen=True)
class DrawnRun:
    """One run in the figure.

    Attributes:
        row: Its row of `SearchAdvice.rows`.
        curve: The (x, y) points of its scores.
        interval: Its final score, or None if it has no forecast.
    """

    row: dict[Any, Any]
    curve: list[tuple[float, float]]
    interval: Interval | None


@dataclass(frozen=True)
class Chart:
    """The curves of the best-ranked runs, and beside them their forecasts in the order of their ranks."""

    runs: list[DrawnRun]
    fidelity_ticks: list[Tick]
    score_ticks: list[Tick]
    rank_ticks: list[Tick]

    curve_panel_end = CURVE_PANEL_END
    interval_panel_start = INTERVAL_PANEL_START


def build_chart(search: SearchAdvice) -> Chart | None:
    """Return the figure for one search, or None if no run has a finite score."""
    rows = search.rows[search.rows["score"].notna()].head(MAX_DRAWN_RUNS)
    if not np.isfinite(rows["score"]).any():
        return None
    fidelities, scores = _get_curves(search, rows)
    max_fidelity = rows["planned"].max()
    bottom, top = _compute_score_limits(rows, scores, search.curves.direction == "maximize")

    def scale_fidelity(fidelity: Any) -> Any:
        return CURVE_PANEL_END * fidelity / max_fidelity

    def scale_score(score: Any) -> Any:
        return np.clip(100 * (top - score) / (top - bottom), -MAX_COORDINATE, MAX_COORDINATE)

    interval_xs = INTERVAL_PANEL_START + (100 - INTERVAL_PANEL_START) * (np.arange(len(rows)) + 0.5) / len(
        rows
    )
    runs = []
    for row, run_scores, interval_x in zip(rows.to_dict("records"), scores, interval_xs, strict=True):
        is_finite = np.isfinite(run_scores)
        # Readers put a finished run's last score at the search's end, even if the run ended earlier.
        run_fidelities = fidelities[is_finite].clip(max=row["fidelity"])
        curve = list(zip(scale_fidelity(run_fidelities), scale_score(run_scores[is_finite]), strict=True))
        quantiles = np.array([row["forecast_low"], row["forecast"], row["forecast_high"]])
        interval = Interval(interval_x, *scale_score(quantiles)) if np.isfinite(quantiles).all() else None
        runs.append(DrawnRun(row, curve, interval))
    label_stride = -(-len(runs) // MAX_RANK_LABELS)
    return Chart(
        runs,
        [Tick(scale_fidelity(value), format_number(value)) for value in _choose_ticks(0, max_fidelity)],
        [Tick(scale_score(value), f"{value:.6g}") for value in _choose_ticks(bottom, top)],
        [Tick(x, str(rank)) for x, rank in zip(interval_xs, rows["rank"], strict=True)][::label_stride],
    )


def _get_curves(search: SearchAdvice, rows: pd.DataFrame) -> tuple[Array, Array]:
    """Return (fidelity_count,) fidelities in the dataset's unit, and (len(rows), fidelity_count) scores."""
    curves = search.curves.select([search.dataset], rows["algorithm"])
    fidelities = curves.fidelities if curves.planned is None else curves.shares * curves.planned[0]
    return fidelities, curves.run_scores


def _compute_score_limits(rows: pd.DataFrame, scores: Array, is_maximized: bool) -> tuple[float, float]:
    """Return the limits of the score axis.

    They cover the forecasts and the second half of each curve, except those of runs that trail so far that
    the leaders could not be told apart.
    """
    sign = 1 if is_maximized else -1
    utilities = []
    for run_scores, low, high in zip(scores, rows["forecast_low"], rows["forecast_high"], strict=True):
        finite_scores = run_scores[np.isfinite(run_scores)]
        values = np.append(finite_scores[max(len(finite_scores) - 1, 0) // 2 :], [low, high])
        if np.isfinite(values).any():
            utilities.append(sign * values[np.isfinite(values)])
    if not utilities:
        utilities = [sign * rows["score"].to_numpy()[np.isfinite(rows["score"])]]
    best = max(values.max() for values in utilities)
    distances = np.array([best - values.min() for values in utilities])
    threshold = (1 + OUTLIER_DISTANCE) * np.quantile(distances, 0.25, method="higher")
    extent = distances[distances <= threshold].max() or abs(best) or 1.0
    limits = sign * (best + AXIS_MARGIN * extent), sign * (best - (1 + AXIS_MARGIN) * extent)
    return min(limits), max(limits)


def _choose_ticks(low: float, high: float) -> Array:
    """Return the multiples of a round step that lie between `low` and `high`."""
    min_step = (high - low) / TICK_COUNT
    magnitude = 10 ** np.floor(np.log10(min_step))
    step = next(multiple * magnitude for multiple in TICK_MULTIPLES if multiple * magnitude >= min_step)
    return np.arange(np.ceil(low / step), np.floor(high / step + 1e-9) + 1) * step + 0.0
