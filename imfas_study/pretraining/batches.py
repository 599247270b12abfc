"""Training examples: generated searches, censored as users meet them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from imfas_core.forecasting.zero.inputs import Inputs, SearchArrays, build_inputs
from imfas_core.utils.curves import Array
from imfas_core.utils.ranks import compute_unit_ranks
from imfas_core.utils.torch_state import to_tensor
from imfas_study.pretraining.censoring import CENSORING_PROBABILITIES, censor_by_race
from imfas_study.pretraining.corpus import Corpus, TrainedCorpora
from imfas_study.pretraining.stages import Stage
from imfas_study.pretraining.synthetic import generate_searches
from imfas_study.pretraining.trained import EPOCH_COUNT, RUN_COUNT

TRAINED_FRACTION = 0.2  # of the searches of a batch
MIN_RATE_RANGE = 0.4  # of a subset of a sweep, as a fraction of its runs
STEP_COUNTS = (3, 5, 8, 10, 10, 10, 15, 20, 20, 20, 20, 20, 30, 40)
# Per search. Otherwise the learning rate is only a hyperparameter, or is not known at all.
LOGGED_RATE_PROBABILITY = 0.35
NAMED_RATE_PROBABILITY = 0.7
KNOWN_BOUND_PROBABILITY = 0.5


class Targets(NamedTuple):
    """How the runs end. Tensors have shape (search_count, run_count)."""

    final_score: Tensor  # on the scale of `UtilityScale.transform`
    final_rank: Tensor  # within (0, 1), where higher is better
    is_alive: Tensor  # not yet seen to diverge
    is_candidate: Tensor  # counts when the best run is asked for; a stopped run may not


class Batch(NamedTuple):
    """Searches with the same numbers of runs and steps."""

    inputs: Inputs
    targets: Targets

    def to_device(self, device: torch.device) -> Batch:
        """Return the batch with all tensors on `device`."""
        return Batch(
            Inputs(*(tensor.to(device) for tensor in self.inputs)),
            Targets(*(tensor.to(device) for tensor in self.targets)),
        )


def _sample_fractions(rng: np.random.Generator, *, is_race: bool) -> Array:
    """Sample the steps of a batch, as fractions of the plan."""
    if is_race and rng.random() < 0.7:  # a race is told scores only at its rungs
        return np.geomspace(1 / rng.uniform(8, EPOCH_COUNT), 1, rng.integers(4, 9))
    step_count, grid_type = int(rng.choice(STEP_COUNTS)), rng.random()
    if grid_type < 0.1:  # training set sizes
        return np.geomspace(np.exp(rng.uniform(np.log(0.005), np.log(0.1))), 1, min(step_count, 20))
    if grid_type < 0.2:  # the first steps of a long plan, and a few later ones
        early_count, early_fraction = rng.integers(1, 25), np.exp(rng.uniform(np.log(0.01), np.log(0.3)))
        early_fractions = np.arange(1, early_count) / early_count * early_fraction
        return np.append(early_fractions, np.geomspace(early_fraction, 1, 9))
    return np.arange(1, step_count + 1) / step_count


def _order_by_quality(rng: np.random.Generator, corpus: Corpus, search_indices: Array) -> Array:
    """Return a random order of each search's runs. In some searches, the better runs tend to come first."""
    quality = compute_unit_ranks(corpus.utility[search_indices].max(2))
    prefers_better = rng.random((len(quality), 1)) < 0.3
    return (rng.random(quality.shape) - 2 * prefers_better * quality).argsort(1)


def _order_by_rate(rng: np.random.Generator, corpus: Corpus, search_indices: Array) -> Array:
    """Return a random order of each sweep's runs, starting with those in a random range of rates."""
    positions = compute_unit_ranks(corpus.base_learning_rates[search_indices])
    start = rng.uniform(0, 1 - MIN_RATE_RANGE, (len(positions), 1))
    stop = rng.uniform(start + MIN_RATE_RANGE, 1)
    distances = np.maximum(start - positions, positions - stop)
    return np.where(distances < 0, -rng.random(distances.shape), distances).argsort(1)


