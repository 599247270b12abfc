"""`imfas watch` and `should_stop`, on logs that the tests write between polls."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock

from imfas_core.cli import main
from imfas_core.own_curves import command
from imfas_core.own_curves.decisions import should_stop
from tests.core.own_curves.stubs import write_loss_log

pytestmark = pytest.mark.usefixtures("isolated_command")
OPTIONS = ["logs", "--planned", "20", "--keep", "1", "--csv", "advice.csv"]
# Appends its argument to calls.txt. The name follows the script as $0, so the shell never parses it.
RECORDING_COMMAND = shlex.join(["sh", "-c", 'printf "%s\\n" "$0" >> calls.txt'])


def write_search(epoch_count=4, **losses_by_run):
    for name, final_loss in (losses_by_run or {"good": 1, "close": 1.2, "bad": 20}).items():
        write_loss_log(Path("logs", name), final_loss, epoch_count)


def watch_once(*arguments):
    main(["watch", *OPTIONS, "--once", *arguments])


def watch_through(monkeypatch, changes, *arguments):
    """Watch, and call the next of `changes` between two polls. Interrupt after the last poll."""
    remaining_changes = iter(changes)

    def apply_next_change(seconds):
        change = next(remaining_changes, None)
        if change is None:
            raise KeyboardInterrupt
        change()

    monkeypatch.setattr(command, "sleep", apply_next_change)
    main(["watch", *OPTIONS, *arguments])


def read_advice():
    return pd.read_csv("advice.csv").set_index("algorithm")["advice"].to_dict()


def read_log_files():
    return {path: path.read_bytes() for path in Path("logs").rglob("*") if path.is_file()}


def test_decisions_reach_should_stop_and_leave_logs_unchanged(capsys):
    write_search()
    original_logs = read_log_files()
    assert not should_stop("logs/bad")

    watch_once()

    assert [should_stop(f"logs/{name}") for name in ("good", "close", "bad")] == [False, False, True]
    assert should_stop(Path("logs/bad/metrics.csv").resolve()) and not should_stop("logs")
    assert "logs: stop bad at epoch 4" in capsys.readouterr().out
    assert read_log_files() == original_logs


def test_restart_resumes_decisions_and_repeats_no_command():
    name = "bad; $(touch injected) 'x'"
    write_search(**{"good": 1, name: 20})

    watch_once("--on-stop", RECORDING_COMMAND)
    write_search(6, good=1)
    watch_once("--on-stop", RECORDING_COMMAND)

    assert Path("calls.txt").read_text() == f"{name}\n" and not Path("injected").exists()
    assert read_advice()[name] == "pruned" and should_stop(Path("logs", name))


def test_failing_command_is_retried_three_times(capsys):
    write_search()

    for _ in range(4):
        watch_once("--on-stop", "false")

    messages = capsys.readouterr().err
    assert messages.count("The command for 'bad' failed") == 3 and "attempt 3 of 3" in messages


def test_name_that_looks_like_option_is_passed_only_after_separator(capsys):
    write_search(**{"good": 1, "--help": 20})

    watch_once("--on-stop", "touch")
    assert "parsed as an option" in capsys.readouterr().err

    watch_once("--on-stop", "touch --")
    assert Path("--help").exists()


@pytest.mark.parametrize("epoch_count", [2, 6])
def test_decision_does_not_apply_to_new_run_at_same_path(epoch_count):
    write_search()
    watch_once()
    shutil.rmtree("logs")
    write_search(epoch_count, good=1, bad=0.9)
    os.utime("logs/bad/metrics.csv", (time.time() + 1,) * 2)  # the file system's clock is coarse
    started_at = time.time()

    assert not should_stop("logs/bad", started_at=started_at)
    watch_once()
    assert not should_stop("logs/bad", started_at=started_at) and read_advice()["bad"] == "continue"


def test_decision_applies_to_later_process_while_log_is_unchanged():
    write_search()
    watch_once()

    assert should_stop("logs/bad", started_at=time.time() + 60)


def test_decision_does_not_apply_under_another_objective():
    write_search()
    watch_once()

    watch_once("--target", "best", "--risk", "0")

    assert not should_stop("logs/bad")


def test_run_that_ignores_decision_and_finishes_is_finished():
    write_search()
    watch_once()
    write_search(20)

    watch_once()

    assert set(read_advice().values()) == {"finished"}


def test_runs_of_table_are_found_by_name():
    rows = [(run, epoch, loss + 1 / epoch) for run, loss in (("a", 1), ("b", 20)) for epoch in (1, 2)]
    pd.DataFrame(rows, columns=["run", "epoch", "val_loss"]).to_csv("log.csv", index=False)

    main(["watch", "log.csv", "--planned", "9", "--keep", "1", "--once", "--decisions", "decisions.json"])

    assert should_stop("b", "decisions.json") and not should_stop("a", "decisions.json")
    [decision] = json.loads(Path("decisions.json").read_text())["decisions"]
    assert (decision["run"], decision["fidelity"]) == ("b", 2)


def test_watch_waits_for_logs_and_keeps_page_current(monkeypatch, capsys):
    pages = []
    changes = [lambda: None, write_search, lambda: pages.append(Path("advice.html").read_text())]

    watch_through(monkeypatch, changes, "--html", "advice.html", "--interval", "7")

    assert capsys.readouterr().err.count("No advice at present") == 1
    assert "<li>bad</li>" in pages[0] and 'http-equiv="refresh" content="7"' in pages[0]
    assert "Told to stop, and perhaps still running: &#39;bad&#39;" in Path("advice.html").read_text()


def test_log_that_misses_its_usual_writes_gets_check(monkeypatch):
    start_time = time.time() - 1000

    def write_epoch(epoch):
        for name, loss in (("crashed", 1), ("alive", 1.1)):
            if name == "alive" or epoch <= 3:
                write_loss_log(Path("logs", name), loss, epoch)
                for path in (Path("logs", name), Path("logs", name, "metrics.csv")):
                    os.utime(path, (start_time + 10 * epoch,) * 2)

    advice_by_poll = []

    def record_and_write():
        advice_by_poll.append(read_advice()["crashed"])
        write_epoch(len(advice_by_poll) + 1)

    write_epoch(1)
    watch_through(monkeypatch, [record_and_write] * 9, "--interval", "1")

    assert advice_by_poll == ["continue"] * 8 + ["check"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--decisions", "logs/decisions.json"], "among the logs"),
        (["--decisions", "notes.json"], "not a decisions file"),
        (["--on-stop", "./absent-program now"], "--on-stop must start with a program"),
        (["--risk", "2"], "--risk must be"),
    ],
)
def test_invalid_options_end_watch_at_once(arguments, message):
    write_search()
    Path("notes.json").write_text('{"mine": 1}')

    with pytest.raises(SystemExit, match=message):
        watch_once(*arguments)

    assert Path("notes.json").read_text() == '{"mine": 1}'


def test_second_watcher_is_rejected():
    write_search()

    with FileLock(".decisions.json.lock"), pytest.raises(SystemExit, match="already writing"):
        watch_once("--decisions", "decisions.json")


def test_unreadable_decisions_warn_and_stop_nothing():
    Path("decisions.json").write_text("{")

    with pytest.warns(UserWarning, match="unreadable"):
        assert not should_stop("a", "decisions.json")


@pytest.mark.slow
def test_should_stop_imports_no_numerical_library():
    code = "import sys, imfas_core as imfas; imfas.should_stop('logs/a'); print(*sys.modules)"

    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout

    assert not set(output.split()) & {"numpy", "pandas", "torch"}
