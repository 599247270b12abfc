"""The parameters that a notebook's parameters cell declares, and the validation of their values."""

import ast
import json
from annotationlib import ForwardRef
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BeforeValidator, Field, FiniteFloat, PydanticUserError, TypeAdapter, ValidationError

from imfas_core.methods import METHODS
from imfas_core.sources import check_benchmark
from imfas_core.utils.errors import InputError, make_unknown_name_error
from imfas_study.runner.custom_methods import is_class_reference

SEED_RANGE = range(2**32)
COUNT_RANGE = range(1, 1_000_001)
# By the last word of a parameter's name.
INTEGER_RANGES = {"seed": SEED_RANGE, "folds": range(2, 1001), "workers": range(1, 1025)}
BENCHMARK_SUFFIXES = ("benchmark", "benchmarks", "table_rows")
METHOD_SUFFIXES = ("method", "methods")

_INFERRED_SCALAR = Annotated[int | FiniteFloat | bool | str, Field(union_mode="left_to_right")]
# The names that an annotation may use, besides the built-in types.
_ANNOTATION_NAMES = {
    "float": FiniteFloat,
    "Literal": Literal,
    "Any": _INFERRED_SCALAR,
    "object": _INFERRED_SCALAR,
}


@dataclass(frozen=True)
class NotebookParameter:
    """An assignment in a parameters cell.

    Attributes:
        name: The variable.
        annotation: The source code of its type.
        default: Its value in the notebook.
    """

    name: str
    annotation: str
    default: Any

    @property
    def accepts_methods(self) -> bool:
        """Whether the value is a method or a list of methods."""
        return self.name.endswith(METHOD_SUFFIXES)

    def convert(self, value: Any) -> Any:
        """Return a value from `parse_yaml` as the annotated type, or raise InputError.

        If the type is a list, a single string stands for a list of one.
        """
        try:
            converted = self._build_adapter().validate_python(value)
        except ValidationError:
            actual = "no value" if value is None else repr(value)
            example = "" if self.default is None else f" The default is {json.dumps(self.default)}."
            raise InputError(f"{self.name} must be {self.annotation}, got {actual}.{example}") from None
        if converted == [] and self.default:
            raise InputError(f"{self.name} must have at least one item, got an empty list.")
        for item in converted if isinstance(converted, list) else [converted]:
            if item is not None and not isinstance(item, bool):
                self._validate_item(item)
        return converted

    def _build_adapter(self) -> TypeAdapter[Any]:
        try:
            value_type: Any = ForwardRef(self.annotation).evaluate(globals=dict(_ANNOTATION_NAMES))
            if any(get_origin(member) is list for member in (value_type, *get_args(value_type))):
                value_type = Annotated[value_type, BeforeValidator(_wrap_string_in_list)]
            return TypeAdapter(value_type)
        except (NameError, TypeError, PydanticUserError) as error:
            raise InputError(
                f"{self.name} has the type {self.annotation}, which a params file cannot set ({error}). "
                "Annotate it with built-in types or Literal."
            ) from None

    def _validate_item(self, item: Any) -> None:
        if self.name.endswith(BENCHMARK_SUFFIXES):
            check_benchmark(str(item))
        elif self.accepts_methods:
            if item not in METHODS and not is_class_reference(item):
                error = make_unknown_name_error("method", item, METHODS)
                raise InputError(t"{error} A class of your own is written module:Class.")
        elif isinstance(item, int):
            valid_range = self._get_integer_range()
            if item not in valid_range:
                raise InputError(
                    f"{self.name} must be from {valid_range[0]} to {valid_range[-1]:,}, got {item}."
                )
        elif isinstance(item, float) and isinstance(self.default, float) and item <= 0 < self.default:
            raise InputError(f"{self.name} must be above 0, got {item:g}.")

    def _get_integer_range(self) -> range:
        defaults = self.default if isinstance(self.default, list) else [self.default]
        last_word = self.name.rpartition("_")[2]
        return INTEGER_RANGES.get(last_word, SEED_RANGE if 0 in defaults else COUNT_RANGE)


def _wrap_string_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def read_schema(notebook_path: Path) -> dict[str, NotebookParameter]:
    """Return the assignments in the cell tagged `parameters`, by name.

    An assignment without an annotation has the type of its default.
    """
    parameters = {}
    try:
        cells = json.loads(notebook_path.read_bytes())["cells"]
        sources = [
            "".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", [])
        ]
        for node in ast.parse("\n".join(sources)).body:
            match node:
                case ast.AnnAssign(target=ast.Name(name), annotation=annotation, value=ast.expr() as value):
                    parameters[name] = NotebookParameter(
                        name, ast.unparse(annotation), ast.literal_eval(value)
                    )
                case ast.Assign(targets=[ast.Name(name)], value=value):
                    default = ast.literal_eval(value)
                    type_name = "Any" if default is None else type(default).__name__
                    parameters[name] = NotebookParameter(name, type_name, default)
    except (ValueError, KeyError, SyntaxError) as error:
        raise InputError(
            f"{notebook_path} must be a notebook whose parameters cell has lines like `epochs: int = 100`: "
            f"{error}"
        ) from None
    return parameters
