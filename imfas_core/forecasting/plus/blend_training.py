"""Fits a `Blend` on replays of the history.

The weights of the mean minimize the squared error of the final ranks, which is what Spearman's ρ measures.
The scale then maximizes the likelihood of the final order.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize, nnls
from torch import Tensor
from torch.special import ndtr

from imfas_core.forecasting.forecast import Mixture
from imfas_core.forecasting.plus.blend import SCALE_PRIOR_STDS, Blend, UnscaledMixture
from imfas_core.forecasting.plus.interval_calibration import CalibrationExample, fit_interval_adjustment
from imfas_core.forecasting.plus.replay import Replay
from imfas_core.forecasting.plus.trees import fit_forest
from imfas_core.utils.curves import Array
from imfas_core.utils.torch_state import to_tensor, use_single_thread

# The Gaussian priors on w and v. That of w has mean 0. Hyperparameters are usually informative, and a few
# datasets are too noisy a test to start v from 0, so its mean grows with the datasets that have them.
KERNEL_WEIGHT_PRIOR_STD = 1
TREE_WEIGHT_PRIOR_STD = 0.3
MAX_PRIOR_TREE_WEIGHT = 0.8
PRIOR_DATASET_COUNT = 2
RESIDUALS_PER_DATASET = 10  # the number of independent residuals that one dataset counts as
FINISHED_RUN_WEIGHT = 0.1
MAX_RESIDUAL = 4  # that the trees are fitted to, in units of `BlendInputs.residual_scale`

# The outlier weight is MIN + EXTRA / (dataset_count + 1).
MIN_OUTLIER_WEIGHT, EXTRA_OUTLIER_WEIGHT = 0.06, 0.3

PAIRS_PER_RUN = 3
ORDER_WEIGHT = 20  # the number of independent comparisons that one dataset's final order counts as
BEST_RUN_WEIGHT = 2  # the same, for the identity of its best run
QUADRATURE_NODE_COUNT = 5
MIN_VARIANCE = 1e-4
MIN_LIKELIHOOD = 1e-4
MIN_CDF = 1e-6
MAX_PRIOR_DEVIATION = 6
OPTIMIZER_TOLERANCE = 1e-4


def fit_blend(replays: Sequence[Replay], seed: int, use_trees: bool = True) -> Blend:
    """Return the blend that best predicts the final results of `replays`.

    Args:
        replays: The training data. Without any, the blend returns the prior.
        seed: The seed of the trees and of the sampled pairs.
        use_trees: Whether to fit the forest.
    """
    if not replays:
        return Blend()
    dataset_indices = np.array([replay.dataset_index for replay in replays])
    measured_fractions = np.array([replay.measured_fraction for replay in replays])
    replay_weights = measured_fractions / np.bincount(dataset_indices)[dataset_indices]

    blend, tree_shifts = _fit_mean(replays, replay_weights, seed, use_trees)
    pairs = list(zip([replay.inputs for replay in replays], tree_shifts, strict=True))
    mixtures = [blend.compute_unscaled_mixture(*pair) for pair in pairs]
    blend = replace(
        blend,
        scale_coefficients=_fit_scale(mixtures, _RankingLikelihood(replays, replay_weights, seed)),
        outlier_weight=MIN_OUTLIER_WEIGHT + EXTRA_OUTLIER_WEIGHT / (len(set(dataset_indices)) + 1),
    )

    # Sampled final scores would confirm any interval, so they are discounted a second time.
    examples = [
        CalibrationExample(
            blend.forecast(*pair), replay.inputs.search.upper_bound, replay.final_utilities, weight
        )
        for replay, pair, weight in zip(replays, pairs, replay_weights * measured_fractions, strict=True)
    ]
    return replace(blend, interval_adjustment=fit_interval_adjustment(examples))


def _fit_mean(
    replays: Sequence[Replay], replay_weights: Array, seed: int, use_trees: bool
) -> tuple[Blend, list[Array]]:
    """Return a blend with w, v and the forest, and the forest's out-of-fold prediction for each replay."""
    all_inputs = [replay.inputs for replay in replays]
    run_counts = np.array([len(replay.final_ranks) for replay in replays])
    scales = np.concatenate([inputs.residual_scale for inputs in all_inputs])
    residuals = np.concatenate([replay.final_ranks - replay.inputs.prior_mean for replay in replays]) / scales
    kernel_shifts = np.concatenate([inputs.kernel_shift for inputs in all_inputs]) / scales
    state_weights = np.where(
        np.concatenate([inputs.is_unfinished for inputs in all_inputs]), 1, FINISHED_RUN_WEIGHT
    )
    run_weights = state_weights * np.repeat(RESIDUALS_PER_DATASET * replay_weights / run_counts, run_counts)

    forest = None
    tree_shifts = np.zeros(len(residuals))
    kernel_weight, tree_weight = _fit_weights(kernel_shifts, tree_shifts, residuals, run_weights, 0)
    if use_trees:
        forest, tree_shifts = fit_forest(
            features=np.vstack([inputs.tree_features for inputs in all_inputs]),
            targets=(residuals - kernel_weight * kernel_shifts).clip(-MAX_RESIDUAL, MAX_RESIDUAL),
            weights=state_weights,
            groups=np.repeat([replay.dataset_index for replay in replays], run_counts),
            seed=seed,
        )
        informed_count = replay_weights @ [
            replay.measured_fraction * replay.inputs.hyperparameter_features.any() for replay in replays
        ]
        prior_mean = MAX_PRIOR_TREE_WEIGHT * informed_count / (informed_count + PRIOR_DATASET_COUNT)
        kernel_weight, tree_weight = _fit_weights(
            kernel_shifts, tree_shifts, residuals, run_weights, prior_mean
        )
    blend = Blend(kernel_weight, tree_weight, forest if tree_weight else None)
    return blend, np.split(tree_shifts * scales, run_counts.cumsum()[:-1])


