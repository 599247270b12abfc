"""The CSV files that TensorBoard's page downloads.

There is one file per run and tag, named run-RUN-tag-TAG.csv with underscores for slashes. Its columns are
"Wall time", "Step" and "Value". A browser appends " (1)" to a name that exists.
"""

import re
from pathlib import Path

from imfas_core.reading.files.formats import remove_suffixes
from imfas_core.reading.names import ColumnNames, find_name, find_phase, is_learning_rate_name
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import RunLog
from imfas_core.reading.tables.columns import LogColumns
from imfas_core.reading.tables.single_run import build_run_log

FILE_STEM = re.compile(r"run[-_](?P<run>.*?)-tag-(?P<tag>.+?)( ?\(\d+\))?")
COLUMN_NAMES = ("wall_time", "step", "value")


def is_download(columns: LogColumns) -> bool:
    """Return whether the log has the columns of a download."""
    return all(find_name([name], columns) for name in COLUMN_NAMES)


def is_download_name(path: Path) -> bool:
    """Return whether the file's name has a run and a tag."""
    return bool(FILE_STEM.fullmatch(remove_suffixes(path).name))


def convert_download(path: Path, run_path: Path, columns: LogColumns, options: ReadOptions) -> RunLog:
    """Return the log of one tag. A renamed file is taken to hold the requested metric."""
    _, steps, values = (columns[str(find_name([name], columns))] for name in COLUMN_NAMES)
    names = options.names
    tag = names.score_name or "Value"
    if match := FILE_STEM.fullmatch(remove_suffixes(path).name):
        run_path = path.parent / (match["run"].strip(".") or "run")
        file_names = ColumnNames(names.metric.replace("/", "_"))
        if not file_names.find_metric([match["tag"]], find_phase(run_path.name)):
            tag = match["tag"]
    log = build_run_log(
        path, run_path, {"step": steps, tag: values}, options, phase=find_phase(run_path.name)
    )
    if not (log.has_metric or is_learning_rate_name(tag)):
        log.runs[0].counters = {}  # the steps of another tag say nothing about this metric's progress
    return log
