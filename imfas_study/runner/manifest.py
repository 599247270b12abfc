"""What a run depended on. The manifest names no directory or host, so that it can be published."""

import hashlib
import json
import os
import platform
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from imfas_core.files import write_atomically
from imfas_core.utils.digest import compute_code_digest
from imfas_study.runner.config import OUTPUT_PARAMETER_NAME, RunConfig

type Manifest = dict[str, Any]

FILE_NAME = "manifest.json"
FILE_PREFIX = b'{\n "run": '
FINGERPRINT_KEYS = ("parameters", "notebooks", "files", "benchmarks")
# They name a directory and a host, and change no result.
OMITTED_PARAMETERS = (OUTPUT_PARAMETER_NAME, "scheduler")
# A larger file in a directory is a checkpoint and not a log, so its size stands for its checksum.
MAX_HASHED_BYTES = 2**26
PACKAGES = (
    "imfas",
    "numpy",
    "optuna",
    "pandas",
    "scipy",
    "scikit-learn",
    "torch",
    "torchsort",
    "yahpo-gym",
    "papermill",
)


def build_manifest(config: RunConfig) -> Manifest:
    """Return a run's manifest without `benchmarks`, which is known only after the notebooks have run."""
    custom_methods = [method for notebook in config.notebooks for method in notebook.custom_methods]
    paths = [*list_input_paths(config), *dict.fromkeys(method.source_path for method in custom_methods)]
    return {
        "run": config.name,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "parameters": _redact_locations(_collect_parameters(config)),
        "versions": {"python": platform.python_version()} | {name: _get_version(name) for name in PACKAGES},
        "platform": f"{platform.system()} {platform.machine()}",
        "code_sha256": compute_code_digest(),
        "notebooks": {notebook.path.stem: _hash_code_cells(notebook.path) for notebook in config.notebooks},
        "files": [{"file": _redact_locations(str(path)), "sha256": _hash_path(path)} for path in paths],
    }


def list_input_paths(config: RunConfig) -> list[Path]:
    """Return the existing files and directories that the run's parameters name."""
    return list(dict.fromkeys(_iter_existing_paths(_collect_parameters(config))))


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Write the manifest into a run's directory."""
    with write_atomically(directory / FILE_NAME) as temporary_path:
        temporary_path.write_text(json.dumps(manifest, indent=1, ensure_ascii=False) + "\n", "utf-8")


def has_manifest(directory: Path) -> bool:
    """Return whether the directory has a run's manifest, even one that a full disk truncated."""
    path = directory / FILE_NAME
    if not path.is_file():
        return False
    content = path.read_bytes()
    return b'"code_sha256"' in content or FILE_PREFIX.startswith(content[: len(FILE_PREFIX)])


def read_fingerprint(directory: Path) -> list[Any] | None:
    """Return what a later run must share with this one to count as a repeat, or None if it is unknown."""
    try:
        manifest = json.loads((directory / FILE_NAME).read_bytes())
        fingerprint = [manifest[key] for key in FINGERPRINT_KEYS]
    except OSError, ValueError, KeyError:
        return None
    reads_database = "://" in json.dumps(manifest["parameters"])  # its content has no checksum
    return None if reads_database else fingerprint


def deduplicate_benchmarks(records: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the distinct records from `list_loaded_benchmarks`, sorted by name and metric."""
    records_by_key = {
        (record["benchmark"], record["metric"], record["checksum"]): record for record in records
    }
    return [records_by_key[key] for key in sorted(records_by_key)]


def _collect_parameters(config: RunConfig) -> dict[str, dict[str, Any]]:
    """Return every parameter's value, defaults included, by notebook."""
    return {
        notebook.path.stem: {
            name: value
            for name, value in (notebook.defaults | notebook.arguments).items()
            if name not in OMITTED_PARAMETERS
        }
        for notebook in config.notebooks
    }


def _get_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _iter_existing_paths(value: Any) -> Iterator[Path]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_existing_paths(item)
    elif isinstance(value, str) and value:
        path = Path(os.path.expanduser(value))  # noqa: PTH111 (Path.expanduser raises for "~unknown")
        if path.is_file() or path.is_dir():
            yield path


def _hash_code_cells(notebook_path: Path) -> str:
    cells = json.loads(notebook_path.read_bytes())["cells"]
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    return hashlib.sha256(repr(sources).encode()).hexdigest()


def _hash_path(path: Path) -> str:
    """Return the SHA-256 of a file, or of all files in a directory."""
    if path.is_dir():
        files = [file for file in sorted(path.rglob("*")) if file.is_file() and file.suffix != ".pyc"]
        sizes = {file: file.stat().st_size for file in files}
        listing = [
            (file.relative_to(path).as_posix(), size if size > MAX_HASHED_BYTES else _hash_path(file))
            for file, size in sizes.items()
        ]
        return hashlib.sha256(repr(listing).encode()).hexdigest()
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _redact_locations(value: Any) -> Any:
    """Return `value` without the directories of absolute paths, and the hosts and passwords of URLs."""
    if isinstance(value, dict):
        return {_redact_locations(key): _redact_locations(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_locations(item) for item in value]
    if isinstance(value, str) and "://" in value:
        return f"{value.partition('://')[0]}://..."
    if isinstance(value, str) and Path(value).is_absolute():
        return f".../{Path(value).name}"
    return value
