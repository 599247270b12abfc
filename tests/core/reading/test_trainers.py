"""Each trainer's adapter, on files in the form that the trainer's source code writes."""

import json
import sys

import numpy as np
import pytest
import yaml

from imfas_core import InputError
from imfas_core.reading import SkippedInputWarning, list_metrics
from tests.support.logs import (
    encode_events,
    format_json_lines,
    format_trainer_state,
    get_run_column,
    read_losses,
    read_scores,
    set_modification_time,
    write_files,
)


def format_catboost_training(*scores):
    meta = {"iteration_count": 5, "learn_sets": ["learn"], "test_sets": ["test"]}
    meta |= {f"{data_set}_metrics": [{"name": "Logloss"}] for data_set in ("learn", "test")}
    iterations = [
        json.dumps({"learn": [9], "iteration": index, "test": [score], "passed_time": index + 0.5})
        for index, score in enumerate(scores)
    ]
    return f'{{\n"meta":{json.dumps(meta)},\n"iterations":[\n' + ",\n".join(iterations) + "\n]}"


# The metric, the file of the run {}, and a function from two scores to the file's content.
WRITERS = {
    "keras": ("loss", "{}.csv", "epoch,loss 0,{} 1,{}".format),
    "keras history": ("val_loss", "{}.csv", "loss,val_loss 9,{} 9,{}".format),
    "pandas": ("loss", "{}.csv", ",loss 0,{} 1,{}".format),
    "lightning": ("loss", "{}/metrics.csv", "epoch,step,loss_step,loss_epoch 0,3,9, 0,3,,{} 1,7,,{}".format),
    "tensorboard": (
        "val/loss",
        "{}/events.out.tfevents.1.host",
        lambda first, second: encode_events(("val/loss", 1, first), ("loss", 1, 9), ("val/loss", 2, second)),
    ),
    "tensorboard download": (
        "val/loss",
        "run-{}-tag-val_loss.csv",
        "Wall time,Step,Value\n1,0,{}\n2,1,{}\n".format,
    ),
    "transformers": ("eval_loss", "{}/checkpoint-20/trainer_state.json", format_trainer_state),
    "json lines": (
        "val/loss",
        "{}.jsonl",
        lambda *scores: (
            "Started\n"
            + format_json_lines(
                {"lr": 1}, *({"step": step, "val": {"loss": loss}} for step, loss in enumerate(scores))
            )
            + '{"st'
        ),
    ),
    "json list": (
        "loss",
        "{}.json",
        lambda first, second: json.dumps(
            [{"step": 1, "loss": first}, {"step": 2, "loss": second}, {"loss": 0}]
        ).encode(),
    ),
    "ray tune": (
        "loss",
        "{}/result.json",
        lambda *scores: format_json_lines(
            *(
                {"loss": loss, "epoch": 0, "training_iteration": step, "trial_id": "t"}
                for step, loss in enumerate(scores, 1)
            )
        ),
    ),
    "ultralytics": (
        "mAP50(B)",
        "{}/results.csv",
        "  epoch,  mAP50(B),mAP50-95(B)\n   1,   {},9\n   2,   {},9\n".format,
    ),
    "timm": ("eval_loss", "{}/summary.csv", "epoch,eval_loss 0,{} epoch,eval_loss 1,{}".format),
    "stable-baselines3": ("eval/r", "{}/progress.csv", "time/total_timesteps,eval/r 64,{} 64, 128,{}".format),
    "stable-baselines3 monitor": ("r", "{}.csv", '#{{"t_start":1}} r,l,t {},10,0.5 {},20,0.9'.format),
    "catboost": ("test/Logloss", "{}/catboost_training.json", format_catboost_training),
    "key and value": ("loss", "{}.csv", "step,tag,value 1,loss,{} 1,acc,9 2,loss,{}".format),
    "step tag value": ("val", "{}/log.txt", "0 val {}\n0 train 9\n1 train 9\n2 val {}\n".format),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_file_list_and_directory_give_equal_curves(tmp_path, writer):
    metric, name_template, format_log = WRITERS[writer]
    write_files(
        tmp_path, {name_template.format("a"): format_log(4, 3), name_template.format("b"): format_log(2, 1)}
    )
    write_files(
        tmp_path, {"notes.txt": "the loss fell", "config.json": '{"loss":"mse"}', "a/preds.csv": "id,y 1,2"}
    )
    paths = [tmp_path / name_template.format(run) for run in "ab"]

    assert read_scores(paths[0], metric) == {"a": [4, 3]}
    for source in (paths, tmp_path):
        assert read_scores(source, metric) == {"a": [4, 3], "b": [2, 1]}
        assert read_losses(source, metric).datasets == (tmp_path.name,)


@pytest.mark.parametrize("writer", WRITERS)
def test_every_listed_metric_can_be_read(tmp_path, writer):
    metric, name_template, format_log = WRITERS[writer]
    write_files(tmp_path, {name_template.format("a"): format_log(4, 3)})

    scores = [read_scores(tmp_path, name)["a"] for name in list_metrics(tmp_path)]

    assert scores.count([4, 3]) == 1, metric


def test_keras_history_rows_without_a_score_are_not_counted_as_epochs(tmp_path):
    write_files(tmp_path, {"a.csv": "loss,val_loss (nats), 9,4 , 9,3"})

    assert read_scores(tmp_path, "val_loss") == {"a": [4, 3]}
    assert np.ptp(read_losses(tmp_path, "val_loss").fidelities) == 1


# Lightning


class Loss:
    def __init__(self):
        self.reduction, self._hooks = "sum", [self]


def test_lightning_yaml_tags_are_read_as_data_and_never_built(tmp_path):
    hyperparameters = {"lr": np.float64(0.01), "drop": np.float32(0.1), "width": np.int64(8), "loss": Loss()}
    text = yaml.dump(hyperparameters | {"act": np.str_("relu")})
    text += f"hook: !!python/object/apply:os.mkdir ['{tmp_path / 'built'}']\n"
    write_files(tmp_path, {"version_0/hparams.yaml": text, "version_0/metrics.csv": "epoch,step,loss 0,3,1"})

    features = read_losses(tmp_path).algorithm_features.drop(columns="hook").iloc[0].to_dict()

    assert features == {
        "act": "relu",
        "drop": 0.1,
        "loss": "Loss",
        "loss.reduction": "sum",
        "lr": 0.01,
        "width": 8,
    }
    assert not (tmp_path / "built").exists()


def test_lightning_epoch_takes_its_last_score_and_seeds_are_averaged(tmp_path):
    format_log = "epoch,step,train,loss\n0,4,9,\n0,4,,5\n0,9,,{}\n,9,,\n1,19,,1\n".format
    format_yaml = "lr: 1e-3\nseed: {}\nsizes: !!python/tuple [8, 4]\nact: !!python/name:os.system ''\n".format
    files = {"lightning_logs/version_3/metrics.csv": "epoch,step,train\n0,4,9\n"}
    for index in range(3):
        files[f"lightning_logs/version_{index}/metrics.csv"] = format_log(index + 2)
        files[f"lightning_logs/version_{index}/hparams.yaml"] = format_yaml(index) if index < 2 else "{}"

    curves = read_losses({"x": write_files(tmp_path, files)})

    assert curves.algorithms[1:] == ("x/version_2", "x/version_3")
    assert curves.algorithm_features.iloc[0][["lr", "sizes"]].tolist() == [0.001, "[8, 4]"]
    np.testing.assert_array_equal(curves.scores, [[[2.5, 1], [4, 1], [np.nan] * 2]])
    assert curves.runs["names"][0] == "version_0\nversion_1"
    assert curves.runs["paths"][0].split("\n") == [
        str(tmp_path / f"lightning_logs/version_{i}") for i in (0, 1)
    ]


# Transformers


def test_transformers_state_gives_plan_and_end_without_final_evaluation(tmp_path):
    after_training = [{"step": 20, "epoch": 2, "train_runtime": 1}, {"step": 20, "epoch": 2, "eval_loss": 3}]
    files = {
        "stopped/trainer_state.json": format_trainer_state(3, 4, later_entries=after_training),
        "old/checkpoint-10/trainer_state.json": format_trainer_state(8, runtime=0.2),
        "new/checkpoint-9/trainer_state.json": format_trainer_state(8, runtime=0.2),
        "new/checkpoint-20/trainer_state.json": format_trainer_state(8, 7, runtime=0.2),
        "new/checkpoint-30/trainer_state.json": '{\n "epo',
        "new/runs/today/events.out.tfevents.1": encode_events(("eval_loss", 10, 8)),
    }

    curves = read_losses(write_files(tmp_path, files), "eval_loss", target="best")

    assert get_run_column(curves, "state") == {"new": "", "stopped": "complete"}
    np.testing.assert_array_equal(curves.scores[0], [[8, 7, np.nan], [3, 3, 3]])
    assert read_scores(tmp_path, "eval_loss")["stopped"] == [3, 4]
    assert read_losses(tmp_path, "eval_loss", planned=40).fidelities.tolist() == [10, 20, 40]


def test_transformers_state_saved_before_a_resume_does_not_end_the_run(tmp_path):
    summary = [{"step": 10, "epoch": 1, "train_runtime": 1}]
    files = {
        "a/trainer_state.json": format_trainer_state(3, max_steps=10, later_entries=summary),
        "a/checkpoint-20/trainer_state.json": format_trainer_state(3, 2),
    }

    runs = read_losses(write_files(tmp_path, files), "eval_loss").runs

    assert runs[["state", "score"]].to_numpy().tolist() == [["", 2]]


@pytest.mark.parametrize(
    ("first_scores", "write_times", "expected"),
    [
        pytest.param((6, 6, 9), (0, 0, 0), [6, 5], id="copied, with a stale last checkpoint"),
        pytest.param((6, 6, 9), (500, 600, 0), [6, 5], id="stale last checkpoint"),
        pytest.param((9, 6, 6), (0, 500, 600), [6, 5, 4], id="stale first checkpoint"),
        pytest.param((6, 6, 6), (600, 0, 300), [6, 5, 4], id="copied slowly, in another order"),
    ],
)
def test_transformers_stale_checkpoint_is_ignored(tmp_path, first_scores, write_times, expected):
    for epoch, (first_score, write_time) in enumerate(zip(first_scores, write_times, strict=True), 1):
        name = f"out/checkpoint-{10 * epoch}/trainer_state.json"
        write_files(tmp_path, {name: format_trainer_state(*range(first_score, first_score - epoch, -1))})
        set_modification_time(tmp_path / name, 1e9 + write_time)

    assert read_scores(tmp_path, "eval_loss") == {"out": expected}


def test_transformers_streaming_dataset_is_read_in_steps(tmp_path):
    history = [
        {"epoch": epoch, "step": step, "eval_loss": 1} for epoch, step in ((0.25, 10), (1.125, 20), (2.0, 30))
    ]
    state = format_trainer_state(1, 1, 1, log_history=history, num_train_epochs=sys.maxsize)

    curves = read_losses(write_files(tmp_path, {"a/trainer_state.json": state}), "eval_loss")

    assert (curves.fidelities.tolist(), curves.fidelity_unit) == ([10, 20, 30, 40], "step")


# Ray Tune


def format_ray_results(*losses, **last_fields):
    records = [
        {"loss": loss, "done": False, "training_iteration": step} for step, loss in enumerate(losses, 1)
    ]
    return format_json_lines(*records[:-1], records[-1] | last_fields)


def test_ray_trial_is_one_run_despite_logs_of_its_trainer(tmp_path):
    files = {
        "t/progress.csv": "training_iteration,loss 1,2",
        "t/version_0/metrics.csv": "epoch,step,loss 0,3,1",
    }
    assert read_scores(write_files(tmp_path, files)) == {"t": [2]}


def test_ray_done_trial_is_complete_at_the_plan_and_pruned_before_it(tmp_path):
    files = {
        "full/result.json": format_ray_results(3, 2, 1, done=True),
        "short/result.json": format_ray_results(4, done=True),
    }
    expected = {"full": "complete", "short": "pruned"}
    assert get_run_column(read_losses(write_files(tmp_path, files)), "state") == expected

    write_files(tmp_path, {"open/result.json": format_ray_results(5, 4)})
    assert get_run_column(read_losses(tmp_path, planned=3), "state") == expected | {"open": ""}
    assert get_run_column(read_losses(tmp_path, planned=9), "state")["full"] == "pruned"


def test_ray_error_file_without_dates_is_compared_by_modification_time(tmp_path):
    for name, result_time in (("failed", 1e9 - 60), ("retried", 1e9 + 60)):
        write_files(tmp_path / name, {"result.json": format_ray_results(1), "error.txt": "Traceback"})
        set_modification_time(tmp_path / name / "error.txt", 1e9)
        set_modification_time(tmp_path / name / "result.json", result_time)

    assert get_run_column(read_losses(tmp_path), "state") == {"failed": "failed", "retried": ""}


def test_ray_trials_match_across_experiments_by_their_params(tmp_path):
    for experiment, trial, rate in (("x", 0, 0.5), ("x", 1, 0.25), ("y", 0, 0.25), ("y", 1, 0.125)):
        log = "loss,done,training_iteration,trial_id,time_total_s\n"
        log += f"{rate},False,1,d6_{trial},3\n0,True,2,d6_{trial},7\n"
        files = {"progress.csv": log, "params.json": json.dumps({"opt": {"lr": rate}})}
        write_files(tmp_path / experiment / f"train_d6_0000{trial}_2024-01-01", files)

    curves = read_losses(tmp_path)

    assert curves.algorithms == ("opt.lr=0.125", "opt.lr=0.25", "opt.lr=0.5")
    np.testing.assert_array_equal(curves.scores[..., 0], [[np.nan, 0.25, 0.5], [0.125, 0.25, np.nan]])
    assert curves.seconds[0, 1].tolist() == [3, 7]


# timm and Ultralytics


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"sched": "cosine"}, 13),
        ({"sched": "cosine", "warmup_prefix": True}, 15),
        ({"sched": "tanh", "lr_cycle_limit": 3}, 33),
        ({"sched": "poly", "lr_cycle_limit": 3, "lr_cycle_mul": 1.5, "warmup_prefix": True}, 52),
        ({"sched": "wsd", "lr_cycle_limit": 3, "decay_epochs": 2}, 13),
        ({"sched": "step", "lr_cycle_limit": 3}, 10),
        ({"sched": "multistep", "warmup_prefix": True}, 12),
    ],
)
def test_timm_plan_is_the_length_of_its_scheduler(tmp_path, arguments, expected):
    arguments = {"epochs": 10, "warmup_epochs": 2, "cooldown_epochs": 3} | arguments
    write_files(tmp_path, {"a/args.yaml": yaml.dump(arguments), "a/summary.csv": "epoch,loss 0,2"})

    assert read_losses(tmp_path).fidelities.tolist() == [1, expected]


