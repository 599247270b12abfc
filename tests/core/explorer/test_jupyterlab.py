"""The live explorer, a flipbook and a plain widget in JupyterLab, in Chromium and Firefox."""

import json
from dataclasses import replace

import nbformat
import pytest

from imfas_core.explorer.fallback import RUN_NOTE, TRUST_OR_RUN_NOTE
from tests.core.explorer.view import (
    ILLEGIBLE_TEXTS,
    assert_shows_ranking,
    assert_slider_follows_ranking,
    click_element,
    get_box,
    get_text,
    select,
    set_value,
    wait_for_view,
)
from tests.support import ROOT
from tests.support.browser import IS_KERNEL_IDLE, RUN_ALL_CELLS, jupyterlab
from tests.support.edge_cases import get_case

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::imfas_core.MissingMetaFeatures")]

NOTEBOOK_SOURCE = """
import ipywidgets
from matplotlib.figure import Figure
from imfas_core import explore
from imfas_core.explorer import display_widget, flipbook
from imfas_core.explorer.style import RenderedFigure
from tests.support.edge_cases import LatestScoreForecaster, get_case

ranker, curves = get_case("regular")
figure = RenderedFigure(Figure(figsize=(1, 1)))
display(flipbook({"first": figure, "second": figure, "third": figure}, "Round"))
display_widget(ipywidgets.IntSlider(), picture=figure)
explore({"imfas": ranker, "forecaster": LatestScoreForecaster().fit(ranker.history)}, curves)
"""
# anywidget gives a model 2000 ms to start. This makes every start miss that, as on a busy machine.
EXPIRE_STARTUP_TIMEOUT = """(() => {
  const createSignal = AbortSignal.timeout.bind(AbortSignal);
  window.expiredTimeoutCount = 0;
  AbortSignal.timeout = delay => createSignal(delay === 2000 && ++expiredTimeoutCount ? 0 : delay);
})()"""
SLIDER = "document.querySelector('.imfas-prefix .noUi-handle')"
PLAY_BUTTON = "document.querySelector('.imfas-transport button')"
DATASET_MENU, MODEL_MENU = (
    f"document.querySelectorAll('.imfas-controls select')[{index}]" for index in (0, 1)
)
OUTPUT_AREA = "jupyterapp.shell.currentWidget.node.querySelector('.jp-OutputArea')"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root_directory = tmp_path_factory.mktemp("jupyterlab")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(NOTEBOOK_SOURCE)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, root_directory / "live.ipynb")
    with jupyterlab(root_directory, PYTHONPATH=str(ROOT)) as server:
        yield server


@pytest.fixture(scope="module")
def executed_notebook(browser_tab, server):
    """Run the notebook once per browser. The browsers share one kernel, and so its imports."""
    browser_tab.set_viewport(1280, 800)
    url, token = server
    browser_tab.open(f"{url}lab/workspaces/{type(browser_tab).__name__}/tree/live.ipynb?token={token}")
    browser_tab.wait_until(IS_KERNEL_IDLE)
    browser_tab.evaluate(EXPIRE_STARTUP_TIMEOUT)
    browser_tab.evaluate(RUN_ALL_CELLS)
    wait_for_view(browser_tab, ".imfas-controls")
    assert browser_tab.evaluate("expiredTimeoutCount") > 0


@pytest.fixture
def lab(executed_notebook, tab):
    return tab


def move_slider(lab, prefix):
    lab.evaluate(f"{SLIDER}.focus()")
    lab.press("Home", *["ArrowRight"] * prefix)
    lab.wait_until(f"view.dataset.prefix === '{prefix}'")


def test_controls_drive_the_view_after_a_late_start(lab):
    ranker, curves = get_case("regular")
    move_slider(lab, 2)
    assert_shows_ranking(lab, ranker, curves, 2)

    dataset = min(set(curves.datasets) - {lab.evaluate("view.dataset.dataset")})
    set_value(lab, DATASET_MENU, dataset)
    lab.wait_until(f"view.dataset.dataset === '{dataset}'")
    assert_shows_ranking(lab, ranker, curves, 2)

    set_value(lab, MODEL_MENU, "forecaster")
    lab.wait_until("view.dataset.model === 'forecaster' && view.dataset.preview === 'false'")
    assert lab.evaluate(f"{select('.latent')}.hidden")
    set_value(lab, MODEL_MENU, "imfas")
    lab.wait_until("view.dataset.model === 'imfas'")


