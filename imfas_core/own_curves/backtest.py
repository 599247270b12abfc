"""A test on a user's past searches of which method the advice should follow."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from imfas_core.evaluation import SIMPLE_RULES, compute_paired_differences, evaluate, get_scoring_status
from imfas_core.forecasting.forecaster import Forecaster
from imfas_core.forecasting.run_status import RunState, compute_run_status
from imfas_core.metadataset import FIDELITY_TOLERANCE, MetaDataset
from imfas_core.methods import make_ranker
from imfas_core.own_curves.advice import DISCARD_ADVICE, advise, validate_advice_options
from imfas_core.own_curves.direction import check_direction
from imfas_core.own_curves.risk import DEFAULT_KEEP, DEFAULT_RISK
from imfas_core.own_curves.rule_following import RuleFollowingForecaster
from imfas_core.ranker import Ranker
from imfas_core.utils.cache import fit_cached
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, validate_minimum

METHOD = "imfas_plus"
BASELINES = (*SIMPLE_RULES, "imfas_zero")
MIN_DATASET_COUNT = 4
# Datasets of a large history are held out only until both counts are reached, so that the test takes seconds.
SUFFICIENT_DATASET_COUNT = 6
SUFFICIENT_RUN_COUNT = 4000
# Pruning selects its survivors by their early scores, so methods are compared only where most runs finished.
MIN_FINISHED_FRACTION = 0.75
SIGNIFICANCE_LEVEL = 0.05


class Comparison(NamedTuple):
    """The lead of METHOD over a baseline in Spearman's ρ, with its 95% interval."""

    baseline: str
    lead: float
    low: float
    high: float


class Fold(NamedTuple):
    """Rankers by method name, the datasets that were held out from their fit, and the prefix to judge at."""

    rankers: Mapping[str, Ranker]
    test_curves: MetaDataset
    prefix: int


@dataclass(frozen=True, kw_only=True)
class Backtest:
    """Past datasets, each held out and ranked from as much of its curves as the running ones have.

    Attributes:
        history: The past searches.
        prefix: The number of the history's fidelities that the median open run has passed.
        risk: The risk at which the advice was replayed.
        seed: The seed of the folds and the fits.
        results: The rows of `evaluate` for each method.
        outcomes: Per dataset, `open_count`, `stopped_count`, and `lost_best`, which is NaN if unknown.
        skip_reason: Why the history allows no test, or "".
    """

    history: MetaDataset
    prefix: int
    risk: float = DEFAULT_RISK
    seed: int = 0
    results: pd.DataFrame = field(default_factory=pd.DataFrame)
    outcomes: pd.DataFrame = field(default_factory=pd.DataFrame)
    skip_reason: str = ""

    @cached_property
    def results_at_prefix(self) -> pd.DataFrame:
        """The scored rows of `results` at `prefix`."""
        return self.results[(self.results["prefix"] == self.prefix) & (self.results["status"] == "scored")]

    @cached_property
    def _differences(self) -> pd.DataFrame:
        """Per baseline, its Spearman's ρ minus that of METHOD: `mean`, `low` and `high`."""
        return compute_paired_differences(self.results_at_prefix, METHOD).droplevel("prefix")

    @cached_property
    def _closest_comparison(self) -> Comparison:
        """The best of the significantly better baselines, or else of the tied ones, or else of all."""
        differences = self._differences
        tiers = (differences[differences["low"] > 0], differences[differences["high"] >= 0], differences)
        baseline = str(next(tier for tier in tiers if len(tier))["mean"].idxmax())
        # Subtracting from 0.0 avoids a negative zero in the text.
        lead, low, high = 0.0 - differences[["mean", "high", "low"]].loc[baseline].to_numpy()
        return Comparison(baseline, lead, low, high)

    @property
    def method(self) -> str:
        """The method to follow: imfas_plus, unless a baseline is significantly better."""
        if self.skip_reason or self._closest_comparison.high >= 0:
            return METHOD
        return self._closest_comparison.baseline

    def ranker(self) -> Forecaster:
        """Return `method` as a forecaster, fitted on the whole history."""
        rankers = {METHOD: fit_cached(METHOD, self.history, seed=self.seed)}
        if self.method != METHOD:
            rankers[self.method] = make_ranker(self.method).fit(self.history)
        return _build_forecaster(rankers, self.method)

    def verdict(self) -> str:
        """Return the result in words, with one sentence or two per line."""
        if self.skip_reason:
            return f"No back-test: {self.skip_reason}\nThe advice follows {METHOD}, untested on your curves."
        baseline, lead, low, high = self._closest_comparison
        correlations = self.results_at_prefix.groupby("method")["spearman"].mean()
        fraction = self.history.fidelities[self.prefix - 1] / self.history.fidelities[-1]
        return (
            f"{self._format_conclusion()}\n"
            f"At {fraction:.0%} of the plan, on {self.results_at_prefix['dataset'].nunique()} held-out "
            f"datasets, Spearman's ρ is {correlations[METHOD]:.2f} for {METHOD} "
            f"and {correlations[baseline]:.2f} for {baseline}.\n"
            f"The difference is {lead:+.3f}, with a 95% interval from {low:+.3f} to {high:+.3f}.\n"
            f"{self._format_outcomes()}"
        )

    def _format_conclusion(self) -> str:
        baseline, _, low, high = self._closest_comparison
        if low > 0:
            return f"{METHOD} beats every simpler method on your past searches."
        if high < 0:
            return f"{baseline} beats {METHOD} on your past searches, so the advice follows {baseline}."
        conclusion = f"Your past searches cannot tell {METHOD} from {baseline}. The advice follows {METHOD}."
        beaten_baselines = list(self._differences.index[self._differences["high"] < 0])
        return f"{conclusion} It beats {', '.join(beaten_baselines)}." if beaten_baselines else conclusion

    def _format_outcomes(self) -> str:
        open_count, stopped_count, loss_count = self.outcomes[
            ["open_count", "stopped_count", "lost_best"]
        ].sum()
        known_count = self.outcomes["lost_best"].count()
        text = f"The advice would have stopped {stopped_count / max(open_count, 1):.0%} of the runs"
        if not known_count:
            return f"{text}. How often it loses the best run cannot be known: some runs never finished."
        text += f", and kept the best run on {known_count - loss_count:.0f} of {known_count} datasets."
        if unknown_count := len(self.outcomes) - known_count:
            text += f"\nOn the other {unknown_count}, the best run cannot be known: some runs never finished."
        if loss_count and bdtrc(int(loss_count) - 1, known_count, self.risk) < SIGNIFICANCE_LEVEL:
            text += (
                f"\nThat is more losses than a risk of {self.risk:g} explains. Do not rely on that figure."
            )
        return text


