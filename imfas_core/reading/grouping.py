"""The name of each run, and the search that it belongs to, from the paths of the logs."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from imfas_core.reading.diagnostics import ReadingWarning, warn_user
from imfas_core.reading.files.directory import to_natural_sort_key
from imfas_core.reading.runs.candidates import DIRECTORY_HYPERPARAMETER, SERIAL_NAME, remove_seed
from imfas_core.reading.runs.run import RunLog, Searches
from imfas_core.utils.errors import format_names

# Directories that a writer inserts into every path, and that are left out of a run's name.
DEFAULT_DIRECTORIES = ("lightning_logs", "catboost_info")
# These serial names are of the trials of a search. Others, such as version_1, are repeats of one model.
TRIAL_NAME = re.compile(r"(trial|candidate)[ _-]?\d+", re.IGNORECASE)


def group_into_searches(logs: Sequence[RunLog], root: Path, dataset: str | None) -> Searches:
    """Name the runs in `logs` by their paths below `root`, and return them by search.

    All runs belong to `dataset`. If that is None, each subdirectory of `root` is a search if one of them
    holds several models, as in cifar/cnn and cifar/vit. Otherwise `root` is the one search.
    """
    parts_by_log = {
        log: [part for part in log.run_path.parts[len(root.parts) :] if part not in DEFAULT_DIRECTORIES]
        for log in logs
    }
    has_search_directories = dataset is None and _has_search_directories(parts_by_log, root)
    searches: Searches = defaultdict(list)
    for log in sorted(logs, key=lambda log: list(map(to_natural_sort_key, parts_by_log[log]))):
        parts = parts_by_log[log]
        search = parts.pop(0) if has_search_directories else dataset or root.name
        name = "/".join(parts)
        if log.has_partial_hyperparameters and log.runs[0].hyperparameters:
            model_parts = [
                part for part in remove_seed(name).split("/") if part and not SERIAL_NAME.fullmatch(part)
            ]
            log.add_hyperparameters({DIRECTORY_HYPERPARAMETER: "/".join(model_parts)})
        has_directory = log.path.is_relative_to(log.run_path)
        log.set_run_fields(
            name=name or log.run_path.name, path=str(log.run_path if has_directory else log.path)
        )
        searches[search] += log.runs
    return searches


def _has_search_directories(parts_by_log: dict[RunLog, list[str]], root: Path) -> bool:
    paths = {tuple(remove_seed("/".join(parts)).split("/")) for parts in parts_by_log.values()}
    if min(map(len, paths)) < 2:
        return False
    subdirectory_counts = Counter(path[0] for path in paths)
    if len(subdirectory_counts) < len(set(map(_remove_repeat_names, paths))):
        return True
    chosen_names = sorted(name for name in subdirectory_counts if not SERIAL_NAME.fullmatch(name))
    has_repeats = max(subdirectory_counts.values()) > 1 and any(log.has_run_siblings for log in parts_by_log)
    if len(chosen_names) > 1 and has_repeats:
        warn_user(
            f"{root}: {format_names(chosen_names)} are read as models that compete in one search. If they "
            "are datasets, pass them as a list of directories. To confirm one search, pass a dict such as "
            "{'name': directory}.",
            ReadingWarning,
        )
    return False


def _remove_repeat_names(parts: tuple[str, ...]) -> tuple[str, ...]:
    while len(parts) > 1 and SERIAL_NAME.fullmatch(parts[-1]) and not TRIAL_NAME.fullmatch(parts[-1]):
        parts = parts[:-1]
    return parts
