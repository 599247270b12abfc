"""The rules for one run that hold for every writer: resumes, restarts, counters, phases and labels."""

import numpy as np
import pytest

from imfas_core import InputError
from imfas_core.reading import SkippedInputWarning
from tests.support.logs import (
    build_lightning_files,
    encode_events,
    format_json_lines,
    get_run_column,
    read_losses,
    read_scores,
    write_files,
)

# For each format that keeps the order of its rows, a function from (step, score) rows to the files of run a.
FORMATS = {
    "csv": lambda rows: {"a.csv": "epoch,loss\n" + "".join(f"{step},{loss}\n" for step, loss in rows)},
    "spreadsheet": lambda rows: {
        "a.csv": "Epoch;Loss\r\n" + "".join(f"{step};{loss}\r\n" for step, loss in rows)
    },
    "json lines": lambda rows: {
        "a/log.txt": format_json_lines(*({"epoch": step, "loss": loss} for step, loss in rows))
    },
    "events": lambda rows: {"a/events.out.tfevents.1": encode_events(*(("loss", *row) for row in rows))},
    "long table": lambda rows: {
        "t.csv": "run,epoch,loss\n" + "".join(f"a,{step},{loss}\n" for step, loss in rows)
    },
    "mlflow": lambda rows: {
        "1/f/meta.yaml": "run_name: a\nstatus: 1\n",
        "1/f/metrics/loss": "".join(f"{time} {loss} {step}\n" for time, (step, loss) in enumerate(rows)),
    },
}


@pytest.mark.parametrize("log_format", FORMATS)
def test_resume_replaces_all_rows_from_its_step(tmp_path, log_format):
    write_files(tmp_path, FORMATS[log_format]([(0, 9), (1, 8), (2, 7), (3, 6), (4, 5), (2, 4), (3, 3)]))
    assert read_scores(tmp_path) == {"a": [9, 8, 4, 3]}


@pytest.mark.parametrize("log_format", FORMATS)
@pytest.mark.parametrize(
    ("steps", "last_attempt"), [((1, 2, 1, 2), [7, 6]), ((0, 1, 2, 0), [6]), ((0, 0, 0, 0), [6])]
)
def test_restarted_or_constant_counter_requires_restarts(tmp_path, log_format, steps, last_attempt):
    write_files(tmp_path, FORMATS[log_format](list(zip(steps, (9, 8, 7, 6), strict=True))))

    with pytest.raises(InputError, match=r"restarts='continued'.*restarts='fresh'"):
        read_losses(tmp_path)
    assert read_scores(tmp_path, restarts="fresh") == {"a": last_attempt}
    continued = read_losses(tmp_path, restarts="continued", planned=4)
    assert (continued.fidelities.tolist(), continued.scores.ravel().tolist()) == ([1, 2, 3, 4], [9, 8, 7, 6])


@pytest.mark.parametrize("log_format", FORMATS)
def test_nan_to_the_end_is_divergence_and_nan_before_a_number_is_missing(tmp_path, log_format):
    write_files(tmp_path, FORMATS[log_format](list(enumerate([3, np.nan, 2, np.nan, np.nan]))))
    assert read_scores(tmp_path, direction="maximize") == {"a": [3, 2, -np.inf, -np.inf]}


def test_rows_sorted_by_score_are_not_a_resume(tmp_path):
    assert read_scores(write_files(tmp_path, {"a.csv": "epoch,loss 3,1 1,2 2,3 0,4"})) == {"a": [4, 2, 3, 1]}


# Resumes into a new log


def test_version_continues_the_run_with_its_steps_and_hyperparameters(tmp_path):
    files = build_lightning_files(
        ("0,9,9 1,19,8 2,29,7", "lr: 1, max_epochs: 3"),
        ("0,9,5 1,19,4", "lr: 2, max_epochs: 4"),
        ("2,29,6 3,39,2", "lr: 1, max_epochs: 4"),
        ("2,299,1 3,399,1", "lr: 2, max_epochs: 4"),  # another number of steps per epoch
    )
    expected = {"version_0 + version_2": [9, 8, 6, 2], "version_1": [5, 4], "version_3": [1, 1]}

    assert read_scores(write_files(tmp_path, files)) == expected
    curves = read_losses(tmp_path)
    assert curves.planned.tolist() == [4]
    assert curves.runs.loc[0, ["names", "paths"]].tolist() == ["version_2", str(tmp_path / "version_2")]


