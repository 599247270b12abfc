"""A race on Ray Tune: a searcher that starts trials, and a scheduler that pauses and resumes them.

Both only relay the jobs of one `Race`, so they follow its policy. This module needs the extra `ray`.
"""

from math import isfinite
from typing import Any

import numpy as np
from ray.tune import TuneConfig
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from imfas_core.tuning.race import Job, Race
from imfas_core.utils.errors import InputError, Parameter, format_names, validate_minimum

RUN_NAME_KEY = "imfas_run"  # The entry of a trial's config that holds `Job.algorithm`.
UNLIMITED_SAMPLE_COUNT = -1

type Result = dict[str, Any]


def create_tune_config(
    race: Race, *, metric: str, worker_count: int, time_attr: str = "training_iteration", **options: Any
) -> TuneConfig:
    """Return the `tune_config` of a `ray.tune.Tuner` that runs `race`.

    Args:
        race: A race with no scores yet, `resume=True` and a budget in trainings. It is updated in place.
        metric: The key of the score in the trials' results.
        worker_count: The number of trials that train at the same time.
        time_attr: The key of the fidelity in the trials' results, counted from 1.
        **options: Further arguments of `TuneConfig`, such as `reuse_actors`.
    """
    searcher = RaceSearcher(race, metric=metric, worker_count=worker_count, time_attr=time_attr)
    return TuneConfig(
        metric=metric,
        mode=searcher.mode,
        search_alg=searcher,
        scheduler=RaceScheduler(searcher),
        num_samples=UNLIMITED_SAMPLE_COUNT,
        max_concurrent_trials=worker_count,
        **options,
    )


class RaceSearcher(Searcher):
    """Creates a trial for the first job of each run. The arguments are those of `create_tune_config`.

    Attributes:
        race: The race. `restore` replaces it with the saved one.
    """

    def __init__(self, race: Race, *, metric: str, worker_count: int, time_attr: str) -> None:
        validate_minimum(1, worker_count=worker_count)
        if not race.resume or race.unit != "trainings" or not np.isnan(race.curves.run_scores).all():
            raise InputError(
                t"{Parameter('race')} must have no scores yet, {Parameter('resume', True)} and "
                t"{Parameter('unit', 'trainings')}, got {race!r}."
            )
        super().__init__(metric=metric, mode="max" if race.curves.direction == "maximize" else "min")
        self.race, self._worker_count, self._time_attr = race, worker_count, time_attr
        self._max_fidelity = race.curves.fidelities[-1]
        self._run_names: dict[str, str] = {}  # by trial ID
        self._ended_names: set[str] = set()  # of the runs whose trial cannot train further

    def set_search_properties(self, metric: str | None, mode: str | None, config: dict, **spec: Any) -> bool:
        """Accept a `metric` and `mode` from Ray only if they are the race's."""
        return metric in (None, self.metric) and mode in (None, self.mode)

    def set_max_concurrency(self, max_concurrent: int) -> bool:
        """Take over the limit, because Ray's own limiter would count paused trials."""
        self._worker_count = max_concurrent
        return True

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        """Return the config of a run that needs a trial, None if there is none now, or `FINISHED`."""
        jobs = self.dispatch_jobs()
        started_names = set(self._run_names.values())
        for name, job in jobs.items():
            if name not in started_names:
                self._run_names[trial_id] = name
                return job.params | {RUN_NAME_KEY: name}
        return None if jobs else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Result | None = None, error: bool = False) -> None:
        """Record that a trial has ended, or has failed with no retry left."""
        name = self._run_names[trial_id]
        if result and not error:
            self.record_result(name, result)
        self._ended_names.add(name)

    def save(self, checkpoint_path: str) -> None:
        """Write the race. The trials hold the rest of the state."""
        self.race.save(checkpoint_path)

    def restore(self, checkpoint_path: str) -> None:
        """Read the race that `save` wrote."""
        self.race = Race.load(checkpoint_path)

    def register_trial(self, trial: Trial) -> None:
        """Record the run of a trial, which may come from a restored experiment."""
        self._run_names[trial.trial_id] = trial.config[RUN_NAME_KEY]
        if trial.is_finished():
            self._ended_names.add(trial.config[RUN_NAME_KEY])

    def dispatch_jobs(self) -> dict[str, Job]:
        """Ask the race for jobs until every worker has one, and return the pending jobs by run name."""
        while True:
            for job in self.race.pending:
                if job.algorithm in self._ended_names:
                    self.race.tell(job, None)
            if len(self.race.pending) >= self._worker_count or not self.race.ask():
                return {job.algorithm: job for job in self.race.pending}

    def record_result(self, name: str, result: Result) -> bool:
        """Tell the race if `result` completes the job of the run `name`. Return whether the run has ended."""
        if missing_keys := [key for key in (self.metric, self._time_attr) if key not in result]:
            raise InputError(
                f"Each result must hold {format_names(missing_keys)}, got {format_names(result, 20)}."
            )
        score, fidelity = result[self.metric], result[self._time_attr]
        has_diverged = score is None or not isfinite(score)
        for job in self.race.pending:
            if job.algorithm == name and (has_diverged or fidelity >= job.fidelity):
                self.race.tell(job, score)
                return has_diverged or job.fidelity == self._max_fidelity
        return False


class RaceScheduler(FIFOScheduler):
    """Pauses a trial at the end of its job, and resumes it from its checkpoint when it gets another."""

    _supports_buffered_results = False  # A buffer would train past the end of a job.

    def __init__(self, searcher: RaceSearcher) -> None:
        super().__init__()
        self._searcher = searcher

    def on_trial_add(self, tune_controller: TuneController, trial: Trial) -> None:
        """Register a new, restored or retried trial."""
        self._searcher.register_trial(trial)

    def on_trial_result(self, tune_controller: TuneController, trial: Trial, result: Result) -> str:
        """Return `STOP` for a finished or diverged trial, `CONTINUE` if it has a job, and else `PAUSE`."""
        name = trial.config[RUN_NAME_KEY]
        if self._searcher.record_result(name, result):
            return self.STOP
        return self.CONTINUE if name in self._searcher.dispatch_jobs() else self.PAUSE

    def choose_trial_to_run(self, tune_controller: TuneController) -> Trial | None:
        """Return a waiting trial that has a job. Once the race is over, stop the paused trials."""
        jobs, trials = self._searcher.dispatch_jobs(), tune_controller.get_trials()
        for status in (Trial.PAUSED, Trial.PENDING):
            for trial in [trial for trial in trials if trial.status == status]:
                if trial.config[RUN_NAME_KEY] in jobs:
                    return trial
                if not jobs:
                    tune_controller.stop_trial(trial)
        return None

    def debug_string(self) -> str:
        """Return the state of the race, for Ray's console output."""
        return repr(self._searcher.race)
