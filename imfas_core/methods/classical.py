"""Learned baselines that the paper does not compare with."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import RidgeCV

from imfas_core.metadataset import MetaDataset
from imfas_core.ranker import Ranker
from imfas_core.utils.curves import Array, compute_nanmean, count_reached_fidelities, fill_forward
from imfas_core.utils.errors import validate_minimum
from imfas_core.utils.ranks import compute_unit_ranks

DISTANCE_DECIMALS = 9  # distances that differ only by floating-point error must tie
MIN_SUM_OF_SQUARES = 1e-9
RIDGE_PENALTIES = np.logspace(-1, 3, 13)
LATEST_RANK_WEIGHTS = (0, 0.25, 0.5, 0.75, 1)


class MetaFeaturesOnly(Ranker):
    """Classical algorithm selection: a random forest from meta-features to final ranks."""

    name: ClassVar = "meta_features_only"
    reads_meta_features: ClassVar = True
    reads_curves: ClassVar = False
    ranks_new_algorithms: ClassVar = False

    @cached_property
    def _forest(self) -> RandomForestRegressor:
        targets = np.where(np.isnan(self._final_ranks), self._average_rank, self._final_ranks)
        forest = RandomForestRegressor(min_samples_leaf=2, max_features=0.33, random_state=self.seed)
        return forest.fit(self._scale_meta_features(self.history), targets)

    def _predict(self, curves: MetaDataset) -> Array:
        return self._forest.predict(self._scale_meta_features(curves))


class _CurveRegressor(Ranker):
    """Predicts final ranks from the ranks at the observed fidelities, with one example per past dataset."""

    ranks_new_algorithms: ClassVar = False

    @abstractmethod
    def _predict_final_ranks(self, history_ranks: Array, query_ranks: Array) -> Array:
        """Return (query_count, algorithm_count) estimates of the final unit ranks.

        Args:
            history_ranks: (dataset_count, algorithm_count, prefix). Their targets are `self._final_ranks`.
            query_ranks: (query_count, algorithm_count, prefix).
        """

    def _compute_rank_curves(self, curves: MetaDataset) -> Array:
        """Return the unit ranks at each fidelity. An algorithm that has not started gets its average rank."""
        ranks = compute_unit_ranks(fill_forward(curves.utility), axis=1)
        return np.where(np.isnan(ranks), self._average_rank[:, None], ranks)

    @cached_property
    def _history_ranks(self) -> Array:
        return self._compute_rank_curves(self.history)

    def _predict(self, curves: MetaDataset) -> Array:
        query_ranks = self._compute_rank_curves(curves)
        prefixes = count_reached_fidelities(curves.scores)
        values = np.tile(self._average_rank, (len(query_ranks), 1))
        for prefix in set(prefixes) - {0}:
            query_mask = prefixes == prefix
            values[query_mask] = self._predict_final_ranks(
                self._history_ranks[..., :prefix], query_ranks[query_mask, :, :prefix]
            )
        return values


@dataclass(kw_only=True, eq=False)
class NearestCurves(_CurveRegressor):
    """The mean final ranks of the past datasets with the nearest partial curves, after Leite and Brazdil.

    Their adaptation of a retrieved curve is here a shift by a fraction of the difference in the latest rank.
    That fraction is fitted by leave-one-out least squares on the history.

    Attributes:
        neighbours: The number of past datasets to average.
    """

    neighbours: int = 5

    name: ClassVar = "nearest_curves"

    def __post_init__(self) -> None:
        validate_minimum(1, neighbours=self.neighbours)

    def _predict_final_ranks(self, history_ranks: Array, query_ranks: Array) -> Array:
        # A past dataset's nearest neighbor is itself, so skipping one leaves it out.
        estimates, offsets = self._average_neighbors(history_ranks, history_ranks, skip_count=1)
        residuals = self._final_ranks - estimates
        offset_weight = np.nansum(offsets * residuals) / max((offsets**2).sum(), MIN_SUM_OF_SQUARES)
        estimates, offsets = self._average_neighbors(history_ranks, query_ranks, skip_count=0)
        return estimates + np.clip(offset_weight, 0, 1) * offsets

    def _average_neighbors(
        self, history_ranks: Array, query_ranks: Array, skip_count: int
    ) -> tuple[Array, Array]:
        """Return the neighbors' mean final ranks, and each query's latest ranks minus the neighbors' mean."""
        history_vectors = history_ranks.reshape(len(history_ranks), -1)
        query_vectors = query_ranks.reshape(len(query_ranks), -1)
        # The query's own squared norm is omitted, as it does not affect the order.
        squared_distances = (history_vectors**2).sum(1) - 2 * query_vectors @ history_vectors.T
        order = squared_distances.round(DISTANCE_DECIMALS).argsort(kind="stable")
        neighbor_indices = order[:, skip_count : skip_count + self.neighbours]
        final_ranks = compute_nanmean(self._final_ranks[neighbor_indices], 1, empty=0.5)
        latest_ranks = compute_nanmean(history_ranks[neighbor_indices, :, -1], 1, empty=0.5)
        return final_ranks, query_ranks[..., -1] - latest_ranks


class Ridge(_CurveRegressor):
    """Ridge regression from all observed ranks to all final ranks.

    The prediction adds an unpenalized multiple of each algorithm's latest rank. Leave-one-out
    cross-validation selects that weight and the penalty.
    """

    name: ClassVar = "ridge"

    def _predict_final_ranks(self, history_ranks: Array, query_ranks: Array) -> Array:
        if len(history_ranks) < 2:
            return query_ranks[..., -1]
        latest_ranks = history_ranks[..., -1]
        targets = np.where(np.isnan(self._final_ranks), latest_ranks, self._final_ranks)
        inputs = history_ranks.reshape(len(history_ranks), -1)
        models = {
            weight: RidgeCV(RIDGE_PENALTIES).fit(inputs, targets - weight * latest_ranks)
            for weight in LATEST_RANK_WEIGHTS
        }
        best_weight = max(models, key=lambda weight: models[weight].best_score_)
        corrections = models[best_weight].predict(query_ranks.reshape(len(query_ranks), -1))
        return best_weight * query_ranks[..., -1] + corrections
