"""IMFAS, as Section 3 and Appendix A of the paper define it.

The paper's notation:
    D    a dataset's meta-features
    |A|  the number of algorithms in the portfolio
    f    the scores: f[k] holds those of all algorithms at one fidelity
    n    the number of fidelities. The last one, f_n, is the label and never an input
    g    the number of fidelities observed
    h    the LSTM's hidden state: h[i] follows i fidelities, and h[0] is the encoding of D
    r_g  the ground-truth ranks, those of f_n
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from imfas_core.loss import compute_pooled_loss, compute_spearman_loss
from imfas_core.metadataset import MetaDataset
from imfas_core.ranker import RecurrentRanker
from imfas_core.utils.curves import (
    Array,
    compute_nanmean,
    count_reached_fidelities,
    fill_forward,
    find_latest_index,
)
from imfas_core.utils.errors import Parameter, make_unknown_name_error, validate_minimum
from imfas_core.utils.progress import track_progress
from imfas_core.utils.torch_state import build_seeded, get_weights, load_weights, to_tensor, use_single_thread

LOSS_FUNCTIONS = {"spearman": compute_spearman_loss, "pooled": compute_pooled_loss}
MIN_LEARNING_RATE = 1e-12
MAX_ABSOLUTE_INPUT = 1e6  # larger scores are clipped, so that float32 sums cannot overflow


class Network(nn.Module):
    """The architecture of Table 2: an encoder MLP, a two-layer LSTM and a readout."""

    def __init__(
        self, meta_feature_count: int, algorithm_count: int, encoder_size: int = 300, hidden_size: int = 200
    ) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(meta_feature_count, encoder_size),
            nn.ReLU(),
            nn.Linear(encoder_size, hidden_size),
            nn.ReLU(),
        )
        self.lstm = nn.LSTM(algorithm_count, hidden_size, num_layers=2)
        self.readout = nn.Linear(hidden_size, algorithm_count)

    def forward(self, D: Tensor, f: Tensor) -> Tensor:  # noqa: N803 (the paper's symbol)
        """Map D (batch, meta_feature_count) and f (g, batch, |A|) to h (g + 1, batch, hidden_size)."""
        h_0 = self.encoder(D)[None]
        # The paper leaves open which states the encoding initializes. Here: the hidden state of each layer.
        initial_hidden = h_0.repeat(self.lstm.num_layers, 1, 1)
        h, _ = self.lstm(f, (initial_hidden, torch.zeros_like(initial_hidden)))
        return torch.cat([h_0, h])


@dataclass(kw_only=True, eq=False)
class Imfas(RecurrentRanker):
    """The paper's method. It trains on f_1, ..., f_{n-1} against the ranks of f_n.

    Attributes:
        epochs: The number of passes over the history.
        batch_size: The number of datasets per gradient step.
        learning_rate: Adam's learning rate.
        every_prefix: Whether the loss is applied after every fidelity. The paper applies it after the last.
        loss: "spearman" is the loss in the paper's text, and "pooled" that of the authors' released code.
    """

    epochs: int = 300
    batch_size: int = 10
    learning_rate: float = 0.0005
    every_prefix: bool = False
    loss: Literal["spearman", "pooled"] = "spearman"

    name: ClassVar = "imfas"
    ranks_new_algorithms: ClassVar = False

    def __post_init__(self) -> None:
        validate_minimum(1, epochs=self.epochs, batch_size=self.batch_size)
        validate_minimum(MIN_LEARNING_RATE, learning_rate=self.learning_rate)
        if self.loss not in LOSS_FUNCTIONS:
            raise make_unknown_name_error(Parameter("loss"), self.loss, LOSS_FUNCTIONS)

    # Meta-training

    def fit(self, history: MetaDataset) -> Self:
        """Train for `epochs` epochs on `history`, with a progress bar, and return the ranker."""
        for _ in track_progress(self.fit_by_epoch(history), self.name, total=self.epochs, unit="epoch"):
            pass
        return self

    def fit_by_epoch(self, history: MetaDataset) -> Iterator[int]:
        """Train on `history`, and yield 1, 2, ... after each epoch. The ranker can be used in between."""
        self._set_history(history)
        self.network = self._build_network()
        epoch_losses = np.full(self.epochs, np.nan)
        self.learned = get_weights(self.network) | {"loss": epoch_losses}

        D, f = self.inputs(self.history)  # noqa: N806
        final_utilities = self.history.final_utilities
        targets = to_tensor(final_utilities if self.loss == "pooled" else self._final_ranks)  # f_n or r_g
        labeled_indices = np.flatnonzero(np.isfinite(final_utilities).any(1))
        optimizer = torch.optim.Adam(self.network.parameters(), self.learning_rate, fused=True)
        rng = np.random.default_rng(self.seed)

        for epoch in range(self.epochs):
            loss_sum = 0.0
            with use_single_thread():
                for batch in torch.from_numpy(rng.permutation(labeled_indices)).split(self.batch_size):
                    loss = self._compute_loss(D[batch], f[:, batch], targets[batch])
                    loss.backward()
                    optimizer.step()
                    optimizer.zero_grad()  # before the next forward pass, which then reuses the memory
                    loss_sum += loss.item() * len(batch)
            epoch_losses[epoch] = loss_sum / len(labeled_indices)
            yield epoch + 1

    def _compute_loss(self, D: Tensor, f: Tensor, targets: Tensor) -> Tensor:  # noqa: N803
        """Return the loss of one batch. `targets` has shape (batch, |A|)."""
        h = self.network(D, f)
        values = self.network.readout(h if self.every_prefix else h[-1:])  # (prefix_count, batch, |A|)
        return LOSS_FUNCTIONS[self.loss](values.flatten(0, 1), targets.repeat(len(values), 1))

    @property
    def training_log(self) -> pd.DataFrame:
        """One row per finished `epoch`, with its mean training `loss`."""
        return pd.DataFrame({"epoch": np.arange(self.epochs) + 1, "loss": self.learned["loss"]}).dropna()

    # Meta-testing: the LSTM is unrolled only over the g fidelities observed

    @torch.no_grad()
    @use_single_thread()
    def _predict(self, curves: MetaDataset) -> Array:
        D, f = self.inputs(curves)  # noqa: N806
        g = count_reached_fidelities(curves.scores[..., :-1])  # (dataset_count,)
        h = self.network(D, f[: max(g.max(), 1)])
        h_g = h[g, np.arange(len(g))]
        return self.network.readout(h_g).double().numpy()

    @torch.no_grad()
    @use_single_thread()
    def _hidden(self, curves: MetaDataset) -> Array:
        return self.network(*self.inputs(curves)).transpose(0, 1).numpy()

    @torch.no_grad()
    def _predict_columns_by_prefix(self, curves: MetaDataset) -> dict[str, Array]:
        """Predict at all prefixes with one forward pass. A prefix's g is its last fidelity with a score."""
        has_score = ~np.isnan(curves.scores[..., :-1]).all(1)
        g = np.pad(find_latest_index(has_score) + 1, [(0, 0), (1, 0)])  # (dataset_count, n)
        h_g = np.take_along_axis(self._hidden(curves), g[..., None], axis=1)
        return {"value": self.network.readout(torch.from_numpy(h_g)).double().numpy()}

    # The network and its inputs

    @cached_property
    def network(self) -> Network:
        """The network with the learned weights."""
        return load_weights(self._build_network(), self.learned)

    def _build_network(self) -> Network:
        meta_feature_count = self._scale_meta_features(self.history).shape[1]
        return build_seeded(self.seed, lambda: Network(meta_feature_count, len(self.history.algorithms)))

    def inputs(self, curves: MetaDataset) -> tuple[Tensor, Tensor]:
        """Return D (dataset_count, feature_count) and f (n - 1, dataset_count, |A|) of aligned curves."""
        f = _impute_scores(curves.utility[..., :-1])
        return to_tensor(self._scale_meta_features(curves)), to_tensor(f.transpose(2, 0, 1))


def _impute_scores(utility: Array) -> Array:
    """Return `utility`, of shape (dataset_count, |A|, g), as the full and finite grid that the paper assumes.

    A missing score becomes the algorithm's latest one, or else the mean of the other algorithms. A diverged
    score becomes the worst finite one at that fidelity.
    """
    f = fill_forward(utility)
    worst_scores = np.min(f, axis=1, where=np.isfinite(f), initial=np.inf, keepdims=True)
    worst_scores = np.where(np.isfinite(worst_scores), worst_scores, 0)
    f = np.where(np.isneginf(f), worst_scores, f).clip(-MAX_ABSOLUTE_INPUT, MAX_ABSOLUTE_INPUT)
    return np.where(np.isnan(f), compute_nanmean(f, 1, empty=0, keepdims=True), f)
