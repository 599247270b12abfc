"""The report on a phone in Chromium and Firefox, and notebooks in JupyterLab as `make lab` serves them."""

import shlex
import shutil
import subprocess
from types import SimpleNamespace

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from imfas_study.runner.findings import format_findings, summarize_notebook
from imfas_study.runner.report import Report
from tests.support import ROOT
from tests.support.browser import jupyterlab, new_page, run_notebook

pytestmark = pytest.mark.slow

PHONE_VIEWPORT = {"width": 390, "height": 844}
BENCHMARK_RECORD = {"benchmark": "b" * 99, "metric": "accuracy", "shape": [1, 2, 3], "source": "real, test"}
WARNING_TEXT = "RuntimeWarning: Mean of empty slice"


def make_wide_notebook():
    """A notebook whose formulas and code are wider than a phone, and that emits a warning."""
    formula = " + ".join(f"x_{{{index}}}" for index in range(30))
    text = f"# Wide\n\n${formula}$\n\n$${formula}$$\n\n`{'a' * 99}` [Data](../docs/data.md#credits)"
    warning = new_output("stream", name="stderr", text=WARNING_TEXT)
    return new_notebook(cells=[new_markdown_cell(text), new_code_cell("mean([])", outputs=[warning])])


def write_report(directory, notebooks):
    report = Report(directory, [path.stem for path in notebooks])
    summaries = []
    for path, notebook in notebooks.items():
        report.write_notebook_page(path, notebook)
        summaries.append(summarize_notebook(path, notebook, [BENCHMARK_RECORD]))
    report.write_index(summaries, {"run": directory.name, "benchmarks": [BENCHMARK_RECORD]})
    return summaries


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """The reports of the stored notebooks: `study` has all of them, and `own` has notebook 9 alone."""
    root = tmp_path_factory.mktemp("reports")
    notebooks = {path: nbformat.read(path, 4) for path in sorted(ROOT.glob("notebooks/*.ipynb"))}
    own_notebooks = {path: notebook for path, notebook in notebooks.items() if path.stem == "09_own_curves"}
    for name in ("study", "own"):
        (root / name).mkdir()
    write_report(root / "study", notebooks | {ROOT / "notebooks/wide.ipynb": make_wide_notebook()})
    own_summaries = write_report(root / "own", own_notebooks)
    return SimpleNamespace(root=root, study=root / "study", own=root / "own", own_summary=own_summaries[0])


@pytest.fixture
def phone(tab):
    tab.set_viewport(**PHONE_VIEWPORT)
    yield tab
    # Firefox lays out a page while it loads, and reports a formula that has only partly arrived.
    tab.problems[:] = [problem for problem in tab.problems if "Incorrect number of children" not in problem]


def list_texts(phone, selector):
    return phone.evaluate(f"[...document.querySelectorAll({selector!r})].map(element => element.innerText)")


def click_element(phone, selector):
    phone.evaluate(f"document.querySelector({selector!r}).scrollIntoView({{block: 'nearest'}})")
    box = get_box(phone, selector)
    phone.click(box["left"] + box["width"] / 2, box["top"] + box["height"] / 2)
    phone.wait_for_paint()


def get_box(phone, selector):
    return phone.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")


def test_index_introduces_study_before_findings(phone, reports):
    phone.open((reports.study / "index.html").as_uri())

    headings = list_texts(phone, "main > h2")
    assert headings[:4] == ["Terms", "Findings", "How sure are the findings?", "The explorer"]
    assert "Implicit Fidelity Information" in list_texts(phone, ".introduction")[0]
    assert get_box(phone, ".introduction img")["top"] < PHONE_VIEWPORT["height"]
    assert {"Successive halving:", "Last value:", "imfas_zero:", "Regret:"} <= set(list_texts(phone, "dt"))
    assert not any(title[0].isdigit() for title in list_texts(phone, ".prose > h3"))
    assert list_texts(phone, ".source")[0].endswith("(real).")


