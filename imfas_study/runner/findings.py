"""What the notebooks asked and answered, for the report's index and the terminal."""

import re
import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from imfas_study.answer import extract_answers
from imfas_study.runner.cleanup import is_stderr
from imfas_study.runner.terms import select_terms

# The study's main results. The other notebooks prepare or apply them.
MAIN_NOTEBOOKS = ("05_paper", "07_imfas_plus", "08_race", "10_imfas_zero", "11_pruner", "12_tuner")
OPENING_TAG = "opening"
EXPLORER_MARKER = 'class="imfas-explorer'
TITLE_AND_FIRST_PARAGRAPH = re.compile(r"^# (.+)\s*((?:.+\n?)*)", re.MULTILINE)
CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
MAX_TERMINAL_WIDTH = 100


@dataclass(frozen=True, eq=False)
class NotebookSummary:
    """What the index shows of an executed notebook.

    Attributes:
        path: The source notebook, from which its relative links start.
        title: Its first heading, in Markdown.
        first_paragraph: The paragraph after that heading, in Markdown.
        answer: The text of its `Answer`, in Markdown, or "".
        opening_outputs: The outputs of its cells that are tagged `opening`.
        explorer_html: Its first explorer, or "".
        warnings: The distinct lines that it wrote to stderr.
        benchmarks: The records of the benchmarks that it loaded.
    """

    path: Path
    title: str
    first_paragraph: str
    answer: str
    opening_outputs: list[NotebookNode]
    explorer_html: str
    warnings: list[str]
    benchmarks: Sequence[dict[str, Any]]

    @property
    def name(self) -> str:
        """The notebook's file name without its suffix."""
        return self.path.stem


def summarize_notebook(
    path: Path, notebook: NotebookNode, benchmarks: Sequence[dict[str, Any]] = ()
) -> NotebookSummary:
    """Return the summary of the `notebook` that was executed from `path` and loaded `benchmarks`."""
    prose = "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    heading = TITLE_AND_FIRST_PARAGRAPH.search(prose)
    title, first_paragraph = heading.groups() if heading else (path.stem, "")
    outputs = _list_outputs(notebook.cells)
    opening_cells = [cell for cell in notebook.cells if OPENING_TAG in cell.metadata.get("tags", [])]
    html_outputs = (output.get("data", {}).get("text/html", "") for output in outputs)
    stderr_lines = (line for output in outputs if is_stderr(output) for line in output.text.splitlines())
    return NotebookSummary(
        path=path,
        title=title,
        first_paragraph=first_paragraph,
        answer=" ".join(answer["text"] for answer in extract_answers(outputs)),
        opening_outputs=[output for output in _list_outputs(opening_cells) if not is_stderr(output)],
        explorer_html=next((html for html in html_outputs if EXPLORER_MARKER in html), ""),
        warnings=list(dict.fromkeys(line for line in stderr_lines if line.strip())),
        benchmarks=benchmarks,
    )


def _list_outputs(cells: Sequence[NotebookNode]) -> list[NotebookNode]:
    return [output for cell in cells for output in cell.get("outputs", [])]


def select_findings(summaries: Sequence[NotebookSummary]) -> list[NotebookSummary]:
    """Return the notebooks whose results come first: the main ones, or all if the run has none of those."""
    with_results = [summary for summary in summaries if summary.answer or summary.opening_outputs]
    return [summary for summary in with_results if summary.name in MAIN_NOTEBOOKS] or with_results


def format_findings(summaries: Sequence[NotebookSummary]) -> str:
    """Return the findings and the terms that they use, as text for the terminal."""
    lines = []
    answers = []
    for summary in select_findings(summaries):
        lines += ["", _strip_markdown(summary.title)]
        if summary.opening_outputs:
            lines += [_get_plain_text(output).rstrip() for output in summary.opening_outputs]
        else:
            answers.append(_strip_markdown(summary.answer))
            lines.append(_wrap_paragraph(answers[-1]))
    if terms := select_terms(" ".join(answers)):
        lines += ["", "Terms"]
        lines += [_wrap_paragraph(f"{term.name}: {term.definition}", hanging_indent=2) for term in terms]
    if explorer := next((summary for summary in summaries if summary.explorer_html), None):
        lines += ["", f"The report shows the explorer of {explorer.name}: drag its slider in a browser."]
    return _join_printable_lines(lines)


def format_warnings(summaries: Sequence[NotebookSummary]) -> str:
    """Return a line for each distinct warning of each notebook."""
    return _join_printable_lines(
        [f"{summary.name}: {line}" for summary in summaries for line in summary.warnings]
    )


def _get_plain_text(output: NotebookNode) -> str:
    return output.get("data", {}).get("text/plain") or output.get("text", "")


def _wrap_paragraph(text: str, hanging_indent: int = 0) -> str:
    width = min(shutil.get_terminal_size().columns, MAX_TERMINAL_WIDTH)
    return textwrap.fill(text, width, initial_indent="  ", subsequent_indent=" " * (2 + hanging_indent))


def _join_printable_lines(lines: list[str]) -> str:
    """Join the lines, without the control characters that a terminal would interpret."""
    return CONTROL_CHARACTER.sub(" ", "".join(f"{line}\n" for line in lines))


def _strip_markdown(markdown: str) -> str:
    """Return the text without link targets, code marks, escapes and emphasis."""
    text = re.sub(r"(?<!\\)\[([^]]*)\]\([^)]*\)", r"\1", markdown)
    return re.sub(r"`([^`]*)`|\\(\W|_)|\*+", lambda match: match[1] or match[2] or "", text)
