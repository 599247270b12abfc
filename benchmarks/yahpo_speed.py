"""Building a YAHPO meta-dataset, against one yahpo-gym call per point. CPU time, on one thread."""

import sys
from time import process_time

import numpy as np

from imfas_core import load_benchmark
from imfas_core.sources import yahpo


def measure(scenario: str = "rbv2_xgboost", call_count: int = 2000) -> dict[str, float]:
    """Time `load_benchmark` and the baseline, without their imports.

    Args:
        scenario: An rbv2 scenario.
        call_count: The number of random points that the baseline is timed on. Its time is scaled to all.

    Returns:
        `points`, `seconds`, `baseline_seconds` and `speedup`.
    """
    surrogate = yahpo.open_scenario(scenario)
    start = process_time()
    curves = load_benchmark(scenario)
    seconds = process_time() - start

    design = yahpo.sample_configurations(surrogate)
    point_indices = np.random.default_rng(0).integers(curves.scores.shape, size=(call_count, 3))
    points = [
        design[algorithm_index]
        | yahpo.RBV2.constants
        | {"task_id": curves.datasets[dataset_index], "trainsize": curves.fidelities[fidelity_index]}
        for dataset_index, algorithm_index, fidelity_index in point_indices
    ]
    surrogate.set_session(multithread=False)
    start = process_time()
    for point in points:
        surrogate.objective_function(point)
    baseline_seconds = (process_time() - start) / call_count * curves.scores.size
    return {
        "points": curves.scores.size,
        "seconds": seconds,
        "baseline_seconds": baseline_seconds,
        "speedup": baseline_seconds / seconds,
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or ["rbv2_xgboost"]:
        print(name, {key: round(value, 2) for key, value in measure(name).items()})
