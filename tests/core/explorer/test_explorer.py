"""What the explorer computes, and what its controls do in the kernel."""

import base64
import gzip
import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.decomposition import PCA

from imfas_core import InputError, evaluate, explore, make_ranker, read_curves
from imfas_core.explorer import explorer as explorer_module
from imfas_core.explorer import flipbook
from imfas_core.explorer.latent import compute_path_corners
from imfas_core.explorer.palette import METHOD_COLORS
from imfas_core.explorer.scenes import MAX_POSITION_COUNT
from imfas_core.explorer.what_if import move_curve
from imfas_core.forecasting.learning_rate import hide_learning_rate
from imfas_core.own_curves import advise
from tests.support.edge_cases import (
    CASE_FACTORIES,
    DIVERGED_RUN,
    LatestScoreForecaster,
    fit_ranker,
    get_case,
    make_log,
    make_search,
)
from tests.support.synthetic import make_synthetic_curves

pytestmark = pytest.mark.filterwarnings("ignore::imfas_core.MissingMetaFeatures")


@pytest.fixture
def explorer():
    return explore(*get_case("regular"))


def get_model(explorer):
    return json.loads(explorer.controls.state.data)


def get_scene(explorer):
    return get_model(explorer)["scenes"][0]


def decode_page(html):
    payload = re.search(r'"(H4sI[^"]+)"', html)[1]  # Base 64 of gzip's magic number.
    return json.loads(gzip.decompress(base64.b64decode(payload)))


def assert_ranks(scene, ranker, curves, method_index=0):
    """Assert that each position has `ranker.rank` at its prefix, and the last that of the whole curves."""
    curves = curves.select([scene["dataset"]])
    for position, prefix in enumerate([*scene["prefixes"][:-1], None]):
        expected = ranker.rank(curves, prefix).set_index("algorithm").loc[scene["algorithms"]]
        assert scene["ranks"][method_index][position] == expected["rank"].tolist()
        for column in expected.columns.drop(["dataset", "rank"]):
            expected_values = expected[column].replace([np.inf, -np.inf], np.nan).tolist()
            actual_values = np.array(scene["columns"][column][position], float)
            assert actual_values == pytest.approx(expected_values, rel=1e-4, nan_ok=True)


@pytest.mark.parametrize("case", CASE_FACTORIES)
def test_saved_scenes_equal_the_rankings(case, tmp_path):
    ranker, curves = get_case(case)

    explore(ranker, curves).save(tmp_path / "page.html")

    scenes = decode_page((tmp_path / "page.html").read_text("utf-8"))["models"][0]["scenes"]
    assert [scene["dataset"] for scene in scenes] == list(curves.datasets)
    assert_ranks(scenes[-1], ranker, curves)
    for method_index, method in enumerate(["successive_halving", "last_value"], 1):
        baseline = make_ranker(method).fit(ranker.history) if ranker.fitted else make_ranker(method)
        assert_ranks(scenes[0], baseline, curves, method_index)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["irregular", "search"])
def test_picture_follows_prefix(case):
    explorer = explore(*get_case(case))

    assert explorer.picture(0).png != explorer.picture(2).png


def test_quality_equals_evaluate():
    ranker, curves = get_case("irregular")
    scene = get_scene(explore(ranker, curves))

    baselines = ("successive_halving", "last_value", "average_rank")
    methods = [ranker, *(make_ranker(name).fit(ranker.history) for name in baselines)]
    for index, method in enumerate(methods):
        expected = evaluate(method, curves.select([scene["dataset"]]), range(len(curves.fidelities)))
        assert scene["spearman"][index][:-1] == pytest.approx(expected["spearman"].tolist(), abs=1e-4)
        assert scene["regret"][index][:-1] == pytest.approx(expected["regret_1"].tolist(), abs=1e-4)
        assert scene["cost"][index][:-1] == pytest.approx(expected["cost"].tolist(), rel=1e-2)


def test_spearman_equals_scipy(explorer):
    scene = get_scene(explorer)

    expected = spearmanr(scene["trueRanks"], scene["ranks"][0][2]).statistic
    assert scene["spearman"][0][2] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("finished_count", [1, 2, 3])
def test_true_ranks_need_three_finished_runs_besides_diverged_ones(finished_count):
    curves = make_search((1000,) * (2 + finished_count) + (500,) * 2, diverged_runs=(0, 1))

    scene = get_scene(explore(LatestScoreForecaster(), curves))

    assert ("spearman" in scene) == (finished_count == 3)
    assert sum(score is not None for score in scene["finalScores"]) == finished_count
    assert scene.get("trueRanks", [None, None])[:2] == [None, None]


