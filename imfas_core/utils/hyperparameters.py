"""The canonical form of a hyperparameter configuration, and its label."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

type Hyperparameters = Mapping[str, object]

MISSING_VALUE_TEXTS = ("", "None", "nan", "<NA>")
SIGNIFICANT_DIGITS = 10
MAX_LABEL_LENGTH = 60
ABBREVIATED_DIGITS = 3
DIGEST_LENGTH = 12


def normalize_hyperparameters(hyperparameters: Hyperparameters, prefix: str = "") -> dict[str, object]:
    """Return a flat, sorted configuration that is equal whether it was read from a database or from text.

    Args:
        hyperparameters: Values by name. Nested mappings are flattened to names such as `optimizer.lr`.
        prefix: Text to prepend to every name.

    Returns:
        Integers, floats rounded to `SIGNIFICANT_DIGITS`, and strings, without the missing values.
        Names are in lowercase, unless two of them differ only in case.
    """
    flattened: dict[str, object] = {}
    for name, value in hyperparameters.items():
        if isinstance(value, Mapping):
            flattened |= normalize_hyperparameters(value, f"{prefix}{name}.")
        elif (text := str(value)) not in MISSING_VALUE_TEXTS:
            flattened[f"{prefix}{name}".rstrip(".")] = _parse_value(text)
    lowercased = {name.casefold(): value for name, value in flattened.items()}
    has_collision = len(lowercased) < len(flattened)
    return dict(sorted((flattened if has_collision else lowercased).items()))


@lru_cache(4096)
def _parse_value(text: str) -> int | float | str:
    if "_" not in text:  # int() and float() would parse the layer widths "128_64" as one number
        with suppress(ValueError):
            return int(text)
        with suppress(ValueError):
            return float(f"{float(text):.{SIGNIFICANT_DIGITS}g}")
    return text.capitalize() if text.lower() in ("true", "false") else text


def format_configuration_label(configuration: Hyperparameters) -> str:
    """Return a label of at most `MAX_LABEL_LENGTH` characters that identifies a configuration.

    Args:
        configuration: The result of `normalize_hyperparameters`.

    Returns:
        The `name=value` pairs or, if they are too long, a prefix of them and a digest of all of them.
    """
    label = _format_pairs(configuration, SIGNIFICANT_DIGITS)
    if len(label) <= MAX_LABEL_LENGTH:
        return label
    suffix = f"… #{hashlib.sha256(label.encode()).hexdigest()[:DIGEST_LENGTH]}"
    return _format_pairs(configuration, ABBREVIATED_DIGITS)[: MAX_LABEL_LENGTH - len(suffix)] + suffix


def _format_pairs(configuration: Hyperparameters, digit_count: int) -> str:
    return ", ".join(
        f"{name}={value}" if isinstance(value, str) else f"{name}={value:.{digit_count}g}"
        for name, value in configuration.items()
    )
