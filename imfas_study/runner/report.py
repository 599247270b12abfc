"""The HTML report: an index, a page per notebook, and the docs that they link to. It needs no network."""

import os
import shutil
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup
from nbconvert.filters import strip_ansi
from nbformat import NotebookNode
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from imfas_core.files import STUDY_DIRECTORY
from imfas_study.runner.cleanup import is_stderr
from imfas_study.runner.findings import OPENING_TAG, NotebookSummary, select_findings, summarize_notebook
from imfas_study.runner.manifest import FILE_NAME, Manifest
from imfas_study.runner.markdown import render_markdown
from imfas_study.runner.terms import select_terms

# A link copies a file from these directories of the study to these directories of the report.
LINKED_DIRECTORIES = {"docs": "docs", "outputs/published": "docs/published"}


@dataclass(frozen=True)
class Report:
    """Writes the pages of a report.

    Attributes:
        directory: The run's directory.
        notebook_names: The run's notebooks, each of which has a page.
    """

    directory: Path
    notebook_names: Sequence[str]

    def write_notebook_page(self, source_path: Path, notebook: NotebookNode) -> None:
        """Write the page of the `notebook` that was executed from `source_path`."""
        summary = summarize_notebook(source_path, notebook)
        page_path = self.directory / f"{summary.name}.html"
        self._write_page(page_path, "page.html", title=summary.title, summary=summary, cells=notebook.cells)

    def write_index(self, summaries: Sequence[NotebookSummary], manifest: Manifest) -> None:
        """Write index.html.

        It introduces the study, unless the run has only the user's own notebooks or own curves.
        """
        findings = select_findings(summaries)
        is_study = any(_is_study_notebook(summary) for summary in summaries)
        answers = [summary.title + summary.answer for summary in summaries if not summary.opening_outputs]
        self._write_page(
            self.directory / "index.html",
            "index.html",
            title=f"The IMFAS study: {manifest['run']}" if is_study else f"imfas: {manifest['run']}",
            introduction_png=_render_introduction_figure() if is_study else None,
            terms=select_terms(" ".join(answers)),
            findings=findings,
            other_notebooks=[summary for summary in summaries if summary not in findings],
            summaries=summaries,
            benchmarks=manifest["benchmarks"],
            files=self._list_saved_files(),
            docs_path=STUDY_DIRECTORY / "docs" / "index.md",
        )

    def _list_saved_files(self) -> list[str]:
        """Return the relative paths of the files that the notebooks saved."""
        paths = [path.relative_to(self.directory) for path in self.directory.rglob("*.*") if path.is_file()]
        return sorted(
            path.as_posix()
            for path in paths
            if path.stem not in self.notebook_names and path.parts[0] not in (FILE_NAME, "docs")
        )

    def _write_page(self, page_path: Path, template_name: str, **context: Any) -> None:
        def render(text: str, source_path: Path, attachments: Any = None) -> Markup:
            resolve_link = partial(self._resolve_link, source_path=source_path, page_path=page_path)
            return Markup(render_markdown(text, resolve_link, attachments))

        page_names = ("index", *self.notebook_names)
        page_urls = {
            name: _get_relative_url(self.directory / f"{name}.html", page_path) for name in page_names
        }
        template = _get_environment().get_template(template_name)
        html = template.render(
            render_markdown=render, page_urls=page_urls, page_name=page_path.stem, **context
        )
        page_path.write_text(html, "utf-8")

    def _resolve_link(self, url: str, source_path: Path, page_path: Path) -> str | None:
        """Return the URL on the page `page_path` for a relative `url` in `source_path`, or None."""
        quoted_path, separator, anchor = url.partition("#")
        linked_path = (source_path.parent / unquote(quoted_path)).resolve()
        if linked_path.suffix == ".ipynb":
            has_page = linked_path.stem in self.notebook_names
            target_path = self.directory / f"{linked_path.stem}.html" if has_page else None
        else:
            target_path = self._copy_linked_file(
                linked_path, study_directory=source_path.resolve().parents[1]
            )
        return f"{_get_relative_url(target_path, page_path)}{separator}{anchor}" if target_path else None

    def _copy_linked_file(self, path: Path, study_directory: Path) -> Path | None:
        """Copy a file of LINKED_DIRECTORIES into the report, Markdown as a page, and return its new path."""
        name = next(
            (name for name in LINKED_DIRECTORIES if path.is_relative_to(study_directory / name)), None
        )
        if name is None:
            return None
        relative_path = path.relative_to(study_directory / name)
        if not path.exists():  # notebooks that were copied without the docs use the package's
            path = STUDY_DIRECTORY / name / relative_path
        if not path.is_file():
            return None
        is_markdown = path.suffix == ".md"
        target_path = self.directory / LINKED_DIRECTORIES[name] / relative_path
        if is_markdown:
            target_path = target_path.with_suffix(".html")
        if not target_path.exists():
            target_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target_path)  # for Markdown too, so that a cycle of links ends here
            if is_markdown:
                text = path.read_text("utf-8")
                self._write_page(target_path, "doc.html", title=path.stem, text=text, source_path=path)
        return target_path


def _is_study_notebook(summary: NotebookSummary) -> bool:
    """Return whether the package ships this notebook, and it does not open with advice on a user's runs."""
    return (STUDY_DIRECTORY / "notebooks" / summary.path.name).exists() and not summary.opening_outputs


def _render_introduction_figure() -> bytes:
    # These imports take seconds, and a report without the introduction does not need them.
    from imfas_core.sources import load_benchmark
    from imfas_study.runner.introduction import plot_example_curves

    return plot_example_curves(load_benchmark("lcdb")).png


def _get_relative_url(target_path: Path, page_path: Path) -> str:
    return quote(Path(os.path.relpath(target_path, page_path.parent)).as_posix())


@cache
def _get_environment() -> Environment:
    formatter = HtmlFormatter(style="friendly", nobackground=True)
    environment = Environment(loader=FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True)
    environment.filters["highlight"] = lambda source: Markup(highlight(source, PythonLexer(), formatter))
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    environment.filters["strip_ansi"] = strip_ansi
    environment.tests["stderr"] = is_stderr
    environment.globals["code_css"] = Markup(formatter.get_style_defs(".highlight"))
    environment.globals["OPENING_TAG"] = OPENING_TAG
    return environment
