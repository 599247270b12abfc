"""Removing what is stale once the kernel has exited: widget state, progress bars, timings and paths."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from nbformat import NotebookNode

from imfas_core.utils.progress import PROGRESS_METADATA_KEY

# On stderr: a redraw of a tqdm bar, or the cursor-up sequence with which nested bars return to the outer one.
PROGRESS_BAR = re.compile(r"\r[^\r\n]*|\x1b\[A")
# Python prints a file and a line number before a warning, and that line of code after it.
WARNING = re.compile(r"^.+\.py:\d+: (?P<message>\w+: .*\n)(?:  \S.*\n)?", re.MULTILINE)
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"
RETAINED_METADATA = {"kernelspec", ("language_info", "name")}


def clean_notebook(notebook: NotebookNode) -> NotebookNode:
    """Return an executed notebook, modified in place, without its stale outputs and metadata."""
    # This import takes a second, which would otherwise delay the first kernel.
    from nbconvert.preprocessors import ClearMetadataPreprocessor, CoalesceStreamsPreprocessor

    for cell in notebook.cells:
        cell.metadata = {key: value for key, value in cell.metadata.items() if value and key != "papermill"}
        if "outputs" in cell:
            cell.outputs = list(_iter_clean_outputs(cell.outputs))
    for preprocessor in (
        CoalesceStreamsPreprocessor(),
        ClearMetadataPreprocessor(clear_cell_metadata=False, preserve_nb_metadata_mask=RETAINED_METADATA),
    ):
        notebook, _ = preprocessor.preprocess(notebook, {})
    return notebook


def _iter_clean_outputs(outputs: list[NotebookNode]) -> Iterator[NotebookNode]:
    for output in outputs:
        output.get("data", {}).pop(WIDGET_MIME_TYPE, None)
        if is_stderr(output):
            output.text = WARNING.sub(r"\g<message>", PROGRESS_BAR.sub("", output.text))
            if output.text.strip():
                yield output
        elif not is_progress_display(output):
            yield output


def is_progress_display(output: Mapping[str, Any]) -> bool:
    """Return whether an output, or the content of a kernel message, is one of this package's bars."""
    return PROGRESS_METADATA_KEY in output.get("metadata", {})


def is_stderr(output: NotebookNode) -> bool:
    """Return whether a cell's output is text on stderr."""
    return output.get("name") == "stderr"
