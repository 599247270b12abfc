"""Saving and loading. The files in tests/samples were written by earlier releases, and must always open."""

import json
from dataclasses import replace
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from imfas_core import InputError, MetaDataset, Race, load_ranker, make_ranker
from imfas_core.utils import archive
from tests.support import ROOT
from tests.support.synthetic import make_synthetic_curves

SAMPLES = ROOT / "tests" / "samples"
LOADERS = {"v1.curves": MetaDataset.load, "v1.ranker": load_ranker, "v1.race": Race.load}
# The history of all sample rankers.
SAMPLE_HISTORY = make_synthetic_curves(8, 4, 3, gaps=0.1)
V2_EXPECTED = json.loads((SAMPLES / "v2_expected.json").read_text(encoding="utf-8"))


def assert_curves_equal(actual, expected):
    assert_frame_equal(actual.to_long(), expected.to_long())
    assert_frame_equal(actual.meta_features, expected.meta_features)
    assert_frame_equal(actual.algorithm_features, expected.algorithm_features)


def assert_columns_equal(table, expected_columns):
    actual = pd.DataFrame(table[list(expected_columns)].to_dict("list"))
    assert_frame_equal(actual, pd.DataFrame(expected_columns))


def test_meta_dataset_round_trips_with_awkward_labels(tmp_path):
    table = pd.DataFrame(
        {
            "dataset": ["007", "NA", "é"],
            "algorithm": "$array",
            "fidelity": [1, 2, 3],
            "loss": [1, np.inf, 2],
            "learning_rate": [0.1, np.nan, 0.001],
        }
    )
    curves = MetaDataset.from_long(
        table,
        metric="loss",
        direction="minimize",
        meta_features=pd.DataFrame({"$array": ["007", None], "size": [np.nan, 0.1]}, ["007", "NA"]),
        algorithm_features=pd.DataFrame({"eta": [0.1]}, ["$array"]),
        learning_rate_feature="eta",
        fidelity_unit="epoch",
        runs=table[["dataset", "algorithm"]].assign(planned=3.0, updated_at=1_736_000_000.25),
    )

    curves.save(tmp_path / "saved")
    loaded = MetaDataset.load(tmp_path / "saved")

    assert_curves_equal(loaded, curves)
    assert_frame_equal(loaded.runs, curves.runs)
    assert (loaded.learning_rate_feature, loaded.fidelity_unit) == ("eta", "epoch")
    assert loaded.checksum == curves.checksum


def test_version_1_meta_dataset_loads():
    assert_curves_equal(MetaDataset.load(SAMPLES / "v1.curves"), SAMPLE_HISTORY)


def test_version_2_meta_dataset_loads_with_defaults_for_new_members():
    curves = MetaDataset.load(SAMPLES / "v2.curves")

    assert_columns_equal(curves.to_long(), V2_EXPECTED["curves"])
    assert_columns_equal(curves.runs, V2_EXPECTED["runs"])
    assert_columns_equal(curves.algorithm_features, V2_EXPECTED["algorithm_features"])
    assert (curves.planned.tolist(), curves.target, curves.direction) == ([2, 4], "best", "minimize")
    assert curves.nominees == {"task a": ["007"], "täsk b": ["long"]}
    assert curves.runs[["planned", "updated_at"]].isna().all(axis=None)
    assert (curves.learning_rates, curves.learning_rate_feature, curves.fidelity_unit) == (None, None, "")


def test_version_2_imfas_predicts_as_when_it_was_saved():
    ranker = load_ranker(SAMPLES / "v2_imfas.ranker")

    assert_curves_equal(ranker.history, SAMPLE_HISTORY)
    assert (ranker.epochs, ranker.batch_size, ranker.seed) == (1, 4, 3)
    assert_allclose(ranker.predict(SAMPLE_HISTORY, 2), V2_EXPECTED["imfas_predictions"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("file_name", ["v1.ranker", "v2.ranker"])
def test_imfas_plus_from_an_earlier_release_ranks_like_a_new_fit(file_name):
    ranker = load_ranker(SAMPLES / file_name)
    refitted = make_ranker(ranker).fit(SAMPLE_HISTORY)

    assert ranker.name == "imfas_plus"
    assert_curves_equal(ranker.history, SAMPLE_HISTORY)
    assert_frame_equal(ranker.rank(SAMPLE_HISTORY, 1), refitted.rank(SAMPLE_HISTORY, 1), atol=1e-3)


@pytest.mark.slow
def test_version_1_race_resumes():
    race = Race.load(SAMPLES / "v1.race")

    assert_array_equal(race.log["score"], [0.6, np.nan])
    assert race.budget == 3
    assert race.pending == [race.ask()]


@pytest.mark.slow
@pytest.mark.parametrize("file_name", ["v2.race", "v2_zero.race"])
def test_version_2_race_resumes_and_finishes_within_its_budget(file_name):
    race, expected = Race.load(SAMPLES / file_name), V2_EXPECTED[file_name]

    assert_columns_equal(race.log, expected["log"])
    assert (race.budget, race.spent) == pytest.approx((expected["budget"], expected["spent"]))
    job = race.ask()
    assert {name: getattr(job, name) for name in expected["pending"]} == expected["pending"]
    while job:
        race.tell(job, 0.5 + job.number / 100)
        job = race.ask()
    assert expected["spent"] < race.spent <= race.budget + 1e-9


@pytest.mark.parametrize("file_name", LOADERS)
def test_load_rejects_truncated_file(file_name, tmp_path):
    content = (SAMPLES / file_name).read_bytes()
    for size in (0, 10, len(content) // 2, len(content) - 5):
        (tmp_path / file_name).write_bytes(content[:size])
        with pytest.raises(InputError, match=f"{file_name}: it is truncated"):
            LOADERS[file_name](tmp_path / file_name)


def test_load_rejects_newer_version(tmp_path):
    with ZipFile(tmp_path / "newer", "w") as file:
        file.writestr("header.json", json.dumps({"version": archive.VERSION + 1}))

    with pytest.raises(InputError, match="Upgrade imfas"):
        load_ranker(tmp_path / "newer")


def test_load_rejects_another_kind():
    with pytest.raises(InputError, match="holds a race, not a ranker"):
        load_ranker(SAMPLES / "v1.race")


def test_load_rejects_pickled_array(tmp_path):
    pickled = BytesIO()
    np.save(pickled, np.array([{}]), allow_pickle=True)
    header = {"version": 1, "kind": "ranker", "content": {"$array": "0.npy"}}
    with ZipFile(tmp_path / "file", "w") as file:
        file.writestr("0.npy", pickled.getvalue())
        file.writestr("header.json", json.dumps(header))

    with pytest.raises(InputError, match="allow_pickle"):
        load_ranker(tmp_path / "file")


def test_failed_save_keeps_existing_file(tmp_path):
    (tmp_path / "file").write_text("old")

    with pytest.raises(InputError, match="cannot be saved"):
        replace(SAMPLE_HISTORY, nominees={"d0000": {"a0000"}}).save(tmp_path / "file")

    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
