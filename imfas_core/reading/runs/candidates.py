"""Which runs are the same candidate, and the candidate's label."""

import re
from collections.abc import Sequence

import pandas as pd

from imfas_core.reading.names import is_seed_name
from imfas_core.reading.runs.run import Run
from imfas_core.utils.hyperparameters import format_configuration_label

# The hyperparameter that holds a model's directory. Saved histories have it in their labels.
DIRECTORY_HYPERPARAMETER = "folder"
# Names that a tool generates for successive runs: a counter, a timestamp, or one default name.
SERIAL_NAME = re.compile(
    r"(trial|run|version|train|exp|experiment|job|slurm|candidate|log|metrics|history)[ _-]?\d*"
    r"|(ppo|a2c|dqn|sac|td3|ddpg)_\d+|[ _-]?\d+|\d{8}[_-]\d{6}|\d{9,}\.\d+|(\d{2,4}-\d\d-\d\d[_T ]?)+",
    re.IGNORECASE,
)
SEED_IN_NAME = re.compile(r"(^|[ _,/-]+)seed[ _=-]?\d+(?![^ _,/-])", re.IGNORECASE)


def assign_candidate_labels(dataset: str, runs: Sequence[Run]) -> tuple[list[str], pd.DataFrame | None]:
    """Return a label for each run of one search, and the hyperparameters by label, or None.

    A candidate is identified by its normalized hyperparameters if any were logged, and otherwise by its
    name. Runs share a label, and so are averaged, only if a logged seed distinguishes them.
    """
    labels, configurations = [], []
    seeds_by_label: dict[str, list[str]] = {}
    for run in runs:
        name = run.segment_names[0] if run.segment_names else run.name
        configuration = {key: value for key, value in run.hyperparameters.items() if not is_seed_name(key)}
        seed = "".join(f"{value}," for key, value in run.hyperparameters.items() if key not in configuration)
        if seed_match := SEED_IN_NAME.search(name):
            seed += seed_match[0]
        label = format_configuration_label(configuration) if configuration else to_label(dataset, name)
        previous_seeds = seeds_by_label.setdefault(label, [])
        is_new_seed = bool(seed) and all(previous_seeds[:1]) and seed not in previous_seeds
        previous_seeds.append(seed)
        if len(previous_seeds) > 1 and not is_new_seed:
            label += f" ({dataset}, run {len(previous_seeds)})"
        labels.append(label)
        configurations.append(configuration)
    return labels, pd.DataFrame(configurations, labels, dtype=object) if any(configurations) else None


def to_label(dataset: str, name: str) -> str:
    """Return a run's name without its seed. A serial name is prefixed, since it holds only in `dataset`."""
    name = remove_seed(name) or name
    return f"{dataset}/{name}" if SERIAL_NAME.fullmatch(name.rpartition("/")[2]) else name


def remove_seed(name: str) -> str:
    """Return `name` without a part such as "_seed3"."""
    return SEED_IN_NAME.sub("", name).lstrip(" _,/-") if SEED_IN_NAME.search(name) else name
