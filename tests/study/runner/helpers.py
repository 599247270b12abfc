"""Small notebooks and params files in the working directory, for the tests of the runner."""

from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from imfas_core.cli import main

PARAMETERS = """\
benchmark: str = "lcdb"  # a comment
metric: str | None = None
methods: list[str] = ["imfas"]
seed: int = 0
epochs: int = 100
folds: int = 5
workers: int | None = None
rate: float = 0.01
resume: bool = True
table: str | None = None
scheduler: str | None = None
output_dir: str | None = None"""


def write_notebook(name, *sources, text="# A title\n\nAn opening.", parameters=PARAMETERS):
    cells = [new_markdown_cell(text), new_code_cell(parameters, metadata={"tags": ["parameters"]})]
    path = Path("notebooks", f"{name}.ipynb")
    nbformat.write(new_notebook(cells=cells + [new_code_cell(source) for source in sources]), path)
    return path


def write_params(content="notebooks: [first]\n"):
    path = Path("params/small.yaml")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def get_error_message(*arguments):
    """Run the `imfas` command, which must fail, and return its message."""
    with pytest.raises(SystemExit) as exit_info:
        main(arguments)
    assert isinstance(exit_info.value.code, str)  # Python prints it, and exits with status 1
    return exit_info.value.code
