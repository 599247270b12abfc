// A slider over images. The last image is already in `host`, with a note that the slider replaces.

function startFlipbook(host, { label, captions, earlierImages }) {
  const image = host.querySelector("img");
  const images = [...earlierImages, image.src];
  const [row, slider, caption] = ["label", "input", "b"].map((tag) => document.createElement(tag));
  Object.assign(slider, { type: "range", max: images.length - 1 });
  slider.value = slider.max;
  slider.dataset.lmSuppressShortcuts = true; // JupyterLab would take the arrow keys to move between cells.
  slider.style.cssText = "flex: 0 1 320px; min-width: 0";
  slider.oninput = () => {
    image.src = images[slider.value];
    caption.textContent = slider.ariaValueText = captions[slider.value];
    image.alt = `${label} ${captions[slider.value]}`;
  };
  slider.oninput();
  row.style.cssText = "display: flex; gap: 12px; align-items: center; margin: 6px 0";
  row.append(label, slider, caption);
  host.querySelector("p").replaceWith(row);
}
