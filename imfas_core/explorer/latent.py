"""Two-dimensional projections of a ranker's hidden states."""

import numpy as np
from scipy.spatial.distance import cdist

from imfas_core.explorer.json_values import Json, select_even_indices, to_rounded_list
from imfas_core.ranker import RecurrentRanker
from imfas_core.sources.titles import get_dataset_titles
from imfas_core.utils.curves import Array
from imfas_core.utils.labels import shorten_labels

NEIGHBOR_COUNT = 3
NEIGHBOR_LABEL_WIDTH = 24
MAX_DRAWN_PATH_COUNT = 120  # The components and the neighbors use all paths.
EQUAL_STATE_TOLERANCE = 1e-6
# The view includes a path's first point if that enlarges neither axis by more than this factor.
MAX_START_ZOOM_FACTOR = 3


class StateProjection:
    """The first two principal components of hidden states.

    Step 0 is projected but not fitted: it precedes any input to the LSTM, and has another scale.

    Attributes:
        explained_variance: (2,) the fraction of the variance along each component.
        paths: (path_count, step_count, 2) the projected states.
    """

    def __init__(self, states: Array) -> None:
        """Fit the components to `states` of shape (path_count, step_count, width)."""
        samples = states[:, 1:].reshape(-1, states.shape[-1]).astype(float)
        self._mean = samples.mean(axis=0)
        samples -= self._mean
        variances, eigenvectors = np.linalg.eigh(samples.T @ samples)
        components = eigenvectors[:, ::-1][:, :2]
        # An eigenvector's sign is arbitrary. This choice makes the mean path run right and up.
        mean_displacement = (states[:, -1] - states[:, 1]).mean(axis=0) @ components
        self._components = components * np.where(mean_displacement < 0, -1, 1)
        self.explained_variance = variances[::-1][:2].clip(0) / (variances.sum() or 1)
        self.paths = self.transform(states)

    def transform(self, states: Array) -> Array:
        """Project `states` of shape (..., width) to shape (..., 2)."""
        return (states - self._mean) @ self._components


def compute_path_corners(path: Array) -> Array:
    """Return the (2, 2) lower and upper corners of a view that fits `path` of shape (step_count, 2).

    A first point that lies far from the others is left out, as it would shrink the rest of the path.
    """
    later_size = np.ptp(path[1:], axis=0) if len(path) > 1 else np.zeros(2)
    is_start_distant = (np.ptp(path, axis=0) > MAX_START_ZOOM_FACTOR * later_size).any()
    points = path[1:] if is_start_distant and later_size.all() else path
    return np.stack([points.min(axis=0), points.max(axis=0)])


def project_run_states(states: Array) -> Json:
    """Return a scene's fields for `states` of shape (run_count, position_count, width).

    The components are fitted to these states alone, so they need no history.
    """
    if states.shape[1] < 2:  # No score has been read.
        return {}
    projection = StateProjection(states)
    return {
        "runPaths": to_rounded_list(projection.paths, 3),
        "explainedVariance": to_rounded_list(projection.explained_variance, 6),
    }


class HistoryProjection:
    """The hidden states of a ranker's training datasets, as the map on which other datasets are drawn."""

    def __init__(self, ranker: RecurrentRanker) -> None:
        self._states = ranker.hidden_states(ranker.history)
        self._projection = StateProjection(self._states)
        titles = list(get_dataset_titles(ranker.history).values())
        labels = shorten_labels(titles, NEIGHBOR_LABEL_WIDTH)
        self._labels = [labels[title] for title in titles]

        paths = self._projection.paths
        self.json = {
            "count": len(paths),
            "paths": to_rounded_list(paths[select_even_indices(len(paths), MAX_DRAWN_PATH_COUNT)], 4),
            "explainedVariance": to_rounded_list(self._projection.explained_variance, 6),
        }

    def project_dataset(self, states: Array, prefixes: Array) -> Json:
        """Return a scene's fields for one dataset's `states` of shape (step_count, width) at `prefixes`."""
        steps = prefixes.clip(max=len(states) - 1)  # The last fidelity is never an input.
        path = self._projection.transform(states[steps])
        return {
            "datasetPath": to_rounded_list(path, 6),
            "pathCorners": to_rounded_list(compute_path_corners(path), 6),
            "neighbors": [self._find_neighbors(states[step], step) for step in steps],
        }

    def _find_neighbors(self, state: Array, step: int) -> list[Json]:
        """Return the training datasets whose states at `step` are nearest to `state`, before projection."""
        history_states = self._states[:, step]
        # Without meta-features, all datasets have the same state at step 0.
        if len(history_states) > 1 and np.ptp(history_states, axis=0).max() < EQUAL_STATE_TOLERANCE:
            return []
        distances = cdist(state[None], history_states)[0]
        return [
            {"name": self._labels[index], "point": to_rounded_list(self._projection.paths[index, step], 4)}
            for index in distances.argsort(kind="stable")[:NEIGHBOR_COUNT]
        ]
