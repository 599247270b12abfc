"""Dispatch of a table of several runs to the tracker that exported it, or to the reader of plain tables."""

from typing import Protocol

import numpy as np

from imfas_core.reading.diagnostics import add_error_location
from imfas_core.reading.names import ColumnNames
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.curve_table import CurveTable
from imfas_core.reading.runs.run import Run
from imfas_core.reading.runs.search import build_search_table
from imfas_core.reading.tables.multi_run import list_table_metrics, read_multi_run_table
from imfas_core.reading.tables.raw_table import RawTable
from imfas_core.reading.writers import mlflow, optuna, scikit_learn, wandb

# A row of an export is blank if this many of its first cells are.
KEY_COLUMN_COUNT = 3


class Exporter(Protocol):
    """The functions of a module that reads a tracker's exported table."""

    def matches_export(self, header: list[str]) -> bool:
        """Return whether a table with this header is the tracker's export."""

    def read_export(self, table: RawTable, options: ReadOptions) -> list[Run]:
        """Return the runs of one search."""

    def list_export_metrics(self, table: RawTable) -> list[str]:
        """Return the metrics in the export."""


EXPORTERS: tuple[Exporter, ...] = (optuna, scikit_learn, mlflow, wandb)


def find_exporter(header: list[str], names: ColumnNames) -> Exporter | None:
    """Return the adapter for a table, or None if it is plain. A column of algorithms makes it plain."""
    if "algorithm" in names.user_columns or "algorithm" in map(str.lower, header):
        return None
    exporter = next((exporter for exporter in EXPORTERS if exporter.matches_export(header)), None)
    # A plain log may have a column such as "epoch - time" beside the metric.
    return None if exporter is wandb and names.find_metric(header) else exporter


def read_table_curves(table: RawTable, dataset: str, options: ReadOptions) -> CurveTable:
    """Return the curves in any table of several runs. Exports may be stacked under a `dataset` column."""
    if (exporter := find_exporter(table.header, options.names)) is None:
        return read_multi_run_table(table, dataset, options)
    key_columns = range(min(len(table.header), KEY_COLUMN_COUNT))
    table = table.select_rows(np.asarray(table.read_labels(key_columns) != ""))
    datasets = table.read_labels(table.find_role("dataset"))
    if not len(datasets):
        raise table.make_error("there are no rows below the header. Export it again.")
    searches = {
        name or dataset: exporter.read_export(table.select_rows(np.asarray(datasets == name)), options)
        for name in datasets.unique()
    }
    with add_error_location(table.location):
        return CurveTable.concatenate(
            [build_search_table(name, runs, options) for name, runs in searches.items()]
        )


def list_metrics_in_table(table: RawTable, options: ReadOptions) -> list[str]:
    """Return the metrics in any table of several runs."""
    exporter = find_exporter(table.header, options.names)
    return list_table_metrics(table) if exporter is None else exporter.list_export_metrics(table)
