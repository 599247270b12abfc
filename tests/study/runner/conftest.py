"""Every test of the runner has its own working directory."""

import signal
from pathlib import Path

import pytest

from tests.core.explorer.conftest import browser_tab, tab
from tests.study.runner.helpers import write_notebook, write_params

__all__ = ["browser_tab", "tab"]


@pytest.fixture(autouse=True)
def study_directory(tmp_path, monkeypatch):
    """A working directory with notebooks/first.ipynb and params/small.yaml."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # the command installs a SIGTERM handler
    Path("notebooks").mkdir()
    Path("params").mkdir()
    write_notebook("first")
    write_params()
