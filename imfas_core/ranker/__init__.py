"""The interface that all methods share.

Modules:
    ranker.py     `Ranker`: fitting, ranking and saving
    recurrent.py  `RecurrentRanker`, which also exposes a hidden state
    alignment.py  how new curves are put on the axes of a history
"""

from imfas_core.ranker.ranker import CUSTOM_RANKERS, Ranker
from imfas_core.ranker.recurrent import RecurrentRanker, Unrolled

__all__ = ["CUSTOM_RANKERS", "Ranker", "RecurrentRanker", "Unrolled"]
