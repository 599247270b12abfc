"""CatBoost's `train_dir`, which is catboost_info by default.

Rules:
- catboost_training.json has the plan, and for each iteration a list of metric values per data set.
- learn_error.tsv, test_error.tsv and test1_error.tsv repeat those values. time_left.tsv has no scores.
- Iterations count from 0. A metric has the same name on each data set, so each set is read as one phase.
"""

import re
from pathlib import Path

from imfas_core.reading.files.directory import Directory
from imfas_core.reading.files.text import read_json_object
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import RunLog
from imfas_core.reading.tables.columns import LogColumns, convert_records, convert_table
from imfas_core.reading.tables.loading import EmptyTableError, read_tables
from imfas_core.reading.tables.single_run import build_run_log
from imfas_core.utils.errors import InputError

TRAINING_FILE = "catboost_training.json"
ERROR_FILE = re.compile(r"(?P<data_set>learn|test\d*)_error\.tsv")
TIME_FILE = "time_left.tsv"


def read_logs(directory: Directory, options: ReadOptions) -> list[RunLog]:
    """Return one log per data set of a training directory."""
    error_files = list(filter(None, map(ERROR_FILE.fullmatch, directory.log_names)))
    if TRAINING_FILE in directory.log_names:
        logs = _read_training_file(directory.path / TRAINING_FILE, options)
    else:
        logs = [
            _read_error_file(directory.path / match[0], match["data_set"], options) for match in error_files
        ]
    for log in logs:
        log.related_paths = [
            directory.path / name for name in (TIME_FILE, *(match[0] for match in error_files))
        ]
        log.set_run_fields(counter_offset=1, may_be_continuation=False)
    return logs


def _read_training_file(path: Path, options: ReadOptions) -> list[RunLog]:
    document = read_json_object(path)
    logs = []
    try:
        meta = document["meta"]
        for group in ("learn", "test"):
            metric_names = [metric["name"] for metric in meta.get(f"{group}_metrics", [])]
            for data_set in meta.get(f"{group}_sets", []):
                # Between evaluations of all metrics, an iteration has only the first ones.
                records = [
                    dict(zip(metric_names, entry.get(data_set, []), strict=False))
                    | {"iteration": entry["iteration"], "seconds": entry.get("passed_time")}
                    for entry in document["iterations"]
                ]
                logs.append(_build_log(path, data_set, convert_records(records), options))
                logs[-1].set_run_fields(plans={"step": float(meta["iteration_count"])})
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} does not have CatBoost's structure: {error!r}. Remove it.") from error
    return logs


def _read_error_file(path: Path, data_set: str, options: ReadOptions) -> RunLog:
    try:
        columns = convert_table(read_tables(path, options.names)[0], data_set)
    except EmptyTableError:
        columns = {}
    return _build_log(path, data_set, columns, options)


def _build_log(path: Path, data_set: str, columns: LogColumns, options: ReadOptions) -> RunLog:
    return build_run_log(path, path.parent, columns, options, phase=data_set, is_from_trainer=True)
