"""Files in `IMFAS_DATA`: downloaded on first use, and verified on every use."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from imfas_core.files import data_home, write_atomically
from imfas_core.utils.errors import InputError

CHUNK_BYTES = 2**16


def compute_md5(path: Path) -> str:
    """Return the hexadecimal MD5 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def compute_git_blob_id(path: Path) -> str:
    """Return the checksum that a git repository publishes for a file, as `git hash-object` does."""
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def fetch_file(
    relative_path: str, url: str, compute_checksum: Callable[[Path], str], expected_checksum: str
) -> Path:
    """Return the path of a verified file, downloading it if it is missing.

    Args:
        relative_path: The file's path in `IMFAS_DATA`. An existing file is never replaced.
        url: The URL to download it from.
        compute_checksum: The function that maps a path to its checksum.
        expected_checksum: The checksum that the file must have.

    Raises:
        InputError: The download failed, or the checksum differs.
    """
    path = data_home() / relative_path
    if path.exists():
        if (checksum := compute_checksum(path)) != expected_checksum:
            raise InputError(
                f"{path}: expected the checksum {expected_checksum}, got {checksum}, so the file is "
                f"incomplete, edited or of another version. Delete it to download it again from {url}"
            )
        return path

    from pooch import HTTPDownloader

    hint = f"Download {url} manually and save it as {path} (IMFAS_DATA sets this directory)."
    try:
        with write_atomically(path) as temporary_path:
            HTTPDownloader(progressbar=True, chunk_size=CHUNK_BYTES)(url, str(temporary_path), None)
            if (checksum := compute_checksum(temporary_path)) != expected_checksum:
                raise InputError(
                    f"The download of {relative_path} has the checksum {checksum}, "
                    f"expected {expected_checksum}. {hint}"
                )
    except OSError as error:  # the exceptions of `requests` derive from it
        raise InputError(f"Could not download {relative_path} ({type(error).__name__}). {hint}") from error
    return path
