"""Tables and paragraphs that fit the width of a terminal, in which a character may take two columns."""

import textwrap

from wcwidth import wcswidth

from imfas_core.own_curves.messages import escape_control_characters
from imfas_core.own_curves.report.search import SearchAdvice
from imfas_core.own_curves.report.table import format_cells, get_headers
from imfas_core.utils.labels import shorten_labels

# In a narrow terminal, columns are dropped in this order until the names have MIN_NAME_WIDTH.
OPTIONAL_COLUMNS = ("rank_interval", "score_interval", "rank", "forecast", "fidelity", "score", "p_best")
LEFT_ALIGNED_COLUMNS = ("run", "advice", "details")
MIN_NAME_WIDTH = 24
DETAILS_HEADER = "hyperparameters"  # this column takes the width that the others leave
COLUMN_SEPARATOR = "  "


def wrap_paragraph(text: str, width: int) -> str:
    """Return `text` in lines of at most `width` columns."""
    lines = textwrap.wrap(text, width)
    if max(map(wcswidth, lines), default=0) > width:
        lines = textwrap.wrap(text, width // 2)
    return "\n".join(lines)


def format_table(search: SearchAdvice, width: int) -> str:
    """Return the advice table in at most `width` columns, with names that stay distinct."""
    headers = get_headers(search)
    columns = {key: [headers[key], *cells] for key, cells in format_cells(search).items()}
    details = [escape_control_characters(text) for text in search.rows["details"]]
    name_width, details_width = max(map(wcswidth, columns["run"])), max(map(wcswidth, details))

    def compute_free_width() -> int:
        other_columns = (cells for key, cells in columns.items() if key != "run")
        return width - sum(max(map(wcswidth, cells)) + len(COLUMN_SEPARATOR) for cells in other_columns)

    if details_width and compute_free_width() < name_width + len(COLUMN_SEPARATOR) + details_width:
        del columns["rank_interval"]
    for key in OPTIONAL_COLUMNS:
        if compute_free_width() < min(name_width, MIN_NAME_WIDTH):
            columns.pop(key, None)
    columns["run"][1:] = _fit_labels(columns["run"][1:], compute_free_width())
    remaining_width = compute_free_width() - name_width - len(COLUMN_SEPARATOR)
    if details_width and remaining_width >= len(DETAILS_HEADER):
        columns["details"] = [DETAILS_HEADER, *_fit_labels(details, remaining_width)]
    padded_columns = [_pad_cells(cells, key in LEFT_ALIGNED_COLUMNS) for key, cells in columns.items()]
    return "\n".join(COLUMN_SEPARATOR.join(row).rstrip() for row in zip(*padded_columns, strict=True))


def _fit_labels(labels: list[str], width: int) -> list[str]:
    """Shorten the labels to `width` columns. One with wide characters gets half as many characters."""
    shortened = shorten_labels(labels, width)
    if all(wcswidth(label) <= width for label in shortened.values()):
        return [shortened[label] for label in labels]
    halved = shorten_labels(labels, width // 2)
    fitted = [shortened[label] if wcswidth(shortened[label]) <= width else halved[label] for label in labels]
    return fitted if len(set(fitted)) == len(shortened) else [halved[label] for label in labels]


def _pad_cells(cells: list[str], is_left_aligned: bool) -> list[str]:
    width = max(map(wcswidth, cells))
    paddings = [" " * (width - wcswidth(cell)) for cell in cells]
    return [
        cell + padding if is_left_aligned else padding + cell
        for cell, padding in zip(cells, paddings, strict=True)
    ]
