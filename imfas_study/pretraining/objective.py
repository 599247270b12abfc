"""The pretraining loss: the ranking error, and proper scoring rules for probabilities and quantiles."""

import numpy as np
import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr

from imfas_core.forecasting.forecast import TAIL_PROBABILITY
from imfas_core.forecasting.zero.network import Outputs
from imfas_study.pretraining.batches import Batch

EXCLUDED_LATENT_SCORE = -50  # of a run that cannot win
MIN_PROBABILITY = 1e-5
MIN_SQUARED_ERROR = 1e-3
HERMITE_NODES, HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return (search_count,): the mean of `values` where `mask` is true, and 0 if it is nowhere."""
    return (values * mask).flatten(1).sum(1) / mask.flatten(1).sum(1).clamp(min=1)


def _compute_win_probabilities(outputs: Outputs, is_alive: Tensor) -> Tensor:
    """Return (search_count, run_count, run_count): the probability that one run ends ahead of another."""
    search_count, run_count, component_count = outputs.component_means.shape
    means = torch.where(is_alive[..., None], outputs.component_means, EXCLUDED_LATENT_SCORE)
    means, variances, weights = (
        values.mT.flatten(1) for values in (means, outputs.component_stds**2, outputs.component_weights)
    )
    z_scores = (means[:, :, None] - means[:, None]) * (variances[:, :, None] + variances[:, None]).rsqrt()
    by_component = ndtr(z_scores) * weights[:, :, None] * weights[:, None]
    return by_component.view(search_count, component_count, run_count, component_count, run_count).sum((1, 3))


def _compute_best_run_loss(outputs: Outputs, batch: Batch) -> Tensor:
    """Return (search_count,): the log loss of the best candidate, by Gauss-Hermite quadrature."""
    is_candidate = batch.targets.is_candidate
    # Of tied runs this takes the first, and the runs are in random order.
    best_index = (batch.targets.final_rank * is_candidate).argmax(1)[:, None]
    log_weights = outputs.component_weights.clamp(min=1e-9).log()
    best_means, best_stds, best_log_weights = (
        values.take_along_dim(best_index[..., None], 1)[:, 0, :, None]
        for values in (outputs.component_means, outputs.component_stds, log_weights)
    )
    points = (best_means + best_stds * best_means.new_tensor(HERMITE_NODES)).flatten(1)
    log_masses = best_log_weights + best_means.new_tensor(np.log(HERMITE_WEIGHTS / HERMITE_WEIGHTS.sum()))
    z_scores = (points[:, :, None, None] - outputs.component_means[:, None]) / outputs.component_stds[:, None]
    log_cdf = (log_ndtr(z_scores.clamp(min=-6)) + log_weights[:, None]).logsumexp(-1)
    is_other = is_candidate & (torch.arange(is_candidate.shape[1], device=points.device) != best_index)
    log_probability = ((log_cdf * is_other[:, None]).sum(-1) + log_masses.flatten(1)).logsumexp(1)
    return -(log_probability.exp() + MIN_PROBABILITY).log()


def _compute_quantile_losses(outputs: Outputs, final_score: Tensor, is_open: Tensor) -> tuple[Tensor, Tensor]:
    """Return the pinball loss and the squared error of the correlation, each with shape (search_count,)."""
    residuals = final_score[..., None] - outputs.quantiles
    levels = residuals.new_tensor([TAIL_PROBABILITY, 0.5, 1 - TAIL_PROBABILITY])
    # Dividing by the width lets narrow intervals count as much as wide ones.
    width = (outputs.quantiles[..., 2] - outputs.quantiles[..., 0]).detach() + 0.02
    pinball = torch.maximum(levels * residuals, (levels - 1) * residuals).sum(-1) / width

    # For normal variables with correlation r, the mean product of their signs is 2 arcsin(r) / π.
    signs, run_count = residuals[..., 1].detach().sign() * is_open, is_open.sum(1)
    sign_product = (signs.sum(1) ** 2 - run_count) / (run_count * (run_count - 1)).clamp(min=1)
    expected_product = outputs.correlation.clamp(max=0.999).asin() * 2 / np.pi
    return _compute_masked_mean(pinball, is_open), (expected_product - sign_product) ** 2 * (run_count > 1)


def compute_losses(outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
    """Return each term of the loss by name, as a mean over the searches."""
    final_score, final_rank, is_alive, _ = batch.targets
    is_finished = batch.inputs.observed_final.isfinite()
    is_open = is_alive & ~is_finished
    win_probabilities = _compute_win_probabilities(outputs, is_alive)
    squared_error = _compute_masked_mean((win_probabilities.mean(2) - final_rank) ** 2, is_open)

    wins = ((final_rank[:, :, None] - final_rank[:, None]).sign() + 1) / 2
    log_loss = -wins * (win_probabilities + MIN_PROBABILITY).log()
    log_loss = log_loss - (1 - wins) * (1 + MIN_PROBABILITY - win_probabilities).log()
    # The incumbent is the best finished run, which a pruner compares a trial with.
    incumbent_index = (final_rank * is_finished).argmax(1)
    incumbent_loss = log_loss.take_along_dim(incumbent_index[:, None, None], 2)[..., 0]

    quantile_loss, correlation_loss = _compute_quantile_losses(outputs, final_score, is_open)
    losses = {
        # The logarithm lets a search whose order is nearly settled count as much as a noisy one.
        "ranking": (squared_error + MIN_SQUARED_ERROR).log(),
        "pairwise": _compute_masked_mean(log_loss, is_open[:, :, None] & is_alive[:, None]),
        "incumbent": _compute_masked_mean(incumbent_loss, is_open & is_finished.any(1, keepdim=True)),
        "best_run": _compute_best_run_loss(outputs, batch),
        "quantiles": quantile_loss,
        "correlation": correlation_loss,
    }
    return {name: values.mean() for name, values in losses.items()}
