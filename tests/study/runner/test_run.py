"""`imfas run` and `make notebooks`, in real kernels."""

import hashlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from imfas_core import InputError, load_benchmark
from imfas_core.cli import main
from imfas_study.runner.execute import START_PRIORITY, Execution, sort_by_start_priority
from imfas_study.runner.refresh import refresh_notebooks
from tests.study.runner.helpers import get_error_message, write_notebook, write_params

pytestmark = pytest.mark.slow

NESTED_PROGRESS_BARS = """\
from tqdm import trange
for _ in trange(3):
    for _ in trange(3, leave=False): pass
from imfas_core.utils import progress
progress.DELAY_SECONDS = 0
for _ in progress.track_progress(range(3), "Fitting"): pass"""


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture
def previous_files():
    """The files of an earlier run in outputs/small."""
    Path("outputs/small").mkdir(parents=True)
    Path("outputs/small/manifest.json").write_text('{"code_sha256": ""}')
    Path("outputs/small/index.html").write_text("previous")
    return read_files("outputs/small")


def test_run_writes_notebooks_report_and_manifest(tmp_path, previous_files, capsys, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    Path("mine.csv").write_text("a,b\n")
    Path("docs").mkdir()
    Path("docs/mine.md").write_text("# Mine\n\n## A part\n\n[Back](../notebooks/first.ipynb) [Me](mine.md)")
    write_notebook(
        "first",
        NESTED_PROGRESS_BARS,
        "print('<script>', epochs)",
        "import warnings\nwarnings.warn('Careful')",
        "from imfas_study.answer import Answer, escape_markdown\n"
        "Answer(f'**{escape_markdown(\"<b>a_*\")}** wins after {epochs} `epochs`.', {}, 0)",
        text="# Who wins?\n\nWhy $\\rho_i$? See [the next](second.ipynb), [a part](../docs/mine.md#a-part), "
        "[the data](../docs/data.md) and [a file](../mine.csv).",
    )
    write_notebook("second", "import imfas_core\nimfas_core.load_benchmark(benchmark)")
    write_params("notebooks: [first, second]\ntable: mine.csv\nscheduler: 127.0.0.1:1")

    main(["run", "params/small.yaml", "-p", "epochs", "7", "-p", "metric", str(tmp_path / "absent")])

    terminal = capsys.readouterr()
    assert terminal.out.strip().startswith("Who wins?\n  <b>a_* wins after 7 epochs.")
    assert terminal.err.endswith(" s\nfirst: UserWarning: Careful\n")
    directory = Path("outputs/small")
    assert Path("outputs/small.previous/index.html").read_text() == "previous"
    assert not Path("outputs/small.partial").exists()
    executed = (directory / "notebooks/first.ipynb").read_text("utf-8")
    assert "<script> 7" in executed and "UserWarning: Careful" in executed
    assert not re.search(r"it/s|imfas_progress|\.partial|loaded_benchmarks", executed)

    page = (directory / "first.html").read_text("utf-8")
    index = (directory / "index.html").read_text("utf-8")
    assert "<math" in page and "$" not in page and '<a href="second.html">the next</a>' in page
    assert re.findall(r"<pre>([^<]+)</pre>", page) == ["&lt;script&gt; 7\n"]  # no bar and no warning
    assert index.index("&lt;b&gt;a") < index.index("An opening") < index.index("lcdb (real)")
    assert "emitted warnings" in index
    assert 'href="docs/mine.html#a-part"' in page and 'href="docs/data.html"' in page
    assert 'id="a-part"' in (directory / "docs/mine.html").read_text()
    assert not list(directory.rglob("mine.csv"))
    for html_path in directory.rglob("*.html"):
        for target in re.findall(r'(?:href|src)="(?!\w+:|#)([^#"]*)', html_path.read_text("utf-8")):
            assert (html_path.parent / target).is_file(), html_path

    manifest_text = (directory / "manifest.json").read_text()
    manifest = json.loads(manifest_text)
    assert str(tmp_path) not in manifest_text and "127.0.0.1" not in manifest_text
    assert manifest["parameters"]["second"]["epochs"] == 7 and manifest["parameters"]["second"]["folds"] == 5
    sha256 = hashlib.sha256(Path("mine.csv").read_bytes()).hexdigest()
    assert manifest["files"] == [{"file": "mine.csv", "sha256": sha256}]
    assert [record["checksum"] for record in manifest["benchmarks"]] == [load_benchmark("lcdb").checksum]


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        ("1 / 0", [], "first failed in cell [3]. ZeroDivisionError: division by zero"),
        ("import imfas_core.paper", [], "move notebooks/ aside and run `imfas init .`"),
        ("import os; os._exit(1)", [], "kernel of first died"),
        ("raise SystemExit", [], "first failed"),
        ("import time; time.sleep(600)", ["--timeout", "1"], "first showed no progress for 1 s"),
    ],
)
def test_failure_gives_short_message_and_keeps_previous_run(previous_files, source, options, expected):
    write_notebook("first", source, "print('after')")
    message = get_error_message("run", "params/small.yaml", *options)
    assert expected in message and len(message.splitlines()) == 2
    assert read_files("outputs/small") == previous_files


