"""The arguments of `read_curves` that affect how files are read."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from imfas_core.reading.names import ColumnNames
from imfas_core.utils.errors import Parameter, make_unknown_name_error
from imfas_core.utils.metrics import Direction

Restarts = Literal["continued", "fresh"]


@dataclass(frozen=True)
class ReadOptions:
    """Validated arguments of `read_curves`.

    Attributes:
        names: The metric and the column names.
        direction: None when metrics are only being listed.
        restarts: The meaning of a counter that returns to its start.
        study: The one Optuna study or MLflow experiment to read.
        planned: The user's plan. It selects the unit in a log that has both epochs and steps.
        pattern: The regular expression for text logs.
        feature_paths: Real paths of feature tables, which are skipped if they lie among the logs.
    """

    names: ColumnNames
    direction: Direction | None = None
    restarts: Restarts | None = None
    study: str | None = None
    planned: object = None
    pattern: re.Pattern[str] | None = None
    feature_paths: frozenset[Path] = frozenset()

    def __post_init__(self) -> None:
        if self.restarts not in (None, *get_args(Restarts)):
            raise make_unknown_name_error(Parameter("restarts"), self.restarts, get_args(Restarts))

    def select_studies(self, study_names: Collection[str]) -> list[str]:
        """Return the study that the user named, or all of `study_names`."""
        if self.study is None:
            return list(study_names)
        if self.study not in study_names:
            raise make_unknown_name_error(Parameter("study"), self.study, study_names)
        return [self.study]
