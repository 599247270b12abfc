"""Properties of the committed notebooks and params files. `make nbval` checks the outputs themselves."""

import nbformat
import pytest

from imfas_study.runner import schema
from imfas_study.runner.cleanup import is_progress_display, is_stderr
from imfas_study.runner.config import load_run_config
from imfas_study.runner.execute import START_PRIORITY
from imfas_study.runner.findings import MAIN_NOTEBOOKS
from tests.support import ROOT

NOTEBOOK_PATHS = sorted(ROOT.glob("notebooks/*.ipynb"))
MAX_NOTEBOOK_BYTES = 600_000


def get_tags(cell):
    return set(cell.metadata.get("tags", []))


@pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.stem)
def test_notebook_is_stored_executed_clean_and_small(path):
    notebook = nbformat.read(path, 4)
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in code_cells for output in cell.outputs]

    # nbval compares nothing in a cell that has no execution count.
    assert [cell.execution_count for cell in code_cells] == list(range(1, len(code_cells) + 1))
    assert sum("parameters" in get_tags(cell) for cell in code_cells) == 1
    assert any(
        cell.outputs and not get_tags(cell) & {"nbval-ignore-output", "nbval-skip"} for cell in code_cells
    )
    assert not any(is_stderr(output) or is_progress_display(output) for output in outputs)
    assert "widgets" not in notebook.metadata
    assert path.stat().st_size < MAX_NOTEBOOK_BYTES


def test_shared_parameter_has_one_type_and_default():
    first_declarations = {}
    for path in NOTEBOOK_PATHS:
        for name, parameter in schema.read_schema(path).items():
            assert parameter == first_declarations.setdefault(name, parameter), path.name


@pytest.mark.parametrize("params_path", sorted(ROOT.glob("params/*.yaml")), ids=lambda path: path.stem)
def test_params_file_is_valid(params_path, monkeypatch):
    monkeypatch.setattr(schema, "check_benchmark", lambda name: None)  # some are tables in IMFAS_DATA
    assert load_run_config(params_path).notebooks


def test_quick_study_runs_every_notebook_with_its_defaults():
    notebooks = load_run_config(ROOT / "params/quick.yaml").notebooks
    assert [notebook.path.name for notebook in notebooks] == [path.name for path in NOTEBOOK_PATHS]
    for notebook in notebooks:
        changed_names = {
            name for name, value in notebook.arguments.items() if value != notebook.defaults[name]
        }
        assert changed_names <= {"workers"}
        for parameter in schema.read_schema(notebook.path).values():
            assert parameter.convert(parameter.default) == parameter.default


def test_runner_names_only_existing_notebooks():
    assert {*MAIN_NOTEBOOKS, *START_PRIORITY} <= {path.stem for path in NOTEBOOK_PATHS}
