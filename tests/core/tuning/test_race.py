"""The race with a history of its candidates, and the rules of asking and telling."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from imfas_core import InputError, MetaDataset, Race, make_ranker
from imfas_core.utils.curves import compute_training_cost
from imfas_core.utils.errors import MissingMetaFeatures
from tests.core.tuning.race_support import LatestScoreForecaster
from tests.support.synthetic import make_synthetic_curves

HISTORY, HELD_OUT = make_synthetic_curves(40, 12, 6).split()
NEW_CURVES = HELD_OUT.select(HELD_OUT.datasets[0])
BEST_ALGORITHM = NEW_CURVES.algorithms[NEW_CURVES.final_utilities.argmax()]


def fit_forecaster(history=HISTORY):
    return make_ranker("joint_gaussian").fit(history)


def create_race(budget=3.0, curves=NEW_CURVES, history=HISTORY, **options):
    return Race(fit_forecaster(history), budget, curves=curves.truncate(0), **options)


def get_value(job, curves=NEW_CURVES, attribute="scores"):
    cell = 0, curves.algorithms.index(job.algorithm), curves.fidelities.searchsorted(job.fidelity)
    return getattr(curves, attribute)[cell]


def run_to_end(race, curves=NEW_CURVES):
    while job := race.ask():
        race.tell(job, get_value(job, curves))
    return race


def get_jobs(race):
    return race.log.drop(columns="score")


def get_order_columns(race):
    return race.ranking().loc[:, :"p_best"]


@pytest.mark.parametrize("resume", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_budget_holds_with_pending_jobs_ending_in_any_order(resume, seed):
    rng = np.random.default_rng(seed)
    race = create_race(rng.uniform(1, 6), resume=resume)
    while True:
        while len(race.pending) < 3 and race.ask():
            assert race.remaining > -1e-9
        if not race.pending:
            break
        assert len({job.algorithm for job in race.pending}) == len(race.pending)
        job = race.pending[rng.integers(len(race.pending))]
        race.tell(job, get_value(job))

    cost = compute_training_cost(~np.isnan(race.curves.scores[0]), NEW_CURVES.fidelities, resume)
    assert cost == pytest.approx(race.spent)
    assert race.budget - 1 < cost <= race.budget + 1e-9


def test_ample_budget_finds_the_best_candidate():
    race = run_to_end(create_race(100))

    assert race.ranking().loc[0, ["algorithm", "p_best"]].tolist() == [BEST_ALGORITHM, 1]
    assert (race.best.algorithm, race.best.score) == (BEST_ALGORITHM, NEW_CURVES.final_utilities.max())


def test_direction_changes_no_job():
    history, curves = (
        replace(dataset, scores=-dataset.scores, direction="minimize") for dataset in (HISTORY, NEW_CURVES)
    )

    mirrored = run_to_end(create_race(curves=curves, history=history), curves)

    assert_frame_equal(get_jobs(mirrored), get_jobs(run_to_end(create_race())))


@pytest.mark.parametrize(("factor", "shift"), [(100, 0), (1e-3, 5)])
def test_unit_of_the_scores_changes_no_job_and_no_rank(factor, shift):
    expected = run_to_end(create_race())

    actual = run_to_end(create_race(), replace(NEW_CURVES, scores=NEW_CURVES.scores * factor + shift))

    assert_frame_equal(get_jobs(actual), get_jobs(expected))
    assert_frame_equal(get_order_columns(actual), get_order_columns(expected), atol=1e-4)


@pytest.mark.parametrize("failure", [None, np.nan, np.inf])
def test_failed_job_drops_its_candidate(failure):
    race = create_race()
    job = race.ask()

    race.tell(job, failure)
    run_to_end(race)

    assert (race.log["algorithm"] == job.algorithm).sum() == 1
    assert race.spent > 2.8
    assert race.ranking().iloc[-1][["algorithm", "p_best"]].tolist() == [job.algorithm, 0]


def test_race_ends_if_every_candidate_fails():
    race = create_race(100)
    while job := race.ask():
        race.tell(job, None)

    assert len(race.log) == 12
    assert (race.ranking()["rank"] == 1).all()


def test_invalid_tell_raises_input_error_and_changes_nothing():
    race = create_race()
    job = race.ask()
    for arguments, message in [
        ((replace(job, fidelity=9), 0.5), "must be a job"),
        (("a0001", 0.5), "must be a job"),
        ((job, "high"), "must be a number"),
        ((job, 0.5, 3.0), "seconds"),
    ]:
        with pytest.raises(InputError, match=message):
            race.tell(*arguments)
    race.tell(job, 0.5)
    with pytest.raises(InputError, match="already told"):
        race.tell(job, 0.6)

    assert race.log["score"].tolist() == [0.5]


def test_initial_curves_are_free_and_not_repeated():
    race = run_to_end(Race(fit_forecaster(), 1, curves=NEW_CURVES.truncate(3)))

    assert race.log["start"].min() == 0.5
    assert race.spent == pytest.approx(1)


def test_meta_features_change_the_first_job():
    datasets = [{"size": size, "noise": noise} for size in (-2, 2) for noise in (-2, 2)]

    assert len({Race(fit_forecaster(), 1, meta_features=row).ask().algorithm for row in datasets}) > 1


def test_unknown_meta_features_warn():
    with pytest.warns(MissingMetaFeatures, match="'noise', 'size'"):
        Race(fit_forecaster(), 1, meta_features={"Size": 2})


def test_stop_at_ends_the_race_early():
    race = run_to_end(create_race(12, stop_at=0.8))

    assert race.ranking()["p_best"][0] >= 0.8
    assert race.spent < 11


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("method", "options"), [("imfas_zero", {}), ("imfas_plus", {"steps": 0})])
def test_joint_gaussian_takes_over_from_built_in_forecasters_and_says_so(method, options):
    ranker = make_ranker(method, **options).fit(HISTORY)

    actual, expected = (run_to_end(Race(forecaster, 2)) for forecaster in (ranker, fit_forecaster()))

    assert actual.ranker is ranker
    assert actual.forecaster.name == "joint_gaussian"
    assert "joint_gaussian" in repr(actual)
    assert_frame_equal(actual.log, expected.log)
    assert_frame_equal(get_order_columns(actual), get_order_columns(expected))


def test_custom_forecaster_is_used_even_with_a_history():
    forecaster = LatestScoreForecaster().fit(HISTORY)

    race = run_to_end(Race(forecaster, 3))

    assert race.forecaster is forecaster
    assert_frame_equal(race.ranking(), forecaster.rank(race.curves))


def test_threads_share_one_budget():
    race, interval = create_race(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(run_to_end, [race] * 4))
    finally:
        sys.setswitchinterval(interval)

    assert race.spent == pytest.approx(3)
    assert not race.log.duplicated(["algorithm", "fidelity"]).any()


def test_history_without_recurring_algorithms_needs_candidates():
    curves = make_synthetic_curves(1, 200, 4)
    table = curves.to_long()
    table["dataset"] = table["algorithm"].str[-1]
    forecaster = fit_forecaster(
        MetaDataset.from_long(
            table, metric="accuracy", direction="maximize", algorithm_features=curves.algorithm_features
        )
    )

    with pytest.raises(InputError, match="needs `candidates`"):
        Race(forecaster, 3)
    assert Race(forecaster, 3, candidates=[{"rate": 1}, {"rate": 2}]).ask().algorithm in ("rate=1", "rate=2")


def test_job_params_come_from_the_history():
    features = pd.DataFrame(
        {"units": 16.0 * np.arange(12), "depth": [3, np.nan] * 6, "rate": [1.0, 0.5] * 6, "solver": "adam"},
        list(HISTORY.algorithms),
    )
    forecaster = fit_forecaster(replace(HISTORY, algorithm_features=features))

    race = Race(forecaster, 9, candidates=["a0002", "a0005"])

    assert {job.algorithm: repr(job.params) for job in iter(race.ask, None)} == {
        "a0002": "{'units': 32, 'depth': 3, 'rate': 1.0, 'solver': 'adam'}",
        "a0005": "{'units': 80, 'rate': 0.5, 'solver': 'adam'}",
    }


def test_new_candidate_can_beat_the_portfolio():
    history = HISTORY.select(algorithms=sorted(set(HISTORY.algorithms) - {BEST_ALGORITHM}))

    assert run_to_end(create_race(5, history=history)).ranking()["algorithm"][0] == BEST_ALGORITHM


def test_job_fidelities_are_in_the_unit_of_planned():
    history = replace(HISTORY, fidelities=np.arange(10.0, 61, 10))
    race = Race(fit_forecaster(history), 2, planned=20, candidates=["a0001", "a0002"])
    while job := race.ask():
        race.tell(job, 0.5)

    assert sorted(set(race.log["fidelity"])) == [3, 7, 10, 13, 17, 20]


def test_target_best_keeps_the_best_score_so_far():
    race = Race(fit_forecaster(replace(HISTORY, target="best")), 1, candidates=["a0001"])
    for score in (0.5, 0.7, 0.6):
        race.tell(race.ask(), score)

    assert race.curves.scores[0, 0, :3].tolist() == [0.5, 0.7, 0.7]


@pytest.mark.parametrize("worker_count", [1, 4])
def test_jobs_that_stop_at_their_timeout_never_exceed_the_budget(worker_count):
    rng, budget = np.random.default_rng(0), 0.3 * NEW_CURVES.seconds[0, :, -1].sum()
    race, timed_out_names = create_race(budget, unit="seconds", resume=False), set()
    while jobs := [job for _ in range(worker_count) if (job := race.ask())]:
        for job in jobs:
            seconds = get_value(job, attribute="seconds") * rng.choice([1, 100], p=[0.7, 0.3])
            assert job.algorithm not in timed_out_names
            assert job.timeout >= job.cost
            if seconds > job.timeout:
                timed_out_names.add(job.algorithm)
            race.tell(job, None if seconds > job.timeout else get_value(job), min(seconds, job.timeout))

    assert timed_out_names
    assert race.spent <= budget
    assert not np.isinf(race.curves.scores).any()  # A timeout is not a failure.


@pytest.mark.parametrize("slowdown", [1, 50])
def test_budget_in_seconds_holds_on_a_slower_machine(slowdown):
    budget = 0.3 * slowdown * NEW_CURVES.seconds[0, :, -1].sum()
    race = create_race(budget, unit="seconds", resume=False)
    while job := race.ask():
        race.tell(job, get_value(job), cost=slowdown * get_value(job, attribute="seconds"))

    assert 0.7 * budget < race.spent <= budget


@pytest.mark.parametrize("unit", ["trainings", "seconds"])
def test_loaded_race_continues_as_if_uninterrupted(tmp_path, unit):
    race = create_race(4, unit=unit)
    for _ in range(4):
        job = race.ask()
        race.tell(job, get_value(job), cost=0.05 if unit == "seconds" else None)
    pending_job = race.ask()
    race.save(tmp_path / "saved.race")
    race.tell(pending_job, get_value(pending_job))

    loaded = run_to_end(Race.load(tmp_path / "saved.race"))

    assert_frame_equal(loaded.log, run_to_end(race).log)
    assert_frame_equal(loaded.ranking(), race.ranking())


def test_long_curves_have_at_most_twelve_integer_rungs():
    history = replace(make_synthetic_curves(10, 5, 40), fidelities=np.arange(1.0, 41))
    curves = history.select("d0000")

    race = run_to_end(create_race(5, curves, history), curves)

    assert race.log["fidelity"].dtype == int
    assert race.log["fidelity"].nunique() <= 12
    assert race.spent == pytest.approx(5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": -1}, ">= 0"),
        ({"budget": np.nan}, ">= 0"),
        ({"unit": "second"}, "Did you mean 'seconds'"),
        ({"stop_at": 80}, "probability"),
        ({"curves": HELD_OUT}, "one dataset"),
        ({"curves": NEW_CURVES, "planned": 3}, "to read_curves"),
        ({"planned": -3}, "> 0"),
        ({"candidates": []}, "list of names"),
        ({"candidates": "a0001"}, "list of names"),
        ({"candidates": {"rate": [1, 2]}}, "list of names"),
        ({"candidates": [{"rate": 1}] * 2}, "listed twice"),
        ({"ranker": LatestScoreForecaster()}, "needs `candidates`"),
        ({"ranker": LatestScoreForecaster(), "candidates": ["a"], "planned": 9}, "and `direction`"),
        ({"ranker": make_ranker("last_value")}, "must be a Forecaster"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        Race(**{"ranker": fit_forecaster(), "budget": 1} | options)
