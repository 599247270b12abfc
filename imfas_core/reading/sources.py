"""Opening a source: a path, a DataFrame, a study or a search, or a list or dict of these."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from imfas_core.reading.diagnostics import warn_user
from imfas_core.reading.discovery import DirectoryContents, discover_logs, read_trainer_logs
from imfas_core.reading.files.directory import Directory, try_list_directory
from imfas_core.reading.files.formats import (
    STORE_FORMATS,
    FileFormat,
    detect_file_format,
    find_mlflow_run_directory,
    remove_suffixes,
)
from imfas_core.reading.inputs import Input, InputGroup, LogsInput, StoreInput, TableFileGroup, TableInput
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import RunLog
from imfas_core.reading.tables.loading import convert_dataframe
from imfas_core.reading.tables.raw_table import RawTable
from imfas_core.reading.writers import (
    catboost,
    mlflow,
    optuna,
    plain,
    scikit_learn,
    tensorboard,
    text_logs,
    transformers,
    unsupported,
)
from imfas_core.utils.errors import InputError, format_names

type Source = Any


def open_source(source: Source, options: ReadOptions, dataset: str | None = None) -> Input:
    """Open any source. `dataset` labels one that has no column of datasets, and defaults to its own name."""
    if isinstance(source, str | os.PathLike):
        path = _resolve_path(source)
        if path.is_dir():
            return _open_directory(discover_logs(path, options), path, dataset, options)
        return _open_files({path: dataset}, dataset, options)
    if isinstance(source, pd.DataFrame):
        return _open_dataframe(source, dataset, options)
    if hasattr(source, "get_trials"):
        return StoreInput(optuna.open_study(source), "Optuna", dataset)
    if (results := scikit_learn.convert_search(source)) is not None:
        return _open_dataframe(results, dataset, options)
    if not isinstance(source, Iterable) or isinstance(source, bytes) or hasattr(source, "read"):
        raise InputError(
            f"Curves cannot be read from a {type(source).__name__}. Pass a path, a DataFrame, an Optuna "
            "study, a fitted halving search, or a list or dict of these."
        )
    members = list(source.values() if isinstance(source, Mapping) else source)
    if not members:
        raise InputError("The list of sources is empty. Pass at least one.")
    if not isinstance(source, Mapping) and all(isinstance(member, str | os.PathLike) for member in members):
        return _open_paths(list(dict.fromkeys(map(_resolve_path, members))), dataset, options)
    labels = list(map(str, source)) if isinstance(source, Mapping) else _choose_labels(members)
    return InputGroup(
        [open_source(member, options, label) for member, label in zip(members, labels, strict=True)]
    )


def format_source(source: Source) -> str:
    """Return a source in a few words, for messages."""
    if isinstance(source, str | os.PathLike):
        return _resolve_path(source).name or str(source)
    if isinstance(source, pd.DataFrame):
        return "the DataFrame"
    return (
        "the halving search"
        if hasattr(source, "cv_results_")
        else getattr(source, "study_name", "several sources")
    )


def _resolve_path(source: str | os.PathLike[str]) -> Path:
    path = Path(os.fspath(source).removeprefix("sqlite:///")).expanduser()
    if path.is_symlink() and not path.exists():
        raise InputError(f"{path} is a link to a missing target, or a loop of links.")
    if not path.exists():
        raise InputError(f"{path} does not exist. Relative paths start at {Path.cwd()}.")
    return Path(os.path.abspath(path))  # noqa: PTH100 (Path.resolve would replace the names of links)


def _choose_labels(sources: Sequence[Source]) -> list[str]:
    """Return distinct labels: the names of studies, files or their directories, or else relative paths."""
    if all(isinstance(source, Path) for source in sources):
        root = os.path.commonpath([path.parent for path in sources])
        alternatives = [
            [remove_suffixes(path).name for path in sources],
            [path.parent.name for path in sources],
            [path.relative_to(root).as_posix() for path in sources],
        ]
    else:
        alternatives = [[source.study_name if hasattr(source, "get_trials") else "" for source in sources]]
    distinct_alternatives = (
        labels for labels in alternatives if all(labels) and len(set(labels)) == len(labels)
    )
    return next(distinct_alternatives, [f"dataset {number}" for number in range(1, len(sources) + 1)])


def _open_dataframe(frame: pd.DataFrame, dataset: str | None, options: ReadOptions) -> Input:
    location = f"The DataFrame {dataset!r}" if dataset else "The DataFrame"
    table = convert_dataframe(frame, options.names, location)
    log = plain.convert_if_single_run(table, Path(location), Path("run"), options)
    if isinstance(log, RunLog):
        return LogsInput([log], [], Path(), dataset or "dataset")
    return TableInput(table, dataset or "dataset")


def _open_paths(paths: list[Path], dataset: str | None, options: ReadOptions) -> Input:
    """Files, or directories of one run each, form one search. Otherwise each path is a search."""
    if not any(path.is_dir() for path in paths):
        return _open_files(_label_files(paths, dataset), dataset, options)
    contents_by_path = {path: discover_logs(path, options) for path in paths if path.is_dir()}
    if len(paths) == len(contents_by_path) > 1 and all(
        _is_one_run(*item) for item in contents_by_path.items()
    ):
        logs = [log for contents in contents_by_path.values() for log in contents.logs]
        directories = [
            directory for contents in contents_by_path.values() for directory in contents.directories
        ]
        if logs:
            root = Path(os.path.commonpath(paths))
            return LogsInput(logs, [try_list_directory(root), *directories], root, dataset or root.name)
    return InputGroup(
        [
            _open_directory(contents_by_path[path], path, label, options)
            if path in contents_by_path
            else open_source(path, options, label)
            for path, label in zip(paths, _choose_labels(paths), strict=True)
        ]
    )


def _is_one_run(path: Path, contents: DirectoryContents) -> bool:
    if contents.multi_run_paths or contents.mlflow_run_paths:
        return False
    logs = [log for log in contents.logs if log.has_metric] or contents.logs
    return all(log.run_path == path or (log.phase and log.run_path == path / log.phase) for log in logs)


def _open_directory(
    contents: DirectoryContents, root: Path, dataset: str | None, options: ReadOptions
) -> Input:
    """Choose among the logs, tables and stores in one directory, which usually repeat one another."""
    scored_logs = [
        log for log in contents.logs if log.has_metric or (log.metric_names and not options.names.metric)
    ]
    has_trainer_logs = any(log.is_from_trainer for log in scored_logs)
    table_paths = contents.multi_run_paths
    if contents.mlflow_run_paths and not has_trainer_logs:
        _warn_of_skipped_paths(
            root, [*table_paths, *(log.path for log in scored_logs)], "MLflow's file store"
        )
        return StoreInput(mlflow.open_file_store(contents.mlflow_run_paths), root, dataset)
    if table_paths and not has_trainer_logs and len(scored_logs) <= len(table_paths):
        if scored_logs:
            raise InputError(
                f"{root}: {scored_logs[0].path.name!r} holds one run, and {table_paths[0].name!r} several. "
                "Pass the files of one form, as a list."
            )
        return _open_files(_label_files(table_paths, dataset), dataset, options)
    if not scored_logs:
        unsupported.validate_supported(contents.directories)
    if not contents.logs:
        if not contents.unrecognized_paths:
            raise unsupported.make_no_logs_error(root, contents.directories)
        return _open_files(_label_files(contents.unrecognized_paths, dataset), dataset, options)
    if contents.counterless_paths and not has_trainer_logs:  # it may be a run, so its error is raised
        open_source(contents.counterless_paths[0], options).read_curves(options)
    experiment_paths = dict.fromkeys(path.parent for path in contents.mlflow_run_paths)
    _warn_of_skipped_paths(root, [*table_paths, *experiment_paths], "the logs of single runs")
    return LogsInput(contents.logs, contents.directories, root, dataset)


def _warn_of_skipped_paths(root: Path, skipped_paths: list[Path], description: str) -> None:
    if skipped_paths:
        names = format_names(path.relative_to(root) for path in skipped_paths)
        warn_user(f"{root}: read {description}, and skipped {names}. To read a skipped path, pass it alone.")


def _label_files(paths: list[Path], dataset: str | None) -> dict[Path, str | None]:
    prefix = f"{dataset}/" if dataset else ""
    return {path: prefix + label for path, label in zip(paths, _choose_labels(paths), strict=True)}


def _open_files(labels: dict[Path, str | None], dataset: str | None, options: ReadOptions) -> Input:
    """Logs of single runs form one search. A file of several runs is a search with its entry in `labels`."""
    root = Path(os.path.commonpath([path.parent for path in labels]))
    directories = {path: try_list_directory(path) for path in {path.parent for path in labels}}
    logs: list[RunLog] = []
    mlflow_run_paths: list[Path] = []
    inputs_by_path: dict[Path, Input] = {}
    for file_format, paths in _group_files_by_run(labels, options):
        path = paths[0]
        if file_format is FileFormat.MLFLOW_METRIC:
            mlflow_run_paths += filter(None, [find_mlflow_run_directory(path)])
        elif file_format in STORE_FORMATS:
            inputs_by_path[path] = StoreInput(_open_store(path, file_format, options), path, labels[path])
        else:
            parts = _read_listed_files(paths, file_format, directories[path.parent], options)
            logs += [part for part in parts if isinstance(part, RunLog)]
            if tables := [part for part in parts if isinstance(part, RawTable)]:
                label = labels[path] or remove_suffixes(path).name
                inputs_by_path[path] = InputGroup(
                    [TableInput(table, table.title if tables[1:] else label) for table in tables]
                )

    inputs: list[Input] = []
    if inputs_by_path:
        file_labels = [labels[path] for path in inputs_by_path]
        inputs.append(
            TableFileGroup(
                list(inputs_by_path.values()), list(inputs_by_path), file_labels, dataset or root.name
            )
        )
    if mlflow_run_paths:
        inputs.append(
            StoreInput(mlflow.open_file_store(list(dict.fromkeys(mlflow_run_paths))), root, dataset)
        )
    if logs:
        inputs.append(
            LogsInput(
                logs, list(directories.values()), root, dataset or root.name, finds_unstarted_runs=False
            )
        )
    return InputGroup(inputs)


def _group_files_by_run(paths: Iterable[Path], options: ReadOptions) -> list[tuple[FileFormat, list[Path]]]:
    """One run's event files, or checkpoints, form a group. Any other file is alone in its group."""
    groups = defaultdict(list)
    for path in paths:
        is_known_text = options.pattern is not None or path.name == catboost.TRAINING_FILE
        file_format = FileFormat.TABLE if is_known_text else detect_file_format(path)
        is_part_of_run = file_format is FileFormat.TENSORBOARD_EVENTS or path.name == transformers.STATE_FILE
        groups[file_format, transformers.get_output_directory(path) if is_part_of_run else path].append(path)
    return [(file_format, group) for (file_format, _), group in groups.items()]


def _open_store(
    path: Path, file_format: FileFormat, options: ReadOptions
) -> mlflow.MlflowStore | optuna.OptunaStore:
    if file_format is FileFormat.MLFLOW_DATABASE:
        return mlflow.open_database(path, options.names)
    return optuna.open_storage(path, file_format, options)


def _read_listed_files(
    paths: list[Path], file_format: FileFormat, directory: Directory, options: ReadOptions
) -> Sequence[RunLog | RawTable]:
    """Read files that the user named, by the rules of the trainer whose directory they are in, if any."""
    if options.pattern is not None:
        return [text_logs.read_log(paths[0], options)]
    if file_format is FileFormat.TRAINER_STATE:
        return [transformers.read_states(paths, options)]
    names = sorted(path.name for path in paths)
    # Without its subdirectories, the directory cannot lead an adapter to checkpoints that were not named.
    if logs := read_trainer_logs(replace(directory, log_names=names, subdirectory_names=[]), options):
        return logs
    if file_format is FileFormat.TENSORBOARD_EVENTS:
        return list(filter(None, [tensorboard.read_event_log(replace(directory, log_names=names), options)]))
    return plain.read_file(paths[0], file_format, options)
