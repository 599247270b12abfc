"""The network: LSTMs read each run along its steps, and attention compares the runs at each step.

Shapes are in B searches, R runs, M context runs, T tokens, K hyperparameters and W units of width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from imfas_core.forecasting.zero.inputs import SCORE_DIVISOR, Feature, Inputs

WIDTH = 48
BLOCK_COUNT = 2
HEAD_COUNT = 4
SIGNAL_COUNT = 8  # projections of the runs' states, against which a hyperparameter's relevance is measured
COMPONENT_COUNT = 3
MAX_CONTEXT_RUNS = 64  # every run attends to the first so many, so that the cost is linear in the runs
CHUNK_RUN_COUNT = 512  # encoded at once beside the context runs, so that activations fit in the CPU cache
MAX_HYPERPARAMETER_DISTANCE = 0.7  # which two different categories have
INITIAL_LOG_STDS = (-1.6, -0.9, -0.1)
READOUT_SIZES = [COMPONENT_COUNT, COMPONENT_COUNT, COMPONENT_COUNT, 1, 1, 1]
QUANTILE_HEAD_WIDTH = 64


class Outputs(NamedTuple):
    """The fields of a `Forecast`, with `quantiles` on the scale of `UtilityScale.transform`."""

    component_weights: Tensor  # (B, R, COMPONENT_COUNT)
    component_means: Tensor  # (B, R, COMPONENT_COUNT)
    component_stds: Tensor  # (B, R, COMPONENT_COUNT)
    quantiles: Tensor  # (B, R, 3)
    hidden_states: Tensor  # (B, R, W)
    correlation: Tensor  # (B,)


def build_mlp(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    """Return a perceptron with one hidden layer."""
    return nn.Sequential(nn.Linear(input_size, hidden_size), nn.SiLU(), nn.Linear(hidden_size, output_size))


def _select_tokens(values: Tensor, token_index: Tensor) -> Tensor:
    """(B, R, T, C) and (B, R) -> (B, R, C)."""
    return values.gather(2, token_index[..., None, None].expand(-1, -1, 1, values.shape[3])).squeeze(2)


class HyperparameterDistances:
    """The distances between runs in each hyperparameter.

    Attributes:
        values: (B, K, R, M).
        similarity: (B, K, M * M) minus the double-centered distances among the context runs, standardized.
        statistics: (B, K, 2) each hyperparameter's mean distance, and the log of the number that vary.
        is_varying: (B, K, 1).
    """

    def __init__(self, hyperparameters: Tensor) -> None:
        columns = hyperparameters.mT.contiguous()
        differences = columns[..., None] - columns[:, :, None, :MAX_CONTEXT_RUNS]
        self.values = differences.abs().clamp(max=MAX_HYPERPARAMETER_DISTANCE)
        context = self.values[:, :, :MAX_CONTEXT_RUNS]
        row_means = context.mean(3, keepdim=True)
        mean = row_means.mean(2, keepdim=True)
        # A run's agreement with itself is no evidence, so the diagonal is left out.
        off_diagonal = 1 - torch.eye(context.shape[2], device=context.device)
        similarity = ((row_means + row_means.mT - mean - context) * off_diagonal).flatten(2)
        self.similarity = similarity / (similarity.square().mean(2, keepdim=True).sqrt() + 1e-3)
        self.is_varying = mean[..., 0] > 0
        log_count = self.is_varying.sum(1, keepdim=True).clamp(min=1).log().expand_as(self.is_varying)
        self.statistics = torch.cat([3 * mean[..., 0], log_count], -1)


class AttentionBias(nn.Module):
    """Weights each hyperparameter by how similar the states of runs are that agree in it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.signals = nn.Linear(width, SIGNAL_COUNT)
        self.relevance = build_mlp(2 * SIGNAL_COUNT + 2, 32, HEAD_COUNT)

    def forward(self, states: Tensor, distances: HyperparameterDistances) -> Tensor:
        """Map the runs' states (B, R, W) to a bias of the attention logits (B, HEAD_COUNT, R, M)."""
        signals = self.signals(states[:, :MAX_CONTEXT_RUNS])
        signals = functional.normalize(signals - signals.mean(1, keepdim=True), dim=1, eps=1e-3)
        products = (signals[:, :, None] * signals[:, None]).flatten(1, 2)
        agreement = (distances.similarity @ products / 2).asinh()
        evidence = [agreement, agreement - agreement.amax(1, keepdim=True), distances.statistics]
        weights = functional.softplus(self.relevance(torch.cat(evidence, -1)) - 1) * distances.is_varying
        return (-6 * weights.mT).bmm(distances.values.flatten(2)).unflatten(2, distances.values.shape[2:])


