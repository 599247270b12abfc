"""The plan, the target, and what is known of each run."""

import numpy as np
import pandas as pd
import pytest

from imfas_core import InputError
from tests.support.logs import get_run_column, read_losses, write_files

nan, inf = np.nan, np.inf


def build_epoch_table(runs, dataset="d", first_epoch=0):
    """Return a long table from {run: a score per epoch}."""
    records = [
        (dataset, name, first_epoch + i, x) for name, scores in runs.items() for i, x in enumerate(scores)
    ]
    return pd.DataFrame(records, columns=["dataset", "algorithm", "epoch", "loss"])


def build_step_table(steps, dataset="d"):
    """Return a long table of two runs, in which each score equals its step as logged."""
    return pd.concat(
        pd.DataFrame({"dataset": dataset, "algorithm": name, "step": steps, "loss": steps}) for name in "ab"
    )


@pytest.mark.parametrize(
    ("steps", "planned", "fidelities"),
    [
        ([0, 1, 2], 3, [1, 2, 3]),
        ([1, 2, 3], 3, [1, 2, 3]),
        ([0, 1, 2, 3], 3, [0, 1, 2, 3]),  # a score before training
        ([0, 1], 50, [1, 2, 50]),
        ([1, 2], 3, [1, 2, 3]),
        ([0, 250, 500], 1000, [0, 250, 500, 1000]),
        ([0, 5, 9], 10, [1, 6, 10]),
        ([4, 9], 20, [5, 10, 20]),
        ([1, 3, 9], 27, [1, 3, 9, 27]),
        ([2048, 4096, 6144], 5000, [2048, 4096, 5000]),  # the last round overshoots
        ([0.25, 0.5], 1, [0.25, 0.5, 1]),
    ],
)
def test_fidelities_count_training_done_and_end_at_the_plan(steps, planned, fidelities):
    curves = read_losses(build_step_table(steps), planned=planned)
    assert (curves.fidelities.tolist(), curves.planned.tolist()) == (fidelities, [planned])
    np.testing.assert_array_equal(curves.scores[0, 0], [*steps, nan][: len(fidelities)])


def test_plan_is_not_inferred_from_the_last_step():
    curves = read_losses(build_step_table([0, 1, 2]))
    assert curves.planned is None and curves.fidelities.tolist() == [0, 1, 2]


def test_run_past_the_plan_and_invalid_plans_are_rejected():
    with pytest.raises(InputError, match=r"reached 900, counted in 'step', past the plan of 20.*`planned`"):
        read_losses(build_step_table([300, 600, 900]), planned=20)
    for planned in (0, -1, nan, "20", True, {"other": 5}, {"d": None}, 1):
        with pytest.raises(InputError, match="`planned`"):
            read_losses(build_step_table([1, 2]), planned=planned)


def test_searches_with_different_plans_use_fractions():
    curves = read_losses(
        pd.concat([build_step_table([0, 1], "x"), build_step_table([1, 2, 3], "a")]), planned={"x": 2, "a": 4}
    )
    assert (curves.fidelities.tolist(), curves.planned.tolist()) == ([0.25, 0.5, 0.75, 1], [4, 2])
    np.testing.assert_array_equal(curves.scores[:, 0], [[1, 2, 3, nan], [nan, 0, nan, 1]])
    assert curves.runs["fidelity"].tolist() == [3, 3, 2, 2]


@pytest.mark.parametrize("planned", [None, 3])
def test_searches_that_count_from_0_and_from_1_share_a_final_fidelity(planned):
    curves = read_losses(
        pd.concat(
            [
                build_step_table([0, 1, 2], "x"),
                build_step_table([1, 2, 3], "y"),
                build_step_table([0, 1, 2, 3], "z"),
            ]
        ),
        planned=planned,
    )
    assert curves.scores[:, 0, -1].tolist() == [2, 3, 3]


def test_best_score_is_taken_before_thinning():
    scores = np.full(1000, 5.0)
    scores[332] = 1
    curves = read_losses(
        build_epoch_table({"a": scores, "b": np.full(1000, 4.0)}), target="best", planned=1000
    )
    assert curves.target == "best" and len(curves.fidelities) < 50
    np.testing.assert_array_equal(curves.scores[0, 0], np.where(curves.fidelities >= 333, 1, 5))


def sample_early_stopped_curve(rng, stopping_count):
    scores = list(np.arange(rng.integers(2, 25), 0, -1.0))
    return scores + list(2 + rng.random(stopping_count))


def test_early_stopped_runs_are_complete_and_a_running_one_is_not():
    rng = np.random.default_rng(0)
    runs = {f"r{i}": sample_early_stopped_curve(rng, 3) for i in range(10)} | {
        "running": sample_early_stopped_curve(rng, 2)
    }
    curves = read_losses(build_epoch_table(runs), target="best", planned=30)
    np.testing.assert_array_equal(curves.scores[0, :, -1], [1] * 10 + [nan])
    assert curves.runs["state"].tolist() == ["complete"] * 10 + [""]
    assert np.isnan(read_losses(build_epoch_table(runs), planned=30).final_utilities).all()


