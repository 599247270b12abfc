"""The network's inputs: a token per run and step, on scales that do not depend on the metric's units.

Arrays have shape (search_count, run_count, step_count) unless stated otherwise. Pretraining passes many
searches at once, and a forecast passes one.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from imfas_core.forecasting.zero.scale import UtilityScale, compute_quantiles
from imfas_core.utils.curves import Array, fill_forward, find_latest_index
from imfas_core.utils.ranks import compute_standardized_ranks

MAX_STEP_COUNT = 12  # that the LSTM reads of each run
SCORE_DIVISOR = 3  # brings scaled scores to about unit size
FINE_SCALE = 100  # differences of scaled scores are linear up to its inverse, and logarithmic beyond


class Feature(IntEnum):
    """Indices along a token's last axis."""

    # The score at this step, among the runs that have reached it.
    IS_PRESENT = 0
    SCORE = 1
    RANK = 2  # among all started runs, each with its latest score up to this step
    MEAN_RANK = 3  # over the steps since the previous token
    Z_SCORE = 4
    DISTANCE_TO_BEST = 5
    CHANGE = 6  # since the previous token
    RELATIVE_CHANGE = 7  # in units of the runs' spread
    # The learning rate at this step.
    HAS_LEARNING_RATE = 8
    LEARNING_RATE_RANK = 9
    LOG_LEARNING_RATE = 10  # relative to the runs' median
    LEARNING_RATE_DECAY = 11  # relative to the run's peak so far; 0 if the rate is not logged
    # The step.
    FRACTION = 12
    LOG_FRACTION = 13
    LOG_SPREAD = 14
    PRESENT_FRACTION = 15
    # The run's latest step, which for a finished run is its last.
    LATEST_RANK = 16
    LATEST_SCORE = 17
    LATEST_FRACTION = 18
    IS_FINISHED = 19
    # The search.
    LOG_RUN_COUNT = 20
    IS_BEST_SO_FAR = 21
    LOG_UNIT = 22  # of the scale, which is dimensionless if the metric has a bound; otherwise 0


class SearchArrays(NamedTuple):
    """Searches with the same numbers of runs and steps."""

    utility: Array  # NaN is missing, and -inf is diverged
    fractions: Array  # (step_count,), ending at 1
    hyperparameters: Array  # (search_count, run_count, column_count), from `encode_hyperparameters`
    base_learning_rates: Array  # (search_count, run_count), from the hyperparameters; NaN is unknown
    logged_learning_rates: Array  # NaN is not logged
    upper_bound: Array  # (search_count,) of the utility; infinity is unknown
    is_best_so_far: bool


class Inputs(NamedTuple):
    """Tensors whose first two axes are (search_count, run_count)."""

    tokens: Tensor  # (..., token_count, len(Feature)); token 0 precedes the first step
    output_index: Tensor  # the token at which a run's forecast is read
    observed_final: Tensor  # a finished run's exact utility, and infinity for other runs
    hyperparameters: Tensor  # (..., column_count)


def build_inputs(searches: SearchArrays) -> tuple[Inputs, UtilityScale]:
    """Return the network's inputs, and the scale of the quantiles that it returns."""
    utility, fractions = searches.utility, searches.fractions
    scale = UtilityScale.fit(utility, searches.upper_bound)
    scores = _interpolate_missing(scale.transform(utility), fractions)
    latest_index = find_latest_index(~np.isnan(utility))[..., -1:]

    # Steps beyond the furthest unfinished run matter only through the final scores.
    depth = latest_index.max(where=latest_index < len(fractions) - 1, initial=0) + 1
    token_steps = select_indices(depth, MAX_STEP_COUNT)
    latest_token = token_steps.searchsorted(latest_index.clip(max=depth - 1))
    # A run's latest score is always read, in place of the next of `token_steps`.
    is_latest = (np.arange(len(token_steps)) == latest_token) & (latest_index >= 0)
    step_indices = np.where(is_latest, latest_index.clip(max=depth - 1), token_steps)

    ranks = compute_standardized_ranks(fill_forward(scores), axis=1)
    step_features = _build_score_features(scores[..., :depth], ranks[..., :depth], step_indices)
    step_features |= _build_learning_rate_features(searches, step_indices)
    step_features[Feature.FRACTION] = fractions[step_indices]
    step_features[Feature.LOG_FRACTION] = np.log(fractions[step_indices].clip(1e-3)) / 3

    is_finished = np.isfinite(utility[..., -1:])
    run_features = {
        Feature.LATEST_RANK: _select_steps(ranks, latest_index),
        Feature.LATEST_SCORE: _select_steps(scores, latest_index) / SCORE_DIVISOR,
        Feature.LATEST_FRACTION: np.append(fractions, 0)[latest_index] ** 0.5,
        Feature.IS_FINISHED: is_finished,
        Feature.LOG_RUN_COUNT: np.log(min(utility.shape[1], 64)) / 2 - 1,
        Feature.IS_BEST_SO_FAR: searches.is_best_so_far,
        Feature.LOG_UNIT: np.where(np.isfinite(scale.pole), 1 + np.log(scale.unit.clip(0.01, 10)) / 6, 0),
    }
    tokens = np.zeros((len(Feature), *utility.shape[:2], 1 + len(token_steps)), np.float32)
    for feature, values in step_features.items():
        tokens[feature, ..., 1:] = values
    for feature, values in run_features.items():
        tokens[feature] = values
    tokens[np.isnan(tokens)] = 0

    inputs = Inputs(
        tokens=torch.from_numpy(tokens).permute(1, 2, 3, 0).contiguous(),
        output_index=torch.from_numpy(np.where(latest_index >= 0, latest_token + 1, 0)[..., 0]),
        observed_final=torch.from_numpy(np.where(is_finished[..., 0], utility[..., -1], np.inf)),
        hyperparameters=torch.from_numpy(searches.hyperparameters.astype(np.float32)),
    )
    return inputs, scale


