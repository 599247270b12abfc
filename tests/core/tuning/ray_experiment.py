"""A race on a local Ray cluster, in which one worker is killed. `test_ray_cluster.py` runs this script."""

import os
import signal
import sys
import tempfile
from pathlib import Path

import ray
from optuna.distributions import FloatDistribution
from ray import tune

import imfas_core as imfas
from imfas_core.tuning.ray_tune import RUN_NAME_KEY, create_tune_config

EPOCH_COUNT = 8
BUDGET = 3
WORKER_COUNT = 3
KILL_EPOCH = 4


def compute_loss(rate, epoch):
    return rate + 1 / (1 + 100 * rate * epoch)


def train(config, output_directory):
    """Append a line to epochs.csv for each epoch. The first worker that starts KILL_EPOCH is killed."""
    start = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as directory:
            start = int(Path(directory, "epoch").read_text())
    for epoch in range(start + 1, EPOCH_COUNT + 1):
        if epoch == KILL_EPOCH and not (output_directory / "killed").exists():
            (output_directory / "killed").write_text(config[RUN_NAME_KEY])
            os.kill(os.getpid(), signal.SIGKILL)
        with (output_directory / "epochs.csv").open("a") as file:
            print(config[RUN_NAME_KEY], epoch, os.getpid(), sep=",", file=file)
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "epoch").write_text(str(epoch))
            result = {"loss": compute_loss(config["lr"], epoch), "epoch": epoch}
            tune.report(result, checkpoint=tune.Checkpoint.from_directory(directory))


def main(output_directory):
    space = {"lr": FloatDistribution(1e-4, 1, log=True)}
    ranker = imfas.make_ranker("imfas_zero")
    race = imfas.Race(ranker, BUDGET, space=space, planned=EPOCH_COUNT, direction="minimize")
    ray.init("local", num_cpus=WORKER_COUNT, num_gpus=0, resources={"TPU": 0}, include_dashboard=False)
    tune.Tuner(
        tune.with_parameters(train, output_directory=output_directory),
        tune_config=create_tune_config(
            race, metric="loss", time_attr="epoch", worker_count=WORKER_COUNT, reuse_actors=True
        ),
        run_config=tune.RunConfig(
            storage_path=str(output_directory), failure_config=tune.FailureConfig(max_failures=1), verbose=0
        ),
    ).fit()
    race.save(output_directory / "race")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
