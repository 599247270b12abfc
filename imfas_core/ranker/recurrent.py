"""Rankers with a hidden state that can be followed from fidelity to fidelity."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from imfas_core.metadataset import MetaDataset
from imfas_core.ranker.ranker import Ranker
from imfas_core.utils.curves import Array
from imfas_core.utils.ranks import compute_hard_ranks


@dataclass(frozen=True)
class Unrolled:
    """The outputs of a recurrent ranker at each prefix: after 0, 1, ..., fidelity_count - 1 fidelities.

    Attributes:
        curves: The aligned curves, which define the axes.
        hidden: (dataset_count, fidelity_count, hidden_size).
        ranks: (dataset_count, fidelity_count, algorithm_count). Only listed algorithms have a valid rank.
        columns: The further columns of the ranking, each with the shape of `ranks`.
    """

    curves: MetaDataset
    hidden: Array
    ranks: Array
    columns: dict[str, Array]


@dataclass(kw_only=True, eq=False)
class RecurrentRanker(Ranker):
    """A ranker with a hidden state that starts from the meta-features and is updated at each fidelity."""

    reads_meta_features: ClassVar = True

    @abstractmethod
    def _hidden(self, curves: MetaDataset) -> Array:
        """Return the (dataset_count, fidelity_count, hidden_size) state at each prefix of aligned curves."""

    def _predict_columns_by_prefix(self, curves: MetaDataset) -> dict[str, Array]:
        """Return `_predict_columns` at each prefix, each (dataset_count, fidelity_count, algorithm_count)."""
        by_prefix = [
            self._predict_columns(curves.truncate(prefix)) for prefix in range(len(curves.fidelities))
        ]
        return {name: np.stack([columns[name] for columns in by_prefix], axis=1) for name in by_prefix[0]}

    def hidden_states(self, curves: MetaDataset) -> Array:
        """Return each dataset's latent trajectory, of shape (dataset_count, fidelity_count, hidden_size)."""
        return self._hidden(self.align(curves, held_out=True))

    def unroll(self, curves: MetaDataset) -> Unrolled:
        """Return the hidden state and the ranking at every prefix. Index p matches `rank(curves, p)`."""
        curves = self.align(curves, held_out=True)
        columns = self._predict_columns_by_prefix(curves)
        ranks = compute_hard_ranks(columns.pop("value"), curves.listed[:, None])
        return Unrolled(curves, self._hidden(curves), ranks, columns)
