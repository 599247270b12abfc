"""Whether the curves contradict the direction in which their metric is said to improve."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from imfas_core.metadataset import MetaDataset
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, Parameter
from imfas_core.utils.metrics import infer_metric_properties

MIN_CURVE_COUNT = 3
MIN_WORSENING_FRACTION = 0.75
SIGNIFICANCE_LEVEL = 0.005  # of the trend test, where the metric's name gives no second reason


class DirectionWarning(UserWarning):
    """Most curves get worse in the stated direction."""


class Trend(NamedTuple):
    """How the curves of a meta-dataset move.

    Attributes:
        curve_count: The number of curves with two scores or more.
        worsening_count: How many of them end worse than they began.
        is_worsening: Whether that is at least MIN_WORSENING_FRACTION of those that moved.
        p_value: Of a one-sided Cox-Stuart test for a worsening trend, pooled over the curves.
    """

    curve_count: int
    worsening_count: int
    is_worsening: bool
    p_value: float


def check_direction(curves: MetaDataset) -> bool:
    """Return whether `curves.direction` is reliable enough to stop runs.

    If the curves worsen significantly, a `DirectionWarning` is issued. The direction then remains reliable
    only if the metric's name confirms it, as for a validation loss that overfits.

    Raises:
        InputError: If both the curves and the metric's name contradict the direction.
    """
    trend = compute_trend(curves)
    if not trend.is_worsening:
        return True
    implied_direction = infer_metric_properties(curves.metric).direction
    movement = "fall" if curves.direction == "maximize" else "rise"
    evidence = f"{trend.worsening_count:,} of its {trend.curve_count:,} curves {movement}"
    if implied_direction not in (None, curves.direction):
        raise InputError(
            t"{Parameter('direction', curves.direction)} would stop your best runs: {curves.metric!r} is the "
            t"name of a metric to {implied_direction}, and {evidence}. "
            t"Use {Parameter('direction', implied_direction)}, or rename the metric if its name misleads."
        )
    if trend.p_value > SIGNIFICANCE_LEVEL:
        return True
    is_confirmed = implied_direction is not None
    consequence = (
        "The runs may be overfitting or diverging."
        if is_confirmed
        else "The direction is probably reversed, so the advice stops no run. If it is right, give the "
        "metric a name that implies it, such as val_loss or val_accuracy."
    )
    message = f"The direction of {curves.metric!r} is {curves.direction}, but {evidence}. {consequence}"
    warnings.warn(message, DirectionWarning, stacklevel=3)
    return is_confirmed


def compute_trend(curves: MetaDataset) -> Trend:
    """Compare the earlier and later scores of all curves that have not diverged."""
    utility = curves.run_utility
    is_finite = np.isfinite(utility)
    score_counts = is_finite.sum(1)
    is_compared = (score_counts > 1) & ~np.isinf(utility).any(1)
    # Each row holds its finite scores first, in their order.
    packed = np.take_along_axis(utility, (~is_finite).argsort(1, kind="stable"), 1)[is_compared]
    score_counts = score_counts[is_compared, None]

    def count_changes(gains: Array) -> tuple[int, int]:
        # The best score so far cannot worsen. With that target, a reversed direction gives constant curves.
        is_worse = gains <= 0 if curves.target == "best" else gains < 0
        return int(is_worse.sum()), int((gains > 0).sum())

    worsening_count, improving_count = count_changes(
        np.take_along_axis(packed, score_counts - 1, 1) - packed[:, :1]
    )
    required_count = MIN_WORSENING_FRACTION * (worsening_count + improving_count)
    is_worsening = worsening_count >= max(min(MIN_CURVE_COUNT, len(utility)), required_count, 1)

    # The test pairs each score in the first half of a curve with its counterpart in the second half.
    first_indices = np.arange(utility.shape[1] // 2)
    second_half = np.take_along_axis(packed, first_indices + (score_counts + 1) // 2, 1)
    pair_gains = (second_half - packed[:, first_indices])[first_indices < score_counts // 2]
    worse_pair_count, better_pair_count = count_changes(pair_gains)
    p_value = bdtrc(worse_pair_count - 1, worse_pair_count + better_pair_count, 0.5) if is_worsening else 1.0
    return Trend(len(packed), worsening_count, is_worsening, float(p_value))
