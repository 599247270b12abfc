"""An optimizer that trains all runs of a sweep at once."""

import pandas as pd
import torch
from torch import Tensor


class BatchedAdamW:
    """AdamW with hyperparameters per run.

    Args:
        parameters: Tensors with three axes, of which the first is the run.
        hyperparameters: A row per run, with the columns `weight_decay` and `beta2`.
    """

    def __init__(self, parameters: list[Tensor], hyperparameters: pd.DataFrame) -> None:
        self.parameters = parameters
        self.moments = [(torch.zeros_like(value), torch.zeros_like(value)) for value in parameters]
        self.weight_decay, self.beta2 = (
            parameters[0].new_tensor(hyperparameters[name].tolist())[:, None, None]
            for name in ("weight_decay", "beta2")
        )

    def update(self, loss: Tensor, step: int, learning_rates: Tensor) -> None:
        """Take the step with index `step` down the gradient of `loss`."""
        gradients = torch.autograd.grad(loss, self.parameters)
        # These weights give the bias-corrected moving averages directly.
        first_weight = 0.1 / (1 - 0.9 ** (step + 1))
        second_weight = (1 - self.beta2) / (1 - self.beta2 ** (step + 1))
        with torch.no_grad():
            for value, gradient, (first, second) in zip(
                self.parameters, gradients, self.moments, strict=True
            ):
                first.lerp_(gradient, first_weight)
                second.lerp_(gradient**2, second_weight)
                value -= learning_rates[:, None, None] * (
                    first / (second.sqrt() + 1e-8) + self.weight_decay * value
                )
