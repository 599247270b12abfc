"""Downloads and the OpenML client, against a server on loopback."""

import hashlib
import shutil

import numpy as np
import pytest

from imfas_core import InputError
from imfas_core.sources import catalog
from imfas_core.sources.download import compute_git_blob_id, compute_md5, fetch_file
from imfas_core.sources.qualities import load_rbv2_qualities
from tests.support import download_hosts
from tests.support.loopback import list_files

CONTENT = bytes(range(256)) * 1000
MD5 = hashlib.md5(CONTENT).hexdigest()


def test_fetch_downloads_once(data_directory, server):
    server.responses["/f"] = CONTENT
    for _ in range(2):
        assert fetch_file("a/f.bin", f"{server.url}/f", compute_md5, MD5).read_bytes() == CONTENT
    assert server.requested_paths == ["/f"]
    assert list_files(data_directory) == ["a/f.bin"]


@pytest.mark.parametrize("fault", ["absent", "other content", "truncated", "offline"])
def test_failed_download_leaves_no_file_and_names_url_and_path(
    data_directory, server, unreachable_url, fault
):
    if fault != "absent":
        server.responses["/f"] = b"a login page" if fault == "other content" else CONTENT
    server.truncates_body = fault == "truncated"
    url = f"{unreachable_url if fault == 'offline' else server.url}/f"
    with pytest.raises(InputError) as error:
        fetch_file("a/f.bin", url, compute_md5, MD5)
    assert f"Download {url} manually and save it as {data_directory / 'a/f.bin'}" in str(error.value)
    assert list_files(data_directory) == []


def test_existing_file_with_wrong_checksum_is_rejected_and_retained(data_directory, server):
    data_directory.mkdir()
    (data_directory / "f.bin").write_bytes(b"mine")
    with pytest.raises(InputError, match=f"expected the checksum {MD5}"):
        fetch_file("f.bin", f"{server.url}/f", compute_md5, MD5)
    assert (data_directory / "f.bin").read_bytes() == b"mine"
    assert server.requested_paths == []


def test_blob_id_equals_git_hash_object(tmp_path):
    (tmp_path / "f").write_bytes(b"hello\n")
    assert compute_git_blob_id(tmp_path / "f") == "ce013625030ba8dba906f756967f9e9ca394464a"


def make_xml(tag, body):
    return f'<oml:{tag} xmlns:oml="http://openml.org/openml">{body}</oml:{tag}>'.encode()


def format_elements(**values):
    return "".join(f"<oml:{name}>{value}</oml:{name}>" for name, value in values.items())


def make_error_response(code, message):
    return 412, make_xml("error", format_elements(code=code, message=message))


