"""Benchmarks × methods × splits, on all cores or on a Dask cluster. A rerun skips cached experiments."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any, NamedTuple
from uuid import uuid4

import pandas as pd

from imfas_core.evaluation import evaluate
from imfas_core.metadataset import MetaDataset
from imfas_core.methods import METHODS, make_ranker
from imfas_core.ranker import Ranker
from imfas_core.utils.cache import compute_call_key, evict_entries, load_table, store_table
from imfas_core.utils.digest import compute_code_digest
from imfas_core.utils.errors import InputError, Parameter, make_unknown_name_error
from imfas_core.utils.progress import open_progress_bar

Method = str | type[Ranker] | Ranker

MAX_FAILURES_SHOWN = 10
# Seeding torch and limiting threads affect the whole process, and a Dask worker may run several threads.
_EXPERIMENT_LOCK = threading.Lock()


@dataclass(frozen=True)
class Experiment:
    """A call `function(*arguments)` that returns a table, to which `labels` are added as columns."""

    labels: Mapping[str, Any]
    function: Callable[..., pd.DataFrame]
    arguments: Sequence[Any]

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.labels.items())


class Outcome(NamedTuple):
    """A worker's reply about one experiment.

    Attributes:
        experiment_index: The experiment's index in the sweep.
        table: Its result, or None if it failed.
        code_digest: The `compute_code_digest` of the worker.
        failure: The cause, if it failed.
    """

    experiment_index: int
    table: pd.DataFrame | None = None
    code_digest: str | None = None
    failure: str = ""


class SweepError(RuntimeError):
    """At least one experiment failed.

    Attributes:
        failures: The cause of each failure, by the experiment's labels.
        results: The rows of all other experiments.
    """

    def __init__(self, failures: dict[str, str], results: pd.DataFrame) -> None:
        self.failures, self.results = failures, results
        heading = (
            f"{len(failures)} of the sweep's experiments failed. This error's `results` holds the others."
        )
        lines = [f"  {experiment}: {cause}" for experiment, cause in failures.items()]
        if len(lines) > MAX_FAILURES_SHOWN:
            lines[MAX_FAILURES_SHOWN:] = ["  ..."]
        super().__init__("\n".join([heading, *lines]))


def sweep(
    benchmarks: Mapping[str, MetaDataset],
    methods: Iterable[Method] | Mapping[str, Method],
    seeds: Iterable[int] = (0,),
    *,
    folds: int | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    prefixes: Sequence[int] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Fit and evaluate every method on every split of every benchmark.

    Args:
        benchmarks: Finished curves, by name.
        methods: Names, `Ranker` classes or instances. A mapping gives each a label.
        seeds: Each seeds both the split and the ranker.
        folds: The number of cross-validation folds per seed. None uses one 80/20 split.
        options: Keyword arguments of `make_ranker`, by the method's label.
        prefixes: As for `evaluate`.
        workers: The number of local processes. None uses all cores.
        scheduler: The address of a Dask scheduler.

    Returns:
        The rows of `evaluate`, with the further columns `benchmark`, `seed` and, given `folds`, `fold`.

    Raises:
        SweepError: After all other experiments have run, if any failed.
    """
    methods_by_label = dict(methods) if isinstance(methods, Mapping) else _label_methods(methods)
    options = options or {}
    if unknown_labels := sorted(options.keys() - methods_by_label.keys()):
        raise make_unknown_name_error("method in options", unknown_labels[0], methods_by_label)
    for label, method in methods_by_label.items():
        # Workers resolve built-in names. Any other method is validated here, and is sent as an object.
        if not (isinstance(method, str) and METHODS.get(method, "").startswith("imfas_core.")):
            methods_by_label[label] = make_ranker(method, **options.get(label, {}))
    experiments = [
        Experiment(
            split_labels | {"method": label},
            fit_and_score,
            (method, {"seed": split_labels["seed"], **options.get(label, {})}, train, test, prefixes),
        )
        for split_labels, train, test in iter_splits(benchmarks, seeds, folds)
        for label, method in methods_by_label.items()
    ]
    return run_experiments(experiments, workers=workers, scheduler=scheduler)


def _label_methods(methods: Iterable[Method]) -> dict[str, Method]:
    methods_by_label: dict[str, Method] = {}
    for method in methods:
        label = getattr(method, "name", str(method))
        if methods_by_label.setdefault(label, method) != method:
            raise InputError(
                f"Two methods are called {label!r}, so their rows would be mixed. Give each class its own "
                "`name`, or label them: methods={'first': ..., 'second': ...}."
            )
    return methods_by_label


def iter_splits(
    benchmarks: Mapping[str, MetaDataset], seeds: Iterable[int], folds: int | None
) -> Iterator[tuple[dict[str, Any], MetaDataset, MetaDataset]]:
    """Yield (labels, train, test) for `curves.split(seed)`, or for each of `curves.folds(folds, seed)`."""
    for (name, curves), seed in product(benchmarks.items(), seeds):
        labels = {"benchmark": name, "seed": seed}
        if folds:
            for fold, (train, test) in enumerate(curves.folds(folds, seed)):
                yield labels | {"fold": fold}, train, test
        else:
            yield labels, *curves.split(seed)


