"""Table 1 in each of its versions: a long table of cells, and its layout in Markdown or LaTeX."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from imfas_core.files import PathLike, write_atomically
from imfas_study.answer import escape_markdown
from imfas_study.export import save_tables
from imfas_study.fractions import FRACTIONS
from imfas_study.paper import published, published_run
from imfas_study.paper.comparisons import select_method
from imfas_study.paper.protocol import Results, Task, find_placeholder_datasets
from imfas_study.paper.published import HALVING
from imfas_study.paper.variants import RELEASED

# The versions.
PUBLISHED = "as published"
POOLED = "released loss, pooled score"
RESCORED = "released loss, true Spearman"
TRUE = "true Spearman"
NO_PLACEHOLDERS = "true Spearman without placeholder tasks"
OTHERS = "true Spearman on other metrics and benchmarks"
PLUS = "imfas_plus, true Spearman"

LABEL_COLUMNS = ["benchmark", "metric", "data"]
CELL_COLUMNS = ["version", *LABEL_COLUMNS, "column", "seeds", "mean", "sd", "published"]


def compute_cells(results: Results) -> pd.DataFrame:
    """Return a row per version, benchmark and column of Table 1.

    Beside CELL_COLUMNS, `gap` is the mean minus the printed one, and `first_win` marks the first column whose
    mean is above halving's.
    """
    protocol = results.protocol
    tasks = protocol.table_tasks
    placeholder_tasks = [task for task, curves in tasks.items() if find_placeholder_datasets(curves)]
    plus_tasks = list(tasks) if "imfas_plus" in protocol.methods else []
    rows_by_version = {
        POOLED: [_compute_row(results, task, RELEASED, "pooled") for task in tasks],
        RESCORED: [_compute_row(results, task, RELEASED) for task in tasks],
        TRUE: [_compute_row(results, task, "imfas") for task in tasks],
        NO_PLACEHOLDERS: [
            _compute_row(results, task, "imfas", drop_placeholders=True) for task in placeholder_tasks
        ],
        OTHERS: [_compute_row(results, task, "imfas") for task in protocol.further_tasks],
        PLUS: [_compute_row(results, task, "imfas_plus") for task in plus_tasks],
    }
    printed = published.build_printed_table()
    metrics = printed["benchmark"].map(published.find_paper_metric)
    tables = [printed.assign(version=PUBLISHED, metric=metrics, data="the paper", seeds=published.SEED_COUNT)]
    tables += [row.assign(version=version) for version, rows in rows_by_version.items() for row in rows]

    cells = pd.concat(tables, ignore_index=True).reindex(columns=CELL_COLUMNS)
    cells["gap"] = cells["mean"] - cells["published"]
    cells["first_win"] = False
    for _, row in cells.groupby(["version", *Task._fields]):
        halving_mean = row.loc[row["column"] == HALVING, "mean"].item()
        cells.loc[row.index[row["mean"] > halving_mean][:1], "first_win"] = True
    return cells


def _compute_row(
    results: Results, task: Task, method: str, measure: str = "spearman", drop_placeholders: bool = False
) -> pd.DataFrame:
    """Return one row's cells. As in the released code, halving is its whole bracket, in true Spearman."""
    curves, scores = results.protocol.tasks[task], results.select_fraction_scores(task)
    if drop_placeholders:
        scores = scores[~scores["dataset"].isin(find_placeholder_datasets(curves))]
    by_seed = select_method(scores, method, FRACTIONS).groupby(["seed", "share"])[measure].mean()
    by_seed = by_seed.unstack().reindex(columns=list(FRACTIONS))
    bracket = select_method(scores, "successive_halving", FRACTIONS[-1:])
    by_seed[HALVING] = bracket.groupby("seed")["spearman"].mean()

    cells = pd.DataFrame({"mean": by_seed.mean(), "sd": by_seed.std(), "seeds": by_seed.count()})
    printed = published.build_printed_table()
    cells["published"] = printed[printed["benchmark"] == task.paper_row].set_index("column")["mean"]
    data_type = re.split("[,;]", curves.source)[0]
    return cells.reset_index(names="column").assign(**task._asdict(), data=data_type)


