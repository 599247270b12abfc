"""Counts that reveal a misread log or a history with too little data."""

import numpy as np
import pandas as pd

from imfas_core.evaluation import get_scoring_status
from imfas_core.forecasting.run_status import RunState, compute_run_status
from imfas_core.metadataset import MetaDataset
from imfas_core.utils.curves import find_latest_index

MIN_CONSTANT_SCORE_COUNT = 3  # equal scores that make a run count as constant


def tabulate_diagnostics(running: MetaDataset, history: MetaDataset | None) -> pd.DataFrame:
    """Return a table of text with a row per count, and the columns `past`, if any, and `running`."""
    if history is None:
        return pd.DataFrame({"running": _count_runs(running)})
    past = history.to_horizon()
    table = pd.DataFrame({"past": _count_runs(past), "running": _count_runs(running)})
    if past.planned is None:
        horizon, longest = past.fidelities[-1], history.fidelities[-1]
        remark = f" (a few continue to {longest:g})" if longest > horizon else ""
        table.loc["planned", "past"] = f"{horizon:g}{remark}"

    recurring_algorithms = set(np.array(past.algorithms)[past.listed.sum(0) > 1])
    scoring_status = get_scoring_status(past.final_utilities)
    is_missing = np.isnan(past.run_scores)
    history_counts = {
        "candidates that recur in the past": (
            len(recurring_algorithms),
            len(recurring_algorithms & set(running.algorithms)),
        ),
        "runs with no final score": ((is_missing[:, -1] & ~is_missing.all(1)).sum(), ""),
        "datasets with under three final scores": ((scoring_status == "unscorable").sum(), ""),
        "datasets whose final scores are all equal": ((scoring_status == "flat").sum(), ""),
        "datasets that are in the past too": ("", len(set(past.datasets) & set(running.datasets))),
    }
    return pd.concat([table, pd.DataFrame(history_counts, table.columns).T.astype(str)])


def _count_runs(curves: MetaDataset) -> dict[str, str]:
    scores, fidelities, status = curves.run_scores, curves.fidelities, compute_run_status(curves)
    observed_mask = ~np.isnan(scores)
    reached_mask = np.arange(len(fidelities)) <= find_latest_index(observed_mask)[:, -1:]
    finite_scores = np.where(np.isfinite(scores), scores, np.nan)
    is_constant = np.fmax.reduce(finite_scores, 1) == np.fmin.reduce(finite_scores, 1)
    is_constant &= np.isfinite(scores).sum(1) >= MIN_CONSTANT_SCORE_COUNT
    plans = [] if curves.planned is None else sorted({status.planned.min(), status.planned.max()})
    counts = {
        "source": curves.source,
        "score": f"{curves.direction} the {curves.target} {curves.metric}",
        "fidelities": f"{len(fidelities)}, from {fidelities[0]:g} to {fidelities[-1]:g}",
        "planned": " to ".join(f"{plan:g}" for plan in plans) or "as in the past",
        "datasets": len(curves.datasets),
        "datasets with meta-features": _count_nonempty_rows(curves.meta_features),
        "candidates": len(curves.algorithms),
        "candidates with features": _count_nonempty_rows(curves.algorithm_features),
        "runs": len(scores),
        "runs with no score": (~observed_mask.any(1)).sum(),
        "runs with a constant score": is_constant.sum(),
        "runs that diverged": np.isinf(status.score).sum(),
        "runs that stalled": status.has_state(RunState.STALLED).sum(),
        "gaps within runs": f"{(reached_mask & ~observed_mask).sum() / max(reached_mask.sum(), 1):.1%}",
    }
    return {name: str(count) for name, count in counts.items()}


def _count_nonempty_rows(table: pd.DataFrame | None) -> int:
    return 0 if table is None else int(table.notna().any(axis=1).sum())
