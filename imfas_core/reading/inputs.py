"""Opened sources. Each can return its curves, or say which metrics and directions it has."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from imfas_core.reading.diagnostics import add_error_location
from imfas_core.reading.files.directory import Directory, get_modification_time
from imfas_core.reading.grouping import group_into_searches
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.curve_table import CurveTable
from imfas_core.reading.runs.run import RunLog, Searches
from imfas_core.reading.runs.search import build_search_table
from imfas_core.reading.selection import merge_phases, select_run_logs
from imfas_core.reading.tables.raw_table import RawTable
from imfas_core.reading.writers import scikit_learn
from imfas_core.reading.writers.exports import find_exporter, list_metrics_in_table, read_table_curves
from imfas_core.reading.writers.mlflow import MlflowStore
from imfas_core.reading.writers.optuna import OptunaStore
from imfas_core.reading.writers.plain import add_directory_hyperparameters


class Input(Protocol):
    """An opened source."""

    def read_curves(self, options: ReadOptions) -> CurveTable:
        """Return the curves of the metric."""

    def count_metrics(self, options: ReadOptions) -> Counter[str]:
        """Return the number of logs or tables that have each metric."""

    def list_directions(self, options: ReadOptions) -> list[str]:
        """Return the directions that the source states."""


@dataclass(frozen=True)
class LogsInput:
    """Logs of one run each, below `root`. If `dataset` is None, subdirectories may be separate searches."""

    logs: Sequence[RunLog]
    directories: Sequence[Directory]
    root: Path
    dataset: str | None
    finds_unstarted_runs: bool = True

    def read_curves(self, options: ReadOptions) -> CurveTable:
        """Return the curves of the metric."""
        logs = select_run_logs(
            self.logs, self.directories if self.finds_unstarted_runs else [], self.root, options
        )
        directory_by_path = {directory.path: directory for directory in self.directories}
        for log in logs:
            if not log.has_read_directory and log.run_path in directory_by_path:
                add_directory_hyperparameters(log, directory_by_path[log.run_path])
        searches = group_into_searches(logs, self.root, self.dataset)
        with add_error_location(self.logs[0].path if len(self.logs) == 1 else self.root):
            return _build_curve_table(searches, None, options)

    def count_metrics(self, options: ReadOptions) -> Counter[str]:
        """Return the number of logs that have each metric."""
        return Counter(name for log in merge_phases(self.logs, options) for name in log.metric_names)

    def list_directions(self, options: ReadOptions) -> list[str]:
        """Return no direction, since logs state none."""
        return []


@dataclass(frozen=True)
class TableInput:
    """A table of several runs. `dataset` labels it if it has no column of datasets."""

    table: RawTable
    dataset: str

    def read_curves(self, options: ReadOptions) -> CurveTable:
        """Return the curves of the metric."""
        return read_table_curves(self.table, self.dataset, options)

    def count_metrics(self, options: ReadOptions) -> Counter[str]:
        """Return a count of 1 for each metric."""
        return Counter(list_metrics_in_table(self.table, options))

    def list_directions(self, options: ReadOptions) -> list[str]:
        """Return the direction of a halving search, or none for another table."""
        return ["maximize"] if find_exporter(self.table.header, options.names) is scikit_learn else []


@dataclass(frozen=True)
class StoreInput:
    """A tracker's studies or experiments. `dataset` renames a single one, and prefixes several."""

    store: MlflowStore | OptunaStore
    location: object
    dataset: str | None

    def read_curves(self, options: ReadOptions) -> CurveTable:
        """Return the curves of the metric."""
        with add_error_location(self.location):
            return _build_curve_table(self.store.read_searches(options), self.dataset, options)

    def count_metrics(self, options: ReadOptions) -> Counter[str]:
        """Return the number of runs that have each metric."""
        return self.store.count_metrics(options)

    def list_directions(self, options: ReadOptions) -> list[str]:
        """Return the directions of the studies."""
        return self.store.list_directions(options)


@dataclass(frozen=True)
class InputGroup:
    """Several inputs, whose searches are concatenated."""

    inputs: Sequence[Input]

    def read_curves(self, options: ReadOptions) -> CurveTable:
        """Return the curves of the metric."""
        return CurveTable.concatenate([member.read_curves(options) for member in self.inputs])

    def count_metrics(self, options: ReadOptions) -> Counter[str]:
        """Return the sum of the members' counts."""
        return sum((member.count_metrics(options) for member in self.inputs), Counter())

    def list_directions(self, options: ReadOptions) -> list[str]:
        """Return the directions of all members."""
        return [direction for member in self.inputs for direction in member.list_directions(options)]


@dataclass(frozen=True)
class TableFileGroup(InputGroup):
    """Files that name their runs, with the path and the dataset label of each input.

    Each file is a search. If each has one run, with a distinct name, they form the one search `dataset`.
    """

    paths: Sequence[Path]
    labels: Sequence[str | None]
    dataset: str

    def read_curves(self, options: ReadOptions) -> CurveTable:
        """Return the curves of the metric."""
        tables = [member.read_curves(options) for member in self.inputs]
        names_by_table = [set(table.runs["run"].unique()) - {""} for table in tables]
        has_file_per_run = (
            all(len(names) == 1 for names in names_by_table)
            and len(set().union(*names_by_table)) == len(tables) > 1
        )
        if has_file_per_run and all(table.runs["dataset"].iloc[0] in self.labels for table in tables):
            tables = [
                table.with_runs(dataset=self.dataset, path=str(path), updated_at=get_modification_time(path))
                for table, path in zip(tables, self.paths, strict=True)
            ]
        return CurveTable.concatenate(tables)


def _build_curve_table(searches: Searches, dataset: str | None, options: ReadOptions) -> CurveTable:
    tables = []
    for name, runs in searches.items():
        label = f"{dataset}/{name}" if dataset and len(searches) > 1 else dataset or name
        tables.append(build_search_table(label, runs, options))
    return CurveTable.concatenate(tables)
