"""`explore`, and the object that it returns."""

import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING

from imfas_core.evaluation import get_paper_prefixes
from imfas_core.explorer.fallback import TRUST_OR_RUN_NOTE, display_widget, format_still_image
from imfas_core.explorer.page import encode_payload, format_document, format_fragment
from imfas_core.explorer.scenes import SceneBuilder
from imfas_core.explorer.widget import Controls
from imfas_core.files import PathLike, write_atomically
from imfas_core.forecasting.run_status import RunState
from imfas_core.metadataset import MetaDataset
from imfas_core.ranker import Ranker
from imfas_core.utils.errors import InputError, make_unknown_name_error

if TYPE_CHECKING:
    from imfas_core.explorer.style import RenderedFigure

# Limits on datasets × runs × fidelities × models: in a saved page, and in a notebook's own output.
MAX_PAGE_SCORE_COUNT = 300_000
MAX_INLINE_SCORE_COUNT = 3_000
EARLY_FRACTION = "20%"  # A key of `get_paper_prefixes`.


class Explorer:
    """Displays as a cell's result: live with a kernel, as plain HTML without one, or else as a picture."""

    def __init__(self, builders: list[SceneBuilder], dataset: str | None, prefix: int | None) -> None:
        self._builders = builders
        builder = builders[0]
        if dataset is None:
            dataset = builder.quick_picks.get("gain", builder.curves.datasets[0])
        self._initial_dataset = dataset
        if prefix is None:
            self._initial_prefix, self._figure_prefix = _choose_default_prefixes(builder, dataset)
        else:
            self._initial_prefix = self._figure_prefix = _validate_prefix(prefix, builder.max_prefix)
        # The scenes are computed here, because a cell passes even if its result fails to display.
        self.controls = Controls(builders, dataset, self._initial_prefix)
        self._inline_payload = encode_payload(builders, dataset, self._initial_prefix, MAX_INLINE_SCORE_COUNT)

    def to_html(self) -> str:
        """Return the explorer as an HTML element that needs no kernel and no network."""
        payload = encode_payload(
            self._builders, self._initial_dataset, self._initial_prefix, MAX_PAGE_SCORE_COUNT
        )
        return format_fragment(payload)

    def save(self, path: PathLike) -> None:
        """Write one HTML file that needs no kernel and no network."""
        document = format_document(self.to_html())
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(document, "utf-8")

    def picture(self, prefix: int | None = None) -> RenderedFigure:
        """Return a static figure of the chosen model and dataset.

        Args:
            prefix: The number of fidelities read. By default, that of `explore` if it was given one, all
                for a search with open runs, and otherwise 20% of the fidelities.
        """
        # matplotlib and seaborn take a second to import, which `save` does not need.
        from imfas_core.explorer.figure import plot_scene

        if prefix is None:
            prefix = self._figure_prefix
        else:
            prefix = _validate_prefix(prefix, len(self.controls.builder.aligned.fidelities))
        return plot_scene(self.controls.shown_model, prefix, self.controls.top_slider.value)

    def _ipython_display_(self) -> None:
        with warnings.catch_warnings():
            # The live view has the browser's fonts, so a glyph that only this picture lacks is no news.
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            still_image = format_still_image(self.picture(), TRUST_OR_RUN_NOTE)
        display_widget(self.controls.box, format_fragment(self._inline_payload, still_image), repr(self))

    def __repr__(self) -> str:
        return "<Explorer>"


def _choose_default_prefixes(builder: SceneBuilder, dataset: str) -> tuple[int, int]:
    """Return the slider's initial value, and the prefix of the static figure.

    A search with open runs opens at its present state. Anything else is replayed from near its start, where
    there is still something to predict.
    """
    scene = builder.get_scene(dataset)
    is_benchmark = builder.curves.runs is None and "trueRanks" in scene
    has_open_runs = any(state in (RunState.OPEN, RunState.STALLED) for state in scene["latest"]["state"])
    if has_open_runs and not is_benchmark:
        return builder.max_prefix, builder.max_prefix
    early_prefix = min(get_paper_prefixes(builder.aligned)[EARLY_FRACTION], builder.max_prefix)
    # Forecasts of the final score exist only from the first fidelity on.
    return (early_prefix if "forecast" in scene["columns"] else 0), early_prefix


def _validate_prefix(prefix: int, max_prefix: int) -> int:
    if isinstance(prefix, bool) or not isinstance(prefix, Integral) or not 0 <= prefix <= max_prefix:
        raise InputError(f"`prefix` must be an integer from 0 to {max_prefix}, got {prefix!r}.")
    return int(prefix)


def explore(
    rankers: Ranker | Mapping[str, Ranker],
    curves: MetaDataset,
    dataset: str | None = None,
    *,
    prefix: int | None = None,
) -> Explorer:
    """Show how rankers' predictions change as they read `curves`, a fidelity at a time. Nothing is trained.

    Args:
        rankers: One ranker that is ready to rank, or several by name.
        curves: The datasets to rank.
        dataset: The dataset to open on. By default, where the first ranker gains most over halving.
        prefix: The number of fidelities read at first. By default, all for a search with open runs.
            Otherwise 20% of the fidelities for a forecaster, and 0 for any other ranker.

    Returns:
        An `Explorer`, which displays as a cell's result.
    """
    rankers_by_name = rankers if isinstance(rankers, Mapping) else {getattr(rankers, "name", ""): rankers}
    if not rankers_by_name:
        raise InputError("`rankers` must have at least one ranker, got none.")
    for ranker in rankers_by_name.values():
        if not isinstance(ranker, Ranker):
            raise InputError(f"`rankers` must be rankers from make_ranker, got {ranker!r}.")
    if not isinstance(curves, MetaDataset):
        raise InputError(f"`curves` must be a MetaDataset from read_curves, got a {type(curves).__name__}.")
    if dataset is not None and str(dataset) not in curves.datasets:
        raise make_unknown_name_error("dataset", dataset, curves.datasets)
    builders = [SceneBuilder(str(name), ranker, curves) for name, ranker in rankers_by_name.items()]
    return Explorer(builders, None if dataset is None else str(dataset), prefix)