def test_index_of_own_curves_shows_advice_table_in_place_of_answer(phone, reports):
    phone.open((reports.own / "index.html").as_uri())

    assert get_box(phone, "main .imfas-advice h3")["top"] < PHONE_VIEWPORT["height"]
    assert any("continue" in row for row in list_texts(phone, "main table tr"))
    assert list_texts(phone, ".introduction") == []
    answer = reports.own_summary.answer
    assert answer not in list_texts(phone, "main")[0]
    assert "continue" in format_findings([reports.own_summary])


@pytest.mark.parametrize("page_name", ["index", "01_meta_dataset"])
def test_click_enlarges_figure_and_second_click_closes_it(phone, reports, page_name):
    phone.open((reports.study / f"{page_name}.html").as_uri())
    natural_width = phone.evaluate("document.querySelector('main img').naturalWidth")
    assert get_box(phone, "main img")["width"] < PHONE_VIEWPORT["width"] < natural_width

    click_element(phone, "main img")
    phone.evaluate("document.querySelector('dialog img').decode()")
    assert get_box(phone, "dialog img")["width"] == natural_width
    phone.evaluate("document.querySelector('dialog').scrollTo(10000, 0)")
    assert get_box(phone, "dialog img")["right"] <= PHONE_VIEWPORT["width"]

    click_element(phone, "dialog button")
    assert get_box(phone, "dialog img")["width"] == 0


def test_page_omits_warnings_and_links_to_docs(phone, reports):
    phone.open((reports.study / "wide.html").as_uri())
    assert phone.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
    assert WARNING_TEXT not in list_texts(phone, "main")[0]
    assert phone.evaluate("document.querySelector('main a').getAttribute('href')") == "docs/data.html#credits"
    phone.open((reports.study / "docs/data.html").as_uri())
    assert list_texts(phone, "#credits") == ["Credits"]


def test_no_page_is_wider_than_phone(browser, reports):
    page = new_page(browser, reports.root.as_uri(), offline=True)
    page.set_viewport_size(PHONE_VIEWPORT)
    list_overflowing = (
        "formulas => formulas.filter(f => f.scrollWidth > f.clientWidth + 4).map(f => f.innerText)"
    )
    for path in [*reports.study.rglob("*.html"), reports.own / "index.html"]:
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"], path.name
        if path.stem[0].isdigit():  # the notebooks' formulas must fit without scrolling
            assert page.locator(".formula").evaluate_all(list_overflowing) == [], path.name
        assert page.locator("main img").evaluate_all("images => images.every(i => i.naturalWidth)"), path.name
    assert page.problems == []
    page.close()


def test_jupyterlab_leaves_no_progress_bar_and_renders_linked_docs(browser, tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    source = (
        "from imfas_core.utils import progress\nprogress.DELAY_SECONDS = 0\n"
        "for _ in progress.track_progress(range(3), 'Fitting'): pass\n'Finished'"
    )
    notebook = new_notebook(cells=[new_markdown_cell("[The data](../docs/data.md)"), new_code_cell(source)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "notebooks/bar.ipynb")
    recipe = subprocess.check_output(["make", "-ns", "lab", "PYTHON=python"], cwd=ROOT, text=True)
    options = shlex.split(recipe.replace("\\\n", " ").partition("jupyterlab")[2])
    assert all(option.startswith("--") for option in options)  # a positional one would set the root directory

    with jupyterlab(tmp_path, options=options, TQDM_DISABLE="") as lab:
        page = run_notebook(browser, lab, "notebooks/bar.ipynb")
        page.locator(".jp-OutputArea").get_by_text("Finished").wait_for()
        saved = page.evaluate("jupyterapp.shell.currentWidget.model.toString()")
        assert "jupyter.widget" not in saved and "it/s" not in saved
        page.get_by_role("link", name="The data").click()
        page.locator(".jp-MarkdownViewer h1", has_text="Data").wait_for()
        page.close()
