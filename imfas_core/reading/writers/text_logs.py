"""Text logs: printed output that the user's `pattern` parses, and lines of the form "step tag value"."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from imfas_core.reading.files.directory import Directory
from imfas_core.reading.files.formats import remove_suffixes
from imfas_core.reading.files.text import LINE_BREAK, check_last_number, read_text
from imfas_core.reading.names import ColumnNames
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import LOGGED_NAN, RunLog
from imfas_core.reading.tables.columns import KEY_COLUMNS, LogColumns
from imfas_core.reading.tables.raw_table import RawTable
from imfas_core.reading.tables.roles import infer_column_roles
from imfas_core.reading.tables.single_run import build_run_log
from imfas_core.utils.curves import fill_forward
from imfas_core.utils.errors import InputError, Parameter

# The files in a directory that `pattern` is applied to. PBS and Grid Engine name theirs job.o123.
TEXT_LOG_NAME = re.compile(r".*\.(out|err|log|txt|stdout|stderr|[oe]\d+)(\.gz)?|std(out|err)", re.IGNORECASE)
# nanoGPT's successors write these, with no header.
TAGGED_LINE = re.compile(
    r"^[ \t]*(?P<step>\d+)[ \t]+(?P<tag>[A-Za-z]\S*)[ \t]+(?P<value>\S+)[ \t]*$", re.MULTILINE
)
COLOR_CODE = re.compile(r"\x1b\[[\d;]*m")
SCORE_GROUPS = ("score", "value")
REFERENCE_MATCH_COUNT = 10


def compile_pattern(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    """Return the user's `pattern`, in which ^ and $ match at each line, or raise InputError."""
    parameter = Parameter("pattern")
    try:
        compiled = re.compile(pattern)
        compiled = re.compile(compiled.pattern, compiled.flags | re.MULTILINE)
    except (re.PatternError, TypeError) as error:
        raise InputError(t"{parameter} must be a regular expression, got {pattern!r}: {error}.") from None
    if not compiled.groupindex:
        example = r"epoch (?P<epoch>\d+).*loss (?P<score>\S+)"
        raise InputError(t"{parameter} must have named groups, as in '{example}', got '{compiled.pattern}'.")
    return compiled


def read_logs(directory: Directory, options: ReadOptions) -> list[RunLog]:
    """Return a log for each text file in `directory`, parsed with `options.pattern`."""
    return [
        read_log(directory.path / name, options)
        for name in directory.log_names
        if TEXT_LOG_NAME.fullmatch(name)
    ]


def read_log(path: Path, options: ReadOptions) -> RunLog:
    """Return the log with a row for each match of `options.pattern`, and a column for each named group."""
    assert options.pattern is not None
    names = options.names
    columns = _read_matches(path, options.pattern, names)
    if not set(KEY_COLUMNS).intersection(columns) and names.score_name and not names.find_metric(columns):
        # A group's name cannot contain a slash, so `score` stands for any metric.
        has_phases = infer_column_roles(tuple(columns), names).phase and names.metric_phase
        score_name = names.score_name[len(names.metric_phase) + 1 :] if has_phases else names.score_name
        columns = {score_name if name in SCORE_GROUPS else name: values for name, values in columns.items()}
    roles = infer_column_roles(tuple(columns), names)
    for name in roles.counters.values():  # the counter may be printed on an earlier line than the score
        columns[name] = fill_forward(columns[name])
    if columns and not roles.counters:
        has_score = pd.notna(columns[roles.score or next(iter(columns))])
        columns["epoch"] = np.maximum(has_score.cumsum(), 1.0)
    return build_run_log(path, remove_suffixes(path), columns, options, may_hold_several_runs=True)


def read_tagged_lines(path: Path, names: ColumnNames) -> LogColumns:
    """Return the columns `step`, `tag` and `value` of a log whose lines have that form."""
    return _read_matches(path, TAGGED_LINE, names)


def _read_matches(path: Path, pattern: re.Pattern[str], names: ColumnNames) -> LogColumns:
    text = COLOR_CODE.sub("", LINE_BREAK.sub("\n", read_text(path)))
    matches = list(pattern.finditer(text))
    if matches and _is_partial_match(path, matches, len(text)):
        matches.pop()
    if not matches:
        return {}
    header = list(pattern.groupindex)
    positions = [match.start() for match in matches]
    line_breaks = (
        text.count("\n", start, end) for start, end in zip([0, *positions], positions, strict=False)
    )
    line_numbers = np.cumsum(list(line_breaks)) + 1
    cells = pd.DataFrame([[match[name] for name in header] for match in matches], line_numbers, dtype="str")
    # `\S+` includes the punctuation after a number, as in "loss: 0.52, acc: 81%".
    table = RawTable(str(path), header, cells.apply(lambda column: column.str.rstrip(",;|)]%")), names)
    roles = infer_column_roles(tuple(header), names)
    numeric_names = (roles.score, *roles.counters.values(), *SCORE_GROUPS)
    return {
        name: table.read_numbers(index, LOGGED_NAN) if name in numeric_names else table.read_values(index)
        for index, name in enumerate(header)
    }


def _is_partial_match(path: Path, matches: list[re.Match[str]], text_length: int) -> bool:
    """Return whether a group of the last match ends the file, and may have been cut."""
    last_match = matches[-1]
    for name in last_match.re.groupindex:
        if last_match.end(name) == text_length:
            previous_numbers = [match[name] or "" for match in matches[-REFERENCE_MATCH_COUNT:-1]]
            return not check_last_number(path, last_match[name], previous_numbers)
    return False
