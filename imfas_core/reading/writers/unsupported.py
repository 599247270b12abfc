"""Directories of known programs that hold no curves, and what to pass instead."""

import re
from collections.abc import Sequence
from pathlib import Path

from imfas_core.reading.files.directory import Directory
from imfas_core.reading.writers.text_logs import TEXT_LOG_NAME
from imfas_core.utils.errors import InputError, Parameter

MLFLOW_ID = re.compile(r"(m-)?[0-9a-f]{32}")


def validate_supported(directories: Sequence[Directory]) -> None:
    """Raise an InputError with the remedy if one of `directories` is of such a program."""
    for directory in directories:
        path, file_names = directory.path, directory.file_names
        if any(name.endswith(".wandb") for name in file_names):
            raise InputError(
                t"{path} is a run of Weights & Biases, whose binary log cannot be read. Export a chart as "
                t"CSV and pass that file. If the run printed its scores, pass {Parameter('pattern')} to read "
                t"its output.log."
            )
        if "oracle.json" in file_names or "trial.json" in file_names:
            raise InputError(
                f"{path} belongs to a Keras Tuner project, which keeps only each trial's best score. Pass a "
                "TensorBoard callback to `tuner.search`, and read its log directory."
            )
        if MLFLOW_ID.fullmatch(path.name) and "artifacts" in directory.subdirectory_names:
            databases = (parent.with_name("mlflow.db") for parent in path.parents if parent.name)
            database = next(filter(Path.is_file, databases), "the database, which is mlflow.db by default")
            raise InputError(
                f"{path} has only the artifacts of an MLflow run. The metrics are in {database}: pass that."
            )


def make_no_logs_error(root: Path, directories: Sequence[Directory]) -> InputError:
    """Return the error for a directory in which nothing was recognized."""
    paths = [directory.path / name for directory in directories for name in directory.file_names]
    if text_path := next((path for path in paths if TEXT_LOG_NAME.fullmatch(path.name)), None):
        return InputError(
            t"{root} holds no table and no structured log, but text such as {text_path.name!r}. To read "
            t"printed scores, pass {Parameter('pattern')}: a regular expression with named groups."
        )
    contents = f"only files such as {paths[0].name!r}" if paths else "and no other file"
    return InputError(f"{root} holds no log and no table, {contents}. docs/logs.md lists the formats.")
