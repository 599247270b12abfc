"""The kernel regression on the portfolio's past curves, for any pattern of observations."""

import math
from collections import defaultdict

import numpy as np
from cachetools import LRUCache

from imfas_core.forecasting.plus.imputation import impute_missing_scores
from imfas_core.forecasting.plus.kernel_regression import DatasetKernelRegressor, RankEstimate
from imfas_core.forecasting.plus.outliers import compress_outliers
from imfas_core.utils.curves import Array

MAX_SHARD_SIZE = 200  # datasets; the cost of a Gaussian process is cubic in their number
MAX_CACHE_BYTES = 200_000_000  # of recently used regressions, per shard


class _Shard:
    """The past datasets at `dataset_indices`, with outliers compressed and missing scores imputed."""

    def __init__(
        self, dataset_indices: Array, utility: Array, meta_features: Array, hyperparameter_features: Array
    ) -> None:
        self.dataset_indices = dataset_indices
        self._meta_features = meta_features[dataset_indices]
        self._is_measured = ~np.isnan(utility[dataset_indices, :, -1])
        compressed = compress_outliers(utility[dataset_indices])
        self._utility = impute_missing_scores(compressed, hyperparameter_features)
        self._cache: LRUCache[bytes, DatasetKernelRegressor] = LRUCache(
            MAX_CACHE_BYTES, lambda regressor: min(regressor.nbytes, MAX_CACHE_BYTES)
        )

    def fit_regressor(self, algorithm_indices: Array | slice, observed_mask: Array) -> DatasetKernelRegressor:
        """Return the regression for a subset of the portfolio."""
        utility, is_measured = self._utility[:, algorithm_indices], self._is_measured[:, algorithm_indices]
        return DatasetKernelRegressor(utility, self._meta_features, is_measured, observed_mask)

    def get_regressor(self, observed_mask: Array) -> DatasetKernelRegressor:
        """Return the regression for the whole portfolio, from the cache if the pattern is a recent one."""
        key = observed_mask.tobytes()
        if key not in self._cache:
            self._cache[key] = self.fit_regressor(slice(None), observed_mask)
        return self._cache[key]


class PortfolioRegressor:
    """Estimates the final ranks of the portfolio: the algorithms that recur in the history.

    A long history is split into shards, whose estimates are averaged. With fewer than two past datasets
    that finished two runs, no error can be estimated, and all estimates are NaN.

    Args:
        utility: (dataset_count, portfolio_size, fidelity_count) past curves. NaN is missing.
        meta_features: (dataset_count, feature_count).
        hyperparameter_features: (portfolio_size, feature_count).
    """

    def __init__(self, utility: Array, meta_features: Array, hyperparameter_features: Array) -> None:
        self._dataset_count = len(utility)
        usable_indices = np.flatnonzero(np.isfinite(utility[..., -1]).sum(1) >= 2)
        shard_count = math.ceil(len(usable_indices) / MAX_SHARD_SIZE) if len(usable_indices) >= 2 else 0
        self._shards = [
            _Shard(usable_indices[offset::shard_count], utility, meta_features, hyperparameter_features)
            for offset in range(shard_count)
        ]

    @property
    def shard_count(self) -> int:
        """The number of shards, which is 0 if nothing can be estimated."""
        return len(self._shards)

    def predict(self, utility: Array, meta_features: Array) -> RankEstimate:
        """Return the estimate for new datasets.

        Args:
            utility: (query_count, portfolio_size, fidelity_count) on the history's fidelities.
            meta_features: (query_count, feature_count).
        """
        estimates = np.full((2, *utility.shape[:2]), np.nan)
        if not self._shards:
            return RankEstimate(*estimates)
        observed_masks = ~np.isnan(utility)
        queries_by_pattern = defaultdict(list)
        for query_index, observed_mask in enumerate(observed_masks):
            queries_by_pattern[observed_mask.tobytes()].append(query_index)
        compressed = compress_outliers(utility)
        for indices in queries_by_pattern.values():
            regressors = [shard.get_regressor(observed_masks[indices[0]]) for shard in self._shards]
            estimates[:, indices] = np.mean(
                [regressor.predict(compressed[indices], meta_features[indices]) for regressor in regressors],
                0,
            )
        return RankEstimate(*estimates)

    def predict_leave_one_out(self, algorithm_indices: Array, observed_mask: Array) -> RankEstimate:
        """Return the estimate for each past dataset from the others.

        Args:
            algorithm_indices: (subset_size,) indices into the portfolio.
            observed_mask: (subset_size, fidelity_count) mask of the scores that may be read.
        """
        estimates = np.full((2, self._dataset_count, len(algorithm_indices)), np.nan)
        if len(algorithm_indices):
            for shard in self._shards:
                regressor = shard.fit_regressor(algorithm_indices, observed_mask)
                estimates[:, shard.dataset_indices] = regressor.leave_one_out
        return RankEstimate(*estimates)
