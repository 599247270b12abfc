"""The paper's protocol as one sweep, in which each fit serves every table and figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from imfas_core.evaluation import get_scoring_status
from imfas_core.metadataset import MetaDataset
from imfas_core.sources import load_benchmark
from imfas_core.sources.portfolio import Portfolio
from imfas_core.sweep import Experiment, fit_and_score, run_experiments
from imfas_core.utils.errors import InputError, Parameter, validate_minimum
from imfas_study.fractions import get_prefixes, select_fractions
from imfas_study.paper.published import (
    EPOCHS,
    SEED_COUNT,
    find_paper_metric,
    find_paper_row,
    get_paper_options,
)
from imfas_study.paper.variants import (
    ABLATIONS,
    NO_CURVES,
    RELEASED,
    VARIANTS,
    fit_and_score_imfas,
    to_percent,
)

MAX_PLACEHOLDER_F1 = 0.01
REQUIRED_METHODS = ("imfas", "successive_halving")  # the paper's tables need these
RAW_LCBENCH_NAMES = ("lcbench", "lcbench_paper")


class Task(NamedTuple):
    """A benchmark under one metric."""

    benchmark: str
    metric: str

    def __str__(self) -> str:
        return f"{self.benchmark} ({self.metric})"

    @property
    def paper_row(self) -> str | None:
        """The row of the printed Table 1 that this task reproduces, if any."""
        return find_paper_row(self.benchmark) if self.metric == find_paper_metric(self.benchmark) else None


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The experiments to run.

    Attributes:
        table_rows: The benchmarks of Table 1. Those that are scored on F1 are run on accuracy too.
        metric: Their metric. None takes the paper's, or else the benchmark's default.
        further_benchmarks: Benchmarks that are reported apart from Table 1.
        ablation_benchmarks: The benchmarks of the ablations. None takes `table_rows`.
        methods: Methods to run beside REQUIRED_METHODS.
        seeds: The number of splits for Table 1.
        further_seeds: The number of those splits that all other experiments use.
        epochs: The epochs of each fit of `imfas`.
        portfolio: The rule that selects raw LCBench's candidates. None takes the default.
    """

    table_rows: Sequence[str]
    metric: str | None = None
    further_benchmarks: Sequence[str] = ()
    ablation_benchmarks: Sequence[str] | None = None
    methods: Sequence[str] = ()
    seeds: int = SEED_COUNT
    further_seeds: int = SEED_COUNT
    epochs: int = EPOCHS
    portfolio: Portfolio | None = None

    def __post_init__(self) -> None:
        validate_minimum(1, seeds=self.seeds, further_seeds=self.further_seeds, epochs=self.epochs)
        for name, benchmarks in (
            ("table_rows", self.table_rows),
            ("ablation_benchmarks", self.ablation_benchmarks),
        ):
            if benchmarks is not None and not benchmarks:
                raise InputError(t"{Parameter(name)} must name at least one benchmark, got an empty list.")

    @cached_property
    def table_tasks(self) -> dict[Task, MetaDataset]:
        """The rows of Table 1."""
        return dict(self._load_task(name, self.metric or find_paper_metric(name)) for name in self.table_rows)

    @cached_property
    def accuracy_tasks(self) -> dict[Task, MetaDataset]:
        """The rows of Table 1 with accuracy in place of F1, and the further benchmarks."""
        tasks = [
            self._load_task(task.benchmark, "accuracy") if task.metric == "f1" else (task, curves)
            for task, curves in self.table_tasks.items()
        ]
        tasks += [self._load_task(name, None) for name in self.further_benchmarks]
        return dict(tasks)

    @property
    def further_tasks(self) -> list[Task]:
        """Those of `accuracy_tasks` that are not rows of Table 1."""
        return [task for task in self.accuracy_tasks if task not in self.table_tasks]

    @cached_property
    def ablation_tasks(self) -> dict[Task, MetaDataset]:
        """The tasks of the ablations."""
        loaded_by_name = {task.benchmark: (task, curves) for task, curves in self.accuracy_tasks.items()}
        names = self.ablation_benchmarks or self.table_rows
        return dict(loaded_by_name.get(name) or self._load_task(name, None) for name in names)

    @property
    def tasks(self) -> dict[Task, MetaDataset]:
        """All tasks."""
        return self.table_tasks | self.accuracy_tasks | self.ablation_tasks

    def _load_task(self, name: str, metric: str | None) -> tuple[Task, MetaDataset]:
        options = {"portfolio": self.portfolio} if self.portfolio and name in RAW_LCBENCH_NAMES else {}
        curves = load_benchmark(name, metric, **options)
        return Task(name, curves.metric), curves

    def tabulate_data(self) -> pd.DataFrame:
        """Return a row per task: its size, its numbers of unscorable and placeholder datasets, its source."""
        rows = [
            {
                **task._asdict(),
                **dict(zip(("datasets", "algorithms", "fidelities"), curves.shape, strict=True)),
                "not scored": int((get_scoring_status(curves.final_utilities) != "scored").sum()),
                "placeholders": len(find_placeholder_datasets(curves)),
                "source": curves.source,
            }
            for task, curves in self.tasks.items()
        ]
        return pd.DataFrame(rows).set_index(list(Task._fields))

    def build_experiments(self) -> list[Experiment]:
        """Return all experiments. Those of Table 1 come first, so that an interrupted sweep has them."""
        further_seed_count = min(self.further_seeds, self.seeds)
        groups = [
            (self.table_tasks, REQUIRED_METHODS, self.seeds),
            (self.table_tasks, [RELEASED], self.seeds),
            (self.table_tasks, self.methods, self.seeds),
            (self.tasks, [*REQUIRED_METHODS, *self.methods], further_seed_count),
            (self.ablation_tasks, list(ABLATIONS), further_seed_count),
        ]
        combinations = dict.fromkeys(
            (task, method, seed)
            for tasks, methods, seed_count in groups
            for task in tasks
            for method in methods
            for seed in range(seed_count)
        )
        splits = {
            (task, seed): curves.split(seed)
            for task, curves in self.tasks.items()
            for seed in range(self.seeds)
        }
        return [
            self._build_experiment(task, method, seed, *splits[task, seed])
            for task, method, seed in combinations
        ]

    def _build_experiment(
        self, task: Task, method: str, seed: int, train: MetaDataset, test: MetaDataset
    ) -> Experiment:
        labels = {**task._asdict(), "method": method, "seed": seed}
        if method not in VARIANTS:
            prefixes = range(1, len(test.fidelities))
            return Experiment(labels, fit_and_score, (method, {"seed": seed}, train, test, prefixes))
        variant = VARIANTS[method]
        train, test = variant.transform(train, seed), variant.transform(test, seed)
        if method == RELEASED and task.paper_row == "lcbench":
            # The released code reads LCBench in percent, and the pooled loss depends on the unit.
            train, test = to_percent(train), to_percent(test)
        options = {
            "seed": seed,
            "epochs": self.epochs,
            **get_paper_options(task.benchmark),
            **variant.options,
        }
        with_progress = task in self.table_tasks and method == "imfas"
        with_pooled = task in self.table_tasks and method in ("imfas", RELEASED)
        return Experiment(labels, fit_and_score_imfas, (options, train, test, with_progress, with_pooled))

    def run(self, *, workers: int | None = None, scheduler: str | None = None) -> Results:
        """Run all experiments that are not in the cache. The arguments are those of `sweep`."""
        table = run_experiments(self.build_experiments(), workers=workers, scheduler=scheduler)
        is_progress = table["epoch"].notna()
        return Results(
            self, table[~is_progress].drop(columns="epoch"), table[is_progress].drop(columns="pooled")
        )


