"""The live explorer: ipywidgets controls that drive the view."""

from typing import Any

import anywidget
import ipywidgets as widgets
import traitlets

from imfas_core.explorer.assets import QUICK_PICK_LABELS, build_script, compute_play_interval
from imfas_core.explorer.json_values import Json, serialize_json
from imfas_core.explorer.scenes import SceneBuilder
from imfas_core.explorer.what_if import WhatIf

DEFAULT_TOP_COUNT = 3
MAX_TOP_COUNT = 10
NATURAL_WIDTH = {"width": "auto", "flex": "0 0 auto"}


class ViewState(widgets.Widget):
    """The data of the view. `data` has all positions of a scene, so the slider never waits for the kernel.

    These are no traits of `View`: if anywidget takes over two seconds to start, as on a busy machine, it
    drops every later update of its own model. A plain widget has no such timeout.
    """

    data = traitlets.Unicode().tag(sync=True)
    error = traitlets.Unicode().tag(sync=True)
    prefix = traitlets.Int().tag(sync=True)
    top_count = traitlets.Int(DEFAULT_TOP_COUNT).tag(sync=True)
    marked = traitlets.Unicode(None, allow_none=True).tag(sync=True)


class View(anywidget.AnyWidget):
    """Draws the `ViewState` with the model ID `state_id`. Its traits are set once, in its initial state."""

    _esm = build_script("live.js")
    state_id = traitlets.Unicode().tag(sync=True)
    play_id = traitlets.Unicode().tag(sync=True)


