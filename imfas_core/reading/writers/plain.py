"""Files whose writer is not identified by their directory: a user's own loop, Keras, or any table."""

from functools import lru_cache
from pathlib import Path

import pandas as pd

from imfas_core.reading.files.directory import Directory
from imfas_core.reading.files.formats import FileFormat, remove_suffixes
from imfas_core.reading.files.hyperparameters import find_plans, read_hyperparameters
from imfas_core.reading.files.text import read_json_records
from imfas_core.reading.names import ColumnNames, find_phase, is_index_name
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import RunLog
from imfas_core.reading.tables.columns import LogColumns, convert_records, convert_table, try_read_regular_csv
from imfas_core.reading.tables.loading import EmptyTableError, convert_dataframe, read_tables
from imfas_core.reading.tables.raw_table import RawTable
from imfas_core.reading.tables.roles import infer_column_roles
from imfas_core.reading.tables.single_run import build_run_log
from imfas_core.reading.writers import keras, stable_baselines3, tensorboard_download, text_logs
from imfas_core.reading.writers.exports import find_exporter

# A file with one of these names stands for its directory. Of several, the first with the metric is read.
STANDARD_LOG_NAMES = (
    "result.json",
    "progress.csv",
    "metrics.csv",
    "results.csv",
    "summary.csv",
    "progress.json",
    "log.txt",
)


def read_file(path: Path, file_format: FileFormat, options: ReadOptions) -> list[RunLog | RawTable]:
    """Return a `RunLog` for a file of one run, and a `RawTable` otherwise. A workbook may give several."""
    run_path = path.parent if path.name in STANDARD_LOG_NAMES else remove_suffixes(path)
    if file_format is FileFormat.TAGGED_LINES:
        return [_build_log(path, run_path, text_logs.read_tagged_lines(path, options.names), options)]
    if file_format is FileFormat.JSON_LINES:
        return [_read_json_lines(path, run_path, options)]
    columns = try_read_regular_csv(path, options.names)
    if columns and _is_run_header(tuple(columns), "", options.names):
        return [_build_log(path, run_path, columns, options)]
    try:
        tables = read_tables(path, options.names)
    except EmptyTableError:
        return [_build_log(path, run_path, {}, options)]
    return [
        convert_if_single_run(table, path, run_path / table.title if len(tables) > 1 else run_path, options)
        for table in tables
    ]


def convert_if_single_run(
    table: RawTable, path: Path, run_path: Path, options: ReadOptions
) -> RunLog | RawTable:
    """Return `table` as a log if it holds one run, and otherwise unchanged."""
    if stable_baselines3.is_monitor_table(table):
        return _build_log(path, run_path, stable_baselines3.convert_monitor_table(table), options)
    phase = find_phase(run_path.name)
    roles = infer_column_roles(tuple(table.header), options.names, phase)
    if not roles.counters and keras.is_history_table(table):
        return _build_log(path, run_path, keras.convert_history_table(table), options)
    # A trainer's own log may have a column that repeats the run's name.
    names_runs = "algorithm" in roles.labels and path.name not in STANDARD_LOG_NAMES
    if names_runs or not _is_run_header(tuple(table.header), phase, options.names):
        return table
    if any(len(table.read_labels([table.header.index(name)]).unique()) > 1 for name in roles.labels.values()):
        return table
    return _build_log(path, run_path, convert_table(table, phase), options)


def read_trainer_csv(directory: Directory, name: str, options: ReadOptions) -> RunLog | None:
    """Return the log in a trainer's CSV file, or None if there is no such file or it holds several runs."""
    if name not in directory.log_names:
        return None
    log = read_file(directory.path / name, FileFormat.TABLE, options)[0]
    if not isinstance(log, RunLog):
        return None
    log.phase = ""  # the directory may be called "train"
    return log


def add_directory_hyperparameters(log: RunLog, directory: Directory) -> dict[str, object]:
    """Give the log the hyperparameters that are saved in its directory and their plan, and return them."""
    hyperparameters = read_hyperparameters(directory)
    log.has_read_directory = True
    log.add_hyperparameters(hyperparameters)
    plans = find_plans(hyperparameters)
    for run in log.runs:
        run.plans = plans | run.plans
    return hyperparameters


@lru_cache(256)  # thousands of logs share one header
def _is_run_header(header: tuple[str, ...], phase: str, names: ColumnNames) -> bool:
    roles = infer_column_roles(header, names, phase)
    # An index is a counter only beside the metric. Otherwise it may hold the labels of a wide table.
    has_metric = roles.score is not None if names.metric else not any(map(str.isdigit, header))
    has_counter = any(has_metric or not is_index_name(name) for name in roles.counters.values())
    return has_counter and find_exporter(list(header), names) is None


def _read_json_lines(path: Path, run_path: Path, options: ReadOptions) -> RunLog | RawTable:
    records = read_json_records(path)
    columns = convert_records(records)
    roles = infer_column_roles(tuple(columns), options.names, find_phase(run_path.name))
    has_several_runs = any(pd.Series(columns[name]).nunique() > 1 for name in roles.labels.values())
    if columns and (has_several_runs or not roles.counters):
        frame = pd.DataFrame(records)
        # A DataFrame would turn a logged NaN into a missing value.
        for name in frame.columns.intersection([roles.score or "", "value"]):
            frame[name] = [None if record.get(name) is None else str(record[name]) for record in records]
        return convert_dataframe(frame, options.names, str(path))
    return _build_log(path, run_path, columns, options)


def _build_log(path: Path, run_path: Path, columns: LogColumns, options: ReadOptions) -> RunLog:
    if tensorboard_download.is_download(columns):
        return tensorboard_download.convert_download(path, run_path, columns, options)
    return build_run_log(
        path,
        run_path,
        columns,
        options,
        may_hold_several_runs=True,
        phase=""
        if path.name == "results.csv"
        else find_phase(run_path.name),  # Ultralytics names runs "train"
        is_from_trainer=path.name in STANDARD_LOG_NAMES,
    )
