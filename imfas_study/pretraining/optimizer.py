"""The Muon optimizer, in float32."""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
WEIGHT_DECAY = 0.05
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315


class Muon(torch.optim.Optimizer):
    """Momentum made orthogonal by Newton-Schulz steps (Jordan et al., 2024), at the scale of Adam's steps.

    `torch.optim.Muon` works in bfloat16, which on most CPUs takes longer than the rest of a training step.
    """

    def __init__(self, matrices: list[torch.nn.Parameter]) -> None:
        super().__init__(matrices, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update all matrices. Those with the same shape are processed as one batch."""
        [group] = self.param_groups
        for shape in {matrix.shape for matrix in group["params"]}:
            matrices = [matrix for matrix in group["params"] if matrix.shape == shape]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 1 - MOMENTUM)
            updates = 0.2 * max(shape) ** 0.5 * _orthogonalize(gradients.lerp(momentum, MOMENTUM))
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(update, alpha=group["lr"])


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of `matrices` (matrix_count, rows, columns) close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
        matrices = matrices.baddbmm(polynomial, matrices, beta=linear)
    return matrices
