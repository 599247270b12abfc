"""The stop callback for `transformers.Trainer`."""

import time
from typing import Any

from accelerate.utils import broadcast_object_list
from transformers import TrainerCallback

from imfas_core.files import PathLike
from imfas_core.own_curves.decisions import should_stop


class StopCallback(TrainerCallback):
    """Ends the training when `imfas watch` has decided to stop it. It checks after each evaluation.

    Args:
        run: The run's log path or name, if it is not the trainer's `output_dir`.
        decisions: The file given to `imfas watch --decisions`, if any.
    """

    def __init__(self, run: PathLike | None = None, decisions: PathLike | None = None) -> None:
        self.run = run
        self.decisions = decisions
        self.started_at = time.time()

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Ignore the decisions about an earlier run at the same path."""
        self.started_at = time.time()

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Check for a decision."""
        run = args.output_dir if self.run is None else self.run
        is_stopped = state.is_world_process_zero and should_stop(
            run, self.decisions, started_at=self.started_at
        )
        # All processes of a distributed training must stop at the same step.
        [is_stopped] = broadcast_object_list([is_stopped])
        if is_stopped:
            control.should_training_stop = True
