"""TensorBoard's event files.

Rules:
- All event files in one directory are one run, in the order of their names.
- A record is its length, a checksum of the length, the data, and a checksum of the data. A killed writer
  leaves a partial last record, and a crash of the machine may leave zero bytes.
- `add_hparams` writes to a subdirectory, named by the time, which has one value per metric.
- Keras writes hyperparameters to the run's directory, and scalars to train/ and validation/ below it.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from imfas_core.reading.diagnostics import warn_user
from imfas_core.reading.files.directory import Directory, get_modification_time, try_list_directory
from imfas_core.reading.files.formats import is_event_file
from imfas_core.reading.files.hyperparameters import find_plans
from imfas_core.reading.names import find_phase
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import RunLog
from imfas_core.reading.runs.series import Series, build_series_run
from imfas_core.utils.errors import InputError

RECORD_HEADER = struct.Struct("<QI")  # the length, and its checksum
RECORD_FOOTER = struct.Struct("<I")
LENGTH_BYTES = 8
CHECKSUM_ROTATION_BITS, CHECKSUM_MASK_DELTA = 15, 0xA282EAD8
MAX_SCALAR_RECORD_BYTES = 1 << 16  # larger records hold images or graphs, and are skipped unread
MAX_HYPERPARAMETER_FILE_BYTES = 1 << 17
HYPERPARAMETER_TAG = "_hparams_/session_start_info"
DTYPE_BY_TENSOR_TYPE = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8"}


@dataclass
class Events:
    """The contents of event files: (step, value, wall time) by tag, hyperparameters, and the latest time."""

    points: dict[str, list[tuple[float, float, float]]] = field(default_factory=lambda: defaultdict(list))
    hyperparameters: dict[str, object] = field(default_factory=dict)
    wall_time: float = 0.0


def read_event_log(directory: Directory, options: ReadOptions) -> RunLog | None:
    """Return the log in the directory's event files, or None if it has none."""
    paths = _list_event_paths(directory)
    if not paths:
        return None
    events = _read_events(paths)
    subdirectories = _read_hyperparameter_subdirectories(directory) if events.points else {}
    for hyperparameters in subdirectories.values():
        events.hyperparameters |= hyperparameters
    phase, names = find_phase(directory.path.name), options.names
    run = build_series_run(events.points, lambda tag: Series.from_points(events.points[tag]), names, phase)
    run.hyperparameters, run.plans = events.hyperparameters, find_plans(events.hyperparameters)
    run.updated_at = events.wall_time or max(map(get_modification_time, paths))
    return RunLog(
        paths[0],
        directory.path,
        [run],
        metric_names=names.select_metric_names(events.points),
        has_metric=names.find_metric(events.points, phase) is not None,
        phase=phase,
        related_paths=[*paths, *subdirectories],
        is_from_trainer=True,
    )


def _list_event_paths(directory: Directory) -> list[Path]:
    return [directory.path / name for name in directory.log_names if is_event_file(name)]


def _read_hyperparameter_subdirectories(directory: Directory) -> dict[Path, dict[str, object]]:
    """Return the hyperparameters in each subdirectory that `add_hparams` wrote."""
    hyperparameters_by_path = {}
    for name in directory.subdirectory_names:
        paths = _list_event_paths(try_list_directory(directory.path / name))
        if len(paths) == 1 and paths[0].stat().st_size <= MAX_HYPERPARAMETER_FILE_BYTES:
            events = _read_events(paths)
            if events.hyperparameters and all(len(points) == 1 for points in events.points.values()):
                hyperparameters_by_path[directory.path / name] = events.hyperparameters
    return hyperparameters_by_path


def _read_events(paths: Iterable[Path]) -> Events:
    from google.protobuf.message import DecodeError
    from tensorboardX.proto.event_pb2 import Event

    events = Events()
    for path in paths:
        try:
            for event in map(Event.FromString, _read_records(path)):
                events.wall_time = max(events.wall_time, event.wall_time)
                for value in event.summary.value:
                    if value.tag == HYPERPARAMETER_TAG:
                        events.hyperparameters |= _parse_hyperparameters(value.metadata.plugin_data.content)
                    elif (number := _parse_scalar(value)) is not None:
                        events.points[value.tag].append((event.step, number, event.wall_time))
        except (OSError, DecodeError) as error:
            raise InputError(f"{path} cannot be read as a TensorBoard event file: {error}.") from error
    return events


def _read_records(path: Path) -> Iterator[bytes]:
    """Yield the data of each intact record. Warn of damage, unless it is only at the end of the file."""
    from google_crc32c import value as compute_crc32c

    def compute_checksum(data: bytes) -> int:
        crc = compute_crc32c(data)
        rotated_crc = crc >> CHECKSUM_ROTATION_BITS | crc << (32 - CHECKSUM_ROTATION_BITS)
        return (rotated_crc + CHECKSUM_MASK_DELTA) & 0xFFFFFFFF

    with path.open("rb") as file:
        file_size, offset = path.stat().st_size, 0
        while len(header := file.read(RECORD_HEADER.size)) == RECORD_HEADER.size:
            length, length_checksum = RECORD_HEADER.unpack(header)
            if compute_checksum(header[:LENGTH_BYTES]) != length_checksum:
                if _has_nonzero_bytes(file):
                    warn_user(f"{path} is damaged at byte {offset:,}. The rest of it was skipped.")
                return
            record_offset, offset = offset, offset + RECORD_HEADER.size + length + RECORD_FOOTER.size
            if offset > file_size:
                return
            if length > MAX_SCALAR_RECORD_BYTES:
                file.seek(offset)
                continue
            data = file.read(length)
            if RECORD_FOOTER.pack(compute_checksum(data)) == file.read(RECORD_FOOTER.size):
                yield data
            elif _has_nonzero_bytes(file):
                warn_user(f"{path} has a damaged record at byte {record_offset:,}, which was skipped.")
                file.seek(offset)


def _has_nonzero_bytes(file: BinaryIO) -> bool:
    """Return whether the rest of `file` has a byte other than 0. This moves its position."""
    return any(block.strip(b"\0") for block in iter(lambda: file.read(MAX_SCALAR_RECORD_BYTES), b""))


def _parse_scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if not value.HasField("tensor") or tensor.dtype not in DTYPE_BY_TENSOR_TYPE:
        return None
    packed_numbers = np.frombuffer(tensor.tensor_content, DTYPE_BY_TENSOR_TYPE[tensor.dtype])
    numbers = tensor.float_val or tensor.double_val or tensor.int_val or tensor.int64_val or packed_numbers
    return float(numbers[0]) if len(numbers) == 1 else None


def _parse_hyperparameters(content: bytes) -> dict[str, object]:
    from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData

    hyperparameters: dict[str, object] = {}
    for name, message in HParamsPluginData.FromString(content).session_start_info.hparams.items():
        value = getattr(message, message.WhichOneof("kind") or "string_value")
        # TensorBoard stores every number as a float. 0 and 1 are more often rates than counts.
        is_count = isinstance(value, float) and value.is_integer() and value > 1
        hyperparameters[name] = int(value) if is_count else value
    return hyperparameters