def test_run_that_was_resumed_twice_is_one_run(tmp_path):
    files = build_lightning_files(("0,9,9 1,19,8", ""), ("2,29,7 3,39,6", ""), ("4,49,5 5,59,4", ""))
    assert read_scores(write_files(tmp_path, files)) == {
        "version_0 + version_1 + version_2": [9, 8, 7, 6, 5, 4]
    }


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(["0,9,9 1,19,8", "0,9,7 1,19,6", "2,29,5 3,39,4"], id="fits two runs"),
        pytest.param(["0,9,9 1,19,8", "1,19,3 3,39,2"], id="validates every second epoch"),
        pytest.param(
            ["0,9,9 1,19,8", "2,29,1 3,39,1", "2,29,5 3,39,4 4,49,3"], id="branches of a checkpoint"
        ),
        pytest.param(["0,9,9 1,19,8 2,29,7 3,39,6 4,49,5", "2,29,3 3,39,2"], id="branch behind its source"),
        pytest.param(["0,9,9 1,19,8 2,29,1", "2,29,7 3,39,6"], id="branch worse than its source"),
    ],
)
def test_uncertain_continuation_stays_a_separate_run(tmp_path, rows):
    write_files(tmp_path, build_lightning_files(*((version_rows, "lr: 1") for version_rows in rows)))
    expected = {
        f"version_{index}": [int(row.split(",")[-1]) for row in version_rows.split()]
        for index, version_rows in enumerate(rows)
    }
    assert read_scores(tmp_path) == expected


@pytest.mark.parametrize(
    ("names", "run_count"), [(("cnn", "vit"), 2), (("run_1", "run_2"), 2), (("cnn", "cnn_resumed"), 1)]
)
def test_late_log_without_hyperparameters_is_joined_only_by_name(tmp_path, names, run_count):
    write_files(
        tmp_path, {f"{names[0]}.csv": "epoch,loss 0,2 1,2 2,1", f"{names[1]}.csv": "epoch,loss 3,5 4,4"}
    )
    assert len(read_scores(tmp_path)) == run_count


# Counters


def test_validation_after_training_is_neither_an_epoch_nor_a_run(tmp_path):
    files = build_lightning_files(
        ("0,9,3 1,19,2 2,20,1", "lr: 1"),
        ("0,0,1", "lr: 1"),
        ("0,9,5 1,19,6 0,10,5", "lr: 2"),  # of the best checkpoint
        ("0,0,8 1,1,7", "lr: 3"),  # one step per epoch
    )
    expected = {"version_0": [3, 2], "version_2": [5, 6], "version_3": [8, 7]}
    assert read_scores(write_files(tmp_path, files), planned=2) == expected


def test_steps_are_the_fidelity_while_all_scores_are_in_one_epoch(tmp_path):
    write_files(tmp_path, build_lightning_files(("0,24,3 0,49,2", ""), ("0,24,4", "")))
    curves = read_losses(tmp_path, planned=100)
    assert (curves.fidelities.tolist(), curves.fidelity_unit) == ([25, 50, 100], "step")

    write_files(tmp_path, {"version_1/metrics.csv": "epoch,step,loss 0,24,4 1,74,1"})
    curves = read_losses(tmp_path, planned=9)
    assert (curves.fidelities.tolist(), curves.fidelity_unit) == ([1, 2, 9], "epoch")
    assert read_losses(tmp_path, columns={"fidelity": "step"}).fidelities.tolist() == [24, 49, 74]


