"""From the columns of one run's log to a `RunLog`. Most adapters end by calling `build_run_log`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from imfas_core.reading.files.directory import get_modification_time
from imfas_core.reading.names import ColumnNames, find_name
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import LOGGED_NAN, Run, RunLog, mask_invalid_rates
from imfas_core.reading.tables.columns import KEY_COLUMNS, LogColumns
from imfas_core.reading.tables.raw_table import format_cell, is_mostly_numeric
from imfas_core.reading.tables.roles import ColumnRoles, infer_column_roles, qualify_metric, select_phase
from imfas_core.utils.curves import Array, fill_forward
from imfas_core.utils.errors import InputError, Parameter, format_names


def build_run_log(
    path: Path,
    run_path: Path,
    columns: LogColumns,
    options: ReadOptions,
    *,
    may_hold_several_runs: bool = False,
    **log_fields: Any,
) -> RunLog:
    """Return the log with these columns.

    Args:
        path: The file that was read.
        run_path: The path that names the run.
        columns: The rows of the log. It may be empty.
        options: The user's arguments.
        may_hold_several_runs: Whether the writer is unknown, so that any column might identify runs.
        **log_fields: Further fields of the `RunLog`.
    """
    log = RunLog(path, run_path, **log_fields)
    columns = _pivot_key_value_rows(columns, options.names)
    roles = infer_column_roles(tuple(columns), options.names, log.phase)
    if roles.counters:
        run = _build_run(columns, roles, options.names, path)
        if may_hold_several_runs and not roles.seeds:
            _validate_single_curve(run, columns, roles, options, path)
        log.runs = _split_by_seed(run, columns, roles)
        log.has_metric = roles.score is not None
    elif columns and "fidelity" in options.names.user_columns:
        counter_names = format_names(options.names.user_columns["fidelity"])
        raise InputError(t"{path} has no column {counter_names}. Correct {Parameter('columns')}.")
    phase_cells = columns[roles.phase] if roles.phase else None
    log.metric_names = [
        metric_name
        for name in roles.metrics
        if is_mostly_numeric(columns[name])  # a damaged cell is reported when the metric is read
        for metric_name in qualify_metric(name, columns[name], phase_cells)
    ]
    log.set_run_fields(updated_at=get_modification_time(path))
    return log


def _pivot_key_value_rows(columns: LogColumns, names: ColumnNames) -> LogColumns:
    """Give each metric a column, in a log that has a row per step and metric."""
    if not any(values.dtype.kind == "O" for values in columns.values()):
        return columns
    key_name, value_name = find_name(KEY_COLUMNS, columns), find_name(["value"], columns)
    if key_name is None or value_name is None or columns[value_name].dtype.kind != "f":
        return columns
    roles = infer_column_roles(tuple(columns), names)
    retained_names = [*roles.counters.values(), *roles.seeds, roles.seconds, roles.learning_rate, roles.phase]
    pivoted = {name: columns[name] for name in retained_names if name is not None and name != key_name}
    codes, keys = pd.factorize(columns[key_name])
    for code, key in enumerate(keys):
        pivoted.setdefault(str(key), np.where(codes == code, columns[value_name], np.nan))
    return pivoted


def _build_run(columns: LogColumns, roles: ColumnRoles, names: ColumnNames, path: Path) -> Run:
    counters = {unit: _get_numbers(columns, name, path) for unit, name in roles.counters.items()}
    has_no_counter = np.all([np.isnan(counter) for counter in counters.values()], axis=0)
    scores = np.full(len(has_no_counter), np.nan)
    if roles.score is not None:
        # A score without any counter summarizes the run.
        scores = np.where(has_no_counter, np.nan, _get_numbers(columns, roles.score, path))
        if roles.phase:
            scores = select_phase(scores, columns[roles.phase], roles.score, names, path)
    counters = {
        unit: _fill_counter(counter, scores, path)
        for unit, counter in counters.items()
        if (counter < LOGGED_NAN).any()
    }
    run = Run(scores=scores, counters=counters)
    if roles.seconds is not None:
        seconds = _get_numbers(columns, roles.seconds, path)
        run.seconds = np.where(seconds < LOGGED_NAN, seconds, np.nan)
    rate_name = roles.learning_rate
    if rate_name is not None and (
        columns[rate_name].dtype.kind == "f" or "learning_rate" in names.user_columns
    ):
        run.learning_rates = _fill_learning_rates(_get_numbers(columns, rate_name, path), counters)
    return run


def _get_numbers(columns: LogColumns, name: str, path: Path) -> Array:
    values = columns[name]
    if values.dtype.kind == "f":
        return values
    is_text = pd.to_numeric(pd.Series(values), errors="coerce").isna() & pd.notna(values)
    raise InputError(
        f"{path}: {name!r} holds {values[is_text.argmax()]!r}, which is not a number. Correct it."
    )


def _fill_counter(counter: Array, scores: Array, path: Path) -> Array:
    """A row without a counter belongs to the row before it, as Lightning's rows for single batches do."""
    if (is_missing := ~(counter < LOGGED_NAN)).any():
        rows = np.where(is_missing, is_missing.argmin(), np.arange(len(counter)))
        counter = counter[np.maximum.accumulate(rows)]
    if (is_invalid := (counter < 0) & ~np.isnan(scores)).any():
        raise InputError(
            f"{path}: a score needs a step >= 0, got {counter[is_invalid][0]:g}. Remove the row."
        )
    return counter


