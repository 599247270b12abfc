"""Record docs/explorer.gif from the explorer's saved page.

python benchmarks/explorer_gif.py
"""

import sys
import tempfile
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

import imfas_core as imfas
from imfas_core.utils.cache import fit_cached

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
from tests.support.browser import chromium, open_file  # noqa: E402

OUTPUT_PATH = ROOT / "docs" / "explorer.gif"
MAX_BYTES = 1_500_000
# Times within the rows' animation, and how long frames are shown, in milliseconds.
TRANSITION_TIMES = (70, 140, 220)
ANIMATION_END_TIME = 350
TRANSITION_DURATION = 70
FIRST_DURATION, STEP_DURATION, LAST_DURATION = 1500, 900, 2500
# The animations are paused, so that the frames do not depend on the machine's speed.
SET_PREFIX = """(slider, prefix) => {
  slider.value = prefix;
  slider.oninput();
  window.animations = slider.getRootNode().getAnimations();
  animations.forEach((animation) => animation.pause());
}"""
SET_TIME = "time => animations.forEach((animation) => (animation.currentTime = time))"


def record_frames(page_path: Path, prefix_count: int) -> tuple[list[Image.Image], list[int]]:
    """Return screenshots of the page at each prefix and in between, and their durations in milliseconds."""
    images, durations = [], []
    rest_durations = {0: FIRST_DURATION, prefix_count - 1: LAST_DURATION}
    with chromium() as browser:
        page = open_file(browser, page_path, height=712)
        for prefix in range(prefix_count):
            page.locator("#prefix").evaluate(SET_PREFIX, prefix)
            duration_by_time = dict.fromkeys(TRANSITION_TIMES if prefix else (), TRANSITION_DURATION)
            duration_by_time[ANIMATION_END_TIME] = rest_durations.get(prefix, STEP_DURATION)
            for time, duration in duration_by_time.items():
                page.evaluate(SET_TIME, time)
                images.append(Image.open(BytesIO(page.screenshot())).convert("RGB"))
                durations.append(duration)
    return images, durations


def encode_gif(images: list[Image.Image], durations: list[int]) -> bytes:
    """Return a looping GIF. With one palette for all frames, each stores only the pixels that changed."""
    width, height = images[0].size
    stacked = Image.fromarray(np.vstack(images)).quantize(255, Image.Quantize.MEDIANCUT)
    frames = [stacked.crop((0, index * height, width, (index + 1) * height)) for index in range(len(images))]
    buffer = BytesIO()
    frames[0].save(
        buffer, "gif", save_all=True, append_images=frames[1:], duration=durations, loop=0, optimize=True
    )
    return buffer.getvalue()


def main() -> None:
    """Write OUTPUT_PATH, unless the animation exceeds MAX_BYTES."""
    train, test = imfas.load_benchmark("lcdb").split(0)
    explorer = imfas.explore(fit_cached("imfas", train, epochs=100, seed=0), test)
    with tempfile.TemporaryDirectory() as directory:
        page_path = Path(directory, "explorer.html")
        explorer.save(page_path)
        images, durations = record_frames(page_path, len(test.fidelities))
    content = encode_gif(images, durations)
    if len(content) > MAX_BYTES:
        sys.exit(f"The animation has {len(content):,} bytes, and the limit is {MAX_BYTES:,}.")
    OUTPUT_PATH.write_bytes(content)
    print(f"{OUTPUT_PATH.name}: {len(images)} frames, {len(content):,} bytes")


if __name__ == "__main__":
    main()
