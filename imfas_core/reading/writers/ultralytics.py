"""The run directories of Ultralytics and YOLOv5.

Rules:
- results.csv has a row per epoch, and args.yaml or opt.yaml has the command line. A resume appends to it.
- `time`, in hours, overrides `epochs`: the trainer then derives the number of epochs from their mean
  duration. The column `time` has the seconds since the latest start or resume.
- results.png is drawn when training ends, also after early stopping.
- There is a learning rate per parameter group. Group 0 may be the biases, whose rate falls during warmup.
"""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from imfas_core.reading.files.directory import Directory
from imfas_core.reading.files.formats import to_ascii_bytes
from imfas_core.reading.files.hyperparameters import COMMAND_LINE_FILES
from imfas_core.reading.files.text import read_head
from imfas_core.reading.names import ColumnNames
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import Run, RunLog
from imfas_core.reading.writers.plain import add_directory_hyperparameters, read_trainer_csv

RESULTS_FILE = "results.csv"
WEIGHT_RATE_COLUMNS = ("lr/pg1", "x/lr1")
SECONDS_PER_HOUR = 3600


def read_logs(directory: Directory, options: ReadOptions) -> list[RunLog]:
    """Return the log of a run directory."""
    if RESULTS_FILE not in directory.log_names or not set(COMMAND_LINE_FILES).intersection(
        directory.file_names
    ):
        return []
    header = to_ascii_bytes(read_head(directory.path / RESULTS_FILE)).partition(b"\n")[0]
    rate_column = next((name for name in WEIGHT_RATE_COLUMNS if name.encode() in header), None)
    names = _add_column_names(options.names, rate_column)
    if not (log := read_trainer_csv(directory, RESULTS_FILE, replace(options, names=names))):
        return []
    arguments = add_directory_hyperparameters(log, directory)
    for run in log.runs:
        run.may_be_continuation = False
        run.state = "complete" if "results.png" in directory.file_names else ""
        if isinstance(hours := arguments.get("time"), int | float) and hours > 0:
            run.plans = _estimate_plans(run, hours * SECONDS_PER_HOUR)
        if run.seconds is not None and (np.diff(run.seconds) < 0).any():
            run.seconds = None  # after a resume, they are no longer the time to train from scratch
    return [log]


@lru_cache(8)
def _add_column_names(names: ColumnNames, rate_column: str | None) -> ColumnNames:
    defaults = {"seconds": "time"} | ({"learning_rate": rate_column} if rate_column else {})
    return ColumnNames(names.metric, {**defaults, **names.user_columns})


def _estimate_plans(run: Run, time_limit_seconds: float) -> dict[str, float]:
    """Return the trainer's own estimate of the epoch at which a time-limited run ends."""
    if run.seconds is None or "epoch" not in run.counters or not run.seconds[-1] > 0:
        return {}
    resume_row = np.flatnonzero(np.diff(run.seconds, prepend=np.inf) < 0).max(initial=0)
    seconds_per_epoch = run.seconds[-1] / (len(run.seconds) - resume_row)
    remaining_epoch_count = max(math.ceil((time_limit_seconds - run.seconds[-1]) / seconds_per_epoch), 0)
    return {"epoch": run.counters["epoch"][-1] + remaining_epoch_count}
