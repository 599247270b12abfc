"""The baselines of the benchmark: the same work, written in the most direct way."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import HalvingGridSearchCV
from torch import Tensor, nn

from imfas_core import MetaDataset, Ranker
from imfas_core.utils.curves import Array, count_reached_fidelities

BATCH_SIZE = 10


@dataclass(kw_only=True, eq=False)
class PlainImfas(Ranker):
    """The paper's recipe with a float64 LSTM, default Adam, and torchsort on both sides of the loss.

    The curves must have no missing scores.
    """

    epochs: int = 300

    name: ClassVar = "plain"

    def _fit(self) -> dict[str, Array]:
        from torchsort import soft_rank

        torch.manual_seed(self.seed)
        meta_features = torch.tensor(self._scale_meta_features(self.history))
        scores = torch.tensor(self.history.utility)
        self.encoder = nn.Sequential(
            nn.Linear(meta_features.shape[1], 300), nn.ReLU(), nn.Linear(300, 200), nn.ReLU()
        )
        self.lstm = nn.LSTM(scores.shape[1], 200, num_layers=2)
        self.readout = nn.Linear(200, scores.shape[1])
        modules = nn.ModuleList([self.encoder, self.lstm, self.readout]).double()
        optimizer = torch.optim.Adam(modules.parameters())
        for _ in range(self.epochs):
            for batch in torch.randperm(len(scores)).split(BATCH_SIZE):
                predicted_ranks = soft_rank(self._forward(meta_features[batch], scores[batch, :, :-1]))
                true_ranks = soft_rank(scores[batch, :, -1])
                centered = [ranks - ranks.mean(1, keepdim=True) for ranks in (predicted_ranks, true_ranks)]
                loss = 1 - torch.cosine_similarity(*centered).mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        return {}

    def _forward(self, meta_features: Tensor, scores: Tensor) -> Tensor:
        initial_hidden = self.encoder(meta_features).repeat(2, 1, 1)
        hidden, _ = self.lstm(scores.permute(2, 0, 1), (initial_hidden, torch.zeros_like(initial_hidden)))
        return self.readout(hidden[-1])

    @torch.no_grad()
    def _predict(self, curves: MetaDataset) -> Array:
        scores = curves.utility[..., : count_reached_fidelities(curves.scores).max()]
        return self._forward(torch.tensor(self._scale_meta_features(curves)), torch.tensor(scores)).numpy()


class LookupEstimator(BaseEstimator):
    """An estimator whose data is a table of scores, and whose score is one entry."""

    def __init__(self, algorithm: int = 0, fidelity: int = 1) -> None:
        self.algorithm, self.fidelity = algorithm, fidelity

    def fit(self, scores: Array, targets: None = None) -> Self:
        """Train nothing."""
        return self

    def score(self, scores: Array, targets: None = None) -> float:
        """Return the entry for this algorithm and fidelity."""
        return scores[self.algorithm, self.fidelity - 1]


def find_scikit_learn_best(scores: Array) -> int:
    """Return the algorithm that halving by a factor of 2 selects, given (algorithm_count, fidelity_count)."""
    algorithm_indices = np.arange(len(scores))
    search = HalvingGridSearchCV(
        LookupEstimator(),
        {"algorithm": algorithm_indices.tolist()},
        factor=2,
        resource="fidelity",
        min_resources=1,
        max_resources=scores.shape[1],
        cv=[(algorithm_indices, algorithm_indices)],
        refit=False,
        return_train_score=False,
    )
    return search.fit(scores).best_params_["algorithm"]
