"""Reading users' logs as a `MetaDataset`. docs/logs.md has the rules.

Data flows through the modules in this order:
    sources, inputs       what a source is: a directory, a file, a table, a study, or several of these
    discovery             which files below a directory hold curves
    writers/              one adapter per program, with that program's rules
    tables/               tables and logs of no known writer, whose columns are inferred
    selection, grouping   one log per run, the run's name, and its search
    runs/                 resumes, counters and labels, giving a `CurveTable`
    alignment/            the plan, the target and one grid of fidelities, giving a `MetaDataset`
    features              tables of features, joined by label
"""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast, get_args

import numpy as np
import pandas as pd

from imfas_core.metadataset import Direction, MetaDataset, Target
from imfas_core.reading.alignment.assembly import assemble_metadataset
from imfas_core.reading.alignment.plan import Planned
from imfas_core.reading.diagnostics import ReadingWarning, SkippedInputWarning, add_error_location
from imfas_core.reading.features import FeatureSource, read_algorithm_features, read_meta_features
from imfas_core.reading.names import ColumnNames, Columns, find_name
from imfas_core.reading.options import ReadOptions, Restarts
from imfas_core.reading.sources import Source, format_source, open_source
from imfas_core.reading.writers.text_logs import compile_pattern
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, Parameter, format_names, make_unknown_name_error

__all__ = [
    "ReadingWarning",
    "SkippedInputWarning",
    "get_direction",
    "list_metrics",
    "list_runs",
    "read_curves",
]

type Pattern = str | re.Pattern[str]


def read_curves(
    source: Source,
    *,
    metric: str,
    direction: Direction,
    planned: Planned = None,
    target: Target = "last",
    meta_features: FeatureSource | None = None,
    algorithm_features: FeatureSource | None = None,
    columns: Columns | None = None,
    fidelities: Sequence[float] | None = None,
    restarts: Restarts | None = None,
    study: str | None = None,
    pattern: Pattern | None = None,
) -> MetaDataset:
    """Read learning curves from logs, tables or a tracker. The source is never modified.

    Args:
        source: A log, a directory of logs, a table, a tracker's store or export, a DataFrame, an Optuna
            study or a fitted halving search; or a list of these, or a dict of them by dataset.
        metric: The name of the score, as logged.
        direction: "minimize" or "maximize".
        planned: The fidelity at which a run is finished: a number, or a dict by dataset. By default, the
            longest plan that the source states.
        target: With "best", each score is the run's best so far, and an early-stopped run is finished.
        meta_features: A table with one row per dataset.
        algorithm_features: A table with one row of hyperparameters per candidate or run.
        columns: Column names by role, as in `{"algorithm": "arch", "fidelity": "round"}`. The role
            "learning_rate" names a logged column or a hyperparameter.
        fidelities: The grid to align to. By default the logged steps, thinned if there are many.
        restarts: What a counter that returns to its start means: training "continued", or began "fresh".
        study: The one Optuna study or MLflow experiment to read from a store.
        pattern: For text logs, a regular expression whose named groups are the columns.

    Returns:
        The curves, with one dataset per search.

    Raises:
        InputError: If an argument or a file is invalid, or is ambiguous.

    Warns:
        ReadingWarning: If part of the source is skipped, or its layout has another plausible reading.
    """
    if target not in get_args(Target):
        raise make_unknown_name_error(Parameter("target"), target, get_args(Target))
    grid = None if fidelities is None else _parse_fidelities(fidelities)
    feature_paths = frozenset(
        Path(os.path.realpath(Path(table).expanduser()))
        for table in (meta_features, algorithm_features)
        if not isinstance(table, pd.DataFrame | None)
    )
    options = _build_options(metric, direction, columns, restarts, study, pattern)
    options = replace(options, planned=planned, feature_paths=feature_paths)
    table = open_source(source, options).read_curves(options)
    source_name = format_source(source)
    with add_error_location(source_name):
        curves = assemble_metadataset(table, metric, direction, planned, target, grid)
    features = read_algorithm_features(algorithm_features, table, curves.algorithms, options.names)
    return replace(
        curves,
        metric=metric,
        source=source_name,
        algorithm_features=features,
        meta_features=read_meta_features(meta_features, curves.datasets, options.names),
        learning_rate_feature=_find_learning_rate_feature(curves, features, options.names),
    )


