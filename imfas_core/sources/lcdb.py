"""LCDB 1.0: real curves of 20 scikit-learn classifiers over training-set size, bundled with the package.

By Mohr, Viering, Loog and van Rijn, under the MIT licence in `lcdb.LICENSE`. To rebuild the file:

    pip download --no-deps lcdb==0.1.0
    python -m imfas_core.sources.lcdb lcdb-0.1.0.tar.gz
"""

import hashlib
import sys
import tarfile
from pathlib import Path

import pandas as pd

from imfas_core.files import PathLike
from imfas_core.metadataset import MetaDataset
from imfas_core.utils.errors import InputError, make_unknown_name_error

BUNDLE_PATH = Path(__file__).with_name("lcdb.imfas")
ARCHIVE_SHA256 = "450ea69b249866298653f718d66a825e3d19a4024dd4ff140b89f2e04d4777ae"
FIDELITY_COUNT = 10
MIN_FINISHED_LEARNERS = 15


def load(name: str, metric: str | None) -> MetaDataset:
    """Load the bundled curves. The only `metric` is accuracy."""
    if metric not in (None, "accuracy"):
        raise make_unknown_name_error(f"{name} metric", metric, ["accuracy"])
    return MetaDataset.load(BUNDLE_PATH)


def build_from_archive(path: PathLike) -> MetaDataset:
    """Build the curves from the source archive of the `lcdb` package, without running any of its code."""
    with Path(path).open("rb") as file:
        if (sha256 := hashlib.file_digest(file, "sha256").hexdigest()) != ARCHIVE_SHA256:
            raise InputError(f"{path}: expected the SHA-256 of lcdb 0.1.0, {ARCHIVE_SHA256}, got {sha256}.")
    with tarfile.open(path) as archive:
        runs = pd.read_csv(archive.extractfile("lcdb-0.1.0/lcdb/database-accuracy.csv"))
        datasets = pd.read_csv(archive.extractfile("lcdb-0.1.0/lcdb/datasets.csv"))
    return build_from_runs(runs, datasets)


def build_from_runs(runs: pd.DataFrame, datasets: pd.DataFrame) -> MetaDataset:
    """Average the runs over seeds, at each dataset's last FIDELITY_COUNT training-set sizes.

    A dataset is dropped if it has fewer sizes, or fewer than MIN_FINISHED_LEARNERS learners at the last.

    Args:
        runs: LCDB's table with a row per dataset, learner, size and seed.
        datasets: LCDB's table with a row per dataset: `openmlid`, `Name` and the meta-features.
    """
    table = runs.groupby(["openmlid", "learner", "size_train"], as_index=False).agg(
        accuracy=("score_valid", "mean"), seconds=("traintime", "mean")
    )
    index_from_end = table.groupby("openmlid")["size_train"].rank(method="dense", ascending=False) - 1
    finished_count = (index_from_end == 0).groupby(table["openmlid"]).transform("sum")
    size_count = index_from_end.groupby(table["openmlid"]).transform("max") + 1
    # Sizes grow by √2, except in the last step, so all datasets share one nominal grid.
    table["fidelity"] = (2 ** (-index_from_end / 2)).round(4)
    is_complete_dataset = (size_count >= FIDELITY_COUNT) & (finished_count >= MIN_FINISHED_LEARNERS)
    table = table[is_complete_dataset & (index_from_end < FIDELITY_COUNT)]

    # Names repeat and some are missing, so a label includes the OpenML id.
    meta_features = datasets.set_index("openmlid").reindex(table["openmlid"].unique())
    labels = meta_features.pop("Name").fillna("unnamed") + " (" + meta_features.index.astype(str) + ")"
    table["dataset"] = table["openmlid"].map(labels)
    table["algorithm"] = table["learner"].str.split(".").str[-1]
    return MetaDataset.from_long(
        table.round(8),  # equal means must tie, whatever the order of summation
        metric="accuracy",
        direction="maximize",
        meta_features=meta_features.set_axis(pd.Index(labels)),
        source="real, LCDB 1.0",
    )


if __name__ == "__main__":
    build_from_archive(sys.argv[1]).save(BUNDLE_PATH)