@dataclass(frozen=True, repr=False)
class Layout:
    """One version, laid out as in the paper, with the first win over halving in bold.

    In a notebook, a version without cells shows those of the published run, under a label.

    Attributes:
        cells: The result of `compute_cells`.
        version: The version to show.
        show_differences: Show each mean's difference from the printed one, in place of its deviation.
    """

    cells: pd.DataFrame
    version: str
    show_differences: bool = False

    def to_markdown(self) -> str:
        """Return the table in Markdown."""
        grid = self._build_grid("**{}**", "±")
        grid[LABEL_COLUMNS] = grid[LABEL_COLUMNS].map(escape_markdown)
        return grid.to_markdown(index=False, disable_numparse=True)

    def to_latex(self) -> str:
        """Return the table in LaTeX."""
        grid = self._build_grid(r"\textbf{{{}}}", r"$\pm$")
        style = grid.style.hide(axis="index").format(escape="latex", subset=LABEL_COLUMNS)
        caption = "Table 1: " + self.version.replace("_", r"\_")
        return style.format_index(escape="latex", axis="columns").to_latex(hrules=True, caption=caption)

    def _select_cells(self) -> pd.DataFrame:
        cells = self.cells[self.cells["version"] == self.version]
        return cells.dropna(subset="published") if self.show_differences else cells

    def _build_grid(self, bold_template: str, plus_minus: str) -> pd.DataFrame:
        rows: dict[tuple[str, ...], dict[str, str]] = {}
        for cell in self._select_cells().to_dict("records"):
            labels = {name: cell[name] for name in LABEL_COLUMNS}
            row = rows.setdefault(tuple(labels.values()), labels)
            text = self._format_cell(cell, plus_minus)
            row[cell["column"]] = bold_template.format(text) if cell["first_win"] else text
        return pd.DataFrame(list(rows.values()))

    def _format_cell(self, cell: dict[str, Any], plus_minus: str) -> str:
        if pd.isna(cell["mean"]):
            return ""
        if self.show_differences:
            return f"{cell['mean']:.3f} ({cell['gap']:+.3f})"
        if pd.isna(cell["sd"]):
            return f"{cell['mean']:.3f}"
        return f"{cell['mean']:.3f} {plus_minus} {cell['sd']:.3f}"

    def _repr_markdown_(self) -> str:
        if len(self._select_cells()):
            return self.to_markdown()
        table = replace(self, cells=published_run.load_table("table1")).to_markdown()
        label = published_run.PRETRAINED_LABEL if self.version == PLUS else published_run.LABEL
        return published_run.format_with_label(table, label)

    def __repr__(self) -> str:
        return f"<Table 1: {self.version}>"


def select_comparable_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the cells that have a printed counterpart, other than halving's."""
    return cells[cells["gap"].notna() & (cells["column"] != HALVING)]


def compute_distance_to_paper(cells: pd.DataFrame) -> pd.DataFrame:
    """Return, for each version, statistics of the differences between its cells and the printed ones."""
    comparable = select_comparable_cells(cells)
    differences, versions = comparable["gap"], comparable["version"]
    return pd.DataFrame(
        {
            "cells": differences.groupby(versions, sort=False).size(),
            "mean gap": differences.groupby(versions, sort=False).mean(),
            "mean absolute gap": differences.abs().groupby(versions, sort=False).mean(),
            "cells above the paper's": (differences > 0).groupby(versions, sort=False).sum(),
        }
    )


def save_table_1(output_directory: PathLike, cells: pd.DataFrame) -> None:
    """Write table1.csv with every cell, and table1.md and table1.tex with a table per version."""
    save_tables(output_directory, table1=cells)
    layouts = [Layout(cells, version) for version in cells["version"].unique()]
    markdown_sections = [f"## Table 1: {layout.version}\n\n{layout.to_markdown()}\n" for layout in layouts]
    for version in cells.loc[cells["gap"].notna(), "version"].unique():
        table = Layout(cells, version, show_differences=True).to_markdown()
        markdown_sections.append(f"## Difference from the paper: {version}\n\n{table}\n")
    latex_sections = [layout.to_latex() for layout in layouts]
    for name, sections in (("table1.md", markdown_sections), ("table1.tex", latex_sections)):
        with write_atomically(Path(output_directory, name)) as temporary_path:
            temporary_path.write_text("\n".join(sections), encoding="utf-8")
