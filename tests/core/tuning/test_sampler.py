"""imfas.Sampler, through real Optuna studies."""

import pickle

import numpy as np
import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

import imfas_core as imfas
from imfas_core.tuning.sampler import STARTUP_TRIAL_COUNT
from tests.core.tuning.optuna_helpers import (
    StubForecaster,
    create_stub_pruner,
    create_study,
    make_flat_curve,
    report_scores,
)

STEP_COUNT = 4
PLANE = {name: optuna.distributions.FloatDistribution(0, 1) for name in "xy"}


def create_sampled_study(pruner=None, direction="maximize", seed=0, **options):
    pruner = pruner or create_stub_pruner(STEP_COUNT)
    return create_study(pruner, direction, sampler=imfas.Sampler(seed=seed), **options)


def compute_peak(trial):
    x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
    return -float(np.hypot(x - 0.8, y - 0.25))


def report_peak(trial):
    return report_scores(trial, make_flat_curve(compute_peak(trial), STEP_COUNT))


def get_proposals(study, name):
    return np.array([trial.params[name] for trial in study.trials[STARTUP_TRIAL_COUNT:]])


def test_startup_trials_are_center_and_then_stratified():
    study = create_sampled_study()

    points = [study.ask(PLANE).params for _ in range(STARTUP_TRIAL_COUNT)]

    assert points[0] == {"x": 0.5, "y": 0.5}
    assert len({int(STARTUP_TRIAL_COUNT * point["x"]) for point in points[1:]}) == STARTUP_TRIAL_COUNT - 1


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_sampler_optimizes_objective_without_reports(direction, sign):
    study = create_sampled_study(direction=direction)

    study.optimize(lambda trial: sign * compute_peak(trial), 25)

    assert abs(study.best_value) < 0.04


def test_sampler_learns_from_pruned_trials_alone():
    study = create_sampled_study()

    def objective(trial):
        trial.report(compute_peak(trial), 1)
        raise optuna.TrialPruned

    study.optimize(objective, 25)

    assert max(trial.intermediate_values[1] for trial in study.trials) > -0.04


def test_sampler_learns_from_running_trials_alone():
    study = create_sampled_study()

    for _ in range(25):
        trial = study.ask()
        trial.report(compute_peak(trial), 1)

    assert max(trial.intermediate_values[1] for trial in study.trials) > -0.04


@pytest.mark.slow
def test_sampler_and_pruner_optimize_mixed_conditional_space_with_pretrained_forecaster():
    def objective(trial):
        loss = abs(np.log10(trial.suggest_float("learning_rate", 1e-6, 1, log=True)) + 2) / 4
        loss += abs(trial.suggest_int("depth", 1, 5) - 4) / 10
        if trial.suggest_categorical("optimizer", ["adam", "sgd", None]) == "sgd":
            loss += abs(trial.suggest_float("momentum", 0, 1) - 0.9) / 2
        else:
            loss += 0.5
        return report_scores(trial, loss + 0.2 / np.arange(1, 9))

    study = create_sampled_study(imfas.Pruner(), "minimize")
    study.optimize(objective, 45)

    assert study.best_params["optimizer"] == "sgd"
    assert study.best_value < 0.25
    assert len(study.get_trials(states=[TrialState.PRUNED])) > 15


def test_sampler_respects_constraints():
    def objective(trial):
        value = compute_peak(trial)
        trial.set_constraint("memory", trial.params["x"] - 0.4)
        return value

    study = create_sampled_study()
    study.optimize(objective, 30)

    assert (get_proposals(study, "x") <= 0.42).mean() > 0.7
    assert study.best_value > -0.45


@pytest.mark.parametrize("error", [MemoryError, optuna.TrialPruned])
def test_sampler_avoids_region_where_trials_crash(error):
    def objective(trial):
        if trial.suggest_float("x", 0, 1) > 0.5:
            raise error
        return -abs(trial.params["x"] - 0.3)

    study = create_sampled_study()
    study.optimize(objective, 22, catch=MemoryError)

    assert (get_proposals(study, "x") <= 0.5).mean() > 0.7


