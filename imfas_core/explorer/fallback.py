"""What stands in for an interactive output where scripts are stripped, or where there is no kernel."""

import base64
from typing import TYPE_CHECKING

from IPython.display import display

if TYPE_CHECKING:
    from ipywidgets import DOMWidget

    from imfas_core.explorer.style import RenderedFigure

TRUST_OR_RUN_NOTE = (
    "This is a still picture. For the slider, trust this notebook (in JupyterLab, the command Trust "
    "Notebook) or run it."
)
RUN_NOTE = "This is a still picture. For its controls, run this notebook."
OUTPUT_SELECTOR = ".jp-OutputArea-child"


def to_data_url(figure: RenderedFigure) -> str:
    """Return the figure's PNG as a `data:` URL."""
    return f"data:image/png;base64,{base64.b64encode(figure.png).decode()}"


def format_still_image(figure: RenderedFigure, note: str) -> str:
    """Return HTML with `note` above `figure`. It passes the sanitizer of an untrusted notebook."""
    return (
        f'<p><i>{note}</i></p><img alt="A still picture" style="max-width: 100%" src="{to_data_url(figure)}">'
    )


def display_widget(
    widget: DOMWidget, html: str = "", text: str = "", *, picture: RenderedFigure | None = None
) -> None:
    """Display `widget`, with a fallback for wherever there is no kernel: a report, or a reopened notebook.

    Args:
        widget: Any ipywidgets widget.
        html: The fallback.
        text: The fallback for front ends that show no HTML.
        picture: A figure to add to the fallback, with a note to run the notebook.
    """
    if picture is not None:
        html += format_still_image(picture, RUN_NOTE)
    widget_class = f"imfas-{widget.model_id}"
    fallback_class = f"{widget_class}-fallback"
    widget.add_class(widget_class)
    # Jupyter prefers a widget to HTML in the same output, even without its model, so there are two outputs.
    # A rendered widget hides the fallback. Otherwise the fallback hides Jupyter's "model not found".
    unused_fallback = f"body:has(.{widget_class}) .{fallback_class}"
    failed_widget = f"{OUTPUT_SELECTOR}:has(.{fallback_class}) + {OUTPUT_SELECTOR}:not(:has(.{widget_class}))"
    style = f"<style>{unused_fallback}, {failed_widget} {{ display: none }}</style>"
    display({"text/html": f'<div class="{fallback_class}">{style}{html}</div>', "text/plain": text}, raw=True)
    display(widget._repr_mimebundle_() | {"text/plain": ""}, raw=True)
