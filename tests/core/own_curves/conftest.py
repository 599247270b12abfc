import signal

import pytest

from imfas_core.own_curves import command
from tests.core.own_curves.stubs import LatestScoreForecaster


@pytest.fixture
def isolated_command(monkeypatch, tmp_path):
    """Run `main` with the stub forecaster, an empty data directory, and a relative working directory."""
    monkeypatch.setattr(command, "make_ranker", lambda name: LatestScoreForecaster())
    monkeypatch.setenv("IMFAS_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)