def _fill_learning_rates(rates: Array, counters: dict[str, Array]) -> Array:
    """A row without a rate takes the latest one up to the last adjacent row with the same counters."""
    rates = mask_invalid_rates(rates)
    if not np.isnan(rates).any() or not counters:
        return rates
    is_group_end = np.any([np.diff(counter, append=np.inf) != 0 for counter in counters.values()], axis=0)
    group_ends = np.flatnonzero(is_group_end)
    group_rates = fill_forward(rates)[group_ends].repeat(np.diff(group_ends, prepend=-1))
    return np.where(np.isnan(rates), group_rates, rates)


def _split_by_seed(run: Run, columns: LogColumns, roles: ColumnRoles) -> list[Run]:
    if not roles.seeds:
        return [run]
    seeds = pd.DataFrame({name: columns[name] for name in roles.seeds}).ffill().bfill().astype(str)
    runs = []
    for seed, rows in seeds.groupby(roles.seeds, dropna=False).indices.items():
        runs.append(run.select_rows(np.asarray(rows)))
        runs[-1].hyperparameters = {"seed": str(seed)}
    return runs or [run]


def _validate_single_curve(
    run: Run, columns: LogColumns, roles: ColumnRoles, options: ReadOptions, path: Path
) -> None:
    """Raise InputError if counters repeat, and some columns divide the rows into curves that do not."""
    has_score = ~np.isnan(run.scores)
    counters = [counter[has_score] for counter in run.counters.values()]
    if not counters or any((np.diff(counter) > 0).all() for counter in counters):
        return
    positions = _encode_rows(counters)
    if positions.max() + 1 == len(positions):
        return
    values_by_name = {
        name: values[has_score]
        for name, values in columns.items()
        if name not in (roles.score, *roles.counters.values())
        and 1 < len(pd.unique(values[has_score])) <= (len(positions) + 1) // 2
    }
    is_first = counters[0] == counters[0].min()
    for names in [*([name] for name in values_by_name), list(values_by_name)] if values_by_name else []:
        groups = _encode_rows([values_by_name[name] for name in names])
        is_unique = _encode_rows([groups, positions]).max() + 1 == len(positions)
        # Consecutive blocks of rows may be the attempts of one run, which `restarts` says they are.
        is_consecutive = (np.diff(groups) >= 0).all()
        if is_unique and len(np.unique(groups[is_first])) > 1 and not (is_consecutive and options.restarts):
            values = format_names(map(format_cell, pd.unique(values_by_name[names[0]])))
            remedy = Parameter("columns", {"algorithm": names if len(names) > 1 else names[0]})
            alternative = t"If they are attempts of one run, set {Parameter('restarts')}."
            raise InputError(
                t"{path}: {roles.score!r} has separate curves for {values} in {names[0]!r}. If they are "
                t"runs, pass {remedy}. {alternative if is_consecutive else 'Otherwise keep the rows of one.'}"
            )


def _encode_rows(arrays: list[Array]) -> Array:
    """Return one code for each distinct combination of values, numbered in order of first occurrence."""
    codes = np.zeros(len(arrays[0]), np.int64)
    for values in arrays:
        codes = pd.factorize(codes * len(values) + pd.factorize(values, use_na_sentinel=False)[0])[0]
    return codes
