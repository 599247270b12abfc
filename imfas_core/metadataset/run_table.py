"""The table `MetaDataset.runs`: what the logs state about each run, besides its curve."""

import numpy as np
import pandas as pd

# The columns after `dataset` and `algorithm`, each with the value that stands for "unknown".
RUN_COLUMN_DEFAULTS: dict[str, str | float] = {
    "run": "",  # the run's name in the source
    "state": "",  # "running", "complete", "pruned" or "failed", according to the tracker
    "fidelity": np.nan,  # the latest fidelity with a score, as logged
    "score": np.nan,  # the score at that fidelity
    "logged_to": np.nan,  # the latest fidelity with a row in the log, even one without a score
    "planned": np.nan,  # the run's own planned length, in the unit of its dataset
    "updated_at": np.nan,  # the Unix time of the latest write to the run's log
}


def fill_run_columns(runs: pd.DataFrame) -> pd.DataFrame:
    """Return `runs` with each absent column of `RUN_COLUMN_DEFAULTS` appended."""
    absent_columns = {name: value for name, value in RUN_COLUMN_DEFAULTS.items() if name not in runs.columns}
    return runs.assign(**absent_columns) if absent_columns else runs


def append_unstarted_runs(runs: pd.DataFrame, datasets: list[str], algorithms: list[str]) -> pd.DataFrame:
    """Return `runs` with a row of default values for each pair of labels."""
    unstarted_runs = fill_run_columns(pd.DataFrame({"dataset": datasets, "algorithm": algorithms}))
    return pd.concat([runs, unstarted_runs], ignore_index=True)
