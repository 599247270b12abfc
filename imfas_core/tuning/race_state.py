"""The input and the output of a race's policies."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from imfas_core.tuning.cost_model import Costs
from imfas_core.utils.curves import Array

COST_TOLERANCE = 1e-9  # absorbs the rounding error of a sum of costs
NOT_PENDING = -1


class Target(NamedTuple):
    """The decision to train a run to a fidelity."""

    run_index: int
    fidelity_index: int


@dataclass(frozen=True, kw_only=True)
class RaceState:
    """A snapshot of a race. A *rung* is a fidelity at which a job may end.

    Attributes:
        utility: (run_count, fidelity_count) scores so far, where higher is better and NaN is missing.
        rung_indices: (rung_count,) increasing fidelity indices. The last is that of a finished run.
        reached_counts: (run_count,) one more than the fidelity index of the latest score, or 0.
        is_dropped: (run_count,) whether the run has crashed or diverged.
        has_timed_out: (run_count,) whether a job of the run was stopped at its timeout.
        pending_indices: (run_count,) the fidelity index of the run's pending job, or `NOT_PENDING`.
        costs: The costs of each run's possible jobs, from its latest score.
        resume: Whether a job continues from the run's latest score.
        budget: The whole budget.
        remaining_budget: The budget that is neither spent nor reserved by a pending job.
        free_budget: The budget that is left even if every pending job runs to its timeout.
        start_cost: The part of the budget that went to the first jobs of runs.
    """

    utility: Array
    rung_indices: Array
    reached_counts: Array
    is_dropped: Array
    has_timed_out: Array
    pending_indices: Array
    costs: Costs
    resume: bool
    budget: float
    remaining_budget: float
    free_budget: float
    start_cost: float

    @cached_property
    def is_pending(self) -> Array:
        """(run_count,): whether the run has a pending job."""
        return self.pending_indices != NOT_PENDING

    @property
    def used_budget(self) -> float:
        """The budget that is spent, or reserved by a pending job."""
        return self.budget - self.remaining_budget

    @cached_property
    def committed_counts(self) -> Array:
        """(run_count,): `reached_counts` once the pending jobs have been told."""
        return np.maximum(self.reached_counts, self.pending_indices + 1)

    @cached_property
    def is_active(self) -> Array:
        """(run_count,): whether the run can still be trained further, now or after its pending job."""
        return ~self.is_dropped & ~self.has_timed_out & (self.reached_counts <= self.rung_indices[-1])

    @cached_property
    def next_indices(self) -> Array:
        """(run_count,): the fidelity index of the run's next rung, or of the last if it has finished."""
        return self.rung_indices.take(self.rung_indices.searchsorted(self.reached_counts), mode="clip")

    @cached_property
    def feasible_mask(self) -> Array:
        """(run_count, fidelity_count): the jobs that may start now."""
        mask = np.zeros(self.utility.shape, bool)
        mask[:, self.rung_indices] = self.rung_indices >= self.reached_counts[:, None]
        mask &= self.costs.reserved <= self.free_budget + COST_TOLERANCE
        return mask & (self.is_active & ~self.is_pending)[:, None]
