"""The library's data structure: learning curves by dataset, algorithm and fidelity.

Modules:
    metadataset.py    the `MetaDataset` class
    storage.py        the arrays of the runs, with one row per run
    run_table.py      what the logs state about each run, besides its curve
    long_table.py     conversion of a table with one row per score
    splits.py         random partitions of the datasets
    serialization.py  JSON encoding of tables, and the checksum
"""

from imfas_core.metadataset.metadataset import FIDELITY_TOLERANCE, MetaDataset, Target
from imfas_core.metadataset.run_table import RUN_COLUMN_DEFAULTS
from imfas_core.metadataset.storage import MAX_CELLS
from imfas_core.utils.metrics import Direction

__all__ = [
    "FIDELITY_TOLERANCE",
    "MAX_CELLS",
    "RUN_COLUMN_DEFAULTS",
    "Direction",
    "MetaDataset",
    "Target",
]
