"""The stopping rule, which bounds the probability of losing the best run over a whole search.

The best run is lost if it is among the stopped runs. For a calibrated forecast, the probability of that is
the expected sum of their `p_best`, each taken when the run was stopped. Every run owns a share of `risk`
and is stopped at most once, so the sum stays below `risk` however often the rule is applied, and nothing
has to be recorded between two calls.
"""

from numbers import Real

import numpy as np

from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, Parameter

DEFAULT_KEEP = 3
DEFAULT_RISK = 0.05


def validate_risk(risk: float) -> None:
    """Raise InputError unless `risk` is a probability below 1."""
    if isinstance(risk, bool) or not isinstance(risk, Real) or not 0 <= float(risk) < 1:
        raise InputError(
            t"{Parameter('risk')} must be a probability from 0 to below 1, got {risk!r}. Write 5% as 0.05."
        )


def compute_risk_shares(risk: float, full_cost: Array) -> Array:
    """Return (run_count,): `risk`, divided in proportion to the cost of each run's full training.

    The leaders have shares too, which they never spend. That is a reserve for users who delete the logs of
    stopped runs, whose shares are then divided again among the rest.
    """
    weights = full_cost if full_cost.any() else np.ones(len(full_cost))
    return risk * weights / weights.sum()


def select_runs_to_stop(win_probability: Array, risk_shares: Array, pool_ids: Array) -> Array:
    """Return a mask of the runs to stop. All arrays have shape (run_count,).

    In each pool, runs are added in ascending order of `win_probability / risk_shares`, while their summed
    probabilities are at most their summed shares. Runs with equal ratios are added together. Each run that
    remains has a ratio above 1, so a second call on the remaining runs stops none.

    Args:
        win_probability: Each run's probability of ending best.
        risk_shares: The risk that stopping each run may spend. A run with 0 is never stopped.
        pool_ids: Equal for runs that have reached the same fidelity. A run that was stopped earlier and not
            marked as such stays in its old pool, so its share is not spent again on runs that went on.
    """
    stop_mask = np.zeros(len(risk_shares), bool)
    is_stoppable = risk_shares > 0
    for pool_id in np.unique(pool_ids[is_stoppable]):
        run_indices = np.flatnonzero(is_stoppable & (pool_ids == pool_id))
        # float32 maps ratios that differ only by rounding errors to one group.
        ratios = (win_probability[run_indices] / risk_shares[run_indices]).astype(np.float32)
        _, group_indices = np.unique(ratios, return_inverse=True)
        excess = np.bincount(group_indices, (win_probability - risk_shares)[run_indices]).cumsum()
        stop_mask[run_indices] = excess[group_indices] <= 0
    return stop_mask
