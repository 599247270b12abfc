"""A forecaster whose distribution is known exactly, and curves to give it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from imfas_core import Forecast, Forecaster, MetaDataset, advise
from imfas_core.utils.curves import fill_forward


class LatestScoreForecaster(Forecaster):
    """A run ends at its latest score plus standard normal noise."""

    learns = False

    def compute_std(self, utility):
        return 1.0

    def _forecast(self, curves):
        forecasts = []
        for utility in curves.by_dataset(curves.run_utility):
            latest = fill_forward(utility)[:, -1]
            observed_final = np.where(np.isneginf(latest), -np.inf, utility[:, -1])
            mean = np.nan_to_num(latest, neginf=0)
            forecasts.append(
                Forecast.from_normal(mean=mean, std=self.compute_std(utility), observed_final=observed_final)
            )
        return forecasts


def make_curves(scores_by_run, planned=10, seconds_per_epoch=None, **run_columns):
    """Return one search of a maximized "gain", with each run's scores at epochs 1, 2, and so on.

    None is a row without a score. Each of `run_columns` maps some runs to their value in `MetaDataset.runs`.
    """
    names = list(scores_by_run)
    scores = np.full((len(names), planned), np.nan)
    for row, run_scores in zip(scores, scores_by_run.values(), strict=True):
        row[: len(run_scores)] = np.array(run_scores, float)
    epochs = np.arange(1.0, planned + 1)
    seconds = None
    if seconds_per_epoch:
        seconds = np.where(
            np.isnan(scores), np.nan, np.outer([seconds_per_epoch[name] for name in names], epochs)
        )
    runs = pd.DataFrame({"dataset": "search", "algorithm": names, "run": names})
    runs["logged_to"] = [float(len(run_scores)) for run_scores in scores_by_run.values()]
    curves = MetaDataset(
        datasets=("search",),
        algorithms=tuple(names),
        fidelities=epochs,
        listed=np.ones((1, len(names)), bool),
        scores=scores,
        seconds=seconds,
        metric="gain",
        direction="maximize",
        planned=planned,
        fidelity_unit="epoch",
        runs=runs,
    )
    for column, values in run_columns.items():
        curves = set_run_column(curves, column.removeprefix("run_"), values)
    return curves


def set_run_column(curves, column, values_by_run):
    pairs = zip(curves.runs["algorithm"], curves.runs[column], strict=True)
    return replace(curves, runs=curves.runs.assign(**{column: [values_by_run.get(*pair) for pair in pairs]}))


def compute_advice(curves, keep=1, risk=0.05):
    """Return the advice of `LatestScoreForecaster`, indexed by run, for curves or for scores by run."""
    curves = make_curves(curves) if isinstance(curves, dict) else curves
    return advise(LatestScoreForecaster(), curves, keep, risk).set_index("algorithm", drop=False)


def write_loss_log(directory, final_loss, epoch_count=4, metrics=("val_loss",)):
    """Write `directory/metrics.csv`, with a loss that falls towards `final_loss` under each name."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    rows = [[epoch, *[final_loss + 1 / epoch] * len(metrics)] for epoch in range(1, epoch_count + 1)]
    pd.DataFrame(rows, columns=["epoch", *metrics]).to_csv(directory / "metrics.csv", index=False)
