"""Which rows of one run's log form its curve, after resumes, restarts and evaluations of the final model."""

import numpy as np

from imfas_core.reading.options import Restarts
from imfas_core.reading.runs.run import Run
from imfas_core.utils.curves import Array
from imfas_core.utils.errors import InputError, Parameter

# Distinct counter values that decrease in more than this fraction of rows were sorted by another column.
MAX_RESUME_FRACTION = 0.25


def is_evaluation_only(run: Run) -> bool:
    """Return whether all rows are at epoch 0 and step 0, as when a new Lightning trainer only validates."""
    has_epochs_and_steps = len(run.counters) > 1 and len(run.scores) > 0
    return has_epochs_and_steps and not any(counter.any() for counter in run.counters.values())


def drop_final_evaluation(run: Run) -> Run:
    """Return the run without the rows of a validation that followed training.

    During training, Lightning logs the index of the latest step. `Trainer.validate` logs the number of
    steps, which is one more. Its loggers pass both on to CSV files, TensorBoard and MLflow.
    """
    if not {"epoch", "step"} <= run.counters.keys():
        return run
    scored_rows = np.flatnonzero(~np.isnan(run.scores))
    epochs, steps = run.counters["epoch"][scored_rows], run.counters["step"][scored_rows]
    is_lightning = run.counter_offset == 1
    training_count = int(np.flatnonzero(steps != steps[-1:]).max(initial=-1)) + 1
    if training_count < (1 if is_lightning else 2):
        return run
    last_epoch, last_step = epochs[training_count - 1], steps[training_count - 1]
    steps_per_epoch = (last_step + 1) / (last_epoch + 1)
    is_in_new_epoch = epochs[-1] > last_epoch and steps[-1] in (last_step + 1, epochs[-1] * steps_per_epoch)
    is_of_checkpoint = is_lightning and steps[-1] - 1 in steps
    if not (is_in_new_epoch or is_of_checkpoint):
        return run
    # If every step is logged, a validation cannot be distinguished from one more step.
    logs_every_step = steps[0] <= 0 or (np.diff(steps[:training_count]) == 1).any()
    if logs_every_step or (epochs % 1).any():
        return run
    return run.select_rows(np.arange(scored_rows[training_count]))


def estimate_last_epoch_fraction(epochs: Array, steps: Array | None) -> float:
    """Return the fraction of its last epoch that a run has trained, given the counters of its scores.

    It is below 1 only if that epoch has fewer scores, and spans fewer steps, than every earlier epoch.
    """
    epoch_ends = np.flatnonzero(np.diff(epochs))
    if not len(epoch_ends) or len(epoch_ends) == len(epochs) - 1 or (epochs % 1).any():
        return 1.0
    fraction = (len(epochs) - 1 - epoch_ends[-1]) / np.diff(epoch_ends, prepend=-1).min()
    if steps is not None and (np.diff(steps) >= 0).all():
        shortest_span = np.diff(steps[epoch_ends], prepend=0).min()
        if steps[-1] - steps[epoch_ends[-1]] >= shortest_span:
            return 1.0
    return min(float(fraction), 1.0)


def select_curve_rows(
    name: str, counter: Array, scores: Array, steps: Array | None, restarts: Restarts | None
) -> tuple[Array, Array]:
    """Return the indices of the rows that form the curve, and their fidelities.

    Args:
        name: The run's name, for an error message.
        counter: (row_count,) the counter of each score, in the order logged.
        scores: (row_count,)
        steps: (row_count,) a finer counter that orders the rows within one value of `counter`, or None.
        restarts: The meaning of a counter that returns to its start.
    """
    if (np.diff(counter) > 0).all():
        return np.arange(len(counter)), counter
    distinct_values, positions = np.unique(counter, return_inverse=True)
    if _is_sorted_by_other_column(counter, distinct_values):
        return counter.argsort(), distinct_values
    if steps is not None:
        positions = positions * len(counter) + np.unique(steps, return_inverse=True)[1]

    restart_rows = _find_restart_rows(counter, positions, scores, restarts)
    if len(restart_rows) and steps is not None and (np.diff(steps) > 0).all():
        restarts = "continued"  # the epoch counter was reset, but the step counter was not
    if len(restart_rows) and restarts is None:
        problem = "returns to its start" if np.ptp(positions) else "never changes"
        raise InputError(
            t"the counter of {name!r} {problem}, at {counter[restart_rows[0]]:g}. If training went on from "
            t"there, pass {Parameter('restarts', 'continued')}. If it began again and only the last attempt "
            t"counts, pass {Parameter('restarts', 'fresh')}. If the rows are of several runs, name the "
            t"column that identifies them, as in {Parameter('columns', {'algorithm': 'NAME'})}."
        )

    attempts = np.split(np.arange(len(counter)), restart_rows)
    selected_rows: list[Array] = []
    fidelities: list[Array] = []
    for rows in attempts[-1:] if restarts == "fresh" else attempts:
        rows = _drop_overwritten_rows(rows, counter, positions)
        previous_training = fidelities[-1][-1] + (distinct_values[0] == 0) if fidelities else 0
        selected_rows.append(rows)
        fidelities.append(counter[rows] + previous_training)
    return np.concatenate(selected_rows), np.concatenate(fidelities)


def starts_at_origin(counter: Array, offset: float = 0) -> bool:
    """Return whether a log's first row is within one logging interval of the start of training."""
    return bool(counter[0] + offset <= np.diff(counter).max(initial=1))


def _is_sorted_by_other_column(counter: Array, distinct_values: Array) -> bool:
    """A resume repeats counter values, or at least starts from the lowest one and rarely steps back."""
    if len(distinct_values) < len(counter):
        return False
    is_regular = not np.ptp(np.diff(distinct_values))
    steps_back_often = (np.diff(counter) < 0).mean() > MAX_RESUME_FRACTION
    return bool(counter[0] != distinct_values[0] or is_regular or steps_back_often)


def _find_restart_rows(counter: Array, positions: Array, scores: Array, restarts: Restarts | None) -> Array:
    if not np.ptp(positions):
        # Repeats of one row with one score are duplicates, unless the user said otherwise.
        is_restart = np.diff(scores) != 0 if restarts is None else np.ones(len(scores) - 1, bool)
    else:
        returns_to_first_value = (np.diff(counter) < 0) & (counter[1:] <= counter[0])
        returns_to_first_position = (np.diff(positions) < 0) & (positions[1:] <= positions[0])
        is_restart = (returns_to_first_value | returns_to_first_position) & starts_at_origin(
            np.unique(counter)
        )
    return np.flatnonzero(is_restart) + 1


def _drop_overwritten_rows(rows: Array, counter: Array, positions: Array) -> Array:
    """A row replaces all earlier rows from its position on, and a counter value keeps its last score."""
    earliest_remaining = np.minimum.accumulate(positions[rows][::-1])[::-1]
    rows = rows[positions[rows] < np.append(earliest_remaining[1:], np.inf)]
    return rows[np.diff(counter[rows], append=np.inf) > 0]
