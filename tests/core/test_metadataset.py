from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from imfas_core import InputError, MetaDataset, make_ranker
from imfas_core.metadataset import RUN_COLUMN_DEFAULTS, storage
from tests.support.synthetic import make_synthetic_curves


def make_single_run(fidelities, scores, **columns):
    table = pd.DataFrame(
        {"dataset": "d", "algorithm": "a", "fidelity": fidelities, "loss": scores, **columns}
    )
    return MetaDataset.from_long(table, metric="loss", direction="minimize")


def make_disjoint_searches(search_count=4, trial_count=3, epoch_count=5):
    """Return searches that share no trial, with plans, seconds, learning rates and a table of runs."""
    searches, trials, epochs = np.indices((search_count, trial_count, epoch_count)).reshape(3, -1)
    losses, learning_rates = np.random.default_rng(0).random((2, len(searches)))
    table = pd.DataFrame(
        {
            "dataset": searches,
            "algorithm": searches * trial_count + trials,
            "fidelity": epochs + 1,
            "loss": losses,
            "seconds": epochs + 0.5,
            "learning_rate": learning_rates,
        }
    )
    runs = table.loc[epochs == 0, ["dataset", "algorithm"]].astype(str).assign(run="007", state="pruned")
    planned = np.arange(1, search_count + 1) * epoch_count
    return MetaDataset.from_long(
        table, metric="loss", direction="minimize", planned=planned, target="best", runs=runs
    )


def test_long_table_round_trips_with_unstarted_runs():
    curves = make_synthetic_curves(gaps=0.6)

    actual = MetaDataset.from_long(curves.to_long(), metric="accuracy", direction="maximize")

    assert_array_equal(actual.scores, curves.scores)
    assert actual.listed.all()


def test_long_table_round_trips_with_seconds_and_learning_rates():
    curves = make_disjoint_searches()

    actual = MetaDataset.from_long(curves.to_long(), metric="loss", direction="minimize")

    assert_array_equal(actual.run_seconds, curves.run_seconds)
    assert_array_equal(actual.run_learning_rates, curves.run_learning_rates)


def test_from_long_averages_repeated_rows():
    assert_array_equal(make_single_run([1, 1, 1, 2], [1, 2, nan, 5]).scores, [[[1.5, 5]]])


def test_from_long_rejects_more_cells_than_limit():
    labels = np.arange(11_000)
    table = pd.DataFrame({"dataset": labels, "algorithm": labels, "fidelity": labels, "loss": 1.0})

    with pytest.raises(InputError, match="limit"):
        MetaDataset.from_long(table, metric="loss", direction="minimize")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"direction": "max"}, "Did you mean 'maximize'|Choose from 'maximize'"),
        ({"planned": 0}, "`planned` must be a number above 0"),
        ({"planned": [1, 2]}, "one per dataset"),
        ({"learning_rates": np.ones(3)}, r"`learning_rates` must have shape \(24, 8, 6\)"),
        ({"learning_rate_feature": "rat"}, "Did you mean 'rate'"),
        ({"fidelities": np.ones(6)}, "increasing"),
        ({"fidelities": np.arange(3.0)}, r"`scores` must be an array of shape \(24, 8, 3\)"),
        ({"algorithms": ("a",) * 8}, "distinct"),
    ],
)
def test_constructor_rejects_invalid_members(synthetic_curves, members, message):
    with pytest.raises(InputError, match=message):
        replace(synthetic_curves, **members)


def test_regrid_uses_no_later_score_and_does_not_extend_a_run():
    run = make_single_run([1.5, 1.8, 4, 4.5], [10, 20, 30, 40], learning_rate=[0.4, 0.3, 0.2, 0.1])

    regridded = run.regrid(np.arange(1.0, 6))

    assert_array_equal(regridded.run_scores, [[nan, 20, nan, 30, nan]])
    assert_array_equal(regridded.run_learning_rates, [[nan, 0.3, nan, 0.2, nan]])


def test_regrid_tolerates_rounding_error_in_fidelities():
    assert_array_equal(make_single_run([0.1 + 0.2], [7]).regrid(np.array([0.3, 1])).run_scores, [[7, nan]])


def test_truncate_hides_everything_that_was_logged_later():
    curves = make_disjoint_searches().truncate(2)

    for array in (curves.run_scores, curves.run_seconds, curves.run_learning_rates):
        assert np.isfinite(array[:, :2]).all()
        assert np.isnan(array[:, 2:]).all()
    assert curves.runs is None


def test_features_are_joined_by_label(synthetic_curves):
    curves = replace(synthetic_curves, meta_features=synthetic_curves.meta_features[::-1])

    assert curves.select(["d0003", "d0001"]).meta_features.equals(synthetic_curves.meta_features.iloc[[3, 1]])


