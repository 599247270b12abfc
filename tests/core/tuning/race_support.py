"""A forecaster and a task for the tests of the race, whose results do not depend on pretrained weights."""

from dataclasses import dataclass

import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from imfas_core import Race
from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.forecaster import Forecaster
from imfas_core.utils.curves import fill_forward, find_latest_index

EPOCH_COUNT = 16
SPACE = {
    "rate": FloatDistribution(1e-4, 1, log=True),
    "depth": IntDistribution(1, 8),
    "activation": CategoricalDistribution(["relu", "tanh"]),
}


@dataclass(kw_only=True, eq=False)
class LatestScoreForecaster(Forecaster):
    """A normal distribution around the latest score, which narrows as a run trains."""

    learns = False

    def _forecast(self, curves):
        utility = curves.run_utility
        latest_utility = fill_forward(utility)[:, -1]
        progress = np.append(curves.shares, 0)[find_latest_index(~np.isnan(utility))[:, -1]]
        has_score = np.isfinite(latest_utility)
        default_mean = np.median(latest_utility[has_score]) if has_score.any() else 0
        forecast = Forecast.from_normal(
            mean=np.where(has_score, latest_utility, default_mean),
            std=0.3 * (1.01 - progress),
            observed_final=np.where(np.isneginf(latest_utility), -np.inf, utility[:, -1]),
        )
        return [forecast]


def compute_loss(params, epoch):
    """The minimum after `EPOCH_COUNT` epochs is 0, at rate=0.01, depth=3 and activation="tanh"."""
    distance = (np.log10(params["rate"]) + 2) ** 2 + (params["depth"] - 3) ** 2 / 8
    return distance + (params["activation"] == "relu") + 0.1 * (1 / epoch - 1 / EPOCH_COUNT)


def create_space_race(budget=4, **options):
    options = {"space": SPACE, "planned": EPOCH_COUNT, "direction": "minimize"} | options
    return Race(LatestScoreForecaster(), budget, **options)


def run_to_end(race, compute_score=compute_loss):
    while job := race.ask():
        race.tell(job, compute_score(job.params, job.fidelity))
    return race
