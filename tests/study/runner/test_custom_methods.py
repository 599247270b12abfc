"""A user's own class as a method in a params file."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest

from imfas_core import ranker
from imfas_core.cli import main
from tests.study.runner.helpers import get_error_message, write_notebook

MODULE_SOURCE = """
import imfas_core as imfas

class FirstValue(imfas.Ranker):
    name = "first_value"
    learns = False

    def _predict(self, curves):
        return curves.utility[..., 0]

class Duplicate(FirstValue):
    name = "ridge"

def function(): ...
"""


@pytest.fixture(autouse=True)
def user_module():
    Path("my_methods.py").write_text(MODULE_SOURCE)
    registered_classes = dict(ranker.CUSTOM_RANKERS)
    yield
    sys.modules.pop("my_methods", None)
    for key in ranker.CUSTOM_RANKERS.keys() - registered_classes.keys():
        del ranker.CUSTOM_RANKERS[key]


@pytest.mark.slow
def test_custom_class_is_swept_by_name_and_recorded_in_manifest():
    write_notebook(
        "first",
        "from imfas_core import load_benchmark\nfrom imfas_core.sweep import sweep\n"
        "curves = load_benchmark(benchmark)\n"
        "sweep({'lcdb': curves.select(curves.datasets[:20])}, methods, [0], workers=1).to_csv('results.csv')",
    )

    main(["run", "params/small.yaml", "-p", "methods", "[my_methods:FirstValue, last_value]"])

    assert set(pd.read_csv("results.csv")["method"]) == {"first_value", "last_value"}
    manifest = json.loads(Path("outputs/small/manifest.json").read_text())
    assert [record["file"] for record in manifest["files"]] == [".../my_methods.py"]


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("absent_module:FirstValue", "No module named 'absent_module'"),
        ("my_methods:Absent", "has no attribute 'Absent'"),
        ("my_methods:function", "must be a subclass"),
        ("my_methods:Duplicate", "the name 'ridge' of another method"),
        ("FirstValue", "module:Class"),
    ],
)
def test_invalid_reference_is_rejected_before_running(reference, expected):
    assert expected in get_error_message("run", "params/small.yaml", "-p", "methods", reference)
    assert not Path("outputs").exists()
