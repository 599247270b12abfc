"""Other ways to rank one search with no history: a smoothed last value, and a power law per run."""

from typing import ClassVar

import numpy as np
import pandas as pd

from imfas_core import MetaDataset, Ranker
from imfas_core.utils.curves import Array, compute_nanmean

EXPONENTS = np.geomspace(0.1, 3, 12)


class SmoothedLastValue(Ranker):
    """An exponential moving average of the scores, in which each has half the weight of the next."""

    name: ClassVar = "smoothed_last_value"
    learns: ClassVar = False

    def _predict(self, curves: MetaDataset) -> Array:
        averages = pd.DataFrame(curves.run_utility.T).ewm(halflife=1).mean()
        return curves.to_dense(averages.to_numpy()[-1])


class PowerLaw(Ranker):
    """Fits a + b·t^(−c) to each run by least squares, and evaluates it at the end of the plan, t = 1.

    Fewer than three scores do not determine c, which is then 1.
    """

    name: ClassVar = "power_law"
    learns: ClassVar = False

    def _predict(self, curves: MetaDataset) -> Array:
        utility = np.where(np.isfinite(curves.run_utility), curves.run_utility, np.nan)
        exponents = np.where(np.isfinite(utility).sum(1) < 3, 1, EXPONENTS[:, None])
        # The regressor t^(−c) has shape (exponent_count, run_count, step_count).
        powers = np.where(np.isnan(utility), np.nan, curves.shares.clip(1e-6) ** -exponents[..., None])
        mean_power, mean_utility = compute_nanmean(powers, -1), compute_nanmean(utility, -1)
        centered_powers, centered_utility = powers - mean_power[..., None], utility - mean_utility[:, None]
        variance = compute_nanmean(centered_powers**2, -1).clip(1e-300)
        slopes = compute_nanmean(centered_powers * centered_utility, -1) / variance
        errors = compute_nanmean((centered_utility - slopes[..., None] * centered_powers) ** 2, -1, empty=0)
        predictions = mean_utility + slopes * (1 - mean_power)
        return curves.to_dense(predictions[errors.argmin(0), np.arange(len(utility))])
