"""yahpo-gym 1.0.2, which was written for ConfigSpace 0.6, on ConfigSpace 1.2 and this project's files."""

import json
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

from ConfigSpace import Configuration, ConfigurationSpace
from yahpo_gym import BenchmarkSet, local_config

from imfas_core.files import data_home


class LegacyConfigurationSpace(ConfigurationSpace):
    """A search space with the deprecated and removed methods that yahpo-gym calls."""

    def get_hyperparameter(self, name: str) -> Any:
        """Return the hyperparameter called `name`."""
        return self[name]

    def get_hyperparameter_names(self) -> list[str]:
        """Return the names, parents before their children."""
        return list(self)

    def check_configuration(self, configuration: Configuration) -> None:
        """Raise an exception unless `configuration` is valid."""
        configuration.check_valid_configuration()

    def _sort_hyperparameters(self) -> None:
        """Do nothing: the hyperparameters are always sorted."""


class Surrogate(BenchmarkSet):
    """A scenario's `BenchmarkSet` on the files in `IMFAS_DATA/yahpo/`. It opens the model on first use."""

    def __init__(self, scenario: str) -> None:
        # The public way to set the directory rewrites a settings file in the user's home directory.
        user_config = local_config._config
        local_config._config = {"data_path": str(data_home() / "yahpo")}
        try:
            with redirect_stdout(StringIO()):  # it prints citations, which docs/data.md gives
                super().__init__(scenario, active_session=False)
        finally:
            local_config._config = user_config
        self.active_session = True

    def _get_config_space(self) -> LegacyConfigurationSpace:
        serialized = json.loads(Path(self.config.get_path("config_space")).read_bytes())
        for hyperparameter in serialized["hyperparameters"]:
            hyperparameter["default_value"] = hyperparameter.pop("default")
        decoded = ConfigurationSpace.from_serialized_dict(serialized)
        space = LegacyConfigurationSpace()
        space.add(list(decoded.values()), decoded.conditions, decoded.forbidden_clauses)
        return space
