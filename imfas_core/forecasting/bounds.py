"""The range of final utilities that a run can attain."""

from typing import NamedTuple

import numpy as np

from imfas_core.metadataset import Target
from imfas_core.utils.curves import Array
from imfas_core.utils.metrics import infer_metric_properties, infer_score_bounds


class UtilityBounds(NamedTuple):
    """The lowest attainable final utility, as a scalar or per run, and the highest."""

    lower: Array | float = -np.inf
    upper: float = np.inf

    def clip(self, utility: Array) -> Array:
        """Clip `utility`, whose last axis is the run, to the bounds."""
        return utility.clip(self.lower, self.upper)


def infer_utility_bounds(metric: str, utility: Array, target: Target = "last") -> UtilityBounds:
    """Return the bounds that the metric's name implies, if all scores so far respect them.

    Args:
        metric: The name of the metric.
        utility: (run_count, step_count) scores so far, where higher is better.
        target: With "best", no run can end below its best score so far.
    """
    if infer_metric_properties(metric).direction == "minimize":
        lower_score, upper_score = infer_score_bounds(metric, -utility)
        lower, upper = -upper_score, -lower_score
    else:
        lower, upper = infer_score_bounds(metric, utility)
    if target == "best":
        return UtilityBounds(np.fmax.reduce(utility, axis=1, initial=lower), upper)
    return UtilityBounds(lower, upper)
