"""The explorer and the flipbook as files, in Chromium and Firefox."""

import re
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from imfas_core import explore
from imfas_core.explorer import flipbook
from tests.core.explorer.view import (
    ILLEGIBLE_TEXTS,
    assert_shows_ranking,
    assert_slider_follows_ranking,
    click_element,
    get_box,
    get_text,
    get_texts,
    select,
    set_value,
    wait_for_view,
)
from tests.support.edge_cases import (
    CASE_FACTORIES,
    DIVERGED_RUN,
    MARKUP_LABELS,
    LatestScoreForecaster,
    fit_ranker,
    get_case,
    make_search,
)
from tests.support.synthetic import make_synthetic_curves

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::imfas_core.MissingMetaFeatures")]
PREFIX_SLIDER = select("#prefix")
MARK_MENU = select("#mark")


@pytest.fixture
def show(tab, tmp_path):
    """A function that takes the arguments of `explore`, saves the explorer and opens it in `tab`."""

    def show_explorer(*arguments, **options):
        explore(*arguments, **options).save(tmp_path / "explorer.html")
        tab.open((tmp_path / "explorer.html").as_uri())
        wait_for_view(tab)

    return show_explorer


def test_controls_drive_all_panels(tab, show):
    ranker, curves = get_case("regular")
    other_ranker = fit_ranker(ranker.history, seed=1)
    show({"one": ranker, "other": other_ranker}, curves)

    tab.evaluate(f"{PREFIX_SLIDER}.focus()")
    tab.press("ArrowRight", "ArrowRight")
    assert_shows_ranking(tab, ranker, curves, 2)
    assert tab.evaluate(ILLEGIBLE_TEXTS) == []

    previous_dataset = tab.evaluate("view.dataset.dataset")
    set_value(tab, select("#model"), "other")
    click_element(tab, select("#worst"))
    assert tab.evaluate("view.dataset.dataset") != previous_dataset
    ranking = assert_shows_ranking(tab, other_ranker, curves, 2)

    set_value(tab, select("#top"), 5)
    assert len(get_texts(tab, ".row.top")) == len(get_texts(tab, ".curves .top > .observed")) == 5

    algorithm = ranking["algorithm"][6]
    click_element(tab, select(f"[data-algorithm={algorithm}] .name"))
    assert tab.evaluate(f"{MARK_MENU}.value") == algorithm
    assert all(get_texts(tab, f".{panel} .marked") for panel in ("curves", "latent", "ranking", "quality"))
    assert f"capacity {curves.algorithm_features.loc[algorithm, 'capacity']:.4g}" in get_text(tab, "footer")


def test_key_on_slider_pauses_play(tab, show):
    show(LatestScoreForecaster(), replace(make_synthetic_curves(1, 3, 9), planned=1), prefix=0)
    click_element(tab, select("#play"))
    tab.wait_until("view.dataset.prefix > 0")
    assert get_text(tab, "#play") == "Pause"

    tab.evaluate(f"{PREFIX_SLIDER}.focus()")
    tab.press("Home")

    assert get_text(tab, "#play") == "Play"


@pytest.mark.parametrize("browser_tab", ["chromium"], indirect=True)
@pytest.mark.parametrize("case", CASE_FACTORIES)
def test_edge_case_is_drawn(tab, show, case):
    ranker, curves = get_case(case)
    show(ranker, curves.select(curves.datasets[:1]))
    tab.evaluate(f"{MARK_MENU}.focus()")
    tab.press("ArrowDown")

    max_prefix = int(tab.evaluate(f"{PREFIX_SLIDER}.max"))
    for prefix in sorted({0, 1, max_prefix}):
        set_value(tab, PREFIX_SLIDER, prefix)
        assert re.findall("NaN|undefined|null|Infinity|false<", tab.evaluate("view.innerHTML")) == []
    assert_shows_ranking(tab, ranker, curves, None)
    assert tab.evaluate(f"{select('.latent')}.hidden") == (case == "custom_ranker")


def test_search_shows_its_log_and_forecasts(tab, show):
    ranker, curves = LatestScoreForecaster(), make_search()
    show(ranker, curves)

    ranking = assert_shows_ranking(tab, ranker, curves, None)
    assert "At fidelity 625 of 1000" in get_text(tab, ".headline")
    for algorithm, p_best in zip(ranking["algorithm"], ranking["p_best"], strict=True):
        percent = get_text(tab, f"[data-algorithm={algorithm}] .probability").strip("<>%")
        assert int(percent) == pytest.approx(100 * p_best, abs=1)

    best = ranking.iloc[0]
    set_value(tab, MARK_MENU, best.algorithm)
    footer = get_text(tab, "footer")
    quantiles = map(float, re.search(r"forecast (\S+) \((\S+) to ([\d.]+)\)", footer).groups())
    assert list(quantiles) == pytest.approx([best.forecast, best.forecast_low, best.forecast_high], abs=1e-4)
    assert f"80% interval {' to '.join(dict.fromkeys(map(str, (best.rank_low, best.rank_high))))}" in footer

    set_value(tab, MARK_MENU, curves.algorithms[DIVERGED_RUN])
    assert "diverged at 375" in get_text(tab, "footer")
    tick = "[...view.querySelectorAll('.curves .tick')].find(tick => tick.textContent === '375')"
    assert tab.evaluate(f"{select('.diverged')}.getAttribute('x') === {tick}.getAttribute('x')")


