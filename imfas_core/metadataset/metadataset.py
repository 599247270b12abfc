"""The `MetaDataset` class."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from imfas_core.files import PathLike
from imfas_core.metadataset import long_table, run_table, serialization, splits
from imfas_core.metadataset.storage import ARRAY_NAMES, RunStorage, build_storage, validate_cell_count
from imfas_core.utils import archive
from imfas_core.utils.curves import Array, find_latest_index
from imfas_core.utils.errors import InputError, Parameter, format_names, make_unknown_name_error
from imfas_core.utils.metrics import Direction

Target = Literal["last", "best"]
# Relative tolerance within which two fidelities are equal, such as 0.1 + 0.2 and 0.3, or float32 and float64.
FIDELITY_TOLERANCE = 1e-7
ARCHIVE_KIND = "meta-dataset"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True, init=False)
class MetaDataset:
    """Immutable learning curves by dataset, algorithm and fidelity.

    `scores`, `seconds` and `learning_rates` are stored with one row per run, and are exposed in that form as
    `run_scores`, `run_seconds` and `run_learning_rates`, of shape (run_count, fidelity_count), in the order
    of `listed.nonzero()`. The dense form is built on first use. Avoid it for searches that share no
    algorithm, where it is mostly NaN. The constructor and `dataclasses.replace` accept either form.

    Attributes:
        datasets: The labels of the first axis.
        algorithms: The labels of the second axis.
        fidelities: (fidelity_count,) increasing amounts of training, such as epochs.
        fidelity_unit: What the log counts, such as "epoch" or "step", or "" if unknown.
        metric: The name of the score.
        direction: Whether higher or lower scores are better.
        listed: (dataset_count, algorithm_count) mask of each dataset's candidates, started or not.
        scores: (dataset_count, algorithm_count, fidelity_count). NaN is missing, and ±inf is diverged.
        seconds: Like `scores`, or None: the time to train from scratch to each fidelity.
        learning_rates: Like `scores`, or None: the learning rate that was logged at each fidelity.
        meta_features: One row per dataset, or None. It is indexed by label, and is reordered to the axis.
        algorithm_features: The same, with one row of hyperparameters per algorithm.
        learning_rate_feature: The column of `algorithm_features` that the user named as the learning rate.
        source: A phrase that says where the curves come from, and whether they are real.
        planned: (dataset_count,) the fidelity at which each dataset's runs finish, in that dataset's unit, or
            None if unknown. If it is set, the last of `fidelities` is the end of every plan, whether or not
            a run has reached it.
        target: "best" if each score is the run's best so far, otherwise "last".
        runs: One row per candidate, or None: `dataset`, `algorithm` and `RUN_COLUMN_DEFAULTS`. Absent
            columns are filled in.
        nominees: For each dataset, the algorithms that it contributed to the portfolio, or None. A split
            keeps only those of the training datasets, since a test dataset's would leak its best algorithms.
    """

    datasets: tuple[str, ...]
    algorithms: tuple[str, ...]
    fidelities: Array
    metric: str
    direction: Direction
    listed: Array
    meta_features: pd.DataFrame | None = None
    algorithm_features: pd.DataFrame | None = None
    source: str = ""
    planned: Array | None = None
    target: Target = "last"
    runs: pd.DataFrame | None = None
    nominees: dict[str, list[str]] | None = None
    learning_rate_feature: str | None = None
    fidelity_unit: str = ""
    storage: RunStorage

    # These are not fields at run time, so `replace` accepts them without building their dense form.
    if TYPE_CHECKING:
        scores: Array
        seconds: Array | None
        learning_rates: Array | None
    else:
        scores = cached_property(lambda self: self._build_dense_array("scores"))
        seconds = cached_property(lambda self: self._build_dense_array("seconds"))
        learning_rates = cached_property(lambda self: self._build_dense_array("learning_rates"))

    # Construction

    def __init__(self, **members: Any) -> None:
        arrays = {name: members.pop(name) for name in ARRAY_NAMES if name in members}
        if unknown_names := members.keys() - self.__dataclass_fields__.keys():
            raise TypeError(f"MetaDataset has no member {format_names(sorted(unknown_names))}.")
        attributes = vars(self)  # a frozen dataclass rejects ordinary assignment
        attributes.update(members)
        self._validate_members()
        attributes["planned"] = _broadcast_plan(self.planned, len(self.datasets))
        attributes["meta_features"] = _reindex_features(self.meta_features, self.datasets)
        attributes["algorithm_features"] = _reindex_features(self.algorithm_features, self.algorithms)
        attributes["runs"] = None if self.runs is None else run_table.fill_run_columns(self.runs)
        attributes["storage"] = build_storage(
            self.listed, len(self.fidelities), arrays, members.get("storage")
        )

    def _validate_members(self) -> None:
        if self.direction not in ("maximize", "minimize"):
            raise make_unknown_name_error(Parameter("direction"), self.direction, ("maximize", "minimize"))
        if self.target not in ("last", "best"):
            raise make_unknown_name_error(Parameter("target"), self.target, ("last", "best"))
        if 0 in self.shape:
            raise InputError(
                f"A meta-dataset needs a dataset, an algorithm and a fidelity, got {self.shape}."
            )
        if self.listed.shape != self.shape[:2]:
            raise InputError(
                f"`listed` must have shape {self.shape[:2]} to match the labels, got {self.listed.shape}."
            )
        fidelities = self.fidelities
        if not (np.isfinite(fidelities).all() and fidelities[0] >= 0 and (np.diff(fidelities) > 0).all()):
            raise InputError(
                f"Fidelities must be finite, >= 0 and increasing, got {format_names(fidelities)}."
            )
        for labels in (self.datasets, self.algorithms):
            if len(set(labels)) < len(labels):
                raise InputError(f"Labels must be distinct, got {format_names(labels)}.")
        features, rate_column = self.algorithm_features, self.learning_rate_feature
        if features is not None and rate_column is not None and rate_column not in features.columns:
            raise make_unknown_name_error("learning-rate column", rate_column, map(str, features.columns))

    @classmethod
    def from_long(cls, table: pd.DataFrame, *, metric: str, direction: Direction, **members: Any) -> Self:
        """Build a meta-dataset from a clean table with one row per score.

        Axes are sorted and repeated rows are averaged, so the order of the rows does not matter.

        Args:
            table: Columns `dataset`, `algorithm`, `fidelity` and `metric`; optionally `seconds` and
                `learning_rate`.
            metric: The name of the column of scores.
            direction: "maximize" or "minimize".
            **members: Any of `meta_features`, `algorithm_features`, `learning_rate_feature`, `source`,
                `fidelity_unit`, `planned`, `target` and `runs`.
        """
        return cls(
            **long_table.parse_long_table(table, metric), metric=metric, direction=direction, **members
        )

    def to_long(self) -> pd.DataFrame:
        """Return one row per score, as `from_long` reads it. An unstarted run has one row, with no score."""
        return long_table.build_long_table(
            self.storage, self.datasets, self.algorithms, self.fidelities, self.metric
        )

    # Arrays

    @property
    def shape(self) -> tuple[int, int, int]:
        """(dataset_count, algorithm_count, fidelity_count)."""
        return len(self.datasets), len(self.algorithms), len(self.fidelities)

    @property
    def shares(self) -> Array:
        """(fidelity_count,) the fidelities as fractions of the planned length."""
        if self.planned is None:
            raise InputError(
                t"It is not known when these runs are finished. Set {Parameter('planned')} to that fidelity, "
                t"such as the number of epochs."
            )
        return self.fidelities / self.fidelities[-1]

    @property
    def run_scores(self) -> Array:
        """(run_count, fidelity_count) `scores` of the listed runs."""
        return self.storage.arrays["scores"]

    @property
    def run_seconds(self) -> Array | None:
        """(run_count, fidelity_count) `seconds` of the listed runs, or None."""
        return self.storage.arrays.get("seconds")

    @property
    def run_learning_rates(self) -> Array | None:
        """(run_count, fidelity_count) `learning_rates` of the listed runs, or None."""
        return self.storage.arrays.get("learning_rates")

    @cached_property
    def run_utility(self) -> Array:
        """`run_scores`, negated if lower is better. A diverged run is -inf in either direction."""
        signed_scores = self.run_scores if self.direction == "maximize" else -self.run_scores
        return np.where(np.isinf(signed_scores), -np.inf, signed_scores)

    @cached_property
    def utility(self) -> Array:
        """(dataset_count, algorithm_count, fidelity_count) the dense form of `run_utility`."""
        return self.to_dense(self.run_utility)

    @cached_property
    def final_utilities(self) -> Array:
        """(dataset_count, algorithm_count) utility at the last fidelity. It is NaN for an unfinished run."""
        return self.to_dense(self.run_utility[:, -1])

    def to_dense(self, values: Array) -> Array:
        """Map (run_count, ...) to (dataset_count, algorithm_count, ...), with NaN where no run is listed."""
        shape = (*self.listed.shape, *values.shape[1:])
        if len(values) == self.listed.size:
            return values.reshape(shape)
        validate_cell_count(**dict(zip(("datasets", "algorithms", "fidelities"), shape, strict=False)))
        dense = np.full(shape, np.nan)
        dense[self.listed] = values
        return dense

    def by_dataset(self, values: Array) -> list[Array]:
        """Split (run_count, ...) into one view per dataset, with the rows of its listed runs."""
        return [values[start:stop] for start, stop in pairwise([0, *self.listed.sum(1).cumsum().tolist()])]

    def _build_dense_array(self, name: str) -> Array | None:
        return self.to_dense(self.storage.arrays[name]) if name in self.storage.arrays else None

    # Selection of datasets and algorithms

    def select(self, datasets: Iterable[str] | None = None, algorithms: Iterable[str] | None = None) -> Self:
        """Return the subset with these labels, in this order. None selects a whole axis."""
        dataset_indices = _find_label_indices("dataset", datasets, self.datasets)
        algorithm_indices = _find_label_indices("algorithm", algorithms, self.algorithms)
        datasets = tuple(self.datasets[index] for index in dataset_indices)
        algorithms = tuple(self.algorithms[index] for index in algorithm_indices)
        candidate_mask = self.listed[np.ix_(dataset_indices, algorithm_indices)]
        runs = self.runs
        if runs is not None:
            runs = runs[runs["dataset"].isin(datasets) & runs["algorithm"].isin(algorithms)]
        return replace(
            self,
            datasets=datasets,
            algorithms=algorithms,
            listed=candidate_mask,
            storage=self.storage.select_runs(candidate_mask, dataset_indices, algorithm_indices),
            planned=None if self.planned is None else self.planned[dataset_indices],
            runs=runs,
        )

    def own(self, dataset: str) -> Self:
        """Return one dataset, with only the algorithms that it lists."""
        [dataset_index] = _find_label_indices("dataset", dataset, self.datasets)
        algorithm_indices = np.flatnonzero(self.listed[dataset_index])
        return self.select(dataset, [self.algorithms[index] for index in algorithm_indices])

    def with_candidates(self, algorithms: Sequence[str], portfolio_mask: Array) -> Self:
        """Return the curves on a larger axis of algorithms.

        Args:
            algorithms: The new axis. It contains all of the present labels.
            portfolio_mask: (len(algorithms),) mask of the algorithms to list on every dataset.
        """
        if tuple(algorithms) == self.algorithms and self.listed[:, portfolio_mask].all():
            return self
        algorithm_indices = pd.Index(self.algorithms).get_indexer(pd.Index(algorithms))
        was_listed = self.listed[:, algorithm_indices] & (algorithm_indices >= 0)
        candidate_mask = was_listed | portfolio_mask
        runs = self.runs
        new_rows, new_columns = (candidate_mask & ~was_listed).nonzero()
        if runs is not None and len(new_rows):
            runs = run_table.append_unstarted_runs(
                runs, [self.datasets[row] for row in new_rows], [algorithms[column] for column in new_columns]
            )
        storage = self.storage.select_runs(candidate_mask, np.arange(len(self.datasets)), algorithm_indices)
        return replace(self, algorithms=tuple(algorithms), listed=candidate_mask, storage=storage, runs=runs)

    def split(self, seed: int = 0, test_share: float = 0.2) -> tuple[Self, Self]:
        """Return random (training, test) subsets. `test_share` is the fraction of datasets to test on."""
        return self._hold_out(splits.sample_test_datasets(self.datasets, test_share, seed))

    def folds(self, count: int = 5, seed: int = 0) -> list[tuple[Self, Self]]:
        """Return `count` random (training, test) pairs, in which each dataset is tested once."""
        return [self._hold_out(fold) for fold in splits.partition_datasets(self.datasets, count, seed)]

    def _hold_out(self, test_datasets: Sequence[str]) -> tuple[Self, Self]:
        training_datasets = sorted(set(self.datasets) - set(test_datasets))
        curves, algorithms = self, None
        if self.nominees is not None:
            nominated = {algorithm for dataset in training_datasets for algorithm in self.nominees[dataset]}
            algorithms = [algorithm for algorithm in self.algorithms if algorithm in nominated]
            curves = replace(self, nominees=None)
        return curves.select(training_datasets, algorithms), curves.select(sorted(test_datasets), algorithms)

    # Changes along the fidelity axis

    def hide(self, hidden: Array) -> Self:
        """Return the curves with NaN where the mask `hidden`, which broadcasts against `scores`, is true.

        Seconds and learning rates are hidden too. `runs` is dropped, because it would leak the latest scores.
        """
        hidden = np.broadcast_to(np.asarray(hidden, bool), self.shape)[self.listed]
        storage = self.storage.map_arrays(lambda values: np.where(hidden, np.nan, values))
        return replace(self, storage=storage, runs=None)

    def truncate(self, prefix: int) -> Self:
        """Return the curves with all but the first `prefix` fidelities hidden."""
        fidelity_count = len(self.fidelities)
        if not (isinstance(prefix, int | np.integer) and 0 <= prefix <= fidelity_count):
            raise InputError(
                t"{Parameter('prefix')} must be a number of fidelities from 0 to {fidelity_count}, "
                t"got {prefix!r}."
            )
        return self.hide(np.arange(fidelity_count) >= prefix)

    def regrid(self, fidelities: Array) -> Self:
        """Return the curves at other increasing `fidelities`, without using any later score.

        Each new fidelity takes the latest score logged after the previous one, provided that the run has
        reached it. `planned` is rescaled to the last of `fidelities`.
        """
        if np.array_equal(fidelities, self.fidelities):
            return self
        validate_cell_count(runs=len(self.run_scores), fidelities=len(fidelities))
        # New fidelity k covers the present fidelities with indices in [bin_starts[k], bin_ends[k]).
        bin_ends = np.searchsorted(self.fidelities, fidelities * (1 + FIDELITY_TOLERANCE), side="right")
        bin_starts = np.append(0, bin_ends[:-1])
        latest_indices = find_latest_index(~np.isnan(self.run_scores))
        source_indices = np.where(bin_ends > 0, latest_indices[:, bin_ends - 1], -1)
        is_reached = self.fidelities[latest_indices[:, -1:]] >= fidelities * (1 - FIDELITY_TOLERANCE)
        has_score = (source_indices >= bin_starts) & is_reached

        storage = self.storage.map_arrays(
            lambda values: np.where(has_score, np.take_along_axis(values, source_indices, axis=-1), np.nan)
        )
        planned = None if self.planned is None else self.planned * (fidelities[-1] / self.fidelities[-1])
        return replace(self, storage=storage, fidelities=fidelities, planned=planned)

    def to_horizon(self) -> Self:
        """Return unplanned curves up to the last fidelity at which half of the datasets have two scores.

        Otherwise a single longer run would leave all others without a final score. Planned curves are
        returned unchanged.
        """
        if self.planned is not None:
            return self
        observed_masks = self.by_dataset(~np.isnan(self.run_scores))
        dataset_counts = np.sum([observed_mask.sum(0) >= 2 for observed_mask in observed_masks], axis=0)
        horizon_index = np.flatnonzero(2 * dataset_counts >= dataset_counts.max())[-1]
        return self.regrid(self.fidelities[: horizon_index + 1])

    # Serialization

    def save(self, path: PathLike) -> None:
        """Write the meta-dataset to one file."""
        archive.write_archive(path, ARCHIVE_KIND, self.to_tree())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file that `save` wrote, in this or an earlier release."""
        with archive.read_archive(path, ARCHIVE_KIND) as tree:
            return cls.from_tree(tree)

    def to_tree(self) -> archive.Tree:
        """Return the members as JSON values and arrays."""
        members = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "storage"}
        arrays = {name: self.storage.arrays.get(name) for name in ARRAY_NAMES}
        return serialization.encode_members(members | arrays)

    @classmethod
    def from_tree(cls, tree: archive.Tree) -> Self:
        """Invert `to_tree`."""
        return cls(**serialization.decode_members(tree))

    @cached_property
    def checksum(self) -> str:
        """SHA-256 digest of all members but `source`, on which no result depends."""
        return serialization.compute_checksum(self.to_tree() | {"source": ""})

    def __repr__(self) -> str:
        size = "{} datasets × {} algorithms × {} fidelities".format(*self.shape)
        source = f"; {self.source}" if self.source else ""
        return f"MetaDataset({size}; {self.direction} {self.metric}{source})"


