"""The searcher and the scheduler, driven by a simulation of Ray's `TuneController`.

The simulation is deterministic and quick. `test_ray_cluster.py` has the test on a real cluster.
"""

from dataclasses import dataclass
from itertools import count

import pytest
from pandas.testing import assert_frame_equal
from ray.tune.experiment import Trial
from ray.tune.search import ConcurrencyLimiter, Searcher

from imfas_core import InputError
from imfas_core.tuning.ray_tune import RUN_NAME_KEY, create_tune_config
from tests.core.tuning.race_support import EPOCH_COUNT, compute_loss, create_space_race, run_to_end

MAX_STEP_COUNT = 1000


@dataclass
class SimulatedTrial:
    trial_id: str
    config: dict
    status: str = Trial.PENDING
    epoch: int = 0

    def is_finished(self):
        return self.status in (Trial.ERROR, Trial.TERMINATED)


class SimulatedController:
    """Calls the hooks in the order of `TuneController.step`. A step trains each running trial one epoch."""

    def __init__(self, config, trials=()):
        self.searcher = ConcurrencyLimiter(config.search_alg, config.max_concurrent_trials)
        self.scheduler, self.trials = config.scheduler, list(trials)
        assert self.searcher.set_search_properties(config.metric, config.mode, {})
        assert self.scheduler.set_search_properties(config.metric, config.mode)
        self.trial_ids = map(str, count(len(self.trials)))
        self.is_search_finished, self.epoch_count, self.max_running_count = False, 0, 0
        for trial in self.trials:
            self.scheduler.on_trial_add(self, trial)

    def get_trials(self):
        return self.trials

    def get_running_trials(self):
        return [trial for trial in self.trials if trial.status == Trial.RUNNING]

    def stop_trial(self, trial, result=None):
        self.searcher.on_trial_complete(trial.trial_id, result=result)
        trial.status = Trial.TERMINATED

    def kill_trial(self, trial, should_retry):
        self.scheduler.on_trial_error(self, trial)
        if should_retry:
            trial.status, trial.epoch = Trial.PENDING, max(trial.epoch - 2, 0)
            self.scheduler.on_trial_add(self, trial)
        else:
            self.searcher.on_trial_complete(trial.trial_id, error=True)
            trial.status = Trial.ERROR

    def run_step(self):
        while not self.is_search_finished and (
            config := self.searcher.suggest(trial_id := next(self.trial_ids))
        ):
            self.is_search_finished = config == Searcher.FINISHED
            if not self.is_search_finished:
                self.trials.append(SimulatedTrial(trial_id, config))
                self.scheduler.on_trial_add(self, self.trials[-1])
        while trial := self.scheduler.choose_trial_to_run(self):
            trial.status = Trial.RUNNING
        self.max_running_count = max(self.max_running_count, len(self.get_running_trials()))
        for trial in self.get_running_trials():
            trial.epoch += 1
            self.epoch_count += 1
            result = {"training_iteration": trial.epoch, "loss": compute_loss(trial.config, trial.epoch)}
            decision = self.scheduler.on_trial_result(self, trial, result)
            if decision == self.scheduler.STOP:
                self.stop_trial(trial, result)
            elif decision == self.scheduler.PAUSE:
                trial.status = Trial.PAUSED

    def run_to_end(self):
        for _ in range(MAX_STEP_COUNT):
            if self.is_search_finished and all(trial.is_finished() for trial in self.trials):
                return self
            self.run_step()
        pytest.fail(f"The experiment did not end within {MAX_STEP_COUNT} steps.")


def create_controller(race, worker_count):
    return SimulatedController(create_tune_config(race, metric="loss", worker_count=worker_count))


def test_one_worker_gives_the_jobs_and_result_of_the_ask_tell_loop():
    race, expected = create_space_race(), run_to_end(create_space_race())

    controller = create_controller(race, 1).run_to_end()

    assert_frame_equal(race.log, expected.log)
    assert race.best == expected.best
    assert controller.epoch_count == pytest.approx(expected.spent * EPOCH_COUNT)


def test_parallel_trials_keep_to_the_budget_and_the_worker_count():
    race = create_space_race(4)

    controller = create_controller(race, 3).run_to_end()

    assert controller.max_running_count == 3
    assert controller.epoch_count <= 4 * EPOCH_COUNT
    [best_trial] = [trial for trial in controller.trials if trial.config[RUN_NAME_KEY] == race.best.algorithm]
    assert best_trial.epoch == EPOCH_COUNT


@pytest.mark.parametrize("should_retry", [True, False])
def test_killed_trial_is_dropped_only_if_ray_does_not_retry_it(should_retry):
    race = create_space_race()
    controller = create_controller(race, 3)
    while not (long_trials := [trial for trial in controller.get_running_trials() if trial.epoch > 2]):
        controller.run_step()

    controller.kill_trial(long_trials[0], should_retry)
    controller.run_to_end()

    failed_names = race.log["algorithm"][race.log["score"].isna()].tolist()
    assert failed_names == ([] if should_retry else [long_trials[0].config[RUN_NAME_KEY]])
    assert race.best is not None


def test_restored_experiment_ends_like_an_uninterrupted_one(tmp_path):
    controller = create_controller(create_space_race(), 1)
    for _ in range(25):
        controller.run_step()
    controller.searcher.save(str(tmp_path / "searcher"))
    config = create_tune_config(create_space_race(), metric="loss", worker_count=1)

    config.search_alg.restore(str(tmp_path / "searcher"))
    SimulatedController(config, controller.trials).run_to_end()

    assert_frame_equal(config.search_alg.race.log, run_to_end(create_space_race()).log)


@pytest.mark.parametrize("options", [{"resume": False}, {"unit": "seconds"}])
def test_unsupported_race_raises_input_error(options):
    with pytest.raises(InputError, match="`race` must have"):
        create_controller(create_space_race(**options), 1)


def test_result_without_the_fidelity_raises_input_error():
    config = create_tune_config(create_space_race(), metric="loss", worker_count=1, time_attr="epoch")

    with pytest.raises(InputError, match="must hold 'epoch'"):
        SimulatedController(config).run_step()
