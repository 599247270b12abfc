"""Progress bars: one at a time, and removed when the work ends, in a terminal and in a notebook."""

import sys
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import uuid4

from tqdm import tqdm

DELAY_SECONDS = 1  # shorter work shows no bar
# The key in the metadata of a notebook output that marks it as a progress bar.
PROGRESS_METADATA_KEY = "imfas_progress"

_is_bar_open = ContextVar("is_bar_open", default=False)


@contextmanager
def open_progress_bar(
    description: str, total: int | None = None, *, unit: str = "it", initial: int = 0
) -> Iterator[tqdm]:
    """Yield a tqdm bar. It is disabled while another one is open, or if `TQDM_DISABLE` is set."""
    options: dict[str, Any] = {}
    if _is_bar_open.get():
        options["disable"] = True
    elif _is_in_kernel():
        options["file"] = _NotebookOutput()
    was_open = _is_bar_open.get()
    _is_bar_open.set(True)
    try:
        with tqdm(
            desc=description,
            total=total,
            unit=unit,
            initial=initial,
            delay=DELAY_SECONDS,
            leave=False,
            **options,
        ) as progress_bar:
            yield progress_bar
    finally:
        _is_bar_open.set(was_open)


def track_progress[Item](
    items: Iterable[Item], description: str, total: int | None = None, *, unit: str = "it"
) -> Iterator[Item]:
    """Yield `items`, and count them on a bar from `open_progress_bar`. `total` defaults to their length."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    with open_progress_bar(description, total, unit=unit) as progress_bar:
        for item in items:
            yield item
            progress_bar.update()


def _is_in_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _NotebookOutput:
    """A text stream that shows its latest line in one notebook output.

    Jupyter cannot delete an output, and renders a cleared line of stderr as an empty strip. An output without
    data takes no space, so a blank line is sent as that.
    """

    encoding = "utf-8"

    def __init__(self) -> None:
        self._display_id = uuid4().hex
        self._is_displayed = False

    def write(self, text: str) -> None:
        from IPython.display import display

        line = text.strip()
        if line or self._is_displayed:
            display(
                {"text/plain": line} if line else {},
                raw=True,
                metadata={PROGRESS_METADATA_KEY: True},
                display_id=self._display_id,
                update=self._is_displayed,
            )
            self._is_displayed = True

    def flush(self) -> None:
        pass
