"""The common form of all sources before alignment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from imfas_core.utils.curves import Array

# The optional columns of `CurveTable.runs`, with their defaults. `Run` documents most of them.
RUN_DEFAULTS: dict[str, Any] = {
    "latest_name": "",  # the name of a resumed run's latest log
    "tracker_id": "",
    "path": "",
    "state": "",
    "planned": np.nan,
    "updated_at": np.nan,
    "counter_offset": np.nan,
    "unit": "",  # the name of the counter that is the fidelity
    "logged_to": np.nan,  # the counter of the last row, even if it has no score
    "last_epoch_fraction": 1.0,  # below 1 if the last score is from within an epoch
}


@dataclass(frozen=True)
class CurveTable:
    """A long table of scores, in two parts so that the rows of scores hold no text.

    Attributes:
        runs: One row per run: `dataset`, `algorithm`, `run` (its name in the source) and `RUN_DEFAULTS`.
        points: One row per score: `run` (a row index of `runs`), `fidelity` and `score`, and optionally
            `seconds` and `learning_rate`.
        features: The logged hyperparameters by `algorithm`, or None.
    """

    runs: pd.DataFrame
    points: pd.DataFrame
    features: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        if absent_columns := {name: value for name, value in RUN_DEFAULTS.items() if name not in self.runs}:
            object.__setattr__(self, "runs", self.runs.assign(**absent_columns))

    def __getitem__(self, column: str) -> Array:
        return self.points[column].to_numpy()

    @cached_property
    def dataset_indices(self) -> Array:
        """(run_count,) each run's dataset, as a number."""
        return pd.factorize(self.runs["dataset"])[0]

    @cached_property
    def last_fidelities(self) -> Array:
        """(run_count,) the largest fidelity with a score, or NaN."""
        return self.reduce_by_run("fidelity", np.fmax)

    def reduce_by_run(self, column: str, reduction: np.ufunc, rows: Array | slice = slice(None)) -> Array:
        """Return each run's `np.fmax` or `np.fmin` of `column` over the points in `rows`, or NaN."""
        result = np.full(len(self.runs), np.nan)
        reduction.at(result, self["run"][rows], self[column][rows])
        return result

    def compute_search_maximum(self, values: Array) -> Array:
        """Return for each run the largest of the (run_count,) `values` in its search, ignoring NaN."""
        return pd.Series(values).groupby(self.dataset_indices).transform("max").to_numpy()

    def select_points(self, rows: Array) -> Self:
        """Return the table with only the points in `rows`, which are indices or a mask."""
        return replace(self, points=self.points.iloc[rows])

    def with_points(self, **columns: Array) -> Self:
        """Return the table with these columns of `points` replaced."""
        return replace(self, points=self.points.assign(**columns))

    def with_runs(self, **columns: Any) -> Self:
        """Return the table with these columns of `runs` replaced."""
        return replace(self, runs=self.runs.assign(**columns))

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Return one table with the runs of all `tables`."""
        if len(tables) == 1:
            return tables[0]
        offsets = np.cumsum([0] + [len(table.runs) for table in tables[:-1]])
        points = [
            table.points.assign(run=table.points["run"] + offset)
            for table, offset in zip(tables, offsets, strict=True)
        ]
        features = [table.features for table in tables if table.features is not None]
        return cls(
            pd.concat([table.runs for table in tables], ignore_index=True),
            pd.concat(points, ignore_index=True),
            pd.concat(features) if features else None,
        )


def build_points(
    run_indices: Array, fidelities: Array, scores: Array, **optional: Array | None
) -> pd.DataFrame:
    """Return `CurveTable.points` from arrays of one shape, without the rows whose score is NaN."""
    columns = {"run": np.asarray(run_indices, int), "fidelity": fidelities, "score": scores, **optional}
    has_score = ~np.isnan(scores)
    rows = slice(None) if has_score.all() else has_score
    return pd.DataFrame(
        {name: values[rows] for name, values in columns.items() if values is not None}, copy=False
    )
