// The view: the linked panels and the text around them.
//
// A panel factory takes (frame, width, height, rowYs) once per scene and size. It returns a `hint`, the
// `background` elements, `draw(frame)` for the elements that follow the slider and the pointer, and
// optionally `findRun(x, y)`, the run at a point.

// `getFactory` is falsy for a scene that has no data for the panel. A panel that `needsAllPositions` keeps its
// previous drawing, dimmed, while the scene is a preview.
const PANELS = [
  { area: "curves", title: "It reads the learning curves", getFactory: () => createCurvesPanel },
  {
    area: "latent",
    title: "It updates its memory",
    needsAllPositions: true,
    getFactory: (scene) => (scene.runPaths ? createRunLatentPanel : scene.datasetPath && createDatasetLatentPanel),
  },
  { area: "ranking", title: "It predicts the final ranking", getFactory: () => createRankingPanel },
  {
    area: "quality",
    title: "How good is that?",
    needsAllPositions: true,
    getFactory: (scene) => scene.trueRanks && createQualityPanel,
  },
];

function createPanel(definition) {
  const hint = createHtml("p", { class: "hint" });
  const canvas = createSvg("svg", { role: "img", "aria-label": definition.title });
  const section = createHtml("section", { class: definition.area }, createHtml("h3", {}, definition.title), hint, canvas);
  return { ...definition, hint, canvas, section, drawing: null };
}

/** Create the panels' drawings for the frame's scene, at the present size. */
function rebuildPanels(panels, frame, rowYs) {
  const { scene } = frame;
  const readyPanels = panels.filter((panel) => !(scene.isPreview && panel.needsAllPositions));
  for (const panel of panels) panel.drawing = null;
  for (const panel of panels) panel.section.ariaBusy = !readyPanels.includes(panel);
  for (const panel of readyPanels) panel.section.hidden = !panel.getFactory(scene);
  for (const panel of readyPanels.filter(({ section }) => !section.hidden)) {
    const { canvas } = panel;
    const createDrawing = () => panel.getFactory(scene)(frame, canvas.clientWidth, canvas.clientHeight, rowYs);
    const previousHeight = canvas.clientHeight;
    panel.drawing = createDrawing();
    panel.hint.textContent = panel.drawing.hint;
    // A hint with another number of lines changes the height of the canvas.
    if (canvas.clientHeight !== previousHeight) panel.drawing = createDrawing();
    canvas.replaceChildren(createGroup("", ...panel.drawing.background), createGroup(""));
  }
}

/**
 * Replace the children of `host` with a view. `onMark(algorithm)` is called when the user marks a run.
 * Return its `root` element, `update(changes)`, which merges into its state and repaints, and `close()`.
 */
function createView(host, onMark = () => {}) {
  const state = { model: null, scene: null, prefix: 0, topCount: 3, marked: null, hovered: null, error: "" };
  const panels = PANELS.map(createPanel);
  const errorMessage = createHtml("p", { class: "error", role: "alert" });
  const header = createHtml("header");
  const scoreTable = createHtml("table");
  const markMenu = createHtml("select", { id: "mark" });
  const runDetails = createHtml("div");
  const footer = createHtml("footer", {}, createHtml("label", {}, "Mark", markMenu), runDetails);
  panels.find(({ area }) => area === "quality").canvas.before(scoreTable);
  const grid = createHtml("div", { class: "panels" }, ...panels.map(({ section }) => section), footer);
  const root = createHtml("main", {}, errorMessage, header, grid);
  // The shadow root isolates the view from the host's styles and from MathJax.
  const shadowHost = createHtml("div", { class: "imfas-view", style: "width: 100%", ...SUPPRESS_SHORTCUTS });
  shadowHost.attachShadow({ mode: "open" }).append(createHtml("style", {}, VIEW_CSS), root);
  host.replaceChildren(shadowHost, createHtml("style", {}, HOST_CSS));

  const rowYs = new Map();
  let [builtScene, builtWidth] = [null, 0];

  function paint() {
    const { model, scene } = state;
    const width = grid.clientWidth; // Reading this after a change to the DOM would force a layout.
    errorMessage.textContent = state.error;
    errorMessage.hidden = !state.error;
    if (!scene || !width) return;

    const frame = createFrame(state);
    header.replaceChildren(...createHeader(frame));
    scoreTable.replaceChildren(...(scene.trueRanks ? createScoreRows(frame) : []));
    runDetails.replaceChildren(...createRunDetails(frame));
    if (scene !== builtScene || width !== builtWidth) {
      [builtScene, builtWidth] = [scene, width];
      root.style.setProperty("--hue", model.methods[0].color);
      markMenu.replaceChildren(...["none", ...scene.names].map((name) => createHtml("option", {}, name)));
      rebuildPanels(panels, frame, rowYs);
    }
    const menuIndex = scene.algorithms.indexOf(state.marked) + 1;
    if (markMenu.selectedIndex !== menuIndex) markMenu.selectedIndex = menuIndex;
    for (const { canvas, drawing } of panels) {
      if (drawing) canvas.lastChild.replaceWith(createGroup("", ...drawing.draw(frame)));
    }
    Object.assign(root.dataset, { prefix: state.prefix, dataset: scene.dataset, model: model.name, preview: scene.isPreview });
  }

  function update(changes) {
    if (Object.entries(changes).every(([key, value]) => state[key] === value)) return;
    Object.assign(state, changes);
    paint();
  }

  function markAlgorithm(marked) {
    update({ marked });
    onMark(marked);
  }

  markMenu.oninput = () => {
    state.hovered = null; // A pointer at rest on a curve would override the choice.
    markAlgorithm(state.scene.algorithms[markMenu.selectedIndex - 1] ?? null);
  };
  for (const panel of panels) {
    const { canvas } = panel;
    const findAlgorithm = (event) => {
      const { left, top } = canvas.getBoundingClientRect();
      const run = panel.drawing?.findRun?.(event.clientX - left, event.clientY - top);
      return state.scene.algorithms[run] ?? null;
    };
    canvas.onpointermove = (event) => {
      update({ hovered: findAlgorithm(event) });
      canvas.style.cursor = state.hovered === null ? "" : "pointer";
    };
    canvas.onpointerleave = () => update({ hovered: null });
    canvas.onclick = (event) => {
      const algorithm = findAlgorithm(event);
      markAlgorithm(algorithm === state.marked ? null : algorithm);
    };
  }
  const resizeObserver = new ResizeObserver(() => {
    if (grid.clientWidth !== builtWidth) requestAnimationFrame(paint);
  });
  resizeObserver.observe(grid);
  return { root, update, close: () => resizeObserver.disconnect() };
}
