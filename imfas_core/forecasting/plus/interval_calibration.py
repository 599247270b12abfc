"""A shift and a scale for the intervals of final scores, fitted to where past final scores fell."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imfas_core.forecasting.forecast import TAIL_PROBABILITY, Forecast
from imfas_core.utils.curves import Array

CANDIDATE_SCALES = np.array([0.75, 1, 1.4, 2, 3])
MAX_SHIFT = 2
MIN_RELATIVE_DISTANCE = 1e-2  # from the bound, as a fraction of the lowest quantile's
MAX_EXPONENT = 700
PRIOR_DATASET_COUNT = 2  # the weight of the assumption that the intervals need no adjustment
MAX_COVERAGE_EXAMPLES = 24  # on which the coverage of each candidate scale is measured


class _UnboundedScale:
    """A scale on which no shift passes the metric's bound: minus the logarithm of the distance to it.

    Args:
        quantiles: (run_count, 3) quantiles of the final utility.
        upper_bound: The highest attainable utility. If it is infinite, the scale is that of the utility.
    """

    def __init__(self, quantiles: Array, upper_bound: float) -> None:
        self._upper_bound = upper_bound
        self._min_distances = MIN_RELATIVE_DISTANCE * np.abs(upper_bound - quantiles[:, 0]) + 1e-300

    def transform(self, utility: Array) -> Array:
        """Map `utility`, whose last axis is the run, to the scale."""
        if np.isinf(self._upper_bound):
            return utility
        return -np.log(np.maximum(self._upper_bound - utility, self._min_distances))

    def invert(self, values: Array) -> Array:
        """Invert `transform`."""
        return (
            values if np.isinf(self._upper_bound) else self._upper_bound - np.exp(-values.clip(-MAX_EXPONENT))
        )


class IntervalAdjustment(NamedTuple):
    """A correction of all runs' quantiles.

    Attributes:
        shift: The change in the median, in half-widths of the run's interval.
        scale: The factor on the interval's width.
    """

    shift: float = 0.0
    scale: float = 1.0

    def apply(self, forecast: Forecast, upper_bound: float) -> Forecast:
        """Return the adjusted forecast, whose quantiles stay below `upper_bound`.

        The added variance is shared by the runs, so the differences between them stay as they are.
        """
        if self == IntervalAdjustment():
            return forecast
        unbounded_scale = _UnboundedScale(forecast.quantiles, upper_bound)
        low, median, high = quantiles = unbounded_scale.transform(forecast.quantiles.T)
        adjusted = median + self.shift * (high - low) / 2 + self.scale * (quantiles - median)
        correlation = max(1 - (1 - forecast.correlation) / self.scale**2, 0)
        return replace(forecast, quantiles=unbounded_scale.invert(adjusted).T, correlation=correlation)


class CalibrationExample(NamedTuple):
    """A forecast of a past search that did not see its final results.

    Attributes:
        forecast: The forecast.
        upper_bound: The highest attainable utility.
        final_utilities: (run_count,) the final results.
        weight: A fully observed dataset has a total weight of 1.
    """

    forecast: Forecast
    upper_bound: float
    final_utilities: Array
    weight: float

    def compute_residuals(self) -> Array:
        """Return each run's final result minus its median, in half-widths of its interval.

        The residual is NaN unless the run is unfinished, and has an interval and a finite result.
        """
        unbounded_scale = _UnboundedScale(self.forecast.quantiles, self.upper_bound)
        low, median, high = unbounded_scale.transform(self.forecast.quantiles.T)
        is_scored = np.isnan(self.forecast.observed_final) & (high > low) & np.isfinite(self.final_utilities)
        differences = unbounded_scale.transform(self.final_utilities) - median
        with np.errstate(over="ignore"):
            return differences / np.where(is_scored, (high - low) / 2, np.nan)

    def compute_coverage(self, adjustment: IntervalAdjustment) -> float:
        """Return the fraction of the runs with a residual whose adjusted 80% interval holds the result."""
        samples = adjustment.apply(self.forecast, self.upper_bound).utilities
        levels = (samples < self.final_utilities).mean(0)[~np.isnan(self.compute_residuals())]
        return np.mean(np.abs(levels - 0.5) <= 0.5 - TAIL_PROBABILITY)


def fit_interval_adjustment(examples: Sequence[CalibrationExample]) -> IntervalAdjustment:
    """Return the shift that centers the intervals, and the scale at which they cover 80%."""
    scored_examples, residuals, run_weights = [], [], []
    for example in examples:
        values = example.compute_residuals()
        if len(values := values[~np.isnan(values)]):
            scored_examples.append(example)
            residuals.extend(values.clip(-MAX_SHIFT, MAX_SHIFT))
            run_weights.extend([example.weight / len(values)] * len(values))
    if not scored_examples:
        return IntervalAdjustment()
    total_weight = sum(example.weight for example in examples)
    shrinkage = total_weight / (total_weight + PRIOR_DATASET_COUNT)
    shift = shrinkage * np.quantile(residuals, 0.5, weights=run_weights, method="inverted_cdf")

    subset = scored_examples[:: math.ceil(len(scored_examples) / MAX_COVERAGE_EXAMPLES)]
    coverages = np.average(
        [
            [example.compute_coverage(IntervalAdjustment(shift, scale)) for scale in CANDIDATE_SCALES]
            for example in subset
        ],
        axis=0,
        weights=[example.weight for example in subset],
    )
    log_scale = np.interp(
        1 - 2 * TAIL_PROBABILITY, np.maximum.accumulate(coverages), np.log(CANDIDATE_SCALES)
    )
    return IntervalAdjustment(shift, np.exp(shrinkage * log_scale))
