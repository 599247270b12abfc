"""Keras's `History.history`, saved as a table with no column for the epoch.

Rules of `Model.fit`:
- The history has one row per epoch, and always has `loss`.
- With validation data, each metric NAME is repeated as val_NAME. Callbacks may add the learning rate.

The files of `CSVLogger` have an `epoch` column, and are read as plain logs.
"""

import numpy as np
import pandas as pd

from imfas_core.reading.names import is_learning_rate_name
from imfas_core.reading.tables.columns import LogColumns, convert_table
from imfas_core.reading.tables.raw_table import RawTable
from imfas_core.utils.metrics import infer_metric_properties

VALIDATION_PREFIX = "val_"


def is_history_table(table: RawTable) -> bool:
    """Return whether `table` has only the columns of a history, and so no hyperparameter or label."""
    names = {name for name in table.normalized_header if name and not is_learning_rate_name(name)}
    if "loss" not in names or "fidelity" in table.names.user_columns:
        return False
    training_names = {name for name in names if not name.startswith(VALIDATION_PREFIX)}
    return all(
        VALIDATION_PREFIX + name in names or infer_metric_properties(name).direction
        for name in training_names
    )


def convert_history_table(table: RawTable) -> LogColumns:
    """Return the columns of a history, with epochs from 0 as Keras counts them."""
    columns = convert_table(table)
    # A blank row, or a row of units, is no epoch.
    is_epoch = pd.DataFrame(columns).select_dtypes(float).notna().any(axis=1).to_numpy()
    epochs = np.arange(is_epoch.sum(), dtype=float)
    return {name: values[is_epoch] for name, values in columns.items()} | {"epoch": epochs}
