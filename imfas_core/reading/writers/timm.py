"""The output directory of timm's train.py.

Rules:
- summary.csv has a row per epoch, counted from 0, and args.yaml has the command line.
- The scheduler decides how many epochs are trained, which may be more than `epochs`.
- A resumed run gets a new directory, unless `--experiment` names one.
"""

import math
from typing import Any

from imfas_core.reading.files.directory import Directory
from imfas_core.reading.options import ReadOptions
from imfas_core.reading.runs.run import RunLog
from imfas_core.reading.writers.plain import add_directory_hyperparameters, read_trainer_csv

SCHEDULER_ARGUMENTS = ("sched", "cooldown_epochs")
CYCLIC_SCHEDULERS = ("cosine", "tanh", "poly")
# Only schedulers with `get_cycle_length` add the cooldown.
SCHEDULERS_WITH_COOLDOWN = (*CYCLIC_SCHEDULERS, "wsd", "rsqrt")
DEFAULT_WARMUP_EPOCHS = 5


def read_logs(directory: Directory, options: ReadOptions) -> list[RunLog]:
    """Return the log of an output directory."""
    if "args.yaml" not in directory.file_names or not (
        log := read_trainer_csv(directory, "summary.csv", options)
    ):
        return []
    arguments = add_directory_hyperparameters(log, directory)
    if any(name in arguments for name in SCHEDULER_ARGUMENTS) and "epoch" in log.runs[0].plans:
        log.set_run_fields(plans={"epoch": count_planned_epochs(arguments)}, counter_offset=1)
    return [log]


def count_planned_epochs(arguments: dict[str, Any]) -> float:
    """Return the number of epochs that `create_scheduler_v2` gives for these command-line arguments."""
    epoch_count, scheduler = float(arguments["epochs"]), arguments.get("sched", "cosine")
    if scheduler in CYCLIC_SCHEDULERS:
        cycle_count = max(int(arguments.get("lr_cycle_limit") or 1), 1)
        growth = float(arguments.get("lr_cycle_mul") or 1)
        relative_length = cycle_count if growth == 1 else (growth**cycle_count - 1) / (growth - 1)
        epoch_count = math.floor(epoch_count * relative_length)
    if scheduler in SCHEDULERS_WITH_COOLDOWN:
        epoch_count += float(arguments.get("cooldown_epochs") or 0)
    if arguments.get("warmup_prefix"):
        epoch_count += float(arguments.get("warmup_epochs", DEFAULT_WARMUP_EPOCHS))
    return epoch_count
