"""Running the network on one search."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.learning_rate import compute_base_learning_rates
from imfas_core.forecasting.search import Search
from imfas_core.forecasting.zero.hyperparameters import encode_hyperparameters
from imfas_core.forecasting.zero.inputs import SearchArrays, build_inputs, select_indices
from imfas_core.forecasting.zero.network import MAX_CONTEXT_RUNS, Network
from imfas_core.utils.curves import Array, fill_forward, find_latest_index
from imfas_core.utils.torch_state import build_seeded, load_weights, use_single_thread

WEIGHTS_PATH = Path(__file__).with_name("weights.npz")


@cache
def load_pretrained_network() -> Network:
    """Return the network with the weights that ship with the package."""
    with np.load(WEIGHTS_PATH) as weights:
        return load_weights(build_seeded(0, Network), dict(weights))


@torch.inference_mode()
@use_single_thread()
def run_network(network: Network, search: Search) -> Forecast:
    """Return the forecast of `network` for `search`, with a row per run."""
    utility = search.utility
    latest_index = find_latest_index(~np.isnan(utility))[:, -1]
    latest_utility = utility[np.arange(len(utility)), latest_index]

    order = _order_context_first(latest_index, latest_utility, utility.shape[1])
    inputs, scale = build_inputs(_to_arrays(search, order))
    *run_outputs, correlation = network(inputs)
    inverse_order = order.argsort()
    *distribution, hidden_states = (output[0].double().numpy()[inverse_order] for output in run_outputs)

    group_indices = _group_tied_runs(utility, latest_index)
    if group_indices.max() + 1 < len(utility):
        distribution = [_average_groups(values, group_indices) for values in distribution]
    weights, means, stds, quantiles = distribution
    return Forecast(
        component_weights=weights,
        component_means=means,
        component_stds=stds,
        quantiles=scale.invert(quantiles[None])[0] if np.isfinite(utility).any() else quantiles * np.nan,
        correlation=float(correlation),
        observed_final=np.where(np.isneginf(latest_utility), -np.inf, utility[:, -1]),
        hidden_states=hidden_states,
    )


def _to_arrays(search: Search, order: Array) -> SearchArrays:
    """Return a batch of one search, with its runs in `order`, and without steps at which none has a score."""
    is_missing = np.isnan(search.utility)
    step_mask = np.append(~is_missing[:, :-1].all(0), True)
    table = (
        pd.DataFrame(index=range(len(order))) if search.hyperparameters is None else search.hyperparameters
    )
    logged_rates = np.full(is_missing.shape, np.nan)
    if search.learning_rates is not None:
        is_valid = np.isfinite(search.learning_rates) & (search.learning_rates >= 0)
        # A rate that was logged after a run's latest score is not read.
        logged_rates = np.where(
            is_missing, np.nan, fill_forward(np.where(is_valid, search.learning_rates, np.nan))
        )
    return SearchArrays(
        utility=search.utility[None, order][..., step_mask],
        fractions=search.fractions[step_mask],
        hyperparameters=encode_hyperparameters(table)[None, order],
        base_learning_rates=compute_base_learning_rates(table, search.learning_rate_feature)[None, order],
        logged_learning_rates=logged_rates[None, order][..., step_mask],
        upper_bound=np.array([search.upper_bound], float),
        is_best_so_far=search.target == "best",
    )


def _order_context_first(latest_index: Array, latest_utility: Array, step_count: int) -> Array:
    """Return an order of the runs that starts with a sample of the finished and of the unfinished ones.

    Both samples span the scores, and are denser among the best.
    """
    order = np.lexsort((-latest_utility, -latest_index))
    finished, unfinished = np.split(order, [(latest_index == step_count - 1).sum()])
    finished = finished[select_indices(len(finished), MAX_CONTEXT_RUNS // 2)]
    unfinished = unfinished[select_indices(len(unfinished), MAX_CONTEXT_RUNS - len(finished))]
    context = np.concatenate([finished, unfinished])
    return np.concatenate([context, order[~np.isin(order, context)]])


def _group_tied_runs(utility: Array, latest_index: Array) -> Array:
    """Return a group index per run. Unfinished runs with the same last two scores share one.

    Such runs are copies, or have stopped learning at the same level, and end in a tie.
    """
    run_indices = np.arange(len(utility))
    is_unfinished = (latest_index >= 0) & np.isnan(utility[:, -1])
    last_scores = utility[run_indices[:, None], (latest_index[:, None] - [0, 1]).clip(0)]
    # Adding 0.0 turns -0.0 into 0.0, so that equal keys have equal bytes.
    keys = np.column_stack([np.where(is_unfinished, latest_index, -1 - run_indices), last_scores]) + 0.0
    group_by_key: dict[bytes, int] = {}
    return np.array([group_by_key.setdefault(key.tobytes(), len(group_by_key)) for key in keys])


def _average_groups(values: Array, group_indices: Array) -> Array:
    """Replace each row of `values` by the mean of its group."""
    sums = np.zeros((group_indices.max() + 1, values.shape[1]))
    np.add.at(sums, group_indices, values)
    return (sums / np.bincount(group_indices)[:, None])[group_indices]
