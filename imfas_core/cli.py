"""The `imfas` command. Slow imports are deferred until the arguments have been parsed."""

import argparse
import gc
import math
import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from imfas_core.own_curves.messages import format_error
from imfas_core.utils.errors import InputError

INTERRUPT_EXIT_STATUS = 130
MAX_DEFAULT_JOBS = 2


def parse_positive_integer(text: str) -> int:
    """Parse an integer >= 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be an integer >= 1, got {text!r}")
    return int(text)


def parse_seconds(text: str) -> float:
    """Parse a finite number > 0."""
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a number of seconds > 0, got {text!r}")


def parse_column(text: str) -> tuple[str, str]:
    """Parse ROLE=NAME."""
    role, _, name = text.partition("=")
    if not (role and name):
        raise argparse.ArgumentTypeError(f"must be ROLE=NAME, as in fidelity=round, got {text!r}")
    return role, name


def parse_plan(text: str) -> tuple[str, float]:
    """Parse N or DATASET=N. The dataset is "" if none is named."""
    dataset, _, length = text.rpartition("=")
    try:
        return dataset, float(length)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number or DATASET=NUMBER, got {text!r}") from None


def parse_command(text: str) -> list[str]:
    """Split a program and its arguments by the quoting rules of a shell, without expanding anything."""
    with suppress(ValueError):
        if words := shlex.split(text):
            return words
    raise argparse.ArgumentTypeError(
        f"must be a program and its arguments, with balanced quotes, got {text!r}"
    )


def add_advice_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the arguments that `advise` and `watch` share, and return the group of the outputs."""
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a table, a tracker's export or a directory of logs")
    add("--metric", metavar="NAME", help="the score's name in the logs (default: the validation metric)")
    add("--direction", choices=("minimize", "maximize"), help="(default: what the metric's name implies)")
    add(
        "--planned",
        type=parse_plan,
        action="append",
        metavar="N",
        help="the epoch or step at which a run is finished, if the logs do not say; or DATASET=N for each",
    )
    add("--target", choices=("last", "best"), default="last", help="the score that counts (default: last)")
    add(
        "--keep",
        type=parse_positive_integer,
        default=3,
        metavar="N",
        help="leaders never to stop (default: 3)",
    )
    add(
        "--risk",
        type=float,
        default=0.05,
        metavar="P",
        help="accepted probability of losing the best run, over the whole search (default: 0.05)",
    )

    add = parser.add_argument_group("history").add_argument
    add("--past", action="append", metavar="PATH", help="the logs of finished searches; may be repeated")
    add(
        "--past-planned",
        type=parse_plan,
        action="append",
        metavar="N",
        help="--planned for those (default: where their runs end)",
    )

    add = parser.add_argument_group("reading").add_argument
    add("--columns", type=parse_column, action="append", metavar="ROLE=NAME", help="as in fidelity=round")
    add("--pattern", metavar="REGEX", help="read text logs: each named group of a matching line is a column")
    add("--fidelities", type=float, nargs="+", metavar="N", help="the steps on which to align the runs")
    add("--restarts", choices=("continued", "fresh"), help="what it means when a log's epochs start again")
    add("--study", metavar="NAME", help="one Optuna study or MLflow experiment of those in PATH")
    add("--algorithm-features", metavar="FILE", help="a table with a row of hyperparameters per candidate")
    add("--meta-features", metavar="FILE", help="a table with a row per dataset, for use with --past")

    outputs = parser.add_argument_group("output")
    outputs.add_argument("--csv", type=Path, metavar="FILE", help="write the table, with every column")
    outputs.add_argument("--html", type=Path, metavar="FILE", help="write a page")
    return outputs


def configure_advise_parser(parser: argparse.ArgumentParser) -> None:
    """Define `imfas advise`."""
    parser.description = "Read the logs of a search in progress, and say which runs to stop."
    parser.epilog = "Example: imfas advise lightning_logs --planned 50"
    add = add_advice_arguments(parser).add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print JSON instead of the table")
    add("--stop-list", action="store_true", help="print only the names of the runs to stop, one per line")
    parser.set_defaults(execute=execute_advise)


