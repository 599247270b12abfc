"""One whole search through an ask-and-tell tuner, with simulated parallel workers."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import isfinite, nan
from typing import Protocol

import optuna
import pandas as pd
from optuna.trial import TrialState

from imfas_core.tuning.space import Params
from imfas_study.tuner.suites import Task


class Tuner(Protocol):
    """A tuner that starts and stops trials, and never resumes one. Trials are numbered from 0."""

    def start_trial(self, trial_index: int) -> Params:
        """Return the hyperparameters of a new trial."""

    def report_score(self, trial_index: int, step: int, score: float) -> bool:
        """Record a score, and return whether to stop the trial. Steps count from 1."""


class OptunaTuner:
    """An Optuna study as a `Tuner`."""

    def __init__(self, study: optuna.Study, task: Task) -> None:
        self.study, self.task = study, task
        self._trials: dict[int, optuna.Trial] = {}

    def start_trial(self, trial_index: int) -> Params:
        """Return the hyperparameters of a new trial."""
        self._trials[trial_index] = self.study.ask(self.task.space)
        return self._trials[trial_index].params

    def report_score(self, trial_index: int, step: int, score: float) -> bool:
        """Record a score, and return whether to stop the trial. A final score of NaN fails the trial."""
        trial = self._trials[trial_index]
        trial.report(score, step)
        if step < self.task.step_count:
            if not trial.should_prune():
                return False
            self.study.tell(trial, state=TrialState.PRUNED)
        elif isfinite(score):
            self.study.tell(trial, score)
        else:
            self.study.tell(trial, state=TrialState.FAIL)
        return True


@dataclass
class SimulatedTrial:
    """The record of one trial. Times are CPU seconds."""

    params: Params = field(default_factory=dict)
    scores: list[float] = field(default_factory=list)
    training_seconds: float = 0.0
    tuner_seconds: float = 0.0


def simulate_search(
    tuner: Tuner, task: Task, budget: float, seed: int, worker_count: int = 1
) -> list[SimulatedTrial]:
    """Run a search in which the workers take turns to train one step.

    Args:
        tuner: The tuner, with no trial yet.
        task: The problem.
        budget: Trials start until this many full trainings are spent. Running trials then go on to their end.
        seed: The seed of the task's trainings.
        worker_count: The number of concurrent trials.

    Returns:
        The trials, in the order in which they started.
    """
    start_run = task.create_run_starter(seed)
    trials: list[SimulatedTrial] = []
    running: dict[int, Iterator[float]] = {}
    spent_step_count = 0
    while running or spent_step_count < budget * task.step_count:
        while len(running) < worker_count and spent_step_count < budget * task.step_count:
            start_time = time.process_time()
            params = tuner.start_trial(len(trials))
            trials.append(SimulatedTrial(params, tuner_seconds=time.process_time() - start_time))
            running[len(trials) - 1] = iter(start_run(params))
        for trial_index, run in list(running.items()):
            trial = trials[trial_index]
            start_time = time.process_time()
            trial.scores.append(float(next(run)))
            report_time = time.process_time()
            should_stop = tuner.report_score(trial_index, len(trial.scores), trial.scores[-1])
            trial.training_seconds += report_time - start_time
            trial.tuner_seconds += time.process_time() - report_time
            spent_step_count += 1
            if should_stop or len(trial.scores) == task.step_count:
                del running[trial_index]
    return trials


def tabulate_trials(trials: list[SimulatedTrial], step_count: int) -> pd.DataFrame:
    """Return a row per trial.

    `cost` is in full trainings, and is cumulative in the order in which the trials started. So are
    `training_seconds` and `tuner_seconds`. `score` is NaN unless the trial finished.
    """
    table = pd.DataFrame(
        {
            "cost": [len(trial.scores) for trial in trials],
            "training_seconds": [trial.training_seconds for trial in trials],
            "tuner_seconds": [trial.tuner_seconds for trial in trials],
        }
    ).cumsum()
    final_scores = [trial.scores[-1] if len(trial.scores) == step_count else nan for trial in trials]
    return table.assign(cost=table["cost"] / step_count, score=final_scores)


@contextmanager
def suppress_optuna_logs() -> Iterator[None]:
    """Suppress the line that Optuna logs for each study and trial."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
