"""One search from an array of scores."""

import numpy as np
import pandas as pd

from imfas_core import MetaDataset


def make_search(scores, metric="score", direction="maximize", hyperparameters=None, **members):
    run_count, step_count = np.shape(scores)
    labels = tuple(f"run {index:04}" for index in range(run_count))
    return MetaDataset(
        scores=np.array(scores, float)[None],
        datasets=("search",),
        algorithms=labels,
        fidelities=np.arange(1.0, step_count + 1),
        metric=metric,
        direction=direction,
        listed=np.ones((1, run_count), bool),
        algorithm_features=None if hyperparameters is None else pd.DataFrame(hyperparameters, labels),
        **({"planned": step_count} | members),
    )