@pytest.mark.slow
def test_running_runs_are_not_detected_as_early_stopped():
    rng = np.random.default_rng(0)
    for max_length in (3, 4, 6, 12) * 5:
        lengths = rng.integers(rng.choice([1, max_length]), max_length + 1, 30)
        runs = {
            f"r{i}": 1 / np.arange(1, length + 1) + rng.normal(0, 0.2, length)
            for i, length in enumerate(lengths)
        }
        assert np.isnan(read_losses(build_epoch_table(runs), target="best", planned=30).final_utilities).all()


def test_diverged_run_keeps_its_best_score():
    curves = read_losses(
        build_epoch_table({"a": [3, 2, inf], "b": [4, 5, 3, 3], "c": [inf]}), target="best", planned=4
    )
    np.testing.assert_array_equal(curves.scores[0], [[3, 2, 2, 2], [4, 4, 3, 3], [inf] * 4])
    assert curves.runs["state"].tolist() == ["failed", "", "failed"]


def test_thinning_keeps_last_points_and_the_step_of_divergence():
    steps = np.arange(1.0, 1001)
    runs = {"a": steps, "b": steps, "diverged": np.where(steps < 625, steps, inf), "late": steps[:997]}
    curves = read_losses(build_epoch_table(runs | {"short_run": steps[:13]}, first_epoch=1), planned=1000)
    points_by_run = dict(list(curves.to_long().groupby("algorithm")))
    assert (
        points_by_run["short_run"]["loss"].tolist()
        == points_by_run["short_run"]["fidelity"].tolist()
        == list(range(1, 14))
    )
    assert points_by_run["late"].iloc[-1][["fidelity", "loss"]].tolist() == [997, 997]
    assert points_by_run["diverged"].query("loss > 1e9")["fidelity"].agg(["min", "max"]).tolist() == [
        625,
        1000,
    ]


def test_thinning_keeps_the_last_score_of_many_runs_and_finishes_none():
    curves = read_losses(
        build_epoch_table({f"r{n:03}": np.arange(1.0, n + 1) for n in range(1, 300)}, first_epoch=1),
        planned=300,
    )
    assert len(curves.fidelities) < 150 and np.isnan(curves.final_utilities).all()
    assert np.nanmax(curves.scores[0], 1).tolist() == curves.runs["fidelity"].tolist() == list(range(1, 300))


def test_run_table_has_the_latest_score_and_the_last_row():
    runs = read_losses(build_epoch_table({"a": [3, 2, nan, nan], "b": [4, 3, 1], "c": [nan]}), planned=9).runs
    assert runs["run"].tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(
        runs[["fidelity", "score", "logged_to"]], [[2, 2, 4], [3, 1, 3], [nan, nan, 1]]
    )


def test_empty_rows_count_as_logged_unless_they_are_padding():
    unscored_runs = {"a": [3, nan, nan], "b": [3, nan, nan]}
    assert read_losses(build_epoch_table(unscored_runs | {"c": [3, 2, 1]}), planned=9).runs[
        "logged_to"
    ].tolist() == [
        3,
        3,
        3,
    ]
    assert read_losses(build_epoch_table(unscored_runs | {"c": [3, 2, nan]}), planned=9).runs[
        "logged_to"
    ].tolist() == [
        1,
        1,
        2,
    ]


def test_own_plan_is_kept_and_planned_does_not_reopen_a_finished_run(tmp_path):
    for name, epoch_limit, rows in (
        ("finished", 2, "1,4 2,3"),
        ("short", 4, "1,4"),
        ("long", 8, "1,5"),
        ("extended", 1, "1,5 2,4 3,3"),
    ):
        write_files(
            tmp_path / name, {"args.yaml": f"epochs: {epoch_limit}\n", "results.csv": f"epoch,loss {rows}"}
        )

    for planned, expected_plan, expected_long_plan in ((None, 8, 8), (20, 20, 8), (6, 6, 6)):
        curves = read_losses(tmp_path, planned=planned)
        assert curves.planned.tolist() == [expected_plan]
        expected = {"finished": 2, "short": 4, "long": expected_long_plan, "extended": nan}
        assert get_run_column(curves, "planned") == pytest.approx(expected, nan_ok=True)
        assert get_run_column(curves, "state") == {
            "finished": "complete",
            "short": "",
            "long": "",
            "extended": "",
        }


def test_integer_hyperparameters_stay_integers():
    hyperparameters = pd.DataFrame({"width": [64, 128], "scale": [1.0, 2.0]}, ["a", "b"])
    table = read_losses(
        build_epoch_table({"a": [1], "b": [2], "c": [3]}), algorithm_features=hyperparameters
    ).algorithm_features
    assert [dtype.kind for dtype in table.dtypes] == ["i", "f"] and table["width"].isna().tolist()[2]
