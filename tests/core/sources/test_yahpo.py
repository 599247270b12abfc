"""The YAHPO builder, with yahpo-gym's own predictions as the oracle."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from imfas_core import InputError, load_benchmark
from imfas_core.sources import RBV2_SCENARIOS, catalog, yahpo
from tests.support.loopback import list_files

yahpo_gym = pytest.importorskip("yahpo_gym", reason="needs the yahpo extra")
UniformFloatHyperparameter = pytest.importorskip("ConfigSpace").UniformFloatHyperparameter
SCENARIOS = [*RBV2_SCENARIOS, "lcbench"]


@pytest.fixture(autouse=True)
def no_openml(monkeypatch):
    monkeypatch.setattr(
        "imfas_core.sources.qualities.query_qualities", lambda ids: pytest.fail("queried OpenML")
    )


@pytest.fixture
def open_surrogate(require_data):
    def open_scenario_and_family(name):
        require_data(f"yahpo/{name}/encoding.json")
        return yahpo.open_scenario(name), yahpo.LCBENCH if name == "lcbench" else yahpo.RBV2

    return open_scenario_and_family


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "metric", "target", "divisor", "direction"),
    [
        ("rbv2_xgboost", None, "acc", 1, "maximize"),
        ("rbv2_rpart", "f1", "f1", 1, "maximize"),
        ("lcbench_surrogate", None, "val_accuracy", 100, "maximize"),
        ("lcbench_surrogate", "cross_entropy", "val_cross_entropy", 1, "minimize"),
    ],
)
def test_curves_equal_yahpo_gym_predictions(
    require_data, open_surrogate, name, metric, target, divisor, direction
):
    scenario = name.removesuffix("_surrogate")
    require_data(f"yahpo/{scenario}/model.onnx")
    require_data("lcbench/metafeatures.json" if scenario == "lcbench" else "openml/rbv2_qualities.csv")
    curves, (surrogate, _) = load_benchmark(name, metric), open_surrogate(scenario)
    assert (curves.direction, len(curves.algorithms)) == (direction, 50)
    assert curves.source.startswith("surrogate")
    space = surrogate.config_space
    for dataset, algorithm, fidelity in np.random.default_rng(0).integers(curves.scores.shape, size=(30, 3)):
        # Built from the published labels and features alone, so that those are checked too.
        hyperparameters = curves.algorithm_features.iloc[algorithm].dropna()
        point = {key: type(space[key].default_value)(value) for key, value in hyperparameters.items()}
        if scenario == "lcbench":
            point |= {"OpenML_task_id": curves.datasets[dataset], "epoch": int(curves.fidelities[fidelity])}
        else:
            point |= {
                "task_id": curves.datasets[dataset],
                "trainsize": curves.fidelities[fidelity],
                "repl": 10,
            }
        expected = surrogate.objective_function(point)[0]
        assert curves.scores[dataset, algorithm, fidelity] == pytest.approx(
            expected[target] / divisor, abs=1e-5, rel=1e-4
        )
        assert curves.seconds[dataset, algorithm, fidelity] == pytest.approx(
            expected[surrogate.config.runtime_name], rel=1e-3
        )


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_encoding_equals_yahpo_gym_encoding(open_surrogate, scenario):
    surrogate, family = open_surrogate(scenario)
    design, datasets = yahpo.sample_configurations(surrogate), surrogate.instances
    categorical, numeric = yahpo.encode_inputs(surrogate, family, datasets, design)
    for dataset, algorithm, fidelity in np.random.default_rng(0).integers(numeric.shape[:3], size=(40, 3)):
        point = {
            surrogate.config.instance_names: datasets[dataset],
            family.fidelity_name: family.fidelities[fidelity],
        }
        expected = surrogate._config_to_xs(
            design[algorithm] | family.constants | point
        )  # it checks the conditions too
        np.testing.assert_array_equal(numeric[dataset, algorithm, fidelity], expected[0][0], strict=True)
        np.testing.assert_array_equal(categorical[dataset, algorithm, fidelity], expected[1][0], strict=True)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_each_hyperparameter_is_stratified_on_its_own_scale(open_surrogate, scenario):
    surrogate, _ = open_surrogate(scenario)
    design = yahpo.sample_configurations(surrogate)
    assert design == yahpo.sample_configurations(surrogate) != yahpo.sample_configurations(surrogate, seed=1)
    table, space = pd.DataFrame(design), surrogate.config_space
    assert set(space) - set(table) == {surrogate.config.instance_names, *surrogate.config.fidelity_params}
    for name in table:
        values, hyperparameter = table[name].dropna(), space[name]
        if hasattr(hyperparameter, "choices"):
            counts = values.value_counts().reindex(hyperparameter.choices, fill_value=0)
            assert (abs(counts - len(values) / len(counts)) < 2).all()
            continue
        # ConfigSpace's own map to [0, 1] is the oracle. An integer is off by its rounding.
        half_width = 0.5 if isinstance(hyperparameter.lower, int) else 0
        continuous = UniformFloatHyperparameter(
            name, hyperparameter.lower - half_width, hyperparameter.upper + half_width, log=hyperparameter.log
        )
        low, high = (continuous.to_vector(np.sort(values) + shift) for shift in (-half_width, half_width))
        strata = np.arange(len(values) + 1) / len(values)
        assert (low <= strata[1:] + 1e-3).all() and (high >= strata[:-1] - 1e-3).all(), name


@pytest.mark.parametrize("scenario", RBV2_SCENARIOS)
def test_rbv2_dataset_list_covers_every_scenario(require_data, open_surrogate, scenario):
    require_data("yahpo/rbv2_xgboost/encoding.json")
    assert set(open_surrogate(scenario)[0].instances) <= yahpo.list_rbv2_datasets()


def test_checksums_and_task_names_match_published_lists(require_data):
    published_ids = pd.read_csv(require_data("yahpo/files.csv"), index_col="path")["git_blob_sha1"]
    for scenario, blob_ids in catalog.YAHPO_BLOB_IDS.items():
        assert blob_ids == tuple(published_ids[f"{scenario}/{name}"] for name in catalog.YAHPO_FILES)
    tasks = pd.read_csv(require_data("lcbench/tasks.csv"), dtype=str)
    assert dict(zip(tasks["task_id"], tasks["name"], strict=True)) == catalog.LCBENCH_TASKS


def test_first_load_downloads_and_later_loads_write_nothing(
    require_data, data_directory, server, tmp_path, monkeypatch, capsys
):
    for name in catalog.YAHPO_FILES:
        server.responses[f"/lcbench/{name}"] = require_data(f"yahpo/lcbench/{name}").read_bytes()
    server.responses["/21188673"] = require_data("lcbench/metafeatures.json").read_bytes()
    settings_path = tmp_path / "settings"
    monkeypatch.setattr(yahpo_gym.local_config, "settings_path", settings_path)
    first = load_benchmark("lcbench_surrogate", configurations=3)
    assert first.meta_features.loc["3945", "NumberOfInstances"] == 50_000  # KDDCup09_appetency
    monkeypatch.setattr(Path, "mkdir", lambda *args, **kwargs: pytest.fail("wrote to the directory"))
    assert load_benchmark("lcbench_surrogate", configurations=3).checksum == first.checksum
    assert len(server.requested_paths) == len(list_files(data_directory)) == 4
    assert not settings_path.exists() and yahpo_gym.local_config._config is None
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("table", "note"),
    [("dataset\n", "; no meta-features"), ("dataset,size\n3,1\n", "for '1040', '1049', '1050' and 113 more")],
)
def test_missing_meta_features_are_reported(require_data, data_directory, table, note):
    require_data("yahpo/rbv2_rpart/model.onnx")
    shutil.copytree(require_data("yahpo/rbv2_rpart"), data_directory / "yahpo/rbv2_rpart")
    (data_directory / "openml").mkdir()
    (data_directory / "openml/rbv2_qualities.csv").write_text(table)
    assert load_benchmark("rbv2_rpart", configurations=2).source.endswith(note)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "acuracy"}, "Did you mean 'accuracy'"),
        ({"configurations": 10**7}, "<= 10000"),
        ({"design_seed": -1}, ">= 0"),
        ({"configuration": 5}, "Did you mean 'configurations'"),
    ],
)
def test_invalid_options_are_rejected_before_download(data_directory, server, options, message):
    with pytest.raises(InputError, match=message):
        load_benchmark("rbv2_svm", **options)
    assert server.requested_paths == []


@pytest.mark.filterwarnings("error")
def test_design_is_that_of_the_published_results(open_surrogate):
    """The design depends on the order in which ConfigSpace lists the hyperparameters."""
    design = yahpo.sample_configurations(open_surrogate("rbv2_xgboost")[0])
    assert (
        hashlib.md5(json.dumps(design, sort_keys=True).encode()).hexdigest()
        == "39e1001bbb58f14f6f2b4df2c6f9203a"
    )
