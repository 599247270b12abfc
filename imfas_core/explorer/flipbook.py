"""A slider over rendered figures."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from imfas_core.explorer.assets import read_asset
from imfas_core.explorer.fallback import TRUST_OR_RUN_NOTE, format_still_image, to_data_url
from imfas_core.utils.errors import InputError

if TYPE_CHECKING:
    from imfas_core.explorer.style import RenderedFigure


class Flipbook:
    """Plain HTML, which is the same in a live notebook, under papermill and in a report."""

    def __init__(self, html: str) -> None:
        self.html = html

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return "<Flipbook>"


def flipbook(pictures: Mapping[str, RenderedFigure], label: str) -> Flipbook:
    """Return a slider over figures. It opens on the last, which also shows where scripts are stripped.

    Args:
        pictures: The figures by caption, in the slider's order.
        label: The name of the slider.
    """
    if not pictures:
        raise InputError("`pictures` must have at least one figure, got none.")
    *earlier_figures, last_figure = pictures.values()
    options = {
        "label": label,
        "captions": [str(caption) for caption in pictures],
        "earlierImages": [to_data_url(figure) for figure in earlier_figures],
    }
    escaped_options = json.dumps(options).replace("<", "\\u003c")  # A caption cannot close the script.
    return Flipbook(
        '<div class="imfas-flipbook mathjax_ignore tex2jax_ignore">'
        f"{format_still_image(last_figure, TRUST_OR_RUN_NOTE)}"
        f"<script>(() => {{\n{read_asset('flipbook.js')}\n"
        f"startFlipbook(document.currentScript.parentElement, {escaped_options});\n"
        "})();</script></div>"
    )
