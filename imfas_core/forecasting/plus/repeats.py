"""Runs that repeat finished runs of the history: the same configuration, and the same curve so far.

The rest of imfas_plus generalizes across datasets, and never trusts one past dataset fully. A repeat needs no
generalization. It is forecast as if it had finished like its past run, with a small uncertainty.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from imfas_core.forecasting.forecast import TAIL_Z_SCORE, Forecast
from imfas_core.forecasting.plus.outliers import compress_outliers, compute_run_quantiles
from imfas_core.forecasting.search import Search
from imfas_core.metadataset import FIDELITY_TOLERANCE, MetaDataset
from imfas_core.utils.curves import Array

# A run's discrepancy is its root mean squared difference from a past run, in interquartile ranges of the past
# search's scores. A search repeats a past one if MIN_MATCHED_FRACTION of the runs that both have started are
# within the tolerance. On public benchmarks, looser limits match datasets that go on to end differently.
MAX_TOLERANCE = 0.05
MIN_MATCHED_FRACTION = 0.8
# n unrelated curves match with a probability of about tolerance ** n, so a small search needs a closer match.
MAX_COINCIDENCE_PROBABILITY = 1e-8
MIN_DISTINCT_SCORE_COUNT = 5
RUN_TOLERANCE_FACTOR = 3  # on the tolerance, for the individual runs of a repeated search
MAX_REPLICATE_COUNT = 8  # runs per past search; hyperparameters that more runs share identify none of them

ERROR_GROWTH = 2  # the final score's standard deviation, over the difference so far
MIN_RELATIVE_STD = 1e-6
MIN_LATENT_STD = 1e-5


class Repeats(NamedTuple):
    """The unfinished runs of a search whose results the history holds.

    Attributes:
        run_indices: (repeat_count,) indices into the search.
        utility: (repeat_count, step_count) the past curves. Every one has a finite final score.
        stds: (repeat_count,) the standard deviation of the new final score around the past one.
    """

    run_indices: Array
    utility: Array
    stds: Array

    def complete_search(self, search: Search) -> Search:
        """Return `search` with the repeats finished, so that they inform the forecast of the other runs."""
        utility = search.utility.copy()
        observed = utility[self.run_indices]
        utility[self.run_indices] = np.where(np.isnan(observed), self.utility, observed)
        return replace(search, utility=utility)

    def restore_uncertainty(self, forecast: Forecast) -> Forecast:
        """Turn the repeats back into unfinished runs, in the forecast of `complete_search`."""
        final_utilities = self.utility[:, -1]
        is_finished = np.isfinite(forecast.observed_final)
        utility_knots = np.sort(forecast.observed_final[is_finished])
        latent_knots = np.sort(forecast.component_means[is_finished, 0])
        # The local slope between the finished runs converts utilities to latent scores.
        limits = (final_utilities + np.array([[-1], [1]]) * self.stds).clip(
            utility_knots[0], utility_knots[-1]
        )
        latent_range = np.ptp(np.interp(limits, utility_knots, latent_knots), axis=0)
        latent_stds = latent_range * self.stds / np.maximum(np.ptp(limits, axis=0), self.stds)

        observed_final, quantiles = forecast.observed_final.copy(), forecast.quantiles.copy()
        component_stds = forecast.component_stds.copy()
        observed_final[self.run_indices] = np.nan
        quantiles[self.run_indices] = final_utilities[:, None] + np.outer(
            self.stds, [-TAIL_Z_SCORE, 0, TAIL_Z_SCORE]
        )
        component_stds[self.run_indices] = np.maximum(latent_stds, MIN_LATENT_STD)[:, None]
        return replace(
            forecast, observed_final=observed_final, quantiles=quantiles, component_stds=component_stds
        )


class _Pairs(NamedTuple):
    """Pairs of a new and a past run with the same configuration. All arrays have shape (pair_count,)."""

    new_runs: Array
    past_runs: Array
    differences: Array  # root mean squared, in the metric's unit; NaN without a step in common
    discrepancies: Array

    def select(self, indices: Array) -> _Pairs:
        """Return the pairs at `indices`, which may be a mask."""
        return _Pairs(*(array[indices] for array in self))


class RepeatFinder:
    """Looks up the runs of a new search in a history.

    Two runs have the same configuration if they agree in all hyperparameters that both tables have, or, where
    there are none, in their labels.

    Args:
        history: The past searches.
    """

    def __init__(self, history: MetaDataset) -> None:
        self._history = history
        self._dataset_by_run, self._algorithm_by_run = history.listed.nonzero()
        self._runs_by_key: dict[tuple[Hashable, ...], dict[Hashable, Array]] = {}
        self._squared_scales = np.zeros((len(history.datasets), len(history.fidelities)))
        for dataset_index, utility in enumerate(history.by_dataset(history.run_utility)):
            if len(utility):
                lower, upper = compute_run_quantiles(compress_outliers(utility), (0.25, 0.75))
                self._squared_scales[dataset_index] = np.square(upper - lower)

    def find_repeats(self, search: Search, labels: Sequence[str], past_fractions: Array) -> Repeats | None:
        """Return the repeats in `search`, or None if it repeats no past search.

        Args:
            search: The new runs.
            labels: The label of each.
            past_fractions: The history's fidelities, on the scale of `search.fractions`.
        """
        past_steps = past_fractions.searchsorted(search.fractions * (1 - FIDELITY_TOLERANCE))
        is_shared = past_fractions[past_steps] <= search.fractions * (1 + FIDELITY_TOLERANCE)
        compared_steps = np.flatnonzero(is_shared & np.isfinite(search.utility).any(0))
        observed = search.utility[:, compared_steps]
        if len(np.unique(observed[np.isfinite(observed)])) < MIN_DISTINCT_SCORE_COUNT:
            return None
        pairs = self._compare_runs(observed, past_steps[compared_steps], *self._pair_runs(search, labels))

        dataset_by_pair = self._dataset_by_run[pairs.past_runs]
        matches = []
        for dataset_index in self._find_close_datasets(pairs):
            matched = _match_search(pairs.select(dataset_by_pair == dataset_index), observed)
            if matched is not None:
                matches.append(matched)
        if not matches:
            return None
        return self._build_repeats(search, matches, np.where(is_shared, past_steps, -1))

    def _pair_runs(self, search: Search, labels: Sequence[str]) -> tuple[Array, Array]:
        """Return the indices of the new and of the past run in each pair."""
        past_table, table = self._history.algorithm_features, search.hyperparameters
        columns: tuple[Hashable, ...] = ()
        if past_table is not None and table is not None:
            columns = tuple(name for name in table.columns.tolist() if name in past_table.columns)
        if columns not in self._runs_by_key:
            self._runs_by_key[columns] = self._build_index(columns)
        runs_by_key = self._runs_by_key[columns]
        no_runs = np.zeros(0, int)
        past_runs = [
            runs_by_key.get(key, runs_by_key.get((key, label), no_runs))
            for key, label in zip(_build_keys(table, columns, labels), labels, strict=True)
        ]
        return np.repeat(np.arange(len(labels)), [len(runs) for runs in past_runs]), np.concatenate(past_runs)

    def _build_index(self, columns: tuple[Hashable, ...]) -> dict[Hashable, Array]:
        """Group the past runs by configuration, and by label as well where there are too many replicates."""
        labels = self._history.algorithms
        keys = _build_keys(self._history.algorithm_features, columns, labels)
        key_codes = pd.factorize(pd.Series(keys, dtype=object))[0]
        run_counts = np.bincount(key_codes, self._history.listed.sum(0))
        is_ambiguous = run_counts[key_codes] > MAX_REPLICATE_COUNT * len(self._history.datasets)
        runs_by_key = defaultdict(list)
        for run_index, index in enumerate(self._algorithm_by_run.tolist()):
            runs_by_key[(keys[index], labels[index]) if is_ambiguous[index] else keys[index]].append(
                run_index
            )
        return {key: np.array(run_indices) for key, run_indices in runs_by_key.items()}

    def _compare_runs(self, observed: Array, past_steps: Array, new_runs: Array, past_runs: Array) -> _Pairs:
        """Compare each pair at the steps where both runs have a score. Two diverged runs have none."""
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            squares = np.square(
                observed[new_runs] - self._history.run_utility[past_runs[:, None], past_steps]
            )
            is_compared = ~np.isnan(squares)
            total = np.einsum("ij->i", np.where(is_compared, squares, 0))
            squared_scales = self._squared_scales[:, past_steps][self._dataset_by_run[past_runs]]
            total_scale = np.einsum("ij,ij->i", squared_scales, is_compared)
            differences = np.sqrt(total / np.einsum("ij->i", is_compared, dtype=float))
            discrepancies = np.where(differences == 0, 0, np.sqrt(total / total_scale))
        return _Pairs(new_runs, past_runs, differences, discrepancies)

    def _find_close_datasets(self, pairs: _Pairs) -> Array:
        """Return the past datasets that have enough close pairs to be worth `_match_search`."""
        dataset_by_pair = self._dataset_by_run[pairs.past_runs]
        close_counts = np.bincount(dataset_by_pair, pairs.discrepancies <= MAX_TOLERANCE)
        is_compared = np.zeros((len(close_counts), pairs.new_runs.max(initial=0) + 1), bool)
        has_difference = ~np.isnan(pairs.differences)
        is_compared[dataset_by_pair[has_difference], pairs.new_runs[has_difference]] = True
        return np.flatnonzero(
            (close_counts > 0) & (close_counts >= MIN_MATCHED_FRACTION * is_compared.sum(1))
        )

    def _build_repeats(self, search: Search, matches: list[_Pairs], past_steps: Array) -> Repeats | None:
        """Take each run's closest past run. Where several match, their final scores widen its interval."""
        pairs = _Pairs(*(np.concatenate(arrays) for arrays in zip(*matches, strict=True)))
        utility = self._history.run_utility[pairs.past_runs]
        is_usable = ~np.isnan(utility[:, -1]) & np.isnan(search.utility[pairs.new_runs, -1])
        is_usable &= ~np.isneginf(search.utility[pairs.new_runs]).any(1)
        if not np.isfinite(utility[is_usable, -1]).any():
            return None
        # A run that will diverge is not diverged yet. It is forecast to end with the worst matched score.
        utility = np.where(np.isneginf(utility), utility[np.isfinite(utility)].min(), utility)
        order = np.flatnonzero(is_usable)[pairs.differences[is_usable].argsort(kind="stable")]
        pairs, utility = pairs.select(order), utility[order]

        run_indices, closest, groups = np.unique(pairs.new_runs, return_index=True, return_inverse=True)
        final_utilities = utility[closest, -1]
        deviations = np.abs(utility[:, -1] - final_utilities[groups])
        stds = ERROR_GROWTH * (
            pairs.differences[closest] + np.bincount(groups, deviations) / np.bincount(groups)
        )
        min_stds = MIN_RELATIVE_STD * np.abs(final_utilities) + np.finfo(float).tiny
        curves = np.where(past_steps >= 0, utility[closest][:, past_steps], np.nan)
        return Repeats(run_indices, curves, np.maximum(stds, min_stds))


