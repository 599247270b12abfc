"""imfas_plus behind the interface of a forecaster."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.forecaster import Forecaster
from imfas_core.forecasting.plus.blend import Blend
from imfas_core.forecasting.plus.blend_inputs import BlendInputs
from imfas_core.forecasting.plus.blend_training import fit_blend
from imfas_core.forecasting.plus.outliers import compute_outlier_threshold
from imfas_core.forecasting.plus.portfolio import PortfolioRegressor
from imfas_core.forecasting.plus.repeats import RepeatFinder
from imfas_core.forecasting.plus.replay import Replay, ReplaySampler
from imfas_core.forecasting.search import iter_searches
from imfas_core.forecasting.zero.ranker import ImfasZero
from imfas_core.metadataset import MetaDataset
from imfas_core.ranker import RecurrentRanker
from imfas_core.utils.archive import Tree
from imfas_core.utils.curves import Array, fill_forward, find_latest_index
from imfas_core.utils.errors import validate_minimum
from imfas_core.utils.features import Scaler

# Increment this when the meaning of the learned arrays changes. Older files are then fitted again on loading.
MODEL_VERSION = 3
# A score counts as diverged if it has this `OutlierThreshold.compute_excess`, and no past score is as low.
DIVERGED_EXCESS = 1000


@dataclass(kw_only=True, eq=False)
class ImfasPlus(Forecaster, RecurrentRanker):
    """Corrects the forecast of imfas_zero as far as a history of past datasets supports.

    It accepts any history. One that is short, pruned or unrelated changes little.

    Attributes:
        steps: The maximum number of replays in a fit: past datasets, cut back to an earlier stage.
    """

    steps: int = 100

    name: ClassVar = "imfas_plus"

    def __post_init__(self) -> None:
        validate_minimum(0, steps=self.steps)

    @cached_property
    def zero(self) -> ImfasZero:
        """The forecaster that supplies the prior."""
        return ImfasZero()

    def _check_history(self, history: MetaDataset, name: str) -> None:
        """Accept any history."""

    def _fit(self) -> dict[str, Array]:
        return self._fit_blend(self._sample_replays()).to_arrays() | {"zero": self._prior_version}

    def _fit_blend(self, replays: list[Replay]) -> Blend:
        return fit_blend(replays, self.seed)

    def _sample_replays(self) -> list[Replay]:
        sampler = ReplaySampler(
            self.history,
            self.portfolio,
            self.portfolio_regressor,
            self._past_hyperparameter_features,
            self.zero.forecast_search,
        )
        return list(sampler.sample(self.steps, self.seed))

    def restore(self, tree: Tree) -> Self:
        """Set the state from `tree`, and fit again if it was learned for other weights or another version."""
        super().restore(tree)
        if not np.array_equal(self.learned.get("zero", ()), self._prior_version):
            self.learned = self._fit()
        return self

    def _forecast(self, curves: MetaDataset) -> list[Forecast]:
        curves = self._mark_diverged_runs(self._fill_hyperparameters(curves))
        hyperparameter_features = self._hyperparameter_scaler(
            curves.algorithm_features, len(curves.algorithms)
        )
        past_fidelities = self._aligner.scale_fidelities(curves)
        kernel_estimates = self._estimate_portfolio_ranks(curves, past_fidelities)
        forecasts = []
        for dataset_index, search in enumerate(iter_searches(curves)):
            indices = np.flatnonzero(curves.listed[dataset_index])
            labels = [curves.algorithms[index] for index in indices]
            repeats = self._repeat_finder.find_repeats(search, labels, past_fidelities / past_fidelities[-1])
            if repeats is not None:
                search = repeats.complete_search(search)
            prior = self.zero.forecast_search(search)
            kernel_rank, kernel_error = kernel_estimates[:, dataset_index, indices]
            inputs = BlendInputs(search, hyperparameter_features[indices], prior, kernel_rank, kernel_error)
            forecast = self._blend.forecast(inputs)
            forecasts.append(forecast if repeats is None else repeats.restore_uncertainty(forecast))
        return forecasts

    def _hidden(self, curves: MetaDataset) -> Array:
        return self.zero.hidden_states(self._fill_hyperparameters(curves))

    def _estimate_portfolio_ranks(self, curves: MetaDataset, past_fidelities: Array) -> Array:
        """Return the (2, dataset_count, algorithm_count) kernel rank and error, NaN outside the portfolio."""
        estimates = np.full((2, *curves.listed.shape), np.nan)
        if self.portfolio_regressor.shard_count:
            past_indices = self._aligner.find_algorithm_indices(curves)
            portfolio_mask = (past_indices >= 0) & self.portfolio[past_indices]
            # Alignment lists the portfolio on every dataset, in the history's order.
            run_utility = curves.regrid(past_fidelities).run_utility[
                portfolio_mask[curves.listed.nonzero()[1]]
            ]
            utility = run_utility.reshape(len(curves.datasets), -1, len(past_fidelities))
            meta_features = self._scale_meta_features(curves)
            estimates[..., portfolio_mask] = self.portfolio_regressor.predict(utility, meta_features)
        return estimates

    def _fill_hyperparameters(self, curves: MetaDataset) -> MetaDataset:
        """Give each algorithm that has no hyperparameters those that it had in the history.

        A table gains no column, so one that the caller has removed stays hidden.
        """
        past_table, table = self.history.algorithm_features, curves.algorithm_features
        if past_table is None:
            return curves
        if table is None:
            learning_rate_feature = self.history.learning_rate_feature
            return replace(curves, algorithm_features=past_table, learning_rate_feature=learning_rate_feature)
        is_empty = table.isna().to_numpy().all(1)
        if not is_empty.any():
            return curves
        past_rows = past_table.reindex(table.index[is_empty])
        return replace(curves, algorithm_features=table.combine_first(past_rows)[table.columns])

    def _mark_diverged_runs(self, curves: MetaDataset) -> MetaDataset:
        """Set a run's latest score to infinity if it lies extremely far below the others at that fidelity."""
        utility = curves.run_utility
        latest_cells = np.arange(len(utility)), find_latest_index(~np.isnan(utility))[:, -1]
        is_below_history = utility[latest_cells] < self._lowest_past_utility
        if not is_below_history.any():
            return curves
        searches = curves.by_dataset(fill_forward(utility))
        excess = np.vstack([compute_outlier_threshold(search).compute_excess(search) for search in searches])
        is_diverged = is_below_history & (excess[latest_cells] > DIVERGED_EXCESS)
        if not is_diverged.any():
            return curves
        scores = curves.run_scores.copy()
        scores[latest_cells] = np.where(is_diverged, np.inf, scores[latest_cells])
        return replace(curves, scores=scores)

    @cached_property
    def portfolio_regressor(self) -> PortfolioRegressor:
        """The kernel regression on the history's recurring algorithms."""
        history = self.history
        utility = np.empty((len(history.datasets), 0, len(history.fidelities)))
        if self.portfolio.any():
            utility = history.select(algorithms=np.array(history.algorithms)[self.portfolio]).utility
        hyperparameter_features = self._past_hyperparameter_features[self.portfolio]
        return PortfolioRegressor(utility, self._scale_meta_features(history), hyperparameter_features)

    @cached_property
    def _blend(self) -> Blend:
        return Blend.from_arrays(self.learned)

    @cached_property
    def _repeat_finder(self) -> RepeatFinder:
        return RepeatFinder(self.history)

    @property
    def _prior_version(self) -> Array:
        """Identifies what the learned arrays are valid for."""
        return np.append(self.zero.weights_digest, np.uint8(MODEL_VERSION))

    @cached_property
    def _lowest_past_utility(self) -> float:
        """The lowest utility in the history that is not an outlier."""
        searches = self.history.by_dataset(self.history.run_utility)
        lowest_threshold = min(
            compute_outlier_threshold(search).threshold.min() for search in searches if len(search)
        )
        return max(lowest_threshold, np.fmin.reduce(self.history.run_utility, None, initial=np.inf))

    @cached_property
    def _hyperparameter_scaler(self) -> Scaler:
        return Scaler(self.history.algorithm_features)

    @cached_property
    def _past_hyperparameter_features(self) -> Array:
        return self._hyperparameter_scaler(self.history.algorithm_features, len(self.history.algorithms))