def list_runs(
    source: Source,
    *,
    metric: str,
    direction: Direction,
    columns: Columns | None = None,
    restarts: Restarts | None = None,
    study: str | None = None,
    pattern: Pattern | None = None,
) -> pd.DataFrame:
    """Return which run became which candidate. The arguments are those of `read_curves`.

    Returns:
        One row per run, with `dataset`, `algorithm` and `run`, its name in the source.
    """
    options = _build_options(metric, direction, columns, restarts, study, pattern)
    table = open_source(source, options).read_curves(options)
    runs = table.runs[["dataset", "algorithm", "run"]].astype(str)
    return runs[runs["run"] != ""].drop_duplicates(ignore_index=True)


def list_metrics(
    source: Source,
    *,
    columns: Columns | None = None,
    study: str | None = None,
    pattern: Pattern | None = None,
) -> list[str]:
    """Return the values that `metric` can have for a source. The arguments are those of `read_curves`.

    Returns:
        The logged names, except counters, times and learning rates, with those in the most runs first. The
        list is empty if the scores have no name, as in an Optuna study. Any `metric` reads such a source.
    """
    options = ReadOptions(
        ColumnNames("", columns), study=study, pattern=compile_pattern(pattern) if pattern else None
    )
    return [name for name, _ in open_source(source, options).count_metrics(options).most_common()]


def get_direction(source: Source, study: str | None = None) -> Direction | None:
    """Return the direction that an Optuna study or a halving search states, or None if there is not one."""
    options = ReadOptions(ColumnNames(""), study=study)
    directions = set(open_source(source, options).list_directions(options))
    return cast(Direction, directions.pop()) if len(directions) == 1 else None


def _build_options(
    metric: str,
    direction: Direction,
    columns: Columns | None,
    restarts: Restarts | None,
    study: str | None,
    pattern: Pattern | None,
) -> ReadOptions:
    if not isinstance(metric, str) or not metric.strip():
        raise InputError(
            t"{Parameter('metric')} must be the name of the score, such as 'accuracy', got {metric!r}."
        )
    if direction not in get_args(Direction):
        raise make_unknown_name_error(Parameter("direction"), direction, get_args(Direction))
    compiled_pattern = None if pattern is None else compile_pattern(pattern)
    return ReadOptions(ColumnNames(metric, columns), direction, restarts, study, pattern=compiled_pattern)


def _parse_fidelities(fidelities: Sequence[float]) -> Array:
    grid = pd.to_numeric(pd.Series(np.ravel(fidelities)), errors="coerce").to_numpy(float)
    if not (len(grid) and np.isfinite(grid).all() and grid[0] >= 0 and (np.diff(grid) > 0).all()):
        values = format_names(np.ravel(fidelities))
        raise InputError(t"{Parameter('fidelities')} must be increasing numbers >= 0, got [{values}].")
    return grid


def _find_learning_rate_feature(
    curves: MetaDataset, features: pd.DataFrame | None, names: ColumnNames
) -> str | None:
    """Return the hyperparameter that the user named as the learning rate, unless that name was logged."""
    user_names = names.user_columns.get("learning_rate")
    if not user_names or curves.run_learning_rates is not None:
        return None
    feature_names = [] if features is None else list(map(str, features.columns))
    if feature_name := find_name(user_names, feature_names):
        return feature_name
    raise InputError(
        t"{Parameter('columns')} names {user_names[0]!r} as the learning rate, but that is neither a logged "
        t"column of numbers nor one of the hyperparameters: [{format_names(feature_names, 20)}]."
    )
