"""The trainer_state.json of Hugging Face's `Trainer`.

Rules:
- Each checkpoint-N has the whole history up to step N. `save_state` writes one more to the output directory.
- A second run in one output directory overwrites only the checkpoints that it reaches.
- A run that resumes into a new directory copies its history there, including the timings.
- `train_runtime` marks the end of training. Evaluations after it are of the final or the best model.
- `epoch` is fractional and counts training done. For a dataset without a length, `num_train_epochs` is
  `sys.maxsize`, and `epoch` jumps at each pass over the data, so only `step` measures progress.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from imfas_core.reading.files.directory import Directory, get_modification_time
from imfas_core.reading.files.text import read_json_object
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import RunLog
from imfas_core.reading.tables.columns import convert_records
from imfas_core.reading.tables.single_run import build_run_log
from imfas_core.utils.errors import InputError

STATE_FILE = "trainer_state.json"
CHECKPOINT_NAME = re.compile(r"checkpoint-(\d+)")
SUMMARY_KEY = "train_runtime"
MIN_UNBOUNDED_EPOCH_COUNT = 2**31 - 1  # sys.maxsize on any platform
# With `max_steps`, `num_train_epochs` is rounded up. It is exact if the step count agrees to this fraction.
EPOCH_PLAN_TOLERANCE = 0.02
# Files whose modification times differ by less than this may have been copied, in any order.
MODIFICATION_TIME_TOLERANCE_SECONDS = 2.0


@dataclass(frozen=True)
class TrainerState:
    """The contents of one trainer_state.json."""

    path: Path
    values: dict[str, Any]

    @property
    def history(self) -> list[dict[str, Any]]:
        """The logged entries, in order."""
        return self.values.get("log_history") or []

    @property
    def end_index(self) -> int:
        """The index of the summary that ends training in `history`, or its length if training goes on."""
        summary_indices = [index for index, entry in enumerate(self.history) if SUMMARY_KEY in entry]
        if summary_indices and self.history[summary_indices[-1]].get("step") == self.history[-1].get("step"):
            return summary_indices[-1]
        return len(self.history)

    def get_number(self, key: str) -> float:
        """Return a numeric field, or 0 if it is absent."""
        return float(self.values.get(key) or 0)

    def is_continued_by(self, other: TrainerState) -> bool:
        """Return whether `other` is a later state of the same run."""
        training_history = self.history[: self.end_index]
        return other.history[: len(training_history)] == training_history


def get_output_directory(path: Path) -> Path:
    """Return the directory of the run that a file belongs to, which is above any checkpoint-N."""
    return path.parent.parent if CHECKPOINT_NAME.fullmatch(path.parent.name) else path.parent


def read_logs(directory: Directory, options: ReadOptions) -> list[RunLog]:
    """Return the log of an output directory."""
    checkpoint_paths = [
        directory.path / name for name in directory.subdirectory_names if CHECKPOINT_NAME.fullmatch(name)
    ]
    paths = [path / STATE_FILE for path in checkpoint_paths if (path / STATE_FILE).is_file()]
    if STATE_FILE in directory.log_names:
        paths.append(directory.path / STATE_FILE)
    if not paths:
        return []
    log = read_states(paths, options)
    log.related_paths = checkpoint_paths
    return [log]


def read_states(paths: Sequence[Path], options: ReadOptions) -> RunLog:
    """Return the log in the latest of one run's state files."""
    state = _load_latest_state(sorted(paths, key=_get_checkpoint_step))
    training_history = state.history[: state.end_index]
    has_ended = len(training_history) < len(state.history)
    # With no evaluation during training, the one after it is the run's only score.
    has_curve = (
        any(options.names.find_metric(entry) for entry in training_history) or not options.names.metric
    )
    columns = convert_records(training_history if has_curve else state.history)
    is_streaming = state.get_number("num_train_epochs") >= MIN_UNBOUNDED_EPOCH_COUNT
    if is_streaming:
        columns.pop("epoch", None)

    log = build_run_log(state.path, get_output_directory(state.path), columns, options, is_from_trainer=True)
    log.history_keys = tuple(str(entry) for entry in training_history if "eval_runtime" in entry)
    control = (state.values.get("stateful_callbacks") or {}).get("TrainerControl", {}).get("args", {})
    has_ended |= 0 < state.get_number("max_steps") <= state.get_number("global_step")
    log.set_run_fields(
        hyperparameters=state.values.get("trial_params") or {},
        plans=_get_plans(state),
        state="complete" if has_ended or control.get("should_training_stop") else "",
        counter_offset=0,
        may_be_continuation=False,
    )
    return log


def drop_copied_logs(logs: Sequence[RunLog]) -> list[RunLog]:
    """Return `logs` without those whose whole history is the start of another log's."""
    ordered_logs = sorted((log for log in logs if log.history_keys), key=lambda log: log.history_keys)
    copied_logs = {
        first
        for first, second in pairwise(ordered_logs)
        if second.history_keys[:-1][: len(first.history_keys)] == first.history_keys
    }
    return [log for log in logs if log not in copied_logs]


def _get_checkpoint_step(path: Path) -> float:
    return int(match[1]) if (match := CHECKPOINT_NAME.fullmatch(path.parent.name)) else float("inf")


def _load_latest_state(paths: list[Path]) -> TrainerState:
    """Start from the file that was written last, and advance to each later step that continues it."""
    times = list(map(get_modification_time, paths))
    start_index = next(
        (
            index
            for index, time in enumerate(times)
            if time >= max(times) - MODIFICATION_TIME_TOLERANCE_SECONDS
        ),
        0,
    )
    latest_state = None
    for path in paths[start_index:]:
        try:
            state = TrainerState(path, read_json_object(path))
        except InputError:  # the trainer may be writing it, or may have been killed while doing so
            if latest_state is None and len(paths) == 1:
                raise
            continue
        if latest_state is None or latest_state.is_continued_by(state):
            latest_state = state
    return latest_state or _load_latest_state(paths[:start_index] or paths[:1])


def _get_plans(state: TrainerState) -> dict[str, float]:
    step, max_steps = state.get_number("global_step"), state.get_number("max_steps")
    epoch, epoch_limit = state.get_number("epoch"), state.get_number("num_train_epochs")
    if not (step and max_steps > 0 and epoch):
        return {}
    epoch_count = max_steps * epoch / step
    is_whole_epochs = abs(epoch_count - epoch_limit) < EPOCH_PLAN_TOLERANCE * epoch_limit
    return {"step": max_steps, "epoch": epoch_limit if is_whole_epochs else epoch_count}