@dataclass(frozen=True, repr=False)
class Results:
    """The rows of `evaluate` for a protocol.

    Attributes:
        protocol: The experiments that were run.
        scores: A row per task, method, seed, dataset and prefix.
        progress: The same for `imfas` during training, with the column `epoch`.
    """

    protocol: Protocol
    scores: pd.DataFrame
    progress: pd.DataFrame

    def select_scores(self, task: Task) -> pd.DataFrame:
        """Return the scores of one task."""
        return select_task(self.scores, task)

    def select_fraction_scores(self, task: Task) -> pd.DataFrame:
        """Return a task's scores at the paper's fractions. A fit without curves has one ranking for all."""
        rows, curves = self.select_scores(task), self.protocol.tasks[task]
        has_no_curves = rows["method"] == NO_CURVES
        repeated_rows = [rows[has_no_curves].assign(prefix=prefix) for prefix in get_prefixes(curves)]
        return select_fractions(pd.concat([rows[~has_no_curves], *repeated_rows]), curves)

    def __repr__(self) -> str:
        fit_count = self.scores.groupby([*Task._fields, "method", "seed"]).ngroups
        return f"Results({fit_count:,} fits, {len(self.scores):,} rows)"


def select_task(table: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Return the rows of `table` whose `benchmark` and `metric` are those of `task`."""
    return table[(table["benchmark"] == task.benchmark) & (table["metric"] == task.metric)]


def find_placeholder_datasets(curves: MetaDataset) -> list[str]:
    """Return the datasets with no final F1 of MAX_PLACEHOLDER_F1, as are YAHPO's multiclass tasks."""
    if curves.metric != "f1":
        return []
    return np.array(curves.datasets)[np.fmax.reduce(curves.final_utilities, 1) < MAX_PLACEHOLDER_F1].tolist()
