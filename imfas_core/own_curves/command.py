"""`imfas advise` and `imfas watch`: from the parsed options to the outputs."""

import io
import math
import shutil
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from time import localtime, sleep, strftime
from typing import Any

from imfas_core.files import validate_output_paths, write_csv
from imfas_core.metadataset import MetaDataset
from imfas_core.methods import make_ranker
from imfas_core.own_curves.advice import advise, validate_advice_options
from imfas_core.own_curves.decisions import Decision, get_default_decisions_path
from imfas_core.own_curves.inputs import Objective, choose_objective, read_history, read_running
from imfas_core.own_curves.messages import escape_control_characters, format_error
from imfas_core.own_curves.report import NO_HISTORY_BASIS, Report
from imfas_core.own_curves.report.formatting import format_number, format_percentage
from imfas_core.own_curves.report.report import DEFAULT_WIDTH
from imfas_core.own_curves.watch import Watcher
from imfas_core.ranker import Ranker
from imfas_core.utils.errors import InputError, Parameter

SHARED_READING_OPTIONS = ("target", "restarts", "pattern", "meta_features", "algorithm_features")


class Advisor:
    """Reads the logs and gives the advice, as the command's options say.

    The metric, the history and the ranker are chosen on first use, and then stay the same.
    """

    def __init__(self, options: Namespace) -> None:
        validate_advice_options(options.keep, options.risk)
        self.options = options
        self.source = _unwrap_single(options.paths)
        self.planned = _parse_plans("planned", options.planned)
        self.past_planned = _parse_plans("past_planned", options.past_planned)
        names_by_role: dict[str, list[str]] = {}
        for role, name in options.columns or []:
            names_by_role.setdefault(role, []).append(name)
        self.columns = {role: _unwrap_single(names) for role, names in names_by_role.items()} or None
        self._ranker_and_basis: tuple[Ranker, str] | None = None

    @cached_property
    def objective(self) -> Objective:
        """The metric and its direction."""
        options = self.options
        return choose_objective(
            self.source,
            options.metric,
            options.direction,
            columns=self.columns,
            study=options.study,
            pattern=options.pattern,
        )

    @cached_property
    def history(self) -> MetaDataset | None:
        """The finished searches, if any were given."""
        if not self.options.past:
            return None
        return read_history(_unwrap_single(self.options.past), self.past_planned, **self._reading_options)

    @property
    def _reading_options(self) -> dict[str, Any]:
        shared_options = {name: getattr(self.options, name) for name in SHARED_READING_OPTIONS}
        metric, direction, _ = self.objective
        return {"metric": metric, "direction": direction, "columns": self.columns, **shared_options}

    def read_curves(self) -> MetaDataset:
        """Return the running curves as they are now."""
        return read_running(
            self.source,
            self.history,
            self.planned,
            fidelities=self.options.fidelities,
            study=self.options.study,
            **self._reading_options,
        )

    def build_report(self, running: MetaDataset) -> Report:
        """Return the advice for `running`."""
        self._ranker_and_basis = self._ranker_and_basis or self._choose_ranker(running)
        ranker, basis = self._ranker_and_basis
        advice = advise(ranker, running, self.options.keep, self.options.risk)
        return Report(advice, running, basis, [self.objective.note] if self.objective.note else [])

    def _choose_ranker(self, running: MetaDataset) -> tuple[Ranker, str]:
        if self.history is None:
            return make_ranker("imfas_zero"), NO_HISTORY_BASIS
        from imfas_core.own_curves.backtest import backtest  # its imports are slow

        result = backtest(self.history, running, keep=self.options.keep, risk=self.options.risk)
        return result.ranker(), result.verdict()


def run_advise(options: Namespace) -> None:
    """Print the advice once, and write the requested files."""
    _validate_outputs(options)
    advisor = Advisor(options)
    with _collect_warnings() as messages:
        report = advisor.build_report(advisor.read_curves())
    report = replace(report, notes=[*report.notes, *messages])
    _write_files(report, options)
    for note in report.notes:
        _print_message(note)
    if options.json:
        _print_output(report.format_json())
    elif options.stop_list:
        _print_stop_list(report)
    else:
        _print_output(report.format_text(shutil.get_terminal_size((DEFAULT_WIDTH, 0)).columns))


