"""The dataset that a race starts from, and its rungs: the fidelities at which jobs end."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from imfas_core.forecasting.joint_gaussian.prior import select_history_fractions
from imfas_core.metadataset import FIDELITY_TOLERANCE, Direction, MetaDataset
from imfas_core.ranker import Ranker
from imfas_core.tuning.candidates import MAX_CANDIDATE_COUNT, add_candidates, merge_features
from imfas_core.tuning.space import Params
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, MissingMetaFeatures, Parameter, format_names
from imfas_core.utils.features import Scaler

RUNG_FRACTIONS = 0.5 ** np.arange(6)  # of a full training, with no history
MAX_RUNG_SHIFT = 0.5  # in log2 of the fidelity, that moves a rung to a fidelity of the given curves
SIGNIFICANT_DIGITS = 14

type MetaFeatures = Mapping[str, Any] | pd.Series | pd.DataFrame


def build_initial_curves(
    ranker: Ranker,
    curves: MetaDataset | None,
    candidates: dict[str, Params],
    planned: float | None,
    direction: Direction | None,
    meta_features: MetaFeatures | None,
) -> MetaDataset:
    """Return one planned dataset that lists exactly the candidates, and whose fidelities include the rungs.

    The arguments are those of `Race`. If `candidates` is empty, the history's portfolio replaces it.
    """
    if curves is None:
        curves = _create_empty_curves(ranker, list(candidates), planned, direction)
    elif len(curves.datasets) != 1:
        raise InputError(
            t"{Parameter('curves')} must hold one dataset, got {format_names(curves.datasets)}. "
            t"Use curves.select(name)."
        )
    elif planned is not None or direction is not None:
        raise InputError(
            t"With {Parameter('curves')}, pass {Parameter('planned')} and {Parameter('direction')} to "
            t"read_curves, and not to the race."
        )
    [dataset] = curves.datasets
    curves = add_candidates(curves.own(dataset), candidates)
    if meta_features is not None:
        curves = replace(curves, meta_features=_to_meta_feature_table(ranker, meta_features, dataset))

    aligned = ranker.align(curves).own(dataset)
    if candidates:  # Remove the portfolio that `align` adds.
        candidate_names = set(curves.algorithms)
        aligned = aligned.select(algorithms=[name for name in aligned.algorithms if name in candidate_names])
    if len(aligned.algorithms) > MAX_CANDIDATE_COUNT:
        raise InputError(
            f"A race takes at most {MAX_CANDIDATE_COUNT:,} candidates, got {len(aligned.algorithms):,}."
        )
    features = merge_features(
        aligned.algorithm_features, ranker.history.algorithm_features if ranker.fitted else None
    )
    fidelities = _to_own_unit(aligned)
    aligned = replace(aligned, algorithm_features=features, fidelities=fidelities, seconds=None, runs=None)
    rungs = select_rungs(ranker, fidelities)
    is_new = ~np.isclose(rungs[:, None], fidelities, rtol=FIDELITY_TOLERANCE, atol=0).any(1)
    return aligned.regrid(np.union1d(fidelities, rungs[is_new]))


def select_rungs(ranker: Ranker, fidelities: Array) -> Array:
    """Return the increasing fidelities at which jobs end, for a plan that ends at `fidelities[-1]`.

    They are the history's, as fractions of the plan. With no history they are `RUNG_FRACTIONS`, each moved
    to one of `fidelities` if that is near. They are integers if the plan and the source of the rungs are.
    """
    max_fidelity, fidelities = fidelities[-1], fidelities[fidelities > 0]
    if ranker.fitted:
        source_fidelities = ranker.history.fidelities
        rungs = max_fidelity * select_history_fractions(ranker.history)
    else:
        source_fidelities = fidelities
        rungs = (max_fidelity * RUNG_FRACTIONS).clip(fidelities[0] if len(fidelities) > 1 else 0)
        shifts = np.abs(np.log2(rungs[:, None] / fidelities))
        rungs = np.where(shifts.min(1) < MAX_RUNG_SHIFT, fidelities[shifts.argmin(1)], rungs)
    rungs = _remove_rounding_error(rungs)
    is_integral = max_fidelity > 1 and not (np.append(source_fidelities, max_fidelity) % 1).any()
    return np.unique(rungs.round().clip(1) if is_integral else rungs)


def _to_own_unit(curves: MetaDataset) -> Array:
    """Return the fidelities of one dataset, scaled so that the last is its planned length."""
    fractions = curves.shares  # raises InputError if there is no plan
    assert curves.planned is not None
    if curves.fidelities[-1] == curves.planned[0]:
        return curves.fidelities
    return _remove_rounding_error(fractions * curves.planned[0])


def _remove_rounding_error(fidelities: Array) -> Array:
    """Round to `SIGNIFICANT_DIGITS`, so that 7.000000000000001 epochs become 7."""
    return np.array([float(f"{fidelity:.{SIGNIFICANT_DIGITS}g}") for fidelity in fidelities])


def _to_meta_feature_table(ranker: Ranker, meta_features: MetaFeatures, dataset: str) -> pd.DataFrame:
    table = meta_features if isinstance(meta_features, pd.DataFrame) else pd.DataFrame([dict(meta_features)])
    if len(table) != 1:
        raise InputError(t"{Parameter('meta_features')} must have one row, got {len(table)}.")
    scaler = Scaler(ranker.history.meta_features if ranker.fitted else None)
    if scaler.columns and scaler.find_empty_rows(table, 1).all():
        warnings.warn(
            f"meta_features has none of the history's columns, {format_names(scaler.columns)}: "
            "using the history's average.",
            MissingMetaFeatures,
            stacklevel=4,
        )
    return table.set_axis([dataset])


def _create_empty_curves(
    ranker: Ranker, names: list[str], planned: float | None, direction: Direction | None
) -> MetaDataset:
    """Return a dataset with no scores. A history supplies the metric and, if `names` is empty, the names."""
    metric_fields: dict[str, Any] = {"metric": "score", "direction": direction}
    if ranker.fitted:
        history = ranker.history
        portfolio_mask = history.listed[0] if len(history.datasets) == 1 else ranker.portfolio
        names = names or [history.algorithms[index] for index in np.flatnonzero(portfolio_mask)]
        metric_fields = {
            "metric": history.metric,
            "direction": direction or history.direction,
            "target": history.target,
        }
    if not names:
        reason = "No algorithm recurs in the history" if ranker.fitted else f"{ranker.name} has no history"
        raise InputError(
            t"{reason}, so the race needs {Parameter('candidates')}, {Parameter('space')} or "
            t"{Parameter('curves')}."
        )
    if not ranker.fitted and (planned is None or direction is None):
        raise InputError(
            t"With no history, a race needs {Parameter('planned')}, the fidelity of a finished run, and "
            t"{Parameter('direction')}, 'maximize' or 'minimize'."
        )
    if planned is not None and not (isinstance(planned, Real) and 0 < planned < np.inf):
        raise InputError(t"{Parameter('planned')} must be a number > 0, got {planned!r}.")
    return MetaDataset(
        scores=np.full((len(names), 1), np.nan),
        datasets=("new",),
        algorithms=tuple(names),
        fidelities=np.array([float(planned or 1)]),
        listed=np.ones((1, len(names)), bool),
        planned=planned,
        **metric_fields,
    )
