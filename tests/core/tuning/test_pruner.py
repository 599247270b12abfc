"""imfas.Pruner and report_study, through real Optuna studies."""

import json
import pickle
import subprocess
import sys

import numpy as np
import optuna
import pytest
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState
from scipy.stats import norm

import imfas_core as imfas
from imfas_core.tuning.pruner import BEST_CONTEXT_COUNT, LATEST_CONTEXT_COUNT
from tests.core.tuning.optuna_helpers import (
    STEP_COUNT,
    STUB_STD,
    StubForecaster,
    add_trial,
    create_stub_pruner,
    create_study,
    make_flat_curve,
    report_scores,
    run_trial,
)

LEVELS = (0.6, 0.7, 0.4, 0.65, 0.2, 0.9, 0.3, 0.5, 0.88, 0.1)
EXPECTED_STOPS = [None, None, 2, 2, 2, None, 2, 2, None, 2]


def create_started_study(pruner=None, levels=(0.3, 0.5, 0.6, 0.4, 0.55)):
    study = create_study(pruner)
    for level in levels:
        add_trial(study, make_flat_curve(level))
    return study


def get_decisions(study):
    return [(len(trial.intermediate_values), trial.user_attrs) for trial in study.trials]


@pytest.fixture(scope="module")
def reference_study():
    study = create_study()
    for level in LEVELS:
        run_trial(study, make_flat_curve(level))
    return study


# The rule


def test_pruner_keeps_contenders_and_stops_others_at_second_report(reference_study):
    report_counts = [len(trial.intermediate_values) for trial in reference_study.trials]

    assert report_counts == [count or STEP_COUNT for count in EXPECTED_STOPS]


@pytest.mark.parametrize("target", ["last", "best"])
def test_pretrained_forecaster_keeps_best_trial_and_explains_stops(target):
    study = create_study(imfas.Pruner(STEP_COUNT, target=target), "minimize")
    decay = np.exp(-4 * np.arange(1, STEP_COUNT + 1) / STEP_COUNT)

    stops = [run_trial(study, 1 - level + 0.2 * decay) for level in LEVELS]

    assert study.best_trial.number == 5
    assert stops[9] <= 3
    attributes = study.trials[9].user_attrs
    assert attributes["imfas_chance"] <= attributes["imfas_threshold"]
    assert (
        attributes["imfas_forecast_low"] <= attributes["imfas_forecast"] <= attributes["imfas_forecast_high"]
    )
    assert attributes["imfas_leader"] == 5


def test_recorded_probability_and_threshold_follow_documented_formulas():
    study = create_started_study(create_stub_pruner(risk=0.2))

    assert run_trial(study, make_flat_curve(0.52)) == 2
    assert run_trial(study, make_flat_curve(0.1)) == 2

    first, second = (trial.user_attrs for trial in study.trials[-2:])
    assert first["imfas_chance"] == pytest.approx(norm.sf(0.6, 0.52, STUB_STD))
    assert first["imfas_threshold"] == pytest.approx(0.2 * 10 / 3 / 6 * (1 - 0.2**2))
    remaining_budget = 0.2 * 10 - 6 * first["imfas_chance"]
    assert second["imfas_threshold"] == pytest.approx(remaining_budget / 3 / 7 * (1 - 0.2**2))


@pytest.mark.slow
def test_fraction_of_studies_that_lose_best_trial_is_at_most_risk():
    """The stub is calibrated here: a final score differs from the earlier ones by its standard deviation."""
    rng, risk, study_count, lost_count, pruned_count = np.random.default_rng(0), 0.2, 40, 0, 0
    for _ in range(study_count):
        study = create_study(create_stub_pruner(3, risk=risk))
        levels = rng.normal(0, STUB_STD, 12)
        final_scores = levels + rng.normal(0, STUB_STD, 12)
        stops = [run_trial(study, scores) for scores in np.column_stack([levels, levels, final_scores])]
        lost_count += stops[final_scores.argmax()] is not None
        pruned_count += len(stops) - stops.count(None)

    assert lost_count / study_count <= risk
    assert pruned_count > 3 * study_count


def test_higher_risk_trains_fewer_steps_and_zero_never_prunes():
    def count_steps(risk):
        study = create_study(create_stub_pruner(risk=risk))
        return sum(run_trial(study, make_flat_curve(level)) or STEP_COUNT for level in LEVELS)

    assert count_steps(0) == STEP_COUNT * len(LEVELS) > count_steps(0.02) > count_steps(0.5)
    assert run_trial(create_started_study(create_stub_pruner(risk=0)), [np.nan] * STEP_COUNT, value=0) is None


