"""The results of scikit-learn's `HalvingGridSearchCV` and `HalvingRandomSearchCV`.

Rules:
- There is a row per candidate and round. `iter` is the round, from 0, and `n_resources` is the fidelity.
- Since version 1.10, `all_cv_results_` has all rounds, and `cv_results_` only the last one.
- Higher scores are better, also for losses, which are negated. A failed fit scores NaN.
- A resource such as `n_estimators` is also listed among the parameters.
- A random search may draw one configuration twice, and aggressive elimination repeats the first fidelity.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from imfas_core.reading.names import normalize_name
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import Run
from imfas_core.reading.tables.raw_table import RawTable
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, Parameter

RESOURCE_COLUMN, SCORE_COLUMN = "n_resources", "mean_test_score"
SCORE_COLUMNS = (SCORE_COLUMN, "mean_train_score")


def convert_search(source: Any) -> pd.DataFrame | None:
    """Return the results of a fitted search, or of its dict of results, or None for any other source."""
    results = getattr(source, "all_cv_results_", None) or getattr(source, "cv_results_", source)
    if not isinstance(results, Mapping) or {RESOURCE_COLUMN, SCORE_COLUMN}.isdisjoint(results):
        return None
    if RESOURCE_COLUMN not in results:
        raise InputError(
            "This search scored each candidate once, so it has no curves. Pass a halving search."
        )
    return pd.DataFrame(results)


def matches_export(header: list[str]) -> bool:
    """Return whether `header` is that of a halving search's results."""
    return {RESOURCE_COLUMN, SCORE_COLUMN} <= set(map(normalize_name, header))


def list_export_metrics(table: RawTable) -> list[str]:
    """Return the columns of mean scores."""
    return [table.header[column] for column in table.find_columns(SCORE_COLUMNS)]


def read_export(table: RawTable, options: ReadOptions) -> list[Run]:
    """Return a run for each candidate."""
    if options.direction != "maximize":
        remedy = Parameter("direction", "maximize")
        raise table.make_error(
            t"scikit-learn's scores are higher when better, also for losses. Pass {remedy}."
        )
    scores = table.read_numbers(table.find_columns([options.names.metric, SCORE_COLUMN])[0])
    scores = np.where(np.isnan(scores), np.inf, scores)
    resources = table.read_steps(table.find_columns([RESOURCE_COLUMN])[0], scores)
    round_column, seconds_column = table.find_column("iter"), table.find_column("mean_fit_time")
    rounds = resources if round_column is None else table.read_numbers(round_column)
    if round_column is not None and rounds.min() == rounds.max() > 0:
        raise table.make_error(
            f"it has only round {rounds[0]:g} of the search, since scikit-learn 1.10 trims cv_results_ to "
            "the last round. Pass the search object, or its all_cv_results_."
        )
    configurations = _read_configurations(table, resources)
    seconds = None if seconds_column is None else table.read_numbers(seconds_column)
    runs = []
    for rows in _group_rows_by_candidate(configurations, rounds):
        last_rows = list({resources[row]: row for row in rows}.values())  # the last round at each fidelity
        runs.append(
            Run(
                f"candidate {rows[0]}",
                scores[last_rows],
                {RESOURCE_COLUMN: resources[last_rows]},
                seconds=None if seconds is None else seconds[last_rows],
                hyperparameters=configurations[rows[0]],
                state="complete" if rounds[rows[-1]] == rounds.max() else "pruned",
                counter_offset=0,
                may_be_continuation=False,
            )
        )
    return runs


def _read_configurations(table: RawTable, resources: Array) -> list[dict[str, object]]:
    configurations = table.read_configurations("param_")
    names = [
        name for name in configurations[0] if [row[name] for row in configurations] != resources.tolist()
    ]
    if not names:
        raise table.make_error("there are no param_ columns to identify the candidates. Export all columns.")
    return [{name: row[name] for name in names} for row in configurations]


def _group_rows_by_candidate(configurations: list[dict[str, object]], rounds: Array) -> list[list[int]]:
    rows_by_candidate = defaultdict(list)
    draw_counts = Counter[tuple[str, float]]()
    for row in np.argsort(rounds, kind="stable"):
        configuration = str(sorted(configurations[row].items()))
        draw_counts[configuration, rounds[row]] += 1
        rows_by_candidate[configuration, draw_counts[configuration, rounds[row]]].append(row)
    return list(rows_by_candidate.values())
