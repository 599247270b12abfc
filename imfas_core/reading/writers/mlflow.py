"""MLflow's file store, its SQLite store and its exports. Its own client is too large a dependency.

Rules:
- A metric is a series of (step, value, timestamp in milliseconds). A value with no step has step 0.
- The file store has a directory per run, with a file per metric and per parameter. Logged models have
  similar directories.
- The database stores NaN as a flag, and infinity as the largest float.
- Deleted runs and experiments remain in both stores.
"""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from imfas_core.reading.files.directory import Directory, get_modification_time
from imfas_core.reading.files.formats import connect_read_only
from imfas_core.reading.files.hyperparameters import find_plans, read_yaml_mapping
from imfas_core.reading.files.text import LINE_BREAK, read_text
from imfas_core.reading.names import EPOCH_COLUMNS, STATE_BY_NAME, ColumnNames, find_name, normalize_name
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import LOGGED_NAN, Run, Searches
from imfas_core.reading.runs.series import Series, build_series_run, sample_learning_rates
from imfas_core.reading.tables.raw_table import RawTable
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, Parameter, make_unknown_name_error

STATUS_BY_CODE = {1: "running", 2: "scheduled", 3: "finished", 4: "failed", 5: "killed"}
MILLISECONDS_PER_SECOND = 1000
METRIC_LINE_FIELD_COUNT = 3  # timestamp, value and step. Old versions omit the step, and new ones add fields.
ID_COLUMNS, NAME_COLUMNS = ("run_id", "run_uuid"), ("run", "run_name")
EXPORT_COLUMN_GROUPS = (("timestamp",), ("value",), ("key", "metric"), ID_COLUMNS + NAME_COLUMNS)

RUNS_QUERY = """
    SELECT experiments.name, run_uuid, runs.name, status, start_time
    FROM runs JOIN experiments USING (experiment_id)
    WHERE runs.lifecycle_stage = 'active' AND experiments.lifecycle_stage = 'active'
    ORDER BY start_time
"""
LATEST_TIMESTAMPS_QUERY = "SELECT run_uuid, key, MAX(timestamp) FROM metrics GROUP BY run_uuid, key"
SERIES_QUERY = """
    SELECT run_uuid, step, value, is_nan, timestamp FROM metrics WHERE key = ? ORDER BY timestamp, step
"""


@dataclass(frozen=True)
class StoredRun:
    """One run of either store. `load_series` returns the series of one of `metric_names`."""

    experiment: str
    tracker_id: str
    name: str
    status: str
    parameters: dict[str, str]
    metric_names: list[str]
    load_series: Callable[[str], Series]
    updated_at: float


@dataclass(frozen=True)
class MlflowStore:
    """The active runs of a store, in the order in which they started."""

    stored_runs: list[StoredRun]

    def read_searches(self, options: ReadOptions) -> Searches:
        """Return the runs of each experiment that has the metric."""
        searches: Searches = defaultdict(list)
        for stored_run in self._select_runs(options):
            run = _convert_run(stored_run, options.names)
            # A run that finished without the metric, such as the parent of a sweep, is no candidate.
            may_be_candidate = run.state != "complete" and (stored_run.parameters or stored_run.metric_names)
            if options.names.find_metric(stored_run.metric_names) or may_be_candidate:
                searches[stored_run.experiment].append(run)
        searches = {
            name: runs
            for name, runs in searches.items()
            if any(np.isfinite(run.scores).any() for run in runs)
        }
        if not searches:
            raise make_unknown_name_error(
                Parameter("metric"), options.names.metric, sorted(self.count_metrics(options))
            )
        return searches

    def count_metrics(self, options: ReadOptions) -> Counter[str]:
        """Return the number of runs that logged each metric."""
        select_names = options.names.select_metric_names
        return Counter(name for run in self._select_runs(options) for name in select_names(run.metric_names))

    def list_directions(self, options: ReadOptions) -> list[str]:
        """Return no direction, since MLflow stores none."""
        return []

    def _select_runs(self, options: ReadOptions) -> list[StoredRun]:
        experiments = options.select_studies(dict.fromkeys(run.experiment for run in self.stored_runs))
        return [run for run in self.stored_runs if run.experiment in experiments]


