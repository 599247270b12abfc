"""A small portfolio out of many configurations: the union of each dataset's top k."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from imfas_core.utils.errors import InputError, Parameter, make_unknown_name_error, validate_minimum


@dataclass(frozen=True, kw_only=True)
class Portfolio:
    """The rule by which each dataset nominates configurations. The defaults follow the paper's text.

    Ties go to the lower configuration id, and a diverged run is never nominated.

    Attributes:
        by: The column of final results to sort by.
        k: The number of configurations that a dataset nominates.
        highest: Whether it nominates the highest values of `by`, or the lowest.
    """

    by: str = "final_val_accuracy"
    k: int = 3
    highest: bool = True

    def __post_init__(self) -> None:
        validate_minimum(1, k=self.k)
        if not isinstance(self.highest, bool):
            raise InputError(t"{Parameter('highest')} must be True or False, got {self.highest!r}.")

    def select_nominees(self, results: pd.DataFrame) -> dict[str, list[int]]:
        """Return each dataset's k configuration ids. `results` has columns `dataset`, `config` and `by`."""
        numeric_columns = results.select_dtypes("number").columns.drop("config", errors="ignore")
        for column in ("dataset", "config", self.by):
            valid_columns = numeric_columns if column == self.by else results.columns
            if column not in valid_columns:
                raise make_unknown_name_error("column of final results", column, valid_columns)
        finite_results = results[np.isfinite(results[self.by])]
        sorted_results = finite_results.sort_values([self.by, "config"], ascending=[not self.highest, True])
        ids_by_dataset = sorted_results.groupby("dataset")["config"]
        return {str(dataset): ids.head(self.k).tolist() for dataset, ids in ids_by_dataset}

    def choose(self, results: pd.DataFrame, datasets: Iterable[str] | None = None) -> list[int]:
        """Return the sorted union of the configuration ids that the datasets nominate.

        Args:
            results: A row per dataset and configuration, as `lcbench.final_results` returns it.
            datasets: The datasets that nominate. The default is all.
        """
        nominees = self.select_nominees(results)
        dataset_names = set(nominees if datasets is None else datasets)
        if unknown_names := dataset_names - nominees.keys():
            raise make_unknown_name_error("dataset", min(unknown_names), nominees)
        return sorted({config for dataset in dataset_names for config in nominees[dataset]})
