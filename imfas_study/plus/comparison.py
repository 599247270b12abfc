"""Notebook 7's measurements, on every benchmark and fold."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from imfas_core.evaluation import evaluate
from imfas_core.metadataset import MetaDataset
from imfas_core.sweep import sweep
from imfas_core.utils.cache import fit_cached
from imfas_study.experiments import run_on_splits
from imfas_study.fractions import EARLY_FRACTIONS, get_prefixes, select_fractions
from imfas_study.plus.ablations import evaluate_ablations
from imfas_study.plus.calibration import compute_outcomes
from imfas_study.plus.ratios import SIMPLE_RULES
from imfas_study.plus.robustness import evaluate_perturbations, tabulate_by_perturbation

QUICK_OPTIONS = {"steps": 24}
QUICK_FRACTIONS = ("20%",)


@dataclass(frozen=True)
class Comparison:
    """The protocol of the comparison.

    Attributes:
        benchmarks: Finished curves, by name.
        folds: The number of cross-validation folds over datasets. None uses one 80/20 split.
        seed: The seed of the splits and of each fit.
        workers: The number of processes. None uses all cores.
        thorough: If false, ablations and perturbations use QUICK_OPTIONS, QUICK_FRACTIONS and one split.
    """

    benchmarks: Mapping[str, MetaDataset]
    folds: int | None = None
    seed: int = 0
    workers: int | None = None
    thorough: bool = True

    def evaluate_methods(self, further_methods: Iterable[str], imfas_epochs: int | None) -> pd.DataFrame:
        """Return the rows of `evaluate` at EARLY_FRACTIONS.

        Args:
            further_methods: Evaluated beside imfas_plus, imfas_zero and the simple rules.
            imfas_epochs: The epochs of imfas. None leaves it out.
        """
        options_by_method: dict[str, dict[str, int]] = {"imfas_plus": {}}
        if imfas_epochs is not None:
            options_by_method["imfas"] = {"epochs": imfas_epochs}
        tables = [
            self._run(_evaluate_cached_fit, EARLY_FRACTIONS, self.folds, method, options)
            for method, options in options_by_method.items()
        ]
        methods = dict.fromkeys(["imfas_zero", *SIMPLE_RULES, *further_methods])
        baselines = [method for method in methods if method not in options_by_method]
        baseline_rows = sweep(self.benchmarks, baselines, [self.seed], folds=self.folds, workers=self.workers)
        tables.append(select_fractions(baseline_rows, self.benchmarks, EARLY_FRACTIONS))
        return pd.concat(tables, ignore_index=True)

    def evaluate_ablations(self) -> pd.DataFrame:
        """Return the rows of `evaluate` for imfas_plus and each of its ablations."""
        return self._run_variants(evaluate_ablations)

    def evaluate_robustness(self) -> pd.DataFrame:
        """Return mean Spearman's ρ with a row per perturbation and a column per method."""
        return tabulate_by_perturbation(self._run_variants(evaluate_perturbations))

    def compute_outcomes(self) -> pd.DataFrame:
        """Return the rows of `calibration.compute_outcomes` for imfas_plus at EARLY_FRACTIONS."""
        return self._run(_compute_cached_fit_outcomes, EARLY_FRACTIONS, self.folds)

    def _run_variants(self, function: Callable[..., pd.DataFrame]) -> pd.DataFrame:
        if self.thorough:
            return self._run(function, EARLY_FRACTIONS, self.folds, {})
        return self._run(function, QUICK_FRACTIONS, None, QUICK_OPTIONS)

    def _run(
        self,
        function: Callable[..., pd.DataFrame],
        fractions: Sequence[str],
        folds: int | None,
        *arguments: Any,
    ) -> pd.DataFrame:
        """Call `function(train, test, fractions, seed, *arguments)` on every split."""
        rows = run_on_splits(
            function,
            self.benchmarks,
            fractions,
            self.seed,
            *arguments,
            folds=folds,
            seed=self.seed,
            workers=self.workers,
        )
        return select_fractions(rows, self.benchmarks, fractions)


def _evaluate_cached_fit(
    train: MetaDataset,
    test: MetaDataset,
    fractions: Sequence[str],
    seed: int,
    method: str,
    options: dict[str, Any],
) -> pd.DataFrame:
    """Unlike `sweep`, this shares its fit with other cells and notebooks."""
    return evaluate(fit_cached(method, train, seed=seed, **options), test, get_prefixes(test, fractions))


def _compute_cached_fit_outcomes(
    train: MetaDataset, test: MetaDataset, fractions: Sequence[str], seed: int
) -> pd.DataFrame:
    return compute_outcomes(fit_cached("imfas_plus", train, seed=seed), test, get_prefixes(test, fractions))
