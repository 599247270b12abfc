"""Running notebooks with papermill: each in its own kernel, several at a time."""

import json
import logging
import re
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import Engine, papermill_engines
from papermill.exceptions import PapermillExecutionError
from tqdm import tqdm

from imfas_core.utils.errors import InputError
from imfas_study.runner.cleanup import clean_notebook, is_progress_display
from imfas_study.runner.kernel import ForkServer, KernelManager, start_fork_server

# It runs after a notebook's own cells, and is then removed.
EPILOGUE_SOURCE = (
    "import json, imfas_core.sources\nprint(json.dumps(imfas_core.sources.list_loaded_benchmarks()))"
)
# The slowest notebooks start first, so that no core is idle at the end of a run.
# 03 must precede 04 and 07: it records the progress of its fit, which they then load from the cache.
START_PRIORITY = (
    "03_train_imfas",
    "12_tuner",
    "08_race",
    "07_imfas_plus",
    "05_paper",
    "11_pruner",
    "10_imfas_zero",
    "06_tuning",
)
BAR_GRAPHIC = re.compile(r"\|.*\|")
ENGINE_NAME = "imfas"
KERNEL_STARTUP_SECONDS = 300
POLL_SECONDS = 0.2
LOG_INTERVAL_SECONDS = 60
MAX_ERROR_LENGTH = 2000


class NotebookError(InputError):
    """A notebook did not finish. The message names the notebook and the cause."""


@dataclass(eq=False)
class Execution:
    """The execution of one notebook.

    Attributes:
        source_path: The notebook to run.
        output_path: Where the executed notebook is written, with the traceback if it fails.
        parameters: The values that papermill injects.
        modules: Modules to import in a cell after the parameters, such as those of custom methods.
        notebook: The notebook. After `run`, it has its outputs.
        benchmarks: After `run`, the kernel's `list_loaded_benchmarks`.
    """

    source_path: Path
    output_path: Path
    parameters: dict[str, Any] = field(default_factory=dict)
    modules: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.name = self.source_path.stem
        self.notebook = nbformat.read(self.source_path, as_version=4)
        self.benchmarks: list[dict[str, Any]] = []
        self.cell_count = len(self.notebook.cells)
        self.started_cell_count = 0
        self.progress_text = ""  # the latest state of the notebook's own progress bar
        self.start_time = self.last_message_time = 0.0
        self.kernel_manager: KernelManager | None = None
        self.is_cancelled = False

    def run(self, fork_server: ForkServer | None) -> None:
        """Execute the notebook, or raise NotebookError."""
        self.start_time = self.last_message_time = time.monotonic()
        self._insert_cells()
        self.kernel_manager = kernel_manager = KernelManager(fork_server)
        try:
            executed = papermill.execute_notebook(
                self.notebook,
                str(self.output_path).replace("{", "{{").replace("}", "}}"),  # it is a format string there
                self.parameters,
                engine_name=ENGINE_NAME,
                kernel_name="python3",
                language="python",
                progress_bar=False,
                execution=self,
            )
        except PapermillExecutionError as error:
            cause = _format_cell_error(error)
            raise NotebookError(f"{self.name} failed in cell [{error.exec_count}]. {cause}") from None
        except DeadKernelError:
            raise NotebookError(f"The kernel of {self.name} died, perhaps for lack of memory.") from None
        finally:
            self.kernel_manager = None
            kernel_manager.close()

        epilogue = executed.cells.pop()
        if not epilogue.execution_count:  # papermill treats SystemExit as a success
            raise NotebookError(f"{self.name} failed: it exited before its last cell.")
        stdout = "".join(output.text for output in epilogue.outputs if output.get("name") == "stdout")
        self.benchmarks = json.loads(stdout.splitlines()[-1])
        self.notebook = clean_notebook(executed)
        self.started_cell_count = self.cell_count

    def _insert_cells(self) -> None:
        """Insert the imports of `modules` after the parameters cell, and append the epilogue."""
        cells = self.notebook.cells
        if self.modules:
            is_parameters_cell = ["parameters" in cell.metadata.get("tags", []) for cell in cells]
            source = "\n".join(f"import {module} as _  # defines a custom method" for module in self.modules)
            cells.insert(is_parameters_cell.index(True) + 1, nbformat.v4.new_code_cell(source))
        cells.append(nbformat.v4.new_code_cell(EPILOGUE_SOURCE))

    def handle_cell_start(self, cell: NotebookNode, cell_index: int) -> None:
        """Record that a cell starts, or abort the notebook if it has been cancelled."""
        if self.is_cancelled:
            raise DeadKernelError
        self.started_cell_count = min(cell_index, self.cell_count)
        self.progress_text = ""
        self.last_message_time = time.monotonic()

    def handle_message(self, message: dict[str, Any]) -> None:
        """Record a kernel message. Any message resets the timeout: text, a figure or a widget's update."""
        self.last_message_time = time.monotonic()
        content = message["content"]
        if is_progress_display(content):
            bar_line = content["data"].get("text/plain", "")
            self.progress_text = BAR_GRAPHIC.sub("", bar_line)

    def cancel(self) -> None:
        """Kill the kernel, and prevent further cells from starting. Any thread may call this."""
        self.is_cancelled = True
        if kernel_manager := self.kernel_manager:
            kernel_manager.kill_kernel()