def _build_score_features(scores: Array, ranks: Array, step_indices: Array) -> dict[Feature, Array]:
    """Return the features that compare each run's score with the others' at the same step."""
    present_count = (~np.isnan(scores)).sum(1, keepdims=True)
    low, median, high, best = compute_quantiles(scores, 0.25, 0.5, 0.75, 1)
    # The last term keeps the spread of very few runs from being near 0.
    spread = (high - low) / 2 + (best - median) / 4 + 1e-4 + 0.1 / present_count.clip(1) ** 2
    step_statistics = np.stack([median, best, spread, present_count])[:, :, 0]
    median, best, spread, present_count = step_statistics[
        :, np.arange(len(scores))[:, None, None], step_indices
    ]

    token_scores = _select_steps(scores, step_indices)
    change = np.diff(token_scores, prepend=np.nan)
    rank_sums = _select_steps(np.nancumsum(ranks, 2), step_indices)
    return {
        Feature.IS_PRESENT: ~np.isnan(token_scores),
        Feature.SCORE: token_scores / SCORE_DIVISOR,
        Feature.RANK: _select_steps(ranks, step_indices),
        Feature.MEAN_RANK: np.diff(rank_sums, prepend=0) / np.diff(step_indices, prepend=-1),
        Feature.Z_SCORE: np.arcsinh((token_scores - median) / spread) / 2,
        Feature.DISTANCE_TO_BEST: np.arcsinh(FINE_SCALE * (best - token_scores)) / 4,
        Feature.CHANGE: np.arcsinh(FINE_SCALE * change) / 4,
        Feature.RELATIVE_CHANGE: np.arcsinh(change / spread) / 2,
        Feature.LOG_SPREAD: np.log(spread) / 3,
        Feature.PRESENT_FRACTION: present_count / scores.shape[1],
    }


def _build_learning_rate_features(searches: SearchArrays, step_indices: Array) -> dict[Feature, Array]:
    """Return the features of the logged learning rate or, where none is logged, of the hyperparameter."""
    logged = fill_forward(searches.logged_learning_rates[..., : step_indices.max() + 1])
    peak = np.fmax.accumulate(logged, axis=2)
    decay = logged / np.where(peak > 0, peak, np.nan)
    # The lower limit keeps the logarithm finite where a schedule has reached 0.
    rates = np.where(peak > 0, peak * decay.clip(1e-3), searches.base_learning_rates[..., None])
    log_rates = np.log(rates)
    [median] = compute_quantiles(log_rates, 0.5)
    features = {
        Feature.HAS_LEARNING_RATE: ~np.isnan(rates),
        Feature.LEARNING_RATE_RANK: compute_standardized_ranks(log_rates, axis=1),
        Feature.LOG_LEARNING_RATE: np.arcsinh(log_rates - median) / 1.5,
        Feature.LEARNING_RATE_DECAY: 2.5 - 2 * np.sqrt(decay),
    }
    return {feature: _select_steps(values, step_indices) for feature, values in features.items()}


def _select_steps(values: Array, step_indices: Array) -> Array:
    """Return `np.take_along_axis(values, step_indices, 2)`, with less overhead."""
    search_count, run_count, _ = values.shape
    return values[np.arange(search_count)[:, None, None], np.arange(run_count)[:, None], step_indices]


def _interpolate_missing(scores: Array, fractions: Array) -> Array:
    """Interpolate between a run's scores, so that runs that log at different steps can be compared."""
    is_observed = ~np.isnan(scores)
    if not (is_observed[..., 1:] & ~is_observed[..., :-1]).any():
        return scores
    previous_index = find_latest_index(is_observed)
    next_index = len(fractions) - 1 - find_latest_index(is_observed[..., ::-1])[..., ::-1].clip(0)
    start, stop = (np.take_along_axis(scores, index.clip(0), 2) for index in (previous_index, next_index))
    interval = (fractions[next_index] - fractions[previous_index]).clip(1e-12)
    weight = (fractions - fractions[previous_index]) / interval
    return np.where(is_observed, scores, start + weight * (stop - start))


def select_indices(count: int, max_count: int) -> Array:
    """Return at most `max_count` of `range(count)`, with the first and the last, and denser at the start."""
    selected_count = min(count, max_count)
    offsets = np.linspace(0, 1, selected_count) ** 1.5 * (count - selected_count)
    return (np.arange(selected_count) + offsets).astype(int)
