"""The files of hyperparameters that trainers save beside a log, and the planned length that they state."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from imfas_core.reading.files.directory import Directory
from imfas_core.reading.files.text import read_json_object, read_text
from imfas_core.utils.errors import InputError
from imfas_core.utils.hyperparameters import Hyperparameters

# Ray Tune's and Lightning's files hold hyperparameters alone. The others hold a whole command line.
COMMAND_LINE_FILES = ("args.yaml", "opt.yaml")
HYPERPARAMETER_FILES = ("params.json", "hparams.yaml", *COMMAND_LINE_FILES)
# Arguments that say where and on what data a run is made, and do not describe the candidate.
ENVIRONMENT_ARGUMENT = re.compile(
    r"name|project|experiment|output|resume|exist_ok|device|workers|(local_)?rank|data|dataset|.*_dir"
)
# For each unit, the hyperparameters that limit training, in order of preference.
LIMIT_NAMES = {
    "epoch": ("max_epochs", "epochs", "num_epochs", "n_epochs"),
    "step": ("max_steps", "total_timesteps"),
}
POSITIVE_INTEGER = re.compile(r"[1-9]\d*(\.0)?")


def read_hyperparameters(directory: Directory) -> dict[str, Any]:
    """Return the contents of the directory's file of hyperparameters, or an empty dict if it has none."""
    name = next((name for name in HYPERPARAMETER_FILES if name in directory.file_names), None)
    if name is None:
        return {}
    path = directory.path / name
    values = read_json_object(path) if path.suffix == ".json" else read_yaml_mapping(path)
    if name in COMMAND_LINE_FILES:
        return {key: value for key, value in values.items() if not ENVIRONMENT_ARGUMENT.fullmatch(str(key))}
    return values


def find_plans(hyperparameters: Hyperparameters) -> dict[str, float]:
    """Return the run's planned length by unit, from hyperparameters such as `max_epochs`."""
    plans = {}
    for unit, names in LIMIT_NAMES.items():
        limits = (str(hyperparameters[name]) for name in names if name in hyperparameters)
        if limit := next(filter(POSITIVE_INTEGER.fullmatch, limits), None):
            plans[unit] = float(limit)
    return plans


def read_yaml_mapping(path: Path) -> dict[str, Any]:
    """Return the mapping in a YAML file. Tagged Python objects are read as data and are never built."""
    text = read_text(path)
    try:
        return dict(yaml.load(text, _get_loader_class()) or {})
    except (ValueError, TypeError, LookupError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{path} is not a YAML mapping: {error}. Correct or remove it.") from error


@cache
def _get_loader_class() -> Any:
    loader_class: Any = type("Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
    loader_class.add_multi_constructor("", _convert_tagged_node)
    return loader_class


def _convert_tagged_node(loader: Any, tag: str, node: Any) -> object:
    """Return a tagged object as its class name and public fields, and a NumPy scalar as a number."""
    qualified_name = tag.rpartition(":")[2]
    class_name = qualified_name.rpartition(".")[2]
    if node.id == "scalar":
        return node.value or qualified_name
    if node.id == "mapping":
        fields = {
            str(key.value): loader.construct_object(value, deep=True)
            for key, value in node.value
            if not str(key.value).startswith("_")
        }
        class_field = {} if class_name == "Namespace" else {"": class_name}
        return fields.get("dictitems") or class_field | fields
    items = loader.construct_sequence(node, deep=True)
    if qualified_name.startswith("numpy") and class_name == "scalar":
        dtype, data = items
        type_code, byte_order = dtype["args"][0], dtype["state"][1]
        if re.fullmatch(r"[fiub]\d+", type_code):
            return np.frombuffer(data, byte_order + type_code)[0]
        if type_code.startswith("U"):
            return data.decode("utf-32-be" if byte_order == ">" else "utf-32-le")
    return f"{class_name}({', '.join(map(str, items))})" if "python/object" in tag else items
