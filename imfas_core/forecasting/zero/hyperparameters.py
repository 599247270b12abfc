"""Encoding hyperparameters for the network, which reads only the distances between runs."""

import numpy as np
import pandas as pd

from imfas_core.utils.curves import Array
from imfas_core.utils.ranks import compute_unit_ranks

MAX_HYPERPARAMETER_COUNT = 32
MISSING_CODE = -1
FIRST_CATEGORY_CODE = 2  # further than 1 from any quantile


def encode_hyperparameters(table: pd.DataFrame) -> Array:
    """Return (run_count, column_count) codes for the first MAX_HYPERPARAMETER_COUNT columns that vary.

    A number becomes its quantile in (0, 1), and any other value an integer per category. If no column
    varies, the result is one column of zeros.
    """
    values = table.to_numpy()
    numbers, category_codes = np.zeros(values.shape), np.full(values.shape, np.nan)
    for column_index, column in enumerate(values.T):
        try:
            numbers[:, column_index] = column
        except TypeError, ValueError:
            codes, categories = pd.factorize(np.array([str(value) for value in column], object))
            is_identifier = len(categories) == len(table)  # a name or a path relates no run to another
            category_codes[:, column_index] = 0 if is_identifier else codes + FIRST_CATEGORY_CODE
    quantiles = np.nan_to_num(compute_unit_ranks(numbers, axis=0), nan=MISSING_CODE)
    encoded = np.where(np.isnan(category_codes), quantiles, category_codes)
    varying = encoded[:, np.ptp(encoded, axis=0) > 0][:, :MAX_HYPERPARAMETER_COUNT]
    return varying if varying.size else np.zeros((len(table), 1))