@pytest.mark.parametrize(("row_count", "expected_fidelity"), [(76, 19), (77, 19.25), (79, 19.75), (80, 20)])
def test_run_that_logs_within_epochs_finishes_with_its_last_score(tmp_path, row_count, expected_fidelity):
    rows = " ".join(f"{row // 4},{25 * row + 24},{100 - row}" for row in range(row_count))

    curves = read_losses(write_files(tmp_path, build_lightning_files((rows, "max_epochs: 20"))))

    assert curves.runs.loc[0, ["fidelity", "score"]].tolist() == [expected_fidelity, 101 - row_count]
    is_finished = expected_fidelity == 20
    assert np.isfinite(curves.final_utilities.item()) == is_finished
    assert (curves.runs["state"].item() == "complete") == is_finished


@pytest.mark.parametrize("steps_per_epoch", [51, 70, 100, 130, 149, 333])
def test_last_epoch_is_complete_for_any_logging_interval(tmp_path, steps_per_epoch):
    for epoch_count in (2, 3, 4, 7):
        steps = range(49, epoch_count * steps_per_epoch, 50)
        rows = " ".join(f"{step // steps_per_epoch},{step},1" for step in steps)
        curves = read_losses(write_files(tmp_path, build_lightning_files((rows, ""))), planned=epoch_count)
        assert curves.runs["fidelity"].item() == epoch_count


# Labels


def test_equal_hyperparameters_are_averaged_only_if_seeds_differ(tmp_path):
    configurations = ["lr: 1", "lr: 1", "lr: 2, seed: 0", "lr: 2, seed: 1", "lr: 2, seed: 1"]
    write_files(
        tmp_path,
        build_lightning_files(*((f"0,9,{index}", text) for index, text in enumerate(configurations))),
    )

    assert read_scores(tmp_path) == {
        "version_0": [0],
        "version_1": [1],
        "version_2, version_3": [2.5],
        "version_4": [4],
    }
    assert read_losses(tmp_path).algorithm_features["lr"].tolist() == [1, 1, 2, 2]


def test_serial_names_identify_candidates_only_within_their_search(tmp_path):
    names = [f"{search}/{run}/results.csv" for search in "xy" for run in ("train", "train2", "large")]
    curves = read_losses(write_files(tmp_path, dict.fromkeys(names, "epoch,loss 1,2")))
    assert curves.algorithms == ("large", "x/train", "x/train2", "y/train", "y/train2")


def test_plus_sign_in_a_name_is_not_a_resume(tmp_path):
    curves = read_losses(write_files(tmp_path, {"cnn + mixup.csv": "epoch,loss 0,1"}))
    assert (curves.algorithms, get_run_column(curves, "names")) == (
        ("cnn + mixup",),
        {"cnn + mixup": "cnn + mixup"},
    )


def test_newline_in_a_name_does_not_add_a_line_to_names(tmp_path):
    curves = read_losses(write_files(tmp_path, {"t.csv": 'run,epoch,loss\n"a\nb",0,1\n'}))
    assert curves.runs["names"].tolist() == ["a b"]


# Rows that must not be mixed


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "epoch,split,loss 0,train,1 0,val,4 1,train,1 1,val,3"},
        {
            "a.jsonl": '{"epoch":0,"mode":"val","loss":4} '
            '{"epoch":1,"mode":"train","loss":1} {"epoch":1,"mode":"val","loss":3}'
        },
        {"t.csv": "model,epoch,split,loss a,0,Train,1 a,1,Val,4 a,2,Train,1 a,3,Val,3"},
        {"a_train.csv": "epoch,loss 0,1 1,1", "a_val.csv": "epoch,loss 0,4 1,3"},
        {
            "a/train/e.tfevents": encode_events(("loss", 0, 1)),
            "a/val/e.tfevents": encode_events(("loss", 0, 4), ("loss", 1, 3)),
        },
    ],
)
def test_metric_logged_in_two_phases_requires_a_phase(tmp_path, files):
    with pytest.raises(InputError, match=r"logged for .*'val/loss'"):
        read_losses(write_files(tmp_path, files))
    assert read_scores(tmp_path, "val/loss") == {"a": [4, 3]}


