"""`make pretrain`: rebuild the weights of imfas_zero from nothing. Run it again to resume."""

import argparse
import hashlib
import os
from dataclasses import astuple
from pathlib import Path

import numpy as np

from imfas_core.files import data_home, write_atomically
from imfas_core.forecasting.zero.inference import WEIGHTS_PATH
from imfas_core.utils.torch_state import get_weights
from imfas_study.pretraining.training import Recipe, load_trained_corpora, pretrain


def get_work_directory() -> Path:
    """Return the directory of trained searches and checkpoints. It changes with the code that writes them."""
    source_paths = sorted([*Path(__file__).parent.glob("*.py"), *WEIGHTS_PATH.parent.glob("*.py")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in source_paths)).hexdigest()
    return data_home() / "pretraining" / digest[:16]


def main(argv: list[str] | None = None) -> None:
    """Parse `argv`, pretrain, and write the weights."""
    parser = argparse.ArgumentParser(prog="python -m imfas_study.pretraining", description=__doc__)
    parser.add_argument("--steps", type=int, default=Recipe.step_count)
    parser.add_argument("--batch-size", type=int, default=Recipe.batch_size, help="runs per step")
    parser.add_argument("--searches", type=int, default=Recipe.search_count, help="that are really trained")
    parser.add_argument("--seed", type=int, default=Recipe.seed)
    parser.add_argument("--output", type=Path, default=WEIGHTS_PATH, help="default: the package's weights")
    arguments = parser.parse_args(argv)
    if min(arguments.steps, arguments.searches) < 1 or arguments.batch_size < 48 or arguments.seed < 0:
        parser.error("--steps and --searches must be >= 1, --batch-size >= 48 and --seed >= 0.")

    recipe = Recipe(arguments.searches, arguments.steps, arguments.batch_size, arguments.seed)
    directory = get_work_directory()
    corpora = load_trained_corpora(recipe.search_count, directory)
    checkpoint_path = directory / "checkpoint_{}_{}_{}_{}.pt".format(*astuple(recipe))
    network = pretrain(corpora, recipe, checkpoint_path, workers=min((os.cpu_count() or 1) - 1, 8))
    with write_atomically(arguments.output) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **get_weights(network))
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
