"""What the jobs of a race cost, in full trainings or in seconds."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import pandas as pd

from imfas_core.metadataset import MetaDataset
from imfas_core.utils.curves import Array, compute_nanmean
from imfas_core.utils.errors import InputError, Parameter, validate_minimum

MARGIN_STD_COUNT = 2.5  # standard deviations of the error in log seconds, that a reservation covers
MIN_MARGIN = 1.5
MIN_SECONDS = 1e-4
CANDIDATE_VARIANCE_WEIGHT = 0.75  # of a candidate's own error variance, against that of all candidates
COST_RAMP = 0.1  # relative increase over a training, so that every further fidelity has a positive cost
# With no history: the guesses that hold until jobs have been timed.
PRIOR_TRAINING_COUNT, PRIOR_LOG_STD = 20, 0.5


class Costs(NamedTuple):
    """The costs of training to each fidelity.

    Attributes:
        expected: (run_count, fidelity_count) expected costs, from each run's latest score.
        reserved: The same with a safety margin.
        new_run: (fidelity_count,) reserved costs of a run that is not a candidate yet.
        full_training: (run_count,) reserved costs of training each run from scratch to the end.
    """

    expected: Array
    reserved: Array
    new_run: Array
    full_training: Array


class CostModel(ABC):
    """Estimates the cost of jobs. Runs are numbered from 0, and may be added at any time."""

    @abstractmethod
    def _estimate_totals(self, run_count: int) -> tuple[Array, Array]:
        """Return the (run_count, fidelity_count) costs from scratch, and (run_count,) safety factors."""

    @abstractmethod
    def validate_cost(self, cost: float | None) -> None:
        """Raise InputError unless `cost` is valid as the reported cost of a job."""

    def estimate_costs(self, start_counts: Array) -> Costs:
        """Return the costs of runs that continue after their first `start_counts` (run_count,) fidelities."""
        totals, margins = self._estimate_totals(len(start_counts) + 1)  # the last row is a new run
        paid_costs = np.where(start_counts > 0, totals[np.arange(len(start_counts)), start_counts - 1], 0)
        expected = totals[:-1] - paid_costs[:, None]
        return Costs(
            expected=expected,
            reserved=expected * margins[:-1, None],
            new_run=totals[-1] * margins[-1],
            full_training=totals[:-1, -1] * margins[:-1],
        )


class FidelityCostModel(CostModel):
    """A job costs its fraction of a full training, given the (fidelity_count,) `fractions`."""

    def __init__(self, fractions: Array) -> None:
        self._fractions = fractions

    def validate_cost(self, cost: float | None) -> None:
        """Raise InputError unless `cost` is None."""
        if cost is not None:
            raise InputError(t"{Parameter('cost')} needs {Parameter('unit', 'seconds')}, got {cost!r}.")

    def _estimate_totals(self, run_count: int) -> tuple[Array, Array]:
        return np.tile(self._fractions, (run_count, 1)), np.ones(run_count)


class RuntimeModel(CostModel):
    """Seconds, as a reference runtime times a speed factor that is learned from the timed jobs.

    A timed run has the factor of its latest job. Any other has the geometric mean over all jobs.

    Args:
        reference_seconds: (row_count, fidelity_count) from scratch. The last row serves all later runs.
    """

    def __init__(self, reference_seconds: Array) -> None:
        self._reference_seconds = reference_seconds
        self._log_factors: list[float] = []
        self._log_factors_by_run: dict[int, float] = {}

    @abstractmethod
    def _estimate_log_stds(self, is_timed: Array) -> Array:
        """Return the (run_count,) standard deviations of the error in log seconds."""

    def validate_cost(self, cost: float | None) -> None:
        """Raise InputError unless `cost` is None or a number of seconds."""
        if cost is not None:
            validate_minimum(0.0, cost=cost)

    def record_job(self, run_index: int, start_count: int, fidelity_index: int, seconds: float) -> None:
        """Learn from a job that trained a run from its first `start_count` fidelities to `fidelity_index`."""
        totals = np.append(0, self._reference_seconds.take(run_index, axis=0, mode="clip"))
        log_factor = np.log(max(seconds, MIN_SECONDS) / (totals[fidelity_index + 1] - totals[start_count]))
        self._log_factors.append(log_factor)
        self._log_factors_by_run[run_index] = log_factor

    def _estimate_totals(self, run_count: int) -> tuple[Array, Array]:
        run_indices, timed_indices = np.arange(run_count), list(self._log_factors_by_run)
        log_factors = np.full(run_count, np.mean(self._log_factors or 0))
        log_factors[timed_indices] = list(self._log_factors_by_run.values())
        log_stds = self._estimate_log_stds(np.isin(run_indices, timed_indices))
        totals = self._reference_seconds.take(run_indices, axis=0, mode="clip") * np.exp(log_factors)[:, None]
        return totals, np.exp(MARGIN_STD_COUNT * log_stds).clip(MIN_MARGIN)


class LinearRuntimeModel(RuntimeModel):
    """Seconds with no history: proportional to the (fidelity_count,) `fractions` of a full training."""

    def __init__(self, fractions: Array, budget: float) -> None:
        super().__init__(fractions[None] * max(budget, MIN_SECONDS) / PRIOR_TRAINING_COUNT)

    def validate_cost(self, cost: float | None) -> None:
        """Raise InputError unless `cost` is a number of seconds."""
        if cost is None:
            raise InputError(
                t"{Parameter('cost')} must be the seconds that the job took: the race has no history of "
                t"runtimes to estimate them from."
            )
        super().validate_cost(cost)

    def _estimate_log_stds(self, is_timed: Array) -> Array:
        log_factors = list(self._log_factors_by_run.values()) or [0.0]
        # The prior counts as one observation, in place of the degree of freedom that the mean takes.
        variance = np.var(log_factors) + PRIOR_LOG_STD**2 / len(log_factors)
        return np.where(is_timed, 0, np.sqrt(variance))


class HistoryRuntimeModel(RuntimeModel):
    """Seconds from the runtimes of `history`, for the candidates and fidelities of `curves`."""

    def __init__(self, history: MetaDataset, curves: MetaDataset) -> None:
        assert history.run_seconds is not None
        seconds = np.where(np.isfinite(history.run_seconds), history.run_seconds, np.nan)
        log_seconds = np.log(seconds.clip(MIN_SECONDS))
        dataset_indices, algorithm_indices = history.listed.nonzero()
        dataset_effects = compute_nanmean(_average_groups(log_seconds, dataset_indices, history.shape[0]), 1)
        log_seconds = log_seconds - dataset_effects[dataset_indices, None]
        # One more group than algorithms: the last is empty, and stands for those that the history lacks.
        group_count = len(history.algorithms) + 1
        groups = np.append(pd.Index(history.algorithms).get_indexer(pd.Index(curves.algorithms)), -1)
        algorithm_means = _average_groups(log_seconds, algorithm_indices, group_count)
        overall_mean = compute_nanmean(log_seconds, 0)

        def compute_log_stds(errors: Array) -> Array:
            squared_errors = compute_nanmean(errors**2, 1)
            overall_variance = float(compute_nanmean(squared_errors, 0, 0))
            variances = _average_groups(squared_errors[:, None], algorithm_indices, group_count)[groups, 0]
            excess_variances = np.nan_to_num(variances - overall_variance)
            return np.sqrt(overall_variance + CANDIDATE_VARIANCE_WEIGHT * excess_variances)

        is_repeated = history.listed.sum(0)[algorithm_indices, None] > 1
        errors = log_seconds - np.where(is_repeated, algorithm_means[algorithm_indices], overall_mean)
        early_errors = compute_nanmean(errors[:, : max(errors.shape[1] // 2, 1)], 1, keepdims=True)
        self._untimed_log_stds = compute_log_stds(errors)
        self._timed_log_stds = compute_log_stds(errors - early_errors)

        fractions, is_measured = history.fidelities / history.fidelities[-1], ~np.isnan(overall_mean)
        default_curve = np.interp(fractions, fractions[is_measured], overall_mean[is_measured])
        log_curves = np.where(np.isnan(algorithm_means[groups]), default_curve, algorithm_means[groups])
        runtime_curves = np.exp(np.maximum.accumulate(log_curves, axis=1))
        reference_seconds = np.array([np.interp(curves.shares, fractions, curve) for curve in runtime_curves])
        # The reference is the history's fastest dataset, so that a first job fits into a small budget.
        ramp = np.exp(np.nanmin(dataset_effects)) * (1 + COST_RAMP * curves.shares)
        super().__init__(reference_seconds * ramp)

    def _estimate_log_stds(self, is_timed: Array) -> Array:
        run_indices = np.arange(len(is_timed))
        return np.where(
            is_timed,
            self._timed_log_stds.take(run_indices, mode="clip"),
            self._untimed_log_stds.take(run_indices, mode="clip"),
        )


def create_cost_model(
    unit: str, budget: float, curves: MetaDataset, history: MetaDataset | None
) -> CostModel:
    """Return the cost model for a race on `curves`, whose `budget` is in `unit`."""
    if unit == "trainings":
        return FidelityCostModel(curves.shares)
    if history is None or history.run_seconds is None or not np.isfinite(history.run_seconds).any():
        return LinearRuntimeModel(curves.shares, budget)
    return HistoryRuntimeModel(history, curves)


def _average_groups(values: Array, group_indices: Array, group_count: int) -> Array:
    """Return the (group_count, column_count) means of the rows of `values` by group, ignoring NaN."""
    return pd.DataFrame(values).groupby(group_indices).mean().reindex(range(group_count)).to_numpy()
