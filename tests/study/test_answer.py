"""How nbval compares stored outputs, and an `Answer`'s headline among them."""

import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from imfas_study.answer import Answer
from tests.support import ROOT


@pytest.mark.slow
def test_nbval_compares_headlines_within_tolerance_and_other_text_exactly(tmp_path):
    data, metadata = Answer("It is 0.70.", {"rho": 0.7}, 0.05)._repr_mimebundle_()
    stored_answer = new_output("execute_result", data, metadata=metadata, execution_count=1)
    stored_number = new_output("execute_result", {"text/plain": "0.7"}, execution_count=1)
    cases = [  # the source, the stored output, and whether the cell must pass
        (
            "from imfas_study.answer import Answer\nAnswer('Now 0.74.', {'rho': 0.74}, 0.05)",
            stored_answer,
            True,
        ),
        ("Answer('It is 0.70.', {'rho': 0.76}, 0.05)", stored_answer, False),
        ("Answer('It is 0.70.', {'rho': float('nan')}, 0.05)", stored_answer, False),
        ("'It is 0.70.'", stored_answer, False),
        ("0.7", stored_number, True),
        ("0.71", stored_number, False),
    ]
    cells = [new_code_cell(source, outputs=[output], execution_count=1) for source, output, _ in cases]
    nbformat.write(new_notebook(cells=cells), tmp_path / "changed.ipynb")
    shutil.copy(ROOT / "conftest.py", tmp_path)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)  # for its warning filters
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "changed.ipynb"]

    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    expected = [str(index) for index, (*_, must_pass) in enumerate(cases) if not must_pass]
    assert re.findall(r"^FAILED .*Cell (\d)", result.stdout, re.MULTILINE) == expected, result.stdout
    assert "The headline has changed" in result.stdout
