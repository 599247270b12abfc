"""What runs are called in tables and figures: their own names, and the hyperparameters that differ."""

from collections import Counter
from collections.abc import Mapping
from numbers import Real

import numpy as np
import pandas as pd

from imfas_core.metadataset import MetaDataset

SIGNIFICANT_DIGITS = 3


def format_run_labels(curves: MetaDataset) -> list[str]:
    """Return a label per listed run, such as "version_3 (lr=0.01, width=64)".

    Labels are distinct within a dataset. A run that has no name in a source keeps its `algorithm` label.
    """
    return describe_runs(curves)["label"].tolist()


def describe_runs(curves: MetaDataset) -> pd.DataFrame:
    """Return a row per listed run, indexed by `dataset` and `algorithm`.

    The columns are `name`; `hyperparameters`, a dict of those that differ within the dataset; `details`, the
    text that tells the run apart beyond its name, or ""; and `label`, which joins `name` and `details`.
    """
    names = {}
    if curves.runs is not None:
        names = curves.runs.set_index(["dataset", "algorithm"])["run"].to_dict()
    rows = []
    for dataset, candidate_mask in zip(curves.datasets, curves.listed, strict=True):
        algorithms = [curves.algorithms[index] for index in candidate_mask.nonzero()[0]]
        configurations = _list_varying_hyperparameters(curves, algorithms)
        run_names = [names.get((dataset, algorithm), "") for algorithm in algorithms]
        name_counts = Counter(run_names)
        for algorithm, name, configuration in zip(algorithms, run_names, configurations, strict=True):
            details = ""
            if name and name_counts[name] > 1:
                details = algorithm
            elif name and "=" not in name:  # such a name spells out its hyperparameters already
                details = format_hyperparameters(configuration)
            label = f"{name} ({details})" if details else name or algorithm
            rows.append((dataset, algorithm, name or algorithm, configuration, details, label))
    table = pd.DataFrame(
        rows, columns=["dataset", "algorithm", "name", "hyperparameters", "details", "label"]
    )
    return table.set_index(["dataset", "algorithm"])


def list_processes(curves: MetaDataset) -> pd.DataFrame:
    """Return a row per training process. A candidate has several if it is trained with several seeds.

    Returns:
        The columns `dataset` and `algorithm`; `process`, its name in the source; `path`, its log directory or
        file, or ""; `name`, which is `process`, prefixed with `dataset/` if another dataset has it too; and
        `reached`, the candidate's latest fidelity.
    """
    runs = curves.runs
    if runs is None:
        runs = describe_runs(curves).index.to_frame(index=False).assign(run="", fidelity=np.nan)
    rows = []
    for run in runs.to_dict("records"):
        process_names, paths = [run["run"] or run["algorithm"]], [""]
        if isinstance(run.get("names"), str) and run["names"].count("\n") == run["paths"].count("\n"):
            process_names, paths = run["names"].split("\n"), run["paths"].split("\n")
        for process, path in zip(process_names, paths, strict=True):
            rows.append((run["dataset"], run["algorithm"], process, path, run["fidelity"]))
    table = pd.DataFrame(rows, columns=["dataset", "algorithm", "process", "path", "reached"])
    is_ambiguous = table.groupby("process")["dataset"].transform("nunique") > 1
    return table.assign(name=table["process"].mask(is_ambiguous, table["dataset"] + "/" + table["process"]))


def format_hyperparameters(configuration: Mapping[str, object]) -> str:
    """Return `name=value` pairs. Integers are exact, and other numbers have SIGNIFICANT_DIGITS."""
    return ", ".join(f"{name}={_format_value(value)}" for name, value in configuration.items())


def _format_value(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    number = float(value)
    return f"{number:.0f}" if number.is_integer() else f"{number:.{SIGNIFICANT_DIGITS}g}"


def _list_varying_hyperparameters(curves: MetaDataset, algorithms: list[str]) -> list[dict[str, object]]:
    """Return, for each algorithm, its values of the hyperparameters on which `algorithms` differ."""
    if curves.algorithm_features is None:
        return [{} for _ in algorithms]
    features = curves.algorithm_features.loc[algorithms]
    is_varying = features.dropna(how="all").nunique(dropna=False) > 1
    return [
        {str(name): value for name, value in row.items() if pd.notna(value)}
        for row in features.loc[:, is_varying].to_dict("index").values()
    ]
