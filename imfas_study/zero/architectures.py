"""Two character-level language models, whose parameters have the run as their first axis."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

VOCABULARY_SIZE = 96  # printable ASCII, and one token for all other characters
CONTEXT_LENGTH = 24  # a sequence has one more token
TRANSFORMER_WIDTH = 32
HEAD_COUNT = 2
NGRAM_LENGTH = 4  # three characters, and the one that they predict
NGRAM_EMBEDDING_SIZE = 16
NGRAM_WIDTH = 96

type Parameters = dict[str, Tensor]


class Architecture(NamedTuple):
    """A model.

    Attributes:
        shapes: Of one run's parameters, by name.
        initial_std: Of all parameters.
        validation_count: The number of sequences that are held out.
        compute_losses: Maps parameters and sequences to each run's cross-entropy, with shape (run_count,).
    """

    shapes: dict[str, tuple[int, int]]
    initial_std: float
    validation_count: int
    compute_losses: Callable[[Parameters, Tensor], Tensor]


def _normalize(states: Tensor) -> Tensor:
    return functional.rms_norm(states, [states.shape[-1]])


def _compute_cross_entropy(logits: Tensor, tokens: Tensor) -> Tensor:
    return -logits.log_softmax(-1).take_along_dim(tokens.reshape(1, -1, 1), 2).mean((1, 2))


def _compute_transformer_losses(parameters: Parameters, sequences: Tensor) -> Tensor:
    def project(states: Tensor, name: str) -> Tensor:
        return _normalize(states) @ parameters[name]

    states = (parameters["embedding"][:, sequences[:, :-1]] + parameters["position"][:, None]).flatten(1, 2)
    heads = project(states, "attention").view(
        -1, CONTEXT_LENGTH, 3, HEAD_COUNT, TRANSFORMER_WIDTH // HEAD_COUNT
    )
    queries, keys, values = heads.permute(2, 0, 3, 1, 4)
    attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
    states = states + attended.transpose(1, 2).reshape(states.shape) @ parameters["attention_output"]
    states = states + functional.gelu(project(states, "hidden")) @ parameters["hidden_output"]
    return _compute_cross_entropy(project(states, "logits"), sequences[:, 1:])


def _compute_ngram_losses(parameters: Parameters, sequences: Tensor) -> Tensor:
    ngrams = sequences.unfold(1, NGRAM_LENGTH, NGRAM_LENGTH - 1).flatten(0, 1)
    states = _normalize(parameters["embedding"][:, ngrams[:, :-1]].flatten(2))
    states = functional.gelu(_normalize(states @ parameters["hidden"]))
    return _compute_cross_entropy(states @ parameters["logits"], ngrams[:, -1])


ARCHITECTURES = {
    # One layer. A high rate does lasting damage, and few curves cross.
    "transformer": Architecture(
        shapes={
            "embedding": (VOCABULARY_SIZE, TRANSFORMER_WIDTH),
            "position": (CONTEXT_LENGTH, TRANSFORMER_WIDTH),
            "attention": (TRANSFORMER_WIDTH, 3 * TRANSFORMER_WIDTH),
            "attention_output": (TRANSFORMER_WIDTH, TRANSFORMER_WIDTH),
            "hidden": (TRANSFORMER_WIDTH, 4 * TRANSFORMER_WIDTH),
            "hidden_output": (4 * TRANSFORMER_WIDTH, TRANSFORMER_WIDTH),
            "logits": (TRANSFORMER_WIDTH, VOCABULARY_SIZE),
        },
        initial_std=0.05,
        validation_count=128,
        compute_losses=_compute_transformer_losses,
    ),
    # A perceptron on the last few characters. High rates trail until the decay, and then catch up.
    "n-gram": Architecture(
        shapes={
            "embedding": (VOCABULARY_SIZE, NGRAM_EMBEDDING_SIZE),
            "hidden": ((NGRAM_LENGTH - 1) * NGRAM_EMBEDDING_SIZE, NGRAM_WIDTH),
            "logits": (NGRAM_WIDTH, VOCABULARY_SIZE),
        },
        initial_std=0.1,
        validation_count=512,
        compute_losses=_compute_ngram_losses,
    ),
}
