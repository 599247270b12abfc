"""Benchmarks by name. A loader is imported on first use, so that checking a name imports nothing slow."""

from dataclasses import replace
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from imfas_core.files import data_home
from imfas_core.utils.errors import format_names, make_unknown_name_error

if TYPE_CHECKING:
    from imfas_core.metadataset import MetaDataset

RBV2_SCENARIOS = ("rbv2_super", "rbv2_svm", "rbv2_xgboost", "rbv2_ranger", "rbv2_rpart", "rbv2_aknn")
# Each loader is called as `load(name, metric, **options)`, and its options are keyword-only.
BENCHMARKS = {
    "lcdb": "imfas_core.sources.lcdb:load",
    **dict.fromkeys((*RBV2_SCENARIOS, "lcbench_surrogate"), "imfas_core.sources.yahpo:load"),
    **dict.fromkeys(("lcbench", "lcbench_paper"), "imfas_core.sources.lcbench:load"),
}
TABLE_LOADER = "imfas_core.sources.tables:load"
TABLE_PREFIX = "tables/"

_load_records: dict[tuple[str, str], dict[str, Any]] = {}


def load_benchmark(name: str, metric: str | None = None, **options: Any) -> MetaDataset:
    """Load a built-in benchmark, or the table in `IMFAS_DATA/tables/<name>/`.

    Args:
        name: The benchmark. A built-in name takes precedence, and "tables/<name>" always means the table.
        metric: The metric of the scores. The default is accuracy, or a table's only metric.
        **options: The benchmark's options, which docs/data.md lists.

    Returns:
        The learning curves. Their `source` says whether they are real or come from a surrogate.
    """
    check_benchmark(name)
    load = resolve_name(BENCHMARKS.get(name, TABLE_LOADER))
    parameters = signature(load).parameters.values()
    option_names = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    if unknown_options := options.keys() - option_names:
        raise make_unknown_name_error(f"{name} option", min(unknown_options), ["metric", *option_names])

    curves = load(name, metric, **options).to_horizon()
    curves = replace(
        curves,
        source=curves.source + _format_missing_meta_features(curves),
        planned=curves.fidelities[-1:].repeat(len(curves.datasets)),
    )
    _load_records[name, curves.checksum] = {
        "benchmark": name,
        "metric": curves.metric,
        "shape": curves.scores.shape,
        "source": curves.source,
        "checksum": curves.checksum,
    }
    return curves


def list_loaded_benchmarks() -> list[dict[str, Any]]:
    """Return the `benchmark`, `metric`, `shape`, `source` and `checksum` of each load in this process."""
    return list(_load_records.values())


def check_benchmark(name: str) -> None:
    """Raise InputError, with the closest valid name, unless `load_benchmark` accepts `name`."""
    if name not in BENCHMARKS and name.removeprefix(TABLE_PREFIX) not in (tables := find_table_directories()):
        raise make_unknown_name_error("benchmark", name, dict.fromkeys([*BENCHMARKS, *tables]))


def find_table_directories() -> dict[str, Path]:
    """Return the directories in `IMFAS_DATA/tables/` by name."""
    paths = sorted((data_home() / TABLE_PREFIX).glob("[!.]*"))
    return {path.name: path for path in paths if path.is_dir()}


def _format_missing_meta_features(curves: MetaDataset) -> str:
    """Return a suffix for `curves.source` that names the datasets without meta-features."""
    if curves.meta_features is None:
        return "; no meta-features"
    missing_datasets = curves.meta_features.index[curves.meta_features.isna().all(axis=1)]
    return f"; no meta-features for {format_names(missing_datasets, 3)}" if len(missing_datasets) else ""
