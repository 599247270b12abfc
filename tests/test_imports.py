"""Data flows one way, and imports point only backwards along it. docs/extending.md has the layout."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from tests.support import ROOT

# A component is a module or a subpackage at the top of a package, or a module of utils. It may import from
# its own layer and from earlier ones. Modules of utils that are not listed belong to the first layer.
CORE_LAYERS = [
    "files",
    "metadataset",
    "reading sources",
    "ranker loss model halving methods forecasting",
    "evaluation utils.cache sweep own_curves tuning",
    "explorer",
]
STUDY_UTILITIES = "answer experiments export fractions panels"
STUDY_UTILITY_LAYER, NOTEBOOK_LAYER, RUNNER_LAYER, COMMAND_LAYER = range(10, 14)
LAYER_BY_COMPONENT = (
    {f"imfas_core.{name}": layer for layer, names in enumerate(CORE_LAYERS) for name in names.split()}
    | {f"imfas_study.{name}": STUDY_UTILITY_LAYER for name in STUDY_UTILITIES.split()}
    | {
        "imfas_study.runner": RUNNER_LAYER,
        "imfas_core.cli": COMMAND_LAYER,
        "imfas_core.__main__": COMMAND_LAYER,
    }
)


def get_component(name):
    return ".".join(name.split(".")[: 3 if name.startswith("imfas_core.utils.") else 2])


def iter_imported_names(nodes, package):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{parent}.{alias.name}" for alias in node.names)


def parse_module(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def build_import_graph():
    """Return, for each component, the others that it imports, also within functions."""
    exports = iter_imported_names(parse_module(ROOT / "imfas_core/__init__.pyi").body, "imfas_core")
    component_by_export = {f"imfas_core.{name.rpartition('.')[2]}": get_component(name) for name in exports}
    graph = defaultdict(set)
    for path in [*ROOT.glob("imfas_core/**/*.py"), *ROOT.glob("imfas_study/**/*.py")]:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        names = iter_imported_names(ast.walk(parse_module(path)), module.rpartition(".")[0])
        components = {
            get_component(name) for name in names if name.startswith(("imfas_core.", "imfas_study."))
        }
        graph[get_component(module)] |= {component_by_export.get(name, name) for name in components}
    return {name: imported - {name} for name, imported in graph.items() if not name.endswith("__init__")}


def test_imports_point_backwards_and_form_no_cycle():
    graph = build_import_graph()
    layers = {name: NOTEBOOK_LAYER for name in graph if name.startswith("imfas_study.")}
    layers |= {name: 0 for name in graph if name.startswith("imfas_core.utils.")} | LAYER_BY_COMPONENT
    edges = [(importer, imported) for importer in graph for imported in graph[importer]]

    assert graph.keys() == layers.keys()
    assert [(importer, imported) for importer, imported in edges if layers[imported] > layers[importer]] == []
    TopologicalSorter(graph).prepare()


def test_command_does_not_import_the_study_at_module_level():
    names = iter_imported_names(parse_module(ROOT / "imfas_core/cli.py").body, "imfas_core")
    assert not [name for name in names if name.startswith("imfas_study")]
