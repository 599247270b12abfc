"""One dataset's part of the advice, with what is needed to present it."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from imfas_core.metadataset import MetaDataset
from imfas_core.own_curves.advice import Advice
from imfas_core.own_curves.labels import describe_runs
from imfas_core.own_curves.messages import escape_control_characters
from imfas_core.own_curves.report.formatting import format_fidelity, format_number

UNINFORMATIVE_UNITS = ("fidelity", "budget")


@dataclass(frozen=True)
class SearchAdvice:
    """The advice for one dataset.

    Attributes:
        dataset: The dataset's label.
        rows: Its rows of `advise`, best first, with the columns of `describe_runs`.
        curves: The curves of all datasets.
    """

    dataset: str
    rows: pd.DataFrame
    curves: MetaDataset

    @property
    def unit(self) -> str:
        """What the fidelity counts, such as "epoch", or "" if the source does not say."""
        unit = self.curves.fidelity_unit
        return "" if unit in UNINFORMATIVE_UNITS else escape_control_characters(unit)

    @cached_property
    def title(self) -> str:
        """The dataset, the objective and the planned lengths."""
        shortest, longest = self.rows["planned"].min(), self.rows["planned"].max()
        lower_bound = f"{format_number(shortest)} to " if shortest < longest else ""
        objective = (
            f"{self.curves.direction} {'the best ' * (self.curves.target == 'best')}{self.curves.metric}"
        )
        plan = f"planned length {lower_bound}{format_fidelity(longest, self.unit)}"
        return escape_control_characters(f"{self.dataset}: {objective}, {plan}")

    def select_rows(self, *advice: Advice) -> pd.DataFrame:
        """Return the rows that have any of these values of `advice`."""
        return self.rows[self.rows["advice"].isin(advice)]


def split_advice(advice: pd.DataFrame, curves: MetaDataset) -> list[SearchAdvice]:
    """Return the result of `advise(ranker, curves)` by dataset."""
    rows = advice.join(describe_runs(curves), on=["dataset", "algorithm"])
    # A candidate that only the history lists has no description in `curves`.
    rows = rows.assign(
        name=rows["name"].fillna(rows["algorithm"]),
        details=rows["details"].fillna(""),
        label=rows["label"].fillna(rows["algorithm"]),
        hyperparameters=[value if isinstance(value, dict) else {} for value in rows["hyperparameters"]],
    )
    return [
        SearchAdvice(str(dataset), subset, curves) for dataset, subset in rows.groupby("dataset", sort=False)
    ]
