"""Text files: decoding, JSON, and the detection of a number that was only partly written."""

import gzip
import json
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import charset_normalizer

from imfas_core.reading.diagnostics import validate_size, warn_user
from imfas_core.utils.errors import InputError

MAX_BYTES = 1_000_000_000
HEAD_BYTES = 1 << 16
ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]  # any bytes are valid Latin-1
LINE_BREAK = re.compile(r"\r\n?|\n")

INCOMPLETE_NUMBER = re.compile(r"[+-]?\d+\.|[+-]?[\d.]+e[+-]?|-|n|i|in")
DECIMAL_NUMBER = re.compile(r"[+-]?\d+(?:[.,](?P<decimals>\d+))?(?:e[+-]?(?P<exponent>\d+))?", re.IGNORECASE)
# A number with this many decimals is accurate enough even if it was cut.
ACCURATE_DECIMAL_COUNT = 6
# Numbers with at most this many decimals were probably typed, and then vary in length.
TYPED_DECIMAL_COUNT = 2


def read_head(path: Path, size: int = HEAD_BYTES) -> bytes:
    """Return the first `size` bytes of a file."""
    try:
        with path.open("rb") as file:
            return file.read(min(size, path.stat().st_size))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def read_text(path: Path) -> str:
    """Return the text of a file, which may be gzipped."""
    try:
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as file:
                data = file.read(MAX_BYTES + 1)
        else:
            validate_size(path, path.stat().st_size, MAX_BYTES, "bytes")
            data = path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}. Check the file, or export it again.") from error
    validate_size(path, len(data), MAX_BYTES, "bytes")
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    # Concatenated files have a byte-order mark at each boundary. A crash can leave a tail of zero bytes.
    return str(matches.best()).replace("\ufeff", "").rstrip("\0")


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file."""
    text = read_text(path)
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not a JSON object: {error}. Correct or remove it.") from error


def read_json_records(path: Path) -> list[dict[str, Any]]:
    """Return the objects of a JSON list, or of JSON lines. Plain text and a partial last line are skipped."""
    text = read_text(path)
    if re.match(r"\s*\[\s*\{", text):
        with suppress(ValueError):
            return [record for record in json.loads(text) if isinstance(record, dict)]
    lines = LINE_BREAK.split(text)
    records = []
    for line_number, line in enumerate(lines, 1):
        if not line.lstrip().startswith("{") or line.lstrip().startswith("{'"):  # a printed dict is text
            continue
        try:
            records.append(json.loads(line))
        except ValueError as error:
            if line_number < len(lines):
                message = f"{path}, line {line_number} is not JSON: {error}. Remove the line."
                raise InputError(message) from None
    return records


def check_last_number(path: Path, number: str, previous_numbers: Sequence[str]) -> bool:
    """Return whether the `number` that ends a file with no final newline is complete.

    A well-formed number is rejected, with a warning, if it is shorter than all `previous_numbers` of its
    column: "0" after "0.561" and "0.556" is the start of a score, and not a score.
    """
    if INCOMPLETE_NUMBER.fullmatch(number):
        return False
    match = DECIMAL_NUMBER.fullmatch(number)
    previous_matches = list(filter(None, map(DECIMAL_NUMBER.fullmatch, previous_numbers)))
    if not (match and previous_matches and _is_shorter(match, previous_matches)):
        return True
    warn_user(
        f"{path}: the last line was skipped, because it has no newline and {number!r} may be the start of a "
        "longer number. If the line is complete, add the newline."
    )
    return False


def _is_shorter(number: re.Match[str], previous_numbers: list[re.Match[str]]) -> bool:
    exponent_length = min(len(previous["exponent"] or "") for previous in previous_numbers)
    if number["exponent"] or exponent_length:
        return len(number["exponent"] or "") < exponent_length
    decimal_count = len(number["decimals"] or "")
    previous_decimal_counts = [len(previous["decimals"] or "") for previous in previous_numbers]
    if not decimal_count:
        return len(number[0]) < min(len(previous[0]) for previous in previous_numbers)
    is_typed = max(previous_decimal_counts) <= TYPED_DECIMAL_COUNT
    return not is_typed and decimal_count < min(*previous_decimal_counts, ACCURATE_DECIMAL_COUNT)
