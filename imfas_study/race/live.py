"""A task for a live race: LCDB's twenty scikit-learn learners on scikit-learn's handwritten digits."""

import warnings
from collections.abc import Sequence
from time import process_time
from typing import Any

import pandas as pd
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.utils import all_estimators

from imfas_core.metadataset import MetaDataset

TRAINING_ROW_COUNT = 500
MAX_PIXEL_VALUE = 16


def exclude_digits(history: MetaDataset) -> MetaDataset:
    """Return `history` without optdigits, of which scikit-learn's digits are a subset."""
    return history.select(name for name in history.datasets if "optdigits" not in name)


class DigitsTask:
    """A fidelity is a fraction of the training rows. Learners have default hyperparameters, as in LCDB."""

    def __init__(self, seed: int = 0) -> None:
        pixels, labels = load_digits(return_X_y=True)
        self._inputs, self._validation_inputs, self._labels, self._validation_labels = train_test_split(
            pixels / MAX_PIXEL_VALUE,
            labels,
            train_size=TRAINING_ROW_COUNT,
            stratify=labels,
            random_state=seed,
        )
        self._seed, self._classifier_classes = seed, dict(all_estimators("classifier"))
        self.meta_features = {
            "NumberOfInstances": len(pixels),
            "NumberOfFeatures": pixels.shape[1] + 1,  # OpenML counts the label.
            "NumberOfClasses": len(set(labels)),
        }

    def train_learner(self, algorithm: str, fidelity: float) -> tuple[float | None, float]:
        """Return the validation accuracy, or None if the learner fails, and the CPU seconds taken."""
        row_count, start_time = round(fidelity * TRAINING_ROW_COUNT), process_time()
        try:
            with warnings.catch_warnings(action="ignore"):  # Few rows cause convergence warnings.
                learner = self._create_learner(algorithm).fit(
                    self._inputs[:row_count], self._labels[:row_count]
                )
                accuracy = learner.score(self._validation_inputs, self._validation_labels)
        except ValueError, KeyError:  # A class has too few rows, or scikit-learn has removed the learner.
            accuracy = None
        return accuracy, process_time() - start_time

    def train_all(self, algorithms: Sequence[str]) -> pd.DataFrame:
        """Return the `accuracy` and `seconds` of a full training of each algorithm."""
        rows = [self.train_learner(algorithm, 1) for algorithm in algorithms]
        return pd.DataFrame(
            rows, pd.Index(algorithms, name="algorithm"), ["accuracy", "seconds"], dtype=float
        )

    def _create_learner(self, algorithm: str) -> Any:
        class_name, _, kernel = algorithm.partition("_")
        learner = self._classifier_classes[class_name](**({"kernel": kernel} if kernel else {}))
        if "random_state" in learner.get_params():
            learner.set_params(random_state=self._seed)
        return learner
