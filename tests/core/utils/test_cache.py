import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from time import sleep

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from imfas_core import METHODS, evaluate, make_ranker
from imfas_core.methods.simple import LastValue
from imfas_core.model import Imfas
from imfas_core.utils import cache, digest
from imfas_core.utils.cache import call_cached, compute_call_key, fit_cached
from tests.support import ROOT

recorded_calls = []


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("IMFAS_DATA", str(tmp_path))
    monkeypatch.setattr(cache, "PACKAGES", (*digest.PACKAGES, "tests"))  # makes `record_call` cacheable
    recorded_calls.clear()
    return tmp_path / "cache"


def record_call(value=None, other=1, delay=0):
    recorded_calls.append(value)
    sleep(delay)
    return pd.DataFrame({"call_count": [len(recorded_calls)], "text": ["a"]}, pd.Index(["x"], name="label"))


def test_equivalent_calls_share_one_entry():
    expected = call_cached(record_call, 1)

    assert_frame_equal(call_cached(record_call, 1), expected)
    assert_frame_equal(call_cached(record_call, value=1), expected)
    assert_frame_equal(call_cached(record_call, np.int64(1), other=1), expected)
    assert len(recorded_calls) == 1
    assert expected.index.name == "label"


def test_different_arguments_have_different_keys(synthetic_curves):
    curves = synthetic_curves
    train, test = curves.split()
    values = [
        *(None, 1, 1.0, True, "1", [1], [[1]], {"a": 1}, {"a": 2}, [["a", 1]], "ridge", "last_value"),
        *(np.zeros(2), np.zeros((2, 1)), np.zeros(2, int), curves.meta_features, curves.meta_features * 2),
        *(curves, train, curves.truncate(2), replace(curves, direction="minimize")),
        *(make_ranker("random"), make_ranker("random", seed=1), make_ranker("last_value")),
        *(make_ranker("random").fit(train), make_ranker("random").fit(test)),
    ]

    keys = {compute_call_key("digest", record_call, value) for value in values * 2}

    assert len(keys - {None}) == len(values)


def test_key_depends_on_learned_weights(synthetic_curves):
    ranker = make_ranker("imfas", epochs=2)

    keys = {compute_call_key("digest", record_call, ranker) for _ in ranker.fit_by_epoch(synthetic_curves)}

    assert len(keys) == 2


def test_call_cached_rejects_argument_without_stable_encoding():
    with pytest.raises(TypeError, match="cannot be part of a cache key"):
        call_cached(record_call, object())


def test_closure_is_not_cached():
    assert [call_cached(lambda: record_call())["call_count"].item() for _ in range(2)] == [1, 2]


def test_damaged_entry_is_recomputed_and_replaced(cache_directory):
    expected = call_cached(record_call)
    [path] = cache_directory.glob("*.zip")
    content = path.read_bytes()
    corrupted_contents = [
        content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :]
        for offset in range(0, len(content), 59)
    ]
    for damaged_content in [*corrupted_contents, content[:-30], b""]:
        path.write_bytes(damaged_content)
        recorded_calls.clear()
        assert_frame_equal(call_cached(record_call), expected)

    call_cached(record_call)
    assert len(recorded_calls) == 1


def test_concurrent_callers_compute_once():
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: call_cached(record_call, delay=0.2), range(2)))

    assert len(recorded_calls) == 1


def test_fit_cached_reuses_fit_for_equivalent_options(synthetic_curves, monkeypatch):
    expected = fit_cached("imfas", synthetic_curves, epochs=2).predict(synthetic_curves, 2)
    monkeypatch.setattr(Imfas, "fit", lambda *_: pytest.fail("trained again"))

    ranker = fit_cached("imfas", replace(synthetic_curves, source="renamed"), batch_size=10, seed=0, epochs=2)

    assert_frame_equal(ranker.predict(synthetic_curves, 2), expected)
    assert ranker.history.source == "renamed"
    with pytest.raises(pytest.fail.Exception):
        fit_cached("imfas", synthetic_curves, epochs=3)


def test_code_outside_the_digest_has_no_key(synthetic_curves, monkeypatch):
    class Custom(LastValue):
        name = "custom"

    monkeypatch.setattr(cache, "PACKAGES", digest.PACKAGES)
    monkeypatch.setitem(METHODS, "added", "elsewhere:Added")

    for method in ("last_value", LastValue()):
        assert compute_call_key("digest", evaluate, method, synthetic_curves) is not None
    for method in (Custom, Custom(), "custom", "added"):
        assert compute_call_key("digest", evaluate, method, synthetic_curves) is None
    assert compute_call_key("digest", record_call) is None
    assert compute_call_key(None, evaluate, "last_value", synthetic_curves) is None


def test_least_recently_used_entries_are_evicted(cache_directory, monkeypatch):
    call_cached(record_call, 1)
    [entry_path] = cache_directory.glob("*.zip")
    (cache_directory / "notes.zip").write_bytes(bytes(100_000))
    monkeypatch.setattr(cache, "MAX_BYTES", 2.5 * entry_path.stat().st_size)

    for value in (2, 1, 3, 1, 3, 2):
        sleep(0.02)  # modification times are coarse
        call_cached(record_call, value)

    assert recorded_calls == [1, 2, 3, 2]
    assert len(list(cache_directory.glob("*.zip"))) == 3
    assert (cache_directory / "notes.zip").exists()


@pytest.mark.slow
def test_digest_changes_with_code_weights_and_library_versions(tmp_path):
    for package in digest.PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))

    def compute_digest_in_subprocess(statement="pass"):
        code = f"from imfas_core.utils import digest; {statement}; print(digest.compute_code_digest())"
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip()

    digests = [compute_digest_in_subprocess()]
    assert digests == [digest.compute_code_digest()]
    for name, text in [
        ("imfas_core/methods/weights.npz", "1"),
        ("imfas_core/methods/weights.npz", "2"),
        ("imfas_study/fractions.py", ""),
        ("torch-0.dist-info/METADATA", "Name: torch\nVersion: 0\n"),
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        digests.append(compute_digest_in_subprocess())
    assert len(set(digests)) == 5
    assert compute_digest_in_subprocess("open('imfas_core/model.py', 'a').write('#')") == "None"
