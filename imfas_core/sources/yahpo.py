"""YAHPO Gym: neural surrogates that predict a configuration's score on a dataset at any fidelity."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from imfas_core.metadataset import MetaDataset
from imfas_core.sources.catalog import LCBENCH_TASKS, fetch_yahpo_file, load_lcbench_meta_features
from imfas_core.sources.direction import get_metric_direction
from imfas_core.sources.qualities import load_rbv2_qualities
from imfas_core.sources.sampling import Configuration, sample_latin_hypercube
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, Parameter, make_unknown_name_error, validate_minimum

if TYPE_CHECKING:
    from imfas_core.sources.yahpo_adapter import Surrogate

DEFAULT_CONFIGURATION_COUNT = 50
MAX_CONFIGURATION_COUNT = 10_000
BATCH_SIZE = 500  # larger batches exceed the CPU's cache, and take twice as long per point
MISSING_CATEGORY = "#na#"


@dataclass(frozen=True)
class ScenarioFamily:
    """How a family of scenarios is queried.

    Attributes:
        fidelity_name: The surrogate's input that is the fidelity.
        fidelities: Its values.
        constants: Inputs that are the same in every query.
        targets: The surrogate's output for each metric.
        accuracy_divisor: What converts the surrogate's accuracy to a fraction.
    """

    fidelity_name: str
    fidelities: tuple[float, ...]
    constants: Configuration
    targets: dict[str, str]
    accuracy_divisor: float


RBV2 = ScenarioFamily(
    fidelity_name="trainsize",
    fidelities=tuple(step / 10 for step in range(1, 11)),
    constants={"repl": 10},  # all ten folds of the cross-validation
    targets={"accuracy": "acc", "balanced_accuracy": "bac"}
    | {metric: metric for metric in ("f1", "auc", "brier", "logloss")},
    accuracy_divisor=1,
)
LCBENCH = ScenarioFamily(
    fidelity_name="epoch",
    fidelities=(*range(5, 51, 5), 51),
    constants={},
    targets={metric: f"val_{metric}" for metric in ("accuracy", "balanced_accuracy", "cross_entropy")},
    accuracy_divisor=100,
)


def load(
    name: str, metric: str | None, *, configurations: int = DEFAULT_CONFIGURATION_COUNT, design_seed: int = 0
) -> MetaDataset:
    """Query a surrogate at a Latin hypercube of configurations, on all its datasets.

    Args:
        name: An rbv2 scenario, or "lcbench_surrogate".
        metric: One of the family's `targets`. The default is accuracy.
        configurations: The number of configurations.
        design_seed: The seed of the Latin hypercube.
    """
    scenario, family = ("lcbench", LCBENCH) if name == "lcbench_surrogate" else (name, RBV2)
    metric = metric or "accuracy"
    if metric not in family.targets:
        raise make_unknown_name_error(f"{name} metric", metric, family.targets)
    validate_minimum(0, design_seed=design_seed)
    validate_minimum(2, configurations=configurations)
    if configurations > MAX_CONFIGURATION_COUNT:
        raise InputError(
            t"{Parameter('configurations')} must be <= {MAX_CONFIGURATION_COUNT}, got {configurations}."
        )

    surrogate = open_scenario(scenario)
    fetch_yahpo_file(scenario, "model.onnx")
    meta_features = _load_meta_features(family)
    datasets = sorted(surrogate.instances)
    design = sample_configurations(surrogate, configurations, design_seed)
    predictions = predict_targets(surrogate, family, datasets, design)
    label_width = len(str(configurations - 1))
    labels = [f"c{index:0{label_width}}" for index in range(configurations)]
    return MetaDataset(
        scores=predictions[family.targets[metric]] / (family.accuracy_divisor if metric == "accuracy" else 1),
        datasets=tuple(datasets),
        algorithms=tuple(labels),
        fidelities=np.array(family.fidelities, float),
        metric=metric,
        direction=get_metric_direction(metric),
        listed=np.ones((len(datasets), configurations), bool),
        seconds=predictions[surrogate.config.runtime_name].clip(0),
        meta_features=meta_features,
        algorithm_features=pd.DataFrame(design, labels).sort_index(axis=1),
        source=f"surrogate, YAHPO Gym 1.0.2 {scenario}",
    )


def open_scenario(scenario: str) -> Surrogate:
    """Return yahpo-gym's `BenchmarkSet` for a scenario. Querying it also needs the file "model.onnx"."""
    try:
        from imfas_core.sources.yahpo_adapter import Surrogate
    except ImportError as error:
        raise InputError(
            f"The YAHPO benchmarks need yahpo-gym on Python 3.14 ({error}). Run `make setup` in a checkout, "
            "or `pip install configspace onnxruntime openml && pip install --no-deps yahpo-gym`."
        ) from error
    fetch_yahpo_file(scenario, "config_space.json")
    fetch_yahpo_file(scenario, "encoding.json")
    return Surrogate(scenario)