def _build_keys(
    table: pd.DataFrame | None, columns: Sequence[Hashable], labels: Sequence[str]
) -> list[Hashable]:
    """Return each run's values in `columns` as a tuple, or its label if it has none."""
    if table is None or not columns:
        return list(labels)
    values = table.to_numpy(object)[:, [table.columns.get_loc(name) for name in columns]]
    is_missing = pd.isna(values)
    rows = np.where(is_missing, None, values).tolist()
    return [
        label if is_empty else tuple(row)
        for row, label, is_empty in zip(rows, labels, is_missing.all(1), strict=True)
    ]


def _match_search(pairs: _Pairs, observed: Array) -> _Pairs | None:
    """Return the matching pairs if the new search repeats the one past search in `pairs`, and None otherwise.

    Runs that have not started match by their configuration alone. No pair's difference is less than the
    median, since a single close match may be a coincidence.
    """
    is_compared = ~np.isnan(pairs.differences)
    compared_runs = np.unique(pairs.new_runs[is_compared])
    curve_count = len({curve.tobytes() for curve in observed[compared_runs]})
    tolerance = min(MAX_TOLERANCE, MAX_COINCIDENCE_PROBABILITY ** (1 / curve_count))
    is_close = pairs.discrepancies <= tolerance
    close_runs = np.unique(pairs.new_runs[is_close])
    close_scores = observed[close_runs]
    distinct_count = len(np.unique(close_scores[np.isfinite(close_scores)]))
    if (
        len(close_runs) < MIN_MATCHED_FRACTION * len(compared_runs)
        or distinct_count < MIN_DISTINCT_SCORE_COUNT
    ):
        return None
    is_matched = pairs.discrepancies <= RUN_TOLERANCE_FACTOR * tolerance
    is_matched |= np.isnan(observed[pairs.new_runs]).all(1)
    differences = np.fmax(pairs.differences, np.median(pairs.differences[is_close]))
    return pairs._replace(differences=differences).select(is_matched)
