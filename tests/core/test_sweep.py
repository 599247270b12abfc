import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pandas as pd
import pytest

from imfas_core import InputError, evaluate, make_ranker
from imfas_core import sweep as sweep_module
from imfas_core.sweep import SweepError, sweep
from tests.support import ROOT
from tests.support.synthetic import make_synthetic_curves

CURVES = make_synthetic_curves()
BENCHMARKS = {"synthetic": CURVES}
OPTIONS = {"imfas": {"epochs": 2}}
SCRIPT_HEADER = """
from imfas_core.sweep import sweep
from tests.support.synthetic import make_synthetic_curves

benchmarks = {"synthetic": make_synthetic_curves()}
"""


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("IMFAS_DATA", str(tmp_path))
    return tmp_path / "cache"


def evaluate_sequentially(methods, seeds, curves=CURVES):
    tables = []
    for seed in seeds:
        train, test = curves.split(seed)
        for method in methods:
            ranker = make_ranker(method, seed=seed, **OPTIONS.get(method, {})).fit(train)
            tables.append(evaluate(ranker, test).assign(benchmark="synthetic", seed=seed))
    return pd.concat(tables, ignore_index=True)


def assert_results_equal(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, check_like=True, check_exact=True)


def run_script(code):
    return subprocess.check_output([sys.executable, "-c", SCRIPT_HEADER + code], cwd=ROOT, text=True)


@pytest.mark.slow
def test_sweep_matches_sequential_loop_and_rerun_starts_no_worker():
    methods = ["imfas", "random", "successive_halving"]
    rerun = f"""
import sys
print(len(sweep(benchmarks, {methods}, [0, 1], options={OPTIONS}, workers=2)))
print(sorted({{"torch", "joblib", "distributed"}} & sys.modules.keys()))
"""

    results = sweep(BENCHMARKS, methods, [0, 1], options=OPTIONS, workers=1)

    assert_results_equal(results, evaluate_sequentially(methods, [0, 1]))
    assert run_script(rerun).splitlines() == [str(len(results)), "[]"]


def test_sweep_with_folds_tests_each_dataset_once():
    results = sweep(BENCHMARKS, ["average_rank"], folds=5, prefixes=[1], workers=1)

    assert sorted(results["dataset"]) == list(CURVES.datasets)
    for fold, (_, test) in enumerate(CURVES.folds(5)):
        assert tuple(results.loc[results["fold"] == fold, "dataset"]) == test.datasets


def test_sweep_recomputes_when_data_changes_under_the_same_name():
    reversed_curves = replace(CURVES, scores=CURVES.scores[..., ::-1])
    sweep(BENCHMARKS, ["last_value"], workers=1)

    results = sweep({"synthetic": reversed_curves}, ["last_value"], workers=1)

    assert_results_equal(results, evaluate_sequentially(["last_value"], [0], reversed_curves))


def test_sweep_error_names_failed_experiment_and_keeps_other_results(cache_directory):
    options = {"successive_halving": {"factor": 0}}

    with pytest.raises(
        SweepError, match=r"synthetic, seed 0, method successive_halving: .*`factor`"
    ) as caught:
        sweep(BENCHMARKS, ["successive_halving", "random"], options=options, workers=1)

    assert_results_equal(caught.value.results, evaluate_sequentially(["random"], [0]))
    assert len(list(cache_directory.glob("*.zip"))) == 1


def test_sweep_rejects_misspelled_names_before_running(cache_directory):
    with pytest.raises(InputError, match="Did you mean 'ridge'"):
        sweep(BENCHMARKS, ["random", "rigde"])
    with pytest.raises(InputError, match="Did you mean 'imfas'"):
        sweep(BENCHMARKS, ["imfas"], options={"imfass": {}})
    assert not cache_directory.exists()


def test_sweep_caches_nothing_if_code_changes_while_it_runs(cache_directory, monkeypatch):
    digests = iter(["before the edit", None])
    monkeypatch.setattr(sweep_module, "compute_code_digest", lambda: next(digests))

    assert_results_equal(sweep(BENCHMARKS, ["random"], workers=1), evaluate_sequentially(["random"], [0]))
    assert not list(cache_directory.glob("*.zip"))


def test_sweep_overrides_seed_of_class_or_instance_without_mutating_it():
    instance = make_ranker("random", seed=7)
    expected = evaluate_sequentially(["random"], [0, 1])

    for method in (instance, type(instance)):
        assert_results_equal(sweep(BENCHMARKS, [method], [0, 1], workers=1), expected)
    assert (instance.seed, instance.fitted) == (7, False)


