"""The steps from a `CurveTable` to a `MetaDataset`, in order."""

import numpy as np
import pandas as pd

from imfas_core.metadataset import RUN_COLUMN_DEFAULTS, Direction, MetaDataset, Target
from imfas_core.reading.alignment.best_score import accumulate_best_scores
from imfas_core.reading.alignment.grid import align_points
from imfas_core.reading.alignment.plan import Planned, apply_plan
from imfas_core.reading.names import STEP_COLUMNS, normalize_name
from imfas_core.reading.runs.curve_table import CurveTable
from imfas_core.reading.runs.run import LOGGED_NAN
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, Parameter

# A candidate with several seeds has the first of these states that any of its seeds has.
STATE_ORDER = pd.CategoricalDtype(["running", "", "failed", "pruned", "complete"], ordered=True)
UNIT_BY_COUNTER = {
    **dict.fromkeys(STEP_COLUMNS, "step"),
    **dict.fromkeys(("iter", "iteration", "training_iteration"), "iteration"),
    **dict.fromkeys(("fidelity", "budget"), ""),
    "epochs": "epoch",
}
CANDIDATE_KEYS = ["dataset", "algorithm"]
# The text columns of `MetaDataset.runs` that have an entry per seed.
SEED_SEPARATORS = {"run": ", ", "names": "\n", "paths": "\n"}


def assemble_metadataset(
    table: CurveTable, metric: str, direction: Direction, planned: Planned, target: Target, grid: Array | None
) -> MetaDataset:
    """Return the curves of `table` on one grid, without features. `read_curves` has the arguments."""
    sign = 1 if direction == "maximize" else -1
    table = table.with_runs(logged_to=np.fmax(table.runs["logged_to"], table.last_fidelities))
    _validate_scores(table, metric)
    table, plans = apply_plan(_resolve_logged_nans(table), planned, infer=grid is None)
    table = _remove_padding(table, plans)

    is_diverged = table.reduce_by_run("fidelity", np.fmax, np.isinf(table["score"])) == table.last_fidelities
    if target == "best" and len(table.points):
        states = table.runs["state"]
        table = table.with_runs(state=states.mask(is_diverged & (states == ""), "failed"))
        table = accumulate_best_scores(table, sign)
    if (is_infinite := np.isinf(table["score"])).any():
        table = table.with_points(score=np.where(is_infinite, -sign * np.inf, table["score"]))

    required_fidelities = _get_required_fidelities(grid, plans)
    points = table.points
    if len(points):
        points = align_points(table, grid, plans, is_diverged, carry_forward=target == "best")
    is_named = (table.runs["run"] != "").to_numpy()
    points = _add_empty_points(points, is_named, required_fidelities)
    if "learning_rate" in points and points["learning_rate"].isna().all():
        points = points.drop(columns="learning_rate")
    run_indices = points["run"].to_numpy()
    labels = {key: pd.Categorical(table.runs[key])[run_indices] for key in CANDIDATE_KEYS}

    runs = _summarize_runs(table, plans)[is_named]
    return MetaDataset.from_long(
        points.assign(**labels),
        metric="score",
        direction=direction,
        planned=None if plans is None else runs.groupby("dataset")["search_plan"].first().to_numpy(float),
        target=target,
        runs=_build_run_table(runs),
        fidelity_unit=_get_fidelity_unit(table),
    )


def _validate_scores(table: CurveTable, metric: str) -> None:
    if table.points.empty and not (table.runs["run"] != "").any():
        raise InputError("there are no runs below the header. Add a row for each run.")
    has_started = len(table.points) or table.runs["logged_to"].max() > 1
    if has_started and not (abs(table["score"]) < LOGGED_NAN).any():
        raise InputError(t"{metric!r} has no number in any run. Set {Parameter('metric')} to a logged score.")


def _resolve_logged_nans(table: CurveTable) -> CurveTable:
    """A logged NaN becomes infinity, which is divergence, unless a later score of its run is a number."""
    is_logged_nan = table["score"] == LOGGED_NAN
    if not is_logged_nan.any():
        return table
    last_number_fidelities = table.reduce_by_run("fidelity", np.fmax, ~is_logged_nan)
    is_recovered = is_logged_nan & (table["fidelity"] <= last_number_fidelities[table["run"]])
    return table.with_points(score=np.where(is_logged_nan, np.inf, table["score"])).select_points(
        ~is_recovered
    )


