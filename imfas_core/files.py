"""The data directory, and the functions through which every output file is checked and written."""

import csv
import errno
import os
import re
import shutil
import stat
from collections.abc import Generator, Iterable, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.parse import unquote
from uuid import uuid4

from platformdirs import user_cache_path

from imfas_core.utils.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]

_ROOT = Path(__file__).parents[1]
# The parent of notebooks/, params/, docs/ and outputs/published/: imfas_study in a wheel, else the checkout.
STUDY_DIRECTORY = _ROOT / "imfas_study" if (_ROOT / "imfas_study" / "params").is_dir() else _ROOT

# Text that no spreadsheet parses as a formula, a number, a date or a Boolean.
_SPREADSHEET_SAFE_TEXT = re.compile(
    r"(?!(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\W\d]*\d$)[^\W\d]"
    r"|[1-9]\d{0,2}%$",  # an integer percentage is displayed as written
    re.IGNORECASE,
)
_FORMULA_PREFIX = re.compile(r"\s*[-+=@]")
_FILE_URL = re.compile(r"(?:sqlite(?:\+\w+)?:///(?:file:)?|file:(?://)?)(?P<path>[^?]*)")
_SQLITE_SIDECAR_SUFFIXES = ("-wal", "-shm", "-journal")
_STANDARD_DESCRIPTORS = (1, 2)  # stdout and stderr


def data_home() -> Path:
    """Return the directory for downloads, tables and cached results: `IMFAS_DATA`, or the user's cache."""
    return Path(os.environ.get("IMFAS_DATA") or user_cache_path("imfas")).expanduser()


@contextmanager
def write_atomically(path: PathLike) -> Generator[Path]:
    """Yield a temporary path, whose content is written to `path` only if the block succeeds.

    Symlinks are followed. A regular file is replaced in one step, and keeps its mode and, where the process
    may set it, its owner. A pipe, a device, or the file to which stdout is redirected receives the content
    as a stream. Missing parent directories are created.

    Args:
        path: The output path.

    Yields:
        The path of a seekable temporary file with the suffix of `path`.

    Raises:
        OSError: `path` is a directory or is not writable. This is raised before the block runs.
    """
    output_path = Path(path)
    status = _stat_if_exists(output_path)
    if status is not None:
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(output_path))
        if not os.access(output_path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(output_path))
    is_replaceable = status is None or (
        stat.S_ISREG(status.st_mode)
        and _find_standard_descriptor(status) is None
        and os.access(output_path.resolve().parent, os.W_OK)
    )
    write = _replace_file if is_replaceable else _write_in_place
    with write(output_path) as temporary_path:
        yield temporary_path


@contextmanager
def _replace_file(output_path: Path) -> Generator[Path]:
    """Yield a sibling of the file that `output_path` resolves to, and rename it over that file."""
    destination = output_path.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    status = _stat_if_exists(destination)
    temporary_path = destination.with_name(f".{uuid4().hex}{output_path.suffix}")
    try:
        if status is not None:
            temporary_path.touch(mode=0o600)  # the content of a private file is never readable by others
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if status is not None:
            with suppress(OSError, AttributeError):  # it needs privileges, and Windows has no chown
                os.chown(temporary_path, status.st_uid, status.st_gid)
            temporary_path.chmod(stat.S_IMODE(status.st_mode))
        temporary_path.replace(destination)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _write_in_place(output_path: Path) -> Generator[Path]:
    """Yield a path in a temporary directory, and copy its content into the existing `output_path`."""
    with TemporaryDirectory() as directory:
        temporary_path = Path(directory, f"output{output_path.suffix}")
        yield temporary_path
        # Reopening a redirected stdout by its path would truncate it, and lose the descriptor's offset.
        descriptor = _find_standard_descriptor(output_path.stat())
        with (
            temporary_path.open("rb") as source,
            open(descriptor or output_path, "wb", closefd=descriptor is None) as destination,
        ):
            shutil.copyfileobj(source, destination)


