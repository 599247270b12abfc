"""Recorded searches, replayed run by run through a real Optuna study."""

from collections.abc import Callable, Sequence

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, SuccessiveHalvingPruner
from optuna.trial import TrialState

from imfas_core.metadataset import MetaDataset
from imfas_core.sweep import Experiment, run_experiments
from imfas_core.tuning.pruner import DEFAULT_RISK, Pruner
from imfas_core.utils.errors import validate_minimum
from imfas_core.utils.regret import compute_normalized_regret
from imfas_study.tuner.simulation import suppress_optuna_logs
from imfas_study.zero.searches import load_collection, sample_subsets

IMFAS_PRUNER, MEDIAN_PRUNER = "pruner", "optuna_median"
# Factories from the number of steps in a full trial. Median and Hyperband keep Optuna's defaults.
BASELINE_PRUNERS: dict[str, Callable[[int], BasePruner]] = {
    MEDIAN_PRUNER: lambda step_count: MedianPruner(),
    "optuna_hyperband": lambda step_count: HyperbandPruner(max_resource=step_count),
    "optuna_halving": lambda step_count: SuccessiveHalvingPruner(1, 4),
    "halving_2_from_1": lambda step_count: SuccessiveHalvingPruner(1, 2),
    "halving_2_from_2": lambda step_count: SuccessiveHalvingPruner(2, 2),
    "halving_2_from_4": lambda step_count: SuccessiveHalvingPruner(4, 2),
}


@suppress_optuna_logs()
def replay_search(search: MetaDataset, pruner: BasePruner, study_name: str = "replay") -> optuna.Study:
    """Return a study with a trial per run of `search`. Steps count from 1, and divergence reports NaN.

    `HyperbandPruner` derives its brackets from `study_name`.
    """
    study = optuna.create_study(
        direction=search.direction,
        sampler=optuna.samplers.RandomSampler(0),
        pruner=pruner,
        study_name=study_name,
    )
    hyperparameters = pd.DataFrame(search.algorithm_features, index=list(search.algorithms))
    distributions = _infer_distributions(hyperparameters)
    for row, curve in zip(hyperparameters.to_dict("index").values(), search.run_scores, strict=True):
        params = {str(name): value for name, value in row.items() if pd.notna(value)}
        study.enqueue_trial(params)
        trial = study.ask({name: distributions[name] for name in params})
        for step, score in enumerate(np.where(np.isfinite(curve), curve, np.nan), 1):
            trial.report(score, step)
            if trial.should_prune():
                study.tell(trial, state=TrialState.PRUNED)
                break
        else:
            if np.isnan(score):
                study.tell(trial, state=TrialState.FAIL)
            else:
                study.tell(trial, score)
    return study


def score_pruner(
    searches: Sequence[MetaDataset], pruner_name: str, risk: float = DEFAULT_RISK
) -> pd.DataFrame:
    """Return each search's `cost` as a fraction of all steps, `regret`, and whether the best run was `lost`.

    Args:
        searches: Fully recorded searches.
        pruner_name: `IMFAS_PRUNER`, or a key of `BASELINE_PRUNERS`.
        risk: The option of imfas's pruner.
    """
    rows = []
    for draw, search in enumerate(searches):
        step_count = len(search.fidelities)
        is_baseline = pruner_name != IMFAS_PRUNER
        pruner = BASELINE_PRUNERS[pruner_name](step_count) if is_baseline else Pruner(step_count, risk=risk)
        trials = replay_search(search, pruner, f"draw {draw}").get_trials(deepcopy=False)
        cost = sum(len(trial.intermediate_values) for trial in trials) / search.run_scores.size
        is_completed = np.array([trial.state == TrialState.COMPLETE for trial in trials])
        regret = compute_normalized_regret(search.final_utilities[0], "median")[is_completed].min(initial=1)
        rows.append({"draw": draw, "cost": cost, "regret": regret, "lost": float(regret > 0)})
    return pd.DataFrame(rows)


def compare_pruners(
    collections: Sequence[str],
    draw_count: int,
    seed: int,
    risks: Sequence[float] = (),
    workers: int | None = None,
) -> pd.DataFrame:
    """Return the rows of `score_pruner` for each `collection` and `pruner`.

    imfas's pruner runs with its default risk, and with each of `risks`.
    """
    validate_minimum(1, pruner_draws=draw_count)
    searches_by_collection = {
        name: list(sample_subsets(load_collection(name), draw_count, seed)) for name in collections
    }
    arguments_by_label: dict[str, tuple[object, ...]] = {IMFAS_PRUNER: (IMFAS_PRUNER,)}
    arguments_by_label |= {f"{IMFAS_PRUNER}, risk={risk:g}": (IMFAS_PRUNER, risk) for risk in risks}
    arguments_by_label |= {name: (name,) for name in BASELINE_PRUNERS}
    experiments = [
        Experiment({"collection": collection, "pruner": label}, score_pruner, (searches, *arguments))
        for label, arguments in arguments_by_label.items()
        for collection, searches in searches_by_collection.items()
    ]
    return run_experiments(experiments, workers=workers)


def _infer_distributions(hyperparameters: pd.DataFrame) -> dict[str, BaseDistribution]:
    """Return distributions that contain every recorded value."""
    distributions: dict[str, BaseDistribution] = {}
    for name, column in hyperparameters.dropna(axis=1, how="all").items():
        if column.dtype.kind in "fi":
            distributions[str(name)] = FloatDistribution(column.min(), column.max())
        else:
            distributions[str(name)] = CategoricalDistribution(column.dropna().unique().tolist())
    return distributions
