"""The learning rate that was in effect at each score."""

import numpy as np
import pandas as pd
import pytest

from imfas_core import InputError
from tests.support.logs import (
    encode_events,
    format_json_lines,
    format_trainer_state,
    read_losses,
    write_files,
)

# Each source has two scores of "val/loss", at which the rate is 0.5 and 0.25.
SOURCES = {
    "keras": {"a.csv": "epoch,learning_rate,val/loss 0,.5,2 1,.25,1"},
    "lightning monitor": {
        "version_0/metrics.csv": "epoch,lr-Adam,lr-Adam-momentum,step,val/loss "
        ",.5,.9,0, 0,,,9,2 ,.25,.9,10, 1,,,19,1"
    },
    "lightning, after validation": {
        "version_0/metrics.csv": "epoch,lr,step,val/loss 0,,9,2 0,.5,9, 1,,19,1 1,.25,19,"
    },
    "transformers": {
        "a/trainer_state.json": format_trainer_state(
            1,
            1,
            log_history=[
                {"epoch": 0.8, "step": 8, "learning_rate": 0.5},
                {"epoch": 1, "step": 10, "val/loss": 2},
                {"epoch": 1.6, "step": 16, "learning_rate": 0.25},
                {"epoch": 2, "step": 20, "val/loss": 1},
            ],
        )
    },
    "timm": {"a/args.yaml": "sched: cosine\n", "a/summary.csv": "epoch,val/loss,lr 0,2,.5 1,1,.25"},
    "ultralytics": {
        "a/args.yaml": "lr0: 1\n",
        "a/results.csv": "epoch,val/loss,lr/pg0,lr/pg1 1,2,9,.5 2,1,9,.25",
    },
    "json list of rates": {
        "a.jsonl": format_json_lines(*({"step": n, "lr": [0.5 / n], "val/loss": 1} for n in (1, 2)))
    },
    "tensorboard": {
        "a/e.tfevents": encode_events(
            ("lr", 8, 0.5), ("val/loss", 10, 2), ("lr", 16, 0.25), ("val/loss", 20, 1), ("lr", 24, 0)
        )
    },
    "keras tensorboard": {
        "a/train/e.tfevents": encode_events(
            ("epoch_learning_rate", 0, 0.5), ("epoch_learning_rate", 1, 0.25)
        ),
        "a/val/e.tfevents": encode_events(("loss", 0, 2), ("loss", 1, 1)),
    },
    "mlflow, rate by batch and score by epoch": {
        "1/f/meta.yaml": "status: 1\n",
        "1/f/metrics/lr": "10 1 0\n20 .5 99\n40 .25 199\n",
        "1/f/metrics/val/loss": "30 2 0\n50 1 1\n",
    },
    "mlflow export": {
        "t.csv": "run_id,key,value,step,timestamp a,lr,.5,1,1 a,lr,.25,2,2 a,val/loss,2,1,3 a,val/loss,1,2,4"
    },
    "wandb chart": {"t.csv": "Step,a - lr,a - val/loss\n1,.5,\n2,,2\n3,.25,1\n"},
    "long table": {"t.csv": "model,step,lr,val/loss a,3,.25,1 a,2,,2 a,1,.5,"},
    "key and value": {"t.csv": "model,step,key,value a,1,val/loss,2 a,1,lr,.5 a,2,lr,.25 a,3,val/loss,1"},
}


@pytest.mark.parametrize("source", SOURCES)
def test_score_has_the_latest_logged_rate(tmp_path, source):
    table = read_losses(write_files(tmp_path, SOURCES[source]), "val/loss").to_long()
    assert table["learning_rate"].tolist() == [0.5, 0.25]


def test_rate_is_not_taken_from_another_run():
    table = pd.DataFrame({"model": ["a", "b"], "step": [1, 2], "lr": [0.5, np.nan], "loss": [2, 1]})
    np.testing.assert_array_equal(read_losses(table).to_long()["learning_rate"], [0.5, np.nan])


def test_log_without_a_rate_has_no_learning_rates(tmp_path):
    curves = read_losses(write_files(tmp_path, {"a.csv": "epoch,lr_decay,loss 0,.9,1"}))
    assert curves.learning_rates is None and curves.learning_rate_feature is None


def test_columns_names_a_logged_column_or_a_hyperparameter(tmp_path):
    files = {"metrics.csv": "epoch,step,lr,gain,loss 0,9,.5,.25,1", "hparams.yaml": "Alpha: 0.125\n"}
    write_files(tmp_path / "version_0", files)

    logged = read_losses(tmp_path, columns={"learning_rate": "gain"})
    assert (logged.run_learning_rates.tolist(), logged.learning_rate_feature) == ([[0.25]], None)
    constant = read_losses(tmp_path, columns={"learning_rate": "Alpha"})
    assert (constant.run_learning_rates, constant.learning_rate_feature) == (None, "alpha")
    with pytest.raises(InputError, match=r"'beta' as the learning rate.*'alpha'"):
        read_losses(tmp_path, columns={"learning_rate": "beta"})
