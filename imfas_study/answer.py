"""A notebook's answer to the question in its title."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

METADATA_KEY = "imfas_answer"
HEADLINE_DECIMALS = 6
# An underscore within a word needs no escape.
MARKDOWN_SYNTAX = re.compile(r"[\\`*|<>\[\]$&]|(?<!\w)_|_(?!\w)")


@dataclass(frozen=True)
class Answer:
    """A sentence or two, computed from a notebook's results. It displays as a cell's result.

    Attributes:
        text: The answer in Markdown. The report's index shows it without the rest of the notebook.
        headline: The numbers that the text rests on, by name. `make nbval` compares these and not the text.
        tolerance: The largest absolute change of a headline number that `make nbval` accepts.
    """

    text: str
    headline: Mapping[str, float]
    tolerance: float

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, str], dict[str, Any]]:
        headline = {
            name: round(float(value), HEADLINE_DECIMALS) if math.isfinite(value) else None  # JSON has no NaN
            for name, value in self.headline.items()
        }
        data = {"text/markdown": f"**Answer.** {self.text}", "text/plain": self.text}
        metadata = {METADATA_KEY: {"text": self.text, "headline": headline, "tolerance": self.tolerance}}
        return data, metadata


def extract_answers(outputs: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return the `text`, `headline` and `tolerance` of each answer among the outputs of executed cells."""
    metadata = (output.get("metadata", {}) for output in outputs)
    return [entries[METADATA_KEY] for entries in metadata if METADATA_KEY in entries]


def join_words(words: Iterable[str]) -> str:
    """Join one or more words as in a sentence: "a, b and c"."""
    *leading_words, last_word = words
    return f"{', '.join(leading_words)} and {last_word}" if leading_words else last_word


def escape_markdown(text: str) -> str:
    """Escape a label so that Markdown renders it literally."""
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)
