"""The generators, the loss and the training loop of imfas_zero."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from imfas_core.forecasting.zero.inference import load_pretrained_network
from imfas_core.forecasting.zero.network import Network
from imfas_core.utils.ranks import compute_unit_ranks
from imfas_core.utils.torch_state import build_seeded, get_weights, load_weights
from imfas_study.pretraining import training
from imfas_study.pretraining.__main__ import main
from imfas_study.pretraining.batches import sample_batch
from imfas_study.pretraining.censoring import CENSORING_PROBABILITIES
from imfas_study.pretraining.objective import compute_losses
from imfas_study.pretraining.optimizer import Muon
from imfas_study.pretraining.stages import STAGES
from imfas_study.pretraining.synthetic import generate_searches

FRACTIONS = np.arange(1, 21) / 20


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return training.load_trained_corpora(1, tmp_path_factory.mktemp("searches"), workers=1)


@pytest.mark.slow
def test_trained_networks_improve_loss_and_accuracy(corpora):
    negative_loss, accuracy = corpora.searches.utility
    assert negative_loss[:, -1].max() > 0.9 * np.median(negative_loss[:, 0])
    assert accuracy[:, -1].max() > np.median(accuracy[:, 0]) + 0.1


@pytest.mark.slow
def test_trained_sweep_learns_best_at_an_intermediate_rate(corpora):
    losses = -corpora.sweeps.utility[0, corpora.sweeps.base_learning_rates[0].argsort()]
    assert losses[:, -1].min() < losses[:, 0].min()
    assert 5 < losses[:, -1].argmin() < len(losses) - 5


@pytest.mark.parametrize(
    ("family", "expected_sign"), [("annealing", 1), ("noise_floor", 1), ("boosting", -1)]
)
def test_high_learning_rates_gain_rank_under_annealing_and_lose_it_in_boosting(family, expected_sign):
    corpus = generate_searches(np.random.default_rng(0), 200, 16, FRACTIONS, {family: 1})
    ranks = compute_unit_ranks(corpus.utility, axis=1)
    rank_gain = ranks[..., -1] - ranks[..., 3]
    correlation = np.corrcoef(rank_gain.ravel(), compute_unit_ranks(corpus.base_learning_rates).ravel())[0, 1]
    assert expected_sign * correlation > 0.1


def test_highest_annealed_rate_ends_best_in_some_sweeps_and_worst_in_others():
    corpus = generate_searches(np.random.default_rng(0), 400, 12, FRACTIONS, {"annealing": 1})
    final_ranks = compute_unit_ranks(corpus.utility[..., -1])
    highest_rate_ranks = final_ranks[np.arange(400), corpus.base_learning_rates.argmax(1)]
    assert (highest_rate_ranks > 0.8).mean() > 0.15
    assert (highest_rate_ranks < 0.2).mean() > 0.15


def test_every_stage_has_family_probabilities_that_sum_to_one():
    assert [sum(stage.family_probabilities.values()) for stage in STAGES] == pytest.approx([1] * len(STAGES))


def test_synthetic_utilities_respect_their_upper_bound():
    corpus = generate_searches(np.random.default_rng(0), 200, 16, FRACTIONS)
    assert (corpus.utility.max((1, 2)) <= corpus.upper_bound).all()


@pytest.mark.parametrize("censor", CENSORING_PROBABILITIES)
def test_censoring_gives_a_depth_per_run_within_the_plan(censor):
    rng = np.random.default_rng(0)
    depths = censor(rng, rng.normal(size=(30, 12, 20)))
    assert depths.shape == (30, 12)
    assert 0 <= depths.min() < 20
    assert depths.max() <= 20


def test_muon_update_has_the_singular_vectors_of_the_gradient():
    gradient = torch.randn(30, 50, generator=torch.Generator().manual_seed(0))
    matrix = torch.nn.Parameter(torch.zeros(30, 50))
    matrix.grad = gradient
    optimizer = Muon([matrix])
    optimizer.param_groups[0]["lr"] = 1 / (0.2 * 50**0.5)
    optimizer.step()

    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    singular_values = -left.T @ matrix.detach() @ right.T
    assert_allclose(singular_values, torch.diag(singular_values.diagonal()), atol=1e-3)
    assert_allclose(singular_values.diagonal(), 1, atol=0.35)


@pytest.mark.slow
def test_shipped_weights_beat_untrained_weights_on_every_loss_term(corpora):
    batches = [
        sample_batch(np.random.default_rng([7, index]), corpora, 256, STAGES[-1]) for index in range(12)
    ]

    @torch.no_grad()
    def compute_mean_losses(network):
        return np.mean([list(compute_losses(network(batch.inputs), batch).values()) for batch in batches], 0)

    assert (
        compute_mean_losses(load_pretrained_network()) < compute_mean_losses(build_seeded(0, Network))
    ).all()


@pytest.mark.slow
def test_resumed_pretraining_gives_the_weights_of_an_uninterrupted_run(corpora, tmp_path, monkeypatch):
    recipe = training.Recipe(step_count=4, batch_size=64)
    expected = get_weights(training.pretrain(corpora, recipe, tmp_path / "uninterrupted.pt"))
    calls = []

    def sample_with_interrupt(*arguments):
        calls.append(arguments)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return sample_batch(*arguments)

    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL", 2)
    monkeypatch.setattr(training, "sample_batch", sample_with_interrupt)
    with pytest.raises(KeyboardInterrupt):
        training.pretrain(corpora, recipe, tmp_path / "interrupted.pt")
    actual = get_weights(training.pretrain(corpora, recipe, tmp_path / "interrupted.pt"))

    assert len(calls) == 6
    assert all(np.array_equal(actual[name], expected[name]) for name in expected)


@pytest.mark.slow
def test_command_writes_trained_weights_that_load(tmp_path, monkeypatch):
    monkeypatch.setenv("IMFAS_DATA", str(tmp_path))
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    main(["--steps", "2", "--searches", "1", "--batch-size", "64", "--output", str(tmp_path / "weights.npz")])
    with np.load(tmp_path / "weights.npz") as weights:
        network = load_weights(Network(), dict(weights))
    assert network.readout.bias.abs().max() > 0
