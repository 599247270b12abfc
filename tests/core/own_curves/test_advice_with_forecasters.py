"""From logs to advice with the real forecasters, on cases that have a clear right answer."""

import numpy as np
import optuna
import pandas as pd
import pytest

from imfas_core import InputError, advise, make_ranker, read_curves
from imfas_core.own_curves.rule_following import RuleFollowingForecaster

FINAL_LOSSES = 0.2 + 0.1 * np.arange(10)


def make_loss_table(epoch_counts, dataset="new", final_losses=FINAL_LOSSES):
    """Return a long table in which run i falls towards `final_losses[i]`, for `epoch_counts[i]` epochs."""
    rng = np.random.default_rng(len(dataset))
    runs = zip(final_losses, np.broadcast_to(epoch_counts, len(final_losses)), strict=True)
    rows = [
        (dataset, f"r{index}", epoch, final_loss * (1 + 4 * np.exp(-epoch / 3)) * rng.lognormal(0, 0.005))
        for index, (final_loss, epoch_count) in enumerate(runs)
        for epoch in range(1, epoch_count + 1)
    ]
    return pd.DataFrame(rows, columns=["dataset", "run", "epoch", "val_loss"])


def read_losses(source, **options):
    return read_curves(source, **{"metric": "val_loss", "direction": "minimize"} | options)


def advise_by_run(ranker, source, **options):
    return advise(ranker, read_losses(source, **options), keep=1).set_index("algorithm")


@pytest.fixture(scope="module")
def zero():
    return make_ranker("imfas_zero")


@pytest.fixture(scope="module")
def plus():
    """Fitted on five searches of 20 epochs, whose runs end in different orders."""
    rng = np.random.default_rng(0)
    tables = [make_loss_table(20, "d" * length, rng.permutation(FINAL_LOSSES)) for length in range(1, 6)]
    return make_ranker("imfas_plus", steps=20).fit(read_losses(pd.concat(tables)))


@pytest.fixture(params=["zero", pytest.param("plus", marks=pytest.mark.slow)])
def ranker(request):
    return request.getfixturevalue(request.param)


def test_clear_losers_are_stopped_within_risk(ranker):
    advice = advise_by_run(ranker, make_loss_table(14), planned=20)

    stopped = advice[advice["advice"] == "stop"]
    assert "r0" not in stopped.index and len(stopped) >= 3 and stopped["p_best"].sum() <= 0.05
    assert advice["saved"].sum() == 6 * len(stopped)


def test_run_that_leads_at_its_first_epoch_continues_beside_later_peers(ranker):
    table = make_loss_table([1] + [15] * 9)
    table["val_loss"] *= 10.0 ** (-3 * table["epoch"].clip(upper=12) / 12)

    assert advise_by_run(ranker, table, planned=20)["advice"]["r0"] == "continue"


def test_finished_run_far_ahead_ranks_first(ranker):
    newcomer = make_loss_table(20, final_losses=[0.02]).assign(run="newcomer")

    best = advise_by_run(ranker, pd.concat([make_loss_table(12), newcomer]), planned=20).iloc[0]

    assert (best.name, best["advice"], best["rank_low"]) == ("newcomer", "finished", 1)
    assert best["p_best"] > 0.5 and best["forecast"] == best["score"]


def test_short_runs_finish_at_their_own_plan_and_rank_agrees(ranker):
    curves = read_losses(make_loss_table([5, 5] + [8] * 8), planned=20)
    curves.runs.loc[curves.runs["algorithm"].isin(["r0", "r1"]), "planned"] = [5, 10]

    advice, ranking = advise(ranker, curves), ranker.rank(curves)

    pd.testing.assert_frame_equal(advice[ranking.columns], ranking)
    by_run = advice.set_index("algorithm")
    assert by_run["advice"]["r0"] == "finished" and by_run["forecast"]["r0"] == by_run["score"]["r0"]
    assert by_run["planned"][["r0", "r1", "r2"]].tolist() == [5, 10, 20]


