"""Numbers and durations, formatted for reading."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from imfas_core.utils.curves import Array

COUNTABLE_UNITS = ("epoch", "step", "iteration", "round")
SECONDS_BY_UNIT = {"hours": 3600, "minutes": 60}
SCORE_DIGIT_COUNTS = (4, 5, 6)
DISTINGUISHED_SCORE_COUNT = 10  # the leading scores that get enough digits to differ
MIN_FIXED_POINT_SCORE = 1e-3
MAX_FIXED_POINT_SCORE = 1e9


def format_count(count: float, noun: str) -> str:
    """Return the number with its noun, in the plural unless it is 1."""
    return f"{format_number(count, 4)} {noun}{'' if count == 1 else 's'}"


def format_fidelity(amount: float, unit: str) -> str:
    """Return an amount of training with its unit, such as "40 epochs" or "1,000 n_resources"."""
    return (
        format_count(amount, unit) if unit in COUNTABLE_UNITS else f"{format_number(amount)} {unit}".strip()
    )


def format_number(value: float, digit_count: int = 6) -> str:
    """Return "" for NaN, every digit of a number from 1,000 up, and otherwise `digit_count` digits."""
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if value >= 1000 else f"{value:.{digit_count}g}"


def format_percentage(fraction: float, decimal_count: int = 1) -> str:
    """Return a percentage, which is 0% or 100% only if the fraction is exactly 0 or 1."""
    resolution = 10.0**-decimal_count / 100
    if 0 < fraction < resolution:
        return f"<{resolution:.{decimal_count}%}"
    if 1 - resolution < fraction < 1:
        return f">{1 - resolution:.{decimal_count}%}"
    return f"{fraction:.{decimal_count}%}" if fraction else "0%"


def format_duration(seconds: float) -> str:
    """Return two significant digits, in the largest unit of which there are at least two."""
    unit = next((unit for unit, size in SECONDS_BY_UNIT.items() if seconds >= 2 * size), "seconds")
    rounded_amount = float(f"{seconds / SECONDS_BY_UNIT.get(unit, 1):.2g}")
    return f"{format_number(rounded_amount)} {unit}"


def make_score_formatter(ranked_scores: Array) -> Callable[[float], str]:
    """Return one format for all scores of a search, with enough digits to tell its leading scores apart."""
    leading_scores = pd.unique(ranked_scores[np.isfinite(ranked_scores)])[:DISTINGUISHED_SCORE_COUNT]
    is_scientific = 0 < np.abs(leading_scores).max(initial=0) < MIN_FIXED_POINT_SCORE

    def format_score(score: float, digit_count: int) -> str:
        if np.isnan(score):
            return ""
        if is_scientific:
            return f"{score:.{digit_count - 1}e}"
        if 10 ** (digit_count - 1) <= abs(score) < MAX_FIXED_POINT_SCORE:
            return f"{score:.0f}"
        return f"{score:#.{digit_count}g}".rstrip(".")

    def is_sufficient(digit_count: int) -> bool:
        return len({format_score(score, digit_count) for score in leading_scores}) == len(leading_scores)

    digit_count = next(filter(is_sufficient, SCORE_DIGIT_COUNTS), SCORE_DIGIT_COUNTS[0])
    return lambda score: format_score(score, digit_count)
