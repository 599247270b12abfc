"""Raw LCBench, on files in its layout."""

import hashlib
import json
import os
import subprocess
import sys
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pytest

from imfas_core import InputError, MetaDataset, load_benchmark, load_ranker, make_ranker
from imfas_core.sources import catalog, lcbench
from imfas_core.sources.portfolio import Portfolio
from tests.support.loopback import list_files

NAMES = ["adult", "car", "credit-g", "NaN", "numerai28.6"]
EPOCHS = [5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 51]


@pytest.fixture
def data():
    """Synthetic runs: five datasets by 30 configurations."""
    rng = np.random.default_rng(0)

    def make_run(config):
        accuracy, loss = rng.uniform(50, 100, 52), rng.random(52)
        return {
            "config": dict.fromkeys(lcbench.HYPERPARAMETERS, config + 1) | {"network": "shapedmlpnet"},
            "results": {"final_val_accuracy": accuracy[-1], "final_test_cross_entropy": loss[-1], "seed": 1},
            "log": {
                "Train/val_accuracy": accuracy.tolist(),
                "Train/val_balanced_accuracy": rng.random(52).tolist(),
                "Train/val_cross_entropy": loss.tolist(),
                "time": list(range(52)),
            },
        }

    return {name: {str(config): make_run(config) for config in range(30)} for name in NAMES}


@pytest.fixture
def served_archive(data, data_directory, server, monkeypatch):
    """Serves `data` as the archive, under its own checksum."""
    with ZipFile(zipped := BytesIO(), "w", ZIP_DEFLATED) as archive:
        archive.writestr("data_2k_lw.json", json.dumps(data))
    qualities = json.dumps({name: {"size": len(name), "none": np.nan} for name in NAMES}).encode()
    for name, content in (("data_2k_lw.zip", zipped.getvalue()), ("metafeatures.json", qualities)):
        server.responses[f"/{name}"] = content
        monkeypatch.setitem(catalog.LCBENCH_FILES, name, (name, hashlib.md5(content).hexdigest()))


def select_top_three(data, names):
    def select(runs):
        return sorted(runs, key=lambda config: -runs[config]["results"]["final_val_accuracy"])[:3]

    return {config for name in names for config in select(data[name])}


def test_paper_portfolio_is_union_of_top_three(data, served_archive):
    curves = load_benchmark("lcbench_paper")
    assert set(curves.algorithms) == select_top_three(data, NAMES)
    assert curves.fidelities.tolist() == EPOCHS
    for dataset_index, name in enumerate(curves.datasets):
        assert curves.meta_features.loc[name].to_dict() == {"size": len(name)}
        for algorithm_index, config in enumerate(curves.algorithms):
            logged = np.array(data[name][config]["log"]["Train/val_accuracy"])
            np.testing.assert_array_equal(curves.scores[dataset_index, algorithm_index], logged[EPOCHS] / 100)
            assert curves.seconds[dataset_index, algorithm_index].tolist() == EPOCHS
            assert curves.algorithm_features.loc[config, "max_units"] == int(config) + 1
    assert curves.split(0)[0].algorithms == curves.algorithms


def test_default_splits_ignore_nominees_of_test_datasets(data, served_archive, tmp_path):
    curves = load_benchmark("lcbench", "cross_entropy")
    assert curves.direction == "minimize"
    curves.save(tmp_path / "saved")
    for training, test in [
        curves.split(0),
        curves.split(1),
        *curves.folds(5),
        MetaDataset.load(tmp_path / "saved").split(0),
        curves.select(NAMES[:3]).split(),
    ]:
        assert set(training.algorithms) == set(test.algorithms) == select_top_three(data, training.datasets)
        assert training.nominees is None
    assert len(curves.split(0)[0].algorithms) < len(curves.algorithms)
    assert curves.checksum != load_benchmark("lcbench_paper", "cross_entropy").checksum
    make_ranker("ridge").fit(curves).save(tmp_path / "ranker")
    assert load_ranker(tmp_path / "ranker").history.algorithms == curves.algorithms


def test_archive_is_parsed_once(served_archive, data_directory, server):
    first = load_benchmark("lcbench")
    (data_directory / "lcbench/data_2k_lw.zip").unlink()
    assert load_benchmark("lcbench").checksum == first.checksum
    assert len(load_benchmark("lcbench", portfolio=Portfolio(k=1)).algorithms) <= len(NAMES)
    assert list(lcbench.final_results()) == [
        "dataset",
        "config",
        "final_val_accuracy",
        "final_test_cross_entropy",
    ]
    assert len(server.requested_paths) == 2
    (data_directory / lcbench.RUNS_CACHE_PATH).write_bytes(b"damaged")
    assert load_benchmark("lcbench").checksum == first.checksum


def test_read_only_data_directory_still_loads(served_archive, data_directory, monkeypatch):
    first = load_benchmark("lcbench")
    (data_directory / lcbench.RUNS_CACHE_PATH).unlink()

    def raise_permission_error(*args):  # permissions would not stop root
        raise PermissionError

    monkeypatch.setattr(pd.DataFrame, "to_parquet", raise_permission_error)
    assert load_benchmark("lcbench").checksum == first.checksum
    assert list_files(data_directory) == ["lcbench/data_2k_lw.zip", "lcbench/metafeatures.json"]


