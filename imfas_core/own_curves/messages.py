"""Messages for a terminal. `cli.py` imports this module at start-up, so it has no slow import."""

import shlex

from imfas_core.utils.errors import InputError, Parameter


def escape_control_characters(text: str) -> str:
    """Spell out the characters that could move a terminal's cursor or reverse a line of a page."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


def format_error(error: InputError | OSError) -> str:
    """Return the message with its parameters as flags. It may quote a file, so it is escaped line by line."""
    message = error.format_message(format_flag) if isinstance(error, InputError) else str(error)
    return "\n".join(map(escape_control_characters, message.split("\n")))


def format_flag(parameter: Parameter) -> str:
    """Return the parameter as it is typed on the command line, such as `--columns fidelity=round`."""
    flag = f"--{parameter.name.replace('_', '-')}"
    if parameter.value is None:
        return flag
    if isinstance(parameter.value, dict):
        pairs = [f"{key}={item}" for key, value in parameter.value.items() for item in _list_words(value)]
        return " ".join(f"{flag} {shlex.quote(pair)}" for pair in pairs)
    return f"{flag} {shlex.join(_list_words(parameter.value))}"


def _list_words(value: object) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list | tuple) else [str(value)]