def test_dataset_path_is_pca_of_training_states(explorer):
    ranker, curves = get_case("regular")
    scene, history = get_scene(explorer), get_model(explorer)["historyStates"]
    history_states = ranker.hidden_states(ranker.history)
    [states] = ranker.hidden_states(curves.select([scene["dataset"]]))
    pca = PCA(2, svd_solver="full").fit(np.concatenate(history_states[:, 1:]).astype(float))
    nearest_indices = np.linalg.norm(history_states[:, 3] - states[3], axis=1).argsort()[:3]

    assert history["explainedVariance"] == pytest.approx(pca.explained_variance_ratio_, rel=1e-2)
    assert np.abs(scene["datasetPath"][:-1]) == pytest.approx(
        np.abs(pca.transform(states)), rel=1e-2, abs=1e-5
    )
    neighbor_names = [neighbor["name"] for neighbor in scene["neighbors"][3]]
    assert neighbor_names == [ranker.history.datasets[index] for index in nearest_indices]
    assert get_model(explore(ranker, curves.select(curves.datasets[:1])))["historyStates"] == history


@pytest.mark.parametrize(("start", "expected_lower"), [([-1, -1], [-1, -1]), ([-50, 0], [0, 0])])
def test_path_corners_omit_only_a_distant_start(start, expected_lower):
    corners = compute_path_corners(np.array([start, [0, 0], [1, 2]], float))

    assert corners.tolist() == [expected_lower, [1, 2]]


def test_run_paths_are_pca_of_the_searchs_states():
    ranker, curves = get_case("search")
    scene = get_scene(explore(ranker, curves))
    forecasts = [ranker.forecasts(curves, prefix)[0] for prefix in [*scene["prefixes"][:-1], None]]
    states = np.stack([forecast.hidden_states for forecast in forecasts], axis=1).astype(float)
    pca = PCA(2, svd_solver="full").fit(np.concatenate(states[:, 1:]))

    expected = np.array([pca.transform(run_states) for run_states in states])
    assert np.abs(scene["runPaths"]) == pytest.approx(np.abs(expected), rel=1e-2, abs=1e-4)


def test_quick_picks_follow_mean_spearman(explorer):
    ranker, curves = get_case("regular")
    model_spearman, halving_spearman = (
        evaluate(method, curves).groupby("dataset")["spearman"].mean()
        for method in (ranker, make_ranker("successive_halving").fit(ranker.history))
    )

    criteria = {"best": model_spearman, "worst": -model_spearman, "gain": model_spearman - halving_spearman}
    for key, criterion in criteria.items():
        explorer.controls.quick_pick_buttons[key].click()
        assert get_scene(explorer)["dataset"] == criterion.idxmax()


def test_running_curves_open_at_last_position_without_quick_picks():
    explorer = explore(*get_case("running"))

    slider, scene = explorer.controls.prefix_slider, get_scene(explorer)
    assert slider.value == slider.max == scene["prefixes"][-1] == 3
    assert "trueRanks" not in scene
    assert all(button.layout.display == "none" for button in explorer.controls.quick_pick_buttons.values())


def test_finished_search_opens_where_forecasts_have_intervals():
    explorer = explore(LatestScoreForecaster(), make_search((1000,) * 5))

    scene = get_scene(explorer)
    position = scene["prefixes"].index(explorer.controls.prefix_slider.value)
    assert position > 0
    assert scene["columns"]["forecast_low"][position][0] < scene["columns"]["forecast_high"][position][0]


def test_initial_prefix_is_zero_for_a_benchmark_unless_given(explorer):
    assert decode_page(explorer.to_html())["initialPrefix"] == 0
    assert decode_page(explore(*get_case("regular"), prefix=4).to_html())["initialPrefix"] == 4


def test_last_position_equals_the_advice():
    ranker, curves = LatestScoreForecaster(), make_search((1000, 625, 625, 500, 250, 625))
    leader = ranker.rank(curves).query("rank_low < rank_high")["algorithm"].iloc[0]
    curves = replace(
        curves, runs=curves.runs.assign(state=np.where(curves.runs["algorithm"] == leader, "pruned", ""))
    )

    scene = get_scene(explore(ranker, curves))

    advice = advise(ranker, curves).set_index("algorithm").loc[scene["algorithms"]]
    assert scene["ranks"][0][-1] == advice["rank"].tolist()
    assert scene["columns"]["p_best"][-1] == pytest.approx(advice["p_best"].tolist(), abs=1e-4)
    assert scene["latest"]["fidelity"] == advice["fidelity"].tolist() == [1000, 625, 375, 500, 250, 625]


