"""Checks that a table of several runs would not be merged or split by mistake."""

from collections import defaultdict

import numpy as np
import pandas as pd

from imfas_core.reading.names import (
    REPEAT_COLUMNS,
    STATE_COLUMNS,
    is_index_name,
    is_seed_name,
    normalize_name,
)
from imfas_core.reading.tables.raw_table import RawTable
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import Parameter, format_names

MAX_INSPECTED_RUN_COUNT = 5


def find_seed_columns(table: RawTable, include_run_ids: bool) -> list[int]:
    """Return the columns that distinguish repeats of one candidate."""
    columns = {
        index
        for index, name in enumerate(table.normalized_header)
        if is_seed_name(name) or (include_run_ids and name in REPEAT_COLUMNS)
    }
    key_columns = [index for role in ("dataset", "algorithm", "fidelity") for index in table.find_role(role)]
    return sorted(columns.union(table.find_role("seed")).difference(key_columns))


def validate_spellings(
    table: RawTable, column: int, labels: pd.Categorical, group_codes: Array, fidelities: Array | None
) -> None:
    """Raise InputError for labels such as SVM and svm, unless both occur in one group at one fidelity."""
    codes_by_spelling = defaultdict(list)
    for code, label in enumerate(labels.categories.tolist()):
        codes_by_spelling[normalize_name(label).rstrip(".") or label].append(code)
    for codes in codes_by_spelling.values():
        if len(codes) < 2:
            continue
        rows = np.flatnonzero(np.isin(labels.codes, codes))
        fidelity = 0 if fidelities is None else fidelities[rows]
        cells = pd.DataFrame({"group": group_codes[rows], "fidelity": fidelity, "label": labels.codes[rows]})
        occur_together = cells.drop_duplicates().duplicated(["group", "fidelity"]).any()
        used_codes = cells["label"].value_counts().index
        if len(used_codes) > 1 and not occur_together:
            problem = f"{format_names(labels.categories[used_codes])} look like one label."
            row = rows[(labels.codes[rows] == used_codes[-1]).argmax()]
            raise table.make_error(f"{problem} Spell them identically, or clearly differently.", row, column)


def find_runs_with_repeats(run_indices: Array, fidelities: Array | None) -> Array:
    """Return the runs that have several rows at one fidelity, or in a wide table, several rows."""
    step_codes = np.zeros(len(run_indices), int) if fidelities is None else pd.factorize(fidelities)[0]
    step_count = max(step_codes.max(initial=0) + 1, 1)
    cells = np.sort((run_indices * step_count + step_codes)[step_codes >= 0])
    return pd.unique(cells[1:][cells[1:] == cells[:-1]] // step_count)


def validate_repeats(
    table: RawTable, run_indices: Array, fidelities: Array | None, used_columns: list[int]
) -> None:
    """Raise InputError if a column such as `lr` shows that repeated rows are separate curves."""
    key_columns = [*table.find_role("dataset"), *table.find_role("algorithm")]
    seed_columns, repeat_columns = find_seed_columns(table, False), find_seed_columns(table, True)
    other_columns = [
        index
        for index, name in enumerate(table.normalized_header)
        if index not in {*used_columns, *key_columns, *repeat_columns}
        and not (is_index_name(name) or name in STATE_COLUMNS)
    ]
    if not (other_columns and key_columns):
        return
    if repeat_columns != seed_columns:  # run ids differ between configurations, and not only between seeds
        run_indices = table.read_labels(key_columns + seed_columns).codes.astype(np.int64)
    steps = np.zeros(len(run_indices)) if fidelities is None else fidelities
    for run_index in find_runs_with_repeats(run_indices, fidelities)[:MAX_INSPECTED_RUN_COUNT]:
        rows = (run_indices == run_index) & ~np.isnan(steps)
        if fidelities is not None and not np.ptp(steps[rows]):
            continue  # at a single step, another metric cannot be distinguished from a hyperparameter
        run_table = table.select_rows(rows)
        for column in other_columns:
            values = run_table.read_labels([column])
            # A hyperparameter has the same values at every step, whereas another metric keeps changing.
            if 1 < len(values.unique()) == pd.Series(values.codes).groupby(steps[rows]).nunique().max():
                name = table.header[column]
                as_seeds = Parameter("columns", {"seed": name})
                as_candidates = Parameter("columns", {"algorithm": [table.header[key_columns[-1]], name]})
                raise table.make_error(
                    t"one candidate has separate curves for {format_names(values.unique())}. If they are "
                    t"repeats, pass {as_seeds}. If they are candidates, pass {as_candidates}. Otherwise keep "
                    t"the rows of one.",
                    column=column,
                )
