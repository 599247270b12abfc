"""Really trained searches: small networks on a random teacher's data, all trained at once in batches."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from imfas_core.forecasting.zero.hyperparameters import FIRST_CATEGORY_CODE
from imfas_core.utils.curves import Array
from imfas_core.utils.torch_state import to_tensor, use_single_thread
from imfas_study.pretraining.corpus import HYPERPARAMETER_COUNT, Corpus
from imfas_study.pretraining.schedules import Schedule, compute_schedule, sample_decays

RUN_COUNT = 48
EPOCH_COUNT = 40
MAX_WIDTH = 24
MAX_BATCH_SIZE = 24
NUMERIC_HYPERPARAMETERS = (
    "learning_rate",
    "weight_decay",
    "momentum",
    "width",
    "dropout",
    "batch_size",
    "init",
)


class Optimizer(IntEnum):
    """The update rules."""

    SGD = 0
    ADAM = 1
    SIGN_DESCENT = 2


LEARNING_RATE_FACTORS = np.array([12, 1, 0.4])  # by `Optimizer`, so that their useful ranges overlap


class Task(NamedTuple):
    """A classification task. The first `train_size` rows are for training, and the others for validation."""

    inputs: Tensor  # the last column is constant, in place of a bias
    labels: Tensor
    train_size: int


def _sample_task(rng: np.random.Generator) -> Task:
    """Sample inputs, and noisy labels from a random two-layer teacher."""
    input_size, class_count = rng.integers(4, 17), rng.integers(2, 9)
    train_size, validation_size = int(2 ** rng.uniform(7, 14)), int(2 ** rng.uniform(7, 9))
    inputs = rng.normal(size=(train_size + validation_size, input_size))
    hidden = inputs @ rng.normal(size=(input_size, rng.integers(3, 24))) / input_size**0.5
    hidden = np.abs(hidden) if rng.random() < 0.3 else np.tanh(hidden * rng.uniform(0.5, 2.5))
    logits = (hidden - hidden.mean(0)) @ rng.normal(size=(hidden.shape[1], class_count))
    logits *= 2 ** rng.uniform(1, 5) / logits.std()
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    # Inputs of different scales make the problem ill-conditioned, and training slower.
    inputs *= np.exp(rng.normal(size=input_size) * rng.uniform(0, 0.8))
    return Task(functional.pad(to_tensor(inputs), (0, 1), value=1), torch.from_numpy(labels), train_size)


def _sample_hyperparameters(rng: np.random.Generator) -> dict[str, Array]:
    """Sample (RUN_COUNT,) values per hyperparameter: a position in (0, 1), or a category's index."""
    has_repeats = rng.random() < 0.2
    configuration_indices = rng.integers(rng.integers(6, 40), size=RUN_COUNT) if has_repeats else slice(None)
    variation_probability = rng.uniform(-0.2, 1)
    hyperparameters = {}
    for name in NUMERIC_HYPERPARAMETERS:
        is_learning_rate = name == "learning_rate"
        width = rng.uniform(0.15, 1) * (rng.random() < (0.9 if is_learning_rate else variation_probability))
        center = rng.uniform(0.5, 0.75) if is_learning_rate else rng.random()
        hyperparameters[name] = np.clip(center - width / 2, 0, 1 - width) + width * rng.random(RUN_COUNT)
    categories = {
        "optimizer": rng.integers(len(Optimizer), size=RUN_COUNT),
        "schedule": np.where(
            rng.random(RUN_COUNT) < 0.35, Schedule.CONSTANT, sample_decays(rng, (RUN_COUNT,))
        ),
    }
    for name, values in categories.items():
        hyperparameters[name] = (
            values if rng.random() < variation_probability else values[:1].repeat(RUN_COUNT)
        )
    return {name: values[configuration_indices] for name, values in hyperparameters.items()}


