"""Tables of several runs: long ones, with a row per score, and wide ones, with a column per step."""

import numpy as np
import pandas as pd

from imfas_core.reading.diagnostics import ReadingWarning, add_error_location, warn_user
from imfas_core.reading.names import RUN_COLUMNS, TOTAL_LABELS, is_index_name, normalize_name
from imfas_core.reading.options import ReadOptions, Restarts
from imfas_core.reading.runs.candidates import to_label
from imfas_core.reading.runs.curve_table import CurveTable, build_points
from imfas_core.reading.runs.rows import select_curve_rows
from imfas_core.reading.runs.run import LOGGED_NAN, mask_invalid_rates
from imfas_core.reading.tables.raw_table import RawTable, is_mostly_numeric
from imfas_core.reading.tables.roles import ColumnRoles, infer_column_roles, qualify_metric, select_phase
from imfas_core.reading.tables.validation import (
    find_runs_with_repeats,
    find_seed_columns,
    validate_repeats,
    validate_spellings,
)
from imfas_core.reading.tables.wide import (
    find_step_columns,
    find_step_unit,
    list_wide_metrics,
    read_score_matrix,
)
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import Parameter, make_unknown_name_error


def read_multi_run_table(table: RawTable, dataset: str, options: ReadOptions) -> CurveTable:
    """Return the curves in a long or wide table. `dataset` labels a table that has no column for it."""
    names = table.names
    roles = infer_column_roles(tuple(table.header), names)
    score_column = None if "score" in names.user_columns else table.find_column(roles.score or names.metric)
    is_long = score_column is not None and bool(table.find_role("fidelity"))
    step_columns = {} if is_long else find_step_columns(table)
    has_keys = score_column is None and bool(table.find_role("metric"))
    metric_table = _select_metric_rows(table) if has_keys else table
    if score_column is None and ("score" in names.user_columns or (has_keys and not step_columns)):
        score_column = table.require_role("score")[0]
        is_long = bool(table.find_role("fidelity"))
    if step_columns and not is_long:
        return _read_wide_table(metric_table, step_columns, roles, dataset)
    if score_column is None:
        remedy = (
            t"Set {Parameter('metric')} to the column of scores, or name columns by step, as in 'epoch_1'."
        )
        if len(table.header) == 1:
            remedy = t"Separate columns by commas, semicolons or tabs, or pass {Parameter('pattern')}."
        raise table.make_error(t"{make_unknown_name_error('column', names.metric, table.header)} {remedy}")
    rates = _read_learning_rates(table, roles, score_column if has_keys else None)
    return _read_long_table(metric_table, score_column, rates, roles, dataset, options.restarts)


def list_table_metrics(table: RawTable) -> list[str]:
    """Return the metrics in a long or wide table, or none if it does not name its scores."""
    names = table.names
    if key_columns := table.find_role("metric"):
        return names.select_metric_names(table.read_labels(key_columns).unique())
    roles = infer_column_roles(tuple(table.header), names)
    if not any(not is_index_name(name) for name in roles.counters.values()):
        return list_wide_metrics(table)
    phase_cells = np.asarray(table.read_labels(table.find_columns([roles.phase]))) if roles.phase else None
    metric_names = []
    for column in table.find_columns(roles.metrics):
        if is_mostly_numeric(values := table.read_values(column)):
            metric_names += qualify_metric(table.header[column], values, phase_cells)
    return metric_names


def _read_wide_table(
    table: RawTable, step_columns: dict[int, float], roles: ColumnRoles, dataset: str
) -> CurveTable:
    scores = read_score_matrix(table, list(step_columns))
    _warn_if_padded_with_nan(table, scores)
    run_indices, runs = _identify_runs(table, dataset, ~np.isnan(scores).all(1), None)
    validate_repeats(table, run_indices, None, list(step_columns))
    steps = np.array(list(step_columns.values()))
    rates = _read_rate_column(table, roles)
    points = build_points(
        run_indices.repeat(len(steps)),
        np.tile(steps, len(run_indices)),
        scores.ravel(),
        learning_rate=None if rates is None else rates.repeat(len(steps)),
    )
    return CurveTable(runs.assign(unit=find_step_unit(table.header[next(iter(step_columns))])), points)


