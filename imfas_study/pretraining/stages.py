"""The stages of pretraining, which differ in their searches, loss weights and learning rate."""

from collections.abc import Mapping
from typing import NamedTuple

from imfas_study.pretraining.sampler import FAMILY_PROBABILITIES

WARMUP_STEPS = 100
DECAY_FRACTION = 1 / 1.3  # of a cycle, over which the learning rate falls linearly to 0


class Cycle(NamedTuple):
    """One rise and decay of the learning rate. `start` and `stop` are fractions of all steps."""

    start: float
    stop: float
    peak_learning_rate: float


class Stage(NamedTuple):
    """The settings of a range of steps.

    Attributes:
        stop: The end of the range, as a fraction of all steps.
        cycle: The learning rate.
        family_probabilities: Of the synthetic searches.
        loss_weights: Of the terms of `compute_losses`.
        sweep_fraction: The fraction of a batch's searches that are really trained sweeps.
    """

    stop: float
    cycle: Cycle
    family_probabilities: Mapping[str, float]
    loss_weights: Mapping[str, float]
    sweep_fraction: float = 0.0

    def compute_learning_rate(self, step: int, step_count: int) -> float:
        """Return the learning rate of the step with index `step`."""
        start, stop = self.cycle.start * step_count, self.cycle.stop * step_count
        decay = (stop - step) / (stop - start) / DECAY_FRACTION
        return self.cycle.peak_learning_rate * min((step - start + 1) / WARMUP_STEPS, 1, decay)


MAIN_CYCLE, FINAL_CYCLE = Cycle(0, 0.8, 0.003), Cycle(0.8, 1, 0.0015)
RANKING_WEIGHTS = {
    "ranking": 1.0,
    "pairwise": 2.0,
    "incumbent": 3.0,
    "best_run": 0.6,
    "quantiles": 0.5,
    "correlation": 0.3,
}
# The ranking term favors searches whose order is settled, and so rewards overconfidence. Later stages shift
# weight to the proper scoring rules.
CALIBRATION_WEIGHTS = RANKING_WEIGHTS | {"ranking": 0.35, "pairwise": 4.0, "best_run": 1.0}
FINAL_FAMILY_PROBABILITIES = {
    "tuning": 0.21,
    "reward": 0.13,
    "sweep": 0.1,
    "recipes": 0.13,
    "annealing": 0.28,
    "boosting": 0.04,
    "unstable": 0.05,
    "noise_floor": 0.06,
}
STAGES = (
    Stage(0.3, MAIN_CYCLE, FAMILY_PROBABILITIES, RANKING_WEIGHTS),
    Stage(0.8, MAIN_CYCLE, FAMILY_PROBABILITIES, CALIBRATION_WEIGHTS),
    # The last stage adds searches in which most runs explode, and sweeps whose curves cross late.
    Stage(
        1,
        FINAL_CYCLE,
        FINAL_FAMILY_PROBABILITIES,
        CALIBRATION_WEIGHTS | {"ranking": 0.6},
        sweep_fraction=0.25,
    ),
)


def get_stage(step: int, step_count: int) -> Stage:
    """Return the stage of the step with index `step`."""
    return next(stage for stage in STAGES if step < stage.stop * step_count)
