"""The pretraining loop. Each step has its own seed, so a resumed run equals an uninterrupted one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from imfas_core.files import write_atomically
from imfas_core.forecasting.zero.network import Network
from imfas_core.utils.torch_state import build_seeded, use_single_thread
from imfas_study.pretraining.batches import Batch, sample_batch
from imfas_study.pretraining.corpus import Corpus, TrainedCorpora
from imfas_study.pretraining.objective import compute_losses
from imfas_study.pretraining.optimizer import Muon
from imfas_study.pretraining.stages import Stage, get_stage
from imfas_study.pretraining.sweeps import train_sweep
from imfas_study.pretraining.trained import train_search

MIN_MUON_SIZE = 20  # of a matrix's shorter side. Adam updates all other parameters.
SEARCHES_PER_FILE = 25
CHECKPOINT_INTERVAL = 250


@dataclass(frozen=True)
class Recipe:
    """The size of a pretraining run. The defaults give the weights that ship with the package."""

    search_count: int = 250  # that are really trained, and as many sweeps
    step_count: int = 20_000
    batch_size: int = 384  # in runs
    seed: int = 0


def load_trained_corpora(search_count: int, directory: Path, workers: int = -1) -> TrainedCorpora:
    """Return `search_count` searches and as many sweeps. Those that `directory` lacks are trained into it."""
    return TrainedCorpora(
        searches=_load_corpus("searches", train_search, search_count, directory, workers),
        sweeps=_load_corpus("sweeps", train_sweep, search_count, directory, workers),
    )


def _load_corpus(
    name: str, train: Callable[[int], Corpus], search_count: int, directory: Path, workers: int
) -> Corpus:
    seed_ranges = [
        range(search_count)[start:][:SEARCHES_PER_FILE] for start in range(0, search_count, SEARCHES_PER_FILE)
    ]
    seeds_by_path = {directory / f"{name}_{seeds.start}_{seeds.stop}.npz": seeds for seeds in seed_ranges}
    jobs = [
        delayed(_write_searches)(path, train, seeds)
        for path, seeds in seeds_by_path.items()
        if not path.exists()
    ]
    results = Parallel(workers, return_as="generator")(jobs)
    list(tqdm(results, name, len(jobs), unit_scale=SEARCHES_PER_FILE, delay=1))
    return Corpus.concatenate([Corpus(**np.load(path)) for path in seeds_by_path])


def _write_searches(path: Path, train: Callable[[int], Corpus], seeds: range) -> None:
    corpus = Corpus.concatenate([train(seed) for seed in seeds])
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **corpus._asdict())


class BatchDataset(Dataset[Batch]):
    """The batch of each training step."""

    def __init__(self, corpora: TrainedCorpora, recipe: Recipe) -> None:
        self.corpora, self.recipe = corpora, recipe

    def __getitem__(self, step: int) -> Batch:
        rng, stage = np.random.default_rng([self.recipe.seed, step]), get_stage(step, self.recipe.step_count)
        return sample_batch(rng, self.corpora, self.recipe.batch_size, stage)


def _create_optimizers(network: Network) -> list[torch.optim.Optimizer]:
    matrices: list[torch.nn.Parameter] = []
    others: list[torch.nn.Parameter] = []
    for parameter in network.parameters():
        is_matrix = parameter.ndim == 2 and min(parameter.shape) > MIN_MUON_SIZE
        (matrices if is_matrix else others).append(parameter)
    return [Muon(matrices), torch.optim.Adam(others, betas=(0.9, 0.98), fused=True)]


@use_single_thread()
def pretrain(
    corpora: TrainedCorpora,
    recipe: Recipe,
    checkpoint_path: Path,
    *,
    workers: int = 0,
    build_network: Callable[[], Network] = Network,
) -> Network:
    """Train a network, on a CUDA device if there is one, and return it on the CPU.

    Args:
        corpora: The really trained searches and sweeps.
        recipe: The number of steps, the batch size and the seed.
        checkpoint_path: Where progress is saved. If the file exists, training resumes from it.
        workers: The number of further processes that generate batches.
        build_network: Creates the untrained network.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network = build_seeded(recipe.seed, build_network).to(device)
    optimizers = _create_optimizers(network)
    stateful: list[torch.nn.Module | torch.optim.Optimizer] = [network, *optimizers]
    first_step = 0
    if checkpoint_path.exists():
        first_step, *states = torch.load(checkpoint_path, device, weights_only=True)
        for target, state in zip(stateful, states, strict=True):
            target.load_state_dict(state)

    steps = range(first_step, recipe.step_count)
    batches = DataLoader(BatchDataset(corpora, recipe), batch_size=None, sampler=steps, num_workers=workers)
    progress_bar = tqdm(batches, "imfas_zero", recipe.step_count, initial=first_step, delay=1)
    for step, batch in zip(steps, progress_bar, strict=True):
        stage = get_stage(step, recipe.step_count)
        learning_rate = stage.compute_learning_rate(step, recipe.step_count)
        _take_step(network, optimizers, batch.to_device(device), stage, learning_rate)
        if (step + 1) % CHECKPOINT_INTERVAL == 0 or step + 1 == recipe.step_count:
            with write_atomically(checkpoint_path) as temporary_path:
                torch.save([step + 1, *(source.state_dict() for source in stateful)], temporary_path)
    return network.cpu()


def _take_step(
    network: Network,
    optimizers: list[torch.optim.Optimizer],
    batch: Batch,
    stage: Stage,
    learning_rate: float,
) -> None:
    losses = compute_losses(network(batch.inputs), batch)
    torch.stack([stage.loss_weights[name] * loss for name, loss in losses.items()]).sum().backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), 1, error_if_nonfinite=True)
    for optimizer in optimizers:
        optimizer.param_groups[0]["lr"] = learning_rate
        optimizer.step()
    network.zero_grad()