class Students:
    """RUN_COUNT perceptrons with two hidden layers. Masks give each its own width and batch size."""

    def __init__(self, task: Task, hyperparameters: dict[str, Array], generator: torch.Generator) -> None:
        self.task, self.generator = task, generator
        values = {name: to_tensor(column)[:, None] for name, column in hyperparameters.items()}
        self.optimizer = values["optimizer"]
        self.weight_decay = 10 ** (4 * values["weight_decay"] - 4)
        self.momentum = 1 - 10 ** (-1.4 * values["momentum"])
        self.unit_mask = (torch.arange(MAX_WIDTH) < 3 + (MAX_WIDTH - 3) * values["width"]).float()[:, None]
        row_mask = torch.arange(MAX_BATCH_SIZE) < 4 + (MAX_BATCH_SIZE - 4) * values["batch_size"]
        self.row_weights = (row_mask / row_mask.sum(1, keepdim=True))[..., None]
        keep_probability = 1 - 0.5 * values["dropout"][..., None] ** 3
        # A step takes a random window of these masks, which is faster than sampling its own.
        uniform = torch.rand(RUN_COUNT, 8 * MAX_BATCH_SIZE, MAX_WIDTH, generator=generator)
        self.dropout_masks = (uniform < keep_probability) * self.unit_mask / keep_probability

        self.targets = functional.one_hot(task.labels).float()
        shapes = [
            (task.inputs.shape[1], MAX_WIDTH),
            (MAX_WIDTH, MAX_WIDTH),
            (MAX_WIDTH, self.targets.shape[1]),
        ]
        sizes = [rows * columns for rows, columns in shapes]
        init_std = 10 ** (0.8 * values["init"] - 1.1)
        self.parameters = init_std * torch.randn(RUN_COUNT, sum(sizes), generator=generator)
        views = zip(self.parameters.split(sizes, 1), shapes, strict=True)
        self.layers = [view.view(RUN_COUNT, *shape) for view, shape in views]
        self.first_moment = torch.zeros_like(self.parameters)
        self.second_moment = torch.zeros_like(self.parameters)

    def _compute_gradient(self) -> Tensor:
        """Backpropagate the cross-entropy of a random batch. By hand, this is faster than autograd."""
        first, second, third = self.layers
        row_indices = torch.randint(
            self.task.train_size, (RUN_COUNT, MAX_BATCH_SIZE), generator=self.generator
        )
        start = int(torch.randint(7 * MAX_BATCH_SIZE, (), generator=self.generator))
        dropout_mask = self.dropout_masks[:, start : start + MAX_BATCH_SIZE]
        inputs = self.task.inputs[row_indices]
        first_hidden = (inputs @ first).relu_() * self.unit_mask
        second_hidden = (first_hidden @ second).relu_() * dropout_mask
        probabilities = (third.mT @ second_hidden.mT).softmax(1).mT
        third_delta = (probabilities - self.targets[row_indices]) * self.row_weights
        second_delta = third_delta @ third.mT * second_hidden.sign() * dropout_mask
        first_delta = second_delta @ second.mT * first_hidden.sign()
        pairs = (inputs, first_delta), (first_hidden, second_delta), (second_hidden, third_delta)
        return torch.cat([(activation.mT @ delta).flatten(1) for activation, delta in pairs], 1)

    def update(self, step: int, learning_rates: Tensor) -> None:
        """Take one optimizer step, with `learning_rates` of shape (RUN_COUNT,)."""
        gradient = self._compute_gradient()
        self.first_moment.lerp_(gradient, 1 - self.momentum)
        self.second_moment.lerp_(gradient * gradient, max(0.02, 1 / (step + 1)))
        divisor = torch.where(
            self.optimizer == Optimizer.ADAM, self.second_moment.sqrt(), self.first_moment.abs()
        )
        direction = self.first_moment / torch.where(self.optimizer == Optimizer.SGD, 1, divisor + 1e-8)
        self.parameters -= learning_rates[:, None] * (direction + self.weight_decay * self.parameters)

    def evaluate(self) -> Tensor:
        """Return (2, RUN_COUNT): minus the validation loss, and the validation accuracy."""
        first, second, third = self.layers
        hidden = (self.task.inputs[self.task.train_size :] @ first).relu_() * self.unit_mask
        hidden = (hidden @ second).relu_() * self.unit_mask
        return compute_utilities(third.mT @ hidden.mT, self.task.labels[self.task.train_size :])


def compute_utilities(logits: Tensor, labels: Tensor) -> Tensor:
    """Map logits (RUN_COUNT, class_count, example_count) to (2, RUN_COUNT): minus the loss, and accuracy."""
    labels = labels.expand(RUN_COUNT, -1)
    loss = functional.cross_entropy(logits, labels, reduction="none").mean(1)
    accuracy = (logits.max(1).indices == labels).float().mean(1)
    return torch.stack([-loss.nan_to_num(np.inf, np.inf), accuracy])


def build_corpus(
    evaluations: list[Tensor], hyperparameters: Array, rates: Array, base_rates: Array
) -> Corpus:
    """Return one trained search twice: scored by loss, and by accuracy.

    Args:
        evaluations: The result of `compute_utilities` after each epoch.
        hyperparameters: (RUN_COUNT, at most HYPERPARAMETER_COUNT), encoded.
        rates: (RUN_COUNT, step_count) learning rates of all optimizer steps.
        base_rates: (RUN_COUNT,).
    """
    utility = torch.stack(evaluations, -1).numpy()
    utility[np.logical_or.accumulate(np.isinf(utility), -1)] = -np.inf
    padded = np.pad(hyperparameters, [(0, 0), (0, HYPERPARAMETER_COUNT - hyperparameters.shape[1])])
    epoch_rates = rates.reshape(RUN_COUNT, EPOCH_COUNT, -1)[..., -1]
    shared = (np.stack([array, array]).astype(np.float32) for array in (padded, base_rates, epoch_rates))
    return Corpus(utility, np.array([0.0, 1.0]), *shared)


@use_single_thread()
@torch.no_grad()
def train_search(seed: int) -> Corpus:
    """Train one search, and return it twice: scored by loss, and by accuracy."""
    rng = np.random.default_rng([1, seed])
    task, hyperparameters = _sample_task(rng), _sample_hyperparameters(rng)
    students = Students(task, hyperparameters, torch.Generator().manual_seed(seed))

    steps_per_epoch = int(rng.integers(3, 13))
    times = np.arange(1, EPOCH_COUNT * steps_per_epoch + 1) / (EPOCH_COUNT * steps_per_epoch)
    base_rates = (
        10 ** (5 * hyperparameters["learning_rate"] - 4.8)
        * LEARNING_RATE_FACTORS[hyperparameters["optimizer"]]
    )
    warmup = (times / rng.choice([1e-3, 0.03, 0.1])).clip(max=1)
    rates = (
        base_rates[:, None]
        * compute_schedule(rng, hyperparameters["schedule"][None, :, None], times)[0]
        * warmup
    )

    evaluations = []
    for step, step_rates in enumerate(to_tensor(rates.T)):
        students.update(step, step_rates)
        if (step + 1) % steps_per_epoch == 0:
            evaluations.append(students.evaluate())
    encoded = [
        values if name in NUMERIC_HYPERPARAMETERS else values + FIRST_CATEGORY_CODE
        for name, values in hyperparameters.items()
    ]
    return build_corpus(evaluations, np.column_stack(encoded), rates, base_rates)
