"""Meta-features of the rbv2 datasets: OpenML's qualities, stored as a CSV file after the first query."""

from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd
from filelock import FileLock
from tqdm import tqdm

from imfas_core.files import data_home, write_atomically
from imfas_core.utils.errors import InputError, format_names

QUALITIES_PATH = "openml/rbv2_qualities.csv"
# OpenML's permanent errors for one dataset: unknown, private, no qualities, processed with an error.
# Any other failure may be transient, so it must not be stored as a dataset without qualities.
PERMANENT_ERROR_CODES = (111, 112, 361, 362, 364)


def load_rbv2_qualities(list_dataset_ids: Callable[[], Iterable[str]]) -> pd.DataFrame:
    """Return the qualities, with a row per dataset id.

    Args:
        list_dataset_ids: Returns the ids to query. It is called only if the table is not stored yet.
    """
    path = data_home() / QUALITIES_PATH
    if not path.exists():
        dataset_ids = sorted(list_dataset_ids(), key=int)
        try:
            # Notebooks run concurrently, and the client's own cache is not safe for that.
            with write_atomically(path) as temporary_path, FileLock(path.with_name(".lock")):
                query_qualities(dataset_ids).to_csv(temporary_path)
        except Exception as error:  # the client also propagates the exceptions of its HTTP and XML libraries
            raise InputError(
                f"Could not get meta-features from OpenML ({type(error).__name__}). Try again, or put a "
                f"table at {path} (IMFAS_DATA sets this directory) with the column 'dataset' for OpenML's id "
                "and a column per meta-feature. With that one column alone, the study runs without them."
            ) from error
    return _read_qualities(path)


def query_qualities(dataset_ids: list[str]) -> pd.DataFrame:
    """Return a row per id with the dataset's qualities and `name`, NaN where OpenML has none."""
    from openml.datasets import get_dataset
    from openml.exceptions import OpenMLPrivateDatasetError, OpenMLServerException

    qualities, names = {}, {}
    for dataset_id in tqdm(dataset_ids, desc="OpenML qualities", leave=False):
        try:
            dataset = get_dataset(int(dataset_id), download_qualities=True)
            qualities[dataset_id] = dataset.qualities or {}
            names[dataset_id] = dataset.name
        except OpenMLPrivateDatasetError:
            continue
        except OpenMLServerException as error:
            if error.code not in PERMANENT_ERROR_CODES:
                raise
    if not any(qualities.values()):
        raise LookupError("OpenML has qualities for none of the datasets.")
    table = pd.DataFrame.from_dict(qualities, orient="index").reindex(dataset_ids).sort_index(axis=1)
    return table.assign(name=pd.Series(names)).rename_axis("dataset")


def _read_qualities(path: Path) -> pd.DataFrame:
    rule = "It must be comma-separated, with one row per 'dataset' and numbers in the other columns."
    try:
        # pandas' own float parser can lose the last digit.
        table = pd.read_csv(path, dtype=str).dropna(how="all")
        table = table.set_index("dataset").drop(columns="name", errors="ignore").astype(float)
    except (KeyError, ValueError) as error:
        raise InputError(f"{path}: {error}. {rule}") from error
    if table.index.has_duplicates:
        raise InputError(f"{path}: it repeats {format_names(table.index[table.index.duplicated()])}. {rule}")
    return table.dropna(axis=1, how="all")
