"""A user's own `Ranker` or `Forecaster`, which a params file names as `module:Class`."""

import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from imfas_core.methods import METHODS
from imfas_core.utils.errors import InputError

CLASS_REFERENCE = re.compile(r"\w+(\.\w+)*:\w+")


@dataclass(frozen=True)
class CustomMethod:
    """A class that a notebook can use by its name once it has imported the module.

    Attributes:
        name: The class's `name`.
        module: The name of its module.
        source_path: The module's file, or the directory of its top-level package.
    """

    name: str
    module: str
    source_path: Path


def is_class_reference(value: object) -> bool:
    """Return whether `value` has the form `module:Class`."""
    return isinstance(value, str) and CLASS_REFERENCE.fullmatch(value) is not None


def import_custom_method(reference: str) -> CustomMethod:
    """Import `module:Class` as a kernel would: from the working directory, or from the environment.

    Raises:
        InputError: The import fails, the object is not a ranker class, or its `name` is taken.
    """
    from imfas_core import Ranker, make_ranker

    module_name, class_name = reference.split(":")
    working_directory = str(Path.cwd())
    sys.path.insert(0, working_directory)
    try:
        ranker_class = getattr(import_module(module_name), class_name)
    except Exception as error:  # the user's module can raise anything
        raise InputError(
            f"Could not import the method {reference} ({type(error).__name__}: {error}). "
            "Its module must be in the current directory, or be installed."
        ) from error
    finally:
        with suppress(ValueError):
            sys.path.remove(working_directory)

    if not (isinstance(ranker_class, type) and issubclass(ranker_class, Ranker)):
        raise InputError(f"The method {reference} must be a subclass of imfas_core.Ranker or Forecaster.")
    try:
        name = ranker_class.name
        is_name_taken = name in METHODS or type(make_ranker(name)) is not ranker_class
    except (AttributeError, TypeError) as error:
        raise InputError(f"The method {reference} cannot be created with default options: {error}") from error
    if is_name_taken:
        raise InputError(f"The method {reference} has the name {name!r} of another method. Set its `name`.")

    top_module = sys.modules[module_name.partition(".")[0]]
    source_path = next(iter(getattr(top_module, "__path__", [])), None) or top_module.__file__
    return CustomMethod(name, module_name, Path(str(source_path)))
