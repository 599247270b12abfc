"""Real trainers end themselves on the decisions of `imfas watch`."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

from imfas_core.cli import main
from imfas_core.own_curves.decisions import Decision, DecisionLog

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("isolated_command")]
TRAINING_SCRIPT = Path(__file__).with_name("train_with_lightning.py")
EPOCH_COUNT = 12
TIMEOUT_SECONDS = 300
# The loss falls faster with a higher rate, so the run that is killed leads until then.
KILLED_RATE, BEST_RATE = "0.3", "0.2"
RATES = [KILLED_RATE, BEST_RATE, "0.1", "0.01", "0.003", "0.001"]


def wait_until(condition, process):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert process.poll() is None, f"{process.args} has exited"
        assert time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS} seconds"
        time.sleep(0.1)


@contextmanager
def start_process_group(*arguments):
    process = subprocess.Popen([sys.executable, *arguments], start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def count_logged_epochs(rate):
    path = Path(f"logs/lr_{rate}/metrics.csv")
    return path.read_text().count("\n") - 1 if path.exists() else 0


def release_epochs(last_epoch):
    for epoch in range(1, last_epoch + 1):
        Path("released", str(epoch)).touch()


def read_advice():
    if not Path("advice.csv").exists():
        return pd.DataFrame(columns=["advice", "fidelity"])
    table = pd.read_csv("advice.csv")
    return table.set_index(table["run"].str.removeprefix("lr_"))


@pytest.mark.skipif(not find_spec("lightning"), reason="needs lightning")
def test_watch_stops_lightning_trainings_and_best_survivor_finishes():
    Path("pids").mkdir()
    Path("released").mkdir()
    survivors = RATES[1:]
    watch_arguments = [
        "-m",
        "imfas_core",
        "watch",
        "logs",
        "--keep",
        "1",
        "--risk",
        "0.2",
        "--csv",
        "advice.csv",
    ]

    with start_process_group(TRAINING_SCRIPT, *RATES) as trainings:
        release_epochs(3)
        wait_until(lambda: all(count_logged_epochs(rate) == 3 for rate in RATES), trainings)
        os.kill(int(Path("pids", KILLED_RATE).read_text()), signal.SIGKILL)
        release_epochs(8)
        wait_until(lambda: all(count_logged_epochs(rate) == 8 for rate in survivors), trainings)
        for path in Path(f"logs/lr_{KILLED_RATE}").iterdir():  # as if the five epochs since had taken hours
            os.utime(path, (time.time() - 5 * 3600,) * 2)

        with start_process_group(*watch_arguments, "--interval", "1") as watcher:
            wait_until(lambda: len(read_advice()), watcher)
            release_epochs(EPOCH_COUNT)
            assert trainings.wait(TIMEOUT_SECONDS) == 0
            wait_until(lambda: not read_advice()["advice"].isin(["continue", "stop"]).any(), watcher)
            watcher.terminate()
            assert watcher.wait(TIMEOUT_SECONDS) == 0

    advice = read_advice()["advice"]
    assert (advice[KILLED_RATE], advice[BEST_RATE]) == ("check", "finished")
    assert count_logged_epochs(BEST_RATE) == EPOCH_COUNT
    pruned_rates = advice.index[advice == "pruned"]
    assert len(pruned_rates) >= 2 and all(count_logged_epochs(rate) <= 9 for rate in pruned_rates)


# Transformers creates a data loader with pinned memory, and torch warns where there is no accelerator.
@pytest.mark.filterwarnings("ignore:.*pin_memory:UserWarning")
def test_transformers_training_ends_on_decision_of_watch():
    transformers = pytest.importorskip("transformers")
    import torch

    from imfas_core.own_curves.callbacks.transformers import StopCallback

    class Regression(torch.nn.Linear):
        def forward(self, inputs, labels):
            return {"loss": (super().forward(inputs) - labels).square().mean()}

    class WatchAfterSave(transformers.TrainerCallback):
        def on_save(self, args, state, control, **kwargs):
            main(["watch", "logs", "--keep", "1", "--once"])

    def train(name, label):
        arguments = transformers.TrainingArguments(
            f"logs/{name}",
            max_steps=8,
            learning_rate=0.01,
            eval_strategy="steps",
            eval_steps=2,
            save_steps=2,
            use_cpu=True,
            report_to="none",
            disable_tqdm=True,
        )
        examples = [{"inputs": torch.ones(1), "labels": torch.full((1,), label)}]
        callbacks = [StopCallback(), WatchAfterSave()]
        trainer = transformers.Trainer(
            Regression(1, 1), arguments, train_dataset=examples, eval_dataset=examples, callbacks=callbacks
        )
        return trainer.train().global_step

    assert (train("good", 3.0), train("bad", 30.0)) == (8, 4)


def test_pytorch_lightning_trainer_accepts_callback_and_stops():
    pytorch_lightning = pytest.importorskip("pytorch_lightning")
    from imfas_core.own_curves.callbacks.pytorch_lightning import StopCallback

    callback = StopCallback("job 7", "decisions.json")
    trainer = pytorch_lightning.Trainer(accelerator="cpu", logger=False, callbacks=[callback])
    callback.on_train_epoch_end(trainer, None)
    assert not trainer.should_stop
    fields = {"objective": "", "advice": "stop", "p_best": 0, "fidelity": 1, "scores": [], "decided_at": 0}
    decision = Decision(dataset="search", run="job 7", path="", **fields)
    DecisionLog(time.time(), [decision]).save(Path("decisions.json"))

    callback.on_train_epoch_end(trainer, None)

    assert trainer.should_stop
