"""Seeds, alignment, thinning and divergence."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from imfas_core import make_ranker
from tests.support.logs import read_losses, write_files


def build_table(runs):
    """Return a long table from {(dataset, algorithm, seed): steps}, in which each score equals its step."""
    keys = ("dataset", "algorithm", "seed")
    frames = [
        pd.DataFrame(dict(zip(keys, key, strict=True)) | {"step": list(steps)}) for key, steps in runs.items()
    ]
    return pd.concat(frames, ignore_index=True).assign(loss=lambda rows: rows["step"] * 1.0)


def test_seeds_are_averaged_over_those_with_a_score():
    rows = build_table({("d", "a", 0): [1, 2, 3], ("d", "a", 1): [1, 2], ("d", "b", 0): [1, 2]})
    rows["loss"] += 10 * rows["seed"]
    for source in (rows, rows.drop(columns="seed"), rows[::-1]):
        np.testing.assert_array_equal(read_losses(source).scores, [[[6, 7, 3], [1, 2, np.nan]]])


def test_seeds_are_aligned_before_they_are_averaged():
    rows = build_table({("d", "a", 0): [8, 19, 25], ("d", "a", 1): [10, 17, 25]})
    assert read_losses(rows, fidelities=[10, 20]).scores.ravel().tolist() == [9, 18]


@pytest.mark.parametrize("seed", range(5))
def test_user_grid_agrees_with_regrid_and_merge_asof(seed):
    rng = np.random.default_rng(seed)
    rows = build_table({("d", f"a{i}", 0): range(1, rng.integers(2, 90)) for i in range(6)}).sample(
        frac=0.9, random_state=seed
    )
    grid = np.array([2.5, 10, 11, 40, 70, 200])
    curves = read_losses(rows, fidelities=grid)
    np.testing.assert_array_equal(curves.scores, read_losses(rows).regrid(grid).scores)
    aligned = curves.to_long().dropna().sort_values("fidelity")
    logged = rows.astype({"step": float}).sort_values("step")
    joined = pd.merge_asof(aligned, logged, left_on="fidelity", right_on="step", by="algorithm")
    assert len(joined) and joined["loss_x"].equals(joined["loss_y"])


def test_thinned_grid_of_running_curves_is_a_prefix_of_the_history_grid():
    history = read_losses(build_table({("d", name, 0): range(0, 20_000, 7) for name in "abc"}))
    assert 15 < len(history.fidelities) < 40
    assert history.fidelities[[0, 1, -1]].tolist() == [0, 7, 19_999]
    assert (history.scores == history.fidelities).all()
    running = read_losses(build_table({("new", name, 0): range(0, 1100, 7) for name in "abc"})).regrid(
        history.fidelities
    )
    reached = history.fidelities < 1100
    assert (running.scores[..., reached] == history.fidelities[reached]).all()
    assert np.isnan(running.scores[..., ~reached]).all()


def test_scattered_steps_are_thinned_and_finished_runs_keep_a_final_score():
    rng = np.random.default_rng(0)
    runs = {(f"d{i % 20}", f"a{i // 20}", 0): np.sort(rng.uniform(0, 1000, 150)) for i in range(400)}
    rows = build_table(runs | {("d0", "pruned", 0): np.arange(1, 850, 7.1)})
    tracemalloc.start()
    curves = read_losses(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # the dense array of all steps would take 200 MB
    assert not (curves.scores > curves.fidelities).any()
    final_scores = curves.to_horizon().final_utilities
    assert np.isfinite(final_scores[:, :20]).mean() > 0.95
    assert np.isnan(final_scores[:, 20]).all()


def test_schedules_that_end_a_few_steps_apart_share_a_final_fidelity():
    runs = {"a": range(5, 51, 5), "b": range(5, 51, 5), "c": range(3, 50, 3), "pruned": range(3, 46, 3)}
    curves = read_losses(build_table({("d", name, 0): steps for name, steps in runs.items()}))
    np.testing.assert_array_equal(curves.scores[0, :, -1], [50, 50, 48, np.nan])


@pytest.mark.parametrize("length", [10, 1234])
def test_one_long_run_does_not_move_the_final_fidelity(length):
    runs = {(d, a, 0): range(1, length + 1) for d in "xyz" for a in "abc"}
    runs["x", "a", 0], runs["y", "b", 0] = range(1, 9 * length), range(1, length)
    curves = read_losses(build_table(runs))
    assert curves.fidelities[-1] == 9 * length - 1  # the longest run keeps all its steps
    final_scores = make_ranker("average_rank").fit(curves).history.scores[..., -1]
    np.testing.assert_array_equal(final_scores, [[length] * 3, [length, np.nan, length], [length] * 3])


def test_steps_that_differ_by_rounding_are_merged():
    assert len(read_losses(build_table({("d", "a", 0): [0.1 + 0.2], ("d", "b", 0): [0.3]})).fidelities) == 1
    assert len(read_losses(build_table({("d", "a", 0): [1e9, 1e9 + 1]})).fidelities) == 2


def test_trailing_nan_is_divergence_and_an_empty_cell_is_missing(tmp_path):
    runs = {"a": "3 2 1", "b": "3 nan", "c": "3 inf", "d": "3 ", "e": "3 NaN 1"}
    text = "".join(f"x,{name},{i},{x}\n" for name, run in runs.items() for i, x in enumerate(run.split(" ")))
    all_diverged = "z,a,0,1\nz,a,1,nan\nz,b,0,2\nz,b,1,nan\n"
    (path := tmp_path / "log.csv").write_text(
        f"dataset,algorithm,step,loss\n{text}young,b,0,nan\n{all_diverged}"
    )
    inf, nan = np.inf, np.nan
    curves = read_losses(path)
    np.testing.assert_array_equal(
        curves.scores[0], [[3, 2, 1], [3, inf, inf], [3, inf, inf], [3, nan, nan], [3, nan, 1]]
    )
    np.testing.assert_array_equal(curves.scores[1, 1], [inf, nan, nan])
    np.testing.assert_array_equal(curves.scores[2, :2], [[1, inf, nan], [2, inf, nan]])


def test_nan_at_the_end_of_a_wide_row_is_divergence(tmp_path):
    write_files(tmp_path, {"wide.csv": "run,1,2,3 a,.9,nan,nan b,.1,nan,.3 c,.2,,"})
    expected = [[0.9, -np.inf, -np.inf], [0.1, np.nan, 0.3], [0.2, np.nan, np.nan]]
    np.testing.assert_array_equal(read_losses(tmp_path, "accuracy", "maximize").scores[0], expected)


def test_nan_in_json_lines_of_several_runs_is_divergence(tmp_path):
    write_files(tmp_path, {"t.jsonl": '{"run":"a","step":1,"loss":NaN} {"run":"b","step":1,"loss":2}'})
    assert read_losses(tmp_path).scores.ravel().tolist() == [np.inf, 2]


def test_wide_table_that_may_be_padded_with_nan_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="2 of 3 rows end in nan"):
        read_losses(write_files(tmp_path, {"wide.csv": "run,1,2 a,1,nan b,2,nan c,3,2"}))
