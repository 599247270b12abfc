"""Trains a search of tiny Lightning models, each in a process of its own, for `test_callbacks.py`.

Usage: train_with_lightning.py LEARNING_RATE ...

The processes are forked after the imports, which take seconds. Each one writes its id to `pids/<rate>`, and
waits before every epoch until the file `released/<epoch>` exists, so that the test sets the pace.
"""

import multiprocessing
import os
import sys
import time
from pathlib import Path

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger

from imfas_core.own_curves.callbacks.lightning import StopCallback

EPOCH_COUNT = 12


class Regression(LightningModule):
    def __init__(self, lr, max_epochs=EPOCH_COUNT):
        super().__init__()
        self.save_hyperparameters()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def on_train_epoch_start(self):
        while not Path("released", str(self.current_epoch + 1)).exists():
            time.sleep(0.05)

    def training_step(self, inputs):
        return (self.weight * inputs - 10 * inputs).square().mean()

    def validation_step(self, inputs):
        self.log("val_loss", self.training_step(inputs), batch_size=1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


def train(rate):
    Path("pids", rate).write_text(str(os.getpid()))
    trainer = Trainer(
        accelerator="cpu",
        max_epochs=EPOCH_COUNT,
        logger=CSVLogger("logs", name="", version=f"lr_{rate}"),
        callbacks=[StopCallback()],
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    batches = torch.utils.data.DataLoader(torch.ones(1))
    trainer.fit(Regression(float(rate)), batches, batches)


if __name__ == "__main__":
    torch.optim.SGD([torch.zeros(1, requires_grad=True)])  # the first optimizer imports torch._dynamo
    for rate in sys.argv[1:]:
        multiprocessing.get_context("fork").Process(target=train, args=(rate,)).start()