def _read_long_table(
    table: RawTable,
    score_column: int,
    rates: pd.Series | None,
    roles: ColumnRoles,
    dataset: str,
    restarts: Restarts | None,
) -> CurveTable:
    scores = table.read_numbers(score_column, LOGGED_NAN)
    label_columns = [index for role in ("dataset", "algorithm", "seed") for index in table.find_role(role)]
    if roles.phase and (phase_column := table.header.index(roles.phase)) not in label_columns:
        score_name = table.header[score_column]
        phase_cells = np.asarray(table.read_labels([phase_column]))
        scores = select_phase(scores, phase_cells, score_name, table.names, table.location)
        if table.names.find_metric([score_name]) is None:  # the metric names a phase
            table, scores = table.select_rows(~np.isnan(scores)), scores[~np.isnan(scores)]
    step_column = table.require_role("fidelity")[0]
    fidelities = table.read_steps(step_column, scores)
    run_indices, runs = _identify_runs(table, dataset, ~np.isnan(scores), fidelities)
    seconds_columns = [index for index in table.find_role("seconds") if index != score_column]
    validate_repeats(table, run_indices, fidelities, [score_column, step_column, *seconds_columns])

    logged_to = np.full(len(runs), np.nan)
    np.fmax.at(logged_to, run_indices, fidelities)
    points = build_points(
        run_indices,
        fidelities,
        scores,
        seconds=table.read_numbers(seconds_columns[0]) if seconds_columns else None,
        learning_rate=None if rates is None else rates.reindex(table.cells.index).to_numpy(),
    )
    curves = CurveTable(runs.assign(logged_to=logged_to, unit=table.header[step_column]), points)
    # In a table that identifies its runs, a repeated step is a resume. In others it is another seed.
    if not set(RUN_COLUMNS).intersection(table.normalized_header):
        return curves
    with add_error_location(table.location):
        return _apply_resumes(curves, restarts)


def _warn_if_padded_with_nan(table: RawTable, scores: Array) -> None:
    ends_in_nan = scores[:, -1] == LOGGED_NAN
    if 2 * ends_in_nan.sum() > len(scores) and not np.isnan(scores).any():
        warn_user(
            f"{table.location}: {ends_in_nan.sum()} of {len(scores)} rows end in nan, and are read as "
            "diverged runs. If nan marks steps that a run has not reached, leave those cells empty.",
            ReadingWarning,
        )


def _read_rate_column(table: RawTable, roles: ColumnRoles) -> Array | None:
    if roles.learning_rate is None:
        return None
    rates = table.read_values(
        table.header.index(roles.learning_rate), "learning_rate" in table.names.user_columns
    )
    return mask_invalid_rates(rates) if rates.dtype.kind == "f" else None


def _read_learning_rates(table: RawTable, roles: ColumnRoles, value_column: int | None) -> pd.Series | None:
    """Return the latest rate at each row, by row number. `value_column` is set if rows have metric keys."""
    rates = _read_rate_column(table, roles)
    if rates is None and value_column is not None:
        keys = table.read_labels(table.find_role("metric"))
        if rate_key := table.names.find_learning_rate(keys.categories):
            is_rate = np.asarray(keys == rate_key)
            rates = np.full(len(keys), np.nan)
            rates[is_rate] = mask_invalid_rates(table.select_rows(is_rate).read_numbers(value_column))
    if rates is None:
        return None
    if (is_missing := np.isnan(rates)).any():
        key_columns = [
            *table.find_role("dataset"),
            *table.find_role("algorithm"),
            *find_seed_columns(table, True),
        ]
        run_codes = table.read_labels(key_columns).codes
        order = np.lexsort((is_missing, table.read_numbers(table.require_role("fidelity")[0]), run_codes))
        rates[order] = pd.Series(rates[order]).groupby(run_codes[order]).ffill().to_numpy()
    return pd.Series(rates, table.cells.index)