def test_ultralytics_arguments_give_plan_and_hyperparameters(tmp_path):
    for seed, run in enumerate(("train", "train2")):
        arguments = f"epochs: 50\nlr0: 0.01\nbatch: 16\nseed: {seed}\nname: {run}\nsave_dir: runs/{run}\n"
        write_files(tmp_path / run, {"args.yaml": arguments, "results.csv": f"epoch,loss 1,{seed}"})

    curves = read_losses(tmp_path)

    assert (curves.algorithms, curves.fidelities.tolist()) == (("batch=16, epochs=50, lr0=0.01",), [1, 50])
    assert curves.algorithm_features["batch"].dtype == int


@pytest.mark.parametrize(
    ("rows", "expected_plan", "expected_state"),
    [
        ("1,600,3 2,1200,2", 6, ""),
        ("1,2000,3 2,3601,2", 2, "complete"),
        pytest.param("1,900,3 2,1800,2 3,900,1", 6, "", id="resumed"),
    ],
)
def test_ultralytics_time_limit_overrides_epochs(tmp_path, rows, expected_plan, expected_state):
    write_files(
        tmp_path / "train", {"args.yaml": "epochs: 2\ntime: 1\n", "results.csv": f"epoch,time,loss {rows}"}
    )

    runs = read_losses(tmp_path).runs

    assert runs[["planned", "state"]].to_numpy().tolist() == [[expected_plan, expected_state]]


