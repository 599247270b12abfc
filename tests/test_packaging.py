"""What is declared, pinned and shipped."""

import ast
import json
import os
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# Dependencies that another library imports on this project's behalf, with the reason.
INDIRECT_DEPENDENCIES = {
    "tabulate": "pandas writes Markdown with it",
}
# Modules of the extras, and of the trainers that the callbacks plug into. They are imported on demand.
OPTIONAL_MODULES = {
    *("ConfigSpace", "dask", "distributed", "openml", "ray", "torchsort", "yahpo_gym"),
    *("accelerate", "lightning", "pytorch_lightning", "transformers"),
    "syne_tune",  # a baseline that one measurement asks its user to install
}
# Several distributions share the namespace package `google`.
DISTRIBUTION_BY_NAMESPACE = {"google": "protobuf"}


def get_distribution_names(requirements):
    return {canonicalize_name(Requirement(requirement).name) for requirement in requirements}


def list_imported_modules():
    """Return the top-level third-party modules that the packages and the notebooks import."""
    sources = [path.read_text("utf-8") for path in ROOT.glob("imfas_*/**/*.py")]
    for path in ROOT.glob("notebooks/*.ipynb"):
        cells = json.loads(path.read_bytes())["cells"]
        sources += ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    modules = set()
    for node in (node for source in sources for node in ast.walk(ast.parse(source))):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.add(node.module)
    top_level_modules = {name.partition(".")[0] for name in modules}
    return top_level_modules - {*sys.stdlib_module_names, "imfas_core", "imfas_study"}


@pytest.mark.slow
def test_dependencies_equal_imports():
    providers = {module: names[0] for module, names in packages_distributions().items()}
    providers |= DISTRIBUTION_BY_NAMESPACE
    required_modules = list_imported_modules() - OPTIONAL_MODULES
    imported = get_distribution_names(providers.get(module, module) for module in required_modules)
    declared = get_distribution_names(PROJECT["dependencies"])
    assert declared == imported | INDIRECT_DEPENDENCIES.keys()


def test_every_requirement_has_pin_that_satisfies_it():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    extras = [line for extra in PROJECT["optional-dependencies"].values() for line in extra]
    for requirement in map(Requirement, PROJECT["dependencies"] + extras):
        versions = [next(iter(pin.specifier)).version for pin in pins if pin.name == requirement.name]
        assert versions and all(version in requirement.specifier for version in versions), requirement


@pytest.mark.slow
def test_wheel_contains_packages_and_study(tmp_path):
    build_command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build_command, cwd=ROOT, check=True, capture_output=True)
    site_packages = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site_packages)
    for path in ROOT.glob("imfas_*/**/*.*"):
        assert "__pycache__" in path.parts or (site_packages / path.relative_to(ROOT)).exists()

    script = (
        "from imfas_core.cli import main; from imfas_core.own_curves import EXAMPLE;"
        "main(['init', 'study']); print(EXAMPLE)"
    )
    environment = os.environ | {"PYTHONPATH": str(site_packages)}
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)

    example_directory = Path(stdout.splitlines()[-1])
    assert example_directory.is_relative_to(site_packages / "imfas_study")
    assert (example_directory / "past.csv").is_file()
    for pattern in ("notebooks/*.ipynb", "params/*.yaml", "docs/*.md", "outputs/published/tables/*.csv"):
        expected = {path.name for path in ROOT.glob(pattern)}
        assert {path.name for path in tmp_path.glob(f"study/{pattern}")} == expected
