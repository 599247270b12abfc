"""The registry of methods. Each is imported on first use, so that the simple ones do not load torch."""

from dataclasses import fields
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from imfas_core.utils.errors import InputError, make_unknown_name_error

if TYPE_CHECKING:
    from imfas_core.files import PathLike
    from imfas_core.ranker import Ranker
    from imfas_core.utils.archive import Tree

METHODS = {
    "imfas": "imfas_core.model:Imfas",
    "imfas_plus": "imfas_core.forecasting.plus.ranker:ImfasPlus",
    "imfas_zero": "imfas_core.forecasting.zero.ranker:ImfasZero",
    "joint_gaussian": "imfas_core.forecasting.joint_gaussian.forecaster:JointGaussian",
    "successive_halving": "imfas_core.halving:SuccessiveHalving",
    "last_value": "imfas_core.methods.simple:LastValue",
    "average_rank": "imfas_core.methods.simple:AverageRank",
    "random": "imfas_core.methods.simple:Random",
    "nearest_curves": "imfas_core.methods.classical:NearestCurves",
    "meta_features_only": "imfas_core.methods.classical:MetaFeaturesOnly",
    "ridge": "imfas_core.methods.classical:Ridge",
}


def make_ranker(method: str | type[Ranker] | Ranker, **options: Any) -> Ranker:
    """Return a new, unfitted ranker.

    Args:
        method: A key of `METHODS`, the `name` of a custom class that has been defined, a class, or an
            instance whose options are copied.
        **options: The method's options. Every method accepts `seed`.
    """
    from imfas_core.ranker import Ranker

    if isinstance(method, Ranker):
        return make_ranker(type(method), **method.get_options() | options)
    is_class = isinstance(method, type) and issubclass(method, Ranker)
    ranker_class: Any = method if is_class else _resolve_method_name(method)
    valid_options = [field.name for field in fields(ranker_class)]
    if unknown_options := sorted(options.keys() - set(valid_options)):
        raise make_unknown_name_error(f"{ranker_class.name} option", unknown_options[0], valid_options)
    return ranker_class(**options)


def load_ranker(path: PathLike) -> Ranker:
    """Read a file that `Ranker.save` wrote, in this or an earlier release."""
    from imfas_core.ranker.ranker import ARCHIVE_KIND
    from imfas_core.utils.archive import read_archive

    with read_archive(path, ARCHIVE_KIND) as tree:
        return deserialize_ranker(tree)


def deserialize_ranker(tree: Tree) -> Ranker:
    """Invert `Ranker.to_tree`."""
    method = _find_custom_class(*tree["class"]) if tree.get("class") else tree["method"]
    return make_ranker(method, **tree["options"]).restore(tree)


def _resolve_method_name(name: object) -> type[Ranker]:
    from imfas_core.ranker import CUSTOM_RANKERS

    custom_classes = {ranker_class.name: ranker_class for ranker_class in CUSTOM_RANKERS.values()}
    if isinstance(name, str) and name in METHODS:
        return resolve_name(METHODS[name])
    if isinstance(name, str) and name in custom_classes:
        return custom_classes[name]
    raise make_unknown_name_error("method", name, METHODS | custom_classes)


def _find_custom_class(module: str, qualified_name: str) -> type[Ranker]:
    """Return a class that this process has already defined. A file never causes an import."""
    from imfas_core.ranker import CUSTOM_RANKERS

    if (module, qualified_name) in CUSTOM_RANKERS:
        return CUSTOM_RANKERS[module, qualified_name]
    # A script's module is "__main__" when it is run, and has another name when it is imported.
    matches = [ranker_class for (_, name), ranker_class in CUSTOM_RANKERS.items() if name == qualified_name]
    if len(matches) != 1:
        raise InputError(
            f"This file holds a ranker of the class {qualified_name!r}, from {module!r}. Import or define "
            "that class, and then load the file."
        )
    return matches[0]
