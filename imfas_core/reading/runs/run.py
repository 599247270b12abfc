"""What every adapter returns: a `Run`, and for a file or directory, a `RunLog`."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from imfas_core.reading.options import Restarts
from imfas_core.utils.curves import Array
from imfas_core.utils.hyperparameters import Hyperparameters

# Stands for a NaN that a run logged, since NaN itself stands for an empty cell.
LOGGED_NAN = float(np.finfo(float).max)
# The state of a run that its scheduler ended. The plan decides whether it is "complete" or "pruned".
STOPPED = "stopped"


@dataclass
class Run:
    """The rows of one training run, in the order logged. All arrays have shape (row_count,).

    Attributes:
        name: The run's name in the source.
        scores: NaN in a row without a score.
        counters: The progress of training by unit. A run with two counters has "epoch" and "step".
        seconds: The time since training began, or None.
        learning_rates: The rate in effect at each row, or None.
        hyperparameters: As logged.
        state: "running", "complete", "pruned", "failed", STOPPED, or "" if the source does not say.
        plans: The run's own planned length, by unit.
        counter_offset: 1 if counter value k is logged after k + 1 units of training, 0 if after k, and NaN
            if the writer has no such rule.
        restarts: The writer's rule for a counter that returns to its start, if it has one.
        may_be_continuation: Whether the writer can start a new log when it resumes a run.
        tracker_id: The tracker's identifier, if the run has one besides its name.
        path: The run's directory, or its file if it has no directory, or "" if it has neither.
        updated_at: The Unix time of the latest write, or NaN.
        segment_names: For a run that was resumed into new logs, the name of each log.
    """

    name: str = ""
    scores: Array = field(default_factory=lambda: np.empty(0))
    counters: dict[str, Array] = field(default_factory=dict)
    seconds: Array | None = None
    learning_rates: Array | None = None
    hyperparameters: Hyperparameters = field(default_factory=dict)
    state: str = ""
    plans: dict[str, float] = field(default_factory=dict)
    counter_offset: float = np.nan
    restarts: Restarts | None = None
    may_be_continuation: bool = True
    tracker_id: str = ""
    path: str = ""
    updated_at: float = np.nan
    segment_names: tuple[str, ...] = ()

    def select_rows(self, rows: Array) -> Self:
        """Return the run with only `rows`, which are indices or a mask."""
        return replace(
            self,
            scores=self.scores[rows],
            counters={unit: counter[rows] for unit, counter in self.counters.items()},
            seconds=None if self.seconds is None else self.seconds[rows],
            learning_rates=None if self.learning_rates is None else self.learning_rates[rows],
        )


type Searches = dict[str, list[Run]]


@dataclass(eq=False)
class RunLog:
    """One run's log on disk.

    Attributes:
        path: The file that was read.
        run_path: The path that names the run: its directory, or else the file without its suffix.
        runs: One run, or one for each value of a seed column.
        metric_names: The metrics in the log.
        has_metric: Whether the requested metric is among them.
        phase: The phase that the whole log belongs to, such as "val" for cnn_val.csv, or "".
        related_paths: Other files and subdirectories of this run, which are not further runs.
        is_from_trainer: Whether a known trainer wrote it, so that it outranks a summary table.
        has_partial_hyperparameters: Whether different models may log equal hyperparameters.
        has_run_siblings: Whether similar directories beside `run_path` are training runs too.
        has_read_directory: Whether the hyperparameters that are saved in `run_path` have been added.
        history_keys: Values that are equal only in a log that copied this one's history.
    """

    path: Path
    run_path: Path
    runs: list[Run] = field(default_factory=lambda: [Run()])
    metric_names: Collection[str] = ()
    has_metric: bool = False
    phase: str = ""
    related_paths: list[Path] = field(default_factory=list)
    is_from_trainer: bool = False
    has_partial_hyperparameters: bool = False
    has_run_siblings: bool = True
    has_read_directory: bool = False
    history_keys: tuple[str, ...] = ()

    def set_run_fields(self, **fields: Any) -> None:
        """Set attributes of all runs in the log."""
        for run in self.runs:
            vars(run).update(fields)

    def add_hyperparameters(self, hyperparameters: Hyperparameters) -> None:
        """Add hyperparameters to all runs in the log. Values that a run already has take precedence."""
        for run in self.runs:
            run.hyperparameters = {**hyperparameters, **run.hyperparameters}


def mark_logged_nans(scores: Array) -> Array:
    """Return `scores`, all of which were logged, with LOGGED_NAN for NaN."""
    return np.where(np.isnan(scores), LOGGED_NAN, scores)


def mask_invalid_rates(learning_rates: Array) -> Array:
    """Return `learning_rates` with NaN for each value that is negative, infinite or LOGGED_NAN."""
    return np.where((learning_rates >= 0) & (learning_rates < LOGGED_NAN), learning_rates, np.nan)
