"""`imfas advise`."""

import json
import subprocess
import sys
from pathlib import Path

import optuna
import pandas as pd
import pytest

from imfas_core import make_ranker
from imfas_core.cli import main
from imfas_core.own_curves import EXAMPLE, backtest
from imfas_core.own_curves.messages import format_flag
from imfas_core.utils.errors import Parameter
from tests.core.own_curves.stubs import write_loss_log

pytestmark = pytest.mark.usefixtures("isolated_command")


def write_search(directory="logs", metrics=("val_loss",), losses_by_run=None):
    for name, final_loss in (losses_by_run or {"good": 1, "bad": 20, "worse": 30}).items():
        write_loss_log(Path(directory, name), final_loss, metrics=metrics)


def run_advise(*arguments):
    main(["advise", *map(str, arguments)])


@pytest.mark.parametrize(
    ("metrics", "arguments", "expected"),
    [
        (["train_loss", "val_loss"], [], "Chose to minimize 'val_loss'."),
        (["val_error", "val_loss"], [], "Chose to minimize 'val_loss'. The logs also have 'val_error'."),
        (["loss", "eval/perplexity"], [], "Chose to minimize 'eval/perplexity'."),
        (["val_error", "val_acc"], ["--direction", "minimize"], "Chose to minimize 'val_error'."),
        (["train_loss", "val_loss"], ["--metric", "train_loss"], "Chose to minimize 'train_loss'."),
        (["rmse"], [], "Chose to minimize 'rmse'."),
    ],
)
def test_unambiguous_metric_is_chosen_and_stated(metrics, arguments, expected, capsys):
    write_search(metrics=metrics)

    run_advise("logs", "--planned", 10, *arguments)

    output = capsys.readouterr()
    assert expected in output.err and "Of 3 open runs" in output.out


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (["val_box_loss", "val_cls_loss"], "Set --metric to one of 'val_box_loss', 'val_cls_loss'"),
        (["train_loss", "test_loss"], "Set --metric to one of"),
        (["train_loss"], "Set --metric to one of 'train_loss'"),
        (["quality"], "Set --direction minimize or --direction maximize"),
    ],
)
def test_ambiguous_metric_lists_choices(metrics, message):
    write_search(metrics=metrics)

    with pytest.raises(SystemExit, match=message):
        run_advise("logs", "--planned", 10)


def test_optuna_database_needs_no_option(capsys):
    study = optuna.create_study(storage="sqlite:///study.db", direction="maximize")
    for offset, step_count in ((9, 6), (0, 3)):
        trial = study.ask()
        for step in range(step_count):
            trial.report(offset + step / 10, step)
    study.tell(0, 9.5)

    run_advise("study.db", "--keep", 1, "--stop-list")

    assert capsys.readouterr().out == "trial 1\n"


def test_stop_list_prints_only_safe_names(capsys):
    write_search(losses_by_run={"good": 1, "two words; $(x)": 20, "--all": 30})

    run_advise("logs", "--planned", 10, "--keep", 1, "--stop-list")

    output = capsys.readouterr()
    assert output.out == "two words; $(x)\n" and "Stop '--all' yourself" in output.err


def test_stop_list_has_diverged_run_that_is_still_training(capsys):
    write_search()
    with Path("logs/worse/metrics.csv").open("a") as log:
        log.write("5,nan\n6,nan\n")

    run_advise("logs", "--planned", 10, "--stop-list")

    assert capsys.readouterr().out == "worse\n"


def test_stop_list_is_empty_if_nothing_is_stopped(capsys):
    write_search()

    run_advise("logs", "--planned", 10, "--stop-list")

    assert capsys.readouterr().out == ""


def test_stop_list_names_each_seed(capsys):
    write_search(losses_by_run={"good_seed1": 1, "good_seed2": 1.1, "bad_seed1": 20, "bad_seed2": 21})

    run_advise("logs", "--planned", 10, "--keep", 1, "--stop-list")

    assert capsys.readouterr().out.split() == ["bad_seed1", "bad_seed2"]


