"""The race that pauses and resumes: over a search space, or over fixed candidates with no history."""

from dataclasses import replace

import numpy as np
import pytest
from optuna.distributions import CategoricalDistribution
from pandas.testing import assert_frame_equal

from imfas_core import InputError, Race, make_ranker
from imfas_core.forecasting.gaussian_process import MaternKernel
from imfas_core.tuning.proposer import NOVELTY_NOISE_VARIANCE, NOVELTY_POWER, SpaceModel
from imfas_core.tuning.space import SearchSpace
from tests.core.tuning.race_support import (
    EPOCH_COUNT,
    SPACE,
    LatestScoreForecaster,
    compute_loss,
    create_space_race,
    run_to_end,
)
from tests.support.synthetic import make_synthetic_curves


def sample_candidates(count, seed=0):
    space = SearchSpace(SPACE)
    return [space.decode(point) for point in space.sample(np.random.default_rng(seed), count)]


def test_proposals_beat_all_random_candidates_that_the_budget_could_start():
    race = run_to_end(create_space_race(8))
    random_losses = [compute_loss(params, EPOCH_COUNT) for params in sample_candidates(len(race.ranking()))]

    assert race.best.score == compute_loss(race.best.params, EPOCH_COUNT)
    assert race.best.score < min(random_losses)


def test_race_starts_new_runs_after_it_has_finished_one():
    log = run_to_end(create_space_race(10)).log

    first_finished_index = log.index[log["fidelity"] == EPOCH_COUNT][0]
    assert log["cost"][: first_finished_index + 1].sum() < 10 / 3
    assert (log["start"][first_finished_index:] == 0).sum() > (log["start"] == 0).sum() / 3


def test_novelty_is_low_only_near_a_run_that_has_trained_further():
    points = np.array([[0.1, 0.5], [0.1, 0.9], [0.9, 0.5], [0.9, 0.5]])
    kernel = MaternKernel(length_scales=np.array([0.1, 100]), signal_variance=0.2, noise_variance=0.1)
    model = SpaceModel(points, has_score=None, observations=None, kernel=kernel)

    novelty = model.compute_novelty(depths=np.array([4, 1, 1, 1]))

    remaining_variance = 1 - 1 / (1 + NOVELTY_NOISE_VARIANCE)
    assert novelty == pytest.approx([1, remaining_variance**NOVELTY_POWER, 1, 1], abs=1e-3)


@pytest.mark.parametrize("has_space", [True, False])
@pytest.mark.parametrize(
    ("budget", "worker_count", "resume"), [(1, 1, True), (1.3, 16, True), (2.5, 4, False), (4.2, 4, True)]
)
def test_race_finishes_a_run_within_its_budget(has_space, budget, worker_count, resume):
    options = {} if has_space else {"space": None, "candidates": sample_candidates(30)}
    race, rng = create_space_race(budget, resume=resume, **options), np.random.default_rng(0)
    checkpoints, epoch_count = {}, 0
    while True:
        while len(race.pending) < worker_count and race.ask():
            pass
        if not race.pending:
            break
        job = race.pending[rng.integers(len(race.pending))]
        assert job.start == checkpoints.get(job.algorithm, 0) * resume
        checkpoints[job.algorithm] = job.fidelity
        epoch_count += job.fidelity - job.start
        race.tell(job, compute_loss(job.params, job.fidelity))

    assert checkpoints[race.best.algorithm] == EPOCH_COUNT
    assert budget - 1 < epoch_count / EPOCH_COUNT <= budget


def test_budget_below_one_training_is_spent_on_exploration():
    race = run_to_end(create_space_race(0.75))

    assert race.best is None
    assert race.spent == pytest.approx(0.75)
    assert race.log["algorithm"].nunique() > 3


def test_diverged_runs_are_never_best_and_get_no_further_job():
    race = run_to_end(
        create_space_race(),
        lambda params, epoch: np.nan if params["depth"] < 6 else compute_loss(params, epoch),
    )
    failed_names = race.log["algorithm"][race.log["score"].isna()]

    assert race.best.params["depth"] >= 6
    assert len(failed_names) > 0
    assert race.log["algorithm"].isin(failed_names).sum() == len(failed_names)


def test_race_ends_if_every_run_fails():
    race = run_to_end(create_space_race(2), lambda params, epoch: None)

    assert race.best is None
    assert race.spent <= 2