def _sample_trained(
    rng: np.random.Generator,
    corpus: Corpus,
    order_runs: Callable[[np.random.Generator, Corpus, Array], Array],
    search_count: int,
    run_count: int,
    fractions: Array,
) -> Corpus:
    """Sample trained searches, each with the first `run_count` runs of `order_runs`. Some plans end early."""
    search_indices = rng.integers(len(corpus.utility), size=(search_count, 1))
    order = order_runs(rng, corpus, search_indices[:, 0])
    runs = search_indices, rng.permuted(order[:, :run_count], axis=1)

    shape = (search_count, 1, 1)
    ends_early = rng.random(shape) < 0.2
    epoch_count = np.where(ends_early, rng.integers(len(fractions), EPOCH_COUNT + 1, shape), EPOCH_COUNT)
    epoch_indices = np.ceil(fractions * epoch_count - 1e-9).astype(int) - 1
    return Corpus(
        utility=np.take_along_axis(corpus.utility[runs], epoch_indices, 2),
        upper_bound=corpus.upper_bound[search_indices[:, 0]],
        hyperparameters=corpus.hyperparameters[runs] * (rng.random(shape) < 0.85),
        base_learning_rates=corpus.base_learning_rates[runs],
        learning_rates=np.take_along_axis(corpus.learning_rates[runs], epoch_indices, 2),
    )


def sample_batch(rng: np.random.Generator, corpora: TrainedCorpora, batch_size: int, stage: Stage) -> Batch:
    """Sample a batch of at most `batch_size` runs, from `corpora` and from synthetic searches."""
    run_count = int(rng.integers(1, 9) if rng.random() < 0.12 else rng.integers(8, RUN_COUNT + 1))
    search_count = batch_size // max(run_count, 10)
    censor = rng.choice(list(CENSORING_PROBABILITIES), p=list(CENSORING_PROBABILITIES.values()))
    fractions = _sample_fractions(rng, is_race=censor is censor_by_race)
    is_on_trained_grid = fractions[0] >= 1 / EPOCH_COUNT
    trained_count = round(TRAINED_FRACTION * search_count * is_on_trained_grid)
    sweep_count = round(stage.sweep_fraction * search_count * is_on_trained_grid)
    synthetic_count = search_count - trained_count - sweep_count
    corpus = Corpus.concatenate(
        [
            _sample_trained(rng, corpora.searches, _order_by_quality, trained_count, run_count, fractions),
            _sample_trained(rng, corpora.sweeps, _order_by_rate, sweep_count, run_count, fractions),
            generate_searches(rng, synthetic_count, run_count, fractions, stage.family_probabilities),
        ]
    )
    is_best_so_far = bool(rng.random() < 0.12)
    utility = np.maximum.accumulate(corpus.utility, axis=2) if is_best_so_far else corpus.utility

    depths, steps = censor(rng, utility)[..., None], np.arange(1, len(fractions) + 1)
    is_skipped = (rng.random(utility.shape) < rng.uniform(-3, 0.5)) & (steps != depths)
    is_observed = (steps <= depths) & ~is_skipped

    def sample_mask(probability: float) -> Array:
        return rng.random(search_count) < probability

    is_logged = sample_mask(LOGGED_RATE_PROBABILITY)[:, None, None]
    observed = SearchArrays(
        utility=np.where(is_observed, utility, np.nan),
        fractions=fractions,
        hyperparameters=corpus.hyperparameters,
        base_learning_rates=np.where(
            sample_mask(NAMED_RATE_PROBABILITY)[:, None], corpus.base_learning_rates, np.nan
        ),
        logged_learning_rates=np.where(is_observed & is_logged, corpus.learning_rates, np.nan),
        upper_bound=np.where(sample_mask(KNOWN_BOUND_PROBABILITY), corpus.upper_bound, np.inf),
        is_best_so_far=is_best_so_far,
    )
    inputs, scale = build_inputs(observed)
    is_alive = ~np.isneginf(observed.utility).any(2)
    is_furthest = (depths == depths.max(1, keepdims=True))[..., 0]
    targets = Targets(
        final_score=to_tensor(scale.transform(utility[..., -1:])[..., 0]),
        final_rank=to_tensor(compute_unit_ranks(utility[..., -1])),
        is_alive=torch.from_numpy(is_alive),
        is_candidate=torch.from_numpy(
            is_alive & (is_furthest | sample_mask(0.7)[:, None] | (depths.max(1) == len(steps)))
        ),
    )
    return Batch(inputs, targets)