def run_watch(options: Namespace) -> None:
    """Poll the logs until the process is interrupted, or once."""
    sources = [*options.paths, *([f"study://{options.study}"] if options.study else [])]
    decisions_path = (options.decisions or get_default_decisions_path(sources)).expanduser()
    _validate_outputs(options, decisions_path)
    if options.on_stop and not shutil.which(options.on_stop[0]):
        raise InputError(t"{Parameter('on_stop')} must start with a program, got {options.on_stop[0]!r}.")
    advisor = Advisor(options)
    with _lock_decisions(decisions_path):
        watcher = Watcher(advisor.read_curves, advisor.build_report, decisions_path, options.interval)
        _print_message(f"Decisions are recorded in {decisions_path}.")
        previous_messages: list[str] = []
        while True:
            messages = _poll_logs(watcher, options)
            for message in messages:
                if message not in previous_messages:
                    _print_message(message)
            previous_messages = messages
            if options.once:
                return
            sleep(options.interval)


def _poll_logs(watcher: Watcher, options: Namespace) -> list[str]:
    """Poll once and act on the advice. Return the messages for the user."""
    try:
        with _collect_warnings() as messages:
            report, new_decisions = watcher.poll()
        for decision in new_decisions:
            _print_output(_format_decision(decision, report.curves.fidelity_unit))
        if options.on_stop:
            messages += watcher.run_stop_commands(options.on_stop)
        report = replace(report, notes=[*report.notes, *messages])
        _write_files(report, options, None if options.once else math.ceil(options.interval))
    except (InputError, OSError) as error:
        # The logs may not exist yet, or a file may be half written.
        if options.once or isinstance(error, BrokenPipeError):
            raise
        return [f"No advice at present, and still watching. {format_error(error)}"]
    return list(report.notes)


def _format_decision(decision: Decision, unit: str) -> str:
    timestamp = strftime("%Y-%m-%d %H:%M:%S", localtime(decision.decided_at))
    position = f"{unit} {format_number(decision.fidelity)}".strip()
    details = f"at {position}, p_best {format_percentage(decision.p_best)}"
    return escape_control_characters(
        f"{timestamp} {decision.dataset}: {decision.advice} {decision.run} {details}"
    )


@contextmanager
def _lock_decisions(decisions_path: Path) -> Iterator[None]:
    """Refuse a second watcher, which would overwrite the decisions of the first."""
    from filelock import FileLock, Timeout  # it imports asyncio, which `imfas advise` does not need

    try:
        with FileLock(decisions_path.with_name(f".{decisions_path.name}.lock"), blocking=False):
            yield
    except Timeout:
        raise InputError(f"Another `imfas watch` is already writing {decisions_path}.") from None


@contextmanager
def _collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the distinct warning messages of the block when it ends."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always", UserWarning)
        yield messages
    messages += dict.fromkeys(str(record.message) for record in records)


def _validate_outputs(options: Namespace, decisions_path: Path | None = None) -> None:
    inputs = [*options.paths, *(options.past or []), options.meta_features, options.algorithm_features]
    validate_output_paths(
        {"--csv": options.csv, "--html": options.html, "--decisions": decisions_path}, inputs
    )


def _write_files(report: Report, options: Namespace, refresh_seconds: int | None = None) -> None:
    if options.csv:
        write_csv(report.advice, options.csv.expanduser())
    if options.html:
        report.save(options.html.expanduser(), refresh_seconds)


def _print_stop_list(report: Report) -> None:
    """Print one name per line, and omit any that a command would take for an option or for several names."""
    for name in report.processes_to_stop["name"]:
        if name.isprintable() and not name.startswith("-"):
            _print_output(name)
        else:
            _print_message(f"Stop {name!r} yourself: its name is not safe to pass to a command.")


def _print_output(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be outside the terminal's encoding
    print(text, flush=True)


def _print_message(message: str) -> None:
    print(f"imfas: {escape_control_characters(message)}", file=sys.stderr, flush=True)


def _unwrap_single(values: list[str]) -> str | list[str]:
    return values[0] if len(values) == 1 else values


def _parse_plans(name: str, pairs: list[tuple[str, float]] | None) -> float | dict[str, float] | None:
    """Return the argument `planned` for (dataset, length) pairs, in which "" stands for all datasets."""
    plans = dict(pairs or [])
    if "" in plans and len(pairs or []) > 1:
        raise InputError(t"Give {Parameter(name)} once, or as DATASET=N once for each dataset.")
    return plans.get("", plans or None)
