"""Which runs are found below a directory, which search they join, and what is reported when some are not."""

import errno
import os
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from imfas_core import InputError
from imfas_core.reading import ReadingWarning, SkippedInputWarning, get_direction, list_metrics
from imfas_core.reading.files import formats
from tests.support.logs import (
    encode_events,
    format_trainer_state,
    get_run_column,
    read_losses,
    read_scores,
    set_modification_time,
    write_files,
)

pytestmark = pytest.mark.filterwarnings("error::imfas_core.reading.ReadingWarning")
LOG = "epoch,loss 0,2 1,1"


def test_linked_run_is_read_once_under_its_real_name(tmp_path):
    write_files(tmp_path, {"logs/b/metrics.csv": LOG, "elsewhere/metrics.csv": LOG})
    for name, target in {"linked": "../elsewhere", "a_latest": "b", "b/up": "../.."}.items():
        (tmp_path / "logs" / name).symlink_to(target)

    assert list(read_scores(tmp_path / "logs")) == ["b", "linked"]


def test_link_to_a_log_beside_it_is_not_another_run(tmp_path):
    (write_files(tmp_path, {"a.csv": LOG}) / "latest.csv").symlink_to("a.csv")
    assert list(read_scores(tmp_path)) == ["a"]


def test_loop_of_links_is_reported(tmp_path):
    loop = write_files(tmp_path, {"a.csv": LOG}) / "loop.csv"
    loop.symlink_to(loop)

    with pytest.warns(SkippedInputWarning, match=r"loop.csv.*loop of links"):
        assert list(read_scores(tmp_path)) == ["a"]
    with pytest.raises(InputError, match="loop of links"):
        read_losses(loop)
    with pytest.raises(InputError, match=r"loop\.csv cannot be read"):
        read_losses(tmp_path / "a.csv", algorithm_features=loop)


def test_unreadable_run_directory_is_reported(tmp_path, monkeypatch):
    write_files(tmp_path, {"a/metrics.csv": LOG, "private/metrics.csv": LOG})
    scan_directory = os.scandir

    def scan_unless_private(path):  # file modes do not restrict root, who runs the tests in containers
        if str(path).endswith("private"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return scan_directory(path)

    monkeypatch.setattr(os, "scandir", scan_unless_private)
    with pytest.warns(SkippedInputWarning, match=r"private was skipped.*Permission denied"):
        assert list(read_scores(tmp_path)) == ["a"]


@pytest.mark.parametrize(
    "files", [{"metrics.csv": LOG}, {"events.out.tfevents.1": encode_events(("loss", 0, 1))}]
)
def test_run_directory_named_by_a_timestamp_is_read(tmp_path, files):
    for name in ("a", "1736000000.123"):
        write_files(tmp_path / name, files)
    assert set(read_scores(tmp_path)) == {"a", "1736000000.123"}


@pytest.mark.parametrize(
    ("started_files", "unstarted_files"),
    [
        ({"version_0/metrics.csv": LOG}, {"version_1/hparams.yaml": "lr: 1\n"}),
        ({"cnn/version_0/metrics.csv": LOG}, {"mlp/version_0/hparams.yaml": "lr: 1\n"}),
        ({"train/results.csv": LOG, "train/args.yaml": "epochs: 3\n"}, {"train2/args.yaml": "epochs: 4\n"}),
        ({"a/log.csv": LOG, "a/config.json": "{}"}, {"b/config.json": "{}"}),
        ({"a/log.csv": LOG}, {"b/.lock": ""}),
        ({"a.csv": LOG}, {"b.csv": ""}),
        (
            {"a/checkpoint-10/trainer_state.json": format_trainer_state(1).replace("eval_", "")},
            {"b/checkpoint-5/model.bin": ""},
        ),
        (
            {"a/result.json": '{"training_iteration":1,"loss":1}'},
            {"b/result.json": "", "b/params.json": "{}"},
        ),
    ],
)
def test_run_without_a_score_is_listed(tmp_path, started_files, unstarted_files):
    write_files(tmp_path, started_files | unstarted_files | {"plots/loss.png": "", "docs/notes.md": ""})
    (tmp_path / "checkpoints").mkdir()

    runs = read_losses(tmp_path).runs

    assert sorted(runs["score"].isna()) == [False, True]
    assert runs["updated_at"].notna().all()


def test_updated_at_is_the_time_of_the_latest_write(tmp_path):
    write_files(tmp_path, {"a.csv": LOG, "b.csv": LOG})
    for name, unix_time in (("a.csv", 1e9), ("b.csv", 1.5e9)):
        set_modification_time(tmp_path / name, unix_time)
    assert get_run_column(read_losses(tmp_path), "updated_at") == {"a": 1e9, "b": 1.5e9}


def test_files_of_one_name_in_two_formats_are_two_runs_if_they_differ(tmp_path):
    write_files(tmp_path, {"a.csv": "epoch,loss 0,1", "a.jsonl": '{"epoch":0,"loss":1}'})
    assert read_scores(tmp_path) == {"a": [1]}
    write_files(tmp_path, {"a.jsonl": '{"epoch":0,"loss":2}'})
    assert read_scores(tmp_path) == {"a": [1], "a.jsonl": [2]}


def test_log_whose_metric_first_appears_late_is_read(tmp_path):
    text = (
        "".join(f'{{"step": {step}, "objective": 1}}\n' for step in range(5000))
        + '{"step": 5000, "loss": 2}\n'
    )
    assert read_scores(write_files(tmp_path, {"a.jsonl": text})) == {"a": [2]}


def test_other_data_beside_the_logs_is_ignored(tmp_path):
    files = {
        "predictions.jsonl": '{"step":1,"model":"x"} {"step":1,"model":"y"}',
        "classes.txt": "0 cat 1\n1 dog 2x\n",
    }
    assert read_scores(write_files(tmp_path, files | {"a.csv": LOG})) == {"a": [2, 1]}


def test_locked_database_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "DATABASE_TIMEOUT_SECONDS", 0)
    write_files(tmp_path, {"other.csv": "run,epoch,loss a,1,1"})
    with closing(sqlite3.connect(tmp_path / "study.db")) as database:
        database.executescript("CREATE TABLE studies (id); BEGIN EXCLUSIVE")
        with pytest.raises(InputError, match=r"study\.db.*locked"):
            read_losses(tmp_path)


