"""What a ranker and the baselines predict after each prefix of the curves. Each is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeGuard

import numpy as np
import pandas as pd

from imfas_core.forecasting.forecaster import Forecaster
from imfas_core.metadataset import MetaDataset
from imfas_core.ranker import Ranker, RecurrentRanker, Unrolled
from imfas_core.utils.curves import Array
from imfas_core.utils.ranks import compute_hard_ranks

RANKING_COLUMNS = ("rank", "p_best", "rank_low", "rank_high", "forecast", "forecast_low", "forecast_high")


@dataclass(frozen=True)
class Prediction:
    """The predictions after one prefix. Runs are in the order of `MetaDataset.run_scores`.

    Attributes:
        columns: Those of `RANKING_COLUMNS` that the ranker gives, each of shape (run_count,).
        run_states: (run_count, width) the hidden state of each run, or None if the ranker has none.
        baseline_values: (baseline_count, run_count) predicted values, where higher is better.
        costs: (1 + baseline_count, dataset_count) in full trainings. The ranker's come first.
    """

    columns: dict[str, Array]
    run_states: Array | None
    baseline_values: Array
    costs: Array


class Replay:
    """The predictions for one batch of datasets, computed on demand.

    Attributes:
        curves: The curves as given.
        aligned: The curves as the ranker reads them.
    """

    def __init__(self, ranker: Ranker, baselines: Sequence[Ranker], curves: MetaDataset) -> None:
        self.curves = curves
        self.aligned = ranker.align(curves)
        self._ranker = ranker
        self._baselines = baselines
        self._predictions: dict[int | None, Prediction] = {}

    @cached_property
    def unrolled(self) -> Unrolled | None:
        """The pass over all prefixes, for a ranker with one hidden state per dataset. Otherwise None."""
        return self._ranker.unroll(self.aligned) if has_dataset_state(self._ranker) else None

    def get_prediction(self, prefix: int | None) -> Prediction:
        """Return the predictions after `prefix` fidelities. None takes the curves with their run states."""
        if prefix not in self._predictions:
            self._predictions[prefix] = self._predict(prefix)
        return self._predictions[prefix]

    def _predict(self, prefix: int | None) -> Prediction:
        curves = self.aligned if prefix is None else self.aligned.truncate(prefix)
        run_states = None
        if isinstance(self._ranker, Forecaster):
            columns, run_states = _forecast_runs(self._ranker, curves)
        elif self.unrolled is not None and prefix is not None:
            dense_columns = {"rank": self.unrolled.ranks} | self.unrolled.columns
            columns = {name: column[:, prefix][curves.listed] for name, column in dense_columns.items()}
        else:
            columns = _rank_runs(self._ranker, curves)
        return Prediction(
            columns={name: columns[name] for name in RANKING_COLUMNS if name in columns},
            run_states=run_states,
            baseline_values=np.array([_predict_values(baseline, curves) for baseline in self._baselines]),
            costs=np.array([ranker.cost(curves) for ranker in (self._ranker, *self._baselines)]),
        )


def has_dataset_state(ranker: Ranker) -> TypeGuard[RecurrentRanker]:
    """Return whether `ranker` has one hidden state per dataset. A forecaster's states are per run."""
    return isinstance(ranker, RecurrentRanker) and not isinstance(ranker, Forecaster) and ranker.fitted


def _rank_runs(ranker: Ranker, curves: MetaDataset) -> dict[str, Array]:
    """Return the columns of the ranking of aligned `curves`, in the order of their runs."""
    ranking = ranker.rank_aligned(curves)
    dataset_indices = pd.Index(curves.datasets).get_indexer(pd.Index(ranking["dataset"]))
    algorithm_indices = pd.Index(curves.algorithms).get_indexer(pd.Index(ranking["algorithm"]))
    order = np.lexsort((algorithm_indices, dataset_indices))
    return {name: ranking[name].to_numpy()[order] for name in RANKING_COLUMNS if name in ranking}


def _forecast_runs(forecaster: Forecaster, curves: MetaDataset) -> tuple[dict[str, Array], Array | None]:
    """Return the columns of the ranking and the runs' hidden states, from one forecast per dataset."""
    outcomes = forecaster.forecast_outcomes(curves)
    states = [state for outcome in outcomes if (state := outcome.forecast.hidden_states) is not None]
    run_states = np.concatenate(states) if len(states) == len(outcomes) else None
    tables = [outcome.to_columns(curves.direction) for outcome in outcomes]
    for table in tables:
        table["rank"] = compute_hard_ranks(table.pop("value"))
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}, run_states


def _predict_values(baseline: Ranker, curves: MetaDataset) -> Array:
    """Return the baseline's (run_count,) values for the runs of `curves`."""
    values = baseline.predict(curves)
    if tuple(values.columns) != curves.algorithms:  # A fitted baseline aligns to its history's algorithms.
        values = values.reindex(columns=curves.algorithms)
    return values.to_numpy()[curves.listed]
