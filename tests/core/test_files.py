"""Writing output files, and protecting inputs from them."""

import csv
import os
import stat
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest

from imfas_core.files import validate_output_paths, write_atomically, write_csv
from imfas_core.utils.errors import InputError


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_text(path, text):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


def test_failed_write_keeps_previous_content_and_leaves_no_temporary_file():
    Path("out.txt").write_text("old")
    with pytest.raises(KeyError), write_atomically("out.txt") as temporary_path:
        temporary_path.write_text("new")
        raise KeyError
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"out.txt": "old"}


@pytest.mark.parametrize("target_exists", [True, False])
def test_write_follows_chain_of_symlinks(target_exists):
    if target_exists:
        write_text("results/target.txt", "old")
    Path("first.txt").symlink_to("second.txt")
    Path("second.txt").symlink_to("results/target.txt")

    write_text("first.txt", "new")

    assert Path("first.txt").is_symlink() and Path("second.txt").is_symlink()
    assert Path("results/target.txt").read_text() == "new"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_write_keeps_mode_and_hides_content_meanwhile(mode):
    path = Path("out.txt")
    path.touch()
    path.chmod(mode)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_new_file_gets_default_mode():
    Path("reference.txt").touch()
    write_text("out.txt", "new")
    assert Path("out.txt").stat().st_mode == Path("reference.txt").stat().st_mode


def test_write_streams_seekable_format_into_pipe():
    os.mkfifo("pipe.zip")
    with os.fdopen(os.open("pipe.zip", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with write_atomically("pipe.zip") as temporary_path, ZipFile(temporary_path, "w") as archive:
            archive.writestr("member", "content")
        Path("received.zip").write_bytes(reader.read())
    assert Path("pipe.zip").is_fifo()
    with ZipFile("received.zip") as archive:
        assert archive.read("member") == b"content"


@pytest.mark.slow
def test_write_appends_to_redirected_stdout():
    Path("log.txt").write_text("earlier\n")
    script = (
        "from imfas_core.files import write_atomically\n"
        "with write_atomically('log.txt') as path: path.write_text('table\\n')\n"
        "print('later')"
    )
    with Path("log.txt").open("a") as log:
        subprocess.run([sys.executable, "-c", script], stdout=log, check=True)
    assert Path("log.txt").read_text() == "earlier\ntable\nlater\n"


def test_write_rejects_directory_before_running_block():
    Path("out").mkdir()
    with pytest.raises(IsADirectoryError, match="out"), write_atomically("out"):
        pytest.fail("the block ran")


@pytest.fixture
def inputs():
    """A database, and a log directory that has a symlinked run, a symlinked file and a cycle."""
    for name in ("my study.db", "logs/a/metrics.csv", "elsewhere/metrics.csv", "single.csv"):
        write_text(name, "content")
    Path("logs/b").symlink_to("../elsewhere")
    Path("logs/c.csv").symlink_to("../single.csv")
    Path("logs/a/cycle").symlink_to("..")
    Path("symlink.html").symlink_to("logs/a/metrics.csv")
    Path("hard_link.db").hardlink_to("my study.db")
    Path("hard_link.csv").hardlink_to("logs/a/metrics.csv")


@pytest.mark.parametrize("output", ["my study.db", "logs/../my study.db", "hard_link.db", "my study.db-wal"])
@pytest.mark.parametrize(
    "source",
    [
        "my study.db",
        "sqlite:///my study.db",
        "sqlite:///{directory}/my study.db",
        "sqlite+pysqlite:///my%20study.db?timeout=5",
        "file://{directory}/my%20study.db",
    ],
)
def test_validation_rejects_input_file_under_any_name(inputs, source, output):
    with pytest.raises(InputError, match=r"--csv .* is the input"):
        validate_output_paths({"--csv": output}, [source.format(directory=Path.cwd())])


@pytest.mark.parametrize(
    "output",
    ["logs/new.csv", "logs/new/new.csv", "elsewhere/new.csv", "single.csv", "symlink.html", "hard_link.csv"],
)
def test_validation_rejects_file_in_input_directory(inputs, output):
    with pytest.raises(InputError, match="among the logs in logs"):
        validate_output_paths({"--csv": output}, [None, Path("logs")])


def test_validation_accepts_outputs_that_no_reader_opens(inputs):
    os.mkfifo("logs/pipe.csv")
    outputs = {
        "a": "logs.csv",
        "b": "logs/advice.html",
        "c": "logs/pipe.csv",
        "d": "logs/pipe.csv",
        "e": None,
    }
    assert validate_output_paths(outputs, ["logs", "sqlite:///my study.db", pd.DataFrame()]) is None


def test_validation_rejects_directory_and_duplicate_outputs(inputs):
    with pytest.raises(InputError, match="--csv must name a file"):
        validate_output_paths({"--csv": "logs"}, [])
    with pytest.raises(InputError, match="--csv and --html name the same file"):
        validate_output_paths({"--csv": "out", "--html": "./out"}, [])


def test_write_csv_escapes_text_that_spreadsheets_convert():
    unsafe = ["=1+1", "+x", "-x", "@x", "\t=x", "007", "1.10", "1e3", "3-4", "TRUE", "MARCH1", "Sep 2", "'q"]
    safe = ["svm", 'é, "x"', "decision_tree", "10%"]

    write_csv(pd.DataFrame({"algorithm": unsafe + safe, "score": -0.5}), "advice.csv")

    with Path("advice.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))[1:]
    assert rows == [[name, "-0.5"] for name in [f"'{name}" for name in unsafe] + safe]


def test_write_csv_escapes_named_index_and_header():
    table = pd.DataFrame({"=A1": [1.5], "10%": [2]}, pd.CategoricalIndex(["007"], name="run"))

    write_csv(table, "table.csv")

    assert Path("table.csv").read_text("utf-8-sig").splitlines() == ['"run","\'=A1","10%"', '"\'007",1.5,2']
    assert table.index.tolist() == ["007"]
