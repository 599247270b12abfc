"""imfas_zero behind the interface of a forecaster."""

import hashlib
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.forecaster import Forecaster
from imfas_core.forecasting.search import Search, iter_searches
from imfas_core.forecasting.zero.inference import load_pretrained_network, run_network
from imfas_core.forecasting.zero.network import Network
from imfas_core.metadataset import MetaDataset
from imfas_core.ranker import RecurrentRanker
from imfas_core.utils.curves import Array
from imfas_core.utils.torch_state import get_weights


@dataclass(kw_only=True, eq=False)
class ImfasZero(Forecaster, RecurrentRanker):
    """Forecasts each dataset from its own runs alone. It needs no fit, but must know the plan.

    A history gives it only a plan for curves that have none, and a portfolio of candidates.
    """

    name: ClassVar = "imfas_zero"
    learns: ClassVar = False
    reads_meta_features: ClassVar = False

    @property
    def network(self) -> Network:
        """The pretrained network."""
        return load_pretrained_network()

    @property
    def weights_digest(self) -> Array:
        """The SHA-256 digest of the pretrained weights, as 32 unsigned bytes."""
        content = b"".join(array.tobytes() for array in get_weights(self.network).values())
        return np.frombuffer(hashlib.sha256(content).digest(), np.uint8)

    def forecast_search(self, search: Search) -> Forecast:
        """Return the forecast for one search, with a row per run."""
        return run_network(self.network, search)

    def _forecast(self, curves: MetaDataset) -> list[Forecast]:
        return [self.forecast_search(search) for search in iter_searches(curves)]

    def _hidden(self, curves: MetaDataset) -> Array:
        """Return the mean of the runs' hidden states, per dataset and prefix."""
        states_by_prefix = [
            [np.mean(forecast.hidden_states, axis=0) for forecast in self._forecast(curves.truncate(prefix))]
            for prefix in range(len(curves.fidelities))
        ]
        return np.stack(states_by_prefix, axis=1)
