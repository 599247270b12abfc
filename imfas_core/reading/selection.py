"""From the logs that were found to one log per run, including the runs that have no score yet."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from imfas_core.reading.files.directory import Directory, get_modification_time, to_name_template
from imfas_core.reading.files.formats import is_event_file, remove_suffixes
from imfas_core.reading.files.hyperparameters import HYPERPARAMETER_FILES, read_hyperparameters
from imfas_core.reading.names import make_mixed_phases_error
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.candidates import SERIAL_NAME
from imfas_core.reading.runs.run import Run, RunLog
from imfas_core.reading.runs.series import Series, sample_learning_rates
from imfas_core.reading.tables.loading import make_empty_table_error
from imfas_core.reading.writers import lightning, transformers
from imfas_core.reading.writers.tensorboard_download import is_download_name
from imfas_core.utils.errors import InputError, Parameter, make_unknown_name_error

# A run's name for the metric is taken for a misspelling if it is this similar, and starts the same way.
MIN_NAME_SIMILARITY = 0.65
SHARED_PREFIX_LENGTH = 3
# Directories beside the runs that are no runs, even if they are empty.
AUXILIARY_DIRECTORY = re.compile(
    r"checkpoints?|ckpts?|weights|models?|plots?|figures?|images|data|artifacts|logs|tmp|wandb|__pycache__"
)
RUN_FILE_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".txt", ".log", ".out", ".py")


def select_run_logs(
    logs: Sequence[RunLog], directories: Sequence[Directory], root: Path, options: ReadOptions
) -> list[RunLog]:
    """Return one log per run: those with the metric, and those of similar runs that have yet to log it.

    Args:
        logs: All logs that were found.
        directories: The directories that were searched, in which runs without any log are looked for.
        root: The directory that the user named.
        options: The user's arguments.
    """
    scored_logs = [log for log in logs if log.has_metric]
    if not scored_logs:
        raise _make_missing_metric_error(logs, options)
    file_patterns = set(map(_get_file_pattern, scored_logs))
    locations = {(log.path.parent, log.path.suffix) for log in scored_logs}
    similar_logs = [
        log
        for log in logs
        if log.has_metric
        or _get_file_pattern(log) in file_patterns
        # Any text file can be read with a pattern, so being in the same directory says nothing.
        or (
            options.pattern is None
            and not log.is_from_trainer
            and (log.path.parent, log.path.suffix) in locations
        )
    ]
    _name_runs_by_directory(similar_logs, root)
    run_logs = _deduplicate_logs(merge_phases(similar_logs, options))
    _validate_metric_spelling(run_logs, options)

    # A directory that contains runs, such as one with the event file of a sweep, is not itself a run.
    scored_paths = {log.run_path for log in run_logs if log.has_metric}
    if len(scored_paths) < len(run_logs):
        parent_paths = {parent for path in scored_paths for parent in path.parents}
        run_logs = [log for log in run_logs if log.has_metric or log.run_path not in parent_paths]
    return transformers.drop_copied_logs(run_logs) + _find_unstarted_runs(run_logs, directories)


def merge_phases(logs: Sequence[RunLog], options: ReadOptions) -> list[RunLog]:
    """Return `logs` with one log for each run that has a log per phase, such as a/train and a/val."""
    if not any(log.phase for log in logs):
        return list(logs)
    groups = defaultdict(list)
    for log in logs:
        groups[_remove_phase(log)].append(log)
    # A single log called "train" or "test" is a run with that name, unless other runs have such phases.
    merged_phases = {log.phase for group in groups.values() if _has_several_phases(group) for log in group}
    merged_logs = []
    for run_path, group in groups.items():
        if _has_several_phases(group) or (group[0].phase and group[0].phase in merged_phases):
            merged_logs.append(_merge_logs(group, run_path, options))
        else:
            merged_logs += group
    return merged_logs


def _has_several_phases(group: list[RunLog]) -> bool:
    # cnn.csv and cnn_test.csv are two runs. A log without the metric adds only hyperparameters.
    is_ordinary_run = any(log.has_metric and not log.phase for log in group)
    return len({log.phase for log in group}) > 1 and not is_ordinary_run


def _remove_phase(log: RunLog) -> Path:
    if not log.phase:
        return log.run_path
    name = re.sub(rf"(^|[_.-]+){re.escape(log.phase)}$", "", log.run_path.name)
    return log.run_path.parent / name


def _merge_logs(group: list[RunLog], run_path: Path, options: ReadOptions) -> RunLog:
    scored_phases = sorted({log.phase for log in group if log.has_metric})
    if len(scored_phases) > 1:
        raise make_mixed_phases_error(run_path, options.names.metric, scored_phases)
    main_log = next((log for log in group if log.has_metric), None) or replace(group[0], runs=[Run()])
    for log in group:
        if log is not main_log:
            _copy_run_metadata(log, main_log)
    metric_names = [f"{log.phase}/{name}".lstrip("/") for log in group for name in log.metric_names]
    return replace(main_log, run_path=run_path, metric_names=metric_names, phase="")


def _copy_run_metadata(source: RunLog, target: RunLog) -> None:
    """Give `target` the hyperparameters, plan, learning rates and write time of another log of its run."""
    source_run = source.runs[0]
    target.add_hyperparameters(source_run.hyperparameters)
    for run in target.runs:
        run.plans = source_run.plans | run.plans
        run.updated_at = np.fmax(run.updated_at, source_run.updated_at)
        shared_units = [unit for unit in run.counters if unit in source_run.counters]
        if run.learning_rates is None and source_run.learning_rates is not None and shared_units:
            rate_steps, steps = source_run.counters[shared_units[-1]], run.counters[shared_units[-1]]
            rates = Series(rate_steps, source_run.learning_rates, np.zeros(len(rate_steps)))
            run.learning_rates = sample_learning_rates(rates, Series(steps, run.scores, np.zeros(len(steps))))


def _make_missing_metric_error(logs: Sequence[RunLog], options: ReadOptions) -> InputError:
    if options.pattern is not None and not any(log.runs[0].counters for log in logs):
        return InputError(t"{logs[0].path}: no line matches {Parameter('pattern')}. Test it with re.search.")
    named_logs = [log for log in merge_phases(logs, options) if log.metric_names]
    if not named_logs and logs[0].runs[0].counters:
        return InputError(f"{logs[0].path} has no column of scores, such as {options.names.metric!r}.")
    if not named_logs:
        return make_empty_table_error(logs[0].path)
    metric_names = dict.fromkeys(name for log in named_logs for name in log.metric_names)
    error = make_unknown_name_error(Parameter("metric"), options.names.metric, metric_names)
    return InputError(t"{named_logs[0].path}: {error}")


def _get_file_pattern(log: RunLog) -> str:
    return "tfevents" if is_event_file(log.path.name) else to_name_template(log.path.name)


def _name_runs_by_directory(logs: Sequence[RunLog], root: Path) -> None:
    """If each run has a directory with a file of the same name, the directory names the run."""
    file_names = {log.path.name for log in logs if log.has_metric}
    if len(file_names) > 1:
        return
    namesakes = [log for log in logs if log.path.name in file_names and not log.is_from_trainer]
    if not namesakes:
        return
    first_path = namesakes[0].path
    has_default_name = first_path.parent != root and SERIAL_NAME.fullmatch(remove_suffixes(first_path).name)
    if has_default_name or len({log.path.parent for log in namesakes}) > 1:
        for log in namesakes:
            if log.run_path.parent == log.path.parent and not is_download_name(log.path):
                log.run_path, log.phase = log.path.parent, ""


def _deduplicate_logs(logs: Sequence[RunLog]) -> list[RunLog]:
    """Keep one log per run. Files that differ in suffix and in scores, as a.csv and a.jsonl, are two runs."""
    log_by_path: dict[Path, RunLog] = {}
    for log in sorted(logs, key=lambda log: not log.has_metric):
        main_log = log_by_path.setdefault(log.run_path, log)
        if main_log is log:
            continue
        if not log.has_metric:
            _copy_run_metadata(log, main_log)
        elif not np.array_equal(log.runs[0].scores, main_log.runs[0].scores, equal_nan=True):
            log.run_path = log.path
            log_by_path[log.path] = log
    selected_logs = set(log_by_path.values())
    return [log for log in logs if log in selected_logs]


def _validate_metric_spelling(logs: Sequence[RunLog], options: ReadOptions) -> None:
    """Raise InputError if a run seems to have no score only because it spells the metric differently."""
    metric = options.names.metric
    shared_names = {name for log in logs if log.has_metric for name in log.metric_names}
    for log in logs:
        if log.has_metric or is_download_name(log.path):
            continue
        for name in get_close_matches(metric, set(log.metric_names) - shared_names, 1, MIN_NAME_SIMILARITY):
            if name.lower()[:SHARED_PREFIX_LENGTH] == metric.lower()[:SHARED_PREFIX_LENGTH]:
                raise InputError(f"{log.path} has {name!r} where other runs have {metric!r}. Rename it.")


def _find_unstarted_runs(logs: Sequence[RunLog], directories: Sequence[Directory]) -> list[RunLog]:
    """Return an empty log for each directory that resembles those of the runs, but has no log yet."""
    run_paths = {log.run_path for log in logs}
    other_directories = [directory for directory in directories[1:] if directory.path not in run_paths]
    if not other_directories:
        return []
    template_paths = {log.run_path for log in logs if log.has_metric and log.has_run_siblings}
    run_directories = [directory for directory in directories[1:] if directory.path in template_paths]
    parent_paths = {directory.path.parent for directory in run_directories}
    depths = {len(directory.path.parts) for directory in run_directories}
    name_templates = {to_name_template(directory.path.name) for directory in run_directories}
    entry_templates = {
        template for directory in run_directories for template in _get_entry_templates(directory)
    }
    container_paths = {parent for path in run_paths for parent in path.parents}

    def is_run(directory: Directory) -> bool:
        path = directory.path
        if len(path.parts) not in depths or path in container_paths or not run_paths.isdisjoint(path.parents):
            return False
        if lightning.is_version_directory(directory) or set(HYPERPARAMETER_FILES).intersection(
            directory.file_names
        ):
            return True
        is_empty = not (directory.file_names or directory.subdirectory_names)
        is_similar = to_name_template(path.name) in name_templates or entry_templates & _get_entry_templates(
            directory
        )
        return (
            path.parent in parent_paths
            and not AUXILIARY_DIRECTORY.fullmatch(path.name)
            and bool(is_empty or is_similar)
        )

    return [_build_unstarted_log(directory) for directory in other_directories if is_run(directory)]


def _get_entry_templates(directory: Directory) -> set[str]:
    file_names = [name for name in directory.file_names if name.endswith(RUN_FILE_SUFFIXES)]
    return set(map(to_name_template, [*file_names, *directory.subdirectory_names]))


def _build_unstarted_log(directory: Directory) -> RunLog:
    paths = [directory.path, *(directory.path / name for name in directory.file_names)]
    run = Run(
        hyperparameters=read_hyperparameters(directory), updated_at=max(map(get_modification_time, paths))
    )
    is_lightning = lightning.is_version_directory(directory)
    return RunLog(
        directory.path,
        directory.path,
        [run],
        has_read_directory=True,
        has_partial_hyperparameters=is_lightning,
    )
