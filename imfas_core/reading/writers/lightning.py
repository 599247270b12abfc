"""PyTorch Lightning's `CSVLogger` and `TensorBoardLogger`.

Rules:
- Each `Trainer` gets a directory version_N, with hparams.yaml, and metrics.csv or event files. A resumed
  run, and a trainer that only validates or tests, get a new version.
- `epoch` and `step` are indices from 0. A row without `epoch`, such as that of `LearningRateMonitor`,
  belongs to the row before it.
- hparams.yaml has only what the module saved, so two models may have equal hyperparameters.
"""

import re

from imfas_core.reading.files.directory import Directory
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import RunLog
from imfas_core.reading.writers import tensorboard
from imfas_core.reading.writers.plain import add_directory_hyperparameters, read_trainer_csv

VERSION_NAME = re.compile(r"version_\d+")


def is_version_directory(directory: Directory) -> bool:
    """Return whether one of Lightning's loggers created `directory`."""
    return "hparams.yaml" in directory.file_names or bool(VERSION_NAME.fullmatch(directory.path.name))


def read_logs(directory: Directory, options: ReadOptions) -> list[RunLog]:
    """Return the log of a version: metrics.csv, or the event files if only they have the metric."""
    if not is_version_directory(directory):
        return []
    log = read_trainer_csv(directory, "metrics.csv", options)
    if log is None or not log.has_metric:
        event_log = tensorboard.read_event_log(directory, options)
        log = event_log if log is None or (event_log and event_log.has_metric) else log
    if log is None:
        return []
    if "hparams.yaml" in directory.file_names:  # it is complete, unlike the copy in the event files
        for run in log.runs:
            run.hyperparameters = {key: value for key, value in run.hyperparameters.items() if key == "seed"}
    add_directory_hyperparameters(log, directory)
    log.phase = ""
    log.has_partial_hyperparameters = True
    # A module that logs its own `step` replaces both counters, and may count it from 0 or 1.
    if len(log.runs[0].counters) > 1:
        log.set_run_fields(counter_offset=1)
    return [log]
