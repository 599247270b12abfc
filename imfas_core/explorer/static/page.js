// The view in a plain page, with the browser's own controls. All scenes are computed beforehand.

/** Decode base 64 of gzipped JSON. */
function decodePayload(payload) {
  const bytes = Uint8Array.from(atob(payload), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function createMenu(id, options) {
  return createHtml("select", { id }, ...options.map((text) => createHtml("option", {}, text)));
}

/** Return a button that steps `slider` every `interval` ms. Keys or a pointer on the slider pause it. */
function createPlayButton(slider, interval, onStep) {
  const button = createHtml("button", { id: "play" }, "Play");
  let timerId = null;

  function pause() {
    clearInterval(timerId);
    timerId = null;
    button.textContent = "Play";
  }

  function step() {
    slider.stepUp();
    onStep();
    if (slider.value === slider.max) pause();
  }

  function play() {
    if (slider.value === slider.max) slider.value = 0;
    button.textContent = "Pause";
    onStep();
    timerId = setInterval(step, interval);
  }

  button.onclick = () => (timerId === null ? play() : pause());
  slider.onpointerdown = slider.onkeydown = pause;
  return button;
}

async function startExplorer(host, payload) {
  const { models, datasetCount, initialDataset, initialPrefix, playInterval, quickPickLabels } = await decodePayload(payload);
  const view = createView(host);
  const datasets = models[0].scenes.map((scene) => scene.dataset);

  const datasetMenu = createMenu("dataset", models[0].scenes.map((scene) => scene.title));
  const modelMenu = createMenu("model", models.map((model) => model.name));
  const prefixSlider = createHtml("input", { id: "prefix", type: "range", max: models[0].maxPrefix, value: initialPrefix });
  const topSlider = createHtml("input", { id: "top", type: "range", min: 1, max: 10, value: 3 });
  const [prefixOutput, topOutput] = [createHtml("output"), createHtml("output")];
  const quickPickButtons = Object.entries(quickPickLabels).map(([id, text]) => createHtml("button", { id }, text));
  datasetMenu.selectedIndex = datasets.indexOf(initialDataset);

  function updateView() {
    const model = models[modelMenu.selectedIndex];
    const scene = model.scenes[datasetMenu.selectedIndex];
    const wasAtEnd = prefixSlider.value === prefixSlider.max;
    prefixSlider.max = model.maxPrefix; // Another model may align the curves to other fidelities.
    if (wasAtEnd) prefixSlider.value = prefixSlider.max;
    prefixOutput.value = prefixSlider.value;
    topOutput.value = topSlider.value;
    for (const button of quickPickButtons) {
      button.disabled = !(button.id in model.quickPicks);
      button.ariaPressed = model.quickPicks[button.id] === scene.dataset;
    }
    view.update({ model, scene, prefix: prefixSlider.valueAsNumber, topCount: topSlider.valueAsNumber });
  }

  for (const control of [datasetMenu, modelMenu, prefixSlider, topSlider]) control.oninput = updateView;
  for (const button of quickPickButtons) {
    button.onclick = () => {
      datasetMenu.selectedIndex = datasets.indexOf(models[modelMenu.selectedIndex].quickPicks[button.id]);
      updateView();
    };
  }

  const createLabel = (...children) => createHtml("label", {}, ...children);
  view.root.prepend(
    createHtml("nav", {},
      createLabel("Dataset", datasetMenu),
      ...quickPickButtons,
      createHtml("span", { class: "spacer" }),
      createLabel("Model", modelMenu)),
    createHtml("nav", { class: "transport" },
      createPlayButton(prefixSlider, playInterval, updateView),
      createLabel("Fidelities read", prefixSlider, prefixOutput),
      createLabel("Highlight top", topSlider, topOutput)),
  );
  const subsetNote = datasets.length < datasetCount ? `This copy holds ${datasets.length} of ${datasetCount} datasets. ` : "";
  view.root.append(createHtml("p", { class: "note" }, `${subsetNote}The what-if switches need a running notebook.`));
  updateView();
}