def _format_cell_error(error: PapermillExecutionError) -> str:
    prefix = "" if error.ename == "InputError" else f"{error.ename}: "
    message = f"{prefix}{error.evalue}"[:MAX_ERROR_LENGTH]
    if error.ename in ("ImportError", "ModuleNotFoundError") and "'imfas_" in error.evalue:
        message += ". If an older `imfas init` copied it, move notebooks/ aside and run `imfas init .`"
    return message


class MonitoredEngine(Engine):
    """A papermill engine that passes the kernel's messages to an `Execution`."""

    @classmethod
    def execute_managed_notebook(cls, nb_man: Any, kernel_name: str, execution: Execution, **_: Any) -> Any:
        """Execute the notebook of papermill's manager `nb_man` in the kernel of `execution`."""

        class Client(PapermillNotebookClient):
            def process_message(self, message: dict[str, Any], *args: Any) -> Any:
                execution.handle_message(message)
                return super().process_message(message, *args)

        return Client(
            nb_man,
            execution.kernel_manager,
            kernel_name=kernel_name,
            log=logging.getLogger("papermill"),
            startup_timeout=KERNEL_STARTUP_SECONDS,
            on_cell_start=execution.handle_cell_start,
            record_timing=False,
            store_widget_state=False,
        ).execute()


papermill_engines.register(ENGINE_NAME, MonitoredEngine)


def run_notebooks(
    executions: Sequence[Execution],
    on_finish: Callable[[Execution], None],
    *,
    max_workers: int,
    timeout: float,
) -> None:
    """Run notebooks concurrently. The first failure cancels the others, and raises NotebookError.

    Args:
        executions: The notebooks.
        on_finish: Called in this thread with each execution that succeeds.
        max_workers: The number of notebooks that run at a time.
        timeout: The limit in seconds between two messages of a kernel. It does not limit a cell's
            duration, so a sweep may take hours while a hang is detected.
    """
    logging.getLogger("papermill").setLevel(logging.CRITICAL)  # it cannot parse `str | None`, and warns
    with (
        _create_progress_bar(sum(execution.cell_count for execution in executions)) as bar,
        start_fork_server(is_enabled=len(executions) > max_workers) as fork_server,
        ThreadPoolExecutor(max_workers) as pool,
    ):
        ordered_executions = sort_by_start_priority(executions, max_workers)
        pending = {pool.submit(execution.run, fork_server): execution for execution in ordered_executions}
        try:
            while pending:
                for future in wait(pending, POLL_SECONDS, FIRST_COMPLETED).done:
                    future.result()
                    finished = pending.pop(future)
                    _print_duration(finished)
                    on_finish(finished)
                running = [execution for execution in pending.values() if execution.kernel_manager]
                _check_timeouts(running, timeout)
                bar.desc = " | ".join(
                    f"{execution.name} {execution.progress_text}".strip() for execution in running
                )
                bar.update(sum(execution.started_cell_count for execution in executions) - bar.n)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for execution in pending.values():
                execution.cancel()


def sort_by_start_priority(executions: Sequence[Execution], max_workers: int) -> list[Execution]:
    """Return the order of starting. One worker keeps the listed order, as one may read another's files."""
    priorities = {name: index for index, name in enumerate(START_PRIORITY)} if max_workers > 1 else {}
    return sorted(executions, key=lambda execution: priorities.get(execution.name, len(priorities)))


def _create_progress_bar(cell_count: int) -> tqdm:
    """Return a bar that redraws in a terminal, and that prints a line per interval in a log."""
    is_terminal = sys.stderr.isatty()
    return tqdm(
        total=cell_count,
        bar_format="{percentage:3.0f}% {elapsed} {desc}" + ("" if is_terminal else "\n"),
        mininterval=POLL_SECONDS if is_terminal else LOG_INTERVAL_SECONDS,
        delay=0 if is_terminal else LOG_INTERVAL_SECONDS,
        miniters=0,
        dynamic_ncols=is_terminal,
        leave=False,
    )


def _print_duration(execution: Execution) -> None:
    line = f"{execution.name:<24}{time.monotonic() - execution.start_time:6.0f} s"
    if sys.stderr.isatty():
        tqdm.write(line, sys.stderr)
    else:
        print(line, file=sys.stderr)


def _check_timeouts(executions: Sequence[Execution], timeout: float) -> None:
    for execution in executions:
        if time.monotonic() - execution.last_message_time > timeout:
            raise NotebookError(
                f"{execution.name} showed no progress for {timeout:g} s. If it needs longer, raise --timeout."
            )
