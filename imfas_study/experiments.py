"""Running a custom measurement on every split, in parallel and cached, as `sweep` runs methods."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from imfas_core.metadataset import MetaDataset
from imfas_core.sweep import Experiment, iter_splits, run_experiments


def run_on_splits(
    function: Callable[..., pd.DataFrame],
    benchmarks: Mapping[str, MetaDataset],
    *arguments: Any,
    folds: int | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> pd.DataFrame:
    """Call `function(train, test, *arguments)` on each split of each benchmark.

    Args:
        function: Returns a table. It must depend only on its arguments.
        benchmarks: Finished curves, by name.
        *arguments: Further arguments of `function`.
        folds: The number of cross-validation folds. None uses one 80/20 split.
        seed: The seed of the splits.
        workers: The number of processes. None uses all cores.

    Returns:
        All rows, with the further columns `benchmark`, `seed` and, given `folds`, `fold`.
    """
    experiments = [
        Experiment(labels, function, (train, test, *arguments))
        for labels, train, test in iter_splits(benchmarks, [seed], folds)
    ]
    return run_experiments(experiments, workers=workers)
