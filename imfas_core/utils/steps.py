"""Whether a log counts its steps from 0 or from 1."""

from collections.abc import Collection

import numpy as np

from imfas_core.utils.curves import Array

# A shorter interval is no evidence of counting from 0: steps 1, 3, 5 may be every second epoch from 1.
MIN_LOGGING_INTERVAL = 3


def infer_step_offset(steps: Collection[float] | Array, planned: float | None = None) -> int:
    """Return 1 if step k is logged after k + 1 steps of training, and 0 if it is logged after k.

    Steps count from 0 if they start 0, 1, ...; or start at 0 and end at `planned` - 1; or are the ends of
    equal intervals, such as 4, 9, 14. They do not if any is fractional, or reaches `planned`: step 0 is then
    an evaluation before training.

    Args:
        steps: The steps logged by all runs of one search, in any order, with or without repeats.
        planned: The number of steps in a full run. None or NaN if it is unknown.
    """
    planned = np.nan if planned is None else planned
    step_counts = np.unique(steps if isinstance(steps, np.ndarray) else list(steps)) + 1.0
    if not len(step_counts) or (step_counts % 1).any() or step_counts[-1] > planned:
        return 0
    first = step_counts[0]
    if first == 1:
        return int(len(step_counts) == 1 or step_counts[1] == 2 or step_counts[-1] == planned)
    if first < MIN_LOGGING_INTERVAL or len(step_counts) == 1:
        return 0
    has_equal_intervals = step_counts[1] == 2 * first and not (step_counts % first).any()
    return int(has_equal_intervals and (np.isnan(planned) or planned % first == 0))