def test_ultralytics_run_that_stopped_early_is_complete(tmp_path):
    files = {"args.yaml": "epochs: 9\n", "results.csv": "epoch,loss 1,2", "results.png": b""}
    assert get_run_column(read_losses(write_files(tmp_path / "train", files)), "state") == {
        "train": "complete"
    }


# OpenMMLab


def format_mmengine_log(epochs, by_epoch=True):
    records = []
    for epoch in epochs:
        training = {"lr": 1 / epoch, "loss": 9, "iter": 7 * epoch, "step": 7 * epoch}
        records.append(training | {"epoch": epoch} if by_epoch else training)
        if epoch % 2 == 0:
            records.append({"coco/error": 10 - epoch, "step": epoch if by_epoch else 7 * epoch})
    return format_json_lines(*records)


@pytest.mark.parametrize(
    ("by_epoch", "limit", "expected_fidelities"),
    [(True, "max_epochs=12", [2, 4, 8, 12]), (False, "max_iters=84", [14, 28, 56, 84])],
)
def test_mmengine_run_is_read_once_with_its_latest_validation(tmp_path, by_epoch, limit, expected_fidelities):
    configuration = f"train_cfg = dict(\n    {limit}, val_interval=2)\n"
    for name, timestamp, epochs in (
        ("narrow", "20240102_030405", [1, 2, 3, 4]),
        ("wide", "20240102_030406", [1, 2]),
        ("wide", "20240103_000000", [3, 4, 5, 7, 8]),
    ):
        log = format_mmengine_log(epochs, by_epoch)
        files = {"scalars.json": log, f"{timestamp}.json": log, "config.py": configuration}
        write_files(tmp_path / name / timestamp / "vis_data", files)
    write_files(tmp_path, {"wide/20240104_000000/vis_data/config.py": configuration})  # a test of the model

    curves = read_losses(tmp_path, "coco/error")

    assert curves.fidelities.tolist() == expected_fidelities
    np.testing.assert_array_equal(curves.scores, [[[8, 6, np.nan, np.nan], [8, 6, 2, np.nan]]])
    assert curves.run_learning_rates[1, :3].tolist() == [1 / 2, 1 / 4, 1 / 8]