def test_minimizing_mirrors_maximizing(reference_study):
    study = create_study(direction="minimize")

    assert [run_trial(study, make_flat_curve(-level)) for level in LEVELS] == EXPECTED_STOPS

    actual, expected = study.trials[3].user_attrs, reference_study.trials[3].user_attrs
    assert actual["imfas_chance"] == pytest.approx(expected["imfas_chance"])
    assert actual["imfas_forecast_low"] == -expected["imfas_forecast_high"]


# Steps and planned lengths


@pytest.mark.parametrize("planned", [STEP_COUNT, None, lambda trial: STEP_COUNT])
@pytest.mark.parametrize("first_step", [0, 1])
def test_decisions_are_equal_for_any_form_of_planned_and_step_origin(planned, first_step, reference_study):
    study = create_study(create_stub_pruner(planned))

    for level in LEVELS:
        run_trial(study, make_flat_curve(level), range(first_step, first_step + STEP_COUNT))

    assert get_decisions(study) == get_decisions(reference_study)


def test_score_before_training_is_ignored(reference_study):
    study = create_study()

    for level in LEVELS:
        run_trial(study, [-level, *make_flat_curve(level)], range(STEP_COUNT + 1))

    assert [(count - 1, reason) for count, reason in get_decisions(study)] == get_decisions(reference_study)


@pytest.mark.parametrize("planned", [100, None])
@pytest.mark.parametrize(
    "steps", [range(20, 101, 20), range(19, 100, 20), range(0, 100, 20), [1, 3, 9, 27, 100]]
)
def test_sparse_reports_are_pruned(planned, steps):
    study = create_study(create_stub_pruner(planned))

    stops = [run_trial(study, make_flat_curve(level, 5), steps) for level in (0.5, 0.9, 0.1)]

    assert stops[:2] == [None, None]
    assert stops[2] <= 3


@pytest.mark.parametrize("planned", [STEP_COUNT, None])
@pytest.mark.parametrize("steps", [range(1, 11), range(10), range(1, 10, 2), range(0, 10, 3)])
@pytest.mark.parametrize("last_score", [-5, np.nan])
def test_last_report_is_never_pruned(planned, steps, last_score):
    study = create_study(create_stub_pruner(planned))
    run_trial(study, [0.5] * len(steps), steps)

    assert run_trial(study, [0.6] * (len(steps) - 1) + [last_score], steps, value=0) is None


@pytest.mark.parametrize("planned", ["epochs", lambda trial: trial.params["epochs"], None])
def test_trials_with_different_epoch_counts_are_compared_by_own_progress(planned):
    pruner = create_stub_pruner(planned)
    study = create_study(pruner)
    run_trial(study, np.arange(1, 11) / 10, params={"epochs": 10})

    assert run_trial(study, [2, 2, -5], params={"epochs": 3}) is None
    assert run_trial(study, np.arange(1, 21) / 20 - 1, params={"epochs": 20}) == 2

    scores = pruner.ranker.inputs[-1].run_scores
    assert scores.shape[1] == 20
    assert scores[:2, 1].tolist() == pytest.approx([0.1 - 1, 0.1])


@pytest.mark.parametrize("planned", [800, None])
def test_trials_with_different_steps_per_epoch_are_compared_by_epoch(planned):
    pruner = create_stub_pruner(planned)
    study = create_study(pruner)
    run_trial(study, np.arange(1, 11) / 10, range(10, 101, 10))

    run_trial(study, np.arange(1, 11) / 10 - 1, range(80, 801, 80))

    scores = pruner.ranker.inputs[-1].run_scores
    assert scores[:, :2].tolist() == [pytest.approx([-0.9, -0.8]), pytest.approx([0.1, 0.2])]


@pytest.mark.parametrize("planned", [500, None])
def test_trials_with_different_report_intervals_are_compared_by_step(planned):
    pruner = create_stub_pruner(planned, risk=1e-9)
    study = create_study(pruner)

    for index, interval in enumerate((5, 2, 10)):
        steps = range(interval, 501, interval)
        run_trial(study, [10 * index + step / 500 for step in steps], steps)

    scores = pruner.ranker.inputs[-1].run_scores
    np.testing.assert_allclose(scores[:, :40] % 10, [np.arange(1, 41) / 50] * 3)


