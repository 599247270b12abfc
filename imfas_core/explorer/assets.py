"""The scripts and style sheets in `static/`, and the constants that both kinds of controls share."""

import json
from importlib.resources import files

QUICK_PICK_LABELS = {"best": "Best case", "worst": "Worst case", "gain": "Best against halving"}
PLAY_DURATION_MS = 8000
MIN_PLAY_INTERVAL_MS = 80
MAX_PLAY_INTERVAL_MS = 900

STYLE_SHEETS = {"VIEW_CSS": "view.css", "HOST_CSS": "host.css"}
# The scripts are concatenated in this order, and share one scope.
VIEW_SCRIPTS = (
    "dom.js",
    "format.js",
    "layout.js",
    "scene.js",
    "curves_panel.js",
    "latent_panel.js",
    "ranking_panel.js",
    "quality_panel.js",
    "text.js",
    "view.js",
)


def read_asset(file_name: str) -> str:
    """Return the text of a file in `static/`."""
    return (files("imfas_core.explorer") / "static" / file_name).read_text("utf-8")


def build_script(entry_point: str) -> str:
    """Return the view's JavaScript, followed by the file `entry_point`, which connects it to controls."""
    constants = [f"const {name} = {json.dumps(read_asset(file))};" for name, file in STYLE_SHEETS.items()]
    return "\n".join([*constants, *map(read_asset, (*VIEW_SCRIPTS, entry_point))])


def compute_play_interval(max_prefix: int) -> int:
    """Return the milliseconds per step with which Play takes about `PLAY_DURATION_MS`."""
    interval = PLAY_DURATION_MS // max(max_prefix, 1)
    return min(max(interval, MIN_PLAY_INTERVAL_MS), MAX_PLAY_INTERVAL_MS)