@pytest.mark.parametrize(
    ("runner", "expected_fidelities"),
    [("'EpochBasedRunner', max_epochs=5", [1, 2, 5]), ("'IterBasedRunner', max_iters=500", [100, 200, 500])],
)
def test_mmcv_validation_is_placed_by_the_training_row_before_it(tmp_path, runner, expected_fidelities):
    records = [{"env_info": "none", "config": f"runner = dict(type={runner})\n", "seed": 3}]
    for epoch in (1, 2):
        records.append({"mode": "train", "epoch": epoch, "iter": 100 * epoch, "loss": 9})
        records.append({"mode": "val", "epoch": epoch, "iter": 25, "error": 3 - epoch})

    curves = read_losses(
        write_files(tmp_path, {"net/20220304_050607.log.json": format_json_lines(*records)}), "error"
    )

    assert curves.fidelities.tolist() == expected_fidelities
    np.testing.assert_array_equal(curves.scores, [[[2, 1, np.nan]]])


# CatBoost and Keras


@pytest.mark.parametrize("has_json", [True, False])
def test_catboost_directory_is_one_run_with_a_phase_per_data_set(tmp_path, has_json):
    files = {
        "learn_error.tsv": "iter\tLogloss 0\t9 1\t9",
        "test_error.tsv": "iter\tLogloss 0\t4 1\t3",
        "time_left.tsv": "iter\tPassed\tRemaining 0\t10\t90",
        "test/events.out.tfevents": encode_events(("Logloss", 0, 4), ("Logloss", 1, 3)),
    }
    write_files(
        tmp_path / "deep/catboost_info",
        files | ({"catboost_training.json": format_catboost_training(4, 3)} if has_json else {}),
    )

    assert read_scores(tmp_path, "test/Logloss") == {"deep": [4, 3]}
    assert read_losses(tmp_path, "test/Logloss", planned=None if has_json else 5).fidelities.tolist() == [
        1,
        2,
        5,
    ]
    with pytest.raises(InputError, match=r"logged for 'learn', 'test'.*'test/Logloss'"):
        read_losses(tmp_path, "Logloss")


