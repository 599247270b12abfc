"""imfas_zero on really trained language-model sweeps, with the learning rate logged, only named, or hidden.

python benchmarks/zero_annealing.py [--sweeps 16]
"""

import argparse

import pandas as pd

from imfas_core import MetaDataset
from imfas_study.own_curves.sequential import Policy, replay_searches
from imfas_study.zero import scoring
from imfas_study.zero.annealing import load_sweep, vary_learning_rate_visibility
from imfas_study.zero.architectures import ARCHITECTURES


def measure_sweeps(sweeps: list[MetaDataset]) -> dict[str, float]:
    """Return the error ratios, the cold coverage, and what following `advise` loses and trains."""
    rows = scoring.compare_methods({"sweeps": sweeps}, workers=1)
    low, high = scoring.compute_ratio_interval(rows, "cold")
    return {
        **scoring.compute_error_ratios(rows).loc["all", "imfas_zero"],
        "cold low": low,
        "cold high": high,
        **scoring.compute_coverage(rows).loc["all"].xs("cold", level="start"),
        **replay_searches(sweeps, Policy())[["lost", "trained"]].mean(),
    }


def main() -> None:
    """Print a row per architecture and visibility of the learning rate."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=16, help="per architecture")
    seeds = range(parser.parse_args().sweeps)
    results = {}
    for name in ARCHITECTURES:
        collections = vary_learning_rate_visibility([load_sweep(name, seed) for seed in seeds])
        results |= {(name, visibility): measure_sweeps(sweeps) for visibility, sweeps in collections.items()}
    print(pd.DataFrame(results).T.round(2).to_string())


if __name__ == "__main__":
    main()
