"""imfas_plus on a prior that is fast, and independent of the pretrained weights."""

from functools import cached_property

import numpy as np

from imfas_core import MetaDataset
from imfas_core.forecasting.plus.ranker import ImfasPlus
from imfas_study.plus.ablations import LatestRankPrior


class PlusWithStubPrior(ImfasPlus):
    @cached_property
    def zero(self):
        return LatestRankPrior()


def build_search(scores, name="new", label_prefix="run", **members):
    """Return one dataset with a row of `scores` per run."""
    return MetaDataset(
        scores=scores[None],
        datasets=(name,),
        algorithms=tuple(f"{label_prefix}{index:02}" for index in range(len(scores))),
        fidelities=np.arange(1.0, scores.shape[1] + 1),
        listed=np.ones((1, len(scores)), bool),
        **{"metric": "loss", "direction": "minimize"} | members,
    )
