"""Measurements of `read_curves` on synthetic logs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from speed_rows import MAX_GROWTH, Row, make_ratio_row, measure_interleaved
from speed_scaling import measure_in_new_process, write_curves
from speed_search import PLANNED_EPOCHS, generate_losses

from imfas_core import read_curves

LOGGED_EPOCHS = 15
STEPS_PER_EPOCH = 100
MAX_READ_RATIO = 3
MAX_READ_GIGABYTES = 2

read_losses = partial(read_curves, metric="val_loss", direction="minimize", planned=PLANNED_EPOCHS)


def write_lightning_logs(directory: Path, run_count: int) -> None:
    """Write a directory per run, as Lightning's CSVLogger does: two rows per epoch, and an hparams.yaml."""
    for run_index, losses in enumerate(generate_losses(run_count, LOGGED_EPOCHS)):
        lines = ["epoch,step,train_loss,val_loss"]
        for epoch, loss in enumerate(losses):
            step = STEPS_PER_EPOCH * (epoch + 1) - 1
            lines += [f"{epoch},{step},{0.9 * loss},", f"{epoch},{step},,{loss}"]
        run_directory = directory / f"version_{run_index}"
        run_directory.mkdir()
        (run_directory / "metrics.csv").write_text("\n".join(lines) + "\n")
        (run_directory / "hparams.yaml").write_text(
            f"lr: {0.1 / (run_index + 1):.6f}\nwidth: {16 << run_index % 5}\n"
        )


def measure_run_directories(run_count: int = 30) -> Iterator[Row]:
    """Yield the growth of the time to read a directory of runs, and its ratio to parsing the files alone."""
    with TemporaryDirectory() as directory, TemporaryDirectory() as tenfold_directory:
        write_lightning_logs(Path(directory), run_count)
        write_lightning_logs(Path(tenfold_directory), 10 * run_count)
        calls = [
            partial(read_losses, directory),
            partial(read_losses, tenfold_directory),
            lambda: [pd.read_csv(path) for path in Path(tenfold_directory).glob("*/metrics.csv")],
        ]
        seconds, tenfold_seconds, pandas_seconds = measure_interleaved(calls, 3)
    description = f"`read_curves`, {10 * run_count} run directories against"
    yield make_ratio_row(f"{description} {run_count}", tenfold_seconds, seconds, MAX_GROWTH)
    yield make_ratio_row(f"{description} `pandas.read_csv`", tenfold_seconds, pandas_seconds, None)


def measure_long_table(shape: tuple[int, int, int] = (1000, 100, 50)) -> Iterator[Row]:
    """Yield the time and the peak memory to read one large CSV file, against `pandas.read_csv`."""
    with TemporaryDirectory() as directory:
        write_curves(Path(directory), shape)
        baseline_cost = measure_in_new_process("read_csv", Path(directory))
        cost = measure_in_new_process("read_curves", Path(directory))
    description = f"`read_curves`, {np.prod(shape):,} rows, against `pandas.read_csv`"
    row = make_ratio_row(description, cost.seconds, baseline_cost.seconds, MAX_READ_RATIO)
    yield Row(
        row.description,
        f"{row.measured}; {cost.peak_gigabytes:.2f} GB",
        f"{row.target}, {MAX_READ_GIGABYTES} GB",
        row.is_met and cost.peak_gigabytes <= MAX_READ_GIGABYTES,
    )