def test_stop_list_qualifies_names_that_several_searches_have(capsys):
    rows = [
        (dataset, run, epoch, loss + 1 / epoch)
        for dataset, losses in (("a", (1, 20)), ("b", (20, 1)))
        for run, loss in zip(("x", "y"), losses, strict=True)
        for epoch in (1, 2)
    ]
    pd.DataFrame(rows, columns=["dataset", "run", "epoch", "val_loss"]).to_csv("log.csv", index=False)

    run_advise("log.csv", "--planned", 10, "--keep", 1, "--stop-list")

    assert capsys.readouterr().out.split() == ["a/y", "b/x"]


def test_json_csv_and_page_agree(capsys):
    write_search()

    run_advise("logs", "--planned", 10, "--keep", 1, "--json", "--csv", "advice.csv", "--html", "advice.html")

    document, table = json.loads(capsys.readouterr().out), pd.read_csv("advice.csv")
    assert (document["metric"], document["unit"], document["stop"]) == ("val_loss", "epoch", ["bad", "worse"])
    assert [run["advice"] for run in document["searches"][0]["runs"]] == table["advice"].tolist()
    assert "<li>bad</li>" in Path("advice.html").read_text()


def test_pattern_reads_text_logs(capsys):
    Path("logs").mkdir()
    for job, loss in ((101, 1), (102, 20)):
        lines = [
            f"INFO epoch {epoch} done, validation loss {loss + 1 / epoch:.3f}\n" for epoch in range(1, 5)
        ]
        Path(f"logs/slurm-{job}.out").write_text("starting\n" + "".join(lines))
    pattern = r"epoch (?P<epoch>\d+).*validation loss (?P<val_loss>\S+)"

    run_advise("logs", "--pattern", pattern, "--planned", 10, "--keep", 1, "--stop-list")

    assert capsys.readouterr().out == "slurm-102\n"


@pytest.mark.slow
def test_command_imports_no_unneeded_package():
    write_search()
    code = "import sys; from imfas_core.cli import main; main(); print(*sys.modules)"
    command = [sys.executable, "-c", code, "advise", "logs", "--planned", "10"]

    modules = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())

    assert "imfas_core.forecasting.forecast" in modules
    assert not modules & {"scipy.stats", "sklearn", "matplotlib", "optuna", "IPython", "imfas_study"}


@pytest.mark.slow
def test_history_is_backtested_with_same_reading_options(capsys, monkeypatch):
    def fit_briefly(method, history, seed):
        return make_ranker(method, steps=2).fit(history)

    monkeypatch.setattr(backtest, "fit_cached", fit_briefly)
    for name, row_count in (("past", 48), ("running", None)):
        table = pd.read_csv(EXAMPLE / f"{name}.csv", nrows=row_count)
        table.rename(columns={"algorithm": "arch"}).to_csv(f"{name}.csv", index=False)

    run_advise(
        "running.csv",
        "--past",
        "past.csv",
        "--metric",
        "accuracy",
        "--columns",
        "algorithm=arch",
        "--keep",
        12,
    )

    text = " ".join(capsys.readouterr().out.split())
    assert "Of 12 open runs, stop none" in text and "on 4 held-out datasets" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Set --planned"),
        (["--planned", 2], "--planned"),
        (["--planned", "other=10"], "--planned.*'logs'"),
        (["--planned", 10, "--planned", "logs=10"], "Give --planned once"),
        (["--planned", 10, "--risk", 5], "--risk must be a probability"),
        (["--planned", 10, "--metric", "val_loss", "--direction", "maximize"], "Use --direction minimize"),
        (["--planned", 10, "--past", "logs", "--past-planned", 2], "--past-planned"),
        (["--planned", 10, "--csv", "logs/good/metrics.csv"], "is among the logs"),
        (["--metric", "\x1b[2J"], r"\\x1b"),
    ],
)
def test_errors_name_options_as_flags(arguments, message):
    write_search()

    with pytest.raises(SystemExit, match=message):
        run_advise("logs", *arguments)


def test_user_text_in_error_is_not_rewritten():
    with pytest.raises(SystemExit, match="risk=1/meta_features"):
        run_advise("risk=1/meta_features", "--planned", 10)


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        (
            Parameter("columns", {"algorithm": ["a b", "c"]}),
            "--columns 'algorithm=a b' --columns algorithm=c",
        ),
        (Parameter("fidelities", [1, 2.5]), "--fidelities 1 2.5"),
        (Parameter("meta_features"), "--meta-features"),
    ],
)
def test_format_flag(parameter, expected):
    assert format_flag(parameter) == expected
