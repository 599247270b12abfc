"""A forest of extremely randomized trees, stored as plain arrays so that loading it needs no pickle."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from imfas_core.utils.curves import Array

FOLD_COUNT = 6
TREES_PER_FOLD = 10
MAX_DEPTH = 12
MAX_LEAF_COUNT = 500
MIN_LEAF_SIZE = 5
SPLIT_FEATURE_FRACTION = 0.5


class Forest(NamedTuple):
    """The nodes of all trees, in one sequence.

    Attributes:
        roots: (tree_count,) node indices.
        children: (node_count, 2) left and right node indices. A leaf is its own child, so that all trees can
            be traversed for the same number of steps.
        split_features: (node_count,) feature indices.
        thresholds: (node_count,). A greater feature value leads to the right child.
        leaf_values: (node_count,) predictions.
    """

    roots: Array
    children: Array
    split_features: Array
    thresholds: Array
    leaf_values: Array

    @classmethod
    def from_trees(cls, trees: list[Any]) -> Self:
        """Convert the `tree_` attributes of fitted scikit-learn regression trees."""
        roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
        children = [
            root
            + np.where(
                tree.feature < 0, np.arange(tree.node_count), [tree.children_left, tree.children_right]
            )
            for tree, root in zip(trees, roots, strict=True)
        ]
        return cls(
            roots=roots,
            children=np.hstack(children).T.copy(),
            split_features=np.concatenate([tree.feature.clip(0) for tree in trees]),
            thresholds=np.concatenate([tree.threshold for tree in trees]),
            leaf_values=np.concatenate([tree.value.ravel() for tree in trees]),
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self | None:
        """Return the forest whose `_asdict()` is part of `arrays`, or None if there is none."""
        return cls(*(arrays[name] for name in cls._fields)) if "roots" in arrays else None

    def predict(self, features: Array) -> Array:
        """Return the (row_count,) mean prediction of the trees for (row_count, feature_count) `features`."""
        row_offsets = np.arange(len(features))[:, None] * features.shape[1]
        nodes = self.roots[None]
        for _ in range(MAX_DEPTH):
            is_right = features.take(row_offsets + self.split_features.take(nodes)) > self.thresholds.take(
                nodes
            )
            nodes = self.children.take(2 * nodes + is_right)
        return self.leaf_values.take(nodes).mean(1)


def fit_forest(
    features: Array, targets: Array, weights: Array, groups: Array, seed: int
) -> tuple[Forest | None, Array]:
    """Fit a forest by cross-validation over `groups`, and keep the trees of all folds.

    Args:
        features: (row_count, feature_count), float32.
        targets: (row_count,).
        weights: (row_count,) sample weights.
        groups: (row_count,) the dataset of each row.
        seed: The seed of the splits.

    Returns:
        The forest, and each row's prediction by the trees that were not fitted on its group. With a single
        group, these are None and zeros.
    """
    from sklearn.tree import ExtraTreeRegressor  # slow to import, and only needed here

    folds = np.unique(groups, return_inverse=True)[1] % FOLD_COUNT
    out_of_fold_predictions = np.zeros(len(targets))
    if not folds.any():
        return None, out_of_fold_predictions
    random_state = np.random.RandomState(seed)
    trees = []
    for fold in range(folds.max() + 1):
        is_held_out = folds == fold
        training_data = features[~is_held_out], targets[~is_held_out], weights[~is_held_out]
        for _ in range(TREES_PER_FOLD):
            tree = ExtraTreeRegressor(
                max_depth=MAX_DEPTH,
                min_samples_leaf=max(MIN_LEAF_SIZE, len(targets) // MAX_LEAF_COUNT),
                max_features=SPLIT_FEATURE_FRACTION,
                random_state=random_state,
            )
            trees.append(tree.fit(*training_data, check_input=False).tree_)
            out_of_fold_predictions[is_held_out] += tree.predict(features[is_held_out], check_input=False)
    return Forest.from_trees(trees), out_of_fold_predictions / TREES_PER_FOLD
