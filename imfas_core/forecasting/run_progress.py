"""How far each run has come, and whether it has ended. A forecast needs no more of a run's state."""

from typing import NamedTuple

import numpy as np

from imfas_core.metadataset import FIDELITY_TOLERANCE, RUN_COLUMN_DEFAULTS, MetaDataset
from imfas_core.utils.curves import Array, fill_forward

type Columns = dict[str, Array]


class RunProgress(NamedTuple):
    """One array of shape (run_count,) per attribute.

    Attributes:
        score: The latest score, or NaN.
        planned: The run's own planned length, in the unit of its dataset.
        is_complete: Whether it has reached that length, or its tracker reports it as complete.
        is_aborted: Whether its tracker reports it as pruned or failed.
    """

    score: Array
    planned: Array
    is_complete: Array
    is_aborted: Array

    @property
    def is_finished(self) -> Array:
        """A mask of the runs whose latest score is their result."""
        return self.is_complete & ~self.is_aborted & np.isfinite(self.score)


def compute_run_progress(curves: MetaDataset, columns: Columns) -> RunProgress:
    """Return the progress of the listed runs of `curves`, given their rows of `read_run_columns`."""
    own_plan = np.maximum(columns["planned"], np.nan_to_num(columns["fidelity"]))  # NaN if unknown
    planned = np.fmin(own_plan, get_search_plans(curves))
    # Readers extend a divergence to the last fidelity, so only a finite score there proves completion.
    is_complete = (columns["state"] == "complete") | np.isfinite(curves.run_scores[:, -1])
    is_complete |= columns["fidelity"] >= planned * (1 - FIDELITY_TOLERANCE)
    is_aborted = (columns["state"] == "pruned") | (columns["state"] == "failed")
    return RunProgress(columns["score"], planned, is_complete, is_aborted)


def get_search_plans(curves: MetaDataset) -> Array:
    """Return (run_count,): the plan of each run's dataset, or the last fidelity if there is no plan."""
    if curves.planned is None:
        return np.full(len(curves.run_scores), float(curves.fidelities[-1]))
    return curves.planned.repeat(curves.listed.sum(1))


def compute_run_fidelities(curves: MetaDataset) -> Array:
    """Return (run_count, fidelity_count): the grid of `curves`, in the unit of each run's dataset."""
    if curves.planned is None:
        return np.broadcast_to(curves.fidelities, curves.run_scores.shape)
    return curves.fidelities * (get_search_plans(curves) / curves.fidelities[-1])[:, None]


def read_run_columns(curves: MetaDataset) -> Columns:
    """Return the columns of `curves.runs`, with the latest score on the grid for runs that it lacks."""
    columns = _read_run_table(curves)
    is_on_grid_only = np.isnan(columns["fidelity"])
    if is_on_grid_only.any():
        scores = curves.run_scores
        fidelities = np.where(np.isnan(scores), np.nan, compute_run_fidelities(curves))
        columns["fidelity"][is_on_grid_only] = fill_forward(fidelities)[is_on_grid_only, -1]
        columns["score"][is_on_grid_only] = fill_forward(scores)[is_on_grid_only, -1]
    return columns


def _read_run_table(curves: MetaDataset) -> Columns:
    """Return the columns of `curves.runs` in the order of the listed runs."""
    dtypes = {
        name: object if isinstance(value, str) else float for name, value in RUN_COLUMN_DEFAULTS.items()
    }
    if curves.runs is None:
        run_count = len(curves.run_scores)
        return {name: np.full(run_count, value, dtypes[name]) for name, value in RUN_COLUMN_DEFAULTS.items()}
    # One conversion of the whole table is several times as fast as one per column.
    table = dict(zip(curves.runs.columns.tolist(), curves.runs.to_numpy(object).T, strict=True))
    row_indices = find_rows(table, list_run_labels(curves))
    return take_rows({name: table[name].astype(dtype) for name, dtype in dtypes.items()}, row_indices)


def list_run_labels(curves: MetaDataset) -> Columns:
    """Return the `dataset` and the `algorithm` of each listed run."""
    dataset_indices, algorithm_indices = curves.listed.nonzero()
    return {
        "dataset": np.array(curves.datasets, object)[dataset_indices],
        "algorithm": np.array(curves.algorithms, object)[algorithm_indices],
    }


def find_rows(table: Columns, requested: Columns) -> Array:
    """Return the row of `table` that has each requested dataset and algorithm, or -1."""
    keys = zip(table["dataset"].tolist(), table["algorithm"].tolist(), strict=True)
    row_by_key = {key: row_index for row_index, key in enumerate(keys)}
    requested_keys = zip(requested["dataset"], requested["algorithm"], strict=True)
    return np.array([row_by_key.get(key, -1) for key in requested_keys], int)


def take_rows(columns: Columns, row_indices: Array) -> Columns:
    """Return the rows at `row_indices`. The index -1 gives "", False or NaN, according to the dtype."""
    missing_values = {"O": "", "b": False, "f": np.nan}
    return {
        name: np.append(column, np.array([missing_values[column.dtype.kind]], column.dtype))[row_indices]
        for name, column in columns.items()
    }
