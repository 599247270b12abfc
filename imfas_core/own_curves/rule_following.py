"""A forecaster that orders the runs by a simple rule, so that the rule can give advice."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from imfas_core.forecasting.forecast import Forecast
from imfas_core.forecasting.forecaster import Forecaster
from imfas_core.metadataset import MetaDataset
from imfas_core.ranker import Ranker
from imfas_core.utils.archive import Tree
from imfas_core.utils.curves import Array, find_latest_index
from imfas_core.utils.ranks import compute_unit_ranks

PERMUTED_FIELDS = ("component_weights", "component_means", "component_stds", "quantiles")


class RuleFollowingForecaster(Forecaster):
    """Permutes the forecasts of the unfinished runs, so that their order is that of `rule`.

    A simple rule has no probabilities. It takes those of a forecaster that it has beaten in a back-test.
    """

    name: ClassVar = "rule_following"

    def __init__(self, forecaster: Forecaster, rule: Ranker) -> None:
        self.forecaster = forecaster
        self.rule = rule
        vars(self).update(name=rule.name, history=forecaster.history, learned={})

    def align(self, curves: MetaDataset, prefix: int | None = None, *, held_out: bool = False) -> MetaDataset:
        """Return the curves as the wrapped forecaster aligns them."""
        return self.forecaster.align(curves, prefix, held_out=held_out)

    def to_tree(self) -> Tree:
        """Return the wrapped forecaster's state. The rule was chosen for one point of one search."""
        return self.forecaster.to_tree()

    def _forecast(self, curves: MetaDataset) -> list[Forecast]:
        rule_values = self.rule.predict(curves).reindex(columns=list(curves.algorithms)).to_numpy()
        # Scores at different fidelities are not comparable, so a rule that reads them orders within groups.
        group_ids = find_latest_index(~np.isnan(curves.run_scores))[:, -1] * self.rule.reads_curves
        searches = zip(
            self.forecaster.forecasts(curves),
            curves.by_dataset(rule_values[curves.listed]),
            curves.by_dataset(group_ids),
            strict=True,
        )
        return [_permute_forecast(*search) for search in searches]


def _permute_forecast(forecast: Forecast, rule_values: Array, group_ids: Array) -> Forecast:
    """Within each group, give the run with the k-th highest rule value the k-th best forecast."""
    is_movable = np.isnan(forecast.observed_final) & ~np.isnan(rule_values)
    source_indices = np.arange(len(rule_values))
    for group_id in np.unique(group_ids[is_movable]):
        run_indices = np.flatnonzero(is_movable & (group_ids == group_id))
        # Runs that tie share the middle forecast of their ranks.
        rule_ranks = (compute_unit_ranks(rule_values[run_indices]) * len(run_indices)).astype(int)
        forecast_order = forecast.expected_percentile[run_indices].argsort()
        source_indices[run_indices] = run_indices[forecast_order][rule_ranks]
    return replace(forecast, **{name: getattr(forecast, name)[source_indices] for name in PERMUTED_FIELDS})