def sample_configurations(
    surrogate: Surrogate, sample_count: int = DEFAULT_CONFIGURATION_COUNT, seed: int = 0
) -> list[Configuration]:
    """Sample a Latin hypercube of the hyperparameters, without the dataset and the fidelities."""
    excluded_names = [surrogate.config.instance_names, *surrogate.config.fidelity_params]
    return sample_latin_hypercube(surrogate.config_space, sample_count, seed, excluded_names)


def encode_inputs(
    surrogate: Surrogate, family: ScenarioFamily, datasets: list[str], design: list[Configuration]
) -> tuple[Array, Array]:
    """Encode every combination of dataset, configuration and fidelity for the model.

    yahpo-gym validates and encodes each configuration once. Its points differ in two columns only.

    Returns:
        The categorical and the numeric inputs, each of shape (datasets, configurations, fidelities, inputs).
    """
    config = surrogate.config
    dataset_input = config.instance_names
    first_point = {dataset_input: datasets[0], family.fidelity_name: family.fidelities[0], **family.constants}
    encoded = [surrogate._config_to_xs(configuration | first_point) for configuration in design]
    repeats = (len(datasets), 1, len(family.fidelities), 1)
    numeric, categorical = (np.tile(np.stack(rows), repeats) for rows in zip(*encoded, strict=True))

    dataset_codes = np.array([surrogate.encoding[dataset_input][dataset] for dataset in datasets])
    categorical_names = [name for name in config.cat_names if name not in config.drop_predict]
    categorical[..., categorical_names.index(dataset_input)] = dataset_codes[:, None, None]
    numeric[..., config.cont_names.index(family.fidelity_name)] = family.fidelities
    return categorical, numeric


def predict_targets(
    surrogate: Surrogate, family: ScenarioFamily, datasets: list[str], design: list[Configuration]
) -> dict[str, Array]:
    """Return each of the surrogate's outputs by name, with shape (datasets, configurations, fidelities)."""
    surrogate.set_session(multithread=False)
    categorical, numeric = encode_inputs(surrogate, family, datasets, design)
    grid_shape = numeric.shape[:-1]
    categorical = categorical.reshape(-1, categorical.shape[-1])
    numeric = numeric.reshape(-1, numeric.shape[-1])
    batch_outputs = []
    for start in range(0, len(numeric), BATCH_SIZE):
        batch = slice(start, start + BATCH_SIZE)
        outputs = surrogate.session.run(None, {"x_cat": categorical[batch], "x_cont": numeric[batch]})
        batch_outputs.append(outputs[0])
    predictions = np.concatenate(batch_outputs).T.astype(float).reshape(-1, *grid_shape)
    return dict(zip(surrogate.targets, predictions, strict=True))


def list_rbv2_datasets() -> set[str]:
    """Return the dataset ids of rbv2_xgboost, which include those of every other rbv2 scenario."""
    encoding = json.loads(fetch_yahpo_file("rbv2_xgboost", "encoding.json").read_bytes())
    return encoding["task_id"].keys() - {MISSING_CATEGORY}


def _load_meta_features(family: ScenarioFamily) -> pd.DataFrame | None:
    if family is LCBENCH:
        task_ids = {name: task_id for task_id, name in LCBENCH_TASKS.items()}
        return load_lcbench_meta_features().rename(index=task_ids)
    qualities = load_rbv2_qualities(list_rbv2_datasets)
    return None if qualities.empty else qualities
