"""Directory listings, and a walk that follows symbolic links and visits each directory once."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from imfas_core.reading.diagnostics import warn_user
from imfas_core.reading.files.formats import TABLE_SUFFIXES
from imfas_core.utils.errors import InputError

MAX_LOG_COUNT = 100_000
MAX_ENTRY_COUNT = 10 * MAX_LOG_COUNT
HIDDEN_PREFIXES = (".", "~$")  # ~$ starts the name of a lock file of Microsoft Office
DIGITS = re.compile(r"\d+")
PADDED_DIGIT_COUNT = 20


@dataclass(eq=False)
class Directory:
    """The visible entries of one directory, in natural order.

    Attributes:
        path: The path as reached from the source, with links unresolved.
        file_names: All regular files.
        log_names: The files that may be read as logs: all of them, or those that the user listed.
        subdirectory_names: All subdirectories, including links to directories.
        broken_link_names: Links whose target is missing, or is a loop of links.
        pruned_names: The subdirectories that `walk_directories` does not enter. Its caller fills this.
    """

    path: Path
    file_names: list[str]
    log_names: list[str]
    subdirectory_names: list[str]
    broken_link_names: list[str]
    pruned_names: set[str] = field(default_factory=set)

    @cached_property
    def parent(self) -> Directory:
        """The listing of the parent directory, or an empty one if it cannot be listed."""
        return try_list_directory(self.path.parent)


def list_directory(path: Path) -> Directory:
    """Return the listing of `path`, or raise OSError. Links to files in the same directory are omitted."""
    file_names, subdirectory_names, broken_link_names = [], [], []
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.name.startswith(HIDDEN_PREFIXES):
                continue
            if entry.is_symlink() and not Path(entry).exists():
                broken_link_names.append(entry.name)
            elif entry.is_dir():
                subdirectory_names.append(entry.name)
            elif entry.is_file() and not (entry.is_symlink() and _is_link_to_sibling(Path(entry))):
                file_names.append(entry.name)
    file_names.sort(key=to_natural_sort_key)
    subdirectory_names.sort(key=to_natural_sort_key)
    return Directory(path, file_names, list(file_names), subdirectory_names, broken_link_names)


def try_list_directory(path: Path) -> Directory:
    """Return the listing of `path`, or an empty one. A file can be readable in an unreadable directory."""
    try:
        return list_directory(path)
    except OSError:
        return Directory(path, [], [], [], [])


def _is_link_to_sibling(path: Path) -> bool:
    target = path.resolve()
    return target.parent == path.parent.resolve() and not target.name.startswith(HIDDEN_PREFIXES)


def to_natural_sort_key(name: str) -> str:
    """Return a key by which version_2 sorts before version_10."""
    return DIGITS.sub(lambda digits: digits[0].zfill(PADDED_DIGIT_COUNT), name)


def to_name_template(name: str) -> str:
    """Return `name` without its numbers, so that slurm-12.out and slurm-345.out have one template."""
    return DIGITS.sub("#", name)


def get_modification_time(path: Path) -> float:
    """Return the Unix time of the latest write to `path`, or NaN if it no longer exists."""
    try:
        return path.stat().st_mtime
    except OSError:
        return float("nan")


def walk_directories(root: Path) -> Iterator[Directory]:
    """Yield `root` and the directories below it, parents first, and warn of those that cannot be read.

    Links are followed after all real directories, so a link such as `latest` never renames a run.
    """
    real_root = root.resolve()
    stack: list[tuple[Path, Directory | None]] = [(root, None)]
    links: list[tuple[Path, Directory | None]] = []
    visited_ids: set[tuple[int, int]] = set()
    entry_count = table_count = 0
    while stack or links:
        path, parent = stack.pop() if stack else links.pop(0)
        if (directory := _list_unvisited_directory(path, visited_ids, is_root=parent is None)) is None:
            continue
        if parent is not None:
            directory.parent = parent
        entry_count += len(directory.file_names) + len(directory.subdirectory_names)
        table_count += sum(name.lower().endswith(TABLE_SUFFIXES) for name in directory.file_names)
        if entry_count > MAX_ENTRY_COUNT or table_count > MAX_LOG_COUNT:
            raise InputError(f"{root} is past the limit of {MAX_LOG_COUNT:,} logs. Pass a subdirectory.")
        yield directory
        for name in reversed(directory.subdirectory_names):
            if name in directory.pruned_names:
                continue
            if not (subdirectory := path / name).is_symlink():
                stack.append((subdirectory, directory))
            elif not real_root.is_relative_to(subdirectory.resolve()):  # a link back up is a cycle
                links.append((subdirectory, directory))


def _list_unvisited_directory(
    path: Path, visited_ids: set[tuple[int, int]], is_root: bool
) -> Directory | None:
    try:
        status = path.stat()
        if status.st_ino and (status.st_dev, status.st_ino) in visited_ids:  # some mounts have no inodes
            return None
        visited_ids.add((status.st_dev, status.st_ino))
        directory = list_directory(path)
    except OSError as error:
        if is_root:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from error
        warn_user(f"{path} was skipped, with any runs in it: {error.strerror}.")
        return None
    for name in directory.broken_link_names:
        warn_user(f"{path / name} was skipped: it is a link to a missing target, or a loop of links.")
    return directory