def test_frequent_reports_need_few_forecasts():
    pruner = create_stub_pruner(500)
    study = create_study(pruner)

    stops = [run_trial(study, make_flat_curve(level, 500)) for level in (0.5, 0.6, 0.1)]

    assert stops == [None, None, 20]
    assert len(pruner.ranker.inputs) == 10
    assert pruner.ranker.inputs[-1].shape == (1, 3, 50)


def test_repeated_calls_give_same_decision():
    study = create_started_study()
    trial = study.ask()
    for step in range(1, 6):
        trial.report(0.1, step)

    assert [trial.should_prune(), trial.should_prune()] == [True, True]


# Other trials


def test_large_study_is_forecast_from_best_and_latest_trials():
    pruner = create_stub_pruner()
    study = create_started_study(pruner, [0.9, *np.linspace(0.5, 0.1, 100)])

    assert run_trial(study, make_flat_curve(0.6)) == 2

    assert pruner.ranker.inputs[0].shape[1] == 1 + BEST_CONTEXT_COUNT + LATEST_CONTEXT_COUNT


@pytest.mark.parametrize("score", [np.nan, np.inf, -np.inf])
def test_diverged_trial_is_pruned_at_once(score):
    study = create_started_study()

    assert run_trial(study, [0.9] * 6 + [score] * 4) == 7

    attributes = json.loads(json.dumps(study.trials[-1].user_attrs, allow_nan=False))
    assert (attributes["imfas_chance"], attributes["imfas_forecast"]) == (0, None)
    assert run_trial(study, make_flat_curve(0.9)) is None


def test_initially_undefined_metric_is_not_divergence():
    study = create_study()

    stops = [run_trial(study, [np.nan] * 2 + [level] * 8) for level in (0.5, 0.9, 0.1, np.nan)]

    assert stops == [None, None, 3, 3]


def test_nothing_is_pruned_without_a_leader():
    study = create_study()
    study.tell(study.ask(), 5.0)
    add_trial(study, [np.nan] * STEP_COUNT, value=0)
    add_trial(study, make_flat_curve(0.9, 5), TrialState.PRUNED)

    assert not study.ask().should_prune()
    assert run_trial(study, make_flat_curve(0.1)) is None


@pytest.mark.parametrize("state", [TrialState.PRUNED, TrialState.FAIL, TrialState.RUNNING])
def test_trial_that_no_longer_reports_is_no_leader(state):
    study = create_started_study()
    add_trial(study, make_flat_curve(0.99, 8), state)

    assert run_trial(study, make_flat_curve(0.75)) is None


def test_concurrent_trials_are_pruned_before_any_completes():
    study = create_study()
    trials = {level: study.ask() for level in (0.2, 0.9, 0.4)}

    decisions = {}
    for step in (1, 2, 3):
        for level, trial in trials.items():
            trial.report(level, step)
            decisions[level] = trial.should_prune()

    assert decisions == {0.2: True, 0.9: False, 0.4: True}


@pytest.mark.parametrize(("violation", "expected"), [(1.0, None), (-1.0, 2)])
def test_only_feasible_trial_leads(violation, expected):
    study = create_started_study(levels=[0.3])
    add_trial(study, make_flat_curve(0.99), constraints={"memory": violation})

    assert run_trial(study, make_flat_curve(0.6)) == expected


def test_early_stopped_trial_is_finished_on_its_latest_score():
    pruner = create_stub_pruner()
    study = create_study(pruner)

    assert run_trial(study, [0.5, 0.8]) is None
    assert run_trial(study, [0.9] * 4 + [0.1] * 6) == 6

    assert pruner.ranker.inputs[0].run_scores[1].tolist() == [0.5] + [0.8] * 9


@pytest.mark.parametrize("later_score", [0.05, np.nan])
def test_best_target_keeps_trial_with_best_peak(later_score):
    peaked_scores = [0.9] + [later_score] * (STEP_COUNT - 1)
    study = create_started_study(create_stub_pruner(target="best"))

    assert run_trial(create_started_study(), peaked_scores) == 2
    assert run_trial(study, peaked_scores, value=0.9) is None
    assert run_trial(study, [0.89] + [np.nan] * (STEP_COUNT - 1)) == 2


# Returned values


