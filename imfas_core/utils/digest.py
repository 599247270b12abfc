"""A digest of the code that computes results: the files of both packages, and the numerical libraries."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

PACKAGES = ("imfas_core", "imfas_study")
LIBRARIES = ("numpy", "optuna", "pandas", "pyarrow", "scikit-learn", "scipy", "torch", "torchsort")
_ROOT = Path(__file__).parents[2]
# A wheel holds the last four inside a package and a checkout does not, yet both must have one digest.
_EXCLUDED_DIRECTORIES = {"__pycache__", "docs", "notebooks", "outputs", "params"}


def compute_code_digest() -> str | None:
    """Return the SHA-256 digest of the code, or None if a file has changed since this module was imported.

    After such a change, the process may be running either version.
    """
    return _hash_code() if _stat_files() == _FILE_STATS_AT_IMPORT else None


def _stat_files() -> dict[str, tuple[int, int]]:
    """Return the size and modification time of each file in `PACKAGES`, by path."""
    file_stats = {}
    for package in PACKAGES:
        for directory, subdirectories, file_names in os.walk(_ROOT / package):
            subdirectories[:] = [
                name
                for name in subdirectories
                if not name.startswith(".") and name not in _EXCLUDED_DIRECTORIES
            ]
            for path in (f"{directory}/{name}" for name in file_names if not name.startswith(".")):
                with suppress(FileNotFoundError):  # an editor may have deleted its temporary file
                    status = Path(path).stat()
                    file_stats[path] = status.st_size, status.st_mtime_ns
    return file_stats


@cache
def _hash_code() -> str:
    # Imported here because every start of the command imports this module.
    import hashlib
    from importlib.metadata import distributions

    components: list[object] = [sys.version_info[:2]]
    for library in LIBRARIES:
        components.append(next((distribution.version for distribution in distributions(name=library)), None))
    for path in sorted(map(Path, _FILE_STATS_AT_IMPORT)):
        components += [path.relative_to(_ROOT).as_posix(), hashlib.sha256(path.read_bytes()).hexdigest()]
    return hashlib.sha256(repr(components).encode()).hexdigest()


_FILE_STATS_AT_IMPORT = _stat_files()
