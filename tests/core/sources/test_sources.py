"""Benchmarks by name: the bundled one, and tables."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from imfas_core import InputError, load_benchmark
from imfas_core.sources import check_benchmark, lcdb, list_loaded_benchmarks


def test_lcdb_is_small_and_needs_no_data_directory(data_directory, server):
    curves = load_benchmark("lcdb")
    assert lcdb.BUNDLE_PATH.stat().st_size < 1e6
    assert curves.scores.shape == (179, 20, 10)
    assert (np.isnan(curves.seconds) == np.isnan(curves.scores)).all()
    assert curves.meta_features.loc["kr-vs-kp (3)", "NumberOfInstances"] == 3196
    assert curves.source.startswith("real") and "no meta-features for" in curves.source
    assert curves.checksum in [record["checksum"] for record in list_loaded_benchmarks()]
    assert not data_directory.exists() and server.requested_paths == []


def test_lcdb_equals_independently_built_table(require_data):
    expected = pd.read_parquet(require_data("tables/lcdb/curves.parquet"))
    actual = load_benchmark("lcdb").to_long().dropna()
    actual["dataset"] = actual["dataset"].str.extract(r"\((\d+)\)$")
    actual, expected = (
        table.set_index(["dataset", "algorithm", "fidelity"]).sort_index() for table in (actual, expected)
    )
    assert actual.index.equals(expected.index)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)


def test_lcdb_builder_averages_seeds_and_drops_incomplete_datasets():
    size_counts, learner_counts = {1: 12, 2: 9, 3: 12, 4: 10}, {1: 15, 2: 15, 3: 14, 4: 15}
    runs = pd.DataFrame(
        {
            "openmlid": dataset_id,
            "learner": f"sklearn.L{learner}",
            "size_train": size,
            "score_valid": size + seed,
            "traintime": 2,
        }
        for dataset_id in size_counts
        for learner in range(learner_counts[dataset_id])
        for size in range(1, size_counts[dataset_id] + 1)
        for seed in (0, 1)
    )
    curves = lcdb.build_from_runs(runs, pd.DataFrame({"openmlid": [1], "Name": ["iris"], "rows": [150]}))
    assert curves.datasets == ("iris (1)", "unnamed (4)") and curves.algorithms[0] == "L0"
    assert curves.scores[0, 0].tolist() == [size + 0.5 for size in range(3, 13)]
    assert curves.fidelities[-3:].tolist() == [0.5, 0.7071, 1]
    np.testing.assert_array_equal(curves.meta_features["rows"], [150, np.nan])


def test_lcdb_builder_rejects_other_archive(tmp_path):
    (tmp_path / "lcdb.tar.gz").write_bytes(b"other")
    with pytest.raises(InputError, match=lcdb.ARCHIVE_SHA256):
        lcdb.build_from_archive(tmp_path / "lcdb.tar.gz")


@pytest.fixture
def write_table(data_directory, synthetic_curves):
    def write(name, metrics=("accuracy",), file="curves.parquet"):
        (directory := data_directory / "tables" / name).mkdir(parents=True, exist_ok=True)
        long_table = synthetic_curves.to_long()
        long_table = long_table.drop(columns="accuracy").assign(
            **dict.fromkeys(metrics, long_table["accuracy"])
        )
        if file.endswith("parquet"):
            long_table.to_parquet(directory / file)
        else:
            long_table.rename(columns=str.title).to_csv(directory / file, sep=";", index=False)
        return directory

    return write


@pytest.mark.parametrize("file", ["curves.parquet", "Curves.csv"])
def test_table_loads_by_name_with_features(write_table, synthetic_curves, file):
    directory = write_table("mine", ["f1", "accuracy"], file)
    assert load_benchmark("mine").source == "own curves, from tables/mine; no meta-features"
    synthetic_curves.meta_features.iloc[1:].to_csv(directory / "meta_features.csv", index_label="dataset")
    curves = load_benchmark("mine")
    np.testing.assert_allclose(curves.scores, synthetic_curves.scores)
    np.testing.assert_allclose(curves.meta_features.iloc[1:], synthetic_curves.meta_features.iloc[1:])
    assert curves.metric == "accuracy" and curves.source.endswith("no meta-features for 'd0000'")


def test_built_in_name_takes_precedence_unless_prefixed(write_table, synthetic_curves):
    write_table("lcdb")
    assert len(load_benchmark("lcdb").datasets) == 179
    assert load_benchmark("tables/lcdb").datasets == synthetic_curves.datasets


def test_direction_is_inferred_or_required(write_table):
    write_table("losses", ["val_loss"])
    write_table("scores", ["score"])
    write_table("two", ["f1", "auc"])
    assert load_benchmark("losses").direction == "minimize"
    assert load_benchmark("scores", direction="minimize").direction == "minimize"
    assert load_benchmark("two", "f1").direction == "maximize"
    with pytest.raises(InputError, match="'score' does not say whether higher is better"):
        load_benchmark("scores")
    with pytest.raises(InputError, match="'f1', 'auc'"):
        load_benchmark("two")


def test_invalid_score_is_reported_by_cell(data_directory):
    directory = data_directory / "tables/mine"
    directory.mkdir(parents=True)
    (directory / "curves.csv").write_text("dataset,algorithm,fidelity,accuracy\nd,a,1,0.5\nd,a,2,about 0.6\n")
    with pytest.raises(InputError, match=r"about 0\.6"):
        load_benchmark("mine")


def test_directory_needs_exactly_one_curves_table(write_table):
    directory = write_table("mine", file="curves.csv")
    write_table("mine")
    with pytest.raises(InputError, match="Keep one"):
        load_benchmark("mine")
    for path in directory.iterdir():
        path.unlink()
    with pytest.raises(InputError, match=r"must contain a table named curves\.parquet"):
        load_benchmark("mine")


@pytest.mark.parametrize(
    ("name", "origin", "metric", "direction"),
    [
        ("metalc", "real", "score", "maximize"),
        ("lcbench_raw_loss", "real", "cross_entropy", "minimize"),
        ("tables/lcbench_surrogate", "surrogate", "accuracy", "maximize"),
        ("rbv2_aknn_prerelease", "stand-in", "accuracy", "maximize"),
    ],
)
def test_published_tables_report_their_origin(require_data, name, origin, metric, direction):
    path = require_data(f"tables/{name.removeprefix('tables/')}/curves.parquet")
    curves = load_benchmark(name)
    assert (curves.source.partition(",")[0], curves.metric, curves.direction) == (origin, metric, direction)
    keys = ["dataset", "algorithm", "fidelity"]
    actual, expected = (
        table.dropna(subset=metric).sort_values(keys) for table in (curves.to_long(), pd.read_parquet(path))
    )
    np.testing.assert_allclose(actual[["fidelity", metric]], expected[["fidelity", metric]], rtol=1e-6)


def test_unknown_name_error_suggests_closest_name(write_table):
    write_table("my_runs")
    for name, closest in (
        ("rbv2_xgbost", "rbv2_xgboost"),
        ("my_run", "my_runs"),
        ("tables/my_run", "my_runs"),
    ):
        with pytest.raises(InputError, match=f"Did you mean '{closest}'"):
            check_benchmark(name)
    with pytest.raises(InputError, match="Unknown benchmark"):
        check_benchmark("tables/..")
    with pytest.raises(InputError, match="Unknown lcdb metric 'f1'"):
        load_benchmark("lcdb", "f1")


@pytest.mark.slow
def test_check_benchmark_does_not_import_numpy():
    code = (
        "import sys, imfas_core.sources as s; s.check_benchmark('rbv2_svm'); sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_missing_yahpo_gym_error_gives_install_command(data_directory, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "yahpo_gym", None)
    monkeypatch.delitem(sys.modules, "imfas_core.sources.yahpo_adapter", raising=False)
    with pytest.raises(InputError, match=r"pip install --no-deps yahpo-gym"):
        load_benchmark("rbv2_svm")
    assert server.requested_paths == []
