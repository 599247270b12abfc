"""The policy for runs that no history has run: which to start, which to resume, and when to finish.

A search has two phases. *Exploration* starts runs, pauses each at the next rung, and resumes those whose
forecast is promising. At intervals it trains one to the end, which shows how far early scores can be trusted.
*Finishing* spends a reserve on training the most promising runs to the end. `Race` and the Ray Tune scheduler
both follow this policy.
"""

from dataclasses import dataclass, field

import numpy as np

from imfas_core.tuning.proposer import INITIAL_DESIGN_SIZE
from imfas_core.tuning.race_state import COST_TOLERANCE, RaceState, Target
from imfas_core.utils.curves import Array

RESERVE_FRACTION = 0.1  # of the budget beyond one full training, that is added to it for finishing
# Existing candidates start at once, on up to this fraction of the exploration budget.
CANDIDATE_START_FRACTION = 0.5
# Proposals gain from earlier scores, so their first jobs keep to this fraction of the budget used so far.
PROPOSAL_START_FRACTION = 0.25
FINISH_INTERVAL = 2.2  # Exploration finishes one run for every so many full trainings that it spends.
BATCH_COUNT = 16  # Exploration makes about this many forecasts, whatever the budget.
MIN_WIN_PROBABILITY = 1e-12  # Runs below it are ordered by cost alone.


@dataclass
class Batch:
    """The jobs that are decided from one forecast.

    Attributes:
        targets: Jobs for existing candidates, the most urgent first.
        proposal_count: The number of new candidates to propose, and to train to the first rung.
    """

    targets: list[Target] = field(default_factory=list)
    proposal_count: int = 0


def plan_batch(
    state: RaceState, p_best: Array, novelty: Array | float = 1.0, max_proposal_count: int = 0
) -> Batch:
    """Decide the next jobs. An empty batch means that none should start before a pending job is told.

    Args:
        state: The race.
        p_best: (run_count,) each run's forecast probability of ending best.
        novelty: (run_count,) factors on `p_best` during exploration, from `SpaceModel.compute_novelty`.
        max_proposal_count: The number of candidates that may be added.
    """
    p_best = p_best.clip(MIN_WIN_PROBABILITY)
    incumbent_index = (state.is_active * (p_best + (state.reached_counts > 0))).argmax()
    training_cost = state.costs.full_training[incumbent_index]
    exploration_budget = state.budget - _compute_reserve(state, training_cost)
    if target := _select_run_to_finish(state, p_best * novelty, training_cost, exploration_budget):
        return Batch([target])
    batch = _plan_exploration(state, p_best * novelty, max_proposal_count, exploration_budget)
    if batch.targets or batch.proposal_count:
        return batch
    return Batch(_plan_finishing(state, p_best))


def _compute_reserve(state: RaceState, training_cost: float) -> float:
    """Return the budget for finishing, or 0 if no run is active or the budget is below one full training."""
    if not state.is_active.any() or state.budget + COST_TOLERANCE < training_cost:
        return 0
    return training_cost + RESERVE_FRACTION * (state.budget - training_cost)


def _select_run_to_finish(
    state: RaceState, p_best: Array, training_cost: float, exploration_budget: float
) -> Target | None:
    """Return the job that finishes the most promising paused run, if exploration is due to finish one."""
    last_index = int(state.rung_indices[-1])
    finished_count = (state.committed_counts > last_index).sum()
    if state.used_budget < (finished_count + 1) * FINISH_INTERVAL * training_cost:
        return None
    costs = state.costs.reserved[:, last_index]
    is_eligible = state.feasible_mask[:, last_index] & (state.reached_counts > 0)
    is_eligible &= state.used_budget + costs <= exploration_budget + COST_TOLERANCE
    if not is_eligible.any():
        return None
    return Target(int((is_eligible * p_best / costs.clip(COST_TOLERANCE)).argmax()), last_index)


def _plan_exploration(
    state: RaceState, p_best: Array, max_proposal_count: int, exploration_budget: float
) -> Batch:
    """Interleave starts and promotions, until the batch is full or `exploration_budget` is used."""
    run_indices = np.arange(len(p_best))
    next_costs = state.costs.reserved[run_indices, state.next_indices]
    is_feasible, is_started = state.feasible_mask[run_indices, state.next_indices], state.reached_counts > 0
    # The variance of the event "ends best", per cost, measures what a job can still settle.
    priorities = np.where(is_started, p_best * (1 - p_best), p_best) / next_costs.clip(COST_TOLERANCE)
    order = np.argsort(-priorities, kind="stable")
    promotions = order[(is_feasible & is_started)[order]].tolist()
    starts = order[(is_feasible & ~is_started)[order]].tolist()
    proposal_cost = state.costs.new_run[state.rung_indices[0]]
    if proposal_cost > state.free_budget + COST_TOLERANCE:
        max_proposal_count = 0

    batch, batch_cost, start_cost = Batch(), 0.0, state.start_cost
    while batch_cost < exploration_budget / BATCH_COUNT:
        can_start = bool(starts) or batch.proposal_count < max_proposal_count
        used_budget = state.used_budget + batch_cost
        if starts:
            start_quota = CANDIDATE_START_FRACTION * exploration_budget
        else:
            start_quota = INITIAL_DESIGN_SIZE * proposal_cost + PROPOSAL_START_FRACTION * used_budget
        should_start = can_start and (start_cost <= start_quota or not promotions)
        queue = starts if should_start else promotions
        if not (queue or should_start):
            break
        cost = next_costs[queue[0]] if queue else proposal_cost
        batch_cost += cost
        if state.used_budget + batch_cost > exploration_budget + COST_TOLERANCE:
            break
        start_cost += cost * should_start
        if queue:
            run_index = queue.pop(0)
            batch.targets.append(Target(run_index, int(state.next_indices[run_index])))
        else:
            batch.proposal_count += 1
    return batch


def _plan_finishing(state: RaceState, p_best: Array) -> list[Target]:
    """Return the next job of the best run, by `p_best` per cost, that the budget can train to the end.

    Runs with a pending job keep their claim on the budget, so that idle workers do not take it from them.
    """
    finishing_costs = state.costs.reserved[:, -1]
    run_indices = np.flatnonzero(state.is_active)
    values = p_best[run_indices] / finishing_costs[run_indices].clip(COST_TOLERANCE)
    order = run_indices[np.argsort(-values, kind="stable")].tolist()
    # Without `resume`, a job that stops short of the end saves nothing for the next one.
    target_indices = state.next_indices if state.resume else np.full(len(p_best), state.rung_indices[-1])

    unclaimed_budget = state.remaining_budget
    for run_index in order:
        claim = finishing_costs[run_index]
        pending_index = state.pending_indices[run_index]
        if state.is_pending[run_index] and (state.resume or pending_index == state.rung_indices[-1]):
            claim -= state.costs.reserved[run_index, pending_index]
        if claim > unclaimed_budget + COST_TOLERANCE:
            continue
        if state.feasible_mask[run_index, target_indices[run_index]]:
            return [Target(run_index, int(target_indices[run_index]))]
        unclaimed_budget -= claim

    if state.is_pending.any() or np.isfinite(state.utility[:, -1]).any():
        return []
    # No run has finished, and none is sure to. The best one may still do so within the safety margin.
    targets = (Target(run_index, int(state.next_indices[run_index])) for run_index in order)
    return [target for target in targets if state.feasible_mask[target]][:1]
