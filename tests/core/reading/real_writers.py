"""Trains or logs with a real library: `python real_writers.py WRITER DIRECTORY`.

Each function ends in a run that kills the process, so no library can close its files. The loss of a run with
base `b` after `n` epochs is `b + 1 / n`. Nothing here opens a network connection.
"""

import json
import os
import signal
import sys
from pathlib import Path

EPOCH_COUNT = 4
KILLED_EPOCH_COUNT = 2


def compute_loss(base, epoch_count):
    return base + 1 / epoch_count


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def write_lightning(directory):
    import lightning
    import torch
    from lightning.pytorch.callbacks import LearningRateMonitor
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

    class Model(lightning.LightningModule):
        def __init__(self, base, max_epochs):
            super().__init__()
            self.save_hyperparameters()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            if self.hparams.base == 2 and self.current_epoch == KILLED_EPOCH_COUNT:
                self.trainer.loggers[1].experiment.flush()
                kill_process()
            self.log("train_loss", loss := self.layer(batch).square().mean())
            return loss

        def validation_step(self, batch):
            self.log("val_loss", compute_loss(self.hparams.base, self.current_epoch + 1))

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=0.5)
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    def build_trainer(max_epochs):
        return lightning.Trainer(
            accelerator="cpu",
            max_epochs=max_epochs,
            logger=[
                CSVLogger(directory / "csv", flush_logs_every_n_steps=1),
                TensorBoardLogger(directory / "events"),
            ],
            callbacks=[LearningRateMonitor()],
            log_every_n_steps=2,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )

    loader = torch.utils.data.DataLoader(torch.zeros(3, 1))
    trainer, model = build_trainer(EPOCH_COUNT), Model(0, EPOCH_COUNT)
    trainer.fit(model, loader, loader)
    trainer.validate(model, loader, verbose=False)
    trainer = build_trainer(2)
    trainer.fit(Model(1, 2), loader, loader)
    trainer.save_checkpoint(checkpoint := directory / "last.ckpt")
    build_trainer(EPOCH_COUNT).fit(Model(1, EPOCH_COUNT), loader, loader, ckpt_path=checkpoint)
    build_trainer(1).validate(model, loader, verbose=False)
    build_trainer(EPOCH_COUNT).fit(Model(2, EPOCH_COUNT), loader, loader)


def write_transformers(directory):
    import torch
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Module):
        def __init__(self, base, is_killed):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))
            self.base, self.is_killed, self.step_count = base, is_killed, 0

        def forward(self, labels):
            self.step_count += self.training
            if self.is_killed and self.step_count > 2 * KILLED_EPOCH_COUNT:
                kill_process()
            return {"loss": 0 * self.weight.sum() + compute_loss(self.base, self.step_count / 2)}

    examples = [{"labels": 0}] * 2

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter([*examples, examples[0]])

    def train(name, base, dataset=examples, is_killed=False, **limit):
        arguments = TrainingArguments(
            directory / name,
            **limit,
            per_device_train_batch_size=1,
            learning_rate=0.8,
            eval_strategy="steps",
            eval_steps=2,
            save_steps=2,
            logging_steps=1,
            report_to="none",
            use_cpu=True,
            disable_tqdm=True,
        )
        trainer = Trainer(Model(base, is_killed), arguments, train_dataset=dataset, eval_dataset=examples)
        trainer.train()
        return trainer

    trainer = train("runs/finished", 0, num_train_epochs=EPOCH_COUNT)
    trainer.evaluate()
    trainer.save_state()
    train("streaming", 0, Stream(), max_steps=2 * EPOCH_COUNT)
    train("runs/killed", 1, num_train_epochs=EPOCH_COUNT)  # its last checkpoints become stale
    train("runs/killed", 2, is_killed=True, num_train_epochs=EPOCH_COUNT)


def write_tensorboard(directory):
    from tensorboard.plugins.hparams import summary_v2
    from torch.utils.tensorboard import SummaryWriter

    # The layout of Keras: the HParams callback writes above train/ and validation/.
    with SummaryWriter(directory / "keras/run-0") as writer:
        writer.file_writer.add_summary(summary_v2.hparams_pb({"width": 8}))
    for phase, base in (("train", 9), ("validation", 0)):
        with SummaryWriter(directory / "keras/run-0" / phase) as writer:
            for epoch in range(EPOCH_COUNT):
                writer.add_scalar("epoch_loss", compute_loss(base, epoch + 1), epoch, new_style=True)

    for name, base, epoch_count in (("finished", 0, EPOCH_COUNT), ("killed", 2, KILLED_EPOCH_COUNT)):
        writer = SummaryWriter(directory / "runs" / name)
        for epoch in range(epoch_count):
            for batch in range(10):
                writer.add_scalar("lr", 0.5 ** (epoch + 1), 10 * epoch + batch)
            writer.add_scalar("val_loss", compute_loss(base, epoch + 1), epoch)
            writer.add_text("val_loss", "not a score", epoch)
        writer.flush()
        if name == "finished":
            writer.add_hparams({"base": 0.0}, {"val_loss": 9})
            writer.close()
    kill_process()


