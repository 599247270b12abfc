"""Time the project through its public interfaces, and print a Markdown table. `make bench` runs this.

    python benchmarks/speed.py                        # all measurements
    python benchmarks/speed.py fit rank --write       # two of them, and update their rows in the docs
    python benchmarks/speed.py checkout --checkout ../imfas-previous

docs/performance.md describes each measurement.
"""

import argparse
import os
import platform
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

# Both must precede the imports below.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TQDM_DISABLE": "1"}
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import speed_checkout
import speed_commands
import speed_history
import speed_reading
import speed_scaling
import speed_search
from speed_rows import Row

from imfas_core import MissingMetaFeatures

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
TABLE_MARKER = "<!-- make bench ARGS=--write -->"
TABLE_HEADER = ["| Name | Work | Measured | Target | Met |", "|---|---|---|---|---|"]
MET_LABELS = {None: "", True: "yes", False: "**no**"}

MEASUREMENTS: dict[str, Callable[..., Iterator[Row]]] = {
    "zero": speed_search.measure_imfas_zero,
    "checkout": speed_checkout.measure_against_checkout,
    "pruner": speed_search.measure_pruner,
    "fit": speed_history.measure_fit,
    "rank": speed_history.measure_rank,
    "halving": speed_history.measure_halving,
    "sweep": speed_history.measure_sweep,
    "yahpo": speed_history.measure_yahpo,
    "logs": speed_reading.measure_run_directories,
    "read": speed_reading.measure_long_table,
    "advise": speed_commands.measure_advise,
    "command": speed_commands.measure_start_up,
    "study": speed_commands.measure_quick_study,
    "scaling": speed_scaling.measure_scaling,
}


def parse_arguments() -> argparse.Namespace:
    """Return the options of the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "names", nargs="*", choices=MEASUREMENTS, metavar="NAME", help="any of %(choices)s (default: all)"
    )
    parser.add_argument(
        "--checkout", type=Path, metavar="DIR", help="another checkout to compare `rank` with"
    )
    parser.add_argument(
        "--full", action="store_true", help="fit for the paper's 300 epochs, and sweep for 100"
    )
    parser.add_argument("--write", action="store_true", help=f"update the measured rows in docs/{PAGE.name}")
    options = parser.parse_args()
    if options.checkout and not (options.checkout / "imfas_core").is_dir():
        parser.error(f"--checkout must be a directory that contains imfas_core, got {options.checkout}")
    if "checkout" in options.names and not options.checkout:
        parser.error("the measurement `checkout` needs --checkout DIR")
    return options


def select_measurements(options: argparse.Namespace) -> dict[str, Callable[[], Iterator[Row]]]:
    """Return the requested measurements by name, with their options bound."""
    arguments: dict[str, dict[str, object]] = {"checkout": {"checkout": options.checkout}}
    if options.full:
        arguments |= {"fit": {"epochs": speed_history.PAPER_EPOCHS}, "sweep": {"epochs": 100}}
    names = options.names or [name for name in MEASUREMENTS if name != "checkout" or options.checkout]
    return {name: partial(MEASUREMENTS[name], **arguments.get(name, {})) for name in names}


def format_environment() -> str:
    """Return the sentence that identifies the machine and the libraries."""
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return (
        f"{platform.system()}, {os.cpu_count()} cores of {models[0] if models else platform.machine()}; "
        f"Python {platform.python_version()}, numpy {version('numpy')}, torch {version('torch')}."
    )


def format_table(lines_by_name: dict[str, list[str]]) -> str:
    """Return the environment and the table, with its rows in the order of `MEASUREMENTS`."""
    lines = [line for name in MEASUREMENTS for line in lines_by_name.get(name, [])]
    return "\n".join([format_environment(), "", *TABLE_HEADER, *lines, ""])


def update_page(lines_by_name: dict[str, list[str]]) -> None:
    """Replace these rows of the page. Its other rows stay only if they are from the same environment."""
    before, table, after = PAGE.read_text("utf-8").split(TABLE_MARKER)
    previous_lines = table.splitlines() if format_environment() in table else []
    previous_lines_by_name = {
        name: [line for line in previous_lines if line.startswith(f"| `{name}` |")] for name in MEASUREMENTS
    }
    table = format_table(previous_lines_by_name | lines_by_name)
    PAGE.write_text(TABLE_MARKER.join([before, f"\n{table}\n", after]), "utf-8")


def main() -> None:
    """Run the measurements, and print or write their rows."""
    options = parse_arguments()
    warnings.simplefilter("ignore", MissingMetaFeatures)
    lines_by_name: dict[str, list[str]] = {}
    for name, measure in select_measurements(options).items():
        lines_by_name[name] = []
        for row in measure():
            print(f"{row.description}: {row.measured}", file=sys.stderr)
            cells = [f"`{name}`", row.description, row.measured, row.target, MET_LABELS[row.is_met]]
            lines_by_name[name].append(f"| {' | '.join(cells)} |")
        if options.write:
            update_page(lines_by_name)
    print(f"\n{format_table(lines_by_name)}")


if __name__ == "__main__":
    main()
