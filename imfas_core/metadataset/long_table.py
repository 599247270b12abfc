"""Conversion between the members of a `MetaDataset` and a long table, which has one row per score."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from imfas_core.metadataset.storage import RunStorage, validate_cell_count
from imfas_core.utils.curves import Array

# For each optional array of a meta-dataset, its column in a long table.
OPTIONAL_COLUMNS = {"seconds": "seconds", "learning_rates": "learning_rate"}


def parse_long_table(table: pd.DataFrame, metric: str) -> dict[str, Any]:
    """Return the axes and arrays in `table`, as keyword arguments of `MetaDataset`.

    Axes are sorted and repeated rows are averaged, so the result does not depend on the order of the rows.
    """
    dataset_indices, datasets = _encode_labels(table["dataset"])
    algorithm_indices, algorithms = _encode_labels(table["algorithm"])
    fidelity_indices, fidelities = pd.factorize(
        table["fidelity"].to_numpy(float), sort=True, use_na_sentinel=False
    )
    validate_cell_count(datasets=len(datasets), algorithms=len(algorithms))
    candidate_mask = np.zeros((len(datasets), len(algorithms)), bool)
    candidate_mask[dataset_indices, algorithm_indices] = True

    run_indices, run_keys = pd.factorize(dataset_indices * len(algorithms) + algorithm_indices, sort=True)
    validate_cell_count(runs=len(run_keys), fidelities=len(fidelities))
    shape = (len(run_keys), len(fidelities))
    cell_indices = run_indices * len(fidelities) + fidelity_indices

    columns = {"scores": metric} | {
        name: column for name, column in OPTIONAL_COLUMNS.items() if column in table and column != metric
    }
    return {
        "datasets": datasets,
        "algorithms": algorithms,
        "fidelities": np.asarray(fidelities),
        "listed": candidate_mask,
        **{name: _average_by_cell(table[column], cell_indices, shape) for name, column in columns.items()},
    }


def build_long_table(
    storage: RunStorage, datasets: Sequence[str], algorithms: Sequence[str], fidelities: Array, metric: str
) -> pd.DataFrame:
    """Return one row per score. A run without any score gets one row, in which the score is NaN."""
    row_mask = ~np.isnan(storage.arrays["scores"])
    row_mask[:, 0] |= ~row_mask.any(-1)
    dataset_indices, algorithm_indices = storage.candidate_mask.nonzero()
    run_indices, fidelity_indices = row_mask.nonzero()
    columns = {metric: "scores"} | {
        column: name
        for name, column in OPTIONAL_COLUMNS.items()
        if name in storage.arrays and column != metric
    }
    return pd.DataFrame(
        {
            "dataset": pd.Index(datasets)[dataset_indices[run_indices]],
            "algorithm": pd.Index(algorithms)[algorithm_indices[run_indices]],
            "fidelity": fidelities[fidelity_indices],
            **{column: storage.arrays[name][row_mask] for column, name in columns.items()},
        }
    )


def _encode_labels(labels: pd.Series) -> tuple[Array, tuple[str, ...]]:
    """Return each row's index into the sorted labels, and those labels as strings."""
    # Factorizing twice converts only the distinct labels to strings.
    codes, distinct_labels = pd.factorize(labels, use_na_sentinel=False)
    strings = np.array([str(label) for label in distinct_labels], object)
    sorted_codes, sorted_strings = pd.factorize(strings, sort=True)
    return sorted_codes[codes], tuple(sorted_strings)


def _average_by_cell(column: pd.Series, cell_indices: Array, shape: tuple[int, int]) -> Array:
    """Return an array of `shape` with the mean of the values at each flat index, or NaN if there are none."""
    values = column.to_numpy(float, na_value=np.nan)
    is_present = ~np.isnan(values)
    cell_indices, values = cell_indices[is_present], values[is_present]
    cell_count = shape[0] * shape[1]
    value_counts = np.bincount(cell_indices, minlength=cell_count)
    if value_counts.max(initial=0) > 2:  # the sum of three floats depends on their order
        order = values.argsort()
        cell_indices, values = cell_indices[order], values[order]
    with np.errstate(invalid="ignore"):
        return (np.bincount(cell_indices, values, cell_count) / value_counts).reshape(shape)
