"""Pairs of a ranker and curves, of every shape that the explorer has to show."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from imfas_core import Ranker, make_ranker, read_curves
from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.forecaster import Forecaster
from imfas_core.utils.curves import fill_forward
from tests.support.synthetic import make_synthetic_curves

MARKUP_LABELS = (
    "</script><script>alert(1)</script>",
    '<img src=x onerror="alert(2)">',
    "$\\frac{a}{$ and $b$",
    'it\'s "quoted" & <!--',
    "__proto__",
    "${alert(3)} `é` 学习",
    "a very long name " * 8 + "end",
    "7",
)
DIVERGED_RUN = 2
DIVERGED_STEP = 375


@dataclass(kw_only=True, eq=False)
class LatestScoreForecaster(Forecaster):
    """Forecasts the latest score, with a standard deviation that falls as more scores are read."""

    name = "latest_score"
    learns = False

    def _forecast(self, curves):
        forecasts = []
        for utility in curves.by_dataset(curves.run_utility):
            latest_utility = fill_forward(utility)[:, -1]
            forecast = Forecast.from_normal(
                mean=np.nan_to_num(latest_utility, neginf=0),
                std=0.05 / np.isfinite(utility).sum(axis=1).clip(1),
                observed_final=np.where(np.isneginf(latest_utility), -np.inf, utility[:, -1]),
            )
            forecasts.append(forecast)
        return forecasts


class BestSoFarRanker(Ranker):
    name = "best_so_far"

    def _predict(self, curves):
        return np.fmax.reduce(curves.utility, axis=-1)


def fit_ranker(history, method="imfas", **options):
    """Return a barely trained ranker."""
    options |= {"epochs": 2} if method == "imfas" else {"steps": 2}
    return make_ranker(method, **options).fit(history)


def split_and_fit(curves, method="imfas"):
    train, test = curves.split()
    return fit_ranker(train, method), test


def make_log(last_steps, diverged_runs=(DIVERGED_RUN,)):
    """Return losses every 125 steps, of runs whose names differ only in the middle."""
    rng = np.random.default_rng(0)
    rows = []
    for run, last_step in enumerate(last_steps):
        name = f"resnet50_imagenet_augmented_width{run + 1}x_cosine_warmup_batch256"
        asymptote, time_constant = rng.uniform(0.2, 0.6), rng.uniform(100, 400)
        for step in range(125, last_step + 1, 125):
            loss = asymptote + np.exp(-step / time_constant) + rng.normal(0, 0.005)
            rows.append((name, step, np.inf if run in diverged_runs and step >= DIVERGED_STEP else loss))
    return pd.DataFrame(rows, columns=["algorithm", "step", "loss"])


def make_search(last_steps=(625,) * 8, diverged_runs=(DIVERGED_RUN,)):
    """Return the curves of `make_log`, with a plan of 1000 steps."""
    return read_curves(make_log(last_steps, diverged_runs), metric="loss", direction="minimize", planned=1000)


@cache
def make_regular_case():
    return split_and_fit(make_synthetic_curves())


def make_running_case():
    """No final scores, and algorithms at different fidelities."""
    ranker, test = make_regular_case()
    return ranker, test.hide(np.arange(6) >= np.arange(8)[:, None] % 4)


def make_irregular_case():
    """A loss with missing scores, diverged runs and one huge value."""
    curves = make_synthetic_curves(gaps=0.15)
    losses = 1 - curves.scores
    losses[:, DIVERGED_RUN, 2:] = np.inf
    losses[:, 5, 0] = 1e9
    return split_and_fit(replace(curves, scores=losses, metric="loss", direction="minimize"))


def make_minimal_case():
    """A history of one dataset and two fidelities, with no features of any kind."""
    return split_and_fit(replace(make_synthetic_curves(2, 3, 2), meta_features=None, algorithm_features=None))


def make_constant_case():
    ranker, test = make_regular_case()
    return ranker, replace(test, scores=np.ones_like(test.scores))


def make_disjoint_candidates_case():
    """Each dataset lists ten algorithms that no other lists, and the ranking has intervals."""
    curves = make_synthetic_curves(12, 120)
    candidate_mask = np.arange(120) // 10 == np.arange(12)[:, None]
    return split_and_fit(
        replace(curves.hide(~candidate_mask[..., None]), listed=candidate_mask), "imfas_plus"
    )


def make_running_forecast_case():
    ranker, curves = make_running_case()
    return fit_ranker(ranker.history, "imfas_plus"), curves.select(curves.datasets[:2])


def make_markup_case():
    """Every label is markup of some kind."""
    curves = make_synthetic_curves(8, 8)
    curves = replace(
        curves,
        datasets=MARKUP_LABELS,
        algorithms=MARKUP_LABELS,
        metric=MARKUP_LABELS[1],
        source=MARKUP_LABELS[0],
        meta_features=curves.meta_features.set_axis(MARKUP_LABELS),
        algorithm_features=pd.DataFrame({MARKUP_LABELS[1]: MARKUP_LABELS[2], "rate": 0.001}, MARKUP_LABELS),
    )
    return split_and_fit(curves)


CASE_FACTORIES = {
    "regular": make_regular_case,
    "running": make_running_case,
    "irregular": make_irregular_case,
    "minimal": make_minimal_case,
    "constant": make_constant_case,
    "disjoint_candidates": make_disjoint_candidates_case,
    "running_forecast": make_running_forecast_case,
    "markup": make_markup_case,
    "search": lambda: (make_ranker("imfas_zero"), make_search()),
    "one_finished_run": lambda: (
        make_ranker("imfas_zero"),
        make_search((1000, 625, 625, 500, 250, 625, 125)),
    ),
    "single_run": lambda: (make_ranker("imfas_zero"), make_search((125,))),
    "custom_ranker": lambda: (BestSoFarRanker().fit(make_regular_case()[0].history), make_regular_case()[1]),
}


@cache
def get_case(name):
    """Return the ranker and the curves of a key of CASE_FACTORIES."""
    return CASE_FACTORIES[name]()