def _remove_padding(table: CurveTable, plans: Array | None) -> CurveTable:
    """Reset `logged_to` where most runs of a search have empty rows up to the plan, or past all scores."""
    ends, dataset_indices = table.last_fidelities, table.dataset_indices
    empty_row_ends = table.runs["logged_to"].where(table.runs["logged_to"] > ends)
    equal_end_counts = empty_row_ends.groupby([dataset_indices, empty_row_ends]).transform("size")
    is_majority = (equal_end_counts > 1) & (
        2 * equal_end_counts > np.bincount(dataset_indices)[dataset_indices]
    )
    is_past_scores = empty_row_ends > table.compute_search_maximum(ends)
    is_at_plan = empty_row_ends == (np.nan if plans is None else plans)
    return table.with_runs(
        logged_to=table.runs["logged_to"].mask(is_majority & (is_past_scores | is_at_plan), ends)
    )


def _get_required_fidelities(grid: Array | None, plans: Array | None) -> list[float]:
    """Return the fidelities that the result has even with no score: the user's, and the end of the plan."""
    fidelities = [] if grid is None else grid.tolist()
    if plans is None:
        return fidelities
    uses_fractions = np.ptp(plans) > 0
    final_fidelity = 1.0 if uses_fractions else plans[0]
    if fidelities and fidelities[-1] > final_fidelity:
        rule = "fractions of the plan, since the plans differ" if uses_fractions else "within the plan"
        raise InputError(
            t"{Parameter('fidelities')} must be {rule}: at most {final_fidelity:g}, got {fidelities[-1]:g}."
        )
    return [*fidelities, final_fidelity]


def _add_empty_points(points: pd.DataFrame, is_named: Array, fidelities: list[float]) -> pd.DataFrame:
    """Add a row without a score for each run that has none, and for each of `fidelities`."""
    unstarted_runs = np.flatnonzero(is_named & (np.bincount(points["run"], minlength=len(is_named)) == 0))
    if not (len(unstarted_runs) or fidelities):
        return points
    any_fidelity = next(iter([*fidelities, *points["fidelity"].iloc[:1]]), 0.0)
    empty_points = {
        "run": [*unstarted_runs, *[is_named.argmax()] * len(fidelities)],
        "fidelity": [any_fidelity] * len(unstarted_runs) + fidelities,
    }
    return pd.concat([points, pd.DataFrame(empty_points)], ignore_index=True)


def _summarize_runs(table: CurveTable, plans: Array | None) -> pd.DataFrame:
    ends = table.last_fidelities
    return table.runs.astype({"dataset": str, "algorithm": str, "run": str}).assign(
        fidelity=ends if plans is None else np.minimum(ends, plans),
        score=table.reduce_by_run("score", np.fmax, table["fidelity"] == ends[table["run"]]),
        search_plan=plans,
    )


def _build_run_table(runs: pd.DataFrame) -> pd.DataFrame:
    """Return `MetaDataset.runs`, which has one row per candidate."""
    # Newlines separate the seeds in these columns, so one in a name must not make it two names.
    latest_names = runs["latest_name"].mask(runs["latest_name"] == "", runs["run"])
    runs = runs.assign(names=latest_names.str.replace("\n", " "), paths=runs["path"].str.replace("\n", " "))
    has_seeds = runs.duplicated(CANDIDATE_KEYS).any()
    candidates = _aggregate_seeds(runs) if has_seeds else runs.sort_values(CANDIDATE_KEYS, ignore_index=True)
    columns = dict.fromkeys([*CANDIDATE_KEYS, *RUN_COLUMN_DEFAULTS, *SEED_SEPARATORS])
    return candidates[list(columns)].astype({"state": str})


def _aggregate_seeds(runs: pd.DataFrame) -> pd.DataFrame:
    """Return one row per candidate. Its score is the mean of those seeds that are furthest."""
    is_furthest = runs["fidelity"] == runs.groupby(CANDIDATE_KEYS)["fidelity"].transform("max")
    runs = runs.assign(score=runs["score"].where(is_furthest), state=runs["state"].astype(STATE_ORDER))
    names = runs.drop_duplicates([*CANDIDATE_KEYS, "run"]).sort_values("run").set_index(CANDIDATE_KEYS)
    names = names[list(SEED_SEPARATORS)]
    if (has_several_names := names.index.duplicated(keep=False)).any():
        joins = {column: separator.join for column, separator in SEED_SEPARATORS.items()}
        joined_names = names[has_several_names].groupby(CANDIDATE_KEYS).agg(joins)
        names = pd.concat([names[~has_several_names], joined_names])
    maxima = dict.fromkeys(("fidelity", "logged_to", "planned", "updated_at"), "max")
    candidates = runs.groupby(CANDIDATE_KEYS).agg({"state": "min", "score": "mean", **maxima})
    return candidates.join(names).reset_index()


def _get_fidelity_unit(table: CurveTable) -> str:
    counters = map(normalize_name, table.runs["unit"].unique())
    units = {UNIT_BY_COUNTER.get(counter, counter) for counter in counters if counter}
    return units.pop() if len(units) == 1 else ""
