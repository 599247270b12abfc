"""The mapping between Optuna's distributions and points in the unit cube."""

from collections.abc import Mapping
from math import isfinite, log, nan
from numbers import Real
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError

type Params = dict[str, Any]


class _NumericAxis:
    """One coordinate. Each value of a discrete distribution owns an interval of it."""

    dimension_count = 1

    def __init__(self, distribution: FloatDistribution | IntDistribution) -> None:
        self.distribution = distribution
        padding = (distribution.step or 0) / 2
        bounds = (distribution.low - padding, distribution.high + padding)
        self.lower_bound, upper_bound = map(log, bounds) if distribution.log else bounds
        self.width = (upper_bound - self.lower_bound) or 1.0

    def encode(self, value: Any) -> list[float] | None:
        number = float(value) if isinstance(value, Real) else nan
        if not isfinite(number) or (self.distribution.log and number <= 0):
            return None
        scaled_value = log(number) if self.distribution.log else number
        return [(scaled_value - self.lower_bound) / self.width]

    def decode(self, coordinates: Array) -> float:
        value = self._to_values(coordinates).item()
        return round(value) if isinstance(self.distribution, IntDistribution) else value

    def snap(self, coordinates: Array) -> Array:
        values = self._to_values(coordinates)
        scaled_values = np.log(values) if self.distribution.log else values
        return (scaled_values - self.lower_bound) / self.width

    def _to_values(self, coordinates: Array) -> Array:
        low, high, step = self.distribution.low, self.distribution.high, self.distribution.step
        values = self.lower_bound + self.width * coordinates
        if self.distribution.log:
            values = np.exp(values)
        if step:
            values = low + step * np.round((values - low) / step)
        return values.clip(low, high)


class _CategoricalAxis:
    """One coordinate per choice, in one-hot encoding."""

    def __init__(self, distribution: CategoricalDistribution) -> None:
        self.distribution = distribution
        self.dimension_count = len(distribution.choices)

    def encode(self, value: Any) -> list[float] | None:
        try:
            choice_index = self.distribution.to_internal_repr(value)
        except ValueError:
            return None
        return [float(index == choice_index) for index in range(self.dimension_count)]

    def decode(self, coordinates: Array) -> Any:
        return self.distribution.choices[coordinates.argmax()]

    def snap(self, coordinates: Array) -> Array:
        return (coordinates.argmax(axis=-1)[..., None] == np.arange(self.dimension_count)).astype(float)


class SearchSpace:
    """Named Optuna distributions, as a unit cube.

    A numeric hyperparameter is one coordinate, on a logarithmic scale if its distribution says so.
    A categorical hyperparameter is one-hot encoded. Coordinates follow the sorted names.

    Args:
        distributions: An Optuna distribution per hyperparameter name.

    Attributes:
        distributions: The same distributions, sorted by name.
        coordinate_slices: The coordinates of each hyperparameter.
        dimension_count: The number of coordinates.
    """

    def __init__(self, distributions: Mapping[str, BaseDistribution]) -> None:
        if not isinstance(distributions, Mapping) or not distributions:
            raise InputError(
                f"space must be a non-empty dict from names to Optuna distributions, got {distributions!r}."
            )
        self.distributions = dict(sorted(distributions.items()))
        self._axes = {name: _create_axis(name, value) for name, value in self.distributions.items()}
        self.coordinate_slices: dict[str, slice] = {}
        self.dimension_count = 0
        for name, axis in self._axes.items():
            start = self.dimension_count
            self.dimension_count += axis.dimension_count
            self.coordinate_slices[name] = slice(start, self.dimension_count)

    def encode(self, params: Mapping[str, Any], default_point: Array | None = None) -> Array:
        """Return the (dimension_count,) point of a configuration.

        Args:
            params: Values by name. Names outside the space are ignored.
            default_point: The coordinates of hyperparameters that are absent from `params`, or whose value
                has no encoding. None is the center of the cube.
        """
        point = np.full(self.dimension_count, 0.5) if default_point is None else default_point.copy()
        for name, axis in self._axes.items():
            if name in params and (coordinates := axis.encode(params[name])) is not None:
                point[self.coordinate_slices[name]] = coordinates
        return point

    def decode(self, point: Array) -> Params:
        """Return the valid configuration nearest to a (dimension_count,) point, with Python values."""
        return {name: axis.decode(point[self.coordinate_slices[name]]) for name, axis in self._axes.items()}

    def snap(self, points: Array) -> Array:
        """Return `encode(decode(point))` for each row of the (point_count, dimension_count) `points`."""
        return np.hstack(
            [axis.snap(points[:, self.coordinate_slices[name]]) for name, axis in self._axes.items()]
        )

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Return the (count, dimension_count) points of uniformly random configurations."""
        return self.snap(rng.random((count, self.dimension_count)))


def _create_axis(name: str, distribution: object) -> _NumericAxis | _CategoricalAxis:
    if isinstance(distribution, CategoricalDistribution):
        return _CategoricalAxis(distribution)
    if isinstance(distribution, FloatDistribution | IntDistribution):
        return _NumericAxis(distribution)
    raise InputError(
        f"space[{name!r}] must be a FloatDistribution, IntDistribution or CategoricalDistribution "
        f"of optuna.distributions, got {distribution!r}."
    )
