"""`imfas init`: copying the study into a directory."""

import shlex
from pathlib import Path

from imfas_core.files import STUDY_DIRECTORY, write_atomically
from imfas_core.utils.errors import format_names

# The notebooks link to the docs, and the docs link to the published figures and tables.
COPIED_PATTERNS = (
    "notebooks/**/*",
    "params/**/*",
    "docs/**/*",
    "outputs/published/manifest.json",
    "outputs/published/figures/*",
    "outputs/published/tables/*.csv",
)


def init_directory(directory: Path) -> str:
    """Copy the study's files that `directory` lacks, and return a message for the user."""
    copied_count = 0
    modified_files = []
    for source in sorted(path for pattern in COPIED_PATTERNS for path in STUDY_DIRECTORY.glob(pattern)):
        relative_path = source.relative_to(STUDY_DIRECTORY)
        if source.is_dir() or any(part.startswith((".", "__")) for part in relative_path.parts):
            continue
        target = directory / relative_path
        content = source.read_bytes()
        if not target.exists(follow_symlinks=False):
            with write_atomically(target) as temporary_path:
                temporary_path.write_bytes(content)
            copied_count += 1
        elif not target.is_file() or target.read_bytes() != content:
            modified_files.append(relative_path.as_posix())
    note = f" Kept your own {format_names(modified_files)}." if modified_files else ""
    return (
        f"Copied {copied_count} files to {directory}.{note} Next:\n"
        f"  cd {shlex.quote(str(directory))}\n  imfas run params/quick.yaml"
    )
