"""Which files below a directory hold curves. Each directory is offered to the adapters, in order."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from imfas_core.reading.files.directory import Directory, walk_directories
from imfas_core.reading.files.formats import (
    DATABASE_SUFFIXES,
    DELIMITED_SUFFIXES,
    STORE_FORMATS,
    TABLE_SUFFIXES,
    FileFormat,
    detect_file_format,
    is_event_file,
    to_ascii_bytes,
)
from imfas_core.reading.files.text import read_head
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import RunLog
from imfas_core.reading.tables.raw_table import RawTable
from imfas_core.reading.tables.roles import infer_column_roles
from imfas_core.reading.tables.wide import find_step_columns, list_wide_metrics
from imfas_core.reading.writers import (
    catboost,
    lightning,
    mlflow,
    openmmlab,
    plain,
    ray_tune,
    tensorboard,
    text_logs,
    timm,
    transformers,
    ultralytics,
)
from imfas_core.reading.writers.exports import find_exporter
from imfas_core.utils.errors import InputError

# A Ray Tune trial may contain any other trainer's logs, so it comes first.
TRAINER_ADAPTERS: tuple[Callable[[Directory, ReadOptions], list[RunLog]], ...] = (
    ray_tune.read_logs,
    transformers.read_logs,
    openmmlab.read_logs,
    catboost.read_logs,
    ultralytics.read_logs,
    timm.read_logs,
    lightning.read_logs,
)
TEXT_SUFFIXES = (".jsonl", ".ndjson", ".json", ".log", ".txt", ".journal")
COUNTER_WORD = re.compile(rb"epoch|step|iter|fidelity|budget")


@dataclass
class DirectoryContents:
    """What was found in and below one directory.

    Attributes:
        directories: All directories that were visited.
        logs: Logs of one run each, with or without the metric.
        multi_run_paths: Tables and databases of several runs.
        mlflow_run_paths: The run directories of an MLflow file store.
        unrecognized_paths: Tables that are neither. They are read, for their error, if nothing else is found.
        counterless_paths: Those of them that have the metric, but no counter and no labels.
    """

    directories: list[Directory] = field(default_factory=list)
    logs: list[RunLog] = field(default_factory=list)
    multi_run_paths: list[Path] = field(default_factory=list)
    mlflow_run_paths: list[Path] = field(default_factory=list)
    unrecognized_paths: list[Path] = field(default_factory=list)
    counterless_paths: list[Path] = field(default_factory=list)


def discover_logs(root: Path, options: ReadOptions) -> DirectoryContents:
    """Read all logs of single runs below `root`, and list the files of several runs."""
    contents = DirectoryContents()
    scored_paths: set[Path] = set()
    for directory in walk_directories(root):
        contents.directories.append(directory)
        if options.pattern is not None:
            contents.logs += text_logs.read_logs(directory, options)
            continue
        if mlflow.is_run_directory(directory):
            contents.mlflow_run_paths.append(directory.path)
            directory.pruned_names.update(directory.subdirectory_names)
            continue
        if options.feature_paths:
            directory.log_names = [
                name
                for name in directory.log_names
                if (directory.path / name).resolve() not in options.feature_paths
            ]
        logs = _read_directory(directory, options, contents)
        if any(log.has_metric and not is_event_file(log.path.name) for log in logs):
            scored_paths.add(directory.path)
        elif _has_unread_events(directory, logs) and scored_paths.isdisjoint(directory.path.parents):
            # Event files come last, since they repeat any log that is beside or above them.
            logs += filter(None, [tensorboard.read_event_log(directory, options)])
        directory.pruned_names.update(path.name for log in logs for path in log.related_paths)
        contents.logs += logs
    return contents


def read_trainer_logs(directory: Directory, options: ReadOptions) -> list[RunLog]:
    """Return the logs of the first adapter that recognizes `directory`, or no logs."""
    for read_logs in TRAINER_ADAPTERS:
        if logs := read_logs(directory, options):
            return logs
    return []


def _has_unread_events(directory: Directory, logs: list[RunLog]) -> bool:
    has_events = any(map(is_event_file, directory.log_names))
    return has_events and not any(is_event_file(log.path.name) for log in logs)


def _read_directory(directory: Directory, options: ReadOptions, contents: DirectoryContents) -> list[RunLog]:
    logs = read_trainer_logs(directory, options)
    used_names = {path.name for log in logs for path in (log.path, *log.related_paths)}
    other_names = [name for name in directory.log_names if name not in used_names and not is_event_file(name)]
    for name in plain.STANDARD_LOG_NAMES:
        if name in other_names and not any(log.has_metric for log in logs):
            logs += _read_plain_file(directory.path / name, options, contents)
    other_paths = [directory.path / name for name in other_names if name not in plain.STANDARD_LOG_NAMES]
    if main_log := next((log for log in logs if log.has_metric), None):
        # The directory is one run. Only files with the header of its log are further runs.
        other_paths = [path for path in other_paths if _has_same_header(path, main_log.path)]
    return logs + [log for path in other_paths for log in _read_plain_file(path, options, contents)]


def _has_same_header(path: Path, other_path: Path) -> bool:
    if not path.name.endswith(DELIMITED_SUFFIXES) or path.suffix != other_path.suffix:
        return False
    return read_head(path).partition(b"\n")[0] == read_head(other_path).partition(b"\n")[0]


def _read_plain_file(path: Path, options: ReadOptions, contents: DirectoryContents) -> list[RunLog]:
    """Return the logs in a file. Record it in `contents` if it holds several runs or is another table."""
    if (file_format := _detect_log_format(path, options, contents)) is None:
        return []
    if file_format in STORE_FORMATS:
        contents.multi_run_paths.append(path)
        return []
    try:
        parts = plain.read_file(path, file_format, options)
    except InputError:
        if _is_damaged_log(path, file_format, options):
            raise
        contents.unrecognized_paths += [path] if path.name.lower().endswith(TABLE_SUFFIXES) else []
        return []
    if table := next((part for part in parts if isinstance(part, RawTable)), None):
        # JSON lines of other data, such as predictions, may have counters and labels too.
        if file_format is FileFormat.TABLE or _mentions_metric(
            to_ascii_bytes(read_head(path)).lower(), options
        ):
            _classify_table(path, table, options, contents)
        return []
    return [part for part in parts if isinstance(part, RunLog)]


def _detect_log_format(path: Path, options: ReadOptions, contents: DirectoryContents) -> FileFormat | None:
    """Return the format of a file that may hold curves, or None for any other file."""
    name = path.name.lower()
    if name.endswith(DELIMITED_SUFFIXES):
        return FileFormat.TABLE
    if not name.endswith((*TABLE_SUFFIXES, *DATABASE_SUFFIXES, *TEXT_SUFFIXES)):
        return None
    head = to_ascii_bytes(read_head(path)).lower()
    try:
        file_format = detect_file_format(path)
    except InputError as error:
        if error.__cause__ is not None:  # it could not be opened, as when a database is locked
            raise
        contents.unrecognized_paths += [] if name.endswith(TEXT_SUFFIXES) else [path]
        return None
    if not name.endswith(TEXT_SUFFIXES) or file_format in (
        FileFormat.OPTUNA_JOURNAL,
        FileFormat.TAGGED_LINES,
    ):
        return file_format
    if file_format is FileFormat.TABLE:
        return file_format if _mentions_metric(head, options) else None
    is_single_object = name.endswith(".json") and head.startswith(b"{") and b"\n" not in head.rstrip()
    is_summary = is_single_object and name not in plain.STANDARD_LOG_NAMES
    may_be_log = not head or COUNTER_WORD.search(head) or _mentions_metric(head, options)
    return file_format if file_format is FileFormat.JSON_LINES and may_be_log and not is_summary else None


def _mentions_metric(head: bytes, options: ReadOptions) -> bool:
    if not options.names.score_name:
        return bool(COUNTER_WORD.search(head))
    last_word = re.split(r"[/_ -]", options.names.score_name)[-1]
    return last_word.lower().encode() in head


def _is_damaged_log(path: Path, file_format: FileFormat, options: ReadOptions) -> bool:
    """Distinguish a log that cannot be read, which must be reported, from printed output and other data."""
    head = to_ascii_bytes(read_head(path))
    mentions_metric = _mentions_metric(head.lower(), options)
    if file_format is not FileFormat.TABLE:
        return mentions_metric or path.suffix == ".jsonl"
    header = head.partition(b"\n")[0].decode(errors="replace").split(",")
    has_counter = bool(infer_column_roles(tuple(header), options.names).counters)
    return has_counter or (mentions_metric and path.name.lower().endswith(TABLE_SUFFIXES))


def _classify_table(path: Path, table: RawTable, options: ReadOptions, contents: DirectoryContents) -> None:
    roles = infer_column_roles(tuple(table.header), options.names)
    is_long = roles.counters and roles.labels
    is_wide = not is_long and (
        find_step_columns(table) or (not options.names.metric and list_wide_metrics(table))
    )
    if is_long or is_wide or find_exporter(table.header, options.names):
        contents.multi_run_paths.append(path)
    elif path.name.lower().endswith(TABLE_SUFFIXES):
        contents.unrecognized_paths.append(path)
        if roles.score and not roles.labels and len(table.cells) > 1:
            contents.counterless_paths.append(path)
