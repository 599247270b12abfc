"""The weighting of the prior, the kernel estimate and the trees.

For a run with prior mean m and standard deviation s, kernel estimate a with error e, and tree prediction t:

    mean = m + w (a − m) + v t        std = ((1 − w) s + w e) k

log k is linear in a few features of the run. With w = v = 0 and k = 1, the forecast is the prior.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from imfas_core.forecasting.forecast import Forecast, Mixture
from imfas_core.forecasting.plus.blend_inputs import BlendInputs
from imfas_core.forecasting.plus.interval_calibration import IntervalAdjustment
from imfas_core.forecasting.plus.trees import Forest
from imfas_core.utils.curves import Array

# The features of log k, each with the standard deviation of the Gaussian prior on its coefficient.
SCALE_PRIOR_STDS = {
    "constant": 0.25,
    "kernel_weight": 0.5,
    "mean": 0.15,
    "squared_mean": 0.08,
    "earliness": 0.15,
    "component_width": 0.3,
}
MIN_PROGRESS = 0.03  # keeps the logarithm of the progress finite
REFERENCE_PROGRESS = 0.2  # where the earliness is 0
OUTLIER_STD_FACTOR = 2
MIN_FINISHED_GAP = 1e-4  # between the latent scores of finished runs that do not tie


class UnscaledMixture(NamedTuple):
    """The blended latent scores with k = 1. Training holds tensors in it, and prediction holds arrays.

    Attributes:
        weights: (run_count, component_count).
        mean: (run_count, 1) the mean of the mixture.
        offsets: (run_count, component_count) each component's mean minus `mean`.
        stds: (run_count, component_count).
        scale_features: (run_count, component_count, len(SCALE_PRIOR_STDS)).
    """

    weights: Array
    mean: Array
    offsets: Array
    stds: Array
    scale_features: Array

    def scale(self, factors: Array) -> Mixture:
        """Return the mixture for k = `factors`, of shape (run_count, component_count)."""
        return Mixture(self.weights, self.mean + self.offsets * factors, self.stds * factors)


@dataclass(frozen=True)
class Blend:
    """All that a fit learns. With the defaults, the forecast is the prior.

    Attributes:
        kernel_weight: w.
        tree_weight: v.
        forest: Predicts t, in units of `BlendInputs.residual_scale`. Without one, t is 0.
        scale_coefficients: The coefficients of log k, in the order of SCALE_PRIOR_STDS.
        outlier_weight: The probability that a run is unlike those of the history. Its standard deviation is
            then OUTLIER_STD_FACTOR times the larger of the prior's and the blended one.
        interval_adjustment: The correction of the quantiles of final scores.
    """

    kernel_weight: float = 0.0
    tree_weight: float = 0.0
    forest: Forest | None = None
    scale_coefficients: Array = field(default_factory=lambda: np.zeros(len(SCALE_PRIOR_STDS)))
    outlier_weight: float = 0.0
    interval_adjustment: IntervalAdjustment = field(default_factory=IntervalAdjustment)

    def to_arrays(self) -> dict[str, Array]:
        """Return the parameters as named arrays."""
        return {
            "weights": np.array([self.kernel_weight, self.tree_weight, self.outlier_weight]),
            "scale_coefficients": self.scale_coefficients,
            "interval_adjustment": np.array(self.interval_adjustment),
            **({} if self.forest is None else self.forest._asdict()),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Invert `to_arrays`."""
        kernel_weight, tree_weight, outlier_weight = arrays["weights"]
        return cls(
            kernel_weight=kernel_weight,
            tree_weight=tree_weight,
            forest=Forest.from_arrays(arrays),
            scale_coefficients=arrays["scale_coefficients"],
            outlier_weight=outlier_weight,
            interval_adjustment=IntervalAdjustment(*arrays["interval_adjustment"]),
        )

    def forecast(self, inputs: BlendInputs, tree_shift: Array | None = None) -> Forecast:
        """Return the blended forecast of one search.

        Args:
            inputs: The estimates to weight.
            tree_shift: (run_count,) values of t that replace the forest's, such as out-of-fold predictions.
        """
        if tree_shift is None:
            tree_shift = self._predict_tree_shift(inputs)
        unscaled = self.compute_unscaled_mixture(inputs, tree_shift)
        mixture = unscaled.scale(np.exp(unscaled.scale_features @ self.scale_coefficients))
        if self.outlier_weight:
            mixture = self._add_outlier_component(mixture, inputs.prior_std)
        for run_indices in inputs.tied_groups:
            mixture.means[run_indices] = mixture.means[run_indices].mean(0)
            mixture.stds[run_indices] = mixture.stds[run_indices].mean(0)
        _sort_finished_runs(mixture.means, inputs.prior.observed_final)
        forecast = replace(
            inputs.prior,
            component_weights=mixture.weights,
            component_means=mixture.means,
            component_stds=mixture.stds,
        )
        return self.interval_adjustment.apply(forecast, inputs.search.upper_bound)

    def compute_unscaled_mixture(self, inputs: BlendInputs, tree_shift: Array) -> UnscaledMixture:
        """Return the latent scores for k = 1, given the (run_count,) `tree_shift` t."""
        weights, means, stds = inputs.prior_mixture
        mean = inputs.prior_mean + self.kernel_weight * inputs.kernel_shift + self.tree_weight * tree_shift
        has_estimate = ~np.isnan(inputs.kernel_error)
        kernel_weight = min(self.kernel_weight, 1) * has_estimate
        error_ratio = np.where(has_estimate, inputs.kernel_error / inputs.prior_std, 1)
        std_ratio = ((1 - kernel_weight + kernel_weight * error_ratio) * inputs.is_unfinished)[:, None]

        # The width is in (-1, 1), and positive for the components that are wider than the run's average.
        squared_mean_std = np.square((weights * stds).sum(1, keepdims=True))
        features = {
            "constant": 1,
            "kernel_weight": kernel_weight[:, None],
            "mean": mean[:, None],
            "squared_mean": mean[:, None] ** 2,
            "earliness": np.log(REFERENCE_PROGRESS / np.maximum(inputs.progress, MIN_PROGRESS))[:, None],
            "component_width": (stds**2 - squared_mean_std) / (stds**2 + squared_mean_std + 1e-300),
        }
        return UnscaledMixture(
            weights=weights,
            mean=mean[:, None],
            offsets=(means - inputs.prior_mean[:, None]) * std_ratio,
            stds=stds * std_ratio,
            scale_features=np.dstack(np.broadcast_arrays(*(features[name] for name in SCALE_PRIOR_STDS))),
        )

    def _predict_tree_shift(self, inputs: BlendInputs) -> Array:
        if self.forest is None:
            return np.zeros(len(inputs.kernel_rank))
        return self.forest.predict(inputs.tree_features) * inputs.residual_scale

    def _add_outlier_component(self, mixture: Mixture, prior_std: Array) -> Mixture:
        weights, means, stds = mixture
        blended_std = np.sqrt((weights * stds**2).sum(1))
        return Mixture(
            np.column_stack(
                [weights * (1 - self.outlier_weight), np.full(len(weights), self.outlier_weight)]
            ),
            np.column_stack([means, (weights * means).sum(1)]),
            np.column_stack([stds, OUTLIER_STD_FACTOR * np.maximum(prior_std, blended_std)]),
        )


def _sort_finished_runs(component_means: Array, observed_final: Array) -> None:
    """Exchange the latent scores of finished runs in place, to match the order of their results."""
    is_finished = np.isfinite(observed_final)
    final_utilities = observed_final[is_finished]
    indices = np.sort(final_utilities).searchsorted(final_utilities)
    sorted_means = np.sort(component_means[is_finished, 0])
    component_means[is_finished] = (sorted_means[indices] + MIN_FINISHED_GAP * indices)[:, None]