class RunAttention(nn.Module):
    """Attention from every run to the context runs at the same token, followed by a perceptron."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.projection, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.bias = AttentionBias(width)
        self.mlp = build_mlp(width, 2 * width, width)

    def forward(self, states: Tensor, output_index: Tensor, distances: HyperparameterDistances) -> Tensor:
        """Map states (B, R, T, W) to new states."""
        normalized = self.attention_norm(states)
        bias = self.bias(_select_tokens(normalized, output_index), distances).flatten(0, 1)[:, None]
        projected = self.projection(normalized).unflatten(-1, (3, HEAD_COUNT, -1))
        # Each is (B * HEAD_COUNT, T, R, head width), since the fused kernel needs exactly four axes.
        queries, keys, values = projected.permute(3, 0, 4, 2, 1, 5).flatten(1, 2)
        keys, values = keys[:, :, :MAX_CONTEXT_RUNS], values[:, :, :MAX_CONTEXT_RUNS]
        attended = functional.scaled_dot_product_attention(queries, keys, values, bias)
        attended = attended.unflatten(0, (-1, HEAD_COUNT)).permute(0, 3, 2, 1, 4).flatten(3)
        states = states + self.output(attended)
        return states + self.mlp(self.mlp_norm(states))


class Block(nn.Module):
    """An LSTM along each run's tokens, and then attention across the runs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.lstm: nn.Module = nn.LSTM(width, width, batch_first=True)
        self.attention = RunAttention(width)

    def forward(
        self, states: Tensor, output_index: Tensor, distances: HyperparameterDistances, *, is_last: bool
    ) -> tuple[Tensor, Tensor]:
        """Map states (B, R, T, W) to new states, and to the LSTM's hidden states of the same shape.

        The last block returns only each run's token at `output_index`, with shape (B, R, W).
        """
        hidden_states = self.lstm(self.norm(states).flatten(0, 1))[0].view_as(states)
        states = states + hidden_states
        if not is_last:
            return self.attention(states, output_index, distances), hidden_states
        read_tokens, read_index = output_index.unique(return_inverse=True)
        states = self.attention(states.index_select(2, read_tokens), read_index, distances)
        return _select_tokens(states, read_index), _select_tokens(hidden_states, output_index)


class Network(nn.Module):
    """Forecasts the runs of a search from their tokens."""

    def __init__(self, width: int = WIDTH, block_count: int = BLOCK_COUNT) -> None:
        super().__init__()
        self.embedding = build_mlp(len(Feature), 2 * width, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(block_count))
        # Runs are read at different tokens. This layer puts them on one scale.
        self.final_attention = RunAttention(width)
        self.norm = nn.LayerNorm(width)
        self.readout = nn.Linear(width, sum(READOUT_SIZES))
        # It also reads the token, since the size of a gain depends on inputs that say nothing about ranks.
        self.quantile_head = build_mlp(width + len(Feature), QUANTILE_HEAD_WIDTH, 4)
        with torch.no_grad():  # training starts from the latest ranks and scores
            for layer in (self.readout, self.quantile_head[-1]):
                for parameter in layer.parameters():
                    parameter.mul_(0.05)

    def forward(self, inputs: Inputs) -> Outputs:
        """Return each run's forecast, as distributions around its latest rank and score."""
        states, hidden_states = self._encode_in_chunks(inputs)
        token = _select_tokens(inputs.tokens, inputs.output_index)
        logits, log_stds, offsets, shift, log_scale, correlation = self.readout(states).split(
            READOUT_SIZES, -1
        )
        stds = 0.005 + (log_stds + states.new_tensor(INITIAL_LOG_STDS)).clamp(max=2).exp()
        centers = token[..., Feature.RANK, None] + shift * log_scale.clamp(max=2).exp()
        is_finished = inputs.observed_final.isfinite()[..., None]
        finished_means = _order_finished(centers, inputs.observed_final)
        return Outputs(
            component_weights=logits.softmax(-1),
            component_means=torch.where(is_finished, finished_means, centers + offsets * stds),
            component_stds=torch.where(is_finished, 1e-3, stds),
            quantiles=self._compute_quantiles(states, token),
            hidden_states=hidden_states,
            correlation=correlation.mean((1, 2)).sigmoid(),
        )

    def _encode_in_chunks(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return `_encode(inputs)`. A run depends only on the context runs, so each chunk includes those."""
        run_count = inputs.tokens.shape[1]
        if run_count <= MAX_CONTEXT_RUNS + CHUNK_RUN_COUNT:
            return self._encode(inputs)
        context_indices = torch.arange(MAX_CONTEXT_RUNS)
        encoded = inputs.tokens.new_empty(2, *inputs.output_index.shape, self.readout.in_features)
        for chunk_indices in torch.arange(MAX_CONTEXT_RUNS, run_count).split(CHUNK_RUN_COUNT):
            run_indices = torch.cat([context_indices, chunk_indices])
            chunk = Inputs(*(tensor[:, run_indices] for tensor in inputs))
            encoded[:, :, run_indices] = torch.stack(self._encode(chunk))
        return encoded[0], encoded[1]

    def _encode(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return each run's final state, and its latest state in the last LSTM. Both are (B, R, W)."""
        distances = HyperparameterDistances(inputs.hyperparameters)
        states = self.embedding(inputs.tokens)
        for block in self.blocks:
            states, hidden_states = block(
                states, inputs.output_index, distances, is_last=block is self.blocks[-1]
            )
        states = self.final_attention(states[:, :, None], torch.zeros_like(inputs.output_index), distances)
        return self.norm(states[:, :, 0]), hidden_states

    def _compute_quantiles(self, states: Tensor, token: Tensor) -> Tensor:
        """Map states (B, R, W) and the latest tokens to the quantiles of the final scores (B, R, 3)."""
        log_widths, gain, shrinkage = self.quantile_head(torch.cat([states, token], -1)).split([2, 1, 1], -1)
        lower_width, upper_width = ((log_widths - 1).clamp(max=3).exp() + 1e-3).split(1, -1)
        latest_score = SCORE_DIVISOR * token[..., Feature.LATEST_SCORE, None]
        median = (1 - shrinkage) * latest_score + gain * (lower_width + upper_width)
        return torch.cat([median - lower_width, median, median + upper_width], -1)


def _order_finished(centers: Tensor, observed_final: Tensor) -> Tensor:
    """Permute the finished runs' `centers` (B, R, 1) into the order of their utilities. Ties stay ties."""
    rank = torch.searchsorted(observed_final.sort(1).values, observed_final)
    sorted_centers = centers[..., 0].masked_fill(observed_final.isinf(), 1e3).sort(1).values
    return (sorted_centers.gather(1, rank) + 1e-4 * rank)[..., None]