def test_table_of_final_results_is_not_read_as_a_keras_history(tmp_path):
    write_files(tmp_path, {"a.csv": "batch_size,loss,val_loss 32,1,2 64,3,4"})
    with pytest.raises(InputError, match="no 'fidelity' column"):
        read_losses(tmp_path / "a.csv", "val_loss")


# TensorBoard


@pytest.mark.slow
@pytest.mark.parametrize("zero_count", [0, 4096])
def test_event_file_cut_within_a_record_keeps_its_complete_records(tmp_path, zero_count):
    last_record = encode_events(("loss", 2, 1))
    for length in range(1, len(last_record), 3):
        data = encode_events(("loss", 1, 2)) + last_record[:length] + bytes(zero_count)
        assert read_scores(write_files(tmp_path, {"a/events.out.tfevents.1": data})) == {"a": [2]}


@pytest.mark.parametrize(
    ("byte_index", "expected"), [(-5, [3, 1]), (0, [3])], ids=["in the score", "in the length"]
)
def test_event_record_with_wrong_checksum_is_skipped_and_reported(tmp_path, byte_index, expected):
    damaged_record = bytearray(encode_events(("loss", 2, 2)))
    damaged_record[byte_index] ^= 0x40
    data = encode_events(("loss", 1, 3)) + damaged_record + encode_events(("loss", 3, 1))

    with pytest.warns(SkippedInputWarning, match="damaged"):
        assert read_scores(write_files(tmp_path, {"a/events.out.tfevents.1": data})) == {"a": expected}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("history.pkl", b"\x80\x04\x95", "a pickle"),
        ("last.ckpt", b"PK\x03\x04", "a zip archive"),
        ("hparams.yaml", b"lr: 1\n", "a YAML document"),
        ("config.json", b"[\n1\n]", "a JSON document"),
        ("log.jsonl", b'{"step": 1, "lo\n{"step": 2, "loss": 1}\n', "line 1 is not JSON"),
    ],
)
def test_unreadable_file_is_reported_with_its_format(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_losses(write_files(tmp_path, {name: content}) / name)