def test_database_of_another_program_is_rejected_only_if_named(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE notes (text)")
    assert list(read_scores(write_files(tmp_path, {"a.csv": LOG}))) == ["a"]
    with pytest.raises(InputError, match="neither Optuna's nor MLflow's"):
        read_losses(tmp_path / "other.db")


def test_table_beside_trainer_logs_is_reported_as_skipped(tmp_path):
    write_files(tmp_path, {"a/metrics.csv": LOG, "all.csv": "run,epoch,loss a,0,2 b,0,1"})
    with pytest.warns(SkippedInputWarning, match="skipped 'all.csv'"):
        assert list(read_scores(tmp_path)) == ["a"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {f"logs/1/{'a3' * 16}/artifacts/plot.png": "", "mlflow.db": ""},
            r"artifacts of an MLflow run.*mlflow\.db: pass",
        ),
        ({"logs/run-20250101_120000-abc/run-abc.wandb": ":W&B"}, "Weights & Biases.*Export a chart as CSV"),
        (
            {"logs/oracle.json": "{}", "logs/trial_0/trial.json": '{"metrics":{"loss":1},"best_step":3}'},
            "Keras Tuner.*TensorBoard",
        ),
        ({"logs/slurm-1.out": "epoch 1: loss 2\n"}, r"'slurm-1\.out'.*`pattern`"),
        ({"logs/model.pt": ""}, r"only files such as 'model\.pt'"),
    ],
)
def test_directory_without_curves_is_reported_with_a_remedy(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_losses(write_files(tmp_path, files) / "logs")


# Searches


@pytest.mark.parametrize("name_template", ["version_{}/metrics.csv", "run_{}.csv", "2025-01-0{}/log.csv"])
def test_directories_of_repeated_models_compete_in_one_search(tmp_path, name_template):
    names = [f"{model}/{name_template.format(index)}" for model in ("cnn", "mlp") for index in (1, 2)]
    write_files(tmp_path, dict.fromkeys(names, LOG))

    with pytest.warns(ReadingWarning, match="'cnn', 'mlp' are read as models"):
        assert read_losses(tmp_path).listed.tolist() == [[True] * 4]
    assert read_losses({"cifar": tmp_path}).listed.tolist() == [[True] * 4]
    assert read_losses([tmp_path / "cnn", tmp_path / "mlp"]).datasets == ("cnn", "mlp")


@pytest.mark.parametrize("run_names", [("cnn/version_0", "mlp/version_0"), ("trial_0", "trial_1")])
def test_directories_of_several_models_are_searches(tmp_path, run_names):
    write_files(
        tmp_path, {f"{dataset}/{run}/metrics.csv": LOG for dataset in ("cifar", "mnist") for run in run_names}
    )
    assert read_losses(tmp_path).datasets == ("cifar", "mnist")


def test_logs_are_named_by_file_and_grouped_by_directory(tmp_path):
    format_log = "epoch,accuracy,loss\n0,0.5,{}\n1,0.6,{}\n".format
    write_files(tmp_path / "x", {"cnn_seed0.csv": format_log(4, 2), "cnn_seed1.csv": format_log(2, 1)})
    write_files(tmp_path / "x", {"run_1.csv": format_log(5, "nan"), "new.csv": ""})
    write_files(
        tmp_path / "y", {"cnn.csv": format_log("NA", 7), "run_1.csv": format_log(9, 8), ".hidden.csv": "x"}
    )

    curves = read_losses(tmp_path)

    assert (curves.datasets, curves.algorithms) == (("x", "y"), ("cnn", "new", "x/run_1", "y/run_1"))
    np.testing.assert_array_equal(curves.scores[0, :3], [[3, 1.5], [np.nan] * 2, [5, np.inf]])
    assert curves.listed.tolist() == [[True, True, True, False], [True, False, False, True]]
    assert read_losses([tmp_path / "y", tmp_path / "x"]).checksum == curves.checksum
    assert read_losses(tmp_path / "x").datasets == ("x",)
    with pytest.raises(InputError, match=r"cnn_seed0\.csv.*'val_loss'"):
        read_losses(tmp_path, "val_loss")


def test_list_of_run_directories_is_one_search(tmp_path):
    write_files(
        tmp_path, {"a/metrics.csv": LOG, "b/metrics.csv": LOG, "c/hparams.yaml": "{}", "d/metrics.csv": LOG}
    )
    assert read_scores([tmp_path / name for name in "abc"]) == {"a": [2, 1], "b": [2, 1], "c": []}


def test_files_that_each_name_one_run_are_one_search(tmp_path):
    write_files(tmp_path, {"0.csv": "model,epoch,loss a,0,1", "1.csv": "model,epoch,loss b,0,1"})
    assert read_losses(tmp_path).shape == (1, 2, 1)


def test_tables_of_one_name_are_datasets_named_by_directory(tmp_path):
    write_files(tmp_path, {f"{name}/runs.csv": "model,step,loss a,1,2" for name in "xy"})
    write_files(tmp_path, {"datasets.csv": "dataset,size y,2 x,1"})
    curves = read_losses(tmp_path, meta_features=tmp_path / "datasets.csv")
    assert curves.meta_features["size"].to_dict() == {"x": 1, "y": 2}


# Listing metrics


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"a.csv": "epoch,step,lr,time,acc,loss 0,1,1,1,1,1", "b.csv": "epoch,loss,note 0,1,x"},
            ["loss", "acc"],
        ),
        ({"a.csv": "epoch,split,loss 0,train,1 0,val,2"}, ["train/loss", "val/loss"]),
        ({"t.csv": "model,seed,epoch,learning_rate,val_acc,note a,0,1,1,1,x b,0,1,1,1,y"}, ["val_acc"]),
        ({"t.csv": "run,step,key,value a,1,loss,1 a,1,lr,1 b,1,acc,1"}, ["loss", "acc"]),
        ({"t.csv": "model,loss@1,loss@2,acc_epoch_1,acc_epoch_2 a,1,1,1,1"}, ["loss", "acc"]),
        ({"t.csv": "model,epoch,loss a,1,#DIV/0! a,2,.5 b,1,.4"}, ["loss"]),
        ({"t.csv": "model,epoch_1,epoch_2 a,1,1"}, []),
        ({"chart.csv": "Step,a - loss,a - loss__MIN\n1,1,1\n"}, ["loss"]),
        (
            {
                f"a/{phase}/e.tfevents": encode_events(("epoch_loss", 0, 1))
                for phase in ("train", "validation")
            },
            ["train/epoch_loss", "validation/epoch_loss"],
        ),
    ],
)
def test_list_metrics_omits_counters_times_and_rates(tmp_path, files, expected):
    assert list_metrics(write_files(tmp_path, files)) == expected
    assert get_direction(tmp_path) is None
