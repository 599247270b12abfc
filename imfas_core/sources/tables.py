"""Benchmarks that are tables in `IMFAS_DATA/tables/<name>/`."""

from dataclasses import replace
from pathlib import Path

from imfas_core.metadataset import MetaDataset
from imfas_core.reading import list_metrics, read_curves
from imfas_core.reading.names import normalize_name
from imfas_core.sources import RBV2_SCENARIOS, TABLE_PREFIX, find_table_directories
from imfas_core.sources.direction import get_metric_direction
from imfas_core.utils.errors import InputError, Parameter, format_names
from imfas_core.utils.metrics import Direction

# A table does not record its origin. These are the tables of the published results.
ORIGINS = {
    "lcdb": "real, LCDB 1.0",
    "lcbench_raw_loss": "real, LCBench",
    "metalc": "real, Meta-learning from Learning Curves",
    **dict.fromkeys((*RBV2_SCENARIOS, "lcbench_surrogate"), "surrogate, YAHPO Gym"),
    **{f"{name}_prerelease": "stand-in, YAHPO Gym's pre-release surrogate" for name in RBV2_SCENARIOS},
}
# By table and metric, where the metric's name implies none.
DIRECTIONS: dict[tuple[str, str], Direction] = {("metalc", "score"): "maximize"}


def load(name: str, metric: str | None, *, direction: Direction | None = None) -> MetaDataset:
    """Load a directory's table of curves, with its feature tables if it has any.

    Args:
        name: The directory's name, with or without "tables/".
        metric: The column of scores. The default is accuracy, or the only metric.
        direction: "maximize" or "minimize". The default is what the metric's name implies.
    """
    directory = find_table_directories()[name.removeprefix(TABLE_PREFIX)]
    curves_path = _find_table(directory, "curves")
    if curves_path is None:
        raise InputError(f"{directory} must contain a table named curves.parquet or curves.csv.")
    metric = metric or _select_default_metric(curves_path)
    curves = read_curves(
        curves_path,
        metric=metric,
        direction=direction or DIRECTIONS.get((directory.name, metric)) or get_metric_direction(metric),
        meta_features=_find_table(directory, "meta_features"),
        algorithm_features=_find_table(directory, "algorithm_features"),
    )
    origin = ORIGINS.get(directory.name, "own curves")
    return replace(curves, source=f"{origin}, from {TABLE_PREFIX}{directory.name}")


def _find_table(directory: Path, stem: str) -> Path | None:
    """Return the file named `stem`, with any suffix and capitalization, or None."""
    paths = sorted(
        path for path in directory.iterdir() if normalize_name(path.name.partition(".")[0]) == stem
    )
    if len(paths) > 1:
        raise InputError(
            f"{directory} contains {format_names(path.name for path in paths)}. Keep one of them."
        )
    return paths[0] if paths else None


def _select_default_metric(path: Path) -> str:
    metrics = list_metrics(path)
    # Without a numeric column, `read_curves` reports the cell or the file that is at fault.
    if not metrics or "accuracy" in map(normalize_name, metrics):
        return "accuracy"
    if len(metrics) > 1:
        raise InputError(t"{path}: pass {Parameter('metric')} to choose among {format_names(metrics, 20)}.")
    return metrics[0]
