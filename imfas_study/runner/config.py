"""From a params file and command-line overrides to a validated `RunConfig`."""

import re
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from imfas_core.files import STUDY_DIRECTORY
from imfas_core.utils.errors import InputError, make_unknown_name_error
from imfas_study.runner.custom_methods import CustomMethod, import_custom_method, is_class_reference
from imfas_study.runner.params_file import parse_yaml, read_params
from imfas_study.runner.schema import NotebookParameter, read_schema

# The siblings of outputs/<name>: the run in progress, the run before the latest, and older runs.
DIRECTORY_SUFFIXES = (".partial", ".previous", ".earlier")
NOTEBOOKS_PARAMETER = NotebookParameter("notebooks", "list[str]", ["01_meta_dataset"])
OUTPUT_PARAMETER_NAME = "output_dir"
OVERRIDE_ORIGIN = "-p"
NULL_SPELLINGS = ("null", "None", "~")


@dataclass(frozen=True)
class NotebookConfig:
    """What one notebook runs with.

    Attributes:
        path: The notebook's file.
        defaults: The value of each parameter that it declares.
        arguments: The values that the params file and the overrides set.
        custom_methods: The user's classes whose names are among the arguments.
    """

    path: Path
    defaults: dict[str, Any]
    arguments: dict[str, Any] = field(default_factory=dict)
    custom_methods: list[CustomMethod] = field(default_factory=list)


@dataclass(frozen=True)
class RunConfig:
    """The name of a run's directory in outputs/, and its notebooks in the listed order."""

    name: str
    notebooks: list[NotebookConfig]


class _RawValue(NamedTuple):
    """A value from `parse_yaml`, and the params file or option that set it."""

    value: Any
    origin: str


def load_run_config(
    params_path: Path, overrides: Sequence[Sequence[str]] = (), name: str | None = None
) -> RunConfig:
    """Read and validate the parameters of a run, without running anything.

    Args:
        params_path: The params file.
        overrides: (name, text) pairs that take precedence over the file.
        name: The run's name. The default is the stem of `params_path`.

    Raises:
        InputError: The name, a notebook, a parameter or a value is invalid.
    """
    name = params_path.stem if name is None else name
    if not re.fullmatch(r"\w[\w .+=-]*", name) or name.endswith(DIRECTORY_SUFFIXES):
        raise InputError(f"{name!r} cannot name a directory in outputs/. Choose another with --name.")
    raw_values = _read_raw_values(params_path, overrides)
    if "notebooks" not in raw_values:
        raise InputError(f"{params_path} must list its notebooks, as in `notebooks: [01_meta_dataset]`.")

    available_notebooks = find_notebooks(params_path)
    selection = raw_values.pop("notebooks")
    with _prefix_errors(selection.origin):
        schemas = {
            path: read_schema(path) for path in _select_notebooks(selection.value, available_notebooks)
        }
    valid_names = {parameter_name for schema in schemas.values() for parameter_name in schema}
    # If an override selects some of the file's notebooks, the file's values for the others are unused.
    unused_names: set[str] = set()
    if selection.origin == OVERRIDE_ORIGIN:
        unused_names = set().union(*map(read_schema, available_notebooks.values())) - valid_names
    for parameter_name, raw_value in raw_values.items():
        if parameter_name not in unused_names or raw_value.origin == OVERRIDE_ORIGIN:
            with _prefix_errors(raw_value.origin):
                _validate_parameter_name(parameter_name, valid_names)

    notebooks = [_configure_notebook(path, schema, raw_values) for path, schema in schemas.items()]
    return RunConfig(name, notebooks)


def find_notebooks(params_path: Path) -> dict[str, Path]:
    """Return the notebooks by name.

    The precedence is: notebooks/ beside the params file's directory, then in the working directory, then
    in the package.
    """
    roots = (STUDY_DIRECTORY, Path.cwd(), params_path.absolute().parent.parent)
    return {path.stem: path for root in roots for path in sorted(root.glob("notebooks/[!.]*.ipynb"))}


def _read_raw_values(params_path: Path, overrides: Sequence[Sequence[str]]) -> dict[str, _RawValue]:
    raw_values = {
        name: _RawValue(value, str(params_path)) for name, value in read_params(params_path).items()
    }
    for name, text in overrides:
        is_yaml = text.lstrip().startswith(("[", "{")) or text in NULL_SPELLINGS
        value = parse_yaml(text, f"{OVERRIDE_ORIGIN} {name}") if is_yaml else text
        raw_values[name] = _RawValue(value, OVERRIDE_ORIGIN)
    return raw_values


def _select_notebooks(value: Any, available_notebooks: dict[str, Path]) -> list[Path]:
    paths = []
    for item in NOTEBOOKS_PARAMETER.convert(value):
        name = item.removeprefix("notebooks/").removesuffix(".ipynb")
        if name not in available_notebooks:
            raise make_unknown_name_error("notebook", name, available_notebooks)
        paths.append(available_notebooks[name])
    return paths


def _validate_parameter_name(name: str, valid_names: set[str]) -> None:
    if name == OUTPUT_PARAMETER_NAME:
        raise InputError(f"{name} is set by `imfas run`. Choose the directory with --name.")
    if name not in valid_names:
        choices = sorted(valid_names - {OUTPUT_PARAMETER_NAME} | {"notebooks"})
        raise make_unknown_name_error("parameter", name, choices)


def _configure_notebook(
    path: Path, schema: dict[str, NotebookParameter], raw_values: dict[str, _RawValue]
) -> NotebookConfig:
    config = NotebookConfig(path, defaults={name: parameter.default for name, parameter in schema.items()})
    for name, raw_value in raw_values.items():
        if name in schema:
            with _prefix_errors(raw_value.origin):
                value = schema[name].convert(raw_value.value)
                if schema[name].accepts_methods:
                    value = _resolve_methods(value, config.custom_methods)
            config.arguments[name] = value
    return config


def _resolve_methods(value: Any, custom_methods: list[CustomMethod]) -> Any:
    """Replace each `module:Class` in `value` with the class's name, and append it to `custom_methods`."""
    if isinstance(value, list):
        return [_resolve_methods(item, custom_methods) for item in value]
    if not is_class_reference(value):
        return value
    method = import_custom_method(value)
    if any(other.name == method.name and other != method for other in custom_methods):
        raise InputError(
            f"The method {value} has the name {method.name!r} of another method. Set its `name`."
        )
    custom_methods.append(method)
    return method.name


@contextmanager
def _prefix_errors(origin: str) -> Generator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(t"{origin}: {error}") from None
