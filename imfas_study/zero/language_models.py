"""Really trained sweeps of an annealed learning rate: character-level models of Python's documentation.

Pretraining sees no language model, attention layer or text, so these sweeps test how imfas_zero transfers.
"""

from pydoc_data.topics import topics

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from imfas_core.utils.torch_state import to_tensor, use_single_thread
from imfas_study.pretraining.batched_adamw import BatchedAdamW
from imfas_study.zero.architectures import ARCHITECTURES, CONTEXT_LENGTH, VOCABULARY_SIZE

EVALUATION_COUNT = 20
# The factor of the peak learning rate, as a function of the fraction of the plan.
SCHEDULES = {
    "cosine": lambda fraction: 0.5 + 0.5 * np.cos(np.pi * fraction),
    "cooldown": lambda fraction: np.minimum(1, (1 - fraction) / 0.2),
    "linear": lambda fraction: 1 - fraction,
    "steps": lambda fraction: 0.1 ** np.digitize(fraction, [0.6, 0.85]),
}


def _load_sequences() -> Tensor:
    """Return (sequence_count, CONTEXT_LENGTH + 1) tokens of the language reference that ships with Python."""
    text = " ".join(" ".join(topics.values()).split())
    tokens = (np.frombuffer(text.encode("ascii", "replace"), np.uint8) - ord(" ")).clip(
        max=VOCABULARY_SIZE - 1
    )
    return torch.tensor(tokens, dtype=torch.long).unfold(0, CONTEXT_LENGTH + 1, CONTEXT_LENGTH + 1)


@use_single_thread()
def train_sweep(
    architecture_name: str, seed: int, run_count: int = 12, step_count: int = 1000
) -> pd.DataFrame:
    """Train a sweep of one of ARCHITECTURES with AdamW, on a CUDA device if there is one.

    The runs share their initial weights, a batch size, and a schedule, which `seed` selects from SCHEDULES in
    turn. Their peak learning rates span 1.5 decades. In every second cycle of schedules, weight decay and β₂
    vary too.

    Returns:
        A row per run and evaluation: `dataset`, `algorithm`, `fidelity` (the step), `val_loss`,
        `learning_rate`, and the hyperparameters `peak_lr`, `weight_decay` and `beta2`.
    """
    shapes, initial_std, validation_count, compute_losses = ARCHITECTURES[architecture_name]
    rng = np.random.default_rng([2, seed])
    cycle_index, schedule_index = divmod(seed, len(SCHEDULES))
    variation = cycle_index % 2 * rng.uniform(-1, 1, (2, run_count))
    hyperparameters = pd.DataFrame(
        {
            "peak_lr": 10 ** (rng.uniform(-2.9, -2.7) + rng.uniform(0, 1.5, run_count)),
            "weight_decay": 10 ** (-1.5 + variation[0]),
            "beta2": 1 - 10 ** (-1.7 + 0.7 * variation[1]),
        }
    )
    fractions = (np.arange(step_count) + 0.5) / step_count
    warmup = np.minimum(1, fractions / rng.uniform(0.01, 0.08))
    rates = np.outer(hyperparameters["peak_lr"], warmup * list(SCHEDULES.values())[schedule_index](fractions))
    batch_size = int(rng.choice([4, 8]))

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    generator = torch.Generator().manual_seed(seed)
    sequences = _load_sequences()
    sequences = sequences[torch.randperm(len(sequences), generator=generator)].to(device)
    validation, training = sequences[:validation_count], sequences[validation_count:]
    weights = {name: initial_std * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    parameters = {
        name: value.repeat(run_count, 1, 1).to(device).requires_grad_() for name, value in weights.items()
    }
    optimizer = BatchedAdamW(list(parameters.values()), hyperparameters)

    evaluation_steps = np.arange(1, EVALUATION_COUNT + 1) * step_count // EVALUATION_COUNT - 1
    losses = []
    for step, step_rates in enumerate(to_tensor(rates.T).to(device)):
        batch = training[step * batch_size % (len(training) - batch_size) :][:batch_size]
        optimizer.update(compute_losses(parameters, batch).sum(), step, step_rates)
        if step in evaluation_steps:
            with torch.no_grad():
                losses.append(compute_losses(parameters, validation).nan_to_num(np.inf, np.inf))
    labels = [f"lr {rate:.3g} (run {index})" for index, rate in enumerate(hyperparameters["peak_lr"])]
    runs = hyperparameters.assign(dataset=f"sweep {seed}", algorithm=labels)
    return runs.merge(pd.DataFrame({"fidelity": evaluation_steps + 1.0}), how="cross").assign(
        val_loss=torch.stack(losses, 1).double().cpu().numpy().ravel(),
        learning_rate=rates[:, evaluation_steps].ravel(),
    )