class Controls:
    """The widgets and their callbacks.

    Attributes:
        box: The widget to display.
        shown_model: What the view shows: the result of `SceneBuilder.build_model`, with one scene.
    """

    def __init__(self, builders: list[SceneBuilder], dataset: str, prefix: int) -> None:
        self._builders = builders
        self._is_updating = False
        builder = builders[0]
        scene = builder.get_scene(dataset)
        self.shown_model = builder.build_model([scene])
        self.state = ViewState(data=serialize_json(self.shown_model), prefix=prefix)

        dataset_options = [(title, name) for name, title in builder.titles.items()]
        model_options = [(other.name, index) for index, other in enumerate(builders)]
        self.dataset_menu = widgets.Dropdown(
            options=dataset_options, value=dataset, **_make_style("Dataset", "1 1 140px")
        )
        self.model_menu = widgets.Dropdown(options=model_options, **_make_style("Model", "0 1 160px"))
        self.quick_pick_buttons = {
            key: widgets.Button(description=label, layout=NATURAL_WIDTH)
            for key, label in QUICK_PICK_LABELS.items()
        }

        self.meta_features_checkbox = _make_checkbox("Hide the meta-features")
        self.learning_rate_checkbox = _make_checkbox("Hide the learning rate")
        self.move_menu = widgets.Dropdown(**_make_style("Move", "1 1 110px"))
        # The unit is percent, so that a typed "30" and "+30%" mean the same.
        self.move_slider = widgets.IntSlider(
            min=-100,
            max=100,
            step=5,
            readout_format="+d",
            continuous_update=False,
            **_make_style("% to worst or best", "2 1 270px"),
        ).add_class("imfas-move")
        self.reset_button = widgets.Button(description="Reset", layout=NATURAL_WIDTH)

        self.play = widgets.Play(
            value=prefix,
            max=builder.max_prefix,
            interval=compute_play_interval(builder.max_prefix),
            show_repeat=False,
        )
        self.prefix_slider = widgets.IntSlider(
            prefix, max=builder.max_prefix, **_make_style("Fidelities read", "3 1 220px")
        ).add_class("imfas-prefix")
        self.top_slider = widgets.IntSlider(
            DEFAULT_TOP_COUNT, min=1, max=MAX_TOP_COUNT, **_make_style("Highlight top", "1 1 200px")
        )

        self._update_controls(scene)
        self._connect_callbacks()
        self.box = self._build_box()

    @property
    def builder(self) -> SceneBuilder:
        """The builder of the chosen model."""
        return self._builders[self.model_menu.value]

    @property
    def _what_if_controls(self) -> list[widgets.Widget]:
        return [self.meta_features_checkbox, self.learning_rate_checkbox, self.move_menu, self.move_slider]

    def _build_box(self) -> widgets.VBox:
        rows = [
            _make_row(self.dataset_menu, *self.quick_pick_buttons.values(), self.model_menu),
            _make_row(widgets.Label("What if…"), *self._what_if_controls, self.reset_button),
            _make_row(self.play, self.prefix_slider, self.top_slider).add_class("imfas-transport"),
            View(state_id=self.state.model_id, play_id=self.play.model_id),
        ]
        return widgets.VBox(rows).add_class("imfas-controls")

    def _connect_callbacks(self) -> None:
        widgets.jslink((self.prefix_slider, "value"), (self.play, "value"))
        widgets.jslink((self.prefix_slider, "value"), (self.state, "prefix"))
        widgets.jslink((self.top_slider, "value"), (self.state, "top_count"))
        for control in (self.dataset_menu, self.model_menu, *self._what_if_controls):
            control.observe(lambda change: self._on_input(change["owner"]), "value")
        for key, button in self.quick_pick_buttons.items():
            button.on_click(lambda _, key=key: self._on_quick_pick(key))
        self.reset_button.on_click(self._on_input)
        self.state.observe(lambda change: self._on_mark(change["new"]), "marked")

    def _on_quick_pick(self, key: str) -> None:
        self.dataset_menu.value = self.builder.quick_picks[key]

    def _on_mark(self, algorithm: str | None) -> None:
        """Choose the marked algorithm as the one to move, unless a curve is moved already."""
        if algorithm in self.shown_model["scenes"][0]["algorithms"] and not self.move_slider.value:
            self.move_menu.value = algorithm

    def _on_input(self, control: widgets.Widget) -> None:
        if self._is_updating:  # This method sets controls too.
            return
        self._is_updating = True
        try:
            if control in (self.dataset_menu, self.reset_button):
                self.move_slider.value = 0
            if control is self.reset_button:
                self.meta_features_checkbox.value = False
                self.learning_rate_checkbox.value = False
            self._refresh_view()
            if control in (self.move_menu, self.move_slider):
                self.state.marked = self.move_menu.value
        except Exception as error:
            # Jupyter sends a callback's exception only to its log, and the stale view would look current.
            self.state.error = f"{type(error).__name__}: {error}"
            raise
        finally:
            self._is_updating = False

    def _refresh_view(self) -> None:
        builder, dataset = self.builder, self.dataset_menu.value
        for scene in builder.iter_scene_stages(dataset, self.prefix_slider.value):
            self._update_controls(scene)
            if scene["isPreview"] and not self._get_what_if():
                self._show_scene(scene)

        error = ""
        moved_run = self.move_menu.index
        if self.move_slider.value and all(score is None for score in scene["scores"][moved_run][:-1]):
            error = f"{scene['names'][moved_run]} has no curve to move."
            self.move_slider.value = 0
        if what_if := self._get_what_if():
            scene = builder.build_what_if_scene(dataset, what_if)
        self._show_scene(scene, error)

    def _get_what_if(self) -> WhatIf:
        return WhatIf(
            hides_meta_features=_is_checked(self.meta_features_checkbox),
            hides_learning_rate=_is_checked(self.learning_rate_checkbox),
            moved_algorithm=self.move_menu.value,
            move_fraction=self.move_slider.value / 100,
        )

    def _show_scene(self, scene: Json, error: str = "") -> None:
        self.shown_model = self.builder.build_model([scene])
        with self.state.hold_sync():
            self.state.data = serialize_json(self.shown_model)
            self.state.error = error

    def _update_controls(self, scene: Json) -> None:
        """Set the controls' options and ranges to those of `scene` and the chosen model."""
        move_options = tuple(zip(scene["names"], scene["algorithms"], strict=True))
        if move_options != self.move_menu.options:
            self.move_menu.options = move_options
            self.move_menu.index = 0

        max_prefix = self.builder.max_prefix
        if self.prefix_slider.max != max_prefix:  # Another model may align the curves to other fidelities.
            was_at_end = self.prefix_slider.value == self.prefix_slider.max
            self.prefix_slider.max = self.play.max = max_prefix
            if was_at_end:
                self.prefix_slider.value = max_prefix

        _set_available(self.meta_features_checkbox, bool(scene["hasMetaFeatures"]))
        _set_available(self.learning_rate_checkbox, scene["hasLearningRate"])
        for key, button in self.quick_pick_buttons.items():
            _set_available(button, key in self.builder.quick_picks)


def _is_checked(checkbox: widgets.Checkbox) -> bool:
    return checkbox.value and not checkbox.disabled


def _set_available(control: widgets.Widget, is_available: bool) -> None:
    control.disabled = not is_available
    control.layout.display = None if is_available else "none"


def _make_checkbox(description: str) -> widgets.Checkbox:
    return widgets.Checkbox(description=description, indent=False, layout=NATURAL_WIDTH)


def _make_style(description: str, flex: str) -> dict[str, Any]:
    """Return the arguments for a control with a label of natural width, and the CSS property `flex`."""
    layout = {"width": "auto", "flex": flex}
    return {"description": description, "layout": layout, "style": {"description_width": "initial"}}


def _make_row(*children: widgets.Widget) -> widgets.HBox:
    layout = {"flex_flow": "row wrap", "align_items": "center", "grid_gap": "0 8px"}
    return widgets.HBox(children, layout=layout)
