"""The trial directories of Ray Tune.

Rules:
- result.json has a JSON line per result. progress.csv repeats it, but after a restore its columns may be in
  a new order under the old header, so it is read only if there is no result.json.
- A NaN that is not a Python float, such as a float32, is written as the string "null".
- `training_iteration` counts from 1, and starts again if a trial is retried without a checkpoint.
- `done` is true if a scheduler or a stopping rule ended the trial. A function that returns does not log it,
  and only the experiment's state file says that the trial has terminated.
- error.txt gets an entry for each failure, and remains if the trial is retried.
- Anything else in the directory, such as the logs of a trainer, belongs to the trial.
"""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from imfas_core.reading.files.directory import Directory, get_modification_time
from imfas_core.reading.files.formats import to_ascii_bytes
from imfas_core.reading.files.hyperparameters import read_hyperparameters
from imfas_core.reading.files.text import read_head, read_json_object, read_json_records, read_text
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import STOPPED, RunLog
from imfas_core.reading.tables.columns import LogColumns, convert_records, convert_table, try_read_regular_csv
from imfas_core.reading.tables.loading import EmptyTableError, read_tables
from imfas_core.reading.tables.roles import RAY_COUNTER
from imfas_core.reading.tables.single_run import build_run_log
from imfas_core.utils.errors import InputError

RESULT_FILE, PROGRESS_FILE, ERROR_FILE = "result.json", "progress.csv", "error.txt"
EXPERIMENT_STATE_FILE = re.compile(r"experiment_state-.*\.json")
FAILURE_DATE = re.compile(r"^Failure # \d+ \(occurred at ([\d_-]+)\)", re.MULTILINE)
# Numbers that Ray Tune adds to every result.
BOOKKEEPING_KEYS = (
    "done",
    "pid",
    "iterations_since_restore",
    "should_checkpoint",
    "trial_id",
    "experiment_tag",
)
# Without dates, a result that is this much newer than error.txt is of a retry.
MIN_RETRY_DELAY_SECONDS = 1.0


def read_logs(directory: Directory, options: ReadOptions) -> list[RunLog]:
    """Return the log of a trial directory."""
    if not {RESULT_FILE, PROGRESS_FILE}.intersection(directory.log_names):
        return []
    name = next((name for name in (RESULT_FILE, PROGRESS_FILE) if _is_trial_log(directory, name)), None)
    has_no_result = (
        name is None and "params.json" in directory.file_names and _is_empty(directory, RESULT_FILE)
    )
    if name is None and not has_no_result:
        return []
    path = directory.path / (name or RESULT_FILE)
    hyperparameters = read_hyperparameters(directory)
    if path.name == RESULT_FILE:
        records = read_json_records(path)
        configurations = [record.pop("config", None) for record in records]
        if not hyperparameters and records and isinstance(configurations[-1], dict):
            hyperparameters = configurations[-1]
        columns = convert_records(list(map(_restore_nans, records)))
    else:
        columns = _read_progress_file(directory, options)

    log = build_run_log(path, directory.path, columns, options, is_from_trainer=True, has_read_directory=True)
    log.metric_names = [name for name in log.metric_names if name not in BOOKKEEPING_KEYS]
    log.related_paths = [
        directory.path / name for name in (*directory.file_names, *directory.subdirectory_names)
    ]
    log.add_hyperparameters(hyperparameters)
    log.set_run_fields(state=_get_state(directory, log, columns), restarts="fresh", may_be_continuation=False)
    if isinstance(timestamp := _get_last_value(columns, "timestamp"), float):
        log.set_run_fields(updated_at=timestamp)
    return [log]


def _is_trial_log(directory: Directory, name: str) -> bool:
    return name in directory.file_names and RAY_COUNTER.encode() in to_ascii_bytes(
        read_head(directory.path / name)
    )


def _is_empty(directory: Directory, name: str) -> bool:
    return name in directory.file_names and not read_head(directory.path / name)


def _restore_nans(record: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _restore_nans(value) if isinstance(value, dict) else np.nan if value == "null" else value
        for key, value in record.items()
    }


def _read_progress_file(directory: Directory, options: ReadOptions) -> LogColumns:
    path = directory.path / PROGRESS_FILE
    try:
        return try_read_regular_csv(path, options.names) or convert_table(read_tables(path, options.names)[0])
    except EmptyTableError:
        return {}


def _get_last_value(columns: LogColumns, name: str) -> object:
    values = columns.get(name, np.empty(0))
    return values[-1] if len(values) else None


def _get_state(directory: Directory, log: RunLog, columns: LogColumns) -> str:
    is_done = str(_get_last_value(columns, "done")).lower() in ("true", "1.0")
    if is_done or directory.path.name in _read_terminated_trials(directory.parent):
        return STOPPED
    if ERROR_FILE not in directory.file_names:
        return ""
    error_path = directory.path / ERROR_FILE
    failure_dates, result_date = FAILURE_DATE.findall(read_text(error_path)), _get_last_value(columns, "date")
    if failure_dates and isinstance(result_date, str):
        is_retried = result_date > failure_dates[-1]
    else:
        is_retried = (
            get_modification_time(log.path) > get_modification_time(error_path) + MIN_RETRY_DELAY_SECONDS
        )
    return "" if is_retried else "failed"


@lru_cache(1)  # the trials of one experiment share one listing, and each call of `read_curves` has a new one
def _read_terminated_trials(experiment: Directory) -> set[str]:
    """Return the directory names of the terminated trials. The pickles in the state file stay undecoded."""
    state_names = list(filter(EXPERIMENT_STATE_FILE.fullmatch, experiment.file_names))
    with suppress(InputError, ValueError, LookupError, TypeError):  # absent, or being rewritten
        trial_data = read_json_object(experiment.path / state_names[-1])["trial_data"]
        trials = [json.loads(trial_json) for trial_json, _ in trial_data]
        return {trial["relative_logdir"] for trial in trials if trial["status"] == "TERMINATED"}
    return set()
