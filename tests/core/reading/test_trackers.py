"""Trackers' exports, against the trackers themselves or against the raw files."""

import ast
import csv
import shutil

import numpy as np
import pandas as pd
import pytest

from imfas_core import InputError, read_curves
from imfas_core.reading import get_direction, list_runs
from tests.support.logs import read_losses, read_scores, write_files

LOSS = {"metric": "loss", "direction": "minimize"}
ACCURACY = {"metric": "accuracy", "direction": "maximize"}


def read_by_run(source, **options):
    """Return {run name: {step: score}} and {run name: hyperparameters}."""
    curves, runs = read_curves(source, **options), list_runs(source, **options)
    rows = runs.merge(curves.to_long().dropna(subset=curves.metric))
    scores = {
        run: dict(zip(points["fidelity"], points[curves.metric], strict=True))
        for run, points in rows.groupby("run")
    }
    table = curves.algorithm_features
    return scores, {} if table is None else {
        row.run: table.loc[row.algorithm].dropna().to_dict() for row in runs.itertuples()
    }


@pytest.fixture(scope="module")
def optuna():
    module = pytest.importorskip("optuna")
    module.logging.set_verbosity(module.logging.ERROR)
    return module


def run_study(optuna, rates, **options):
    def objective(trial):
        rate, _ = trial.suggest_float("lr", 0, 9), trial.suggest_categorical("wide", [None, True, "yes"])
        for step in range(3):
            trial.report(np.nan if rate > 5 and step else rate / (step + 1), step)
            if rate > 1 and step == 1:
                raise optuna.TrialPruned
        return rate / 3

    study = optuna.create_study(**options)
    for rate in rates:
        study.enqueue_trial({"lr": rate, "wide": True})
    study.optimize(objective, len(rates))
    return study


def test_optuna_trials_are_one_candidate_only_with_equal_params(optuna, tmp_path):
    first = run_study(optuna, [0.75, 2, 6], storage=f"sqlite:///{tmp_path / 'a #1.db'}", study_name="s")
    second = run_study(optuna, [0.375, 0.75], study_name="t")
    curves = read_curves([first, second], **LOSS)
    assert curves.datasets == ("s", "t")
    assert curves.algorithms == tuple(f"lr={rate}, wide=True" for rate in (0.375, 0.75, 2, 6))
    assert curves.listed.tolist() == [[False, True, True, True], [True, True, False, False]]
    np.testing.assert_array_equal(
        curves.scores[0, 1:], [[0.75, 0.375, 0.25], [2, 1, np.nan], [6, np.inf, np.inf]]
    )
    assert curves.algorithm_features["lr"].tolist() == [0.375, 0.75, 2, 6]

    table = second.trials_dataframe(attrs=("number", "value", "params", "intermediate_values", "state"))
    table.to_csv(tmp_path / "t.csv", sep=";", decimal=",")
    before = (tmp_path / "a #1.db").read_bytes()
    for source in ({"s": tmp_path / "a #1.db", "t": table}, {"s": first, "t": tmp_path / "t.csv"}):
        assert read_curves(source, **LOSS).checksum == curves.checksum
    assert read_curves(tmp_path, **LOSS).datasets == ("a #1", "t")
    assert (tmp_path / "a #1.db").read_bytes() == before
    assert len(list(tmp_path.iterdir())) == 2

    with pytest.raises(InputError, match="set to minimize"):
        read_curves(first, **ACCURACY)
    with pytest.raises(InputError, match="no intermediate values"):
        read_curves(first.trials_dataframe(), **LOSS)


def test_optuna_samples_equal_what_optuna_loads(optuna, require_data, tmp_path):
    copy = shutil.copyfile(require_data("exports/optuna_study.sqlite3"), tmp_path / "copy.db")
    trials = optuna.load_study(study_name=None, storage=f"sqlite:///{copy}").trials
    for name in ("optuna_study.sqlite3", "optuna_trials.csv"):
        scores, features = read_by_run(require_data(f"exports/{name}"), **ACCURACY)
        assert scores == {
            f"trial {t.number}": {step + 1: x for step, x in t.intermediate_values.items()} for t in trials
        }
        assert all(features[f"trial {trial.number}"] == pytest.approx(trial.params) for trial in trials)
        final_scores = read_curves(require_data(f"exports/{name}"), **ACCURACY).final_utilities
        assert sorted(final_scores[~np.isnan(final_scores)]) == sorted(
            t.value for t in trials if t.state.name == "COMPLETE"
        )


def test_wandb_sample_equals_the_raw_file(require_data):
    path = require_data("exports/wandb_chart.csv")
    raw = {float(row["Step"]): row for row in csv.DictReader(path.read_text().splitlines())}
    options = {"metric": "train/loss", "direction": "minimize"}
    scores, _ = read_by_run(path, **options)
    assert len(scores) == 8
    for run, curve in scores.items():
        logged = {step: float(cell) for step, row in raw.items() if (cell := row[f"{run} - train/loss"])}
        assert len(curve) >= 10 and curve.items() <= logged.items()
    with pytest.raises(InputError, match="Did you mean 'train/loss'"):
        read_curves(path, metric="train_loss", direction="minimize")


def test_halving_sample_equals_the_raw_file(require_data):
    path = require_data("exports/sklearn_halving.csv")
    scores, features = read_by_run(path, **ACCURACY)
    actual = {
        (*sorted(features[run].items()), *point) for run, curve in scores.items() for point in curve.items()
    }
    assert actual == {
        (
            *sorted(ast.literal_eval(row["params"]).items()),
            float(row["n_resources"]),
            float(row["mean_test_score"]),
        )
        for row in csv.DictReader(path.read_text().splitlines())
    }


