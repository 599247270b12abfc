"""The figure with which the report's index introduces the study's question."""

import numpy as np
from matplotlib.figure import Figure

from imfas_core.explorer.palette import get_method_color
from imfas_core.explorer.style import render_with_style
from imfas_core.metadataset import MetaDataset

EXAMPLE_DATASET = "vehicle (54)"
OBSERVED_FIDELITY_COUNT = 3
OTHER_CURVE_COLOR = "#b8b8b8"
UNOBSERVED_REGION_COLOR = "#f3f3f3"


@render_with_style
def plot_example_curves(lcdb: MetaDataset) -> Figure:
    """Plot the curves of one LCDB dataset, on which the best algorithm so far is not the best at the end."""
    scores = lcdb.scores[lcdb.datasets.index(EXAMPLE_DATASET)]  # (algorithms, fidelities)
    percentages = 100 * lcdb.fidelities
    observed = slice(None, OBSERVED_FIDELITY_COUNT)
    unobserved = slice(OBSERVED_FIDELITY_COUNT - 1, None)
    highlights = {
        "best so far": (np.nanargmax(scores[:, OBSERVED_FIDELITY_COUNT - 1]), get_method_color("last_value")),
        "best at the end": (np.nanargmax(scores[:, -1]), get_method_color("imfas")),
    }

    figure = Figure(figsize=(6, 3.3))
    axes = figure.subplots()
    axes.axvspan(percentages[unobserved][0], percentages[-1], color=UNOBSERVED_REGION_COLOR, zorder=0)
    axes.plot(percentages[observed], scores[:, observed].T, color=OTHER_CURVE_COLOR, linewidth=1)
    axes.plot(percentages[unobserved], scores[:, unobserved].T, ":", color=OTHER_CURVE_COLOR, linewidth=1)
    for label, (algorithm_index, color) in highlights.items():
        curve = scores[algorithm_index]
        axes.plot(percentages[observed], curve[observed], "o-", color=color, linewidth=2, label=label)
        axes.plot(percentages[unobserved], curve[unobserved], ":", color=color, linewidth=2.5)
    axes.set_title("Observed", loc="left")
    axes.set_title("Not trained yet")
    axes.set(xscale="log", xlabel="fidelity (training-set size)", ylabel="validation accuracy")
    axes.set_xticks([5, 10, 25, 50, 100], ["5%", "10%", "25%", "50%", "100%"])
    axes.grid(visible=False)
    figure.legend(loc="outside lower center", ncols=len(highlights))
    return figure