def test_final_score_is_at_its_position_or_marked_off_scale(tab, show):
    scores = np.linspace(0.8, 0.9, 12)[None, :, None].repeat(4, axis=2)
    scores[0, -1, -1] = 0.456
    show(
        LatestScoreForecaster(), replace(make_synthetic_curves(1, 12, 4), scores=scores, planned=1), prefix=3
    )

    ticks = [float(text) for text in get_texts(tab, ".ranking .tick")]
    tick_xs = tab.evaluate(
        "[...view.querySelectorAll('.ranking .tick')].map(tick => tick.x.baseVal[0].value)"
    )
    expected_x = np.polyval(np.polyfit(ticks, tick_xs, 1), scores[0, 5, -1])
    actual_x = tab.evaluate(f"{select('[data-algorithm=a0005] circle.outcome')}.cx.baseVal.value")
    assert actual_x == pytest.approx(expected_x, abs=0.1)
    assert min(ticks) > 0.7
    assert get_texts(tab, "[data-algorithm=a0011] circle.outcome") == []
    assert get_texts(tab, "[data-algorithm=a0011] .outcome.off-scale + .off-scale-value") == ["0.456"]
    assert get_texts(tab, ".curves .top .off-scale")


def test_diverged_runs_do_not_count_as_finished(tab, show):
    show(LatestScoreForecaster(), make_search((1000, 1000, 1000, 500, 500), diverged_runs=(0, 1)))
    assert tab.evaluate(f"{select('.quality')}.hidden")

    curves = make_search((1000,) * 5 + (500,), diverged_runs=(0, 1))
    show(LatestScoreForecaster(), curves)
    set_value(tab, MARK_MENU, curves.algorithms[0])
    assert "the 3 of 6 that have finished, then 2 that diverged" in get_text(tab, ".quality .hint")
    assert "diverged at 375" in get_text(tab, "footer")
    assert "ends " not in get_text(tab, "footer")


def test_dataset_path_fills_its_panel(tab, show):
    ranker, curves = get_case("regular")
    show(ranker, curves)

    panel_box, path_box = get_box(tab, select(".latent > svg")), get_box(tab, select(".dataset-path"))
    assert path_box["width"] > 0.7 * panel_box["width"]
    assert path_box["height"] > 0.6 * panel_box["height"]


def test_on_a_phone_slider_stays_in_view_and_labels_keep_their_numbers(tab, show):
    grid = list(product(("0.1", "0.001", "0.0001"), ("0.1", "0.01"), ("32", "64")))
    names = tuple(f"resnet_lr{rate}_wd{decay}_bs{size}" for rate, decay, size in grid)
    curves = replace(
        make_synthetic_curves(1, len(names)), algorithms=names, algorithm_features=None, planned=1
    )
    tab.set_viewport(390, 560)
    show(LatestScoreForecaster(), curves, prefix=2)

    assert_slider_follows_ranking(tab, PREFIX_SLIDER)
    labels = get_texts(tab, ".row .name:not(.outcome)")
    assert [tuple(re.findall(r"\d[\d.]*", label)) for label in labels] == grid
    assert tab.evaluate(ILLEGIBLE_TEXTS) == []
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390


def test_names_stay_text(tab, show):
    ranker, curves = get_case("markup")
    show({MARKUP_LABELS[0]: ranker}, curves)

    tab.evaluate(f"{MARK_MENU}.focus()")
    for name in MARKUP_LABELS:
        tab.press("ArrowDown")
        assert get_text(tab, "footer strong") == name
        assert f"{MARKUP_LABELS[1]} {MARKUP_LABELS[2]}" in get_text(tab, ".hyperparameters")
    assert get_texts(tab, "#dataset option") == list(curves.datasets)
    assert get_texts(tab, "img") == []


def test_explorer_and_flipbook_work_inside_a_reports_output(tab, tmp_path):
    figures = {MARKUP_LABELS[0]: SimpleNamespace(png=b"first"), "later": SimpleNamespace(png=b"last")}
    book = flipbook(figures, MARKUP_LABELS[1])
    outputs = (explore(*get_case("regular")).to_html(), book._repr_html_())
    body = "".join(f'<div class="output">{html}</div>' for html in outputs)
    head = '<!doctype html><meta charset="utf-8"><style>.output { overflow-x: auto }</style>'
    (tmp_path / "report.html").write_text(head + body, "utf-8")
    tab.set_viewport(390, 560)
    tab.open((tmp_path / "report.html").as_uri())
    wait_for_view(tab)

    assert_slider_follows_ranking(tab, PREFIX_SLIDER)
    set_value(tab, "document.querySelector('.imfas-flipbook input')", 0)
    assert tab.evaluate("atob(document.querySelector('.imfas-flipbook img').src.split(',')[1])") == "first"
    assert tab.evaluate("document.querySelector('.imfas-flipbook').innerText").split() == [
        *MARKUP_LABELS[1].split(),
        MARKUP_LABELS[0],
    ]