def backtest(
    history: MetaDataset,
    running: MetaDataset,
    *,
    keep: int = DEFAULT_KEEP,
    risk: float = DEFAULT_RISK,
    folds: int = 3,
    seed: int = 0,
    prefixes: Iterable[int] = (),
) -> Backtest:
    """Hold out each past dataset once, and compare imfas_plus with the baselines on it.

    Args:
        history: Finished searches.
        running: The search in progress. Its median open run sets the prefix at which methods are compared.
        keep: As in `advise`.
        risk: As in `advise`.
        folds: The number of fits.
        seed: The seed of the folds and the fits.
        prefixes: Further prefixes at which to score the methods.

    Returns:
        The result, which has a `skip_reason` if the history is too small or too heavily pruned.
    """
    validate_minimum(2, folds=folds)
    validate_advice_options(keep, risk)
    for curves in (running, history):
        check_direction(curves)
    history = history.to_horizon()
    result = Backtest(history=history, prefix=_compute_median_prefix(history, running), risk=risk, seed=seed)
    usable_datasets, skip_reason = _find_usable_datasets(history)
    if skip_reason:
        return replace(result, skip_reason=skip_reason)
    try:
        fitted_folds = _fit_folds(history, usable_datasets, folds, result.prefix, seed)
    except InputError as error:
        return replace(result, skip_reason=f"one fold has too little data. {error}")

    result = replace(result, results=_evaluate_folds(fitted_folds, list(prefixes)))
    if result.results_at_prefix["dataset"].nunique() < MIN_DATASET_COUNT:
        return replace(result, skip_reason="too few past datasets continue beyond the running curves.")
    outcomes = [_replay_advice(fold, result.method, keep, risk) for fold in fitted_folds]
    return replace(result, outcomes=pd.concat(outcomes))


def _compute_started_mask(curves: MetaDataset) -> Array:
    """Return (dataset_count, algorithm_count): the runs that have a score."""
    return ~np.isnan(curves.to_dense(np.fmax.reduce(curves.run_scores, 1)))


def _compute_median_prefix(history: MetaDataset, running: MetaDataset) -> int:
    """Return how many of the history's fidelities the median open run has passed, from 1 to all but one."""
    status, fidelities = compute_run_status(running), history.fidelities
    if running.planned is None:
        progress = status.fidelity / (fidelities[-1] if history.planned is None else history.planned.max())
        is_open = status.has_state(RunState.OPEN, RunState.FINISHED)  # the end of the grid is not the plan
    else:
        progress = status.fidelity / status.planned
        is_open = status.has_state(RunState.OPEN)
    progress = progress[is_open & (progress < 1)]
    median_progress = np.median(progress) if len(progress) else 0
    passed_count = (fidelities / fidelities[-1] <= median_progress * (1 + FIDELITY_TOLERANCE)).sum()
    return max(min(int(passed_count), len(fidelities) - 1), 1)


