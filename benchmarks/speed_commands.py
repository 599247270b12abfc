"""Measurements of whole processes of the `imfas` command."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from speed_reading import write_lightning_logs
from speed_rows import (
    IMFAS_COMMAND,
    Row,
    make_duration_row,
    make_ratio_row,
    measure_interleaved,
    measure_seconds,
)
from speed_search import PLANNED_EPOCHS

QUICK_PARAMS = Path(__file__).resolve().parents[1] / "params" / "quick.yaml"
MAX_START_UP_SECONDS = 0.5
MAX_STUDY_GIGABYTES = 2
MEMORY_SAMPLING_SECONDS = 0.5


def measure_advise() -> Iterator[Row]:
    """Yield the time of `imfas advise`, against importing the libraries that it needs."""
    options = ["--metric", "val_loss", "--direction", "minimize", "--planned", str(PLANNED_EPOCHS)]
    with TemporaryDirectory() as directory, TemporaryDirectory() as tenfold_directory:
        write_lightning_logs(Path(directory), 30)
        write_lightning_logs(Path(tenfold_directory), 300)
        commands = [
            [sys.executable, "-c", "import torch, pandas"],
            [*IMFAS_COMMAND, "advise", directory, *options],
            [*IMFAS_COMMAND, "advise", tenfold_directory, *options],
        ]
        calls = [partial(subprocess.run, command, check=True, capture_output=True) for command in commands]
        import_seconds, seconds, tenfold_seconds = measure_interleaved(calls, 3)
    description = "`imfas advise`, {} runs, against importing torch and pandas"
    yield make_ratio_row(description.format(30), seconds, import_seconds, 1.8)
    yield make_ratio_row(description.format(300), tenfold_seconds, import_seconds, None)


def measure_start_up() -> Iterator[Row]:
    """Yield the times of two commands that must not wait for slow imports."""
    arguments_by_description = {
        "`imfas --help`": ["--help"],
        "`imfas run` rejecting a misspelled benchmark": ["run", str(QUICK_PARAMS), "-p", "benchmark", "lcbd"],
    }
    for description, arguments in arguments_by_description.items():
        seconds = measure_seconds(partial(subprocess.run, IMFAS_COMMAND + arguments, capture_output=True), 5)
        yield make_duration_row(description, seconds, MAX_START_UP_SECONDS)


def measure_quick_study() -> Iterator[Row]:
    """Yield the wall-clock time and the peak memory of the quick study, with an empty and a full cache."""
    with TemporaryDirectory() as directory:
        subprocess.run([*IMFAS_COMMAND, "init", directory], check=True, capture_output=True)
        for description, max_seconds in (("Quick study, empty cache", 120), ("Quick study, full cache", 60)):
            start = time.perf_counter()
            process = psutil.Popen(
                [*IMFAS_COMMAND, "run", "params/quick.yaml"],
                cwd=directory,
                env=os.environ | {"IMFAS_DATA": f"{directory}/data"},
                stdout=subprocess.DEVNULL,
            )
            gigabytes = measure_peak_gigabytes(process)
            seconds = time.perf_counter() - start
            yield Row(
                description,
                "failed" if process.returncode else f"{seconds:.0f} s, {gigabytes:.2f} GB",
                f"{max_seconds} s, {MAX_STUDY_GIGABYTES} GB",
                not process.returncode and seconds <= max_seconds and gigabytes <= MAX_STUDY_GIGABYTES,
            )


def measure_peak_gigabytes(process: psutil.Popen) -> float:
    """Wait for `process` to exit, and return the highest total memory of it and its descendants."""
    peak_bytes = 0
    while process.poll() is None:
        with suppress(psutil.Error):  # a process may exit while it is sampled
            processes = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(map(get_memory_bytes, processes)))
        time.sleep(MEMORY_SAMPLING_SECONDS)
    return peak_bytes / 1e9


def get_memory_bytes(process: psutil.Process) -> int:
    """Return the proportional set size on Linux, which counts shared pages once, or else the RSS."""
    return process.memory_full_info().pss if sys.platform == "linux" else process.memory_info().rss
