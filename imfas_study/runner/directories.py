"""The output directories of the runs of one name. A run is deleted only after a later run repeated it."""

import shutil
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from imfas_core.files import validate_output_paths
from imfas_core.utils.errors import InputError
from imfas_study.runner import manifest
from imfas_study.runner.config import DIRECTORY_SUFFIXES

OUTPUTS_DIRECTORY = Path("outputs")


@contextmanager
def stage_run_directory(name: str, input_paths: Sequence[Path] = ()) -> Generator[Path]:
    """Yield a new directory that becomes outputs/<name> if the block succeeds.

    If outputs/<name> is a symlink, it is retained, and its target is what gets replaced.

    Args:
        name: The run's name.
        input_paths: The files and directories that the run reads.

    Raises:
        InputError: A directory holds other files than a run's, overlaps an input, or is locked.
    """
    latest = OUTPUTS_DIRECTORY / name
    if latest.is_symlink():
        latest = latest.resolve()
    partial, previous, earlier = (latest.with_name(latest.name + suffix) for suffix in DIRECTORY_SUFFIXES)
    for directory in (latest, partial, previous):
        _validate_run_directory(directory, input_paths)

    latest.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(latest.with_name(f".{latest.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing {latest}. Wait, or choose another --name.") from None
    with lock:
        if partial.exists():
            _delete_run(partial)
        yield partial
        if latest.exists():
            shutil.copymode(latest, partial)
            if previous.exists():
                _archive_or_delete_run(previous, earlier, later_runs=[partial, latest])
            latest.rename(previous)
        partial.rename(latest)


def _validate_run_directory(directory: Path, input_paths: Sequence[Path]) -> None:
    """Raise InputError unless `directory` can be moved or deleted, and no reader would find its files."""
    if directory.exists() and any(directory.iterdir()) and not manifest.has_manifest(directory):
        raise InputError(f"{directory} was not written by `imfas run`. Move it, or choose another --name.")
    for path in input_paths:
        if path.resolve().is_relative_to(directory.resolve()):
            raise InputError(
                f"The input {path} is in {directory}, which this run replaces. Copy it elsewhere."
            )
    try:
        validate_output_paths({"The output": directory / manifest.FILE_NAME}, input_paths)
    except InputError as error:
        error.add_note("Run the command from a directory outside the logs.")
        raise


def _archive_or_delete_run(directory: Path, archive_directory: Path, later_runs: list[Path]) -> None:
    """Delete a run if one of `later_runs` has its fingerprint, and else move it to `archive_directory`."""
    fingerprint = manifest.read_fingerprint(directory)
    if fingerprint and fingerprint in map(manifest.read_fingerprint, later_runs):
        _delete_run(directory)
    else:
        archive_directory.mkdir(exist_ok=True)
        numbers = [int(path.name) for path in archive_directory.iterdir() if path.name.isdecimal()]
        directory.rename(archive_directory / str(max(numbers, default=0) + 1))


def _delete_run(directory: Path) -> None:
    """Delete the manifest last, so that the remainder of an interrupted deletion is recognized as a run."""
    if directory.is_symlink():
        directory.unlink()
        return
    for path in sorted(directory.iterdir(), key=lambda path: path.name == manifest.FILE_NAME):
        if path.is_dir(follow_symlinks=False):
            shutil.rmtree(path)
        else:
            path.unlink()
    directory.rmdir()
