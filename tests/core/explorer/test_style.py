"""Figures use the fonts of the system for glyphs that DejaVu Sans lacks."""

from dataclasses import replace

import pytest
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from imfas_core.explorer.style import render_with_style

# matplotlib bundles STIXGeneral, which has this hiragana glyph. DejaVu Sans does not have it.
HIRAGANA_NO = "の"


@render_with_style
def plot_text(text):
    figure = Figure(figsize=(2, 1))
    figure.text(0.1, 0.5, text)
    return figure


def get_fonts(family):
    return [font for font in fontManager.ttflist if font.name == family]


@pytest.mark.filterwarnings("error")
def test_installed_cjk_font_supplies_missing_glyphs(monkeypatch):
    cjk_fonts = [replace(font, name="Yu Gothic") for font in get_fonts("STIXGeneral")]
    monkeypatch.setattr(fontManager, "ttflist", get_fonts("DejaVu Sans") + cjk_fonts)

    assert plot_text(HIRAGANA_NO).png != plot_text(" ").png


def test_without_cjk_font_only_missing_glyphs_are_reported(monkeypatch, caplog):
    monkeypatch.setattr(fontManager, "ttflist", get_fonts("DejaVu Sans"))

    with pytest.warns(UserWarning, match="missing from font"):
        plot_text(HIRAGANA_NO)

    assert caplog.records == []
