"""A disk cache of tables and fitted rankers, keyed by their inputs and code. It is safe to delete."""

import hashlib
import inspect
import json
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import fields, is_dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from imfas_core.files import data_home
from imfas_core.metadataset import MetaDataset
from imfas_core.methods import METHODS, make_ranker
from imfas_core.ranker import CUSTOM_RANKERS, Ranker
from imfas_core.utils import archive
from imfas_core.utils.digest import PACKAGES, compute_code_digest
from imfas_core.utils.errors import InputError

MAX_BYTES = 2 * 10**9
ENTRY_PATTERN = "[0-9a-f]" * 64 + ".zip"  # a SHA-256 digest
# `read_archive` raises InputError for most damage. A flipped bit in the zip directory raises the other two.
READ_ERRORS = (InputError, OSError, RuntimeError)


def call_cached[**P](
    function: Callable[P, pd.DataFrame], /, *args: P.args, **kwargs: P.kwargs
) -> pd.DataFrame:
    """Return `function(*args, **kwargs)`, from the cache if `compute_call_key` gives the call a key.

    The arguments may be meta-datasets, rankers, tables, arrays, dataclasses and JSON values. The function
    must depend on nothing else.
    """
    key = compute_call_key(compute_code_digest(), function, *args, **kwargs)
    with _lock_entry(key):
        table = load_table(key)
        if table is None:
            table = function(*args, **kwargs)
            is_code_unchanged = compute_code_digest() is not None
            table = store_table(key if is_code_unchanged else None, table)
            evict_entries()
    return table


def fit_cached(method: str, history: MetaDataset, **options: Any) -> Ranker:
    """Return `make_ranker(method, **options).fit(history)`, from the cache if it is there."""
    ranker = make_ranker(method, **options)
    key = _compute_fit_key(ranker, history)
    with _lock_entry(key):
        if key:
            with suppress(*READ_ERRORS), archive.read_archive(_mark_entry_used(key), "ranker") as tree:
                # The key ignores `history.source`, so the caller's history replaces the stored one.
                return ranker.restore(tree | {"history": history.to_tree()})
        store_fit(ranker.fit(history), history)
    return ranker


def lock_fit(ranker: Ranker, history: MetaDataset) -> AbstractContextManager[object]:
    """Return a lock that blocks `fit_cached` in other processes, while this one trains for `store_fit`."""
    return _lock_entry(_compute_fit_key(ranker, history))


def store_fit(ranker: Ranker, history: MetaDataset) -> None:
    """Store a ranker that is fully trained on `history`, for `fit_cached` to find."""
    if key := _compute_fit_key(ranker, history):
        ranker.save(_get_entry_path(key))
        evict_entries()


def load_table(key: str | None) -> pd.DataFrame | None:
    """Return the table stored under `key`, or None if it is absent or damaged."""
    if key:
        with suppress(*READ_ERRORS), archive.read_archive(_mark_entry_used(key), "table") as tree:
            return pd.read_parquet(BytesIO(tree["parquet"].tobytes()))
    return None


def store_table(key: str | None, table: pd.DataFrame) -> pd.DataFrame:
    """Store `table` unless `key` is None, and return it with the dtypes that `load_table` will give it."""
    content = table.to_parquet()
    if key:
        archive.write_archive(_get_entry_path(key), "table", {"parquet": np.frombuffer(content, np.uint8)})
    return pd.read_parquet(BytesIO(content))


def evict_entries() -> None:
    """Delete the least recently used entries, until the others fit in `MAX_BYTES`."""
    status_by_path = {}
    for path in _get_cache_directory().glob(ENTRY_PATTERN):
        with suppress(OSError):  # another process may have evicted it
            status_by_path[path] = path.stat()
    total_bytes = 0
    for path in sorted(status_by_path, key=lambda path: -status_by_path[path].st_mtime_ns):
        total_bytes += status_by_path[path].st_size
        if total_bytes > MAX_BYTES:
            with suppress(OSError):
                path.unlink()
                path.with_suffix(".lock").unlink()


def compute_call_key(
    code_digest: str | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> str | None:
    """Return the cache key of `function(*args, **kwargs)` under `code_digest`, or None if none is safe.

    A call that involves a user's function or ranker has no key, because the digest does not cover the files,
    notebook cells and global variables that such code may read.
    """
    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    try:
        encoded_call = _to_json_value([code_digest, function, call.arguments])
    except _UncacheableCodeError:
        return None
    return _hash_bytes(json.dumps(encoded_call).encode()) if code_digest else None


class _UncacheableCodeError(Exception):
    """A call involves code that the digest does not cover."""


def _to_json_value(value: Any) -> Any:
    """Return a JSON value that differs whenever `value` does."""
    match value:
        case str():
            return _encode_string(value)
        case None | int() | float():
            return value
        case np.generic():
            return value.item()
        case list() | tuple() | range():
            return [_to_json_value(item) for item in value]
        case Mapping():
            return {"items": _to_json_value(list(value.items()))}
    return _encode_object(value)


def _encode_string(text: str) -> Any:
    """Return `text` with the code of the method that it names, if any."""
    if text in METHODS:
        return {"method": [text, _require_digest_coverage(METHODS[text])]}
    custom_classes = {ranker_class.name: ranker_class for ranker_class in CUSTOM_RANKERS.values()}
    if text in custom_classes:
        return {"method": [text, _encode_object(custom_classes[text])]}
    return text


def _encode_object(value: Any) -> Any:
    match value:
        case MetaDataset():
            return {"curves": value.checksum}
        case np.ndarray() if not value.dtype.hasobject:
            return {"array": [value.dtype.str, value.shape, _hash_bytes(value.tobytes())]}
        case pd.DataFrame() | pd.Series():
            return {"table": [str(value.dtypes), _hash_bytes(value.to_csv().encode())]}
        case _ if inspect.isfunction(value) or inspect.isclass(value):
            return {"code": _require_digest_coverage(f"{value.__module__}:{value.__qualname__}")}
        case _ if is_dataclass(value):
            state: list[Any] = [type(value), [getattr(value, field.name) for field in fields(value)]]
            if isinstance(value, Ranker) and value.fitted:
                state += [value.history, sorted(value.learned.items())]
            return {"object": _to_json_value(state)}
    raise TypeError(f"A {type(value).__name__} cannot be part of a cache key. Pass JSON values instead.")


def _require_digest_coverage(reference: str) -> str:
    """Return `reference`, of the form "module:qualified_name", if the code digest covers it."""
    package = reference.partition(":")[0].partition(".")[0]
    is_local = "<" in reference  # "<lambda>" or "<locals>": it may capture values that no file shows
    if package not in PACKAGES or is_local:
        raise _UncacheableCodeError
    return reference


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _compute_fit_key(ranker: Ranker, history: MetaDataset) -> str | None:
    unfitted_ranker = replace(ranker)
    return compute_call_key(compute_code_digest(), Ranker.fit, unfitted_ranker, history)


def _lock_entry(key: str | None) -> AbstractContextManager[object]:
    """Return an interprocess lock for one entry. The operating system releases it if its holder dies."""
    return FileLock(_get_entry_path(key).with_suffix(".lock")) if key else nullcontext()


def _mark_entry_used(key: str) -> Path:
    """Update the entry's modification time, by which `evict_entries` sorts, and return its path."""
    path = _get_entry_path(key)
    with suppress(OSError):
        os.utime(path)
    return path


def _get_entry_path(key: str) -> Path:
    return _get_cache_directory() / f"{key}.zip"


def _get_cache_directory() -> Path:
    return data_home() / "cache"