def _find_usable_datasets(history: MetaDataset) -> tuple[set[str], str]:
    """Return the datasets on which methods can be compared, and the reason if they are too few."""
    started_counts = _compute_started_mask(history).sum(1)
    finished_counts = (~np.isnan(history.final_utilities)).sum(1)
    is_mostly_finished = finished_counts >= MIN_FINISHED_FRACTION * started_counts
    is_usable = is_mostly_finished & (get_scoring_status(history.final_utilities) == "scored")
    usable_datasets = {history.datasets[index] for index in np.flatnonzero(is_usable)}
    if len(usable_datasets) >= MIN_DATASET_COUNT:
        return usable_datasets, ""
    if len(usable_datasets) + (~is_mostly_finished).sum() >= MIN_DATASET_COUNT:
        unfinished_fraction = 1 - finished_counts.sum() / started_counts.sum()
        return usable_datasets, (
            f"{unfinished_fraction:.0%} of the past runs never finished, and any of them might have been "
            "best. How often the advice loses the best run cannot be known from this history."
        )
    return usable_datasets, (
        f"it needs {MIN_DATASET_COUNT} past datasets with three final scores, and has {len(usable_datasets)}."
    )


def _fit_folds(
    history: MetaDataset, usable_datasets: set[str], fold_count: int, prefix: int, seed: int
) -> list[Fold]:
    """Fit all methods on each fold that holds out one of the first sufficiently many usable datasets."""
    splits = history.folds(min(fold_count, len(history.datasets)), seed)
    run_counts = dict(zip(history.datasets, _compute_started_mask(history).sum(1), strict=True))
    ordered_datasets = [name for _, test in splits for name in test.datasets if name in usable_datasets]
    cumulative_run_counts = np.cumsum([run_counts[name] for name in ordered_datasets])
    dataset_count = max(
        cumulative_run_counts.searchsorted(SUFFICIENT_RUN_COUNT) + 1, SUFFICIENT_DATASET_COUNT
    )
    selected_datasets = set(ordered_datasets[:dataset_count])
    # Average rank is undefined unless candidates recur across datasets.
    has_recurring_candidates = all(training.listed.sum(0).max() > 1 for training, _ in splits)
    baselines = [name for name in BASELINES if has_recurring_candidates or name != "average_rank"]

    folds = []
    for training, test in splits:
        if test_datasets := [name for name in test.datasets if name in selected_datasets]:
            rankers = {METHOD: fit_cached(METHOD, training, seed=seed)}
            rankers |= {name: make_ranker(name).fit(training) for name in baselines}
            folds.append(Fold(rankers, test.select(test_datasets), min(prefix, _get_max_prefix(rankers))))
    return folds


def _get_max_prefix(rankers: Mapping[str, Ranker]) -> int:
    return len(rankers[METHOD].history.fidelities) - 1


def _evaluate_folds(folds: list[Fold], extra_prefixes: list[int]) -> pd.DataFrame:
    tables = []
    for rankers, test_curves, prefix in folds:
        prefixes = {prefix, *(min(extra, _get_max_prefix(rankers)) for extra in extra_prefixes)}
        tables += [evaluate(ranker, test_curves, prefixes) for ranker in rankers.values()]
    return pd.concat(tables, ignore_index=True)


def _build_forecaster(rankers: Mapping[str, Ranker], method: str) -> Forecaster:
    ranker = rankers[method]
    if isinstance(ranker, Forecaster):
        return ranker
    return RuleFollowingForecaster(cast(Forecaster, rankers[METHOD]), ranker)


def _replay_advice(fold: Fold, method: str, keep: int, risk: float) -> pd.DataFrame:
    """Return the rows of `Backtest.outcomes` for one call of `advise` on the fold's test datasets."""
    forecaster = _build_forecaster(fold.rankers, method)
    curves = forecaster.align(fold.test_curves, held_out=True)
    advice = advise(forecaster, curves.truncate(fold.prefix), keep, risk)
    dataset_indices = pd.Categorical(advice["dataset"], curves.datasets).codes
    algorithm_indices = pd.Categorical(advice["algorithm"], curves.algorithms).codes
    final_utilities = curves.final_utilities
    is_best = (
        final_utilities[dataset_indices, algorithm_indices]
        == np.fmax.reduce(final_utilities, 1)[dataset_indices]
    )
    is_discarded, is_started = advice["advice"].isin(DISCARD_ADVICE), advice["fidelity"].notna()
    flags = {
        "open_count": is_started,
        "stopped_count": is_discarded & is_started,
        "kept": is_best & ~is_discarded,
    }
    counts = pd.DataFrame(flags).groupby(dataset_indices).sum()
    # A run without a final score might have been best, so the best of the others is not known to be.
    is_best_unknown = (np.isnan(final_utilities) & _compute_started_mask(curves)).any(1)
    lost_best = np.where(is_best_unknown, np.nan, counts.pop("kept") == 0)
    return counts.assign(lost_best=lost_best).set_axis(list(curves.datasets))
