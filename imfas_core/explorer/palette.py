"""One color per method, from colorblind-safe palettes (Okabe and Ito; Paul Tol; IBM)."""

from zlib import crc32

METHOD_COLORS = {
    "imfas": "#0072B2",
    "imfas_plus": "#D55E00",
    "successive_halving": "#009E73",
    "last_value": "#BFB02E",
    "average_rank": "#CC79A7",
    "ridge": "#56B4E9",
    "nearest_curves": "#882255",
    "meta_features_only": "#7A5C3A",
    "random": "#888888",
    "imfas_zero": "#785EF0",
    "smoothed_last_value": "#0099BB",
    "power_law": "#CC3311",
    "pruner": "#785EF0",
    "race": "#D55E00",
    "joint_gaussian": "#D55E00",
    "race_no_history": "#785EF0",
    "greedy_portfolio": "#AA4499",
    "brief_then_finish": "#DDCC77",
    "optuna_halving": "#332288",
    "optuna_hyperband": "#88CCEE",
    "optuna_median": "#E69F00",
    "halving_2_from_1": "#117733",
    "halving_2_from_2": "#44AA99",
    "halving_2_from_4": "#999933",
    "no_pruning": "#555555",
}
FALLBACK_COLORS = ("#D81B60", "#1098AD", "#E8553C", "#3F7FE0")


def get_method_color(method: str) -> str:
    """Return the color in `METHOD_COLORS`, or else one of `FALLBACK_COLORS` by a hash of `method`."""
    fallback_index = crc32(method.encode()) % len(FALLBACK_COLORS)
    return METHOD_COLORS.get(method, FALLBACK_COLORS[fallback_index])
