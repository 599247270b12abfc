"""The complete curves of generated searches."""

from typing import NamedTuple, Self

import numpy as np

from imfas_core.utils.curves import Array

HYPERPARAMETER_COUNT = 10


class Corpus(NamedTuple):
    """Searches with the same numbers of runs and steps. The first axis of each array is the search."""

    utility: Array  # (search_count, run_count, step_count); -inf is diverged
    upper_bound: Array  # (search_count,) of the utility; infinity if there is none
    hyperparameters: Array  # (search_count, run_count, HYPERPARAMETER_COUNT), encoded; unused columns are 0
    base_learning_rates: Array  # (search_count, run_count)
    learning_rates: Array  # (search_count, run_count, step_count)

    @classmethod
    def concatenate(cls, corpora: list[Self]) -> Self:
        """Join `corpora` along the searches."""
        return cls(*map(np.concatenate, zip(*corpora, strict=True)))


class TrainedCorpora(NamedTuple):
    """The really trained data: the results of `train_search` and of `train_sweep`."""

    searches: Corpus
    sweeps: Corpus