@pytest.mark.slow
def test_halving_search_is_read_with_all_rounds():
    pytest.importorskip("sklearn.experimental.enable_halving_search_cv")
    from sklearn import datasets, ensemble, model_selection

    forest, grid = ensemble.RandomForestClassifier(random_state=0), {"max_depth": [1, 2, 3, None]}
    search = model_selection.HalvingGridSearchCV(
        forest, grid, resource="n_estimators", max_resources=4, factor=2, cv=2
    )
    search.fit(*datasets.load_iris(return_X_y=True))

    for source in (search, search.all_cv_results_, pd.DataFrame(search.all_cv_results_)):
        curves = read_curves(source, **ACCURACY)
        assert curves.fidelities.tolist() == search.n_resources_
        assert (~np.isnan(curves.scores[0])).sum(0).tolist() == search.n_candidates_
        assert len(curves.algorithms) == 4 and np.nanmax(curves.final_utilities) == search.best_score_
    assert get_direction(search) == "maximize"
    with pytest.raises(InputError, match=r"trims cv_results_.*all_cv_results_"):
        read_curves(search.cv_results_, **ACCURACY)


def test_halving_searches_of_different_sizes_use_fractions():
    def build_results(size):
        rows = {"iter": [0, 0, 1], "n_resources": [size, size, 3 * size], "param_C": [1, 2, 2]}
        return pd.DataFrame(rows | {"mean_test_score": [0.1, 0.2, 0.3]})

    curves = read_curves({"large": build_results(90), "small": build_results(30)}, **ACCURACY)

    assert (curves.fidelities.tolist(), curves.planned.tolist()) == ([1 / 3, 1], [270, 90])
    np.testing.assert_array_equal(curves.final_utilities, [[np.nan, 0.3]] * 2)
    assert curves.runs["state"].tolist() == ["pruned", "complete"] * 2


def test_wandb_chart_averages_seeds_and_keeps_divergence(tmp_path):
    text = (
        '"epoch","a - b-seed1 - loss","a - b-seed1 - loss__MIN","a - b-seed2 - loss","c - loss","c - acc"\n'
    )
    text += "1,1,9,2,3,9\n2,3,9,,NaN,9\n"
    curves = read_curves(write_files(tmp_path, {"chart.csv": text}) / "chart.csv", **LOSS)
    assert curves.algorithms == ("a - b", "c")
    assert curves.scores.tolist() == [[[1.5, 3], [3, np.inf]]]


def test_mlflow_export_is_read_by_key_with_the_latest_value_per_step(tmp_path):
    rows = ["f3a,loss,9,0,9", "f3a,loss,2,0,10", "f3a,acc,7,0,10", "f3a,loss,1,1,12", "b07,loss,NaN,0,5"]
    path = write_files(tmp_path, {"m.csv": "\n".join(["run_id,key,value,step,timestamp", *rows])}) / "m.csv"
    assert read_by_run(path, **LOSS)[0] == {"f3a": {0: 2, 1: 1}, "b07": {0: np.inf, 1: np.inf}}
    hyperparameters = pd.DataFrame({"Run ID": ["f3a", "b07"], "lr": [0.1, 9.0]})
    assert read_curves(path, algorithm_features=hyperparameters, **LOSS).algorithm_features[
        "lr"
    ].tolist() == [
        9,
        0.1,
    ]
    with pytest.raises(InputError, match="Choose from 'loss', 'acc'"):
        read_curves(path, **ACCURACY)


def test_mlflow_chart_keeps_runs_of_one_name_separate(tmp_path):
    rows = [
        "Run,Run ID,metric,step,timestamp,value",
        "a,f3,loss,0,1,'-1",
        "a,b7,loss,0,1,2",
        "c,c1,loss,0,1,3",
    ]
    assert read_scores(write_files(tmp_path, {"c.csv": "\n".join(rows)})) == {"f3": [-1], "b7": [2], "c": [3]}
    table = write_files(tmp_path, {"runs.csv": "Run ID,Name,lr\nf3,a,1\nb7,a,2\nc1,c,3\n"}) / "runs.csv"
    features = read_losses(tmp_path, algorithm_features=table).algorithm_features
    assert features.to_dict() == {"lr": {"b7": 2, "c": 3, "f3": 1}}


def test_study_selects_one_study_of_a_journal(optuna, tmp_path):
    path = tmp_path / "journal.log"
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path)))
    optuna.create_study(storage=storage, directions=["minimize"] * 2).optimize(lambda trial: (1, 2), 1)
    study = optuna.create_study(storage=storage, study_name="x")
    states = optuna.trial.TrialState
    for scores, state in (
        ([3, np.nan, 1], states.COMPLETE),
        ([4, 2], states.COMPLETE),
        ([5, 6], states.PRUNED),
    ):
        trial = study.ask()
        for step, score in enumerate(scores):
            trial.report(score, step)
        study.tell(trial, scores[-1] if state == states.COMPLETE else None, state)
    curves = read_losses(path)
    np.testing.assert_array_equal(curves.scores[0], [[3, np.nan, 1], [4, np.nan, 2], [5, 6, np.nan]])
    assert curves.runs["state"].tolist() == ["complete", "complete", "pruned"]

    optuna.create_study(storage=storage, study_name="y", direction="maximize").ask().report(1, 0)
    (truncated_path := tmp_path / "cut.log").write_bytes(path.read_bytes() + b'{"op_code": 4, "wor')
    with pytest.raises(InputError, match=r"'y' is set to maximize.*`study`"):
        read_losses(truncated_path)
    assert read_losses(truncated_path, study="x").checksum == curves.checksum
    # Completed trials say nothing of the plan once another has gone further.
    study.ask().report(1, 7)
    assert read_losses(study).planned is None
