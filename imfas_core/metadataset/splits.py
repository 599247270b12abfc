"""Random choices of test datasets. They depend on the seed and the labels, but not on their order."""

from collections.abc import Sequence

import numpy as np

from imfas_core.utils.errors import InputError, Parameter, validate_minimum


def sample_test_datasets(datasets: Sequence[str], test_share: float, seed: int) -> list[str]:
    """Return the fraction `test_share` of `datasets`, rounded so that neither side is empty."""
    if not 0 <= test_share <= 1:
        raise InputError(t"{Parameter('test_share')} must be a fraction from 0 to 1, got {test_share!r}.")
    shuffled = _shuffle_datasets(datasets, 2, seed)
    test_count = min(max(round(test_share * len(shuffled)), 1), len(shuffled) - 1)
    return shuffled[:test_count]


def partition_datasets(datasets: Sequence[str], fold_count: int, seed: int) -> list[list[str]]:
    """Return `fold_count` disjoint lists that cover `datasets`, with lengths that differ by at most 1."""
    validate_minimum(2, count=fold_count)
    shuffled = _shuffle_datasets(datasets, fold_count, seed)
    return [shuffled[fold::fold_count] for fold in range(fold_count)]


def _shuffle_datasets(datasets: Sequence[str], subset_count: int, seed: int) -> list[str]:
    if len(datasets) < subset_count:
        raise InputError(f"A split into {subset_count} subsets needs as many datasets, got {len(datasets)}.")
    return np.random.default_rng(seed).permutation(sorted(datasets)).tolist()
