"""Files that the real libraries write, in a process that is killed during its last run."""

import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec

import numpy as np
import pytest

from imfas_core.reading import get_direction, list_metrics
from tests.core.reading import real_writers
from tests.core.reading.real_writers import EPOCH_COUNT, KILLED_EPOCH_COUNT, compute_loss
from tests.support.logs import get_run_column, get_values_by_run, read_losses

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::imfas_core.reading.ReadingWarning")]

OFFLINE_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
}
TIMEOUT_SECONDS = 600
HALVING_RATES = [0.5, 0.25, 0.125, 0.0625]


def run_writer(writer, package, directory):
    if find_spec(package) is None:
        pytest.skip(f"needs {package}")
    command = [sys.executable, real_writers.__file__, writer, directory]
    process = subprocess.run(
        command,
        env=os.environ | OFFLINE_ENVIRONMENT,
        cwd=directory,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert process.returncode == -signal.SIGKILL, process.stderr


def compute_losses(base, epoch_count=EPOCH_COUNT):
    return [compute_loss(base, epoch) for epoch in range(1, epoch_count + 1)]


def assert_scores(curves, expected):
    actual = get_values_by_run(curves, curves.run_scores)
    assert actual == {name: pytest.approx(scores) for name, scores in expected.items()}


def test_lightning_logs_of_finished_resumed_and_killed_runs(tmp_path):
    start_time = time.time()
    run_writer("lightning", "lightning", tmp_path)
    expected = {
        "version_0": compute_losses(0),
        "version_1 + version_2": compute_losses(1),
        "version_4": compute_losses(2, KILLED_EPOCH_COUNT),
    }

    for logger_directory in ("csv", "events"):
        curves = read_losses(tmp_path / logger_directory, "val_loss")
        assert_scores(curves, expected)
        assert (curves.fidelities.tolist(), curves.fidelity_unit) == ([1, 2, 3, 4], "epoch")
        assert curves.runs["state"].tolist() == ["complete", "complete", ""]
        assert curves.runs["updated_at"].between(start_time - 1, time.time()).all()
        assert curves.run_learning_rates[:2].tolist() == [HALVING_RATES] * 2
        assert sorted(list_metrics(tmp_path / logger_directory)) == ["train_loss", "val_loss"]


def test_transformers_states_of_finished_overwritten_and_streaming_runs(tmp_path):
    run_writer("transformers", "transformers", tmp_path)

    curves = read_losses(tmp_path / "runs", "eval_loss")
    assert_scores(curves, {"finished": compute_losses(0), "killed": compute_losses(2, KILLED_EPOCH_COUNT)})
    assert curves.fidelities.tolist() == [1, 2, 3, 4]
    assert get_run_column(curves, "state") == {"finished": "complete", "killed": ""}
    assert curves.run_learning_rates[0] == pytest.approx([0.7, 0.5, 0.3, 0.1])
    assert read_losses(tmp_path / "streaming", "eval_loss").fidelities.tolist() == [2, 4, 6, 8]


def test_tensorboard_events_of_finished_killed_and_keras_style_runs(tmp_path):
    run_writer("tensorboard", "tensorboard", tmp_path)

    curves = read_losses(tmp_path / "runs", "val_loss")
    assert_scores(curves, {"finished": compute_losses(0), "killed": compute_losses(2, KILLED_EPOCH_COUNT)})
    assert curves.algorithms == ("base=0", "killed")
    assert curves.run_learning_rates[0].tolist() == HALVING_RATES
    keras_curves = read_losses(tmp_path / "keras", "validation/epoch_loss")
    assert_scores(keras_curves, {"run-0": compute_losses(0)})
    assert keras_curves.algorithms == ("width=8",)


def test_mlflow_file_store_and_database_agree(tmp_path):
    start_time = time.time()
    run_writer("mlflow", "mlflow", tmp_path)
    expected = {
        "finished": compute_losses(0),
        "diverged": [2, np.inf, np.inf, np.inf],
        "killed": compute_losses(2, KILLED_EPOCH_COUNT),
        "crashed": [],
    }

    for store in ("mlruns", "mlflow.db"):
        curves = read_losses(tmp_path / store, "val_loss")
        assert_scores(curves, expected)
        assert (curves.datasets, curves.planned.tolist()) == (("cifar",), [EPOCH_COUNT])
        assert curves.runs["state"].tolist() == ["complete", "failed", "running", "failed"]
        assert curves.runs["updated_at"].between(start_time - 1, time.time()).all()
        assert curves.run_learning_rates[0].tolist() == HALVING_RATES
        assert list_metrics(tmp_path / store) == ["val_loss"]


def test_ray_tune_results_of_restored_retried_and_killed_trials(tmp_path):
    run_writer("ray_tune", "ray", tmp_path)
    expected = {
        "restored": (compute_losses(0), "complete"),
        "diverged": ([2, np.inf, np.inf, np.inf], ""),
        "killed": (compute_losses(2, KILLED_EPOCH_COUNT), ""),
        "retried": (compute_losses(3, 2), ""),
        "failed": (compute_losses(4, 1), "failed"),
        "returned": (compute_losses(5, 1), "pruned"),
        "unstarted": ([], ""),
    }

    curves = read_losses(tmp_path, "val_loss", planned=EPOCH_COUNT)

    assert_scores(curves, {name: scores for name, (scores, _) in expected.items()})
    assert get_run_column(curves, "state") == {name: state for name, (_, state) in expected.items()}
    assert_scores(
        read_losses(tmp_path / "restored/progress.csv", "val_loss"), {"restored": compute_losses(0)}
    )
    assert list_metrics(tmp_path) == ["val_loss", "train_loss"]


def test_optuna_journal_and_database_agree(tmp_path):
    run_writer("optuna", "optuna", tmp_path)
    expected = {
        "trial 0": compute_losses(0),
        "trial 1": [2],
        "trial 2": compute_losses(2, KILLED_EPOCH_COUNT),
    }

    for storage in ("journal.log", "study.db"):
        curves = read_losses(tmp_path / storage)
        assert_scores(curves, expected)
        assert curves.runs["state"].tolist() == ["complete", "pruned", "running"]
        assert (list_metrics(tmp_path / storage), get_direction(tmp_path / storage)) == ([], "minimize")
