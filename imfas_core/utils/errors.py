"""Errors and warnings about the user's input."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from math import inf
from numbers import Integral, Real
from string.templatelib import Template, convert
from typing import Any

MAX_CHOICES_SHOWN = 30


@dataclass(frozen=True)
class Parameter:
    """A mention of a parameter in an error message, which each interface can spell in its own syntax.

    Attributes:
        name: The name of the keyword argument in Python.
        value: The value to show with it, or None to show the name alone.
    """

    name: str
    value: Any = None

    def __str__(self) -> str:
        return f"`{self.name}`" if self.value is None else f"`{self.name}={self.value!r}`"


class InputError(ValueError):
    """Invalid input. The message names the file or parameter, the rule and the value.

    The message is a string or a template string. A template keeps each interpolated `Parameter` as data, and
    so does an interpolated `InputError`:

        error = InputError(t"{run!r} is past the plan. Set {Parameter('planned')} to at least {epoch:g}.")
        error = InputError(t"{path}: {error}")
        error.format_message(lambda parameter: f"--{parameter.name}")

    Attributes:
        segments: The message, as a sequence of strings and parameters.
    """

    def __init__(self, message: str | Template) -> None:
        self.segments = (message,) if isinstance(message, str) else tuple(_flatten_template(message))
        super().__init__(self.format_message(str))

    @property
    def parameters(self) -> list[Parameter]:
        """The parameters that the message mentions, in order."""
        return [segment for segment in self.segments if isinstance(segment, Parameter)]

    def format_message(self, format_parameter: Callable[[Parameter], str]) -> str:
        """Return the message, with each parameter spelled by `format_parameter`."""
        return "".join(
            format_parameter(segment) if isinstance(segment, Parameter) else segment
            for segment in self.segments
        )


def _flatten_template(template: Template) -> Iterator[str | Parameter]:
    for item in template:
        if isinstance(item, str):
            yield item
        elif isinstance(item.value, Parameter):
            yield item.value
        elif isinstance(item.value, InputError):
            yield from item.value.segments
        elif isinstance(item.value, Template):
            yield from _flatten_template(item.value)
        else:
            yield format(convert(item.value, item.conversion), item.format_spec)


class MissingMetaFeatures(UserWarning):
    """Some datasets have no meta-features, so the training average is used for them."""


def format_names(names: Iterable[object], limit: int = 5) -> str:
    """Return the first `limit` names, quoted and separated by commas, and the number of further ones."""
    quoted_names = [repr(str(name)) for name in names]
    remainder = f" and {len(quoted_names) - limit} more" if len(quoted_names) > limit else ""
    return ", ".join(quoted_names[:limit]) + remainder


def make_unknown_name_error(
    category: str | Parameter, name: object, valid_names: Iterable[str]
) -> InputError:
    """Return the error for a `name` that is not in `valid_names`, with the closest match as a hint.

    Args:
        category: What the name should identify, such as "method" or `Parameter("direction")`.
        name: The invalid name.
        valid_names: The accepted names.
    """
    valid_names = list(valid_names)
    matches = get_close_matches(str(name), valid_names, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    choices = format_names(valid_names, MAX_CHOICES_SHOWN)
    return InputError(t"Unknown {category} {name!r}.{hint} Choose from {choices}.")


def validate_minimum(minimum: float, **parameters: float) -> None:
    """Raise InputError unless each parameter is finite and >= `minimum`.

    An int `minimum` also requires integers. Booleans are rejected.
    """
    required_type, type_name = (Integral, "an integer") if isinstance(minimum, int) else (Real, "a number")
    for name, value in parameters.items():
        if (
            isinstance(value, bool)
            or not isinstance(value, required_type)
            or not minimum <= float(value) < inf
        ):
            raise InputError(t"{Parameter(name)} must be {type_name} >= {minimum:g}, got {value!r}.")
