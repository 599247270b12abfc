"""The hooks of the Lightning callback. Each of Lightning's two packages requires its own base class."""

import time
from typing import Any

from imfas_core.files import PathLike
from imfas_core.own_curves.decisions import should_stop


class StopHooks:
    """Sets `trainer.should_stop` when `should_stop` holds for the directory of one of the trainer's loggers.

    Args:
        run: The run's log path or name, if it is not the `log_dir` of a logger.
        decisions: The file given to `imfas watch --decisions`, if any.
    """

    def __init__(self, run: PathLike | None = None, decisions: PathLike | None = None) -> None:
        self.run = run
        self.decisions = decisions
        self.started_at = time.time()

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        """Ignore the decisions about an earlier run at the same path."""
        self.started_at = time.time()

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        """Check for a decision, which matters where validation runs several times per epoch."""
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._apply_decision(trainer)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """Check for a decision."""
        self._apply_decision(trainer)

    def _apply_decision(self, trainer: Any) -> None:
        is_stopped = False
        if trainer.is_global_zero:
            runs = [logger.log_dir for logger in trainer.loggers] if self.run is None else [self.run]
            is_stopped = any(
                should_stop(run, self.decisions, started_at=self.started_at) for run in runs if run
            )
        # All processes of a distributed training must stop at the same step.
        if trainer.strategy.reduce_boolean_decision(is_stopped, all=False):
            trainer.should_stop = True
