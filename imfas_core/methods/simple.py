"""Baselines that need no model."""

import hashlib
from typing import ClassVar

import numpy as np

from imfas_core.metadataset import MetaDataset
from imfas_core.ranker import Ranker
from imfas_core.utils.curves import Array, fill_forward


class LastValue(Ranker):
    """Ranks by the latest score. An algorithm that has not started ranks below all but diverged ones."""

    name: ClassVar = "last_value"
    learns: ClassVar = False
    needs_history_axes: ClassVar = False

    def _predict(self, curves: MetaDataset) -> Array:
        return curves.to_dense(fill_forward(curves.run_utility)[:, -1])


class AverageRank(Ranker):
    """Ranks by the mean final rank in the history, on every dataset. A new algorithm gets the middle rank."""

    name: ClassVar = "average_rank"
    reads_curves: ClassVar = False
    needs_history_axes: ClassVar = False

    def _predict(self, curves: MetaDataset) -> Array:
        history_indices = self._aligner.find_algorithm_indices(curves)
        average_ranks = np.where(history_indices >= 0, self._average_rank[history_indices], 0.5)
        return np.tile(average_ranks, (len(curves.datasets), 1))


class Random(Ranker):
    """Ranks by a random permutation that depends only on the seed and the dataset's label."""

    name: ClassVar = "random"
    learns: ClassVar = False
    reads_curves: ClassVar = False
    needs_history_axes: ClassVar = False

    def _predict(self, curves: MetaDataset) -> Array:
        values = np.full(curves.listed.shape, np.nan)
        for row, candidate_mask, dataset in zip(values, curves.listed, curves.datasets, strict=True):
            rng = np.random.default_rng([self.seed, *hashlib.sha256(dataset.encode()).digest()])
            row[candidate_mask] = rng.random(candidate_mask.sum())
        return values
