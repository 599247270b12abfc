"""Reading a params file. Values stay strings until the notebooks' annotations give their types.

YAML's own type resolution would read 1e-3 as a string, 010 as 8 and `no` as False, and would let a repeated
key override the first.
"""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from imfas_core.utils.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 5
MAX_VALUE_COUNT = 100_000  # YAML's aliases let a small file expand exponentially
QUOTED_TEXT_OR_TAB = re.compile(r"""(?P<quoted>"[^"\n]*"|'[^'\n]*')|[\t\xa0]""")


def read_params(path: Path) -> dict[str, Any]:
    """Return the values of a params file by name, as `parse_yaml` gives them."""
    if not path.is_file():
        other_files = ", ".join(map(str, sorted(path.parent.glob("*.yaml"))))
        hint = f"There are: {other_files}." if other_files else "`imfas init DIR` creates examples."
        raise InputError(f"{path}: no such params file. {hint}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} exceeds the size limit of a params file, {MAX_BYTES:,} bytes.")
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))  # YAML allows the same encodings as JSON
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line_number}: this is not UTF-8. Save the file as UTF-8.") from None
    values = parse_yaml(text, str(path))
    if not isinstance(values, dict):
        raise InputError(
            f"{path} must contain lines of the form `name: value`, with a space after the colon."
        )
    return values


def parse_yaml(text: str, origin: str) -> Any:
    """Parse YAML into lists, dicts, strings and None. Error messages start with `origin`."""
    # YAML forbids tabs and no-break spaces as white space. Within quotes they are part of a value.
    text = QUOTED_TEXT_OR_TAB.sub(lambda match: match["quoted"] or "    ", text)
    try:
        return _NodeConverter(origin).convert(yaml.compose(text, yaml.SafeLoader), depth=0)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        line_index = mark.line if mark else 0
        line = "".join(text.splitlines()[line_index : line_index + 1]).strip()
        raise InputError(f"{origin}, line {line_index + 1}: {error.problem}. The line is: {line}") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} contains control characters. Save it as plain UTF-8 text.") from None
    except RecursionError:
        raise InputError(f"{origin}: values are nested more than {MAX_DEPTH} deep.") from None


class _NodeConverter:
    """Converts YAML nodes to Python values, within MAX_DEPTH and MAX_VALUE_COUNT."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.value_count = 0

    def convert(self, node: yaml.Node | None, depth: int) -> Any:
        self.value_count += 1
        if self.value_count > MAX_VALUE_COUNT:
            raise InputError(f"{self.origin} exceeds the limit of {MAX_VALUE_COUNT:,} values.")
        if node is None or node.tag.endswith(":null"):
            return None
        if depth > MAX_DEPTH:
            line_number = node.start_mark.line + 1
            raise InputError(f"{self.origin}, line {line_number}: nested more than {MAX_DEPTH} deep.")
        if isinstance(node, yaml.ScalarNode):
            is_quoted = bool(node.style)
            return None if node.value == "None" and not is_quoted else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, depth + 1) for item in node.value]
        return self._convert_mapping(node, depth)

    def _convert_mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        line_numbers: dict[str, int] = {}
        for key_node, value_node in node.value:
            line_number = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(f"{self.origin}, line {line_number}: a name cannot be a list or a mapping.")
            name = key_node.value
            if name in line_numbers:
                raise InputError(
                    f"{self.origin} sets {name!r} twice, on lines {line_numbers[name]} and {line_number}. "
                    "Keep one."
                )
            line_numbers[name] = line_number
            values[name] = self.convert(value_node, depth + 1)
        return values
