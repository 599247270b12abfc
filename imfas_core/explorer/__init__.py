"""Step through a ranker's predictions, fidelity by fidelity: live in Jupyter, or as one HTML file.

`scenes` computes the data, and the scripts in `static/` draw it, both for `widget` and for `page`.
"""

from imfas_core.explorer.explorer import Explorer, explore
from imfas_core.explorer.fallback import display_widget
from imfas_core.explorer.flipbook import flipbook

__all__ = ["Explorer", "display_widget", "explore", "flipbook"]
