"""What the LSTMs add: imfas_zero against the same network with a perceptron in place of each.

Both are pretrained from nothing on the same short recipe, and scored on the language-model sweeps.

    python benchmarks/zero_ablation.py [--steps 2000] [--sweeps 16] [collection ...]
"""

import argparse

from torch import Tensor, nn

import imfas_core as imfas
from imfas_core.forecasting.zero.network import WIDTH, Network, build_mlp
from imfas_core.forecasting.zero.ranker import ImfasZero
from imfas_study.pretraining.__main__ import get_work_directory
from imfas_study.pretraining.training import Recipe, load_trained_corpora, pretrain
from imfas_study.zero import scoring
from imfas_study.zero.annealing import load_sweep
from imfas_study.zero.architectures import ARCHITECTURES


class Memoryless(nn.Module):
    """Has an LSTM's interface and number of weights, and computes each token's state from it alone."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(build_mlp(WIDTH, 4 * WIDTH, WIDTH), nn.Tanh())

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        """Return the states, as the first item of a tuple."""
        return (self.layers(tokens),)


def build_memoryless_network() -> Network:
    """Return the network with `Memoryless` in place of each LSTM."""
    network = Network()
    for block in network.blocks:
        block.lstm = Memoryless()
    return network


def main() -> None:
    """Print the error ratios of both networks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collections", nargs="*")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--sweeps", type=int, default=16)
    arguments = parser.parse_args()

    recipe, directory = Recipe(step_count=arguments.steps), get_work_directory()
    corpora = load_trained_corpora(recipe.search_count, directory)
    rankers = [imfas.make_ranker("last_value")]
    for name, build_network in {"with_lstm": Network, "without_lstm": build_memoryless_network}.items():
        network = pretrain(
            corpora, recipe, directory / f"{name}_{recipe.step_count}.pt", build_network=build_network
        )
        rankers.append(type(name, (ImfasZero,), {"name": name, "network": network})())
    seeds = range(arguments.sweeps)
    collections = {name: [load_sweep(name, seed) for seed in seeds] for name in ARCHITECTURES}
    collections |= scoring.sample_collections(arguments.collections)
    print(scoring.compute_error_ratios(scoring.score_collections(rankers, collections)).round(3))


if __name__ == "__main__":
    main()
