"""The direction of a benchmark's metric. yahpo-gym's own list is not used, because it minimizes F1."""

from imfas_core.utils.errors import InputError, Parameter
from imfas_core.utils.metrics import Direction, infer_metric_properties


def get_metric_direction(metric: str) -> Direction:
    """Return the direction that the name `metric` implies, or raise InputError if it implies none."""
    direction = infer_metric_properties(metric).direction
    if direction is None:
        raise InputError(
            t"The name {metric!r} does not say whether higher is better. Pass "
            t"{Parameter('direction', 'maximize')} or {Parameter('direction', 'minimize')}, or rename the "
            t"column to a standard metric, such as 'accuracy' or 'loss'."
        )
    return direction