def configure_watch_parser(parser: argparse.ArgumentParser) -> None:
    """Define `imfas watch`."""
    parser.description = "Follow the logs of a search, and record which runs to stop for imfas.should_stop."
    parser.epilog = "Example: imfas watch lightning_logs --planned 50 --html advice.html"
    add_advice_arguments(parser)
    add = parser.add_argument_group("watching").add_argument
    add("--interval", type=parse_seconds, default=30, metavar="SECONDS", help="between polls (default: 30)")
    add("--once", action="store_true", help="poll once and exit")
    add(
        "--on-stop",
        type=parse_command,
        metavar="COMMAND",
        help="run this for each stopped run, with its name as the last argument and without a shell",
    )
    add("--decisions", type=Path, metavar="FILE", help="where to record decisions (default: in IMFAS_DATA)")
    parser.set_defaults(execute=execute_watch)


def configure_run_parser(parser: argparse.ArgumentParser) -> None:
    """Define `imfas run`."""
    parser.description = "Check the parameters, run the notebooks, and write the results to outputs/<name>/."
    add = parser.add_argument
    add("params", type=Path, metavar="PARAMS.yaml", help="for example params/quick.yaml")
    add(
        "-p",
        dest="overrides",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter, as in -p epochs 300 or -p notebooks '[01_meta_dataset, 02_halving]'",
    )
    add("--name", help="the directory in outputs/ (default: the params file's name)")
    add(
        "--jobs",
        type=parse_positive_integer,
        default=min(os.process_cpu_count() or 1, MAX_DEFAULT_JOBS),
        metavar="N",
        help="notebooks that run at once (default: %(default)s)",
    )
    add(
        "--timeout",
        type=parse_positive_integer,
        default=3600,
        metavar="SECONDS",
        help="stop a cell that shows no progress for this long (default: %(default)s)",
    )
    parser.set_defaults(execute=execute_run)


def configure_init_parser(parser: argparse.ArgumentParser) -> None:
    """Define `imfas init`."""
    parser.description = "Copy the notebooks and params into a directory. No file there is overwritten."
    parser.add_argument("directory", type=Path, metavar="DIR")
    parser.set_defaults(execute=execute_init)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser. The parsed options have the function of their subcommand as `execute`."""
    parser = argparse.ArgumentParser(
        prog="imfas",
        description="Rank algorithms from partial learning curves: advise on your runs, or run the study.",
    )
    add_parser = parser.add_subparsers(dest="command", required=True).add_parser
    configure_advise_parser(
        add_parser("advise", help="say which of your runs to continue, and which to stop")
    )
    configure_watch_parser(add_parser("watch", help="follow your logs, and stop runs on that advice"))
    configure_run_parser(
        add_parser("run", help="run the notebooks of a params file, and write outputs/<name>/")
    )
    configure_init_parser(add_parser("init", help="copy the notebooks and params into a directory"))
    return parser


@contextmanager
def freeze_new_objects() -> Iterator[None]:
    """Exempt the block's objects from garbage collection, which takes a fifth of the start-up time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def execute_advise(options: argparse.Namespace) -> None:
    """Run `imfas advise`."""
    with freeze_new_objects():
        from imfas_core.own_curves.command import run_advise

    run_advise(options)


def execute_watch(options: argparse.Namespace) -> None:
    """Run `imfas watch`. An interrupt is its normal end."""
    with freeze_new_objects():
        from imfas_core.own_curves.command import run_watch

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        run_watch(options)


def execute_run(options: argparse.Namespace) -> None:
    """Run `imfas run`. The parameters are checked before the runner is imported."""
    from imfas_study.runner.config import load_run_config

    run_config = load_run_config(options.params, options.overrides, options.name)

    from imfas_study.runner.run import run_study

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(run_study(run_config, max_workers=options.jobs, timeout=options.timeout))


def execute_init(options: argparse.Namespace) -> None:
    """Run `imfas init`."""
    from imfas_study.runner.init import init_directory

    print(init_directory(options.directory))


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line `arguments`, by default `sys.argv`. Invalid input exits with a message."""
    options = build_parser().parse_args(arguments)
    try:
        options.execute(options)
    except BrokenPipeError:  # as after `| head`; Python would raise it again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        # The options of `imfas run` are a notebook's parameters, which have no flags.
        message = str(error) if options.command == "run" else format_error(error)
        sys.exit("\n".join([f"imfas: {message}", *getattr(error, "__notes__", [])]))
    except KeyboardInterrupt:
        print("imfas: interrupted. Earlier results are as they were.", file=sys.stderr)
        sys.exit(INTERRUPT_EXIT_STATUS)
