"""The `Ranker` base class."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from imfas_core.files import PathLike
from imfas_core.metadataset import MetaDataset
from imfas_core.ranker.alignment import Aligner
from imfas_core.utils import archive
from imfas_core.utils.curves import Array, compute_nanmean, compute_training_cost
from imfas_core.utils.errors import InputError, MissingMetaFeatures, Parameter, format_names, validate_minimum
from imfas_core.utils.features import Scaler
from imfas_core.utils.ranks import compute_hard_ranks, compute_unit_ranks

ARCHIVE_KIND = "ranker"
# The subclasses that this process has defined outside imfas_core, by module and qualified name.
CUSTOM_RANKERS: dict[tuple[str, str], type[Ranker]] = {}


@dataclass(kw_only=True, eq=False)
class Ranker(ABC):
    """A method that learns from a history of curves to rank algorithms on new datasets by final score.

    A subclass implements `_predict`, and `_fit` if it learns weights. Its dataclass fields are its options.
    The state of a fitted ranker is its `history` and its `learned` arrays. Everything else is derived from
    those in cached properties, so a subclass needs no code to be saved and loaded.

    Attributes:
        seed: The seed of all random choices.
        name: The method's name in tables, and for `make_ranker`.
        learns: Whether `fit` must be called before ranking.
        reads_curves: Whether predictions depend on the new dataset's scores, and so have a cost.
        reads_meta_features: Whether predictions depend on the new dataset's meta-features.
        ranks_new_algorithms: Whether algorithms that the history lacks are accepted.
        needs_history_axes: Whether `_predict` needs exactly the history's fidelities and algorithms.
    """

    seed: int = 0

    name: ClassVar = ""
    learns: ClassVar = True
    reads_curves: ClassVar = True
    reads_meta_features: ClassVar = False
    ranks_new_algorithms: ClassVar = True
    needs_history_axes: ClassVar = True

    def __init_subclass__(cls) -> None:
        if cls.__module__.partition(".")[0] != "imfas_core":
            cls.name = cls.name or cls.__name__
            CUSTOM_RANKERS[cls.__module__, cls.__qualname__] = cls

    # Hooks for subclasses

    def _fit(self) -> dict[str, Array]:
        """Train on `self.history`, and return the arrays to store as `self.learned`."""
        return {}

    @abstractmethod
    def _predict(self, curves: MetaDataset) -> Array:
        """Return (dataset_count, algorithm_count) values for aligned curves. Higher is better.

        NaN means no prediction, which ranks below all finite values.
        """

    def _predict_columns(self, curves: MetaDataset) -> dict[str, Array]:
        """Return the result of `_predict` as "value", and any further columns of `rank` in its shape."""
        return {"value": self._predict(curves)}

    def _get_trained_mask(self, curves: MetaDataset) -> Array:
        """Return a (run_count, fidelity_count) mask of the scores that count towards `cost`."""
        return ~np.isnan(curves.run_scores) & self.reads_curves

    def _check_history(self, history: MetaDataset, name: str) -> None:
        """Raise InputError if the method can learn nothing from `history`, which messages call `name`."""
        if not self.learns:
            return
        if not (np.isfinite(history.final_utilities).sum(1) >= 2).any():
            raise InputError(
                f"{name} has no dataset on which two runs reach the last fidelity, "
                f"{history.fidelities[-1]:g}, so there is no final ranking to learn."
            )
        has_disjoint_algorithms = len(history.datasets) > 1 and history.listed.sum(0).max() < 2
        if has_disjoint_algorithms and history.algorithm_features is None:
            raise InputError(
                t"{name} has no algorithm that two datasets share, and no algorithm features, so nothing "
                t"carries over. Give a candidate the same label everywhere, or pass "
                t"{Parameter('algorithm_features')}."
            )

    # Fitting

    @property
    def fitted(self) -> bool:
        """Whether the ranker has a history."""
        return "learned" in vars(self)

    def fit(self, history: MetaDataset) -> Self:
        """Learn from the finished curves in `history`, replacing any earlier fit, and return the ranker."""
        self._set_history(history)
        self.learned = self._fit()
        return self

    def get_options(self) -> dict[str, Any]:
        """Return the keyword arguments that construct an unfitted copy."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _set_history(self, history: MetaDataset) -> None:
        """Validate and store `history`, and discard all state of an earlier fit."""
        validate_minimum(0, seed=self.seed)
        name = f"The history ({history.source})" if history.source else "The history"
        history = history.to_horizon()
        if len(history.fidelities) < 2:
            raise InputError(f"{name} compares runs at a single fidelity, and needs two or more.")
        self._check_history(history, name)
        self.__dict__ = self.get_options()
        self.history = history

    # Prediction

    def rank(self, curves: MetaDataset, prefix: int | None = None) -> pd.DataFrame:
        """Rank each dataset's candidates: the algorithms that it lists, and the history's portfolio.

        This is the only call that warns with `MissingMetaFeatures`.

        Args:
            curves: Partial curves of new datasets.
            prefix: The number of fidelities to read. None reads all.

        Returns:
            One row per dataset and candidate, best first, with the columns `dataset`, `algorithm`, `rank`
            and any that the method adds. Ties share the better rank.
        """
        curves = self.align(curves, prefix)
        if self.reads_meta_features and self.fitted and self._meta_scaler.columns:
            is_missing = self._meta_scaler.find_empty_rows(curves.meta_features, len(curves.datasets))
            if is_missing.any():
                datasets = format_names(np.array(curves.datasets)[is_missing])
                message = f"No meta-features for {datasets}: using the training average."
                warnings.warn(message, MissingMetaFeatures, stacklevel=2)
        return self.rank_aligned(curves)

    def rank_aligned(self, curves: MetaDataset) -> pd.DataFrame:
        """Return `rank(curves)` for curves that `align` has returned."""
        columns = self._predict_columns(curves)
        ranks = compute_hard_ranks(columns.pop("value"), curves.listed)
        dataset_indices, algorithm_indices = curves.listed.nonzero()
        order = np.lexsort((ranks[curves.listed], dataset_indices))
        dataset_indices, algorithm_indices = dataset_indices[order], algorithm_indices[order]
        return pd.DataFrame(
            {
                "dataset": np.array(curves.datasets, object)[dataset_indices],
                "algorithm": np.array(curves.algorithms, object)[algorithm_indices],
                "rank": ranks[dataset_indices, algorithm_indices],
                **{name: column[dataset_indices, algorithm_indices] for name, column in columns.items()},
            }
        )

    def predict(self, curves: MetaDataset, prefix: int | None = None) -> pd.DataFrame:
        """Return the values that `rank` sorts, as a table of datasets × algorithms. Higher is better."""
        curves = self.align(curves, prefix)
        values = np.where(curves.listed, self._predict(curves), np.nan)
        return pd.DataFrame(values, index=list(curves.datasets), columns=list(curves.algorithms))

    def cost(self, curves: MetaDataset, prefix: int | None = None, resume: bool = True) -> Array:
        """Return the (dataset_count,) cost, in full trainings, of the scores that `rank` reads.

        With `resume=False`, each fidelity is trained from scratch.
        """
        curves = self.align(curves, prefix)
        run_costs = compute_training_cost(self._get_trained_mask(curves)[:, None], curves.fidelities, resume)
        return np.bincount(curves.listed.nonzero()[0], run_costs, len(curves.datasets))

    def align(self, curves: MetaDataset, prefix: int | None = None, *, held_out: bool = False) -> MetaDataset:
        """Return the curves as the method reads them. An unfitted ranker only applies `prefix`.

        They get the history's algorithms and then any new ones, and the history's fidelities, matched by
        fraction of the plan. Curves without a plan take the history's. Without `needs_history_axes`, they
        get only the algorithms that are candidates, and planned curves keep their fidelities.

        Args:
            curves: Partial curves of new datasets.
            prefix: The number of aligned fidelities to keep. None keeps all.
            held_out: Whether the curves are test data. Unplanned runs that go past the history's end are cut
                there if this is true or `prefix` is set, and are otherwise rejected.
        """
        if self.fitted:
            curves = self._align_to_history(curves, allow_cut=held_out or prefix is not None)
        elif self.learns:
            raise InputError(f"This {self.name} ranker is not fitted. Call fit(history) first.")
        return curves if prefix is None else curves.truncate(prefix)

    def _align_to_history(self, curves: MetaDataset, allow_cut: bool) -> MetaDataset:
        aligner = self._aligner
        aligner.validate_comparable(curves)
        curves = aligner.align_fidelities(
            curves, use_history_axis=self.needs_history_axes, allow_cut=allow_cut
        )
        if not self.ranks_new_algorithms and (new_algorithms := aligner.find_new_algorithms(curves)):
            raise InputError(
                f"{self.name} ranks only the algorithms of its history, and {format_names(new_algorithms)} "
                "are not among them. Use imfas_plus or last_value."
            )
        return aligner.align_algorithms(curves, use_history_axis=self.needs_history_axes)

    # State derived from the history

    @cached_property
    def _aligner(self) -> Aligner:
        return Aligner(self.history)

    @property
    def portfolio(self) -> Array:
        """(algorithm_count,) mask of the history's algorithms that are candidates on every new dataset."""
        return self._aligner.portfolio_mask

    @cached_property
    def _final_ranks(self) -> Array:
        """(dataset_count, algorithm_count) final unit ranks in the history. NaN for an unfinished run."""
        return compute_unit_ranks(self.history.final_utilities)

    @cached_property
    def _average_rank(self) -> Array:
        """(algorithm_count,) mean of `_final_ranks`, or 0.5 for an algorithm that never finished."""
        return compute_nanmean(self._final_ranks, 0, empty=0.5)

    @cached_property
    def _meta_scaler(self) -> Scaler:
        return Scaler(self.history.meta_features)

    def _scale_meta_features(self, curves: MetaDataset) -> Array:
        """Return (dataset_count, feature_count) meta-features on the history's scale."""
        return self._meta_scaler(curves.meta_features, len(curves.datasets))

    # Serialization

    def save(self, path: PathLike) -> None:
        """Write the ranker, including its history, to one file that `load_ranker` reads."""
        archive.write_archive(path, ARCHIVE_KIND, self.to_tree())

    def to_tree(self) -> archive.Tree:
        """Return the class, options and state as JSON values and arrays."""
        if self.learns and not self.fitted:
            raise InputError(f"This {self.name} ranker is not fitted, so there is nothing to save.")
        class_key = type(self).__module__, type(self).__qualname__
        return {
            "method": self.name,
            "class": class_key if class_key in CUSTOM_RANKERS else None,
            "options": self.get_options(),
            "history": self.history.to_tree() if self.fitted else None,
            "learned": self.learned if self.fitted else {},
        }

    def restore(self, tree: archive.Tree) -> Self:
        """Set the state from a tree that `to_tree` returned, and return the ranker."""
        if tree["history"] is not None:
            self._set_history(MetaDataset.from_tree(tree["history"]))
            self.learned = tree["learned"]
        return self
