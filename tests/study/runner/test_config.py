"""Reading and validating params files and overrides."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from imfas_core import InputError
from imfas_study.runner.config import load_run_config
from tests.study.runner.helpers import get_error_message, write_notebook, write_params

VALID_YAML = "notebooks:\n  - first\nrate: 0.001  # é\nepochs: 10\nmethods: [ridge]\nmetric: null\n"
ALIAS_EXPANSION = "a: &a [{}]\nb: &b [{}]\nc: [{}]".format("1," * 100, "*a," * 100, "*b," * 100)


def load_arguments(*arguments):
    return [notebook.arguments for notebook in load_run_config(*arguments).notebooks]


@pytest.mark.parametrize(
    "content",
    [
        VALID_YAML,
        VALID_YAML.replace("0.001", "1e-3"),
        VALID_YAML.replace("10", "010"),
        VALID_YAML.replace("10", '"10"'),
        VALID_YAML.replace("  ", "\t").replace(": ", ":\t"),
        VALID_YAML.replace(" ", "\xa0"),
        VALID_YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        VALID_YAML.encode("utf-16"),
        VALID_YAML.replace("[ridge]", "ridge"),
        VALID_YAML.replace("null", "None"),
        VALID_YAML.replace("null", ""),
        VALID_YAML.replace("first", "notebooks/first.ipynb"),
        "---\n\n" + VALID_YAML.rstrip(),
    ],
)
def test_equivalent_spellings_give_equal_arguments(content):
    expected = {"rate": 0.001, "epochs": 10, "methods": ["ridge"], "metric": None}
    assert load_arguments(write_params(content)) == [expected]


@pytest.mark.parametrize("text", ["no", "007", "1.10", "2024-01-02", "1:30", "a#b"])
def test_string_parameter_is_not_converted(text):
    params_path = write_params(f"notebooks: first\nmetric: {text}")
    assert load_arguments(params_path, [("table", text)]) == [{"metric": text, "table": text}]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("epoch: 3", "Unknown parameter 'epoch'. Did you mean 'epochs'?"),
        ("epochs: many", "epochs must be int, got 'many'"),
        ("epochs: 2.5", "must be int"),
        ("epochs: true", "must be int"),
        ("epochs:", "got no value"),
        ("epochs: 0", "must be from 1"),
        ("seed: -1", "must be from 0"),
        ("folds: 1", "must be from 2"),
        ("workers: 0", "must be from 1"),
        ("rate: 0,5", "must be float"),
        ("rate: nan", "must be float"),
        ("rate: -1", "must be above 0"),
        ("resume: maybe", "must be bool"),
        ("benchmark: lcbd", "Did you mean 'lcdb'?"),
        ("methods: [imfas, rigde]", "Did you mean 'ridge'?"),
        ("methods: []", "empty list"),
        ("seed: 1\nseed: 2", "'seed' twice, on lines 2 and 3"),
        ("seed = 1\n", "line 2"),
        ("seed: 1\n  epochs: 2", "line 3"),
        ("[seed]: 1", "a name cannot be a list"),
        ("methods: &a [*a]", "nested"),
        pytest.param("methods: " + "[" * 1000, "nested", id="unbounded nesting"),
        pytest.param(ALIAS_EXPANSION, "limit of 100,000 values", id="alias expansion"),
        ("output_dir: here", "--name"),
    ],
)
def test_invalid_line_is_rejected_with_file_and_cause(line, expected):
    message = get_error_message("run", str(write_params(f"notebooks: [first]\n{line}")))
    assert expected in message and "small.yaml" in message
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "name: value"),
        (b"seed: 1", "list its notebooks"),
        (b"a: 1\n# \xe9", "line 2: this is not UTF-8"),
    ],
)
def test_invalid_file_is_rejected(content, expected):
    assert expected in get_error_message("run", str(write_params(content)))


def test_invalid_command_line_is_rejected():
    assert "params/small.yaml" in get_error_message("run", "params/smal.yaml")
    assert "Did you mean 'first'?" in get_error_message(
        "run", "params/small.yaml", "-p", "notebooks", "frist"
    )
    assert "cannot name" in get_error_message("run", "params/small.yaml", "--name", "..")


def test_annotation_may_use_literal_but_not_imported_names():
    write_notebook("first", parameters='mode: Literal["a", "b"] = "a"\nlog: Path = "a"')
    params_path = write_params()
    assert load_arguments(params_path, [("mode", "b")]) == [{"mode": "b"}]
    with pytest.raises(InputError, match="mode must be Literal"):
        load_arguments(params_path, [("mode", "c")])
    with pytest.raises(InputError, match="log has the type Path"):
        load_arguments(params_path, [("log", "b")])


def test_parameter_reaches_only_notebooks_that_declare_it():
    write_notebook("second", parameters="seed: int = 0\nwidth = 3")
    params_path = write_params("notebooks: [first, second]\nseed: 1\nwidth: 4")
    overrides = [("seed", "2"), ("methods", "[ridge, random]"), ("workers", "null")]

    assert load_arguments(params_path, overrides) == [
        {"seed": 2, "methods": ["ridge", "random"], "workers": None},
        {"seed": 2, "width": 4},
    ]
    assert load_arguments(params_path, [("notebooks", "first")]) == [{"seed": 1}]
    with pytest.raises(InputError, match="Unknown parameter 'width'"):
        load_arguments(params_path, [("notebooks", "first"), ("width", "5")])


@pytest.mark.slow
def test_validation_imports_no_slow_library():
    command = [sys.executable, "-X", "importtime", "-m", "imfas_core", "run", "params/small.yaml"]
    result = subprocess.run([*command, "-p", "benchmark", "lcbd"], capture_output=True, text=True)
    imported_modules = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert result.returncode == 1 and "yaml" in imported_modules
    assert not imported_modules & {"numpy", "pandas", "torch", "nbformat", "papermill"}
