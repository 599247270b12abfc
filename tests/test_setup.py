"""`make setup`, with stubs for uv and Python that install nothing."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow

PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
PYTHON_STUB = '#!/bin/sh\n[ "$1" = --version ] && echo "Python {version}.1"\n'
# It logs its arguments and the nvcc that it sees, and fails if its arguments contain $FAILING_ARGUMENT.
UV_STUB = """#!/bin/sh
echo "$* nvcc=$(command -v nvcc)" >> uv.log
case "$*" in
  *"${FAILING_ARGUMENT:-no such argument}"*) exit 1 ;;
  venv*) rm -rf .venv; mkdir -p .venv/bin; cp python_stub .venv/bin/python ;;
esac
"""


def write_script(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    Path(path).chmod(0o755)


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    for name in ("Makefile", "pyproject.toml", "constraints.txt", ".python-version"):
        shutil.copy(ROOT / name, name)
    write_script("uv_stub", UV_STUB)
    write_script("python_stub", PYTHON_STUB.format(version=PYTHON_VERSION))


def run_setup(**variables):
    command = ["make", "setup", "UV=./uv_stub"]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def test_failed_setup_is_retried_and_successful_setup_is_not_repeated():
    assert run_setup(FAILING_ARGUMENT="--editable").returncode != 0
    assert not Path(".venv/.ready").exists()
    assert run_setup().returncode == 0
    assert run_setup(FAILING_ARGUMENT="install").returncode == 0


def test_every_install_uses_the_pins():
    run_setup()
    installs = [line for line in Path("uv.log").read_text().splitlines() if line.startswith("pip install")]
    assert len(installs) == 2
    assert all("--constraints constraints.txt" in line for line in installs)


@pytest.mark.parametrize(("version", "is_retained"), [(PYTHON_VERSION, True), ("3.11", False)])
def test_existing_venv_is_retained_only_with_the_right_python(version, is_retained):
    write_script(".venv/bin/python", PYTHON_STUB.format(version=version))
    Path(".venv/marker").touch()
    assert run_setup().returncode == 0
    assert Path(".venv/marker").exists() == is_retained


def test_torchsort_builds_without_nvcc_and_is_optional(tmp_path):
    write_script("cuda/nvcc", "#!/bin/sh\n")

    result = run_setup(PATH=f"{tmp_path / 'cuda'}:{os.environ['PATH']}", FAILING_ARGUMENT="torchsort")

    *_, main_install, torchsort_install = Path("uv.log").read_text().splitlines()
    assert main_install.endswith("cuda/nvcc") and torchsort_install.endswith("torchsort nvcc=")
    assert result.returncode == 0 and "torchsort could not be built" in result.stdout