def test_runs_are_labeled_by_name_and_differing_hyperparameters():
    curves = make_search((625, 625))
    hyperparameters = pd.DataFrame({"lr": [0.1, 0.0001], "width": 64}, list(curves.algorithms))
    curves = replace(
        curves, runs=curves.runs.assign(run=["dawn", "dusk"]), algorithm_features=hyperparameters
    )

    assert get_scene(explore(LatestScoreForecaster(), curves))["names"] == [
        "dawn (lr=0.1)",
        "dusk (lr=0.0001)",
    ]


def test_latest_scores_are_logged_ones_despite_other_history_fidelities():
    history_log = make_log([1000] * 8).query("step % 250 == 0").assign(dataset="past")
    ranker = make_ranker("last_value").fit(read_curves(history_log, metric="loss", direction="minimize"))

    scene = get_scene(explore(ranker, read_curves(make_log([625] * 8), metric="loss", direction="minimize")))

    assert scene["fidelities"] == [250, 500, 750, 1000]
    assert scene["latest"]["fidelity"][1:4] == [625, 375, 625]
    assert scene["latest"]["state"][DIVERGED_RUN] == "diverged"


def test_long_curves_are_ranked_at_a_bounded_number_of_positions():
    ranker, curves = LatestScoreForecaster(), make_synthetic_curves(1, 4, 200)

    scene = get_scene(explore(ranker, curves))

    assert len(scene["prefixes"]) == MAX_POSITION_COUNT
    assert scene["prefixes"][-1] == 200
    assert_ranks(scene, ranker, curves)


def test_dataset_change_previews_current_prefix_and_forecasts_each_prefix_once(monkeypatch):
    ranker, curves = LatestScoreForecaster(), replace(make_synthetic_curves(5, 4, 8), planned=1)
    explorer = explore(ranker, curves, prefix=2)
    new_dataset = min(set(curves.datasets) - set(get_model(explorer)["quickPicks"].values()))
    forecast_calls, scenes = [], []
    forecast = ranker._forecast
    monkeypatch.setattr(ranker, "_forecast", lambda curves: forecast_calls.append(curves) or forecast(curves))
    explorer.controls.state.observe(lambda _: scenes.append(get_scene(explorer)), "data")

    explorer.controls.dataset_menu.value = new_dataset

    preview, scene = scenes
    assert len(forecast_calls) == len(scene["prefixes"]) == 9
    assert preview["prefixes"] == [2, 4, 8]
    assert_ranks(preview, ranker, curves)


def test_custom_ranker_has_a_color_and_no_hidden_state():
    explorer = explore(*get_case("custom_ranker"))

    color = get_model(explorer)["methods"][0]["color"]
    assert re.fullmatch("#[0-9A-F]{6}", color)
    assert color not in METHOD_COLORS.values()
    assert not {"datasetPath", "runPaths"} & get_scene(explorer).keys()
    assert explorer.controls.meta_features_checkbox.disabled


def test_dataset_menu_shows_openml_names_for_yahpo(synthetic_curves, tmp_path, monkeypatch):
    monkeypatch.setenv("IMFAS_DATA", str(tmp_path))
    (tmp_path / "openml").mkdir()
    (tmp_path / "openml" / "rbv2_qualities.csv").write_text("dataset,name\n3,kr-vs-kp\n")
    curves = synthetic_curves.select(synthetic_curves.datasets[:2])
    expected_by_source = {
        "YAHPO Gym 1.0.2 rbv2_svm": ["kr-vs-kp (3)", "OpenML (3945)"],
        "YAHPO Gym 1.0.2 lcbench": ["OpenML (3)", "KDDCup09_appetency (3945)"],
        "own curves": ["3", "3945"],
    }

    for source, expected in expected_by_source.items():
        explorer = explore(make_ranker("last_value"), replace(curves, datasets=("3", "3945"), source=source))
        assert [title for title, _ in explorer.controls.dataset_menu.options] == expected


def test_hiding_meta_features_reranks_without_training(explorer, monkeypatch):
    ranker, curves = get_case("regular")
    original = get_scene(explorer)
    monkeypatch.setattr(type(ranker), "fit", None)

    explorer.controls.meta_features_checkbox.value = True
    assert_ranks(get_scene(explorer), ranker, replace(curves, meta_features=None))
    assert get_scene(explorer)["datasetPath"] != original["datasetPath"]

    explorer.controls.reset_button.click()
    assert get_scene(explorer) == original


class RateForecaster(LatestScoreForecaster):
    """Favors a high learning rate, if one is logged."""

    def _forecast(self, curves):
        if curves.run_learning_rates is not None:
            curves = replace(curves, scores=curves.run_scores - 10 * curves.run_learning_rates)
        return super()._forecast(curves)


