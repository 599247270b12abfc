"""The rows of the benchmark's table, and the clocks that all measurements share."""

import resource
import sys
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

IMFAS_COMMAND = [sys.executable, "-m", "imfas_core"]
MAX_GROWTH = 12  # the target for ten times the input, as a multiple of the time or memory


class Row(NamedTuple):
    """One measurement. `is_met` is None if there is no target."""

    description: str
    measured: str
    target: str = ""
    is_met: bool | None = None


def get_cpu_time() -> float:
    """Return the CPU seconds used by this process and by its children that have exited."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure_seconds(
    call: Callable[[], object], repeat_count: int = 1, clock: Callable[[], float] = get_cpu_time
) -> float:
    """Return the median duration of `call()`."""
    durations = []
    for _ in range(repeat_count):
        start = clock()
        call()
        durations.append(clock() - start)
    return median(durations)


def measure_interleaved(calls: Sequence[Callable[[], object]], round_count: int) -> list[float]:
    """Return each call's median CPU seconds. They alternate, so that a change of load affects all alike."""
    rounds = [[measure_seconds(call) for call in calls] for _ in range(round_count)]
    return [median(durations) for durations in zip(*rounds, strict=True)]


def format_seconds(seconds: float) -> str:
    """Return a duration with three significant digits, in milliseconds if it is below a second."""
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def make_duration_row(description: str, seconds: float, max_seconds: float) -> Row:
    """Return the row for a duration with an upper limit."""
    return Row(description, format_seconds(seconds), format_seconds(max_seconds), seconds <= max_seconds)


def make_speedup_row(
    description: str, seconds: float, baseline_seconds: float, min_speedup: float, note: str = ""
) -> Row:
    """Return the row for work that must be `min_speedup` times as fast as its baseline."""
    speedup = baseline_seconds / seconds
    measured = (
        f"{speedup:,.1f}× as fast ({format_seconds(seconds)} against {format_seconds(baseline_seconds)})"
    )
    return Row(description, measured + note, f"≥ {min_speedup:g}×", speedup >= min_speedup)


def make_ratio_row(description: str, seconds: float, baseline_seconds: float, max_ratio: float | None) -> Row:
    """Return the row for work that may take `max_ratio` times as long as its baseline."""
    ratio = seconds / baseline_seconds
    measured = f"{ratio:.2f}× the time ({format_seconds(seconds)} against {format_seconds(baseline_seconds)})"
    if max_ratio is None:
        return Row(description, measured)
    return Row(description, measured, f"≤ {max_ratio:g}×", ratio <= max_ratio)
