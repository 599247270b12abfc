"""The advice for each run: its state, or what the stopping rule decides."""

from enum import StrEnum

import numpy as np
import pandas as pd

from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.forecaster import Forecaster, SearchOutcome, exclude_runs
from imfas_core.forecasting.run_progress import Columns
from imfas_core.forecasting.run_status import RunState, RunStatus, compute_run_status
from imfas_core.metadataset import FIDELITY_TOLERANCE, Direction, MetaDataset
from imfas_core.own_curves.direction import check_direction
from imfas_core.own_curves.risk import (
    DEFAULT_KEEP,
    DEFAULT_RISK,
    compute_risk_shares,
    select_runs_to_stop,
    validate_risk,
)
from imfas_core.ranker import Ranker
from imfas_core.utils.curves import Array, compute_nanmean, find_latest_index
from imfas_core.utils.errors import InputError, Parameter, validate_minimum
from imfas_core.utils.ranks import compute_hard_ranks

MIN_RELATIVE_PROGRESS = 0.5  # of the median run's progress, below which a run is never stopped


class Advice(StrEnum):
    """The values of the column `advice`."""

    CONTINUE = "continue"
    STOP = "stop"
    STOP_DIVERGED = "stop (diverged)"
    START = "start"
    SKIP = "skip"
    CHECK = "check"
    FINISHED = "finished"
    DIVERGED = "diverged"
    PRUNED = "pruned"
    FAILED = "failed"


STOP_ADVICE = (Advice.STOP, Advice.STOP_DIVERGED)
DISCARD_ADVICE = (*STOP_ADVICE, Advice.SKIP)
# A tracker may show a run that was stopped on earlier advice in any of these states.
POSSIBLY_STOPPED_STATES = (RunState.PRUNED, RunState.FAILED, RunState.STALLED)


def advise(
    ranker: Ranker, running: MetaDataset, keep: int = DEFAULT_KEEP, risk: float = DEFAULT_RISK
) -> pd.DataFrame:
    """Rank the runs of a search in progress, and decide which of them to stop.

    Args:
        ranker: A `Forecaster`, such as imfas_zero or a fitted imfas_plus.
        running: The curves so far, including those of the runs that were stopped earlier.
        keep: The number of best-ranked runs that are never stopped.
        risk: The accepted probability that the best run is stopped, over all calls on one search.

    Returns:
        A row per dataset and candidate, best first, with the columns of `ranker.rank`, the `advice`, and
        each run's latest `fidelity` and `score`. The columns `risk_spent`, `risk_left`, `saved`,
        `saved_seconds`, `risk` and `expected_loss` add up over a dataset's rows. docs/own-curves.md defines
        them all.
    """
    validate_advice_options(keep, risk)
    if not isinstance(ranker, Forecaster):
        raise InputError(
            f"Advice needs a ranker that forecasts, such as imfas_zero or imfas_plus, got {ranker.name}."
        )
    is_direction_reliable = check_direction(running)
    if ranker.fitted:
        is_direction_reliable &= check_direction(ranker.history)

    aligned = ranker.align(running)
    if aligned.planned is None:  # or the furthest runs would count as finished
        raise InputError(
            t"The logs do not say when a run is finished. Set {Parameter('planned')} to the length "
            t"of a full run, such as its number of epochs."
        )
    status = compute_run_status(running, aligned)
    latest_indices = find_latest_index(~np.isnan(aligned.run_scores))[:, -1]
    # A run is never stopped if none of its scores is on the grid that the ranker reads.
    may_stop = ((latest_indices >= 0) | (status.state == RunState.UNSTARTED)) & is_direction_reliable

    tables = []
    index_groups = aligned.by_dataset(np.arange(len(may_stop)))
    for outcome, run_indices in zip(ranker.forecast_outcomes(aligned), index_groups, strict=True):
        search_status = status.select(run_indices)
        is_protected = ~may_stop[run_indices] | _find_protected_runs(outcome, search_status, keep)
        decisions = _decide_runs(outcome, search_status, is_protected, latest_indices[run_indices], risk)
        tables.append(_build_table(outcome, search_status, decisions, running.direction))

    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    if ((columns["run"] == "") | (columns["run"] == columns["algorithm"])).all():
        del columns["run"]
    return pd.DataFrame(columns | {"rank_now": pd.array(columns["rank_now"], "Int64")})


def validate_advice_options(keep: int, risk: float) -> None:
    """Raise InputError unless `keep` is a positive integer and `risk` is a probability below 1."""
    validate_minimum(1, keep=keep)
    validate_risk(risk)


