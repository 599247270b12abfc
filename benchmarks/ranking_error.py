"""The error ratios of imfas_plus on the tables and folds of params/published.yaml.

    python benchmarks/ranking_error.py [--boosted-trees]

It needs the tables in IMFAS_DATA, and shares its cached fits with notebook 7.
"""

import argparse
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import yaml
from sklearn.ensemble import HistGradientBoostingRegressor

from imfas_core import MetaDataset, Ranker, load_benchmark
from imfas_core.sweep import sweep
from imfas_core.utils.curves import Array, compute_nanmean, count_reached_fidelities, fill_forward
from imfas_core.utils.features import Scaler
from imfas_core.utils.ranks import compute_unit_ranks
from imfas_study.fractions import EARLY_FRACTIONS, select_fractions
from imfas_study.plus import ratios
from imfas_study.plus.comparison import Comparison

PARAMS_PATH = Path(__file__).parents[1] / "params/published.yaml"
DESIGN_TABLE_COUNT = 6  # the first tables in that file


class BoostedTrees(Ranker):
    """A baseline that fits one model per prefix, from a row per run to the change in its rank."""

    name: ClassVar = "boosted_trees"

    def _build_features(self, curves: MetaDataset, prefix: int) -> Array:
        """Return a row per dataset and algorithm. Column 0 is the latest rank."""
        scores = fill_forward(curves.utility[..., :prefix])
        ranks = compute_unit_ranks(scores, axis=1)
        means = compute_nanmean(scores, 1, keepdims=True)
        stds = np.sqrt(compute_nanmean((scores - means) ** 2, 1, keepdims=True)) + 1e-9
        z_scores = (scores - means) / stds
        past_ranks = compute_nanmean(
            compute_unit_ranks(fill_forward(self.history.utility)[..., prefix - 1]), 0
        )
        hyperparameters = self.history.algorithm_features
        blocks = [
            ranks[..., ::-1],
            z_scores,
            np.diff(ranks),
            np.diff(z_scores),
            means[..., -1:],
            stds[..., -1:],
            np.column_stack([past_ranks, self._average_rank, self._average_rank - past_ranks]),
            Scaler(hyperparameters)(hyperparameters, len(past_ranks)),
        ]
        features = np.dstack(
            [np.broadcast_to(block, (*ranks.shape[:2], block.shape[-1])) for block in blocks]
        )
        return features.reshape(-1, features.shape[-1])

    def _predict(self, curves: MetaDataset) -> Array:
        prefix = count_reached_fidelities(curves.scores).max()
        past_features, features = (
            self._build_features(self.history, prefix),
            self._build_features(curves, prefix),
        )
        rank_changes = self._final_ranks.ravel() - np.nan_to_num(past_features[:, 0], nan=0.5)
        is_labeled = ~np.isnan(rank_changes)
        model = HistGradientBoostingRegressor(learning_rate=0.05, max_leaf_nodes=15, random_state=self.seed)
        model.fit(past_features[is_labeled], rank_changes[is_labeled])
        values = np.nan_to_num(features[:, 0], nan=0.5) + model.predict(features)
        return values.reshape(curves.listed.shape)


def main() -> None:
    """Print Spearman's ρ by table, and the error ratios."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--boosted-trees", action="store_true", help="add gradient boosting as a baseline")
    parser.add_argument("--workers", type=int, help="the number of processes; the default is all cores")
    arguments = parser.parse_args()
    params = yaml.safe_load(PARAMS_PATH.read_text())
    benchmarks = {name.removeprefix("tables/"): load_benchmark(name) for name in params["plus_benchmarks"]}

    comparison = Comparison(benchmarks, params["folds"], workers=arguments.workers)
    results = comparison.evaluate_methods(["ridge", "nearest_curves"], imfas_epochs=None)
    if arguments.boosted_trees:
        rows = sweep(benchmarks, [BoostedTrees], folds=params["folds"], workers=arguments.workers)
        results = pd.concat([results, select_fractions(rows, benchmarks, EARLY_FRACTIONS)])

    table, names = ratios.tabulate_spearman(results), list(benchmarks)
    groups = ratios.group_benchmarks(benchmarks)
    groups |= {"for design": names[:DESIGN_TABLE_COUNT], "held back": names[DESIGN_TABLE_COUNT:]}
    print(table.round(3).to_string(), end="\n\n")
    print(ratios.compute_reference_ratios(table, groups).round(3).to_string(), end="\n\n")
    for group, group_names in groups.items():
        rows = results[results["benchmark"].isin(group_names)]
        low, high = ratios.compute_ratio_interval(rows, "imfas_plus", ratios.SIMPLE_RULES)
        print(f"95% interval against {ratios.BETTER_RULE}, {group}: {low:.3f} to {high:.3f}")


if __name__ == "__main__":
    main()