def test_sampler_handles_infinite_and_equal_values_and_changing_ranges():
    def objective(trial):
        x = trial.suggest_int("x", trial.number, trial.number + 3)
        trial.suggest_float("fixed", 1, 1)
        return [0.0, np.inf, -np.inf][x % 3]

    study = create_sampled_study()
    study.optimize(objective, 16)

    assert all(trial.number <= trial.params["x"] <= trial.number + 3 for trial in study.trials)


@pytest.mark.parametrize(
    "pruner", [optuna.pruners.MedianPruner(2), optuna.pruners.HyperbandPruner(1, STEP_COUNT)]
)
def test_sampler_works_with_pruners_of_optuna(pruner):
    study = create_study(pruner, sampler=imfas.Sampler(seed=0, ranker=StubForecaster()), study_name="study")

    study.optimize(report_peak, 30)

    assert study.best_value > -0.1


def test_workers_with_same_seed_propose_distinct_configurations(tmp_path):
    def load_study():
        storage = JournalStorage(JournalFileBackend(str(tmp_path / "journal")))
        return create_sampled_study(storage=storage, study_name="study", load_if_exists=True)

    first_worker = load_study()
    first_worker.optimize(report_peak, STARTUP_TRIAL_COUNT)
    workers = [first_worker, load_study()]

    points = np.array([list(workers[index % 2].ask(PLANE).params.values()) for index in range(4)])

    distances = np.linalg.norm(points[:, None] - points, axis=2)
    assert distances[np.triu_indices(4, 1)].min() > 0.01


def test_threads_share_sampler():
    study = create_sampled_study()

    study.optimize(report_peak, 30, n_jobs=4)

    assert len({tuple(trial.params.values()) for trial in study.trials}) == 30


def test_seed_determines_study_and_pickled_study_continues():
    unbroken, resumed, other = (create_sampled_study(seed=seed) for seed in (0, 0, 1))
    unbroken.optimize(report_peak, 12)
    other.optimize(report_peak, 12)
    resumed.optimize(report_peak, STARTUP_TRIAL_COUNT)

    resumed = pickle.loads(pickle.dumps(resumed))
    resumed.optimize(report_peak, 2)

    assert get_proposals(resumed, "x").tolist() == get_proposals(unbroken, "x").tolist()
    assert get_proposals(other, "x").tolist() != get_proposals(unbroken, "x").tolist()


def test_history_supplies_first_configurations():
    def create_objective(optimum):
        def objective(trial):
            rate = trial.suggest_float("Rate", 1e-3, 1, log=True)
            score = trial.suggest_categorical("bias", [False, True]) - abs(np.log10(rate) - optimum)
            return report_scores(trial, make_flat_curve(score, STEP_COUNT))

        return objective

    past_studies = [create_study(optuna.pruners.NopPruner(), study_name=name) for name in "ab"]
    for past_study, optimum in zip(past_studies, (-2.5, -0.5), strict=True):
        past_study.optimize(create_objective(optimum), 12)
    history = imfas.read_curves(past_studies, metric="score", direction="maximize")
    study = create_sampled_study(imfas.Pruner(STEP_COUNT, ranker=StubForecaster().fit(history)))

    study.optimize(create_objective(-1), 12)

    first_params = sorted((trial.params for trial in study.trials[:2]), key=lambda params: params["Rate"])
    assert first_params == [pytest.approx(past_study.best_params) for past_study in past_studies]


def test_forecast_input_is_bounded_in_large_study():
    pruner = create_stub_pruner(STEP_COUNT)
    study = create_sampled_study(pruner)
    for x, y in np.random.default_rng(0).random((500, 2)):
        study.add_trial(
            optuna.trial.create_trial(
                value=x, params={"x": x, "y": y}, distributions=PLANE, intermediate_values={STEP_COUNT: x}
            )
        )

    assert study.ask(PLANE).params["x"] > 0.95
    assert pruner.ranker.inputs[0].shape[1] <= 128


def test_sampler_rejects_invalid_input():
    with pytest.raises(imfas.InputError, match="`seed` must be an integer >= 0"):
        imfas.Sampler(seed=-1)
    with pytest.raises(imfas.InputError, match="has 2 objectives"):
        optuna.create_study(directions=["minimize"] * 2, sampler=imfas.Sampler()).ask(PLANE)
