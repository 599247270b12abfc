"""`Report`: the advice as terminal text, as a page, as JSON and as a list of runs to stop."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from imfas_core.files import PathLike, write_atomically
from imfas_core.metadataset import MetaDataset
from imfas_core.own_curves.advice import STOP_ADVICE
from imfas_core.own_curves.labels import list_processes
from imfas_core.own_curves.messages import escape_control_characters
from imfas_core.own_curves.report.chart import build_chart
from imfas_core.own_curves.report.search import SearchAdvice, split_advice
from imfas_core.own_curves.report.summary import summarize_search
from imfas_core.own_curves.report.table import format_cells, get_headers
from imfas_core.own_curves.report.terminal import format_table, wrap_paragraph

if TYPE_CHECKING:
    from jinja2 import Template

NO_HISTORY_BASIS = "The forecast is by imfas_zero, from these curves alone."
DEFAULT_WIDTH = 110
MIN_WIDTH = 36
ADDITIVE_COLUMNS = ("saved", "saved_seconds", "risk", "risk_spent", "risk_left", "expected_loss")


@dataclass(frozen=True)
class Report:
    """The result of `advise`, for reading. In a notebook it displays as the page.

    Attributes:
        advice: The table from `advise`.
        curves: The curves that were passed to `advise`.
        basis: What the forecast rests on.
        notes: Choices and warnings, which the page shows first.
    """

    advice: pd.DataFrame
    curves: MetaDataset
    basis: str = NO_HISTORY_BASIS
    notes: Sequence[str] = ()

    @cached_property
    def searches(self) -> list[SearchAdvice]:
        """The advice by dataset."""
        return split_advice(self.advice, self.curves)

    @cached_property
    def processes_to_stop(self) -> pd.DataFrame:
        """The rows of `list_processes` for the runs to stop, joined with their advice, best first."""
        stopped = self.advice[self.advice["advice"].isin(STOP_ADVICE)]
        return stopped.merge(list_processes(self.curves), on=["dataset", "algorithm"])

    def format_text(self, width: int = DEFAULT_WIDTH) -> str:
        """Return a table and a summary per dataset, in at most `width` columns."""
        width = max(width, MIN_WIDTH)
        blocks = []
        for search in self.searches:
            summary = " ".join(summarize_search(search))
            blocks += [
                wrap_paragraph(search.title, width),
                format_table(search, width),
                wrap_paragraph(summary, width),
            ]
        return "\n\n".join([*blocks, wrap_paragraph(self.basis, width)])

    def format_json(self) -> str:
        """Return one JSON object. Numbers that are missing or infinite are null."""
        searches = [
            {
                "dataset": search.dataset,
                **search.rows[list(ADDITIVE_COLUMNS)].sum(min_count=1).to_dict(),
                "runs": search.rows.drop(columns=["dataset", "run", "details"], errors="ignore").to_dict(
                    "records"
                ),
            }
            for search in self.searches
        ]
        document = {
            "metric": self.curves.metric,
            "direction": self.curves.direction,
            "target": self.curves.target,
            "unit": self.curves.fidelity_unit,
            "basis": self.basis,
            "notes": list(self.notes),
            "stop": self.processes_to_stop["name"].tolist(),
            "searches": searches,
        }
        return json.dumps(_to_json_value(document), indent=2, allow_nan=False)

    def save(self, path: PathLike, refresh_seconds: int | None = None) -> None:
        """Write the page as one HTML file. With `refresh_seconds`, a browser reloads it at that interval."""
        page = self._render_html(is_document=True, refresh_seconds=refresh_seconds)
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(page, "utf-8")

    def _render_html(self, **variables: object) -> str:
        sections = [
            {
                "search": search,
                "sentences": summarize_search(search),
                "chart": build_chart(search),
                "headers": get_headers(search),
                "cells": format_cells(search),
                "rows": search.rows.to_dict("records"),
            }
            for search in self.searches
        ]
        stop_names = self.processes_to_stop["name"].tolist()
        return (
            _load_template()
            .render(sections=sections, stop_names=stop_names, notes=self.notes, basis=self.basis, **variables)
            .strip()
        )

    def _repr_html_(self) -> str:
        return self._render_html(is_document=False)

    def __repr__(self) -> str:
        return self.format_text()


@cache
def _load_template() -> Template:
    import jinja2  # only the page needs it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["visible"] = escape_control_characters
    return environment.get_template("page.html")


def _to_json_value(value: Any) -> Any:
    match value:
        case dict():
            return {str(key): _to_json_value(item) for key, item in value.items()}
        case list():
            return [_to_json_value(item) for item in value]
        case float():
            return value if math.isfinite(value) else None
        case str() | int() | None:
            return value
    return str(value)