def _fit_weights(
    kernel_shifts: Array, tree_shifts: Array, residuals: Array, run_weights: Array, prior_tree_weight: float
) -> Array:
    """Return the non-negative maximum a posteriori (w, v). The first four arguments have a value per run."""
    variance = max(np.average(residuals**2, weights=run_weights), MIN_VARIANCE)
    row_scales = np.sqrt(run_weights / variance)
    design = np.column_stack([kernel_shifts, tree_shifts]) * row_scales[:, None]
    prior_design = np.diag([1 / KERNEL_WEIGHT_PRIOR_STD, 1 / TREE_WEIGHT_PRIOR_STD])
    targets = np.concatenate([residuals * row_scales, prior_design @ [0, prior_tree_weight]])
    return nnls(np.vstack([design, prior_design]), targets)[0]


class _RankingLikelihood:
    """The weighted log-likelihood of the replays' results: the order of sampled pairs, and the best run.

    The runs of all replays are numbered consecutively.
    """

    def __init__(self, replays: Sequence[Replay], replay_weights: Array, seed: int) -> None:
        rng = np.random.default_rng(seed)
        run_counts = np.array([len(replay.final_ranks) for replay in replays])
        first_runs = run_counts.cumsum() - run_counts
        replay_by_run = np.repeat(np.arange(len(replays)), run_counts)
        final_ranks = np.concatenate([replay.final_ranks for replay in replays])
        is_unfinished = np.concatenate([replay.inputs.is_unfinished for replay in replays])
        is_diverged = np.concatenate([replay.inputs.is_diverged for replay in replays])

        runs = np.flatnonzero(is_unfinished).repeat(PAIRS_PER_RUN)
        opponents = first_runs[replay_by_run[runs]] + rng.integers(run_counts[replay_by_run[runs]])
        is_informative = ~is_diverged[opponents] & (final_ranks[runs] != final_ranks[opponents])
        pairs = np.where(final_ranks[runs] > final_ranks[opponents], [runs, opponents], [opponents, runs])
        better_runs, worse_runs = pairs[:, is_informative]
        replay_by_pair = replay_by_run[better_runs]
        pair_counts = np.bincount(replay_by_pair)[replay_by_pair]
        self._better_runs, self._worse_runs = torch.from_numpy(better_runs), torch.from_numpy(worse_runs)
        self._pair_weights = to_tensor(ORDER_WEIGHT * replay_weights[replay_by_pair] / pair_counts)

        best_runs = first_runs + [
            rng.choice(np.flatnonzero(replay.final_ranks == replay.final_ranks.max())) for replay in replays
        ]
        beaten_runs = np.flatnonzero(~is_diverged & (final_ranks < final_ranks[best_runs][replay_by_run]))
        self._best_runs, self._beaten_runs = torch.from_numpy(best_runs), torch.from_numpy(beaten_runs)
        self._replay_by_beaten_run = torch.from_numpy(replay_by_run[beaten_runs])
        self._best_run_weights = to_tensor(BEST_RUN_WEIGHT * replay_weights)

        nodes, masses = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODE_COUNT)
        self._nodes, self._masses = to_tensor(nodes), to_tensor(masses / masses.sum())

    def compute(self, mixture: Mixture) -> Tensor:
        """Return the log-likelihood under `mixture`, which holds tensors."""
        order_term = (self._compute_pair_probabilities(mixture) + MIN_LIKELIHOOD).log() @ self._pair_weights
        best_term = (
            self._compute_best_probabilities(mixture) + MIN_LIKELIHOOD
        ).log() @ self._best_run_weights
        return order_term + best_term

    def _compute_pair_probabilities(self, mixture: Mixture) -> Tensor:
        better, worse = mixture.select(self._better_runs), mixture.select(self._worse_runs)
        differences = better.means[:, :, None] - worse.means[:, None]
        variances = better.stds.square()[:, :, None] + worse.stds.square()[:, None] + 2 * MIN_VARIANCE
        weights = better.weights[:, :, None] * worse.weights[:, None]
        return (ndtr(differences * variances.rsqrt()) * weights).sum((1, 2))

    def _compute_best_probabilities(self, mixture: Mixture) -> Tensor:
        """Integrate over the best run's latent score by Gauss-Hermite quadrature."""
        best, beaten = mixture.select(self._best_runs), mixture.select(self._beaten_runs)
        points = (best.means[..., None] + best.stds[..., None] * self._nodes).flatten(1)
        masses = (best.weights[..., None] * self._masses).flatten(1)
        differences = points[self._replay_by_beaten_run, :, None] - beaten.means[:, None]
        z_scores = differences * (beaten.stds.square() + MIN_VARIANCE).rsqrt()[:, None]
        log_cdf = ((ndtr(z_scores) * beaten.weights[:, None]).sum(-1) + MIN_CDF).log()
        joint_log_cdf = torch.zeros_like(points).index_add(0, self._replay_by_beaten_run, log_cdf)
        return (joint_log_cdf.exp() * masses).sum(1)


@torch.enable_grad()
@use_single_thread()
def _fit_scale(mixtures: Sequence[UnscaledMixture], likelihood: _RankingLikelihood) -> Array:
    """Return the maximum a posteriori coefficients of log k. The optimizer works in prior deviations."""
    unscaled = UnscaledMixture(*(to_tensor(np.concatenate(arrays)) for arrays in zip(*mixtures, strict=True)))
    prior_stds = np.array(list(SCALE_PRIOR_STDS.values()))
    features = unscaled.scale_features * to_tensor(prior_stds)

    def compute_loss(values: Array) -> tuple[float, Array]:
        deviations = to_tensor(values).requires_grad_()
        mixture = unscaled.scale((features @ deviations).exp())
        loss = deviations.square().sum() / 2 - likelihood.compute(mixture)
        return loss.item(), torch.autograd.grad(loss, deviations)[0].double().numpy()

    bounds = [(-MAX_PRIOR_DEVIATION, MAX_PRIOR_DEVIATION)] * len(prior_stds)
    result = minimize(
        compute_loss, np.zeros(len(prior_stds)), jac=True, bounds=bounds, tol=OPTIMIZER_TOLERANCE
    )
    return result.x * prior_stds
