"""Encoding of feature tables as numbers on a common scale."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from imfas_core.utils.curves import Array
from imfas_core.utils.ranks import compute_standardized_ranks

MAX_CATEGORY_COUNT = 20  # per column; rarer categories get no one-hot column
MAX_ABSOLUTE_VALUE = 1e300  # larger values are clipped, so that interpolation stays finite
ONE_HOT_SCALE = 2  # gives a balanced binary column variance 1, like a numeric one


class Scaler:
    """Maps numbers to their standardized rank among the training rows, and text to centered one-hot columns.

    Ranks are invariant to a logarithmic scale, and they bound outliers. A missing value becomes 0, the
    training average. Columns that are constant in training are dropped.

    Attributes:
        columns: The names of the training columns that are used.
    """

    def __init__(self, training: pd.DataFrame | None) -> None:
        rank_knots: dict[Hashable, tuple[Array, Array]] = {}
        # By column: the categories, and their relative frequencies.
        self._categories: dict[Hashable, tuple[Array, Array]] = {}
        for name, column in () if training is None else training.sort_index(axis=1).items():
            values = column.dropna()
            if values.nunique() < 2:
                continue
            if pd.api.types.is_numeric_dtype(values):
                numbers = values.to_numpy(float).clip(-MAX_ABSOLUTE_VALUE, MAX_ABSOLUTE_VALUE)
                distinct_numbers, first_indices = np.unique(numbers, return_index=True)
                rank_knots[name] = distinct_numbers, compute_standardized_ranks(numbers)[first_indices]
            else:
                counts = values.astype(str).value_counts().sort_index().nlargest(MAX_CATEGORY_COUNT)
                self._categories[name] = counts.index.to_numpy(str), counts.to_numpy() / len(values)
        self._interpolator = _ColumnInterpolator(list(rank_knots.values())) if rank_knots else None
        self.columns = [*rank_knots, *self._categories]

    def __call__(self, table: pd.DataFrame | None, row_count: int) -> Array:
        """Return `table` as a (row_count, feature_count) array. None stands for a table of missing values.

        Without any training column the result is one column of zeros, so that a network has an input.
        """
        if not self.columns:
            return np.zeros((row_count, 1))
        values = self._select_columns(table, row_count)
        numeric_count = len(self.columns) - len(self._categories)
        blocks = []
        if self._interpolator is not None:
            blocks.append(self._interpolator(_to_floats(values[:numeric_count])))
        for column, (categories, frequencies) in zip(
            values[numeric_count:], self._categories.values(), strict=True
        ):
            one_hot = column.astype(str) == categories[:, None]
            blocks.append(np.where(pd.isna(column), 0, one_hot - frequencies[:, None]) * ONE_HOT_SCALE)
        return np.nan_to_num(np.concatenate(blocks).T)

    def find_empty_rows(self, table: pd.DataFrame | None, row_count: int) -> Array:
        """Return a (row_count,) mask of the rows that have no value in any of `columns`."""
        return pd.isna(self._select_columns(table, row_count)).all(0)

    def _select_columns(self, table: pd.DataFrame | None, row_count: int) -> Array:
        """Return the (len(columns), row_count) values in `table`, with NaN for a column that it lacks."""
        if table is None:
            return np.full((len(self.columns), row_count), np.nan)
        index_by_name = {name: index for index, name in enumerate(table.columns.tolist())}
        values = table.to_numpy().T
        if not all(name in index_by_name for name in self.columns):
            values = np.vstack([values.astype(object), np.full(row_count, np.nan)])
        return values[[index_by_name.get(name, -1) for name in self.columns]]


class _ColumnInterpolator:
    """`np.interp` for many columns in one call, each with its own knots.

    All knots are in one array of complex keys, column index + i × x, which NumPy orders lexicographically.
    """

    def __init__(self, knots: list[tuple[Array, Array]]) -> None:
        """`knots` holds, per column, the increasing x and the corresponding y."""
        self._x = np.concatenate([x for x, _ in knots])
        self._y = np.concatenate([y for _, y in knots])
        with np.errstate(over="ignore"):
            slopes = [np.append(np.diff(y) / np.diff(x), 0) for x, y in knots]
        self._slopes = np.nan_to_num(np.concatenate(slopes))
        self._keys = np.concatenate([index + 1j * x for index, (x, _) in enumerate(knots)])
        self._min_x = np.array([x[:1] for x, _ in knots])
        self._max_x = np.array([x[-1:] for x, _ in knots])

    def __call__(self, x: Array) -> Array:
        """Interpolate `x`, of shape (column_count, row_count). NaN stays NaN."""
        x = x.clip(self._min_x, self._max_x)
        keys = np.arange(len(x))[:, None] + 1j * x
        knot_indices = self._keys.searchsorted(keys, side="right") - 1
        return self._slopes[knot_indices] * (x - self._x[knot_indices]) + self._y[knot_indices]


def _to_floats(values: Array) -> Array:
    """Return `values` as floats, with NaN for each that is not a number."""
    if values.dtype == float:
        return values
    numbers = pd.to_numeric(pd.Series(values.ravel()), errors="coerce")
    return numbers.to_numpy(float, na_value=np.nan).reshape(values.shape)