def _apply_resumes(curves: CurveTable, restarts: Restarts | None) -> CurveTable:
    fidelities, scores = curves["fidelity"].copy(), curves["score"]
    resumed_runs = find_runs_with_repeats(curves["run"], fidelities)
    if not len(resumed_runs):
        return curves
    keep_mask = np.ones(len(fidelities), bool)
    rows_by_run = curves.points.groupby("run").indices
    for run_index in resumed_runs:
        rows = rows_by_run[run_index]
        counter = fidelities[rows]
        if counter[0] == counter[1] and np.ptp(counter):
            continue  # consecutive rows at each step are folds or batches, and are averaged
        name = curves.runs["run"].iloc[run_index]
        selected_rows, selected_fidelities = select_curve_rows(name, counter, scores[rows], None, restarts)
        keep_mask[rows] = False
        keep_mask[rows[selected_rows]] = True
        fidelities[rows[selected_rows]] = selected_fidelities
    return curves.with_points(fidelity=fidelities).select_points(keep_mask)


def _select_metric_rows(table: RawTable) -> RawTable:
    """Return the rows of the requested metric, in a table that has a column of metric names."""
    key_columns, metric = table.require_role("metric"), table.names.metric
    keys = table.read_labels(key_columns)
    logged_keys = [key for key in keys.categories if key]
    matches = [key for key in logged_keys if normalize_name(key) == normalize_name(metric)]
    if not matches:
        raise table.make_error(make_unknown_name_error(Parameter("metric"), metric, logged_keys))
    similar_keys = [key for key in logged_keys if normalize_name(key).rstrip(".") == normalize_name(metric)]
    if len(similar_keys) > 1:
        run_codes = table.read_labels([*table.find_role("dataset"), *table.require_role("algorithm")]).codes
        step_codes = table.read_labels(table.find_role("fidelity")).codes
        validate_spellings(table, key_columns[0], keys.set_categories(similar_keys), run_codes, step_codes)
    if (has_no_key := (keys == "") & (table.read_labels(table.find_role("score")) != "")).any():
        raise table.make_error(
            "this value belongs to no metric. Name one, or remove the row.", int(has_no_key.argmax())
        )
    return table.select_rows(np.asarray(keys.isin([*([metric] if metric in matches else matches), ""])))


def _identify_runs(
    table: RawTable, dataset: str, has_score: Array, fidelities: Array | None
) -> tuple[Array, pd.DataFrame]:
    """Return each row's run index, and `CurveTable.runs`. Blank rows form a run with the name ""."""
    dataset_columns = table.find_role("dataset")
    # A wide table may have its labels in an unnamed index.
    is_indexed = fidelities is None and not dataset_columns and is_index_name(table.header[0])
    algorithm_columns = table.find_role("algorithm") or (
        [0] if is_indexed else table.require_role("algorithm")
    )
    datasets, algorithms = table.read_labels(dataset_columns), table.read_labels(algorithm_columns)
    if not dataset_columns:
        datasets = datasets.rename_categories({"": dataset})
    is_used = has_score | (algorithms != "")
    for role, labels, columns, other_labels in (
        ("dataset", datasets, dataset_columns, algorithms),
        ("algorithm", algorithms, algorithm_columns, datasets),
    ):
        if (is_unlabeled := is_used & (labels == "")).any():
            problem = f"the {role} is empty. Fill it in on every row, and remove any row of totals."
            raise table.make_error(problem, int(is_unlabeled.argmax()), columns[0])
        if columns:
            validate_spellings(table, columns[0], labels, other_labels.codes, fidelities)

    seeds = table.read_labels(find_seed_columns(table, include_run_ids=True))
    candidate_codes = datasets.codes.astype(np.int64) * len(algorithms.categories) + algorithms.codes
    run_indices, run_keys = pd.factorize(candidate_codes * len(seeds.categories) + seeds.codes)
    last_rows = np.empty(len(run_keys), int)
    last_rows[run_indices] = np.arange(len(run_indices))
    runs = pd.DataFrame({"dataset": datasets[last_rows], "algorithm": algorithms[last_rows]})
    runs = runs.assign(run=runs["algorithm"], state=table.select_rows(last_rows).read_states())
    is_total = runs["run"].str.lower().isin(TOTAL_LABELS).to_numpy() & (np.bincount(run_indices) == 1)
    if is_total.any():
        raise table.make_error(
            "this looks like a row of totals. Remove or rename it.", last_rows[is_total.argmax()]
        )
    if (
        table.normalized_header[algorithm_columns[0]] in RUN_COLUMNS
        and "algorithm" not in table.names.user_columns
    ):
        runs["algorithm"] = list(map(to_label, runs["dataset"], runs["run"], strict=True))
    return run_indices, runs
