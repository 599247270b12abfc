"""Fixtures for all tests. Slow imports are inside the fixtures, so that a single test starts quickly."""

import os
from importlib.util import find_spec

import pytest

from imfas_core.files import data_home


def skip_unless_required(variable, reason):
    """Skip the test, or fail it if the environment variable `variable` is set."""
    stop_test = pytest.fail if os.environ.get(variable) else pytest.skip
    stop_test(reason)


@pytest.fixture(scope="session")
def synthetic_curves():
    from tests.support.synthetic import make_synthetic_curves

    return make_synthetic_curves()


@pytest.fixture(scope="session")
def require_data():
    """A function that returns a path in IMFAS_DATA. If it is missing, see `skip_unless_required`."""
    data_directory = data_home()

    def get_data_path(relative_path):
        if not (data_directory / relative_path).exists():
            skip_unless_required("IMFAS_REQUIRE_DATA", f"needs {relative_path} in IMFAS_DATA")
        return data_directory / relative_path

    return get_data_path


@pytest.fixture(scope="module")
def browser():
    from tests.support.browser import chromium, find_chromium

    if not (find_chromium() and find_spec("playwright")):
        reason = "needs playwright, and Chromium on PATH or named in IMFAS_BROWSER"
        skip_unless_required("IMFAS_REQUIRE_BROWSER", reason)
    with chromium() as browser:
        yield browser