def test_folds_test_each_dataset_once(synthetic_curves):
    folds, datasets = synthetic_curves.folds(5), list(synthetic_curves.datasets)

    assert sorted(dataset for _, test in folds for dataset in test.datasets) == datasets
    assert all(sorted(train.datasets + test.datasets) == datasets for train, test in folds)


def test_splits_reject_invalid_sizes(synthetic_curves):
    with pytest.raises(InputError, match="`test_share` must be a fraction from 0 to 1, got 20"):
        synthetic_curves.split(test_share=20)
    with pytest.raises(InputError, match="`count` must be an integer >= 2, got 1"):
        synthetic_curves.folds(1)
    with pytest.raises(InputError, match="25 subsets needs as many datasets, got 24"):
        synthetic_curves.folds(25)


def test_checksum_depends_on_every_member_but_source():
    curves = make_disjoint_searches()
    changes = [
        {},
        {"scores": curves.run_scores + 1e-9},
        {"learning_rates": None},
        {"learning_rates": curves.run_learning_rates * 2},
        {"metric": "f1"},
        {"meta_features": pd.DataFrame({"size": 1.0}, list(curves.datasets))},
        {"planned": 7},
        {"target": "last"},
        {"runs": curves.runs.assign(state="failed")},
    ]

    assert len({replace(curves, **change).checksum for change in changes}) == len(changes)
    assert replace(curves, source="elsewhere").checksum == curves.checksum


def test_to_horizon_ignores_a_single_longer_dataset(synthetic_curves):
    hidden = np.zeros(synthetic_curves.shape, bool)
    hidden[1:, :, 4:] = True

    assert_array_equal(synthetic_curves.hide(hidden).to_horizon().scores, synthetic_curves.scores[..., :4])
    assert synthetic_curves.to_horizon() is synthetic_curves


def test_to_horizon_keeps_a_plan_that_no_run_has_reached():
    assert make_disjoint_searches().truncate(2).to_horizon().shape[2] == 5


def test_select_matches_indexing_of_dense_arrays():
    curves = make_disjoint_searches()
    dataset_indices, algorithm_indices = [2, 0], np.random.default_rng(0).permutation(12)[:7]

    subset = curves.select(
        np.array(curves.datasets)[dataset_indices], np.array(curves.algorithms)[algorithm_indices]
    )

    for name in ("scores", "seconds", "learning_rates"):
        expected = getattr(curves, name)[np.ix_(dataset_indices, algorithm_indices)]
        assert_array_equal(getattr(subset, name), expected)
    assert_array_equal(curves.own("1").scores[0], curves.scores[1, curves.listed[1]])


def test_replace_keeps_sparse_and_dense_arrays_consistent():
    curves = make_disjoint_searches()
    listed = np.random.default_rng(0).random(curves.listed.shape) < 0.5

    assert_array_equal(replace(curves, listed=listed).scores, np.where(listed[..., None], curves.scores, nan))
    assert_array_equal(replace(curves, scores=curves.scores * 2).run_scores, curves.run_scores * 2)


def test_disjoint_searches_are_ranked_and_saved_without_dense_scores(monkeypatch, tmp_path):
    monkeypatch.setattr(storage, "MAX_CELLS", 200)
    curves = make_disjoint_searches()
    history, new = curves.split()

    curves.save(tmp_path / "saved")
    ranker = make_ranker("last_value").fit(history.select(algorithms=history.algorithms[1:]))

    assert MetaDataset.load(tmp_path / "saved").checksum == curves.checksum
    assert ranker.align(new.own(new.datasets[0])).shape == (1, 3, 5)
    assert len(ranker.rank(curves)) == 12
    assert ranker.cost(curves).tolist() == [3] * 4
    with pytest.raises(InputError, match="4 datasets × 12 algorithms × 5 fidelities"):
        _ = curves.scores


def test_plan_target_and_runs_follow_select_and_regrid():
    curves = make_disjoint_searches().select(["3", "1"]).regrid(np.array([1.0, 5]))

    assert (curves.planned.tolist(), curves.target) == ([20, 10], "best")
    assert curves.runs["dataset"].tolist() == list("111333")
    assert set(curves.runs["run"]) == {"007"}


def test_run_table_has_defaults_for_absent_columns_and_added_candidates():
    curves = make_disjoint_searches(search_count=1)

    runs = curves.with_candidates([*curves.algorithms, "new"], np.arange(4) == 3).runs.set_index("algorithm")

    assert set(RUN_COLUMN_DEFAULTS) <= set(runs.columns)
    assert runs["state"].to_dict() == {"0": "pruned", "1": "pruned", "2": "pruned", "new": ""}
    assert runs[["planned", "updated_at"]].isna().all(axis=None)
