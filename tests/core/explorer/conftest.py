"""Browser tabs. A test that takes `tab` runs in Chromium and in Firefox."""

import pytest

from tests.conftest import skip_unless_required
from tests.support.tabs import ChromiumTab, find_firefox, open_firefox_tab


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser_tab(request):
    if request.param == "chromium":
        tab = ChromiumTab(request.getfixturevalue("browser"))
        yield tab
        tab.page.close()
        return
    if not find_firefox():
        skip_unless_required("IMFAS_REQUIRE_BROWSER", "needs firefox-esr or firefox on PATH")
    with open_firefox_tab() as tab:
        yield tab


@pytest.fixture
def tab(browser_tab):
    """A tab of 1280 × 800 px. The test fails if a script raises an error in it."""
    browser_tab.set_viewport(1280, 800)
    browser_tab.problems.clear()
    yield browser_tab
    assert browser_tab.problems == []