def test_sweep_requires_labels_for_methods_with_equal_names():
    rankers = {f"factor {factor}": make_ranker("successive_halving", factor=factor) for factor in (2, 4)}

    costs = sweep(BENCHMARKS, rankers, workers=1).groupby("method")["cost"].max()

    assert costs["factor 4"] < costs["factor 2"]
    with pytest.raises(InputError, match="Two methods are called 'successive_halving'"):
        sweep(BENCHMARKS, rankers.values())


CUSTOM_RANKER_SCRIPT = """
import importlib, os, pathlib, sys
from dataclasses import dataclass
from functools import cached_property
from imfas_core import Ranker

directory = pathlib.Path(os.environ["IMFAS_DATA"])
sys.path.append(str(directory))
sys.dont_write_bytecode = os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
caller_pid = os.getpid()

@dataclass(kw_only=True, eq=False)
class Custom(Ranker):
    scale: float = 1

    @cached_property
    def sign(self):
        return importlib.import_module("edited_module").SIGN

    def _predict(self, curves):
        assert os.getpid() != caller_pid
        return self.scale * self.sign * curves.utility[..., 0]

methods = {"class": Custom, "name": "Custom", "instance": Custom(scale=-1)}
for sign in (1, -1):
    (directory / "edited_module.py").write_text(f"SIGN = {sign}")
    results = sweep(benchmarks, methods, prefixes=[1], workers=2)
    print(*results.groupby("method", sort=False)["spearman"].mean())
"""


@pytest.mark.slow
def test_custom_ranker_runs_on_workers_with_current_code():
    spearman = evaluate_sequentially(["last_value"], [0]).query("prefix == 1")["spearman"].mean()

    actual = [float(word) for word in run_script(CUSTOM_RANKER_SCRIPT).split()]

    assert actual == pytest.approx([sign * spearman for sign in (1, 1, -1, -1, -1, 1)])


# It blocks after its third result, so that it is killed midway on a machine of any speed.
BLOCKING_SCRIPT = """
import time
import imfas_core.sweep

store_table, stored_tables = imfas_core.sweep.store_table, []

def store_three_tables(key, table):
    if len(stored_tables) == 3:
        time.sleep(600)
    stored_tables.append(store_table(key, table))

imfas_core.sweep.store_table = store_three_tables
sweep(benchmarks, ["random", "last_value"], range(4), workers=1)
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "killpg"), reason="needs process groups")
def test_killed_sweep_resumes_without_recomputing(cache_directory):
    command = [sys.executable, "-c", SCRIPT_HEADER + BLOCKING_SCRIPT]
    process = subprocess.Popen(command, cwd=ROOT, start_new_session=True)
    try:
        while len(list(cache_directory.glob("[!.]*.zip"))) < 3:
            assert process.poll() is None
            time.sleep(0.05)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    inodes_by_path = {path: path.stat().st_ino for path in cache_directory.glob("*.zip")}

    results = sweep(BENCHMARKS, ["random", "last_value"], range(4), workers=1)

    assert_results_equal(results, evaluate_sequentially(["random", "last_value"], range(4)))
    assert len(inodes_by_path) == 3
    assert inodes_by_path == {path: path.stat().st_ino for path in inodes_by_path}


@pytest.mark.slow
def test_dask_workers_return_equal_results_without_shared_disk(tmp_path, cache_directory, monkeypatch):
    distributed = pytest.importorskip("distributed")
    methods, worker_data_directory = ["average_rank", "random", "successive_halving"], tmp_path / "workers"
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path),
        env={"IMFAS_DATA": str(worker_data_directory)},
    ) as cluster:
        results = sweep(BENCHMARKS, methods, range(4), scheduler=cluster.scheduler_address)
        with distributed.Client(cluster) as client:
            task_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
        monkeypatch.setattr(sweep_module, "compute_code_digest", lambda: "digest of other code")
        with pytest.raises(SweepError, match="versions differ"):
            sweep(BENCHMARKS, ["random"], scheduler=cluster.scheduler_address)

    assert_results_equal(results, evaluate_sequentially(methods, range(4)))
    assert sum(task_counts.values()) == len(list(cache_directory.glob("*.zip"))) == 12
    assert not worker_data_directory.exists()
