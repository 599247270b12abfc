"""Raw LCBench: 2,000 funnel-shaped networks, each trained on 35 datasets."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import ijson
import numpy as np
import pandas as pd
from tqdm import tqdm

from imfas_core.files import PathLike, data_home, write_atomically
from imfas_core.metadataset import MetaDataset
from imfas_core.sources.catalog import fetch_lcbench_file, load_lcbench_meta_features
from imfas_core.sources.direction import get_metric_direction
from imfas_core.sources.portfolio import Portfolio
from imfas_core.utils.errors import InputError, Parameter, make_unknown_name_error

# Indices into a log of 52 values, in which 0 is before training and 51 is the run's final result.
EPOCHS = [*range(5, 51, 5), 51]
# For each metric, the key of its log and the divisor of its values.
METRICS = {
    "accuracy": ("Train/val_accuracy", 100),
    "balanced_accuracy": ("Train/val_balanced_accuracy", 1),
    "cross_entropy": ("Train/val_cross_entropy", 1),
}
LOGS = METRICS | {"seconds": ("time", 1)}
HYPERPARAMETERS = [
    "batch_size",
    "learning_rate",
    "momentum",
    "weight_decay",
    "num_layers",
    "max_units",
    "max_dropout",
]
RUNS_CACHE_PATH = "lcbench/runs-v1.parquet"  # increment the number when the result of `read_runs` changes
CHUNK_BYTES = 2**20
NONFINITE_TOKEN = re.compile(rb'(?<![\w"])(NaN|-?Infinity)(?![\w"])')
PARSE_ERRORS = (zipfile.BadZipFile, ijson.JSONError, LookupError, AttributeError, TypeError, ValueError)


def load(name: str, metric: str | None, *, portfolio: Portfolio | None = None) -> MetaDataset:
    """Load the curves of a portfolio of configurations.

    Args:
        name: "lcbench", whose splits keep the configurations that their training datasets nominate, or
            "lcbench_paper", whose splits keep those of all datasets.
        metric: One of METRICS. The default is accuracy.
        portfolio: The rule by which a dataset nominates configurations. The default is the paper's.
    """
    metric = metric or "accuracy"
    portfolio = portfolio or Portfolio()
    if metric not in METRICS:
        raise make_unknown_name_error(f"{name} metric", metric, METRICS)
    if not isinstance(portfolio, Portfolio):
        raise InputError(t"{Parameter('portfolio')} must be a Portfolio, got {portfolio!r}.")

    meta_features = load_lcbench_meta_features()
    all_runs = _load_runs()
    runs = all_runs[all_runs["config"].isin(portfolio.choose(all_runs))]
    runs = runs.rename(columns={"config": "algorithm"})
    # The hyperparameter `learning_rate` must not be read as a logged learning-rate schedule.
    logs = runs.drop(columns=HYPERPARAMETERS).assign(fidelity=[EPOCHS] * len(runs))
    curves = MetaDataset.from_long(
        logs.explode(["fidelity", *LOGS]),
        metric=metric,
        direction=get_metric_direction(metric),
        meta_features=meta_features,
        algorithm_features=runs.groupby("algorithm")[HYPERPARAMETERS].first(),
        source="real, LCBench",
    )
    if name == "lcbench_paper":
        return replace(curves, source="real, LCBench, with a portfolio that test datasets helped to choose")
    nominees = portfolio.select_nominees(all_runs)
    return replace(curves, nominees={dataset: list(map(str, ids)) for dataset, ids in nominees.items()})


def final_results() -> pd.DataFrame:
    """Return a row per dataset and configuration, with the columns `dataset`, `config` and `final_*`.

    This is the input of `Portfolio.choose`. If `IMFAS_DATA/lcbench/final_results.parquet` exists, it is
    read in place of the archive.
    """
    path = data_home() / "lcbench" / "final_results.parquet"
    runs = pd.read_parquet(path) if path.exists() else _load_runs()
    return runs.filter(regex="^(dataset$|config$|final_)")


def read_runs(path: PathLike) -> pd.DataFrame:
    """Parse `data_2k_lw.json`, zipped or not, holding one dataset in memory at a time.

    Returns:
        A row per run: `dataset`, `config`, the hyperparameters, the final results, and each of LOGS as an
        array of its values at EPOCHS.
    """
    try:
        source = zipfile.Path(path, "data_2k_lw.json") if zipfile.is_zipfile(path) else Path(path)
        with source.open("rb") as file:
            datasets = tqdm(_iter_datasets(file), desc="LCBench", unit=" datasets", leave=False, delay=2)
            return pd.concat([_tabulate_runs(name, runs) for name, runs in datasets], ignore_index=True)
    except (OSError, *PARSE_ERRORS) as error:
        raise InputError(f"{path} is missing, truncated or not in LCBench's layout ({error!r}).") from error


def _load_runs() -> pd.DataFrame:
    """Return `read_runs` of the archive. The result is cached if the data directory is writable."""
    cache_path = data_home() / RUNS_CACHE_PATH
    with suppress(OSError, ValueError):
        return pd.read_parquet(cache_path)
    runs = read_runs(fetch_lcbench_file("data_2k_lw.zip"))
    with suppress(OSError), write_atomically(cache_path) as temporary_path:
        runs.to_parquet(temporary_path)
    return runs


def _iter_datasets(file: IO[bytes]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each dataset's name and its runs by configuration id."""
    parsed_items = ijson.sendable_list()
    parser = ijson.kvitems_coro(parsed_items, "", use_float=True)
    remainder = b""
    while chunk := file.read(CHUNK_BYTES):
        text, comma, remainder = (remainder + chunk).rpartition(b",")  # so that no token is split
        if comma:
            parser.send(_replace_nonfinite_tokens(text + comma))
        yield from parsed_items
        parsed_items.clear()
    parser.send(_replace_nonfinite_tokens(remainder) + b" ")
    parser.close()
    yield from parsed_items


def _replace_nonfinite_tokens(text: bytes) -> bytes:
    """Replace bare NaN and Infinity, which are not JSON, with "inf". Both mean that the run diverged."""
    return NONFINITE_TOKEN.sub(b'"inf"', text) if b"NaN" in text or b"Infinity" in text else text


def _tabulate_runs(dataset: str, runs: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(
        {"dataset": dataset, "config": int(config)}
        | {name: float(run["config"][name]) for name in HYPERPARAMETERS}
        | {name: float(value) for name, value in run["results"].items() if name.startswith("final_")}
        | {name: np.array(run["log"][key], float)[EPOCHS] / divisor for name, (key, divisor) in LOGS.items()}
        for config, run in runs.items()
    )
