"""The file format of meta-datasets, rankers and races: a zip archive of a JSON header and NumPy arrays."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from imfas_core.files import PathLike, write_atomically
from imfas_core.utils.errors import InputError

VERSION = 3
GIBIBYTE = 2**30
MAX_BYTES = 4 * GIBIBYTE  # uncompressed
HEADER_NAME = "header.json"
ARRAY_KEY = "$array"  # {ARRAY_KEY: name} in the header refers to the array in that member of the archive

# Nested dicts and lists of JSON values and NumPy arrays.
Tree = dict[str, Any]


def write_archive(path: PathLike, kind: str, content: Tree) -> None:
    """Write `content` to `path` atomically. `kind` names what it represents, such as "ranker"."""
    with (
        write_atomically(path) as temporary_path,
        ZipFile(temporary_path, "w", ZIP_DEFLATED, compresslevel=1) as archive,
    ):

        def encode_value(value: object) -> object:
            if isinstance(value, np.generic):
                return value.item()
            if not isinstance(value, np.ndarray):
                raise InputError(
                    f"{path}: a {type(value).__name__} cannot be saved. A {kind} can hold numbers, text and "
                    "arrays, and lists and dicts of them."
                )
            member_name = f"{len(archive.filelist)}.npy"
            with archive.open(member_name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, value, allow_pickle=False)
            return {ARRAY_KEY: member_name}

        header = {"format": "imfas", "version": VERSION, "kind": kind, "content": content}
        archive.writestr(HEADER_NAME, json.dumps(header, default=encode_value))


@contextmanager
def read_archive(path: PathLike, kind: str) -> Iterator[Tree]:
    """Yield the content of an archive of this `kind`.

    Raises:
        InputError: If the file is absent, too large, too new, of another kind or damaged. A KeyError,
            TypeError or ValueError in the `with` block counts as damage too.
    """
    if not Path(path).is_file():
        raise InputError(f"{path}: there is no such file.")
    try:
        yield _read_content(path, kind)
    except InputError:
        raise
    except (BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: it is truncated, damaged or not a saved {kind} ({error}).") from error


def _read_content(path: PathLike, kind: str) -> Tree:
    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.filelist) > MAX_BYTES:
            raise InputError(f"{path}: it unpacks to more than the limit of {MAX_BYTES // GIBIBYTE} GB.")

        def decode_node(node: Tree) -> object:
            if ARRAY_KEY not in node:
                return node
            with archive.open(node[ARRAY_KEY]) as member:
                return np.lib.format.read_array(member, allow_pickle=False)

        header_text = archive.read(HEADER_NAME)
        header = json.loads(header_text)
        if header["version"] > VERSION:
            raise InputError(
                f"{path}: it has format version {header['version']}, and this release reads up to {VERSION}. "
                "Upgrade imfas to open it."
            )
        if header["kind"] != kind:
            raise InputError(f"{path}: it holds a {header['kind']}, not a {kind}.")
        return json.loads(header_text, object_hook=decode_node)["content"]