def test_returned_value_may_have_other_units(reference_study):
    study = create_study()

    for level in LEVELS:
        run_trial(study, make_flat_curve(level), value=100 * level)

    assert get_decisions(study) == get_decisions(reference_study)


def test_returned_value_decides_which_trial_leads():
    study = create_study()
    for level, value in [(0.1, 0), (0.9, 1), (0.8, 2)]:
        add_trial(study, make_flat_curve(level), value=value)

    run_trial(study, make_flat_curve(0.1))

    assert study.trials[-1].user_attrs["imfas_leader"] == 2


@pytest.mark.parametrize(("trend", "expected_completed_count"), [(-0.01, 3), (0.01, 9)])
def test_reports_that_oppose_returned_values_raise_before_any_pruning(trend, expected_completed_count):
    study = create_study()

    with pytest.raises(imfas.InputError, match="return better values report worse scores"):
        for level in LEVELS[:2] + tuple(reversed(LEVELS[2:])):
            run_trial(study, level + trend * np.arange(STEP_COUNT), value=-level)

    states = [trial.state for trial in study.trials[:-1]]
    assert states == [TrialState.COMPLETE] * expected_completed_count


# Samplers, workers and storages


def compute_conditional_objective(trial):
    kind = trial.suggest_categorical("kind", ["tree", "network", None])
    level = trial.suggest_float("level", 0.1, 0.9) if kind else 0.3
    if kind == "network":
        level -= 0.01 * trial.suggest_int("layers", 1, 3)
    if trial.number == 3:
        trial.report(level, 1)
        raise MemoryError
    return report_scores(trial, level * np.linspace(0.8, 1, 5))


@pytest.mark.slow
def test_threads_share_pruner_and_restore_torch_thread_count():
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        study = create_study(imfas.Pruner(5), sampler=optuna.samplers.TPESampler(seed=0))
        study.optimize(compute_conditional_objective, 20, n_jobs=4, catch=MemoryError)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(original_thread_count)

    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED", "FAIL"}
    assert all("imfas_chance" in trial.user_attrs for trial in study.get_trials(states=[TrialState.PRUNED]))


def test_gp_sampler_gets_its_startup_trials_and_never_two_pruned_in_a_row():
    study = create_study(sampler=optuna.samplers.GPSampler(n_startup_trials=3))

    stops = [run_trial(study, make_flat_curve(level)) for level in [0.9] + [0.1] * 6]

    assert stops == [None, None, None, 2, None, 2, None]


@pytest.mark.parametrize("backend", ["journal", pytest.param("database", marks=pytest.mark.slow)])
def test_workers_that_share_only_a_storage_decide_as_one(backend, tmp_path, reference_study):
    def load_study():
        path = str(tmp_path / backend)
        storage = JournalStorage(JournalFileBackend(path)) if backend == "journal" else f"sqlite:///{path}"
        return create_study(storage=storage, study_name="study", load_if_exists=True)

    workers = [load_study(), load_study()]
    for index, level in enumerate(LEVELS[:5]):
        run_trial(workers[index % 2], make_flat_curve(level))

    assert get_decisions(workers[0]) == get_decisions(reference_study)[:5]


def test_pickled_study_continues(reference_study):
    study = create_study()

    for level in LEVELS:
        study = pickle.loads(pickle.dumps(study))
        run_trial(study, make_flat_curve(level))

    assert get_decisions(study) == get_decisions(reference_study)


@pytest.fixture(scope="module")
def history():
    studies = [create_study(optuna.pruners.NopPruner(), study_name=f"past {index}") for index in range(2)]
    for study in studies:
        for choice, level in enumerate(LEVELS[:4]):
            run_trial(study, make_flat_curve(level), params={"choice": choice})
    return imfas.read_curves(studies, metric="accuracy", direction="maximize")


def test_fitted_ranker_recognizes_configurations_of_its_history(history):
    ranker = StubForecaster().fit(history)
    study = create_study(imfas.Pruner(STEP_COUNT, ranker=ranker))

    stops = [
        run_trial(study, make_flat_curve(LEVELS[choice]), params={"choice": choice}) for choice in (1, 2)
    ]

    assert stops == [None, 2]
    assert ranker.inputs[0].algorithms == history.algorithms
    assert study.trials[1].user_attrs["imfas_forecast"] == pytest.approx(LEVELS[2])


