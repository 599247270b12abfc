"""Really trained sweeps of an annealed learning rate: residual networks on a random teacher's data.

Whether a high rate catches up when it decays, or has done lasting damage, follows from the training itself.
"""

from enum import IntEnum

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from imfas_core.utils.torch_state import to_tensor, use_single_thread
from imfas_study.pretraining.batched_adamw import BatchedAdamW
from imfas_study.pretraining.corpus import Corpus
from imfas_study.pretraining.schedules import compute_schedule, sample_decays
from imfas_study.pretraining.trained import EPOCH_COUNT, RUN_COUNT, build_corpus, compute_utilities

WIDTH = 16
TEACHER_WIDTH = 48
VALIDATION_SIZE = 384


class Activation(IntEnum):
    """How a block combines its two projections. The gated ones are less stable at a high rate."""

    RELU = 0
    LINEAR_GATE = 1
    SOFTMAX_GATE = 2


def _sample_examples(rng: np.random.Generator, example_count: int) -> tuple[Tensor, Tensor]:
    """Return inputs and labels. The inputs' clusters follow Zipf's law, so rare ones are learned late."""
    input_size, class_count = rng.integers(8, 25), rng.integers(8, 25)
    cluster_count = int(2 ** rng.uniform(4, 8))
    frequencies = np.arange(1, cluster_count + 1) ** -rng.uniform(0.5, 1.3)
    cluster_indices = rng.choice(cluster_count, example_count, p=frequencies / frequencies.sum())
    inputs = rng.normal(size=(cluster_count, input_size))[cluster_indices]
    inputs += rng.uniform(0.1, 0.8) * rng.normal(size=inputs.shape)

    angles = inputs @ rng.normal(size=(input_size, TEACHER_WIDTH)) * rng.uniform(0.7, 2.5) / input_size**0.5
    logits = np.sin(angles + rng.uniform(0, 2 * np.pi, TEACHER_WIDTH))
    logits = logits @ rng.normal(size=(TEACHER_WIDTH, class_count))
    logits *= rng.uniform(2, 6) / logits.std()
    return to_tensor(inputs), torch.from_numpy((logits + rng.gumbel(size=logits.shape)).argmax(1))


class ResidualNetworks:
    """RUN_COUNT networks with one random architecture, and the same initial weights."""

    def __init__(self, rng: np.random.Generator, input_size: int, class_count: int) -> None:
        self.is_normalized = rng.random() < 0.7
        self.activation = Activation(rng.integers(len(Activation)))
        block_shapes = [(WIDTH, 2 * WIDTH), (WIDTH, WIDTH)] * int(rng.integers(1, 3))
        self.shapes = [(input_size, WIDTH), *block_shapes, (WIDTH, class_count)]
        self.sizes = [rows * columns for rows, columns in self.shapes]
        initial_weights = to_tensor(rng.normal(0, rng.uniform(0.04, 0.2), sum(self.sizes)))
        self.parameters = initial_weights.repeat(RUN_COUNT, 1, 1).requires_grad_()

    def _normalize(self, states: Tensor) -> Tensor:
        return functional.rms_norm(states, [WIDTH]) if self.is_normalized else states

    def _activate(self, values: Tensor, gates: Tensor) -> Tensor:
        match self.activation:
            case Activation.RELU:
                return (values + gates).relu()
            case Activation.LINEAR_GATE:
                return values * gates
            case Activation.SOFTMAX_GATE:
                return WIDTH**0.5 * values * gates.softmax(-1)

    def compute_logits(self, inputs: Tensor) -> Tensor:
        """Map (example_count, input_size) to (RUN_COUNT, class_count, example_count)."""
        views = zip(self.parameters.split(self.sizes, 2), self.shapes, strict=True)
        embedding, *layers, readout = (view.view(RUN_COUNT, *shape) for view, shape in views)
        states = inputs @ embedding
        for projection, output in zip(layers[::2], layers[1::2], strict=True):
            states = states + self._activate(*(self._normalize(states) @ projection).chunk(2, -1)) @ output
        return readout.mT @ self._normalize(states).mT


@use_single_thread()
def train_sweep(seed: int) -> Corpus:
    """Train one sweep with AdamW, on new examples at every step. Return it as `train_search` does."""
    rng = np.random.default_rng([3, seed])
    steps_per_epoch, batch_size = int(rng.integers(6, 17)), int(2 ** rng.uniform(3, 5.5))
    step_count = EPOCH_COUNT * steps_per_epoch
    inputs, labels = _sample_examples(rng, step_count * batch_size + VALIDATION_SIZE)
    networks = ResidualNetworks(rng, inputs.shape[1], int(labels.max()) + 1)

    positions = rng.random((RUN_COUNT, 3))
    if rng.random() < 0.6:  # only the learning rate varies
        positions[:, 1:] = positions[0, 1:]
    peak_rates = 10 ** (2.5 * positions[:, 0] - 3.1)
    hyperparameters = pd.DataFrame(
        {"weight_decay": 10 ** (2 * positions[:, 1] - 2.5), "beta2": 1 - 10 ** (1.4 * positions[:, 2] - 2.4)}
    )
    optimizer = BatchedAdamW([networks.parameters], hyperparameters)

    times = np.arange(1, step_count + 1) / step_count
    is_complete = rng.random() < 0.5
    schedule = compute_schedule(rng, sample_decays(rng, (1, 1, 1), is_complete), times, is_complete)
    rates = np.outer(peak_rates, schedule * (times / rng.uniform(0.005, 0.08)).clip(max=1))

    evaluations = []
    batches = zip(inputs.split(batch_size), labels.split(batch_size), to_tensor(rates.T), strict=False)
    for step, (batch_inputs, batch_labels, step_rates) in enumerate(batches):
        logits = networks.compute_logits(batch_inputs)
        mean_loss = functional.cross_entropy(logits, batch_labels.expand(RUN_COUNT, -1))
        optimizer.update(RUN_COUNT * mean_loss, step, step_rates)
        if (step + 1) % steps_per_epoch == 0:
            with torch.no_grad():
                logits = networks.compute_logits(inputs[-VALIDATION_SIZE:])
                evaluations.append(compute_utilities(logits, labels[-VALIDATION_SIZE:]))
    return build_corpus(evaluations, positions, rates, peak_rates)
