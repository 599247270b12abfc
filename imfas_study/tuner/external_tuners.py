"""The schedulers of Ray Tune and Syne Tune, driven through their callbacks with no cluster.

Each library is imported on use. Syne Tune is not a dependency of this project.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from math import isfinite
from types import SimpleNamespace
from typing import Any

import numpy as np

from imfas_core.tuning.space import Params, SearchSpace
from imfas_study.tuner.simulation import Tuner
from imfas_study.tuner.suites import Task


class RayAshaTuner:
    """Ray Tune's `ASHAScheduler` with its defaults, on random configurations."""

    def __init__(self, task: Task, seed: int) -> None:
        from ray.tune.schedulers import ASHAScheduler

        mode = "max" if task.direction == "maximize" else "min"
        self._scheduler = ASHAScheduler(time_attr="step", metric="score", mode=mode, max_t=task.step_count)
        self._space, self._rng = SearchSpace(task.space), np.random.default_rng(seed)

    def start_trial(self, trial_index: int) -> Params:
        """Return the hyperparameters of a new trial."""
        self._scheduler.on_trial_add(None, SimpleNamespace(trial_id=trial_index))
        return self._space.decode(self._space.sample(self._rng, 1)[0])

    def report_score(self, trial_index: int, step: int, score: float) -> bool:
        """Record a score, and return whether to stop the trial. A diverged trial always stops."""
        trial, result = SimpleNamespace(trial_id=trial_index), {"step": step, "score": score}
        return not isfinite(score) or self._scheduler.on_trial_result(None, trial, result) == "STOP"


class SyneTuneCqrTuner:
    """Syne Tune's `ASHACQR` with its defaults, on the unit cube."""

    def __init__(self, task: Task, seed: int) -> None:
        from syne_tune.config_space import uniform
        from syne_tune.optimizer.baselines import ASHACQR

        self._space = SearchSpace(task.space)
        self._coordinate_names = [f"x{index}" for index in range(self._space.dimension_count)]
        self._scheduler = ASHACQR(
            {name: uniform(0, 1) for name in self._coordinate_names},
            metric="score",
            time_attr="step",
            max_t=task.step_count,
            do_minimize=task.direction == "minimize",
            random_seed=seed,
        )
        self._trials: dict[int, Any] = {}

    def start_trial(self, trial_index: int) -> Params:
        """Return the hyperparameters of a new trial."""
        from syne_tune.backend.trial_status import Trial

        coordinates = self._scheduler.suggest().config
        self._trials[trial_index] = Trial(trial_index, coordinates, datetime.now(UTC))
        self._scheduler.on_trial_add(self._trials[trial_index])
        return self._space.decode(np.array([coordinates[name] for name in self._coordinate_names]))

    def report_score(self, trial_index: int, step: int, score: float) -> bool:
        """Record a score, and return whether to stop the trial. A diverged trial always stops."""
        trial, result = self._trials[trial_index], {"step": step, "score": score}
        return not isfinite(score) or self._scheduler.on_trial_result(trial, result) == "STOP"


EXTERNAL_TUNERS: dict[str, Callable[[Task, int], Tuner]] = {
    "ray_asha": RayAshaTuner,
    "syne_tune_cqr": SyneTuneCqrTuner,
}
