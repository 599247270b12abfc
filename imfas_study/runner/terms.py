"""Short definitions of the terms that the notebooks' answers use. docs/glossary.md has the full ones."""

import re
from typing import NamedTuple


class Term(NamedTuple):
    """A term, a regular expression that finds its uses, and its definition in plain text."""

    name: str
    pattern: str
    definition: str


TERMS = (
    Term(
        "Fidelity",
        r"fidelit",
        "A point on a learning curve, such as a number of epochs or a training-set size.",
    ),
    Term(
        "ρ",
        r"ρ|spearman|ranking error",
        "Spearman's correlation of a predicted ranking with the final one: 1 is perfect, and 0 is chance. "
        "The ranking error is 1 − ρ.",
    ),
    Term(
        "Regret",
        r"regret",
        "How far the chosen run ends behind the best, on a scale from 0 (the best) to 1 (the worst run, or "
        "the median one in a hyperparameter search).",
    ),
    Term("Last value", r"last.value", "The baseline that ranks runs by their latest score."),
    Term(
        "Successive halving",
        r"halving",
        "The paper's baseline. It trains all runs a little, drops the worse ones, and repeats.",
    ),
    Term(
        "imfas",
        r"\bimfas\b(?!\.)",
        "The paper's method: a recurrent network (LSTM), trained on past datasets, that ranks algorithms "
        "from partial curves.",
    ),
    Term(
        "imfas_zero",
        r"imfas_zero",
        "This project's forecaster of final scores. It is pretrained on generated searches, so it needs no "
        "past datasets.",
    ),
    Term("imfas_plus", r"imfas_plus", "imfas_zero combined with what it learns from your past datasets."),
    Term("Race", r"\brace\b", "A policy that spends a fixed budget by choosing which run to train next."),
    Term(
        "Pruner",
        r"prun(er|e|ing)",
        "The part of a tuner, such as Optuna, that stops a trial (one run) before it finishes.",
    ),
    Term(
        "Sampler",
        r"sampler|\bTPE",
        "The part of a tuner that proposes hyperparameters. TPE is Optuna's default sampler.",
    ),
    Term(
        "95% interval",
        r"95% (confidence )?interval",
        "The uncertainty of an estimate. If it includes a difference of 0 or a ratio of 1, the data do not "
        "show which method is better.",
    ),
)


def select_terms(text: str) -> list[Term]:
    """Return the terms that `text` uses, in the order of TERMS."""
    return [term for term in TERMS if re.search(term.pattern, text, re.IGNORECASE)]