def write_mlflow(directory):
    from mlflow import MlflowClient

    for uri in ((directory / "mlruns").as_uri(), f"sqlite:///{directory / 'mlflow.db'}"):
        client = MlflowClient(uri)
        experiment = client.create_experiment("cifar", (directory / "artifacts").as_uri())
        client.set_terminated(client.create_run(experiment, run_name="parent").info.run_id)
        run_ids = {}
        for base, (name, epoch_count) in enumerate(
            {
                "finished": EPOCH_COUNT,
                "diverged": 1,
                "killed": KILLED_EPOCH_COUNT,
                "crashed": 0,
                "deleted": 1,
            }.items()
        ):
            run_ids[name] = client.create_run(experiment, run_name=name).info.run_id
            client.log_param(run_ids[name], "net/base", base)
            for epoch in range(epoch_count):
                client.log_metric(run_ids[name], "lr", 0.5 ** (epoch + 1), step=epoch)
                client.log_metric(run_ids[name], "val_loss", compute_loss(base, epoch + 1), step=epoch)
        client.log_metric(run_ids["finished"], "val_loss", 9)  # a summary, with no step
        client.log_metric(run_ids["diverged"], "val_loss", float("nan"), step=1)
        for name, status in {"finished": "FINISHED", "diverged": "FAILED", "crashed": "FAILED"}.items():
            client.set_terminated(run_ids[name], status)
        client.delete_run(run_ids["deleted"])
    kill_process()


def write_ray_tune(directory):
    """Calls the logger callbacks as the controller does, so that no cluster is started."""
    import time

    import numpy as np
    from ray.tune.experiment import Trial
    from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback

    class LocalTrial(Trial):
        local_path = property(lambda self: str(directory / self.relative_logdir))

    callbacks, trials = [CSVLoggerCallback(), JsonLoggerCallback()], {}

    def start_trial(name, base):
        trial = LocalTrial("train", config={"base": base}, stub=True, _setup_default_resource=False)
        trial = trials.setdefault(name, trial)
        trial.relative_logdir = name
        trial.init_local_path()
        for callback in callbacks:
            callback.log_trial_end(trial)
            callback.log_trial_start(trial)
        return trial

    def report_epochs(trial, epochs, *, is_reordered=False, delay_seconds=0, **last_fields):
        for epoch in epochs:
            timestamp = time.time() + delay_seconds
            result = {"val_loss": compute_loss(trial.config["base"], epoch), "train_loss": 9}
            result = dict(reversed(result.items())) if is_reordered else result
            result |= {"done": False, "training_iteration": epoch, "config": trial.config}
            result |= {
                "timestamp": int(timestamp),
                "date": time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(timestamp)),
            }
            for callback in callbacks:
                callback.log_trial_result(0, trial, result | (last_fields if epoch == epochs[-1] else {}))

    report_epochs(start_trial("restored", 0), [1, 2])
    report_epochs(start_trial("restored", 0), [3, 4], is_reordered=True, done=True)
    report_epochs(start_trial("diverged", 1), [1, 2], val_loss=np.float32("nan"))
    report_epochs(start_trial("retried", 3), [1, 2, 3])
    trials["retried"].handle_error(RuntimeError("out of memory"))
    report_epochs(start_trial("retried", 3), [1, 2], delay_seconds=60)
    report_epochs(start_trial("failed", 4), [1])
    trials["failed"].handle_error(RuntimeError("out of memory"))
    report_epochs(start_trial("returned", 5), [1])
    trials["returned"].set_status(Trial.TERMINATED)
    start_trial("unstarted", 6)
    state = {"trial_data": [trial.get_json_state() for trial in trials.values()]}
    (directory / "experiment_state-2025-01-01_00-00-00.json").write_text(json.dumps(state))
    report_epochs(start_trial("killed", 2), range(1, KILLED_EPOCH_COUNT + 1))
    kill_process()


def write_optuna(directory):
    import optuna

    journal = optuna.storages.JournalStorage(
        optuna.storages.journal.JournalFileBackend(str(directory / "journal.log"))
    )
    for storage in (journal, f"sqlite:///{directory / 'study.db'}"):
        study = optuna.create_study(storage=storage, study_name="cifar")
        for base, epoch_count in enumerate([EPOCH_COUNT, 1, KILLED_EPOCH_COUNT]):
            trial = study.ask()
            trial.suggest_int("base", base, base)
            for epoch in range(epoch_count):
                trial.report(loss := compute_loss(base, epoch + 1), epoch)
            if base == 0:
                study.tell(trial, loss)
            elif base == 1:
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    kill_process()


if __name__ == "__main__":
    writer_name, output_directory = sys.argv[1:]
    globals()[f"write_{writer_name}"](Path(output_directory))