@pytest.mark.parametrize("chunk_bytes", [7, 1000, 2**20])
def test_nonfinite_tokens_mean_divergence_at_any_chunk_size(data, tmp_path, monkeypatch, chunk_bytes):
    data = {"NaN": {config: data["NaN"][config] for config in "01"}}
    log = data["NaN"]["1"]["log"]["Train/val_cross_entropy"]
    log[45], log[50], log[51] = np.inf, -np.inf, np.nan
    data["NaN"]["1"]["results"]["final_test_cross_entropy"] = np.nan
    (tmp_path / "runs.json").write_text(json.dumps(data))
    monkeypatch.setattr(lcbench, "CHUNK_BYTES", chunk_bytes)
    runs = lcbench.read_runs(tmp_path / "runs.json")
    assert runs.loc[1, "cross_entropy"].tolist() == [*log[5:41:5], np.inf, np.inf, np.inf]
    assert Portfolio(by="final_test_cross_entropy").select_nominees(runs) == {"NaN": [0]}


@pytest.mark.parametrize("fault", ["truncated", "empty", "other json", "short log", "absent"])
def test_file_in_other_layout_is_rejected(data, tmp_path, fault):
    text = json.dumps(data)
    data["car"]["3"]["log"]["time"].pop()
    texts = {
        "truncated": text[:-5000],
        "empty": "",
        "other json": '{"a": [1]}',
        "short log": json.dumps(data),
    }
    if fault in texts:
        (tmp_path / "runs.json").write_text(texts[fault])
    with pytest.raises(InputError, match=r"runs\.json.*LCBench's layout"):
        lcbench.read_runs(tmp_path / "runs.json")


def test_ties_go_to_lower_id_in_any_row_order():
    results = pd.DataFrame({"dataset": list("aaabbb"), "config": [9, 10, 2] * 2, "x": [1, 1, 0, 0, 0, 0]})
    for table in (results, results[::-1]):
        assert Portfolio(by="x", k=1).choose(table) == [2, 9]
        assert Portfolio(by="x", k=1).choose(table, ["a"]) == [9]
        assert Portfolio(by="x", k=1, highest=False).choose(table) == [2]
    with pytest.raises(InputError, match="Unknown column"):
        Portfolio().choose(results)
    with pytest.raises(InputError, match="Unknown dataset"):
        Portfolio(by="x").choose(results, ["c"])
    with pytest.raises(InputError, match="`k` must be an integer >= 1"):
        Portfolio(k=0)


def test_union_of_three_highest_test_losses_has_58_configurations(require_data):
    require_data("lcbench/final_results.parquet")
    results, loss = lcbench.final_results(), "final_test_cross_entropy"
    rules = Portfolio(), Portfolio(by=loss, highest=False), Portfolio(by=loss)
    assert [len(rule.choose(results)) for rule in rules] == [52, 31, 58]


MEASUREMENT_SCRIPT = """
import sys, time
from pathlib import Path
from imfas_core import load_benchmark
from imfas_core.sources import catalog
catalog.LCBENCH_FILES["data_2k_lw.zip"] = ("", sys.argv[1])
catalog.FIGSHARE_URL = sys.argv[2]
for _ in range(2):
    start = time.process_time()
    curves = load_benchmark("lcbench_paper", "cross_entropy")
    print(time.process_time() - start)
curves.save(sys.argv[3])
print(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024)
"""


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("IMFAS_FULL_SIZE"), reason="takes a minute: set IMFAS_FULL_SIZE=1")
def test_full_size_archive_streams_in_under_1_gb(require_data, data_directory, server, tmp_path):
    """Real losses and final results. The other logs, which only add size, repeat one dataset's."""
    directory = require_data("lcbench/val_cross_entropy").parent
    final_results = pd.read_parquet(directory / "final_results.parquet").set_index(["dataset", "config"])
    configs = pd.read_parquet(directory / "configs.parquet").to_dict("records")
    logs = pd.read_parquet(directory / "blood_transfusion_curves.parquet").drop(
        columns="Train/val_cross_entropy"
    )
    logs["padding"] = logs["time"]
    other_logs = [json.dumps(log.to_dict("list"))[1:] for _, log in logs.groupby("trial")]
    losses = {path.stem: np.load(path)["Y"] for path in (directory / "val_cross_entropy").iterdir()}
    (data_directory / "lcbench").mkdir(parents=True)
    (data_directory / "lcbench/metafeatures.json").write_bytes((directory / "metafeatures.json").read_bytes())
    path = data_directory / "lcbench/data_2k_lw.zip"
    with (
        ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("data_2k_lw.json", "w") as file,
    ):
        for index, (name, loss) in enumerate(losses.items()):
            runs = ", ".join(
                f'"{config}": {{"config": {json.dumps(configs[config])}, "results": {json.dumps(results)}, '
                f'"log": {{"Train/val_cross_entropy": {json.dumps(loss[config].tolist())}, '
                f"{other_logs[config]}}}"
                for config, results in final_results.loc[name].to_dict("index").items()
            )
            file.write(f'{", " if index else "{"}"{name}": {{{runs}}}'.encode())
        file.write(b"}")
    size = archive.filelist[0].file_size
    assert size >= 974e6

    command = [
        sys.executable,
        "-c",
        MEASUREMENT_SCRIPT,
        catalog.compute_md5(path),
        server.url,
        tmp_path / "curves",
    ]
    first, second, peak = map(float, subprocess.check_output(command, text=True).split())
    print(f"{size / 1e6:.0f} MB of JSON: {first:.1f} s of CPU, then {second:.2f} s; peak {peak / 1e6:.0f} MB")
    assert peak < 1e9
    curves = MetaDataset.load(tmp_path / "curves")
    assert curves.scores.shape == (35, 52, 11)
    config_ids = [int(config) for config in curves.algorithms]
    np.testing.assert_array_equal(
        curves.scores, [losses[name][config_ids][:, EPOCHS] for name in curves.datasets]
    )