@pytest.mark.parametrize(
    ("text", "expected_columns"),
    [
        ("epoch,ema,loss 0,0,1 0,1,4 1,0,1 1,1,3", "ema"),
        ("experiment,epoch,loss a,1,4 a,2,3 b,1,2 b,2,1", "experiment"),
        ("job,epoch,loss 7,1,4 8,1,3 9,1,2 7,2,1 8,2,1 9,2,1", "job"),
        ("width,depth,epoch,loss 1,1,1,4 1,1,2,3 1,2,1,2 1,2,2,1 2,1,1,2 2,1,2,1", ["width", "depth"]),
    ],
)
def test_unrecognized_run_column_is_named_in_the_remedy(tmp_path, text, expected_columns):
    path = write_files(tmp_path, {"a.csv": text}) / "a.csv"

    with pytest.raises(InputError, match="separate curves") as error:
        read_losses(path)

    remedy = error.value.parameters[0]
    assert (remedy.name, remedy.value) == ("columns", {"algorithm": expected_columns})
    assert read_losses(path, columns=remedy.value).to_long()["loss"].count() == text.count(" ")


def test_restarts_accepts_attempts_with_different_learning_rates(tmp_path):
    write_files(tmp_path, {"a.csv": "epoch,lr,loss 0,.1,4 1,.1,3 0,.01,2 1,.01,1"})
    assert read_scores(tmp_path, restarts="continued") == {"a": [4, 3, 2, 1]}


@pytest.mark.parametrize(
    "text", ["epoch,loss,x 1,nan,1 2,nan,1", "epoch,loss,x 1,,1 2,,1", "run,epoch,loss a,1, a,2,"]
)
def test_metric_without_any_number_is_rejected(tmp_path, text):
    with pytest.raises(InputError, match="'loss' has no number in any run"):
        read_losses(write_files(tmp_path, {"a.csv": text}))


def test_run_with_another_spelling_of_the_metric_is_rejected(tmp_path):
    write_files(tmp_path, {"a.csv": "epoch,val_acc 0,1", "b.csv": "epoch,val_accuracy 0,1"})
    with pytest.raises(InputError, match=r"b\.csv has 'val_accuracy'"):
        read_losses(tmp_path, "val_acc")


# A last line without a newline


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::imfas_core.reading.SkippedInputWarning")
@pytest.mark.parametrize("line_template", ["{},0.1,{}", "a,{},0.1,{}", "{} loss {}"])
@pytest.mark.parametrize(
    "scores",
    [
        ("0.71234567", "0.61234567", "0.51234567"),
        ("0.712", "0.612", "0.512"),
        ("712", "612", "512"),
        ("7.5e-05", "6.5e-05", "5.5e-05"),
    ],
)
def test_log_cut_at_any_character_gives_no_wrong_score(tmp_path, line_template, scores):
    header = {"{},0.1,{}": "epoch,lr,loss\n", "a,{},0.1,{}": "run,epoch,lr,loss\n"}.get(line_template, "")
    *lines, last_line = [line_template.format(epoch, score) for epoch, score in enumerate(scores, 9)]
    expected = list(map(float, scores))
    for length in [1, *range(len(last_line) - len(scores[-1]), len(last_line) + 1)]:
        path = write_files(tmp_path, {"a.txt": header + "\n".join([*lines, last_line[:length]])}) / "a.txt"
        actual = read_scores(path)["a"]
        assert actual == pytest.approx(
            expected[: 3 if length == len(last_line) else max(len(actual), 2)], rel=1e-5
        )


def test_possibly_complete_last_line_is_reported_when_skipped(tmp_path):
    with pytest.warns(SkippedInputWarning, match="'0' may be the start of a longer number"):
        assert read_scores(write_files(tmp_path, {"a.csv": "epoch,loss\n10,0.561\n11,0"})) == {"a": [0.561]}


def test_typed_last_line_and_tail_of_zero_bytes_lose_no_score(tmp_path):
    files = {"a.csv": "epoch,loss\n0,0.75\n1,0.5", "b.csv": "epoch,loss\n0,0.75\n1,0.5\n\0\0\0\0"}
    assert read_scores(write_files(tmp_path, files)) == {"a": [0.75, 0.5], "b": [0.75, 0.5]}
