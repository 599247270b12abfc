"""Retaining earlier runs, and `imfas init`."""

import re
from pathlib import Path

import pytest
from filelock import FileLock

from imfas_core.cli import main
from imfas_study.runner.config import load_run_config
from imfas_study.runner.directories import stage_run_directory
from imfas_study.runner.manifest import build_manifest, write_manifest
from tests.study.runner.helpers import get_error_message, write_notebook


def simulate_run(result, *overrides, checksum="1"):
    """Write a run that has the file `result`, and return the results of all runs that remain."""
    with stage_run_directory("small") as directory:
        manifest = build_manifest(load_run_config(Path("params/small.yaml"), overrides))
        write_manifest(directory, manifest | {"benchmarks": [{"checksum": checksum}]})
        (directory / "result").write_text(result)
    return {path.read_text() for path in Path().rglob("result")}


def test_run_is_deleted_only_after_it_was_repeated():
    simulate_run("original")
    for epochs in "123":
        assert "original" in simulate_run(epochs, ("epochs", epochs))
    for repeat in "abc":
        remaining = simulate_run(repeat, ("epochs", "3"))
    assert remaining == {"original", "1", "2", "b", "c"}
    assert Path("outputs/small.previous/result").read_text() == "b"
    assert Path("outputs/small.earlier/1/result").read_text() == "original"


@pytest.mark.parametrize("change", ["log", "benchmark", "notebook", "database"])
def test_run_with_changed_input_is_not_a_repeat(change):
    Path("logs").mkdir()
    Path("logs/events.out").write_text("1")
    override = ("table", "sqlite:///logs.db" if change == "database" else "logs")
    simulate_run("original", override)
    if change == "log":
        Path("logs/events.out").write_text("2")
    if change == "notebook":
        write_notebook("first", "epochs = 0")
    for result in "ab":
        remaining = simulate_run(result, override, checksum="2" if change == "benchmark" else "1")
    assert "original" in remaining


@pytest.mark.parametrize("content", ["", '{\n "run": "sm'])
def test_truncated_manifest_does_not_block_next_run(content):
    Path("outputs/small.partial/notebooks").mkdir(parents=True)
    Path("outputs/small.partial/manifest.json").write_text(content)
    assert simulate_run("next") == {"next"}


def test_run_writes_through_symlinked_directory_and_keeps_its_mode():
    Path("disk/results").mkdir(parents=True)
    Path("disk/results").chmod(0o700)
    Path("outputs").mkdir()
    Path("outputs/small").symlink_to("../disk/results")

    simulate_run("a")

    assert simulate_run("b") == {"a", "b"}
    assert Path("outputs/small").is_symlink()
    assert Path("disk/results/result").read_text() == "b"
    assert Path("disk/results").stat().st_mode & 0o777 == 0o700


def test_foreign_and_locked_directories_are_rejected():
    Path("outputs/mine").mkdir(parents=True)
    Path("outputs/mine/notes").write_text("mine")
    assert "was not written by" in get_error_message("run", "params/small.yaml", "--name", "mine")
    with FileLock("outputs/.small.lock"):
        assert "Another run" in get_error_message("run", "params/small.yaml")


@pytest.mark.parametrize(
    ("path", "expected"), [("outputs/small/result", "replaces"), (".", "among the logs")]
)
def test_input_that_overlaps_output_directory_is_rejected(path, expected):
    simulate_run("a")
    assert expected in get_error_message("run", "params/small.yaml", "-p", "table", path)


def test_init_copies_linked_files_and_never_overwrites(capsys):
    main(["init", "study"])
    params_path = Path("study/params/quick.yaml")
    notebook_paths = [notebook.path for notebook in load_run_config(params_path).notebooks]
    assert all(path.parent.samefile("study/notebooks") for path in notebook_paths)
    for page in [*notebook_paths, *Path("study").glob("docs/*.md")]:
        for link in re.findall(r"\]\((\.\./(?:docs|notebooks|outputs)/[^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), page

    params_path.write_text("mine")
    notebook_paths[0].unlink()
    main(["init", "study"])

    assert params_path.read_text() == "mine" and notebook_paths[0].exists()
    assert "Kept your own 'params/quick.yaml'" in capsys.readouterr().out
