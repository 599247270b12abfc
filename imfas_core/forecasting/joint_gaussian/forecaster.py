"""The joint Gaussian behind the interface of a forecaster."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.forecaster import Forecaster
from imfas_core.forecasting.joint_gaussian.posterior import Posterior
from imfas_core.forecasting.joint_gaussian.prior import Prior, build_prior
from imfas_core.forecasting.zero.ranker import ImfasZero
from imfas_core.metadataset import MetaDataset
from imfas_core.utils.curves import fill_forward


@dataclass(kw_only=True, eq=False)
class JointGaussian(Forecaster):
    """Forecasts candidates that the history has run, from the covariance of their past curves.

    A score of one candidate moves the forecast of all that behaved like it, even before they start. The
    Gaussian gives the order of the runs, and `base_forecaster` gives the range of their final scores. Where
    the history has run fewer than half of a dataset's candidates, the forecast is `base_forecaster`'s.
    """

    name: ClassVar = "joint_gaussian"
    reads_meta_features: ClassVar = True

    @classmethod
    def from_forecaster(cls, forecaster: Forecaster) -> Self:
        """Return an instance with the history of the fitted `forecaster`, which becomes its base."""
        instance = cls(seed=forecaster.seed).fit(forecaster.history)
        instance.base_forecaster = forecaster
        return instance

    @cached_property
    def base_forecaster(self) -> Forecaster:
        """The forecaster of the final scores: `imfas_zero`, unless `from_forecaster` sets another."""
        return ImfasZero()

    def forecast_with_prior(self, curves: MetaDataset, prior: Prior | None) -> Forecast:
        """Return the forecast for one dataset's algorithms, given their `build_prior`."""
        forecast = forecast_candidates(self.base_forecaster, curves)
        if prior is None:
            return forecast
        return Posterior(prior, curves.run_utility).replace_latent_scores(forecast)

    def _check_history(self, history: MetaDataset, name: str) -> None:
        """Accept any history, since `base_forecaster` covers the datasets that have no prior."""

    def _forecast(self, curves: MetaDataset) -> list[Forecast]:
        searches = (curves.own(dataset) for dataset in curves.datasets)
        return [self.forecast_with_prior(search, build_prior(self.history, search)) for search in searches]


def forecast_candidates(forecaster: Forecaster, curves: MetaDataset) -> Forecast:
    """Return the forecast for exactly the algorithms of one dataset, in their order.

    `Forecaster.forecasts` also lists the history's portfolio, and follows the order of the history.
    """
    aligned = forecaster.align(curves)
    [outcome] = forecaster.forecast_outcomes(aligned)
    forecast = outcome.forecast
    rows = pd.Index(aligned.algorithms)[aligned.listed[0]].get_indexer(pd.Index(curves.algorithms))
    is_diverged = np.isneginf(fill_forward(curves.run_utility)[:, -1])
    return replace(
        forecast.select(rows), observed_final=np.where(is_diverged, -np.inf, curves.run_utility[:, -1])
    )
