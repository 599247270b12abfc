"""Measure the explorer's response times in JupyterLab, optionally beside another checkout's.

    python benchmarks/explorer.py [--method imfas_plus] [--baseline PATH]

A time runs, on the browser's clock, from a key press to the end of the frame that shows its result. With a
baseline, the key presses alternate between the two, so that both meet the same load. The curves are synthetic
and the model is barely trained, which does not change the work done.
"""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
from tests.support.browser import chromium, jupyterlab, run_notebook  # noqa: E402

FIT_OPTIONS = {"imfas": {"epochs": 1}, "imfas_plus": {"steps": 12}, "imfas_zero": {}}
FIDELITY_COUNT = 10
DATASET_CHANGE_COUNT = 16
ANIMATION_MS = 450

CELL_TEMPLATE = """
import runpy, sys
sys.path.insert(0, {checkout!r})
import imfas_core as imfas

make_curves = runpy.run_path({synthetic_module!r})["make_synthetic_curves"]
train, test = make_curves(120, {algorithm_count}, {fidelity_count}).split()
imfas.explore(imfas.make_ranker({method!r}, **{options!r}).fit(train), test, test.datasets[0])
"""

# A task that is queued from an animation frame runs once that frame is painted.
START_TIMER = """view => {
  let startTime;
  addEventListener("keydown", (event) => (startTime = event.timeStamp), { capture: true, once: true });
  const initialState = JSON.stringify(view.dataset);
  const timePaint = (isReady) => new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error("No repaint within 60 s.")), 60000);
    const observer = new MutationObserver(() => {
      if (JSON.stringify(view.dataset) === initialState || !isReady()) return;
      observer.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - startTime)));
    });
    observer.observe(view, { attributes: true });
  });
  window.paintTimes = Promise.all([timePaint(() => true), timePaint(() => view.dataset.preview !== "true")]);
}"""


def time_key_press(page: Any, control_selector: str, key: str) -> list[float]:
    """Return the milliseconds from `key` to the first repaint, and to the repaint with all prefixes."""
    view = page.locator("main[data-prefix]:visible")
    page.locator(control_selector).first.focus()
    page.wait_for_timeout(ANIMATION_MS)
    view.evaluate(START_TIMER)
    page.keyboard.press(key)
    return page.evaluate("paintTimes")


def measure_responses(pages: dict[str, Any]) -> pd.DataFrame:
    """Return a row per key press and page, with the columns `checkout`, `action` and `ms`."""
    rows = []
    for key in ["ArrowRight"] * 8 + ["ArrowLeft"] * 5:
        for checkout, page in pages.items():
            rows.append((checkout, "slider", time_key_press(page, ".imfas-prefix .noUi-handle", key)[0]))
    for _ in range(DATASET_CHANGE_COUNT):
        for checkout, page in pages.items():
            first_ms, complete_ms = time_key_press(page, ".widget-dropdown select", "ArrowDown")
            rows.append((checkout, "dataset, current prefix", first_ms))
            rows.append((checkout, "dataset, all prefixes", complete_ms))
    return pd.DataFrame(rows, columns=["checkout", "action", "ms"])


def write_notebook(path: Path, checkout: Path, method: str, algorithm_count: int) -> None:
    """Write a notebook that shows the explorer of the code in `checkout`."""
    source = CELL_TEMPLATE.format(
        checkout=str(checkout.resolve()),
        synthetic_module=str(ROOT / "tests/support/synthetic.py"),
        algorithm_count=algorithm_count,
        fidelity_count=FIDELITY_COUNT,
        method=method,
        options=FIT_OPTIONS[method],
    )
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, path)


def main() -> None:
    """Print the median and the 90th percentile of each response time."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--algorithms", type=int, default=50)
    parser.add_argument("--method", default="imfas", choices=FIT_OPTIONS)
    parser.add_argument("--baseline", type=Path, help="another checkout of this repository")
    arguments = parser.parse_args()
    checkouts = {"current": ROOT} | ({"baseline": arguments.baseline} if arguments.baseline else {})

    with tempfile.TemporaryDirectory() as directory, chromium() as browser, jupyterlab(directory) as server:
        pages = {}
        for name, checkout in checkouts.items():
            write_notebook(Path(directory, f"{name}.ipynb"), checkout, arguments.method, arguments.algorithms)
            pages[name] = run_notebook(browser, server, f"{name}.ipynb", height=1000)
        times = measure_responses(pages).groupby(["action", "checkout"], sort=False)["ms"]
        print(f"{arguments.method}, {arguments.algorithms} algorithms, {FIDELITY_COUNT} fidelities")
        print(f"{platform.machine()}, {os.cpu_count()} cores, Chromium {browser.version}")
    table = pd.concat(
        {"median ms": times.median().unstack(), "90% ms": times.quantile(0.9).unstack()}, axis=1
    )
    if arguments.baseline:
        table["ratio", ""] = table["median ms", "current"] / table["median ms", "baseline"]
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
