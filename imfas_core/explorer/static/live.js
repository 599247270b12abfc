// The view inside anywidget. The controls are ipywidgets, and the kernel sends one scene at a time.
// widget.py explains why the data is on a model of its own.

const STATE_KEYS = { prefix: "prefix", top_count: "topCount", marked: "marked", error: "error" };

function saveAttribute(widgetModel, name, value) {
  widgetModel.set(name, value);
  widgetModel.save_changes();
}

/** Let the menus in `box` keep the arrow keys, and let keys or a pointer on the prefix slider pause Play. */
function connectControls(box, playModel) {
  for (const menu of box.querySelectorAll("select")) fillElement(menu, SUPPRESS_SHORTCUTS);
  const pause = () => saveAttribute(playModel, "playing", false);
  for (const type of ["keydown", "pointerdown"]) {
    box.querySelector(".imfas-prefix").addEventListener(type, pause, { capture: true });
  }
}

export default {
  async render({ model: viewModel, el: host }) {
    const stateModel = await viewModel.widget_manager.get_model(viewModel.get("state_id"));
    const playModel = await viewModel.widget_manager.get_model(viewModel.get("play_id"));
    const view = createView(host, (marked) => saveAttribute(stateModel, "marked", marked));

    let loadedData = null;
    function copyState() {
      const changes = Object.fromEntries(Object.entries(STATE_KEYS).map(([name, key]) => [key, stateModel.get(name)]));
      if (stateModel.get("data") !== loadedData) {
        loadedData = stateModel.get("data");
        changes.model = JSON.parse(loadedData);
        changes.scene = changes.model.scenes[0];
      }
      view.update(changes);
    }
    stateModel.on("change", copyState);
    copyState();

    // The controls can be found only once the view is attached, which gives it a size.
    const attachObserver = new ResizeObserver(() => {
      const box = host.closest(".imfas-controls");
      if (!box?.querySelector(".imfas-prefix")) return;
      attachObserver.disconnect();
      connectControls(box, playModel);
    });
    attachObserver.observe(host);

    return () => {
      stateModel.off("change", copyState);
      attachObserver.disconnect();
      view.close();
    };
  },
};