def _convert_run(stored_run: StoredRun, names: ColumnNames) -> Run:
    run = build_series_run(stored_run.metric_names, stored_run.load_series, names)
    run.name, run.tracker_id, run.updated_at = stored_run.name, stored_run.tracker_id, stored_run.updated_at
    run.hyperparameters, run.plans = stored_run.parameters, find_plans(stored_run.parameters)
    run.state = STATE_BY_NAME.get(stored_run.status.lower(), "")
    steps = run.counters.get("step", np.empty(0))
    ends_with_summary = run.state == "complete" and len(steps) > 1 and steps[-1] == 0 < steps[-2]
    return run.select_rows(np.arange(len(steps) - 1)) if ends_with_summary else run


# The file store


def is_run_directory(directory: Directory) -> bool:
    """Return whether `directory` is a run, or a logged model, of a file store."""
    return "meta.yaml" in directory.file_names and "metrics" in directory.subdirectory_names


def open_file_store(run_directories: Sequence[Path]) -> MlflowStore:
    """Return the store with the runs in `run_directories`."""
    experiments = {path: _read_experiment_name(path) for path in {path.parent for path in run_directories}}
    metadata_by_path = {path: read_yaml_mapping(path / "meta.yaml") for path in run_directories}
    stored_runs = []
    for path, metadata in sorted(metadata_by_path.items(), key=lambda item: item[1].get("start_time") or 0):
        if metadata.get("lifecycle_stage") == "deleted" or "model_id" in metadata:
            continue
        metric_paths, name_path = _list_files(path / "metrics"), path / "tags" / "mlflow.runName"
        name = read_text(name_path).strip() if name_path.is_file() else metadata.get("run_name")
        stored_runs.append(
            StoredRun(
                experiment=experiments[path.parent],
                tracker_id=path.name,
                name=str(name or path.name),
                status=STATUS_BY_CODE.get(metadata.get("status", 0), str(metadata.get("status"))),
                parameters={
                    key: read_text(file).strip() for key, file in _list_files(path / "params").items()
                },
                metric_names=list(metric_paths),
                load_series=partial(_read_metric_file, path / "metrics"),
                updated_at=max(map(get_modification_time, [*metric_paths.values()] or [path / "meta.yaml"])),
            )
        )
    return MlflowStore(stored_runs)


def _read_experiment_name(directory: Path) -> str:
    path = directory / "meta.yaml"
    return str(read_yaml_mapping(path).get("name", directory.name)) if path.exists() else directory.name


def _list_files(directory: Path) -> dict[str, Path]:
    paths = sorted(path for path in directory.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(directory).as_posix(): path for path in paths}


def _read_metric_file(directory: Path, key: str) -> Series:
    path = directory / key
    *lines, unterminated_line = LINE_BREAK.split(read_text(path))
    has_unterminated_point = len(unterminated_line.split()) >= METRIC_LINE_FIELD_COUNT
    rows = [line.split() for line in [*lines, unterminated_line * has_unterminated_point] if line.strip()]
    try:
        points = [(float(step[0]) if step else 0, float(value), float(time)) for time, value, *step in rows]
    except ValueError as error:
        raise InputError(f"{path} is not a metric file of MLflow: {error}.") from None
    if has_unterminated_point and len(points) > 1 and points[-1][0] < points[-2][0]:
        points.pop()  # its step was cut
    return Series.from_points(sorted(points, key=lambda point: point[-1]))


# The SQLite store


def open_database(path: Path, names: ColumnNames) -> MlflowStore:
    """Return the store in an SQLite file, with the series that reading `names.metric` needs."""
    try:
        with closing(connect_read_only(path)) as database:
            database.execute("BEGIN")  # one snapshot, although runs may be writing
            return MlflowStore(_query_runs(database, names))
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be read as an MLflow database: {error}.") from error


