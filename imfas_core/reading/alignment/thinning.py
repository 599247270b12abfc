"""The choice of a small grid of fidelities for logs with many distinct steps."""

import numpy as np

from imfas_core.metadataset import FIDELITY_TOLERANCE
from imfas_core.utils.curves import Array

# A thinned grid has the first logged steps, and these mantissas in each power of ten. Neither depends on
# the length of the log, so the grid of running curves is a prefix of the grid of their history.
FIRST_STEP_COUNT = 20
MANTISSAS = (1, 1.5, 2, 3, 4, 5, 6, 8)
DECADE_COUNT = 5
# A log that starts late contains few of those values. With fewer than this, equal intervals are added.
MIN_LOGARITHMIC_STEP_COUNT = 5
LINEAR_INTERVAL_COUNT = 10
# Fidelities within this fraction of the final one count as near it.
NEAR_END_FRACTION = 0.1


def build_shared_grid(steps: Array, final_fidelity: float) -> Array:
    """Return a subset of the sorted `steps` that runs have in common, with `final_fidelity`."""
    targets = _build_logarithmic_steps(steps, final_fidelity)
    indices = np.searchsorted(steps, targets * (1 + FIDELITY_TOLERANCE), side="right") - 1
    return np.unique([*steps[:FIRST_STEP_COUNT], *steps[indices], final_fidelity, steps[-1]])


def build_scattered_grid(steps: Array, final_fidelity: float, logging_interval: float) -> Array:
    """Return a grid for runs that log at unrelated steps. No interval is shorter than `logging_interval`."""
    grid = [0.0] if steps[0] == 0 else []
    min_distance_to_end = max(logging_interval, NEAR_END_FRACTION * final_fidelity)
    for step in _build_logarithmic_steps(steps, final_fidelity):
        previous_step = grid[-1] if grid else 0.0
        if step - previous_step >= logging_interval and abs(step - final_fidelity) >= min_distance_to_end:
            grid.append(step)
    return np.unique([*grid, final_fidelity])


def select_event_steps(steps: Array, event_steps: Array, final_fidelity: float, max_count: int) -> Array:
    """Return the `steps` at which runs end or diverge: at most `max_count`, and the last before the end."""
    event_steps = np.unique(steps[np.searchsorted(steps, event_steps[~np.isnan(event_steps)])])
    indices = np.linspace(0, len(event_steps) - 1, min(max_count, len(event_steps))).astype(int)
    return np.append(event_steps[indices], event_steps[event_steps < final_fidelity][-1:])


def _build_logarithmic_steps(steps: Array, final_fidelity: float) -> Array:
    top_exponent = int(np.log10(max(final_fidelity, steps[1]))) if len(steps) > 1 else 0
    exponents = range(top_exponent - DECADE_COUNT, int(np.log10(steps[-1])) + 2)
    # Parsing gives the float that a log of the same number gives. A product may differ by rounding.
    grid = np.array([float(f"{mantissa}e{exponent}") for exponent in exponents for mantissa in MANTISSAS])
    grid = grid[(grid >= steps[0]) & (grid < steps[-1])]
    if (grid < final_fidelity).sum() < MIN_LOGARITHMIC_STEP_COUNT:
        linear_grid = np.linspace(steps[0], min(final_fidelity, steps[-1]), LINEAR_INTERVAL_COUNT + 1)
        grid = np.union1d(grid, linear_grid[1:-1])
    return grid
