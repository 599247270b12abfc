"""The interface of a ranker that forecasts, and the handling of run states that all forecasters share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from imfas_core.forecasting.bounds import infer_utility_bounds
from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.run_plans import apply_run_plans
from imfas_core.forecasting.run_progress import compute_run_progress, read_run_columns
from imfas_core.metadataset import Direction, MetaDataset
from imfas_core.ranker import Ranker
from imfas_core.utils.curves import Array
from imfas_core.utils.ranks import compute_hard_ranks

SCORE_COLUMNS = ("forecast", "forecast_low", "forecast_high")


def exclude_runs(forecast: Forecast, excluded_mask: Array) -> Forecast:
    """Return `forecast` under the condition that the runs in `excluded_mask` cannot end best."""
    if not excluded_mask.any():
        return forecast
    return replace(forecast, observed_final=np.where(excluded_mask, -np.inf, forecast.observed_final))


@dataclass(frozen=True)
class SearchOutcome:
    """How one search will end, given that some of its runs were aborted.

    Attributes:
        hypothetical: The forecast if every run were trained to its end. The curves of aborted runs are
            evidence for the others, so the forecaster reads them too.
        is_aborted: (run_count,) mask of the runs that were pruned or failed before their final score.
    """

    hypothetical: Forecast
    is_aborted: Array

    @cached_property
    def forecast(self) -> Forecast:
        """The forecast in which aborted runs cannot end best."""
        return exclude_runs(self.hypothetical, self.is_aborted)

    @cached_property
    def ranking_values(self) -> Array:
        """(run_count,): higher is better. Aborting a run leaves the order of all others unchanged."""
        percentiles = self.hypothetical.expected_percentile
        if not self.is_aborted.any():
            return percentiles
        return np.where(np.isneginf(self.forecast.observed_final), -1, percentiles)

    def to_columns(self, direction: Direction) -> dict[str, Array]:
        """Return the columns of the ranking, each with shape (run_count,)."""
        columns = self.forecast.to_columns(1 if direction == "maximize" else -1)
        ranks = compute_hard_ranks(self.ranking_values)
        return columns | {
            "value": self.ranking_values,
            "p_best": np.where(np.isneginf(self.forecast.observed_final), 0, columns["p_best"]),
            "rank_low": np.minimum(columns["rank_low"], ranks),
            "rank_high": np.maximum(columns["rank_high"], ranks),
            **{name: np.where(self.is_aborted, np.nan, columns[name]) for name in SCORE_COLUMNS},
        }


@dataclass(kw_only=True, eq=False)
class Forecaster(Ranker):
    """A ranker that gives a joint forecast of the final results, as advice, pruning and racing need.

    A subclass implements `_forecast`. This class applies what `MetaDataset.runs` states: each run's own
    planned length, and which runs have finished, were pruned or have failed. Without that table, every run
    is forecast as if it continued to the end of its dataset's plan.
    """

    needs_history_axes: ClassVar = False

    @abstractmethod
    def _forecast(self, curves: MetaDataset) -> list[Forecast]:
        """Return one forecast per dataset of the aligned `curves`, with a row per listed algorithm."""

    def forecasts(self, curves: MetaDataset, prefix: int | None = None) -> list[Forecast]:
        """Return one forecast per dataset.

        Args:
            curves: The learning curves so far.
            prefix: If given, only that many fidelities are read.

        Returns:
            Forecasts whose rows are the listed algorithms of `align(curves)`, in that order.
        """
        return [outcome.forecast for outcome in self.forecast_outcomes(self.align(curves, prefix))]

    def forecast_outcomes(self, curves: MetaDataset) -> list[SearchOutcome]:
        """Return one outcome per dataset of `curves`, which must come from `align`."""
        is_aborted = np.zeros(len(curves.run_scores), bool)
        if curves.runs is not None:
            progress = compute_run_progress(curves, read_run_columns(curves))
            curves = apply_run_plans(curves, progress, keep_grid=self.needs_history_axes)
            curves = replace(curves, runs=None)  # a forecaster that wraps another must not apply them twice
            is_aborted = progress.is_aborted & ~np.isfinite(curves.run_scores[:, -1])
        outcomes = []
        for forecast, utility, aborted_mask in zip(
            self._forecast(curves),
            curves.by_dataset(curves.run_utility),
            curves.by_dataset(is_aborted),
            strict=True,
        ):
            bounds = infer_utility_bounds(curves.metric, utility, curves.target)
            outcomes.append(SearchOutcome(replace(forecast, bounds=bounds), aborted_mask))
        return outcomes

    def _predict(self, curves: MetaDataset) -> Array:
        return curves.to_dense(
            np.concatenate([outcome.ranking_values for outcome in self.forecast_outcomes(curves)])
        )

    def _predict_columns(self, curves: MetaDataset) -> dict[str, Array]:
        tables = [outcome.to_columns(curves.direction) for outcome in self.forecast_outcomes(curves)]
        columns = {name: np.zeros(curves.listed.shape, column.dtype) for name, column in tables[0].items()}
        for name, column in columns.items():
            column[curves.listed] = np.concatenate([table[name] for table in tables])
        return columns