@pytest.mark.slow
def test_runs_beyond_end_of_history_need_plan(plus):
    table = make_loss_table(60)
    table.loc[table["run"] == "r9", "val_loss"] = np.geomspace(6, 0.1, 60)  # last at 20 and first at 60
    with pytest.raises(InputError, match="planned"):
        advise_by_run(plus, table)

    advice = advise_by_run(plus, table, planned=100)

    assert "finished" not in set(advice["advice"]) and (advice["fidelity"] == 60).all()
    assert advice["advice"]["r9"] == "continue"


def test_early_stopped_runs_are_finished_with_best_score(zero):
    rng = np.random.default_rng(0)
    best_epochs = {
        (f"d{dataset}", f"r{run}"): rng.integers(3, 30) for dataset in range(6) for run in range(6)
    }
    rows = [
        (*run, epoch, 1 + best_epoch / 100 + (epoch - best_epoch) ** 2 / 100)
        for run, best_epoch in best_epochs.items()
        for epoch in range(1, min(best_epoch + 3, 30) + 1)
    ]
    table = pd.DataFrame(rows, columns=["dataset", "run", "epoch", "val_loss"])

    advice = advise(zero, read_losses(table, target="best", planned=30)).set_index(["dataset", "algorithm"])

    assert set(advice["advice"]) == {"finished"}
    expected = {run: 1 + best_epoch / 100 for run, best_epoch in best_epochs.items()}
    assert advice["forecast"].to_dict() == pytest.approx(expected)


def test_history_reveals_wrong_direction_before_runs_can():
    ranker = make_ranker("imfas_zero").fit(read_losses(make_loss_table(20), direction="maximize"))

    with pytest.raises(InputError, match="10 of its 10 curves fall"):
        advise(ranker, read_losses(make_loss_table(1), direction="maximize"))


def test_empty_scores_written_by_pandas_get_check(ranker, tmp_path):
    table = make_loss_table(12)
    table.loc[(table["run"] == "r0") & (table["epoch"] > 7), "val_loss"] = np.nan
    table.to_csv(tmp_path / "log.csv", index=False)

    advice = advise_by_run(ranker, tmp_path / "log.csv", planned=20)

    assert advice.loc["r0", ["advice", "silent_since"]].tolist() == ["check", 7]
    assert advice["advice"]["r1"] == "continue"


def test_padding_for_future_epochs_gets_no_check(zero):
    wide = make_loss_table([8, 6] * 5).pivot(index="run", columns="epoch", values="val_loss")
    wide = wide.reindex(columns=range(1, 21))

    for table in (wide, wide.melt(value_name="val_loss", ignore_index=False)):
        assert set(advise_by_run(zero, table.reset_index(), planned=20)["advice"]) <= {"continue", "stop"}


def test_optuna_states_are_reported(zero):
    study = optuna.create_study()
    table = make_loss_table([20, 3, 3, 5, 5], final_losses=FINAL_LOSSES[:5])
    for state, (_, rows) in zip(
        ["COMPLETE", "PRUNED", "FAIL", None, None], table.groupby("run"), strict=True
    ):
        trial = study.ask()
        trial.suggest_float("rate", 0, 1)
        for epoch, loss in enumerate(rows["val_loss"]):
            trial.report(loss, epoch)
        if state:
            study.tell(trial, loss if state == "COMPLETE" else None, optuna.trial.TrialState[state])

    advice = advise(zero, read_losses(study)).set_index("run").sort_index()

    assert advice["advice"].tolist() == ["finished", "pruned", "failed", "continue", "continue"]


def test_following_last_value_compares_only_equal_fidelities():
    forecaster = make_ranker("imfas_zero").fit(read_losses(make_loss_table(20, "past")))
    following = RuleFollowingForecaster(forecaster, make_ranker("last_value").fit(forecaster.history))
    table = make_loss_table([1] + [10] * 9)
    table.loc[(table["run"] == "r3") & (table["epoch"] == 10), "val_loss"] = 0.33

    advice = advise_by_run(following, table, planned=20)

    assert advice["rank"]["r0"] == advise_by_run(forecaster, table, planned=20)["rank"]["r0"]
    assert advice["score"].drop("r0").is_monotonic_increasing
