"""imfas_zero against BoTorch's LatentKroneckerGP, in error and in time, on the same draws.

uv pip install botorch
python benchmarks/zero_peer.py [--draws 4] [collection ...]
"""

import argparse
import warnings
from time import process_time
from typing import ClassVar

import numpy as np
import torch
from botorch.models.latent_kronecker_gp import LatentKroneckerGP
from gpytorch.mlls import ExactMarginalLogLikelihood

import imfas_core as imfas
from imfas_core.forecasting.zero.scale import UtilityScale
from imfas_core.utils.curves import Array
from imfas_core.utils.features import Scaler
from imfas_study.zero import scoring

OPTIMIZER_STEP_COUNT = 40


class LatentKroneckerRanker(imfas.Ranker):
    """A Gaussian process over hyperparameters and steps, which ranks by its mean at the last step.

    It reads the scores on the scale that imfas_zero uses, which compresses outliers.
    """

    name: ClassVar = "latent_kronecker_gp"
    learns: ClassVar = False

    def _predict(self, curves: imfas.MetaDataset) -> Array:
        features, utility = curves.algorithm_features, curves.utility
        inputs = torch.tensor(Scaler(features)(features, len(curves.algorithms)) / 12**0.5)
        targets = torch.tensor(UtilityScale.fit(utility, np.array([np.inf])).transform(utility)[0])
        model = LatentKroneckerGP(inputs, torch.tensor(curves.shares[:, None]), targets)
        likelihood = ExactMarginalLogLikelihood(model.likelihood, model)
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        with warnings.catch_warnings(action="ignore"), model.use_iterative_methods():
            for _ in range(OPTIMIZER_STEP_COUNT):
                optimizer.zero_grad()
                (-likelihood(model(inputs), model.train_targets)).backward()
                optimizer.step()
            with torch.no_grad():
                return model.eval().posterior(inputs).mean.reshape(targets.shape)[None, :, -1].numpy()


def measure_seconds(ranker: imfas.Ranker, curves: imfas.MetaDataset) -> float:
    """Return the CPU time of one ranking."""
    start = process_time()
    ranker.rank(curves)
    return process_time() - start


def main() -> None:
    """Print the error ratios, and the times on the first draw."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collections", nargs="*", default=["lcdb"])
    parser.add_argument("--draws", type=int, default=4)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rankers = [imfas.make_ranker(method) for method in ("last_value", LatentKroneckerRanker, "imfas_zero")]
    collections = scoring.sample_collections(arguments.collections, arguments.draws)
    print(scoring.compute_error_ratios(scoring.score_collections(rankers, collections)).round(2))

    snapshots = list(scoring.iter_snapshots(collections[arguments.collections[0]][0]))
    for ranker in rankers[1:]:
        seconds = np.median([measure_seconds(ranker, snapshot.curves) for snapshot in snapshots])
        print(f"{ranker.name}: {1000 * seconds:.1f} ms per ranking")


if __name__ == "__main__":
    main()
