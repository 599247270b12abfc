"""Successive halving, altered to rank every algorithm as in Section 4 of the paper.

"The level of termination (fidelity) generates a tied ordinal ranking, where each level's ties are broken by
considering the observed performances at that level." A level's fidelity is called a rung.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from imfas_core.metadataset import MetaDataset
from imfas_core.ranker import Ranker
from imfas_core.utils.curves import Array, count_reached_fidelities, fill_forward
from imfas_core.utils.errors import validate_minimum
from imfas_core.utils.ranks import compute_ordinal_ranks, compute_unit_ranks

MIN_FACTOR = 1.1  # the number of levels grows without bound as the factor approaches 1
LEVEL_TOLERANCE = 1e-3  # keeps the top level if rounding puts its rung just past the last fidelity


def select_rung_indices(fidelities: Array, factor: float) -> Array:
    """Return the indices of the fidelities nearest to 1, `factor`, `factor`², ... times the first above 0."""
    validate_minimum(MIN_FACTOR, factor=factor)
    if fidelities[-1] == 0:  # only epoch 0 has been logged
        return np.array([0])
    min_fidelity = fidelities[fidelities > 0][0]
    level_count = int(np.log(fidelities[-1] / min_fidelity) / np.log(factor) + LEVEL_TOLERANCE) + 1
    ideal_rungs = min_fidelity * float(factor) ** np.arange(level_count)
    return np.unique(np.abs(fidelities - ideal_rungs[:, None]).argmin(1))


class Bracket(NamedTuple):
    """The outcome of successive halving on each dataset.

    Attributes:
        evaluated_mask: (dataset_count, algorithm_count, fidelity_count) mask of the scores that were read.
        values: (dataset_count, algorithm_count) level of termination plus the unit rank at that level.
    """

    evaluated_mask: Array
    values: Array


@dataclass(kw_only=True, eq=False)
class SuccessiveHalving(Ranker):
    """The paper's baseline. It ranks by the level of termination, and then by the score at that level.

    Only the rungs that the curves reach are used. A missing score becomes the algorithm's latest one, or else
    counts as the worst. Among algorithms that tie at the cut, those first on the axis are promoted.

    Attributes:
        factor: The ratio between successive rungs. The best 1 / `factor` of each level is promoted.
    """

    factor: float = 2

    name: ClassVar = "successive_halving"
    learns: ClassVar = False
    needs_history_axes: ClassVar = False

    def __post_init__(self) -> None:
        validate_minimum(MIN_FACTOR, factor=self.factor)

    def _run_bracket(self, curves: MetaDataset) -> Bracket:
        f = fill_forward(curves.utility)  # (dataset_count, |A|, n)
        g = count_reached_fidelities(curves.scores)  # (dataset_count,)
        active_mask = curves.listed.copy()
        evaluated_mask = np.zeros(f.shape, bool)
        values = np.zeros(active_mask.shape)
        for level, rung_index in enumerate(select_rung_indices(curves.fidelities, self.factor)):
            active_mask &= (rung_index < g)[:, None]
            if not active_mask.any():
                break
            evaluated_mask[..., rung_index] = active_mask
            # Unit ranks are below 1, so they break ties within a level and never outweigh one.
            unit_ranks = np.nan_to_num(compute_unit_ranks(np.where(active_mask, f[..., rung_index], np.nan)))
            values = np.where(active_mask, level + unit_ranks, values)

            promoted_count = np.ceil(active_mask.sum(1, keepdims=True) / self.factor)
            active_mask &= compute_ordinal_ranks(np.where(active_mask, -unit_ranks, np.inf)) < promoted_count
        return Bracket(evaluated_mask, values)

    def _predict(self, curves: MetaDataset) -> Array:
        return self._run_bracket(curves).values

    def _get_trained_mask(self, curves: MetaDataset) -> Array:
        return self._run_bracket(curves).evaluated_mask[curves.listed]

    def bracket(self, curves: MetaDataset, prefix: int | None = None) -> pd.DataFrame:
        """Return one row per evaluation: `dataset`, `algorithm`, `fidelity`, `level` (from 0) and `score`."""
        curves = self.align(curves, prefix)
        evaluated_mask = self._run_bracket(curves).evaluated_mask
        dataset_indices, algorithm_indices, fidelity_indices = evaluated_mask.nonzero()
        return pd.DataFrame(
            {
                "dataset": pd.Index(curves.datasets)[dataset_indices],
                "algorithm": pd.Index(curves.algorithms)[algorithm_indices],
                "fidelity": curves.fidelities[fidelity_indices],
                "level": evaluated_mask.cumsum(-1)[evaluated_mask] - 1,
                "score": fill_forward(curves.scores)[evaluated_mask],
            }
        )
