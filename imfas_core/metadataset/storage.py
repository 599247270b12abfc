"""Sparse storage of learning curves: one row per run, instead of one per dataset and algorithm."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError

MAX_CELLS = 100_000_000  # in any one array
ARRAY_NAMES = ("scores", "seconds", "learning_rates")


@dataclass(frozen=True)
class RunStorage:
    """The per-fidelity arrays of all runs.

    Attributes:
        candidate_mask: (dataset_count, algorithm_count) boolean mask of the runs that exist.
        arrays: By name in `ARRAY_NAMES`, a (run_count, fidelity_count) array with its rows in the order of
            `candidate_mask.nonzero()`. Only "scores" is always present.
    """

    candidate_mask: Array
    arrays: Mapping[str, Array]

    def select_runs(
        self, candidate_mask: Array, dataset_indices: Array, algorithm_indices: Array
    ) -> RunStorage:
        """Return the storage for other axes. A run that is not stored here gets a row of NaN.

        Args:
            candidate_mask: (new_dataset_count, new_algorithm_count) mask of the runs to store.
            dataset_indices: (new_dataset_count,) each dataset's index on the present axis.
            algorithm_indices: (new_algorithm_count,) each algorithm's index on the present axis, or -1.
        """
        rows, columns = candidate_mask.nonzero()
        rows, columns = dataset_indices[rows], algorithm_indices[columns]
        is_stored = (columns >= 0) & self.candidate_mask[rows, columns]
        flat_indices = rows[is_stored] * self.candidate_mask.shape[1] + columns[is_stored]
        run_indices = np.flatnonzero(self.candidate_mask).searchsorted(flat_indices)

        def take_rows(values: Array) -> Array:
            selected = np.full((len(rows), values.shape[1]), np.nan)
            selected[is_stored] = values[run_indices]
            return selected

        return RunStorage(candidate_mask, self.map_arrays(take_rows).arrays)

    def map_arrays(self, function: Callable[[Array], Array]) -> RunStorage:
        """Return the storage with `function` applied to each (run_count, fidelity_count) array."""
        return RunStorage(self.candidate_mask, {name: function(array) for name, array in self.arrays.items()})


def build_storage(
    candidate_mask: Array,
    fidelity_count: int,
    arrays: Mapping[str, Array | None],
    previous: RunStorage | None,
) -> RunStorage:
    """Store `arrays`, and inherit those that it does not name from `previous`.

    Args:
        candidate_mask: (dataset_count, algorithm_count) mask of the runs that exist.
        fidelity_count: The length of each curve.
        arrays: By name, a dense (dataset_count, algorithm_count, fidelity_count) array, a sparse
            (run_count, fidelity_count) array, or None to store none.
        previous: The storage of the meta-dataset that is being replaced. It is ignored if its axes have other
            lengths.

    Raises:
        InputError: If there are no scores, or if an array has neither shape.
    """
    dense_shape = (*candidate_mask.shape, fidelity_count)
    sparse_shape = (np.count_nonzero(candidate_mask), fidelity_count)
    arrays = {**_inherit_arrays(previous, candidate_mask, fidelity_count), **arrays}
    if arrays.get("scores") is None:
        raise InputError(f"`scores` must be an array of shape {dense_shape}, to match the labels.")

    sparse_arrays = {}
    for name, array in arrays.items():
        if array is None:
            continue
        if array.shape not in (dense_shape, sparse_shape):
            raise InputError(
                f"`{name}` must have shape {dense_shape} to match the labels, got {array.shape}."
            )
        has_unlisted_rows = array.size != prod(sparse_shape)
        sparse_arrays[name] = array[candidate_mask] if has_unlisted_rows else array.reshape(sparse_shape)
    return RunStorage(candidate_mask, sparse_arrays)


def _inherit_arrays(
    previous: RunStorage | None, candidate_mask: Array, fidelity_count: int
) -> Mapping[str, Array]:
    if previous is None or previous.candidate_mask.shape != candidate_mask.shape:
        return {}
    if previous.arrays["scores"].shape[1] != fidelity_count:
        return {}
    if previous.candidate_mask is candidate_mask or np.array_equal(previous.candidate_mask, candidate_mask):
        return previous.arrays
    dataset_count, algorithm_count = candidate_mask.shape
    return previous.select_runs(candidate_mask, np.arange(dataset_count), np.arange(algorithm_count)).arrays


def validate_cell_count(**axis_lengths: int) -> None:
    """Raise InputError if an array with these axes would have more than `MAX_CELLS` entries."""
    if prod(axis_lengths.values()) > MAX_CELLS:
        product = " × ".join(f"{length:,} {axis}" for axis, length in axis_lengths.items())
        raise InputError(
            f"{product} is more than the limit of {MAX_CELLS:,} cells. Reduce one of these axes."
        )