def _broadcast_plan(planned: Array | float | None, dataset_count: int) -> Array | None:
    """Return one planned length per dataset, or None."""
    if planned is None:
        return None
    lengths = np.asarray(planned, float)
    if lengths.shape not in ((), (dataset_count,)) or not (np.isfinite(lengths) & (lengths > 0)).all():
        raise InputError(
            t"{Parameter('planned')} must be a number above 0, or one per dataset, "
            t"got {format_names(lengths.ravel())}."
        )
    return np.full(dataset_count, lengths)


def _reindex_features(table: pd.DataFrame | None, labels: tuple[str, ...]) -> pd.DataFrame | None:
    """Return `table` with one row per label, in the order of `labels`."""
    if table is None or tuple(table.index.tolist()) == labels:
        return table
    table = table.set_axis(table.index.astype(str)).reindex(list(labels))
    return table.copy()  # a copy consolidates the columns, which makes `to_numpy` fast


def _find_label_indices(axis: str, requested_labels: Iterable[str] | None, labels: Sequence[str]) -> Array:
    """Return the index in `labels` of each requested label, or all indices for None."""
    if requested_labels is None:
        return np.arange(len(labels))
    if isinstance(requested_labels, str):
        requested_labels = [requested_labels]
    index_by_label = {label: index for index, label in enumerate(labels)}
    try:
        return np.array([index_by_label[str(label)] for label in requested_labels], int)
    except KeyError as error:
        raise make_unknown_name_error(axis, error.args[0], labels) from None
