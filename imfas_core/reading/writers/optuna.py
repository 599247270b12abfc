"""Optuna's studies: live, in an SQLite file, in a journal, or exported by `trials_dataframe`.

Rules:
- A trial's curve is its intermediate values. Its `value` is never read, since for a pruned trial it is the
  score at which the trial was stopped.
- A study states its direction. A multi-objective study cannot report intermediate values.
- Reports have no timestamps, so a trial whose process was killed stays "running".
"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imfas_core.reading.files.formats import FileFormat, connect_read_only
from imfas_core.reading.names import STATE_BY_NAME, normalize_name
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import Run, Searches, mark_logged_nans
from imfas_core.reading.tables.raw_table import RawTable
from imfas_core.reading.tables.wide import find_step_columns, read_score_matrix
from imfas_core.utils.errors import InputError, Parameter, format_names

PARAMETER_PREFIX, SCORE_PREFIX = "params_", "intermediate_values"


class StudyContents(NamedTuple):
    """A study's name, its directions in lowercase, and its `FrozenTrial`s."""

    name: str
    directions: list[str]
    trials: list[Any]


@dataclass(frozen=True)
class OptunaStore:
    """The selected studies of one storage."""

    studies: list[StudyContents]

    def read_searches(self, options: ReadOptions) -> Searches:
        """Return the trials of each study that reports intermediate values."""
        if not (studies := self._select_studies()):
            raise InputError("the study has no trials. Run or enqueue some first.")
        for study in studies:
            if study.directions != [options.direction]:
                study_names = format_names(study.name for study in studies)
                alternative = (
                    t", or select one of {study_names} with {Parameter('study')}" if studies[1:] else ""
                )
                raise InputError(
                    t"the study {study.name!r} is set to {' and '.join(study.directions)}, but "
                    t"{Parameter('direction')} is {options.direction!r}. Pass its direction{alternative}."
                )
            if not _has_curves(study) and any(trial.state.name == "COMPLETE" for trial in study.trials):
                raise InputError(
                    "no trial has intermediate values. Call trial.report(score, step) in training."
                )
        return {study.name: list(map(_convert_trial, study.trials)) for study in studies}

    def count_metrics(self, options: ReadOptions) -> Counter[str]:
        """Return no metric, since intermediate values have no name."""
        return Counter()

    def list_directions(self, options: ReadOptions) -> list[str]:
        """Return the directions of the studies that would be read."""
        return [direction for study in self._select_studies() for direction in study.directions]

    def _select_studies(self) -> list[StudyContents]:
        started_studies = [study for study in self.studies if study.trials]
        return list(filter(_has_curves, started_studies)) or started_studies


def open_study(study: Any) -> OptunaStore:
    """Return the store of one live `optuna.Study`."""
    directions = [direction.name.lower() for direction in study.directions]
    return OptunaStore([StudyContents(study.study_name, directions, study.get_trials(deepcopy=False))])


def open_storage(path: Path, file_format: FileFormat, options: ReadOptions) -> OptunaStore:
    """Return the studies in a file. It is opened read-only, whereas by default Optuna creates tables."""
    import optuna
    from optuna.storages.journal import JournalFileBackend
    from sqlalchemy.exc import SQLAlchemyError

    try:
        if file_format is FileFormat.OPTUNA_JOURNAL:
            backend = JournalFileBackend(str(path))
            return _read_storage(optuna.storages.JournalStorage(backend), options)
        storage = optuna.storages.RDBStorage(
            "sqlite://",
            {"creator": lambda: connect_read_only(path)},
            skip_table_creation=True,
            skip_compatibility_check=True,
        )
        try:
            return _read_storage(storage, options)
        finally:
            storage.engine.dispose()
    except InputError as error:
        raise InputError(t"{path}: {error}") from None
    except (SQLAlchemyError, optuna.exceptions.OptunaError, KeyError, ValueError) as error:
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise InputError(
            f"{path}: Optuna cannot read it: {reason}. If it is old, run 'optuna storage upgrade' on a copy."
        ) from error


def _read_storage(storage: Any, options: ReadOptions) -> OptunaStore:
    studies = {study.study_name: study for study in storage.get_all_studies()}
    return OptunaStore(
        [
            StudyContents(
                name,
                [direction.name.lower() for direction in studies[name].directions],
                storage.get_all_trials(storage.get_study_id_from_name(name), deepcopy=False),
            )
            for name in options.select_studies(studies)
        ]
    )


def _has_curves(study: StudyContents) -> bool:
    return any(trial.intermediate_values for trial in study.trials)


def _convert_trial(trial: Any) -> Run:
    steps, scores = np.array(sorted(trial.intermediate_values.items()), float).reshape(-1, 2).T
    return Run(
        f"trial {trial.number}",
        mark_logged_nans(scores),
        {"step": steps},
        hyperparameters=trial.params,
        state=STATE_BY_NAME.get(trial.state.name.lower(), ""),
        may_be_continuation=False,
    )


def matches_export(header: list[str]) -> bool:
    """Return whether `header` is that of `trials_dataframe`."""
    names = list(map(normalize_name, header))
    return "number" in names and any(name.startswith((PARAMETER_PREFIX, SCORE_PREFIX)) for name in names)


def list_export_metrics(table: RawTable) -> list[str]:
    """Return no metric, since intermediate values have no name."""
    return []


def read_export(table: RawTable, options: ReadOptions) -> list[Run]:
    """Return the trials in the table of `trials_dataframe`."""
    step_by_column = find_step_columns(table, [SCORE_PREFIX])
    if not step_by_column:
        raise table.make_error(
            "these Optuna trials have no intermediate values. Pass the study or its SQLite file, or export "
            "trials_dataframe(attrs=('number', 'params', 'intermediate_values', 'state'))."
        )
    numbers = table.read_numbers(table.normalized_header.index("number"))
    if np.isnan(numbers).any():
        raise table.make_error("a trial has no number. Remove the row.", int(np.isnan(numbers).argmax()))
    columns = sorted(step_by_column, key=step_by_column.__getitem__)
    steps, scores = np.array(sorted(step_by_column.values())), read_score_matrix(table, columns)
    configurations, states = table.read_configurations(PARAMETER_PREFIX), table.read_states()
    return [
        Run(
            f"trial {numbers[row]:.0f}",
            scores[row],
            {"step": steps},
            hyperparameters=configurations[row],
            state=states[row],
            may_be_continuation=False,
        ).select_rows(~np.isnan(scores[row]))
        for row in numbers.argsort(kind="stable")
    ]
