"""A chart that Weights & Biases exported as CSV.

Rules:
- One column is the x axis, which can be any logged quantity. The others are named "RUN - METRIC".
- Each of those is followed by METRIC__MIN and METRIC__MAX, the range within a group of runs.
"""

import re

import numpy as np

from imfas_core.reading.names import RUN_COLUMNS, find_name, normalize_name
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import Run
from imfas_core.reading.runs.series import Series, sample_learning_rates
from imfas_core.reading.tables.raw_table import RawTable
from imfas_core.reading.tables.wide import read_score_matrix
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import Parameter, make_unknown_name_error

RUN_COLUMN = re.compile(r"(?:(?:Name|Group): )?(?P<run>.+) - (?P<metric>.+?)")
RANGE_SUFFIXES = ("__MIN", "__MAX")


def matches_export(header: list[str]) -> bool:
    """Return whether `header` has columns of runs, and no column of labels."""
    has_labels = {*RUN_COLUMNS, "model"}.intersection(map(normalize_name, header))
    return not has_labels and any(map(RUN_COLUMN.fullmatch, header))


def list_export_metrics(table: RawTable) -> list[str]:
    """Return the charted metrics."""
    return table.names.select_metric_names(_group_columns_by_metric(table))


def read_export(table: RawTable, options: ReadOptions) -> list[Run]:
    """Return a run for each column of the metric."""
    columns_by_metric = _group_columns_by_metric(table)
    if (metric := options.names.find_metric(columns_by_metric)) is None:
        raise table.make_error(
            make_unknown_name_error(Parameter("metric"), options.names.metric, columns_by_metric)
        )
    other_columns = [
        index for index, name in enumerate(table.header) if name and not RUN_COLUMN.fullmatch(name)
    ]
    axis_column = (table.find_role("fidelity") or other_columns or table.require_role("fidelity"))[0]
    scores = read_score_matrix(table, list(columns_by_metric[metric]))
    steps = table.read_steps(axis_column, np.fmax.reduce(scores, 1))
    order = steps.argsort(kind="stable")
    rate_columns = columns_by_metric.get(options.names.find_learning_rate(columns_by_metric) or "", {})
    rate_column_by_run = {name: column for column, name in rate_columns.items()}

    def build_series(values: Array) -> Series:
        rows = order[~np.isnan(values[order])]
        return Series(steps[rows], values[rows], np.zeros(len(rows)))

    runs = []
    for name, run_scores in zip(columns_by_metric[metric].values(), scores.T, strict=True):
        series = build_series(run_scores)
        runs.append(Run(name, series.values, {"step": series.steps}))
        if name in rate_column_by_run:
            rates = build_series(table.read_numbers(rate_column_by_run[name]))
            runs[-1].learning_rates = sample_learning_rates(rates, series)
    return runs


def _group_columns_by_metric(table: RawTable) -> dict[str, dict[int, str]]:
    """Return, for each metric, the name of the run in each of its columns."""
    columns_by_metric: dict[str, dict[int, str]] = {}
    for index, name in enumerate(table.header):
        if (match := RUN_COLUMN.fullmatch(name)) and not name.upper().endswith(RANGE_SUFFIXES):
            metric = find_name([match["metric"]], columns_by_metric) or match["metric"]
            columns_by_metric.setdefault(metric, {})[index] = match["run"]
    return columns_by_metric