def _stat_if_exists(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _find_standard_descriptor(status: os.stat_result) -> int | None:
    """Return the descriptor of stdout or stderr if it is open on the file with this `status`."""
    for descriptor in _STANDARD_DESCRIPTORS:
        with suppress(OSError):
            if os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None


def validate_output_paths(outputs: Mapping[str, PathLike | None], inputs: Iterable[object]) -> None:
    """Raise InputError if writing an output could destroy or alter an input.

    An output is rejected if it is a directory, or the same file as another output or as an input, by any
    name: a relative path, a symlink, a hard link, or an `sqlite:///` or `file:` URL. It is also rejected
    if it lies in an input directory, at any depth and through links, where it could replace a log or be
    read as one later. HTML files, pipes and devices may lie there, because no reader opens them.

    Args:
        outputs: Each output path by the name that messages give it, such as "--csv". None is skipped.
        inputs: Paths and URLs of files and directories. Other values, such as None, are skipped.
    """
    input_paths = [path for source in inputs for path in _list_input_paths(source)]
    names_by_path: dict[Path, str] = {}
    for name, output in outputs.items():
        if output is None:
            continue
        path = Path(output).expanduser().resolve()
        if path.is_dir():
            raise InputError(f"{name} must name a file, got the directory {output}.")
        is_stream = path.exists() and not path.is_file()
        may_lie_among_inputs = is_stream or path.suffix.lower() == ".html"
        for input_path in input_paths:
            if _is_same_file(path, input_path):
                raise InputError(f"{name} {output} is the input {input_path}. Choose another path.")
            if not may_lie_among_inputs and _contains_file(input_path, path):
                raise InputError(f"{name} {output} is among the logs in {input_path}. Choose another path.")
        for other_path, other_name in names_by_path.items():
            if not is_stream and _is_same_file(path, other_path):
                raise InputError(f"{other_name} and {name} name the same file, {output}.")
        names_by_path[path] = name


def _list_input_paths(source: object) -> list[Path]:
    """Return the paths that `source` can denote, with the sidecar files of an SQLite database."""
    if not isinstance(source, str | os.PathLike):
        return []
    text = os.fspath(source)
    spellings = [text]
    if url := _FILE_URL.match(text):
        spellings += [url["path"], unquote(url["path"])]
    suffixes = ("", *_SQLITE_SIDECAR_SUFFIXES)
    return [Path(spelling + suffix).expanduser() for spelling in spellings for suffix in suffixes if spelling]


def _is_same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:  # at least one does not exist yet
        return first.resolve() == second.resolve()


def _contains_file(directory: Path, path: Path) -> bool:
    """Return whether `path` lies below `directory` or is a file there, following links."""
    if not directory.is_dir():
        return False
    path_exists = path.exists()
    visited: set[Path] = set()
    for parent, subdirectories, file_names in os.walk(directory, followlinks=True):
        resolved_parent = Path(parent).resolve()
        if resolved_parent in visited:  # a cycle of symlinks
            subdirectories.clear()
            continue
        visited.add(resolved_parent)
        if path.is_relative_to(resolved_parent):
            return True
        if path_exists and any(_is_same_file(path, resolved_parent / name) for name in file_names):
            return True
    return False


def write_csv(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table as a CSV file that is safe to open in a spreadsheet.

    Text that a spreadsheet would convert or evaluate, such as 007 or =A1, is prefixed with an apostrophe.
    A header is prefixed only if it would be evaluated, so that a column named 10% keeps its name.

    Args:
        table: The table. Its index is written only if it has a name.
        path: The output path, as for `write_atomically`.
    """
    table = table.reset_index(drop=not any(table.index.names))
    for column_index, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            table.isetitem(column_index, table.iloc[:, column_index].map(_escape_cell).array)
    table = table.rename(columns=_escape_header)
    with write_atomically(path) as temporary_path:
        table.to_csv(temporary_path, index=False, encoding="utf-8-sig", quoting=csv.QUOTE_NONNUMERIC)


def _escape_cell(cell: object) -> object:
    is_unsafe = isinstance(cell, str) and cell and not _SPREADSHEET_SAFE_TEXT.match(cell)
    return f"'{cell}" if is_unsafe else cell


def _escape_header(name: object) -> object:
    return _escape_cell(name) if _FORMULA_PREFIX.match(str(name)) else name
