"""Display names for YAHPO Gym's datasets, whose labels are OpenML ids."""

import pandas as pd

from imfas_core.files import data_home
from imfas_core.metadataset import MetaDataset
from imfas_core.sources.catalog import LCBENCH_TASKS
from imfas_core.sources.qualities import QUALITIES_PATH


def get_dataset_titles(curves: MetaDataset) -> dict[str, str]:
    """Return a title for each dataset label: "name (id)" for YAHPO's datasets, and otherwise the label."""
    if "YAHPO" not in curves.source:
        return {label: label for label in curves.datasets}
    # rbv2's labels are dataset ids, and LCBench's are task ids.
    names = _read_rbv2_names() if "rbv2" in curves.source else LCBENCH_TASKS
    return {label: f"{names.get(label, 'OpenML')} ({label})" for label in curves.datasets}


def _read_rbv2_names() -> dict[str, str]:
    path = data_home() / QUALITIES_PATH
    table = pd.read_csv(path, dtype=str) if path.exists() else pd.DataFrame()
    return dict(table.reindex(columns=["dataset", "name"]).dropna().to_numpy())
