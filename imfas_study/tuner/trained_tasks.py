"""Tasks whose small models really train, on data that ships with scikit-learn."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from sklearn import datasets
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

from imfas_core.tuning.space import Params, SearchSpace
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import make_unknown_name_error
from imfas_study.tuner.suites import RunStarter, Task

STEP_COUNT = 20
TREES_PER_STEP = 2
MAX_TRAINING_ROW_COUNT = 500
PHOTO_PIXEL_STRIDE = 13
MIN_PROBABILITY = 1e-15
REFERENCE_RUN_COUNT = 11

NETWORK_SPACE: dict[str, BaseDistribution] = {
    "solver": CategoricalDistribution(["adam", "sgd"]),
    "activation": CategoricalDistribution(["relu", "tanh"]),
    "learning_rate": FloatDistribution(1e-4, 0.3, log=True),
    "weight_decay": FloatDistribution(1e-5, 10, log=True),
    "batch_size": IntDistribution(48, 200, log=True),
    "width": IntDistribution(8, 64, log=True),
    "depth": IntDistribution(1, 2),
}
BOOSTING_SPACE: dict[str, BaseDistribution] = {
    "learning_rate": FloatDistribution(0.01, 1, log=True),
    "max_depth": IntDistribution(1, 6),
    "min_samples_leaf": IntDistribution(1, 60, log=True),
    "subsample": FloatDistribution(0.3, 1),
    "max_features": FloatDistribution(0.05, 0.5),
}


class DataSplit(NamedTuple):
    """Standardized inputs and their targets."""

    training_inputs: Array
    validation_inputs: Array
    training_targets: Array
    validation_targets: Array


@dataclass(frozen=True, eq=False)
class TrainedTask(Task):
    """A model that is trained on demand. Its score is a validation loss.

    Attributes:
        dataset: The name of a scikit-learn dataset, or "photo".
        train_model: Takes the data, the hyperparameters and a seed, and yields the loss after each step.
    """

    dataset: str
    train_model: Callable[[DataSplit, Params, int], Iterator[float]]

    def create_run_starter(self, seed: int) -> RunStarter:
        """Return a function that starts a lazy training. Each run gets its own seed."""
        run_indices = count()

        def start_run(params: Params) -> Iterator[float]:
            run_seed = int(np.random.default_rng([seed, next(run_indices)]).integers(2**31))
            return self.train_model(load_split(self.dataset), params, run_seed)

        return start_run

    @cached_property
    def reference_scores(self) -> Array:
        """The final losses of `REFERENCE_RUN_COUNT` random configurations."""
        space, start_run = SearchSpace(self.space), self.create_run_starter(seed=0)
        points = space.sample(np.random.default_rng(0), REFERENCE_RUN_COUNT)
        return np.array([list(start_run(space.decode(point)))[-1] for point in points])


@cache
def load_split(dataset: str) -> DataSplit:
    """Return a fixed split. The dataset "photo" maps the position of a pixel to its brightness."""
    if dataset == "photo":
        image = datasets.load_sample_image("flower.jpg")[::PHOTO_PIXEL_STRIDE, ::PHOTO_PIXEL_STRIDE]
        inputs, targets = np.argwhere(np.ones(image.shape[:2])), image.mean(axis=2).ravel()
    else:
        inputs, targets = getattr(datasets, f"load_{dataset}")(return_X_y=True)
    if targets.dtype == float:
        targets = (targets - targets.mean()) / targets.std()
    row_count = min(MAX_TRAINING_ROW_COUNT, len(inputs) // 2)
    split = DataSplit(*train_test_split(inputs, targets, train_size=row_count, random_state=0))
    scaler = StandardScaler().fit(split.training_inputs)
    return split._replace(
        training_inputs=scaler.transform(split.training_inputs),
        validation_inputs=scaler.transform(split.validation_inputs),
    )


def train_network(data: DataSplit, params: Params, seed: int) -> Iterator[float]:
    """Yield a multilayer perceptron's validation loss after each epoch, or NaN once it has diverged."""
    is_regression = data.training_targets.dtype == float
    model = (MLPRegressor if is_regression else MLPClassifier)(
        hidden_layer_sizes=[params["width"]] * params["depth"],
        activation=params["activation"],
        solver=params["solver"],
        alpha=params["weight_decay"],
        batch_size=params["batch_size"],
        learning_rate_init=params["learning_rate"],
        random_state=np.random.RandomState(seed),  # An integer would shuffle every epoch in the same way.
    )
    train_epoch = partial(model.partial_fit, data.training_inputs, data.training_targets)
    options = {} if is_regression else {"classes": np.unique(data.training_targets)}
    for _ in range(STEP_COUNT):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Diverging weights overflow.
            try:
                loss = _compute_validation_loss(train_epoch(**options), data)
            except ValueError:  # scikit-learn rejects weights that are not finite.
                loss = np.nan
        yield loss


def train_boosting(data: DataSplit, params: Params, seed: int) -> Iterator[float]:
    """Yield gradient boosting's validation loss after each `TREES_PER_STEP` trees."""
    model = GradientBoostingClassifier(**params, warm_start=True, random_state=seed)
    for step in range(1, STEP_COUNT + 1):
        model.set_params(n_estimators=TREES_PER_STEP * step).fit(data.training_inputs, data.training_targets)
        yield _compute_validation_loss(model, data)


def _compute_validation_loss(model: Any, data: DataSplit) -> float:
    """Return the squared error of a regressor, or the log loss of a classifier."""
    targets = data.validation_targets
    if targets.dtype == float:
        return ((model.predict(data.validation_inputs) - targets) ** 2).mean()
    probabilities = model.predict_proba(data.validation_inputs)[np.arange(len(targets)), targets]
    return -np.log(probabilities.clip(MIN_PROBABILITY)).mean()


TRAINED_TASKS = {
    name: TrainedTask(name, space, "minimize", STEP_COUNT, dataset, train_model)
    for name, space, dataset, train_model in [
        ("digits_network", NETWORK_SPACE, "digits", train_network),
        ("diabetes_network", NETWORK_SPACE, "diabetes", train_network),
        ("photo_network", NETWORK_SPACE, "photo", train_network),
        ("cancer_boosting", BOOSTING_SPACE, "breast_cancer", train_boosting),
    ]
}


def get_trained_task(name: str) -> TrainedTask:
    """Return the entry of `TRAINED_TASKS`."""
    if name not in TRAINED_TASKS:
        raise make_unknown_name_error("task", name, TRAINED_TASKS)
    return TRAINED_TASKS[name]
