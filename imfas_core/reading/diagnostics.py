"""How the readers report problems: warnings, size limits, and the location of an error."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from imfas_core.utils.errors import InputError

PACKAGE_DIRECTORY = str(Path(__file__).parent)


class ReadingWarning(UserWarning):
    """The input is ambiguous. The message says how it was read, and how to get the other reading."""


class SkippedInputWarning(ReadingWarning):
    """A directory, file or line that may hold scores was not read."""


def warn_user(message: str, category: type[ReadingWarning] = SkippedInputWarning) -> None:
    """Issue a warning that is attributed to the caller of this package."""
    warnings.warn(message, category, skip_file_prefixes=(PACKAGE_DIRECTORY,))


def validate_size(location: object, size: int, limit: int, unit: str) -> None:
    """Raise InputError if `size` exceeds `limit`."""
    if size > limit:
        raise InputError(f"{location} is past the limit of {limit:,} {unit}. Keep fewer steps or fewer runs.")


@contextmanager
def add_error_location(location: object) -> Iterator[None]:
    """Prefix `location` to the message of any InputError that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(t"{location}: {error}") from error.__cause__