def test_what_if_draws_the_original_path_above_the_marker(lab):
    ranker, curves = get_case("regular")
    move_slider(lab, 1)

    click_element(lab, "document.querySelector('.imfas-controls [type=checkbox]')")
    lab.wait_until(f"{select('.context')}.textContent.includes('meta-features hidden')")

    assert_shows_ranking(lab, ranker, replace(curves, meta_features=None), 1)
    assert lab.evaluate(f"{select('.current ~ .original-path')} !== null")
    click_element(
        lab, "[...document.querySelectorAll('.imfas-controls button')].find(b => b.innerText === 'Reset')"
    )
    lab.wait_until(f"!{select('.original-path')}")


def test_key_on_slider_pauses_play(lab):
    move_slider(lab, 0)
    click_element(lab, PLAY_BUTTON)
    lab.wait_until(f"view.dataset.prefix > 0 && {PLAY_BUTTON}.querySelector('.fa-pause')")

    lab.evaluate(f"{SLIDER}.focus()")
    lab.press("Home")

    assert lab.evaluate(f"{PLAY_BUTTON}.querySelector('.fa-pause')") is None


def test_arrow_keys_reach_the_mark_menu_and_the_flipbook(lab):
    set_value(lab, select("#mark"), "a0000")
    lab.evaluate(f"{select('#mark')}.focus()")
    lab.press("ArrowDown")
    assert get_text(lab, "footer strong") == "a0001"

    lab.evaluate("document.querySelector('.imfas-flipbook input').focus()")
    lab.press("ArrowLeft", "ArrowDown")
    assert lab.evaluate("document.querySelector('.imfas-flipbook b').textContent") == "first"


def test_slider_stays_in_view_in_wide_and_narrow_windows(lab):
    lab.evaluate(f"{select('.ranking')}.scrollIntoView({{block: 'end'}})")
    lab.wait_for_paint()
    window_box = get_box(lab, "document.querySelector('.jp-WindowedPanel-outer')")
    assert window_box["top"] <= get_box(lab, SLIDER)["top"] < get_box(lab, select(".curves"))["top"]
    assert lab.evaluate(ILLEGIBLE_TEXTS) == []

    lab.set_viewport(800, 700)
    lab.wait_until("view.clientWidth < 600")
    lab.wait_for_paint()
    assert_slider_follows_ranking(lab, SLIDER)


@pytest.mark.parametrize("is_trusted", [True, False])
def test_without_kernel_outputs_are_saved_page_or_still_pictures(lab, is_trusted):
    """This closes the live notebook, so it is the last test that uses it."""
    lab.evaluate("window.notebookJson ??= jupyterapp.shell.currentWidget.model.toJSON()")
    lab.evaluate("jupyterapp.shell.currentWidget.dispose()")
    notebook = lab.evaluate("notebookJson")
    for cell in notebook["cells"]:
        cell["metadata"]["trusted"] = is_trusted
    notebook["metadata"]["title"] = path = f"copy-{is_trusted}-{type(lab).__name__}.ipynb"
    # The server signs a notebook whose cells are marked as trusted.
    file_model = json.dumps({"type": "notebook", "format": "json", "content": notebook})
    lab.evaluate(f"jupyterapp.serviceManager.contents.save('{path}', {file_model})")
    options = json.dumps({"path": path, "kernelPreference": {"shouldStart": False, "canStart": False}})
    lab.evaluate(f"jupyterapp.commands.execute('docmanager:open', {options}).then(() => {{}})")
    lab.wait_until(f"jupyterapp.shell.currentWidget && {OUTPUT_AREA}?.innerText.includes({RUN_NOTE!r})")

    if is_trusted:
        wait_for_view(lab, ".imfas-explorer")
        set_value(lab, select("#prefix"), 1)
        assert_shows_ranking(lab, *get_case("regular"), 1)
        expected_notes = [RUN_NOTE]
    else:
        expected_notes = [TRUST_OR_RUN_NOTE, RUN_NOTE, TRUST_OR_RUN_NOTE]
        lab.wait_until(
            f"[...{OUTPUT_AREA}.querySelectorAll('img')].filter(img => img.naturalWidth).length === 3"
        )
    lines = lab.evaluate(f"{OUTPUT_AREA}.innerText").splitlines()
    assert [line for line in lines if line not in ("", "Round", "third")] == expected_notes
    lab.problems.clear()  # JupyterLab's own timers raise errors after a notebook is disposed.