def _find_protected_runs(outcome: SearchOutcome, status: RunStatus, keep: int) -> Array:
    """Return a mask of the `keep` leaders, and of the runs that are far behind in their training.

    Neither depends on whether a stopped run has been marked as pruned.
    """
    has_longest_plan = status.planned >= status.planned.max() * (1 - FIDELITY_TOLERANCE)
    may_lead = status.has_state(RunState.OPEN, RunState.UNSTARTED)
    may_lead |= status.has_state(RunState.FINISHED) & has_longest_plan
    is_protected = compute_hard_ranks(outcome.ranking_values, may_lead) <= keep
    # A candidate that only the history lists may never be started, so it takes no slot from a user's run.
    is_protected |= compute_hard_ranks(outcome.ranking_values, may_lead & status.is_in_logs) <= keep

    # A forecast treats the start time of a run as uninformative, but a search often starts its best last.
    progress = np.nan_to_num(status.fidelity) / status.planned
    is_reference = status.has_state(RunState.OPEN, *POSSIBLY_STOPPED_STATES) & (progress > 0)
    if is_reference.any():
        min_progress = MIN_RELATIVE_PROGRESS * np.median(progress[is_reference])
        is_protected |= status.has_state(RunState.OPEN) & (progress < min_progress)
    return is_protected


def _decide_runs(
    outcome: SearchOutcome, status: RunStatus, is_protected: Array, pool_ids: Array, risk: float
) -> Columns:
    """Apply the stopping rule to one search. Return the column `advice`, and those on risk and savings."""
    # No run is stopped on account of one that may never finish: a stalled run, or a history's candidate.
    is_uncertain = status.has_state(RunState.STALLED) | ~status.is_in_logs
    certain_forecast = exclude_runs(outcome.forecast, is_uncertain)
    win_probability = np.where(is_uncertain, outcome.forecast.p_best, certain_forecast.p_best)

    speed = status.seconds_per_fidelity
    speed = np.where(np.isnan(speed), compute_nanmean(speed, 0), speed)
    # Stopping a diverged run risks nothing, so its share goes to the others.
    full_cost = status.planned * np.nan_to_num(speed, nan=1) * ~np.isinf(status.score)
    risk_shares = compute_risk_shares(risk, full_cost)
    is_stoppable = status.has_state(RunState.OPEN, RunState.UNSTARTED) & ~is_protected
    stop_mask = select_runs_to_stop(win_probability, risk_shares * is_stoppable, pool_ids)

    advice = _label_runs(status, stop_mask)
    # A stopped run counts with its whole share, since the logs do not say what its probability was.
    risk_spent = risk_shares * (stop_mask | status.has_state(*POSSIBLY_STOPPED_STATES))
    saved = status.remaining * (np.isin(advice, DISCARD_ADVICE) & status.is_in_logs)
    expected_loss = _compute_expected_loss(certain_forecast, stop_mask)
    if (stop_mask & is_uncertain).any():
        expected_loss[is_uncertain] = _compute_expected_loss(outcome.forecast, stop_mask)[is_uncertain]
    return {
        "advice": advice,
        "risk_spent": risk_spent,
        "risk_left": risk_shares - risk_spent,
        "saved": saved,
        "saved_seconds": saved * speed,
        "risk": win_probability * stop_mask,
        "expected_loss": expected_loss,
    }


def _label_runs(status: RunStatus, stop_mask: Array) -> Array:
    """Return (run_count,) values of `Advice`, as plain strings."""
    conditions = {
        Advice.STOP: status.has_state(RunState.OPEN) & stop_mask,
        Advice.CONTINUE: status.has_state(RunState.OPEN),
        Advice.SKIP: stop_mask,
        Advice.START: status.has_state(RunState.UNSTARTED),
        Advice.STOP_DIVERGED: status.has_state(RunState.DIVERGED) & (status.remaining > 0),
        Advice.CHECK: status.has_state(RunState.STALLED),
    }
    # The other states have the same name as their advice.
    return np.select(list(conditions.values()), list(map(str, conditions)), status.state).astype(object)


def _compute_expected_loss(forecast: Forecast, stop_mask: Array) -> Array:
    """Return (run_count,): a stopped run's lead over all retained runs in the samples it wins, averaged."""
    if not stop_mask.any() or not np.isfinite(forecast.utilities[0, ~stop_mask]).any():
        return np.zeros(len(stop_mask))
    samples = forecast.utilities
    best_utility = samples.max(1, keepdims=True)
    is_stopped_winner = stop_mask & (samples == best_utility)
    lead = best_utility - samples[:, ~stop_mask].max(1, keepdims=True)
    return (lead * is_stopped_winner / is_stopped_winner.sum(1, keepdims=True).clip(1)).mean(0)


def _build_table(
    outcome: SearchOutcome, status: RunStatus, decisions: Columns, direction: Direction
) -> Columns:
    """Return the columns of the advice for one search, with the best run first."""
    ranking = outcome.to_columns(direction)
    ranks = compute_hard_ranks(ranking.pop("value"))
    signed_score = status.score if direction == "maximize" else -status.score
    utility = np.where(np.isinf(status.score), -np.inf, signed_score)
    has_score = ~np.isnan(utility)
    columns = {
        "dataset": status.dataset,
        "algorithm": status.algorithm,
        "advice": decisions["advice"],
        "rank": ranks,
        **ranking,
        "fidelity": status.fidelity,
        "score": status.score,
        "rank_now": np.where(has_score, compute_hard_ranks(utility, has_score), np.nan),
        "run": status.run,
        "silent_since": np.where(status.has_state(RunState.STALLED), np.nan_to_num(status.fidelity), np.nan),
        "planned": status.planned,
        **decisions,
    }
    order = np.lexsort((-utility, ranks))
    return {name: column[order] for name, column in columns.items()}
