"""Detection of a file's format from its name and its first bytes."""

import re
import sqlite3
from contextlib import closing
from enum import Enum, auto
from pathlib import Path

from imfas_core.reading.files.text import read_head
from imfas_core.utils.errors import InputError


class FileFormat(Enum):
    """The formats that can be read."""

    TABLE = auto()
    JSON_LINES = auto()
    TAGGED_LINES = auto()  # "step tag value"
    TENSORBOARD_EVENTS = auto()
    TRAINER_STATE = auto()
    MLFLOW_METRIC = auto()
    MLFLOW_DATABASE = auto()
    OPTUNA_DATABASE = auto()
    OPTUNA_JOURNAL = auto()


STORE_FORMATS = (FileFormat.MLFLOW_DATABASE, FileFormat.OPTUNA_DATABASE, FileFormat.OPTUNA_JOURNAL)
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
DELIMITED_SUFFIXES = (".csv", ".tsv")
TABLE_SUFFIXES = (*DELIMITED_SUFFIXES, ".gz", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
DATABASE_TIMEOUT_SECONDS = 5.0

# Files that hold no readable curves, by their first bytes in lowercase.
UNSUPPORTED_SIGNATURES = {
    b"\x80": "a pickle, which could run code and is never opened",
    b"pk\x03\x04": "a zip archive, such as a checkpoint or a NumPy .npz file",
    b"\x89hdf": "an HDF5 file, such as a Keras model",
    b"\x93numpy": "a NumPy array",
    b":w&b": "Weights & Biases' binary log. Export a chart as CSV",
    b"\x89png": "an image",
    b"\xff\xd8\xff": "an image",
    b"%pdf": "a PDF document",
    b"<!doctype html": "a web page",
    b"<html": "a web page",
    b"version https://git-lfs": "a Git LFS pointer. Run 'git lfs pull'",
    b"logging to ": "the printed output of Stable-Baselines3. Pass its progress.csv",
}
UNSUPPORTED_SUFFIXES = {
    ".json": "a JSON document, such as a run's hyperparameters",
    **dict.fromkeys((".yaml", ".yml"), "a YAML document, such as a run's hyperparameters"),
    **dict.fromkeys((".safetensors", ".onnx", ".pb"), "a model's weights"),
}
JSON_RECORDS = re.compile(rb'^\[\s*\{|(^|[\r\n]) *\{ *"')
TAGGED_LINE = re.compile(rb"\s*\d+\s+[A-Za-z]\S*\s+(\S*\d\S*|(?i:nan|-?inf))\s*")
TAGGED_LINE_FIELD_COUNT = 3
SAMPLE_LINE_COUNT = 20


def is_event_file(name: str) -> bool:
    """Return whether `name` is that of a TensorBoard event file, by TensorBoard's own rule."""
    return "tfevents" in name and not name.endswith(".profile-empty")


def find_mlflow_run_directory(path: Path) -> Path | None:
    """Return the directory of the MLflow run in whose `metrics` directory `path` lies, or None."""
    for parent in path.parents:
        if parent.name == "metrics" and parent.with_name("meta.yaml").exists():
            return parent.parent
    return None


def remove_suffixes(path: Path) -> Path:
    """Return `path` without its suffix, and without a .gz after it."""
    path = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    return path if path.is_dir() else path.with_suffix("")


def connect_read_only(path: Path) -> sqlite3.Connection:
    """Open an SQLite file so that it cannot be changed."""
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", timeout=DATABASE_TIMEOUT_SECONDS, uri=True)


def detect_file_format(path: Path) -> FileFormat:
    """Return the format of a file, or raise an InputError that says what the file is."""
    if is_event_file(path.name):
        return FileFormat.TENSORBOARD_EVENTS
    if path.name.lower().endswith(".jsonl.gz"):
        return FileFormat.JSON_LINES
    if path.suffix.lower() in (*PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES, ".gz"):
        return FileFormat.TABLE
    if find_mlflow_run_directory(path):
        return FileFormat.MLFLOW_METRIC
    head = read_head(path)
    if head.startswith(b"SQLite format 3"):
        return _detect_database_format(path)
    if path.suffix.lower() in DATABASE_SUFFIXES:
        raise InputError(f"{path} cannot be read: it is not an SQLite database.")
    for signature, description in UNSUPPORTED_SIGNATURES.items():
        if head[: len(signature)].lower() == signature:
            raise _make_unsupported_error(path, description)
    return _detect_text_format(path, to_ascii_bytes(head))


def to_ascii_bytes(head: bytes) -> bytes:
    """Return the start of a text file such that ASCII patterns match it in any supported encoding."""
    return head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")


def _detect_text_format(path: Path, head: bytes) -> FileFormat:
    suffix = path.suffix.lower()
    if head.startswith(b'{"op_code"'):
        return FileFormat.OPTUNA_JOURNAL
    if head.startswith(b"{") and (b'"log_history"' in head or path.name == "trainer_state.json"):
        return FileFormat.TRAINER_STATE
    if suffix in DELIMITED_SUFFIXES:
        return FileFormat.TABLE
    if suffix == ".jsonl" or JSON_RECORDS.search(head):
        return FileFormat.JSON_LINES
    if head and suffix in UNSUPPORTED_SUFFIXES:
        raise _make_unsupported_error(path, UNSUPPORTED_SUFFIXES[suffix])
    return FileFormat.TAGGED_LINES if _has_tagged_lines(head) else FileFormat.TABLE


def _has_tagged_lines(head: bytes) -> bool:
    lines = [line for line in head.splitlines() if line.strip()][:SAMPLE_LINE_COUNT]
    is_tagged = [bool(TAGGED_LINE.fullmatch(line)) for line in lines]
    if not lines or 2 * sum(is_tagged) < len(lines):
        return False
    has_header = not is_tagged[0] and len(lines[0].split()) == TAGGED_LINE_FIELD_COUNT
    return not has_header


def _detect_database_format(path: Path) -> FileFormat:
    try:
        with closing(connect_read_only(path)) as database:
            table_names = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be read as an SQLite database: {error}.") from error
    if {"studies", "trials"} <= table_names:
        return FileFormat.OPTUNA_DATABASE
    if {"runs", "metrics", "experiments"} <= table_names:
        return FileFormat.MLFLOW_DATABASE
    raise InputError(
        f"{path} is an SQLite database, but neither Optuna's nor MLflow's. Export a table from it."
    )


def _make_unsupported_error(path: Path, description: str) -> InputError:
    return InputError(f"{path} is not a table or a log, but {description}. docs/logs.md lists the formats.")
