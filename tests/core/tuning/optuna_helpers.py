"""Optuna studies, curves and a stub forecaster that the tests of the pruner and the sampler share."""

from dataclasses import dataclass, field

import numpy as np
import optuna
import pandas as pd
from optuna.trial import TrialState, create_trial

import imfas_core as imfas

STEP_COUNT = 10
STUB_STD = 0.05


@dataclass(kw_only=True, eq=False)
class StubForecaster(imfas.Forecaster):
    """Forecasts each run's latest score, with the standard deviation `STUB_STD`. It records its inputs."""

    inputs: list = field(default_factory=list)
    learns = False

    def _forecast(self, curves):
        self.inputs.append(curves)
        latest_utility = pd.DataFrame(curves.run_utility).ffill(axis=1).fillna(0).to_numpy()[:, -1]
        observed_final = np.where(np.isneginf(latest_utility), -np.inf, curves.run_utility[:, -1])
        means = np.nan_to_num(latest_utility, neginf=0)
        return [imfas.Forecast.from_normal(mean=means, std=STUB_STD, observed_final=observed_final)]


def create_stub_pruner(planned=STEP_COUNT, **options):
    return imfas.Pruner(planned, ranker=StubForecaster(), **options)


def create_study(pruner=None, direction="maximize", **options):
    options.setdefault("sampler", optuna.samplers.RandomSampler(0))
    return optuna.create_study(direction=direction, pruner=pruner or create_stub_pruner(), **options)


def make_flat_curve(level, step_count=STEP_COUNT):
    return np.full(step_count, float(level))


def run_trial(study, scores, steps=None, value=None, params=None):
    """Run one trial, and return the number of reports after which it was pruned, or None."""
    if params:
        study.enqueue_trial(params)
    trial = study.ask({name: optuna.distributions.IntDistribution(0, 1000) for name in params or ()})
    steps = range(1, len(scores) + 1) if steps is None else steps
    for report_count, (step, score) in enumerate(zip(steps, scores, strict=True), 1):
        trial.report(score, step)
        if trial.should_prune():
            study.tell(trial, state=TrialState.PRUNED)
            return report_count
    study.tell(trial, scores[-1] if value is None else value)
    return None


def add_trial(study, scores, state=TrialState.COMPLETE, value=None, **attributes):
    value = (scores[-1] if value is None else value) if state == TrialState.COMPLETE else None
    reports = dict(enumerate(scores, 1))
    study.add_trial(create_trial(state=state, value=value, intermediate_values=reports, **attributes))


def report_scores(trial, scores):
    """Report `scores` as an objective does, and return the last one."""
    for step, score in enumerate(scores, 1):
        trial.report(score, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return scores[-1]
