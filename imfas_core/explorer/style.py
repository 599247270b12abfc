"""The matplotlib style of all figures: the explorer's and the study's."""

from collections.abc import Callable
from functools import wraps
from io import BytesIO

import matplotlib as mpl
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.rcsetup import cycler
from PIL import Image

from imfas_core.explorer.palette import METHOD_COLORS
from imfas_core.files import PathLike, write_atomically

# DejaVu Sans has no Chinese, Japanese or Korean glyphs. These families do, on Linux, macOS and Windows.
CJK_FONT_FAMILIES = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "WenQuanYi Zen Hei",
    "Arial Unicode MS",
    "Hiragino Sans",
    "Microsoft YaHei",
    "Yu Gothic",
    "Malgun Gothic",
)
DOTS_PER_INCH = 100
PNG_COLOR_COUNT = 128  # An indexed PNG has a third of the size of an RGB one.

# The opaque white background suits light and dark themes. Labels are never parsed as TeX.
STYLE = {
    **sns.axes_style("whitegrid"),
    **sns.plotting_context("notebook", font_scale=0.85),
    "axes.prop_cycle": cycler(color=list(METHOD_COLORS.values())),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
}


class RenderedFigure:
    """A figure rendered to PNG. It displays as a cell's result, and has a constant `repr` for nbval.

    Attributes:
        figure: The matplotlib figure.
        png: The content of the PNG file.
    """

    def __init__(self, figure: Figure) -> None:
        self.figure = figure
        rgb_buffer, indexed_buffer = BytesIO(), BytesIO()
        figure.savefig(rgb_buffer, format="png", dpi=DOTS_PER_INCH)
        image = Image.open(rgb_buffer).convert("RGB")
        image.quantize(PNG_COLOR_COUNT, Image.Quantize.MAXCOVERAGE).save(indexed_buffer, "png")
        self.png = indexed_buffer.getvalue()

    def save(self, path: PathLike) -> RenderedFigure:
        """Write the PNG file to `path`, and return this figure."""
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(self.png)
        return self

    def _repr_png_(self) -> bytes:
        return self.png

    def __repr__(self) -> str:
        return "<RenderedFigure>"


def list_font_families() -> list[str]:
    """Return DejaVu Sans, then the installed `CJK_FONT_FAMILIES`: matplotlib warns about absent ones."""
    installed_families = set(get_font_names())
    return ["DejaVu Sans", *(family for family in CJK_FONT_FAMILIES if family in installed_families)]


def render_with_style[**P](plot: Callable[P, Figure]) -> Callable[P, RenderedFigure]:
    """Decorate `plot` to run under `STYLE` and return a `RenderedFigure`.

    `plot` must create its own `Figure`, so that pyplot's global state is unchanged.
    """

    @wraps(plot)
    def render_figure(*args: P.args, **kwargs: P.kwargs) -> RenderedFigure:
        with mpl.rc_context(STYLE | {"font.family": list_font_families()}):
            return RenderedFigure(plot(*args, **kwargs))

    return render_figure