def fit_and_score(
    method: Method,
    options: Mapping[str, Any],
    train: MetaDataset,
    test: MetaDataset,
    prefixes: Iterable[int] | None,
) -> pd.DataFrame:
    """Return the rows of `evaluate` on `test` for a new ranker that is fitted on `train`."""
    return evaluate(make_ranker(method, **options).fit(train), test, prefixes)


def run_experiments(
    experiments: Sequence[Experiment], *, workers: int | None = None, scheduler: str | None = None
) -> pd.DataFrame:
    """Run the experiments that are not cached, and return the rows of all, in order.

    The calling process caches each result as it arrives, so workers need no access to its disk.

    Args:
        experiments: At least one experiment.
        workers: The number of local processes. None uses all cores.
        scheduler: The address of a Dask scheduler.

    Raises:
        SweepError: After all other experiments have run, if any failed.
    """
    if not experiments:
        raise InputError("A sweep needs at least one experiment, got none.")
    if workers == 0:
        raise InputError(t"{Parameter('workers')} must be at least 1, got 0.")
    code_digest = compute_code_digest()
    keys = [compute_call_key(code_digest, call.function, *call.arguments) for call in experiments]
    tables = [load_table(key) for key in keys]
    pending = {index: experiment for index, experiment in enumerate(experiments) if tables[index] is None}

    # The digest covers only experiments with a key. Any other runs locally, in new worker processes.
    remote = {index: experiment for index, experiment in pending.items() if scheduler and keys[index]}
    local = {index: experiment for index, experiment in pending.items() if index not in remote}
    outcomes = chain(
        _run_on_cluster(remote, scheduler, code_digest),
        _run_locally(local, workers, restart_workers=not all(keys)),
    )
    failures = {}
    with open_progress_bar("sweep", total=len(keys), initial=len(keys) - len(pending)) as progress_bar:
        for index, table, worker_digest, failure in outcomes:
            if table is None:
                failures[str(experiments[index])] = failure
                progress_bar.set_postfix(failed=len(failures), refresh=False)
            else:
                tables[index] = store_table(keys[index] if worker_digest == code_digest else None, table)
            progress_bar.update()
    if pending:
        evict_entries()

    results = _concatenate_tables(experiments, tables)
    if failures:
        raise SweepError(failures, results)
    return results


def _concatenate_tables(
    experiments: Sequence[Experiment], tables: Sequence[pd.DataFrame | None]
) -> pd.DataFrame:
    """Return the rows of the tables that exist, with each experiment's labels as the first columns."""
    labeled_tables = [
        table.assign(**experiment.labels)
        for experiment, table in zip(experiments, tables, strict=True)
        if table is not None
    ]
    if not labeled_tables:
        return pd.DataFrame()
    results = pd.concat(labeled_tables, ignore_index=True)
    label_columns = [column for column in experiments[0].labels if column in results]
    return results[[*label_columns, *results.columns.drop(label_columns)]]


def _run_locally(
    experiments: dict[int, Experiment], workers: int | None, restart_workers: bool
) -> Iterator[Outcome]:
    if not experiments:
        return
    from joblib import Parallel, delayed, effective_n_jobs

    parallel = Parallel(
        min(effective_n_jobs(workers or -1), len(experiments)),
        return_as="generator_unordered",
        batch_size=1,
        initializer=_initialize_worker,
        # joblib reuses its workers for as long as `initargs` stay equal.
        initargs=(uuid4() if restart_workers else None,),
    )
    yield from parallel(
        delayed(_run_experiment)(index, experiment) for index, experiment in experiments.items()
    )


def _run_on_cluster(
    experiments: dict[int, Experiment], scheduler: str | None, code_digest: str | None
) -> Iterator[Outcome]:
    if not experiments:
        return
    from distributed import Client, as_completed

    with Client(scheduler, set_as_default=False) as client:
        index_by_future = {
            client.submit(_run_experiment, index, experiment, pure=False): index
            for index, experiment in experiments.items()
        }
        for future in as_completed(index_by_future, loop=client.loop):
            index = index_by_future[future]
            try:
                outcome = future.result()
            except Exception as error:  # the worker died, or could not deserialize the experiment
                outcome = Outcome(index, failure=_format_failure(error))
            if outcome.table is not None and outcome.code_digest != code_digest:
                outcome = Outcome(
                    index, failure="the worker's code or library versions differ from the caller's."
                )
            yield outcome


def _run_experiment(index: int, experiment: Experiment) -> Outcome:
    from threadpoolctl import threadpool_limits

    try:
        with _EXPERIMENT_LOCK, threadpool_limits(1):
            return Outcome(index, experiment.function(*experiment.arguments), compute_code_digest())
    except Exception as error:
        return Outcome(index, failure=_format_failure(error))


def _format_failure(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _initialize_worker(_pool_id: object) -> None:
    """Disable the worker's progress bars, which would overwrite the sweep's."""
    os.environ["TQDM_DISABLE"] = "1"
