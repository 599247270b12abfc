"""Counterfactual changes to the curves that a ranker reads."""

from dataclasses import dataclass, replace

import numpy as np

from imfas_core.explorer.json_values import Json
from imfas_core.forecasting.learning_rate import hide_learning_rate
from imfas_core.metadataset import MetaDataset


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    """A set of changes. It is falsy if it changes nothing.

    Attributes:
        hides_meta_features: Whether the ranker gets no meta-features.
        hides_learning_rate: Whether the ranker gets no learning rate, logged or as a hyperparameter.
        moved_algorithm: The algorithm whose curve is moved.
        move_fraction: The `fraction` of `move_curve`. With 0, no curve is moved.
    """

    hides_meta_features: bool
    hides_learning_rate: bool
    moved_algorithm: str
    move_fraction: float

    def __bool__(self) -> bool:
        return self.hides_meta_features or self.hides_learning_rate or self.move_fraction != 0

    def apply(self, curves: MetaDataset) -> MetaDataset:
        """Return `curves` with these changes."""
        if self.hides_meta_features:
            curves = replace(curves, meta_features=None)
        if self.hides_learning_rate:
            curves = hide_learning_rate(curves)
        if self.move_fraction:
            curves = move_curve(curves, self.moved_algorithm, self.move_fraction)
        return curves

    def to_json(self, original_scene: Json) -> Json:
        """Return the `whatIf` field of a changed scene."""
        moved_run = original_scene["algorithms"].index(self.moved_algorithm)
        return {
            "original": original_scene,
            "hidesMetaFeatures": self.hides_meta_features,
            "hidesLearningRate": self.hides_learning_rate,
            "movedRun": moved_run if self.move_fraction else None,
            "moveFraction": self.move_fraction,
        }


def move_curve(curves: MetaDataset, algorithm: str, fraction: float) -> MetaDataset:
    """Interpolate one algorithm's scores towards the best or the worst score at each fidelity.

    Missing scores stay missing. The final score is the label, and is unchanged.

    Args:
        curves: The curves of any number of datasets.
        algorithm: The algorithm whose curves are moved.
        fraction: From -1 (the worst score) through 0 (no change) to 1 (the best score).
    """
    algorithm_index = curves.algorithms.index(algorithm)
    utility = curves.utility[..., :-1]
    finite_utility = np.where(np.isfinite(utility), utility, np.nan)
    best_utility = np.fmax.reduce(finite_utility, axis=1)
    worst_utility = np.fmin.reduce(finite_utility, axis=1)

    # A diverged score moves up from the worst finite score, and cannot move down.
    start_utility = np.maximum(utility[:, algorithm_index], worst_utility)
    target_utility = best_utility if fraction > 0 else worst_utility
    moved_utility = start_utility + abs(fraction) * (target_utility - start_utility)
    is_moved = ~np.isnan(moved_utility) & (np.isfinite(utility[:, algorithm_index]) | (fraction > 0))

    moved_scores = moved_utility if curves.direction == "maximize" else -moved_utility
    scores = curves.scores.copy()
    np.copyto(scores[:, algorithm_index, :-1], moved_scores, where=is_moved)
    return replace(curves, scores=scores)