def test_finite_space_is_exhausted_without_duplicates():
    space = {"width": CategoricalDistribution([8, 16, None])}
    race = run_to_end(create_space_race(10, space=space), lambda params, epoch: params["width"] or 0)

    assert len(race.ranking()) == 3
    assert race.best.params == {"width": None}


def test_candidates_start_a_space_race():
    default = {"rate": 0.01, "depth": 3, "activation": "tanh"}

    assert run_to_end(create_space_race(3, candidates={"default": default})).best == ("default", default, 0)


def test_seed_decides_the_proposals():
    first, repeated, other = (create_space_race(seed=seed).ask().params for seed in (0, 0, 1))

    assert first == repeated != other


@pytest.mark.parametrize("result_count", [3, 17])
def test_loaded_space_race_continues_as_if_uninterrupted(tmp_path, result_count):
    race = create_space_race()
    for _ in range(result_count):
        job = race.ask()
        race.tell(job, compute_loss(job.params, job.fidelity))
    pending_job = race.ask()
    race.save(tmp_path / "saved.race")
    race.tell(pending_job, compute_loss(pending_job.params, pending_job.fidelity))

    loaded = run_to_end(Race.load(tmp_path / "saved.race"))

    assert_frame_equal(loaded.log, run_to_end(race).log)
    assert loaded.best == race.best


@pytest.mark.parametrize(("seconds_per_epoch", "worker_count"), [(0.01, 1), (50, 1), (1, 4)])
def test_budget_in_seconds_needs_no_history(seconds_per_epoch, worker_count):
    budget = 5 * EPOCH_COUNT * 4 * seconds_per_epoch
    race = create_space_race(budget, unit="seconds")
    while jobs := [job for _ in range(worker_count) if (job := race.ask())]:
        for job in jobs:
            seconds = (job.fidelity - job.start) * job.params["depth"] * seconds_per_epoch
            score = None if seconds > job.timeout else compute_loss(job.params, job.fidelity)
            race.tell(job, score, cost=min(seconds, job.timeout))

    assert race.best.score < 1
    assert 0.6 * budget < race.spent <= budget


def test_budget_in_seconds_without_history_rejects_a_missing_cost():
    race = create_space_race(100, unit="seconds")
    job = race.ask()

    with pytest.raises(InputError, match="`cost` must be the seconds"):
        race.tell(job, 0.5)
    assert race.pending == [job]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {}}, "non-empty dict"),
        ({"space": {"rate": (0, 1)}}, "FloatDistribution"),
        ({"stop_at": 0.9}, "cannot be combined"),
        ({"seed": -1}, "seed"),
        ({"direction": None}, "direction"),
    ],
)
def test_invalid_space_options_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        create_space_race(**options)


@pytest.mark.slow
@pytest.mark.parametrize("has_history", [False, True])
def test_imfas_zero_races_over_a_space(has_history):
    ranker = make_ranker("imfas_zero")
    if has_history:
        ranker.fit(make_synthetic_curves(4, 5, 8))
    race = Race(ranker, 4, space=SPACE, planned=EPOCH_COUNT, direction="maximize")
    run_to_end(race, lambda params, epoch: 1 / (1 + compute_loss(params, epoch)))

    assert race.forecaster is ranker
    assert race.log["fidelity"].dtype == int
    assert race.best.score > race.log["score"].median()


def test_job_params_equal_the_candidates_after_loading(tmp_path):
    candidates = [{"depth": depth, "fraction": 1.0, "bias": True, "sizes": [8, 4]} for depth in (2, None)]
    race = Race(LatestScoreForecaster(), 2, candidates=candidates, planned=20, direction="minimize")
    race.ask()
    race.save(tmp_path / "saved.race")

    jobs = iter(Race.load(tmp_path / "saved.race").ask, None)

    assert sorted(repr(job.params) for job in jobs) == [repr(params) for params in candidates]


@pytest.mark.parametrize(
    ("fidelities", "expected"),
    [([5, 10, 20, 30, 40, 50], [5, 10, 30, 50]), ([1, 2, 3, 4, 5, 50], [2, 3, 5, 12, 25, 50])],
)
def test_rungs_move_to_the_fidelities_of_initial_curves(fidelities, expected, tmp_path):
    curves = replace(make_synthetic_curves(1, 1, 6), fidelities=np.array(fidelities, float), planned=50)
    Race(LatestScoreForecaster(), 1, curves=curves.truncate(0)).save(tmp_path / "saved.race")

    race = run_to_end(Race.load(tmp_path / "saved.race"), lambda params, epoch: 0.5)

    assert race.log["fidelity"].tolist() == expected
