"""Alignment of new curves to the fidelities and algorithms of a history."""

from dataclasses import replace

import numpy as np

from imfas_core.metadataset import FIDELITY_TOLERANCE, MetaDataset
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, Parameter, format_names
from imfas_core.utils.steps import infer_step_offset

# An algorithm is in the portfolio if it is listed on this many datasets of the history, and on 1 in 5.
MIN_PORTFOLIO_DATASET_COUNT = 2
MAX_DATASETS_PER_LISTING = 5


class Aligner:
    """Puts new curves on the axes of one history.

    Attributes:
        history: The history.
        portfolio_mask: (algorithm_count,) mask of the history's algorithms that recur across its datasets.
    """

    def __init__(self, history: MetaDataset) -> None:
        self.history = history
        min_listing_count = max(MIN_PORTFOLIO_DATASET_COUNT, len(history.datasets) / MAX_DATASETS_PER_LISTING)
        self.portfolio_mask: Array = history.listed.sum(0) >= min_listing_count
        self._index_by_algorithm = {algorithm: index for index, algorithm in enumerate(history.algorithms)}

    def validate_comparable(self, curves: MetaDataset) -> None:
        """Raise InputError unless `curves` have the history's metric, direction and target."""
        history = self.history
        if (curves.metric.casefold(), curves.direction) != (history.metric.casefold(), history.direction):
            raise InputError(
                f"These curves {curves.direction} {curves.metric!r}, but the ranker was fitted to "
                f"{history.direction} {history.metric!r}. Read both with the same metric and direction."
            )
        if curves.target != history.target:
            raise InputError(
                t"These curves have the target {curves.target!r}, but the history has {history.target!r}. "
                t"Read both with the same {Parameter('target')}."
            )

    def align_fidelities(
        self, curves: MetaDataset, *, use_history_axis: bool, allow_cut: bool
    ) -> MetaDataset:
        """Return `curves` with a plan, and with fidelities that correspond to the history's.

        Args:
            curves: New curves. If they have no plan, they get the history's plan and its fidelities.
            use_history_axis: Whether the result must have exactly `history.fidelities`. Otherwise it keeps
                its own unit, and planned curves are returned unchanged.
            allow_cut: Whether unplanned runs that go past the history's end are cut there, or rejected.
        """
        if curves.planned is None:
            curves = self._apply_history_plan(curves, allow_cut)
        elif use_history_axis:
            curves = _regrid_without_loss(curves, self.scale_fidelities(curves))
        if use_history_axis and not np.array_equal(curves.fidelities, self.history.fidelities):
            curves = replace(curves, fidelities=self.history.fidelities)
        return curves

    def scale_fidelities(self, curves: MetaDataset) -> Array:
        """Return the history's fidelities in the unit of planned `curves`, at equal fractions of the plan."""
        fidelities, max_fidelity = self.history.fidelities, curves.fidelities[-1]
        # Planned curves count from 1, and an unplanned history counts as it was logged.
        if self.history.planned is None and fidelities[0] == 0 < curves.fidelities[0]:
            fidelities = fidelities + infer_step_offset(fidelities)
        return fidelities if fidelities[-1] == max_fidelity else fidelities / fidelities[-1] * max_fidelity

    def _apply_history_plan(self, curves: MetaDataset, allow_cut: bool) -> MetaDataset:
        fidelities = self._compute_plan_fidelities()
        max_fidelity = fidelities[-1]
        if self.history.planned is not None and fidelities[0] >= 1:
            is_within_plan = curves.fidelities[-1] <= max_fidelity
            if offset := infer_step_offset(curves.fidelities, max_fidelity if is_within_plan else None):
                curves = replace(curves, fidelities=curves.fidelities + offset)
        regridded = _regrid_without_loss(curves, fidelities)
        reached_fidelity = curves.fidelities[~np.isnan(curves.run_scores).all(0)].max(initial=0)
        if not allow_cut and reached_fidelity > max_fidelity * (1 + FIDELITY_TOLERANCE):
            raise InputError(
                t"These runs have reached {reached_fidelity:g}, and the history ends at {max_fidelity:g}. "
                t"Set {Parameter('planned')} to the fidelity at which they are finished."
            )
        return replace(regridded, planned=np.full(len(curves.datasets), max_fidelity))

    def _compute_plan_fidelities(self) -> Array:
        """Return the history's fidelities in the unit of its plan, which all of its datasets must share."""
        fidelities, planned = self.history.fidelities, self.history.planned
        if planned is None:
            return fidelities
        if np.ptp(planned):
            raise InputError(
                t"The past datasets end at different fidelities, {planned.min():g} to {planned.max():g}. "
                t"Set {Parameter('planned')} to the one at which these runs are finished."
            )
        return fidelities * (planned[0] / fidelities[-1])

    def align_algorithms(self, curves: MetaDataset, *, use_history_axis: bool) -> MetaDataset:
        """Return `curves` with the portfolio listed on every dataset.

        The algorithms are the history's, in its order, and then any new ones, sorted by label.

        Args:
            curves: New curves.
            use_history_axis: Whether to include the history's algorithms that are candidates nowhere.
        """
        history = self.history
        if curves.algorithms == history.algorithms:
            return curves.with_candidates(history.algorithms, self.portfolio_mask)
        history_indices = self.find_algorithm_indices(curves)
        keep_mask = self.portfolio_mask | use_history_axis
        keep_mask[history_indices[history_indices >= 0]] = True
        shared_algorithms = [history.algorithms[index] for index in np.flatnonzero(keep_mask)]
        new_algorithms = self.find_new_algorithms(curves)
        portfolio_mask = np.pad(self.portfolio_mask[keep_mask], (0, len(new_algorithms)))
        return curves.with_candidates((*shared_algorithms, *new_algorithms), portfolio_mask)

    def find_algorithm_indices(self, curves: MetaDataset) -> Array:
        """Return the index of each of `curves.algorithms` in the history, or -1 for a new one."""
        return np.array([self._index_by_algorithm.get(algorithm, -1) for algorithm in curves.algorithms])

    def find_new_algorithms(self, curves: MetaDataset) -> list[str]:
        """Return the sorted labels in `curves.algorithms` that the history lacks."""
        return sorted(
            algorithm for algorithm in curves.algorithms if algorithm not in self._index_by_algorithm
        )


def _regrid_without_loss(curves: MetaDataset, fidelities: Array) -> MetaDataset:
    """Return `curves.regrid(fidelities)`, or raise InputError if a dataset would lose all of its scores."""
    regridded = curves.regrid(fidelities)
    if regridded is curves:
        return curves
    emptied_mask = _find_scored_datasets(curves) & ~_find_scored_datasets(regridded)
    if emptied_mask.any():
        raise InputError(
            f"The scores of {format_names(np.array(curves.datasets)[emptied_mask])} fall at none of the "
            f"history's fidelities, {fidelities[0]:g} to {fidelities[-1]:g}. Check that both count in the "
            "same unit, or train further."
        )
    return regridded


def _find_scored_datasets(curves: MetaDataset) -> Array:
    """Return a (dataset_count,) mask of the datasets that have any score."""
    has_score = ~np.isnan(curves.run_scores).all(1)
    return np.bincount(curves.listed.nonzero()[0], has_score, len(curves.datasets)) > 0
