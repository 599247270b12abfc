"""imfas_plus with one component removed."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from imfas_core.evaluation import evaluate
from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.plus.blend import Blend
from imfas_core.forecasting.plus.blend_training import fit_blend
from imfas_core.forecasting.plus.portfolio import PortfolioRegressor
from imfas_core.forecasting.plus.ranker import ImfasPlus
from imfas_core.forecasting.plus.replay import Replay
from imfas_core.forecasting.search import Search
from imfas_core.forecasting.zero.ranker import ImfasZero
from imfas_core.metadataset import MetaDataset
from imfas_core.methods import make_ranker
from imfas_core.utils.cache import fit_cached
from imfas_core.utils.curves import fill_forward, find_latest_index
from imfas_core.utils.ranks import compute_standardized_ranks
from imfas_study.fractions import get_prefixes

MIN_LATENT_STD = 0.1
COMPONENT_STD_FACTORS = (0.3, 0.7)  # of an equally weighted mixture


class LatestRankPrior(ImfasZero):
    """A substitute for imfas_zero: the rank of the latest score, more certain as the run progresses."""

    def forecast_search(self, search: Search) -> Forecast:
        """Return the forecast for one search. Final scores are forecast as the latest ones."""
        utility = search.utility
        latest_scores = fill_forward(utility)[:, -1]
        latest_ranks = np.nan_to_num(compute_standardized_ranks(latest_scores))
        reached_counts = find_latest_index(~np.isnan(utility))[:, -1] + 1
        stds = np.outer(MIN_LATENT_STD + 1 - reached_counts / utility.shape[1], COMPONENT_STD_FACTORS)
        return Forecast(
            component_weights=np.full(stds.shape, 1 / stds.shape[1]),
            component_means=latest_ranks[:, None] * np.ones(stds.shape),
            component_stds=stds,
            quantiles=np.nan_to_num(latest_scores, neginf=0)[:, None] * np.ones(3),
            correlation=0,
            observed_final=np.where(np.isneginf(latest_scores), -np.inf, utility[:, -1]),
        )


class _WithoutKernelRegression(ImfasPlus):
    @cached_property
    def portfolio_regressor(self) -> PortfolioRegressor:
        return PortfolioRegressor(np.empty((len(self.history.datasets), 0, 1)), np.empty(0), np.empty(0))


class _WithoutTrees(ImfasPlus):
    def _fit_blend(self, replays: list[Replay]) -> Blend:
        return fit_blend(replays, self.seed, use_trees=False)


class _WithoutZero(ImfasPlus):
    @cached_property
    def zero(self) -> ImfasZero:
        return LatestRankPrior()


def evaluate_ablations(
    train: MetaDataset, test: MetaDataset, fractions: Sequence[str], seed: int, options: dict[str, Any]
) -> pd.DataFrame:
    """Return the rows of `evaluate` for imfas_plus and its ablations, which the column `method` names.

    Args:
        train: The history.
        test: The held-out datasets.
        fractions: The fractions of the fidelities to evaluate at.
        seed: The seed of each fit.
        options: Further options of imfas_plus.
    """
    rankers = {
        "imfas_plus": fit_cached("imfas_plus", train, seed=seed, **options),
        "without the whole history": make_ranker("imfas_zero").fit(train),
        "without the kernel regression": _WithoutKernelRegression(seed=seed, **options).fit(train),
        "without the trees": _WithoutTrees(seed=seed, **options).fit(train),
        "without imfas_zero": _WithoutZero(seed=seed, **options).fit(train),
    }
    prefixes = get_prefixes(test, fractions)
    return pd.concat(evaluate(ranker, test, prefixes).assign(method=name) for name, ranker in rankers.items())
