"""The searcher and the scheduler on a real local Ray cluster."""

import os
import subprocess
import sys

import pandas as pd
import pytest

from imfas_core import Race
from tests.core.tuning import ray_experiment

TIMEOUT_SECONDS = 400


@pytest.mark.slow
def test_race_resumes_paused_and_killed_trials_from_their_checkpoints(tmp_path):
    # With this file and these variables, Ray contacts only loopback: see docs/ray.md.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }

    subprocess.run(
        [sys.executable, ray_experiment.__file__, tmp_path],
        env=os.environ | environment,
        check=True,
        timeout=TIMEOUT_SECONDS,
    )

    race = Race.load(tmp_path / "race")
    epochs = pd.read_csv(tmp_path / "epochs.csv", names=["run", "epoch", "process_id"])
    assert epochs.groupby("run")["epoch"].agg(list).to_dict() == {
        name: list(range(1, int(fidelity) + 1))
        for name, fidelity in race.log.groupby("algorithm")["fidelity"].max().items()
    }
    assert len(epochs) <= ray_experiment.BUDGET * ray_experiment.EPOCH_COUNT
    killed_run_epochs = epochs[epochs["run"] == (tmp_path / "killed").read_text()]
    assert killed_run_epochs["epoch"].max() >= ray_experiment.KILL_EPOCH
    assert killed_run_epochs["process_id"].nunique() > 1
    assert race.best.score == ray_experiment.compute_loss(race.best.params["lr"], ray_experiment.EPOCH_COUNT)
