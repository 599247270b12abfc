"""The curves that notebook 9 reads, and the advice on them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import pandas as pd

from imfas_core.evaluation import get_paper_prefixes
from imfas_core.metadataset import MetaDataset
from imfas_core.methods import make_ranker
from imfas_core.own_curves import EXAMPLE
from imfas_core.own_curves.advice import Advice, advise
from imfas_core.own_curves.backtest import Backtest, backtest
from imfas_core.own_curves.inputs import choose_objective, read_history, read_running
from imfas_core.own_curves.report import NO_HISTORY_BASIS, Report
from imfas_core.own_curves.risk import DEFAULT_KEEP, DEFAULT_RISK
from imfas_core.ranker import Ranker
from imfas_core.utils.errors import InputError, Parameter

NOTEBOOK_PARAMETER_NAMES = {"metric": "score", "study": "study_name", "folds": "backtest_folds"}


class AdviceResult(NamedTuple):
    """The advice, the ranker that gave it, and the back-test that chose the ranker if there is a history."""

    report: Report
    ranker: Ranker
    backtest: Backtest | None


@dataclass(frozen=True)
class UserCurves:
    """The search in progress, any finished searches, and what was chosen in reading them."""

    running: MetaDataset
    history: MetaDataset | None = None
    note: str = ""

    @classmethod
    def read(
        cls,
        running: Any = None,
        past: Any = None,
        score: str | None = None,
        direction: Any = None,
        *,
        planned: Any = None,
        past_planned: Any = None,
        study: str | None = None,
        **options: Any,
    ) -> Self:
        """Read the sources as `imfas advise` does. Without any of the first four arguments, read the example.

        Args:
            running: The logs of the search in progress.
            past: The logs of finished searches.
            score: The metric's name. By default it is chosen from `running`.
            direction: "minimize" or "maximize". By default the metric's name decides.
            planned: The plan of `running`.
            past_planned: The plan of `past`.
            study: One study of those in `running`.
            **options: Further arguments of `read_curves`, for both sources.
        """
        if all(argument is None for argument in (running, past, score, direction)):
            running, past = EXAMPLE / "running.csv", EXAMPLE / "past.csv"
            score, direction = "accuracy", "maximize"
            options["meta_features"] = options.get("meta_features") or EXAMPLE / "datasets.csv"
        with rename_error_parameters():
            if running is None:
                raise InputError(t"Set {Parameter('running')} to the logs of the search in progress.")
            layout_options = {name: options.get(name) for name in ("columns", "pattern")}
            objective = choose_objective(running, score, direction, study=study, **layout_options)
            options |= {"metric": objective.metric, "direction": objective.direction}
            history = None if past is None else read_history(past, past_planned, **options)
            return cls(
                read_running(running, history, planned, study=study, **options), history, objective.note
            )

    def compute_advice(
        self, keep: int = DEFAULT_KEEP, risk: float = DEFAULT_RISK, folds: int = 3, seed: int = 0
    ) -> AdviceResult:
        """Advise with imfas_zero, or with the method that a back-test on the history supports."""
        with rename_error_parameters():
            result = None
            if self.history is not None:
                prefixes = get_paper_prefixes(self.history.to_horizon()).values()
                result = backtest(
                    self.history,
                    self.running,
                    keep=keep,
                    risk=risk,
                    folds=folds,
                    seed=seed,
                    prefixes=prefixes,
                )
            ranker = result.ranker() if result else make_ranker("imfas_zero")
            advice = advise(ranker, self.running, keep, risk)
        basis = result.verdict() if result else NO_HISTORY_BASIS
        return AdviceResult(
            Report(advice, self.running, basis, [self.note] if self.note else []), ranker, result
        )

    def compare_risks(self, ranker: Ranker, keep: int, risks: Iterable[float]) -> pd.DataFrame:
        """Return a row per risk, with what the advice would stop, save and risk now in the first dataset."""
        curves = self.running.own(self.running.datasets[0])
        rows = {}
        for risk in risks:
            advice = advise(ranker, curves, keep, risk)
            rows[f"{risk:.1%}"] = {
                "runs stopped": (advice["advice"] == Advice.STOP).sum(),
                "full trainings saved": advice["saved"].sum() / advice["planned"].max(),
                "probability of losing the best run": advice["risk"].sum(),
                "expected loss": advice["expected_loss"].sum(),
            }
        return pd.DataFrame(rows.values(), pd.Index(rows, name="risk")).round(4)


@contextmanager
def rename_error_parameters() -> Iterator[None]:
    """Give the parameters in the block's `InputError` the names that they have in the notebook."""

    def format_parameter(parameter: Parameter) -> str:
        return str(replace(parameter, name=NOTEBOOK_PARAMETER_NAMES.get(parameter.name, parameter.name)))

    try:
        yield
    except InputError as error:
        raise InputError(error.format_message(format_parameter)) from None