def test_sigterm_kills_kernel_and_keeps_previous_run(previous_files):
    write_notebook("first", "import os, time\nos.symlink(str(os.getpid()), 'pid')\ntime.sleep(600)")
    command = [sys.executable, "-m", "imfas_core", "run", "params/small.yaml"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as runner:
        while not Path("pid").is_symlink() and runner.poll() is None:
            time.sleep(0.1)
        kernel = psutil.Process(int(Path("pid").readlink().name))
        runner.terminate()
        _, stderr = runner.communicate(timeout=120)
    assert runner.returncode == 130 and "interrupted" in stderr and "Traceback" not in stderr
    assert not kernel.is_running()
    assert read_files("outputs/small") == previous_files


@pytest.mark.skipif(sys.platform != "linux", reason="kernels are forked only on Linux")
def test_forked_kernels_have_fresh_state_and_their_death_is_detected():
    probe_source = (
        "import sys, json, pathlib, subprocess\nis_forked = 'torch' in sys.modules\n"
        "import numpy as np, pandas as pd, matplotlib as mpl\n"
        "state = [pd.options.display.max_columns, mpl.get_backend(), sys.path, hasattr(np, 'marker')]\n"
        "state += [subprocess.call('false')]\nnp.marker = 1\n"
        "pathlib.Path('%s.json').write_text(json.dumps([is_forked, np.random.rand(), state]))"
    )
    for name in "abc":
        write_notebook(name, probe_source % name)
    write_notebook("crash", "import os; os._exit(1)")

    main(["run", str(write_params("notebooks: [a]"))])
    message = get_error_message("run", str(write_params("notebooks: [b, c, crash]")), "--jobs", "1")

    assert "kernel of crash died" in message
    probes = [json.loads(Path(f"{name}.json").read_text()) for name in "abc"]
    is_forked, random_draws, states = zip(*probes, strict=True)
    assert is_forked == (False, True, True) and len(set(random_draws)) == 3
    assert states[0] == states[1] == states[2]
    assert not [child for child in psutil.Process().children() if "fork_server" in " ".join(child.cmdline())]


def test_slowest_notebooks_start_first_unless_there_is_one_worker():
    executions = [SimpleNamespace(name=name) for name in ("b", "a", START_PRIORITY[0])]
    assert sort_by_start_priority(executions, 2) == [executions[2], *executions[:2]]
    assert sort_by_start_priority(executions, 1) == executions


def test_widget_update_resets_timeout():
    execution = Execution(Path("notebooks/first.ipynb"), Path("executed.ipynb"))
    execution.handle_message({"msg_type": "comm_msg", "content": {"data": {"state": {"value": 1}}}})
    assert execution.last_message_time > execution.start_time


def test_refresh_stores_outputs_unless_they_show_local_path():
    path = write_notebook("first", "import ipywidgets\nipywidgets.IntSlider(epochs)")
    refresh_notebooks([path])
    stored = path.read_text()
    assert "IntSlider(value=100)" in stored and "jupyter.widget" not in stored and "papermill" not in stored

    original = write_notebook("first", "import os\nos.path.abspath('a')").read_text()
    with pytest.raises(InputError, match="local path"):
        refresh_notebooks([path])
    assert path.read_text() == original
