"""Whole searches by Optuna studies: imfas's sampler and pruner, and Optuna's own."""

from collections.abc import Callable
from typing import NamedTuple

import optuna
from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, SuccessiveHalvingPruner
from optuna.samplers import BaseSampler, GPSampler, TPESampler

import imfas_core as imfas
from imfas_core.utils.errors import make_unknown_name_error
from imfas_study.tuner.simulation import (
    OptunaTuner,
    SimulatedTrial,
    simulate_search,
    suppress_optuna_logs,
)
from imfas_study.tuner.suites import Task


class OptunaSetup(NamedTuple):
    """Factories of a sampler, from a seed, and of a pruner, from the number of steps in a full trial."""

    create_sampler: Callable[[int], BaseSampler]
    create_pruner: Callable[[int], BasePruner]


def _create_tpe_sampler(seed: int) -> BaseSampler:
    return TPESampler(seed=seed)


def _create_halving_pruner(step_count: int) -> BasePruner:
    return SuccessiveHalvingPruner(min_resource=2, reduction_factor=2)


def _create_imfas_pruner(step_count: int) -> BasePruner:
    return imfas.Pruner(step_count)


SAMPLER_WITH_PRUNER = "sampler_pruner"
OPTUNA_BASELINES = ("tpe_median", "tpe_hyperband", "tpe_halving")
OPTUNA_SETUPS = {
    SAMPLER_WITH_PRUNER: OptunaSetup(lambda seed: imfas.Sampler(seed=seed), _create_imfas_pruner),
    "tpe_pruner": OptunaSetup(_create_tpe_sampler, _create_imfas_pruner),
    "tpe_median": OptunaSetup(_create_tpe_sampler, lambda step_count: MedianPruner()),
    "tpe_hyperband": OptunaSetup(_create_tpe_sampler, lambda step_count: HyperbandPruner(1, step_count)),
    "tpe_halving": OptunaSetup(_create_tpe_sampler, _create_halving_pruner),
    "gp_median": OptunaSetup(lambda seed: GPSampler(seed=seed), lambda step_count: MedianPruner()),
}


@suppress_optuna_logs()
def run_optuna_search(
    tuner: str, task: Task, budget: float, seed: int, worker_count: int = 1
) -> list[SimulatedTrial]:
    """Return the trials of `simulate_search` for the entry `tuner` of `OPTUNA_SETUPS`."""
    if tuner not in OPTUNA_SETUPS:
        raise make_unknown_name_error("tuner", tuner, OPTUNA_SETUPS)
    setup = OPTUNA_SETUPS[tuner]
    study = optuna.create_study(
        direction=task.direction,
        sampler=setup.create_sampler(seed),
        pruner=setup.create_pruner(task.step_count),
        study_name=f"{task.name} {seed}",  # HyperbandPruner derives its brackets from the name.
    )
    return simulate_search(OptunaTuner(study, task), task, budget, seed, worker_count)