def _query_runs(database: sqlite3.Connection, names: ColumnNames) -> list[StoredRun]:
    timestamps: dict[str, dict[str, int]] = defaultdict(dict)
    for run_id, key, timestamp in database.execute(LATEST_TIMESTAMPS_QUERY):
        timestamps[run_id][key] = timestamp
    required_keys = {
        key
        for keys in set(map(tuple, timestamps.values()))
        for key in (names.find_metric(keys), names.find_learning_rate(keys), find_name(EPOCH_COLUMNS, keys))
        if key and names.metric
    }
    points: dict[tuple[str, str], list[tuple[float, float, float]]] = defaultdict(list)
    for key in required_keys:
        for run_id, step, value, is_nan, timestamp in database.execute(SERIES_QUERY, [key]):
            value = np.nan if is_nan else value if abs(value) < LOGGED_NAN else np.inf
            points[run_id, key].append((step, value, timestamp))
    parameters: dict[str, dict[str, str]] = defaultdict(dict)
    for run_id, key, value in database.execute("SELECT run_uuid, key, value FROM params"):
        parameters[run_id][key] = value

    def load_series(run_id: str, key: str) -> Series:
        return Series.from_points(points[run_id, key])

    return [
        StoredRun(
            experiment=experiment,
            tracker_id=str(run_id),
            name=str(name or run_id),
            status=status,
            parameters=parameters[run_id],
            metric_names=list(timestamps[run_id]),
            load_series=partial(load_series, run_id),
            updated_at=max(timestamps[run_id].values(), default=start_time or np.nan)
            / MILLISECONDS_PER_SECOND,
        )
        for experiment, run_id, name, status, start_time in database.execute(RUNS_QUERY)
    ]


# A chart's download, or a dump of the table `metrics`


def matches_export(header: list[str]) -> bool:
    """Return whether `header` has a run, a metric's key, a value and a timestamp."""
    normalized_names = set(map(normalize_name, header))
    return all(normalized_names.intersection(group) for group in EXPORT_COLUMN_GROUPS)


def list_export_metrics(table: RawTable) -> list[str]:
    """Return the keys in an export."""
    return table.names.select_metric_names(table.read_labels(table.require_role("metric")).unique())


def read_export(table: RawTable, options: ReadOptions) -> list[Run]:
    """Return the runs in an export. A run whose name is not unique is called by its id."""
    keys = table.read_labels(table.require_role("metric"))
    logged_keys = [key for key in keys.unique() if key]
    if (metric_key := options.names.find_metric(logged_keys)) is None:
        raise table.make_error(
            make_unknown_name_error(Parameter("metric"), options.names.metric, logged_keys)
        )
    ids = table.read_labels(table.find_columns(ID_COLUMNS + NAME_COLUMNS)[:1])
    run_names = table.read_labels(table.find_columns(NAME_COLUMNS + ID_COLUMNS)[:1])
    name_by_id = dict(zip(ids, run_names, strict=True))
    name_counts = Counter(name_by_id.values())
    rate_key = options.names.find_learning_rate(logged_keys)
    rates_by_id = _read_export_series(table, ids, np.asarray(keys == rate_key)) if rate_key else {}
    runs = []
    for run_id, scores in _read_export_series(table, ids, np.asarray(keys == metric_key)).items():
        name = name_by_id[run_id] if name_by_id[run_id] and name_counts[name_by_id[run_id]] == 1 else run_id
        rates = sample_learning_rates(rates_by_id[run_id], scores) if run_id in rates_by_id else None
        runs.append(Run(name, scores.values, {"step": scores.steps}, learning_rates=rates, tracker_id=run_id))
    return runs


def _read_export_series(table: RawTable, ids: pd.Categorical, rows: Array) -> dict[str, Series]:
    table, ids = table.select_rows(rows), ids[rows]
    values = table.read_numbers(table.find_columns(["value"])[0], LOGGED_NAN)
    steps = table.read_steps(table.require_role("fidelity")[0], values)
    # A spreadsheet may have turned the timestamps into dates, which still sort.
    timestamps = table.read_values(table.find_columns(["timestamp"])[0])
    time_ranks = pd.factorize(timestamps, sort=True)[0]
    if timestamps.dtype.kind != "f":
        timestamps = np.zeros(len(steps))
    order = np.lexsort((steps, time_ranks, ids.codes))
    run_rows = np.split(order, np.flatnonzero(np.diff(ids.codes[order])) + 1)
    return {ids[rows[0]]: Series(steps[rows], values[rows], timestamps[rows]) for rows in run_rows}
