"""The advice for people and for programs.

Modules:
    report.py      `Report`, which offers every form
    search.py      one dataset's rows, with their labels and curves
    summary.py     the advice in sentences
    table.py       the cells of the table; `terminal.py` fits them to a width
    chart.py       the geometry of the page's figure; `page.html` and `page.css` are the page
    formatting.py  numbers and durations
"""

from imfas_core.own_curves.report.report import NO_HISTORY_BASIS, Report

__all__ = ["NO_HISTORY_BASIS", "Report"]
