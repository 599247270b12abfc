"""The CPU time of one proposal by imfas.Sampler at 200 and 2,000 trials, and by GPSampler at 200."""

import time

import numpy as np
import optuna
from optuna.distributions import FloatDistribution
from optuna.samplers import BaseSampler, GPSampler
from optuna.trial import TrialState, create_trial

import imfas_core as imfas

SPACE = {f"x{index}": FloatDistribution(0, 1) for index in range(7)}
STEP_COUNT = 20
PROPOSAL_COUNT = 5


def build_trial(params: dict[str, float]) -> optuna.trial.FrozenTrial:
    """Return a completed trial with a whole curve, which is the most work for both samplers."""
    final_loss = sum((value - 0.3) ** 2 for value in params.values())
    reports = {step: final_loss + 1 / step - 1 / STEP_COUNT for step in range(1, STEP_COUNT + 1)}
    return create_trial(value=final_loss, params=params, distributions=SPACE, intermediate_values=reports)


def measure_proposal_seconds(sampler: BaseSampler, trial_count: int) -> float:
    """Return the mean time of `PROPOSAL_COUNT` proposals. The first one has nothing cached."""
    study = optuna.create_study(sampler=sampler, pruner=imfas.Pruner(STEP_COUNT))
    for point in np.random.default_rng(0).random((trial_count, len(SPACE))):
        study.add_trial(build_trial(dict(zip(SPACE, point.tolist(), strict=True))))
    seconds = 0.0
    for _ in range(PROPOSAL_COUNT):
        start_time = time.process_time()
        trial = study.ask(SPACE)
        seconds += time.process_time() - start_time
        completed = build_trial(trial.params)
        for step, score in completed.intermediate_values.items():
            trial.report(score, step)
        study.tell(trial, completed.value, TrialState.COMPLETE)
    return seconds / PROPOSAL_COUNT


def main() -> None:
    """Print the times and their ratios."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for sampler in (imfas.Sampler(seed=0), GPSampler(seed=0)):
        measure_proposal_seconds(sampler, 10)  # This loads the lazily imported modules.
    seconds = measure_proposal_seconds(imfas.Sampler(seed=0), 200)
    large_study_seconds = measure_proposal_seconds(imfas.Sampler(seed=0), 2000)
    gp_seconds = measure_proposal_seconds(GPSampler(seed=0), 200)
    print(f"imfas.Sampler, 200 trials: {seconds:.3f} s, {seconds / gp_seconds:.2f} of GPSampler's time")
    growth = large_study_seconds / seconds
    print(f"imfas.Sampler, 2,000 trials: {large_study_seconds:.3f} s, {growth:.1f} times as long")
    print(f"GPSampler, 200 trials: {gp_seconds:.3f} s")


if __name__ == "__main__":
    main()
