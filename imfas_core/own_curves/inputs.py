"""The inputs of the command and the notebook: the metric, the running curves and their history."""

import re
from dataclasses import replace
from string.templatelib import Interpolation, Template
from typing import Any, NamedTuple

import numpy as np

from imfas_core import reading
from imfas_core.metadataset import Direction, MetaDataset
from imfas_core.utils.errors import InputError, Parameter, format_names
from imfas_core.utils.metrics import infer_metric_properties

UNNAMED_METRIC = "score"  # for a source that does not name its score, such as an Optuna study
MAX_LISTED_METRICS = 30
LOSS_NAME = re.compile(r"[a-z]+[\W_]*loss", re.IGNORECASE)  # a phase and "loss", as in val_loss or eval/loss


class Objective(NamedTuple):
    """The metric to optimize and its direction.

    Attributes:
        metric: The name of the metric in the logs.
        direction: "minimize" or "maximize".
        note: What was chosen on the user's behalf, or "" if both were given.
    """

    metric: str
    direction: Direction
    note: str = ""


def choose_objective(
    source: Any, metric: str | None = None, direction: Direction | None = None, **options: Any
) -> Objective:
    """Complete `metric` and `direction` from the source, where it leaves no doubt.

    Args:
        source: The logs, as for `read_curves`.
        metric: The user's choice, or None.
        direction: The user's choice, or None.
        **options: The arguments `columns`, `study` and `pattern` of `read_curves`.

    Raises:
        InputError: If the source leaves several choices. The message lists them.
    """
    if metric is not None and direction is not None:
        return Objective(metric, direction)
    alternatives: list[str] = []
    if metric is None:
        metric, alternatives = _choose_metric(reading.list_metrics(source, **options), direction)
    direction = direction or infer_metric_properties(metric).direction
    if direction is None and not options.get("pattern"):  # printed text states no direction
        direction = reading.get_direction(source, study=options.get("study"))
    if direction is None:
        raise InputError(
            t"The name {metric!r} does not say whether lower or higher is better. "
            t"Set {Parameter('direction', 'minimize')} or {Parameter('direction', 'maximize')}."
        )
    note = f"Chose to {direction} {metric!r}."
    if alternatives:
        note += f" The logs also have {format_names(alternatives)}."
    return Objective(metric, direction, note)


def _choose_metric(names: list[str], direction: Direction | None) -> tuple[str, list[str]]:
    """Return the only validation metric, or else the only validation loss, and the other such metrics."""
    if not names:
        return UNNAMED_METRIC, []
    properties = {name: infer_metric_properties(name) for name in names}
    if len(names) == 1 and properties[names[0]].phase in (None, "validation"):
        return names[0], []
    validation_names = [name for name in names if properties[name].phase == "validation"]
    validation_names = [name for name in validation_names if properties[name].direction is not None]
    candidates = [name for name in validation_names if direction in (None, properties[name].direction)]
    if len(candidates) > 1:
        candidates = [name for name in candidates if LOSS_NAME.fullmatch(name)]
    if len(candidates) != 1:
        raise InputError(
            t"The logs have no single validation metric. "
            t"Set {Parameter('metric')} to one of {format_names(names, MAX_LISTED_METRICS)}."
        )
    return candidates[0], [name for name in validation_names if name != candidates[0]]


def read_history(past: Any, past_planned: Any = None, **options: Any) -> MetaDataset:
    """Read finished searches. `options` are those of `read_curves`, and errors name `past_planned`."""
    try:
        return reading.read_curves(past, planned=past_planned, **options)
    except InputError as error:
        segments = [
            replace(segment, name="past_planned")
            if isinstance(segment, Parameter) and segment.name == "planned"
            else segment
            for segment in error.segments
        ]
        raise InputError(Template(*map(Interpolation, segments))) from None


def read_running(
    source: Any, history: MetaDataset | None, planned: Any = None, **options: Any
) -> MetaDataset:
    """Read the search in progress. If nothing states its plan, it takes the one plan of `history`."""
    running = reading.read_curves(source, planned=planned, **options)
    if running.planned is not None or history is None or history.planned is None or np.ptp(history.planned):
        return running
    # The plan also decides whether epochs that are logged from 0 are shifted, so the source is read again.
    return reading.read_curves(source, planned=history.planned[0], **options)
