"""Do the real hosts still serve each file at its URL, with its checksum? Run by `make check-downloads`.

The file's name keeps it out of `make test`, which tries these checks against a server on loopback.
"""

import pytest

from imfas_core.sources import catalog, lcbench, qualities


@pytest.fixture(autouse=True)
def empty_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("IMFAS_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("OPENML_CACHE_DIR", str(tmp_path / "openml"))


# A download is renamed to its final path only if its checksum matches.
@pytest.mark.parametrize("name", catalog.YAHPO_FILES)
@pytest.mark.parametrize("scenario", catalog.YAHPO_BLOB_IDS)
def test_yahpo_file_has_expected_checksum(scenario, name):
    assert catalog.fetch_yahpo_file(scenario, name).is_file()


@pytest.mark.parametrize("name", catalog.LCBENCH_FILES)
def test_lcbench_file_has_expected_content(name):
    path = catalog.fetch_lcbench_file(name)
    if path.suffix == ".zip":
        assert lcbench.read_runs(path).groupby("dataset").size().tolist() == [2000] * 35
    else:
        assert set(catalog.load_lcbench_meta_features().index) == set(catalog.LCBENCH_TASKS.values())


def test_openml_serves_qualities():
    assert qualities.query_qualities(["2"]).loc["2", "NumberOfInstances"] == 898  # anneal