def test_fitted_ranker_must_match_direction_and_target(history):
    ranker = StubForecaster().fit(history)

    with pytest.raises(imfas.InputError, match="set to minimize, but the ranker was fitted to maximize"):
        run_trial(create_study(imfas.Pruner(ranker=ranker), "minimize"), [1])
    with pytest.raises(imfas.InputError, match="target of the ranker's history, 'last'"):
        imfas.Pruner(ranker=ranker, target="best")


# Invalid input


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"planned": 0}, "`planned` must be an integer >= 1"),
        ({"planned": 2.5}, "`planned` must be an integer"),
        ({"risk": 5}, "Write 5% as 0.05"),
        ({"risk": np.nan}, "`risk` must be a probability"),
        ({"target": "bets"}, "Did you mean 'best'"),
        ({"ranker": "imfas_plus"}, "a ranker that forecasts"),
        ({"ranker": imfas.make_ranker("last_value")}, "a ranker that forecasts"),
        ({"ranker": imfas.make_ranker("imfas_plus")}, "not fitted"),
    ],
)
def test_pruner_rejects_invalid_options(options, message):
    with pytest.raises(imfas.InputError, match=message):
        imfas.Pruner(**options)


@pytest.mark.parametrize(
    ("planned", "message"),
    [
        (10, "Trial 0 reported step 11, past its planned length of 10"),
        ("epochs", "Trial 0 reported step 6, past its planned length of 5"),
        ("epoch", "Did you mean 'epochs'"),
        (lambda trial: None, "must give a number of steps >= 1, got None"),
    ],
)
def test_wrong_planned_raises_in_first_trial(planned, message):
    with pytest.raises(imfas.InputError, match=message):
        run_trial(create_study(create_stub_pruner(planned)), make_flat_curve(0.5, 11), params={"epochs": 5})


def test_pruner_rejects_several_objectives():
    study = optuna.create_study(directions=["minimize"] * 2)
    study.ask()

    with pytest.raises(imfas.InputError, match="has 2 objectives"):
        create_stub_pruner().prune(study, study.trials[0])


@pytest.mark.slow
def test_tuning_process_imports_no_reader_and_no_plotting_library():
    code = """
import sys, imfas_core as imfas
assert not {"optuna", "torch"} & set(sys.modules)
import optuna

def objective(trial):
    level = trial.suggest_float("level", 0, 1)
    for step in range(4):
        trial.report(level + 1 / (step + 1), step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return level + 1 / 4

optuna.create_study(sampler=imfas.Sampler(seed=0), pruner=imfas.Pruner()).optimize(objective, 12)
prefixes = ("imfas_core.reading", "imfas_core.explorer", "matplotlib", "seaborn", "plotly", "anywidget")
print([name for name in sys.modules if name.startswith(prefixes)])
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)

    assert process.stdout.strip() == "[]"


# The report


def test_report_counts_saved_steps_and_gives_reasons(reference_study):
    report = imfas.report_study(reference_study)

    assert report.trials["steps_saved"].tolist() == [8 if stop else 0 for stop in EXPECTED_STOPS]
    assert report.trials["hours_saved"][2] == pytest.approx(4 * report.trials["hours"][2])
    assert report.trials["reason"][3].startswith("pruned at step 2: a 15.9% chance of beating trial 1")
    assert "6 of 10 trials were pruned. The study trained 52 steps" in str(report)
    assert "saved 48 steps (48%)" in str(report)


def test_report_explains_stops_of_another_pruner():
    study = create_study(optuna.pruners.MedianPruner(n_startup_trials=1), "minimize")
    for level in (0.5, 0.7, np.nan):
        run_trial(study, make_flat_curve(level), range(STEP_COUNT))
    study.tell(study.ask(), state=TrialState.PRUNED)
    study.ask()

    trials = imfas.report_study(study).trials

    assert trials["steps_saved"].tolist() == [0, 9, 9, 0, 0]
    assert trials["reason"].tolist() == [
        "completed",
        "pruned at step 0: its score 0.7 ranks 2 of the 3 at that step",
        "diverged at step 0",
        "pruned by the objective before its first report",
        "running",
    ]


def test_report_does_not_guess_unknown_savings():
    study = create_study(optuna.pruners.NopPruner())
    assert str(imfas.report_study(study)).startswith("0 of 0 trials")
    add_trial(study, [0.1, 0.2], TrialState.PRUNED)

    assert "Savings are unknown" in str(imfas.report_study(study))
    assert imfas.report_study(study, planned=5).totals["steps_saved"] == 3
