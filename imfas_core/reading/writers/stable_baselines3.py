"""The monitor.csv of Stable-Baselines3.

`Monitor` writes a row per episode: its return `r`, its length `l`, and the time `t`. The library's
progress.csv and progress.json are plain logs, with the counter `time/total_timesteps`.
"""

import numpy as np

from imfas_core.reading.runs.run import LOGGED_NAN
from imfas_core.reading.tables.columns import LogColumns
from imfas_core.reading.tables.raw_table import RawTable

MONITOR_COLUMNS = ["r", "l", "t"]


def is_monitor_table(table: RawTable) -> bool:
    """Return whether `table` has the header of a monitor file."""
    return table.normalized_header[: len(MONITOR_COLUMNS)] == MONITOR_COLUMNS


def convert_monitor_table(table: RawTable) -> LogColumns:
    """Return the episodes' returns, at the total number of timesteps so far."""
    returns = table.read_numbers(MONITOR_COLUMNS.index("r"), LOGGED_NAN)
    lengths = table.read_numbers(MONITOR_COLUMNS.index("l"))
    return {"r": returns, "step": np.nancumsum(lengths)}
