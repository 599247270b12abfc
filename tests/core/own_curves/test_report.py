"""The advice as sentences, terminal text, JSON and a page."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from wcwidth import wcswidth

from imfas_core.own_curves.labels import format_run_labels
from imfas_core.own_curves.report import Report
from tests.core.own_curves.stubs import compute_advice, make_curves, set_run_column
from tests.support.browser import open_file

SPECIAL_NAMES = [
    "<img src=x onerror=alert(1)>",
    "\x1b[2J\x1b]0;title\x07",
    "a\u202eb",
    "=A1",
    "$x$ {{ 7 * 7 }}",
    "学习率很高的模型" * 5,
]
SIMILAR_NAMES = [
    f"resnet50_imagenet_cosine_warmup_5_{word}_batch_256_decay_5e-4_mixup_final" for word in "abc"
]
NAMES = [*SIMILAR_NAMES, *SPECIAL_NAMES, *(f"model {index}" for index in range(55))]


def build_report(curves, **options):
    return Report(compute_advice(curves, **options).reset_index(drop=True), curves)


def get_flat_text(report):
    return " ".join(report.format_text().split())


@pytest.fixture(scope="module")
def large_report():
    scores_by_run = {name: 20 - 0.5 * index - 2 / np.arange(1, 6) for index, name in enumerate(NAMES)}
    return build_report(make_curves(scores_by_run))


def test_summary_states_savings_and_risk():
    scores_by_run = {"best": [2.6, 2.6], "slow": [0, 0], "quick": [0, 0]}
    curves = make_curves(scores_by_run, seconds_per_epoch={"best": 1, "slow": 900, "quick": 900 / 9})

    text = get_flat_text(build_report(curves))

    assert "Of 3 open runs, stop 1. That saves 8 epochs, or about 2 hours: 33% of the training left." in text
    assert "Of the 5.0% risk for the whole search, at most 4.5% is spent and 0.5% is left." in text


def test_savings_without_unit_are_in_full_trainings():
    curves = replace(make_curves({"best": [9, 9], "weak": [0, 0]}), fidelity_unit="")

    text = get_flat_text(build_report(curves))

    assert "That saves 0.8 full trainings" in text and "fidelity" not in text


def test_stalled_run_is_named_and_not_counted_as_open():
    text = get_flat_text(build_report(make_curves({"silent": [9, 9, None, None, None], "a": [0] * 5})))

    assert "Of 1 open run, stop none." in text and "Check 'silent': no score since epoch 2." in text


def test_diverged_run_is_never_reported_as_finished():
    report = build_report(make_curves({"diverged": [9, *[np.inf] * 9]}))

    assert "No run is open." in report.format_text() and "finished" not in report.format_text()
    assert "<figure>" not in report._repr_html_()


def test_labels_have_run_name_and_differing_hyperparameters():
    curves = set_run_column(
        make_curves({"#1f": [1], "#2e": [1]}), "run", {"#1f": "version_0", "#2e": "version_1"}
    )
    features = pd.DataFrame(
        {"lr": [0.00123456, 0.1], "width": [1024, 64], "optimizer": "adam"}, ["#1f", "#2e"]
    )

    labels = format_run_labels(replace(curves, algorithm_features=features))

    assert labels == ["version_0 (lr=0.00123, width=1024)", "version_1 (lr=0.1, width=64)"]


def test_json_is_strict_and_lists_runs_to_stop():
    report = build_report(
        make_curves({"best": [9, 9], "weak": [0, 0], "diverged": [1, np.inf], "queued": [None]})
    )

    document = json.loads(report.format_json(), parse_constant=pytest.fail)

    [search] = document["searches"]
    assert document["stop"] == ["weak", "diverged"]
    assert search["risk_spent"] + search["risk_left"] == pytest.approx(0.05)
    scores = {run["name"]: run["score"] for run in search["runs"]}
    assert scores == {"best": 9, "weak": 0, "diverged": None, "queued": None}


@pytest.mark.parametrize("width", [40, 80, 200])
def test_text_fits_terminal_and_keeps_names_distinct(large_report, width):
    text = large_report.format_text(width)

    assert max(map(wcswidth, text.splitlines())) <= width and text.replace("\n", "").isprintable()
    _, table, summary, _ = text.split("\n\n")
    header, *rows = table.splitlines()
    assert len({row[header.index("run") :].split("  ")[0] for row in rows}) == len(NAMES)
    assert summary.startswith(f"Of 64 open runs, stop {table.count(' stop')}.")
    assert width < 200 or all(name in table for name in SIMILAR_NAMES)


@pytest.mark.slow
def test_page_shows_stop_list_curves_and_table_at_any_width(large_report, tmp_path, browser):
    advice = large_report.advice
    large_report.save(tmp_path / "advice.html")

    page = open_file(browser, tmp_path / "advice.html")

    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        names, labels, scores = (
            page.locator(f"td[data-name={key}]").all_inner_texts() for key in ("run", "advice", "score")
        )
        assert {*SIMILAR_NAMES, SPECIAL_NAMES[0], SPECIAL_NAMES[4], "a\\u202eb"} < set(names)
        assert labels == advice["advice"].tolist()
        assert list(map(float, scores)) == pytest.approx(advice["score"].tolist(), rel=1e-3)
        assert page.locator(".stop-list li").count() == labels.count("stop") > 0
        assert page.locator(".stop-list").bounding_box()["y"] < 200
        assert page.locator("svg .curve").count() == page.locator("svg .interval").count() == 40
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.problems == []


@pytest.mark.slow
def test_figure_separates_leaders_beside_exploded_runs(tmp_path, browser):
    scores_by_run = {f"r{index}": [10 * index - 5, 10 * index] for index in range(4)}
    scores_by_run |= {f"exploded_{index}": [-2e9, -1e9] for index in range(4)}
    build_report(make_curves(scores_by_run)).save(tmp_path / "advice.html")

    page = open_file(browser, tmp_path / "advice.html")

    heights = sorted(element.bounding_box()["y"] for element in page.locator("svg .interval").all())
    assert (np.diff(heights[:3]) > 20).all()
    assert page.locator("svg g text").all_text_contents() == ["▼"] * 4