@pytest.fixture
def openml(server, tmp_path, monkeypatch):
    """The real client, pointed at the mock server, which has datasets 1 to 4."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("OPENML_CACHE_DIR", str(tmp_path / "client"))
    config = pytest.importorskip("openml").config
    monkeypatch.setattr(config, "server", f"{server.url}/api/v1/xml")
    monkeypatch.setattr(config, "apikey", "")
    monkeypatch.setattr(config, "connection_n_retries", 1)
    monkeypatch.setattr(config, "_root_cache_directory", tmp_path / "client")
    for dataset_id in range(1, 5):
        description = format_elements(
            id=dataset_id,
            name=f"d{dataset_id}",
            version=1,
            format="ARFF",
            url=server.url,
            description="A dataset",
        )
        server.responses[f"/api/v1/xml/data/{dataset_id}"] = make_xml("data_set_description", description)
        qualities = [
            format_elements(name="NumberOfClasses", value=dataset_id + 1),
            format_elements(name="Entropy", value="null"),
        ]
        server.responses[f"/api/v1/xml/data/qualities/{dataset_id}"] = make_xml(
            "data_qualities", "".join(format_elements(quality=quality) for quality in qualities)
        )
    return config


def test_qualities_are_queried_once_with_empty_rows_for_permanent_errors(data_directory, server, openml):
    server.responses["/api/v1/xml/data/qualities/2"] = make_error_response(362, "No qualities found")
    server.responses["/api/v1/xml/data/qualities/3"] = make_error_response(
        364, "Dataset processed with error"
    )
    server.responses["/api/v1/xml/data/5"] = make_error_response(112, "No access granted")
    table = load_rbv2_qualities(lambda: "12345")
    assert table.index.tolist() == list("12345")
    assert table.columns.tolist() == ["NumberOfClasses"]
    np.testing.assert_array_equal(table["NumberOfClasses"], [2, np.nan, np.nan, 5, np.nan])
    assert ",d4\n" in (data_directory / "openml/rbv2_qualities.csv").read_text()
    server.requested_paths.clear()
    assert load_rbv2_qualities(lambda: "12345").equals(table)
    assert server.requested_paths == []


def test_recorded_openml_response_is_parsed(data_directory, server, openml, require_data):
    recorded = require_data("openml/responses/datasets_2_qualities.xml")
    server.responses["/api/v1/xml/data/qualities/2"] = recorded.read_bytes()
    assert load_rbv2_qualities(lambda: "2").loc["2", "ClassCount"] == 6


@pytest.mark.parametrize("fault", ["offline", "busy", "not yet", "not make_xml", "nothing at all"])
def test_transient_failure_is_not_stored_as_missing_qualities(
    data_directory, server, openml, unreachable_url, fault
):
    if fault == "offline":
        openml.server = f"{unreachable_url}/api/v1/xml"
    server.responses["/api/v1/xml/data/qualities/2"] = {
        "busy": make_error_response(107, "Database connection error"),
        "not yet": make_error_response(363, "Dataset not processed yet"),
        "not make_xml": (503, b"Maintenance"),
    }.get(fault, make_error_response(362, "No qualities found"))
    with pytest.raises(InputError) as error:
        load_rbv2_qualities(lambda: "2" if fault == "nothing at all" else "12")
    assert str(data_directory / "openml" / "rbv2_qualities.csv") in str(error.value)
    assert set(list_files(data_directory)) <= {"openml/.lock"}


@pytest.mark.parametrize("text", ["dataset;a\n3;1\n", "dataset,a\n3,many\n", "dataset,a\n3,1\n3,2\n", ""])
def test_malformed_qualities_table_is_rejected(data_directory, text):
    (data_directory / "openml").mkdir(parents=True)
    (data_directory / "openml" / "rbv2_qualities.csv").write_text(text)
    with pytest.raises(InputError, match=r"rbv2_qualities\.csv.*one row per 'dataset'"):
        load_rbv2_qualities(list)


def test_host_checks_pass_on_real_files_and_fail_on_modified_files(data_directory, server, require_data):
    figshare_path = "/" + catalog.LCBENCH_FILES["metafeatures.json"][0]
    checks = {
        "yahpo/rbv2_rpart/encoding.json": (
            "/rbv2_rpart/encoding.json",
            lambda: download_hosts.test_yahpo_file_has_expected_checksum("rbv2_rpart", "encoding.json"),
        ),
        "lcbench/metafeatures.json": (
            figshare_path,
            lambda: download_hosts.test_lcbench_file_has_expected_content("metafeatures.json"),
        ),
    }
    for file, (url_path, check) in checks.items():
        server.responses[url_path] = require_data(file).read_bytes() + b" "
        with pytest.raises(InputError, match="has the checksum"):
            check()
        server.responses[url_path] = require_data(file).read_bytes()
        check()


def test_openml_check_passes_only_on_recorded_response(data_directory, server, openml, require_data):
    with pytest.raises(KeyError):
        download_hosts.test_openml_serves_qualities()
    recorded = require_data("openml/responses/datasets_2_qualities.xml")
    server.responses["/api/v1/xml/data/qualities/2"] = recorded.read_bytes()
    shutil.rmtree(openml._root_cache_directory)
    download_hosts.test_openml_serves_qualities()
