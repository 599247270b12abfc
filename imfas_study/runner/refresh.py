"""`make notebooks`: run notebooks with their defaults, and store the outputs in place."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat

from imfas_core.files import data_home, write_atomically
from imfas_core.utils.errors import InputError
from imfas_study.runner.cleanup import is_stderr
from imfas_study.runner.execute import Execution, run_notebooks

MAX_WORKERS = 2
TIMEOUT_SECONDS = 600
MAX_EXCERPT_LENGTH = 500


def store_outputs(execution: Execution) -> None:
    """Overwrite the source notebook, or raise InputError if an output has a warning or a local path."""
    local_directories = (Path.cwd(), Path.home(), data_home(), sys.prefix)
    for cell in execution.notebook.cells:
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            text = output.get("text", "") + "".join(data[key] for key in data if key.startswith("text/"))
            if is_stderr(output) or any(f"{directory}/" in text for directory in local_directories):
                raise InputError(
                    f"{execution.source_path} is unchanged, because cell [{cell.execution_count}] shows a "
                    f"warning or a local path:\n{text[:MAX_EXCERPT_LENGTH]}"
                )
    with write_atomically(execution.source_path) as temporary_path:
        nbformat.write(execution.notebook, temporary_path)


def refresh_notebooks(paths: list[Path]) -> None:
    """Run each notebook with its defaults, and store its outputs in it."""
    with TemporaryDirectory() as directory:
        executions = [Execution(path, Path(directory, path.name)) for path in paths]
        run_notebooks(executions, store_outputs, max_workers=MAX_WORKERS, timeout=TIMEOUT_SECONDS)


if __name__ == "__main__":
    try:
        refresh_notebooks([Path(argument) for argument in sys.argv[1:]])
    except InputError as error:
        sys.exit(str(error))
