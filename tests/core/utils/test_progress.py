import os
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT

# The pause exceeds tqdm's refresh interval. The last loop shows that an error releases the bar.
NESTED_LOOPS = """
import time
from contextlib import suppress
from imfas_core.utils import progress

progress.DELAY_SECONDS = 0
with suppress(ZeroDivisionError):
    for _ in progress.track_progress(range(2), "outer"):
        for _ in progress.track_progress(range(2), "inner"):
            time.sleep(0.06)
    for index in progress.track_progress(range(2), "failing"):
        1 / index
for _ in progress.track_progress(range(2), "last"):
    pass
"""


@pytest.fixture(autouse=True)
def enabled_progress_bars(monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)


def run_in_terminal(**environment):
    command = [sys.executable, "-c", NESTED_LOOPS]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, check=True
    ).stderr


@pytest.mark.slow
def test_terminal_shows_only_outer_bars_on_one_line():
    output = run_in_terminal()

    assert [name for name in (b"outer", b"inner", b"last") if name in output] == [b"outer", b"last"]
    assert b"\n" not in output
    assert run_in_terminal(TQDM_DISABLE="1") == b""


@pytest.mark.slow
def test_notebook_shows_only_outer_bars_and_keeps_no_visible_output():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(NESTED_LOOPS)])
    displayed_lines = []

    class RecordingClient(NotebookClient):
        def process_message(self, message, cell, cell_index):
            displayed_lines.append(message["content"].get("data", {}).get("text/plain", ""))
            return super().process_message(message, cell, cell_index)

    RecordingClient(notebook, resources={"metadata": {"path": str(ROOT)}}).execute()

    assert {line.partition(":")[0] for line in displayed_lines} == {"", "outer", "failing", "last"}
    assert any("1/2" in line for line in displayed_lines)
    assert [output.get("data") for output in notebook.cells[0].outputs] == [{}] * 3
