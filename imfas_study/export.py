"""The files that a notebook saves in a run's output directory."""

from pathlib import Path

import pandas as pd

from imfas_core.explorer.style import RenderedFigure
from imfas_core.files import PathLike, write_csv

DECIMALS = 4


def save_tables(directory: PathLike, /, **tables: pd.DataFrame | None) -> None:
    """Write each table that is not None to `<directory>/<name>.csv`, with its index if that has a name."""
    for name, table in tables.items():
        if table is not None:
            write_csv(table.round(DECIMALS), Path(directory, f"{name}.csv"))


def save_figures(directory: PathLike, /, **figures: RenderedFigure) -> None:
    """Write each figure to `<directory>/<name>.png`."""
    for name, figure in figures.items():
        figure.save(Path(directory, f"{name}.png"))