def test_hiding_learning_rate_is_offered_only_if_curves_have_one():
    ranker, curves = RateForecaster(), make_search(diverged_runs=())
    assert explore(ranker, curves).controls.learning_rate_checkbox.layout.display == "none"

    curves = replace(curves, learning_rates=0 * curves.run_scores + np.arange(8)[:, None])
    explorer = explore(ranker, curves)
    explorer.controls.learning_rate_checkbox.value = True

    scene = get_scene(explorer)
    assert explorer.controls.learning_rate_checkbox.layout.display is None
    assert_ranks(scene, ranker, hide_learning_rate(curves))
    assert scene["whatIf"]["original"]["ranks"][0][-1] == [8, 7, 6, 5, 4, 3, 2, 1] != scene["ranks"][0][-1]


def test_moved_curve_persists_across_models_but_not_datasets():
    ranker, curves = get_case("regular")
    other_ranker = fit_ranker(ranker.history, seed=1)
    explorer = explore({"one": ranker, "other": other_ranker}, curves)
    controls, original = explorer.controls, get_scene(explorer)

    controls.state.marked = "a0003"
    controls.move_slider.value = -100
    scene = get_scene(explorer)
    assert (
        scene["scores"][3][:-1] == np.min(original["scores"], 0)[:-1].tolist() != original["scores"][3][:-1]
    )
    assert scene["trueRanks"] == original["trueRanks"]
    assert scene["whatIf"]["original"] == original

    controls.model_menu.value = 1
    assert_ranks(get_scene(explorer), other_ranker, move_curve(curves, "a0003", -1))

    controls.dataset_menu.index = 0 if controls.dataset_menu.index else 1
    assert "whatIf" not in get_scene(explorer)


def test_moving_a_run_without_scores_shows_an_error():
    curves = make_synthetic_curves(1).hide((np.arange(8) == 0)[:, None])
    explorer = explore(make_ranker("last_value"), curves)

    explorer.controls.move_slider.value = 30

    assert explorer.controls.state.error == "a0000 has no curve to move."
    assert "whatIf" not in get_scene(explorer)


def test_move_curve_respects_direction_missing_scores_and_divergence():
    scores = np.array([[[4, np.nan, np.inf, 9], [2, 2, 2, 2], [6, 6, 6, 6]]], float)
    curves = replace(make_synthetic_curves(1, 3, 4), scores=scores, direction="minimize")

    np.testing.assert_equal(move_curve(curves, "a0000", 0.5).scores[0], [[3, np.nan, 4, 9], *scores[0, 1:]])
    np.testing.assert_equal(move_curve(curves, "a0000", -0.5).scores[0, 0], [5, np.nan, np.inf, 9])


def test_callback_error_is_raised_and_shown(explorer, monkeypatch):
    ranker, curves = get_case("regular")
    with monkeypatch.context() as patch:
        patch.setattr(type(ranker), "unroll", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            explorer.controls.meta_features_checkbox.value = True
        with pytest.raises(ZeroDivisionError):
            explore(ranker, curves)
    assert "ZeroDivisionError" in explorer.controls.state.error

    explorer.controls.meta_features_checkbox.value = False
    assert explorer.controls.state.error == ""


def test_full_page_keeps_quick_picks(explorer, monkeypatch):
    monkeypatch.setattr(explorer_module, "MAX_PAGE_SCORE_COUNT", 1)

    data = decode_page(explorer.to_html())

    [model] = data["models"]
    assert {scene["dataset"] for scene in model["scenes"]} == set(model["quickPicks"].values())
    assert data["datasetCount"] == len(get_case("regular")[1].datasets)


def test_invalid_arguments_raise_input_error(explorer):
    ranker, curves = get_case("regular")
    calls_by_message = {
        "got 'imfas'": lambda: explore("imfas", curves),
        "planned": lambda: explore(make_ranker("imfas_zero"), replace(make_search(), planned=None)),
        "not fitted": lambda: explore(make_ranker("imfas"), curves),
        "at least one ranker": lambda: explore({}, curves),
        "got a DataFrame": lambda: explore(ranker, curves.to_long()),
        "dataset 'nope'": lambda: explore(ranker, curves, "nope"),
        "f1": lambda: explore(ranker, replace(curves, metric="f1")),
        "from 0 to 6, got 1.5": lambda: explore(ranker, curves, prefix=1.5),
        "from 0 to 6, got 7": lambda: explorer.picture(7),
        "at least one figure": lambda: flipbook({}, "step"),
    }

    for message, call in calls_by_message.items():
        with pytest.raises(InputError, match=message):
            call()
