"""The explorer as HTML that needs no kernel and no network."""

import base64
import gzip

from imfas_core.explorer.assets import QUICK_PICK_LABELS, build_script, compute_play_interval
from imfas_core.explorer.json_values import select_even_indices, serialize_json
from imfas_core.explorer.scenes import SceneBuilder

DOCUMENT_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>IMFAS explorer</title>
<body style="max-width: 1400px; margin: auto; padding: 14px min(20px, 2vw); font: 13px/1.4 Arial, sans-serif">
<p style="margin: 0 0 8px"><b style="font-size: 18px; margin-right: 8px">Which will end best?</b>
A model reads the learning curves a fidelity (a step of training budget) at a time. Press Play.</p>
{fragment}
</body>
</html>
"""


def encode_payload(
    builders: list[SceneBuilder], initial_dataset: str, initial_prefix: int, max_score_count: int
) -> str:
    """Return the data of a page, as base 64 of gzipped JSON. That also keeps names out of the markup.

    Args:
        builders: One per model.
        initial_dataset: The dataset on which the page opens.
        initial_prefix: The slider's initial value.
        max_score_count: The limit on datasets × runs × fidelities × models. `initial_dataset` and the quick
            picks are included even beyond it.
    """
    datasets = _choose_datasets(builders, initial_dataset, max_score_count)
    data = {
        "models": [builder.build_model(builder.list_scenes(datasets)) for builder in builders],
        "datasetCount": len(builders[0].curves.datasets),
        "initialDataset": initial_dataset,
        "initialPrefix": initial_prefix,
        "playInterval": compute_play_interval(builders[0].max_prefix),
        "quickPickLabels": QUICK_PICK_LABELS,
    }
    compressed = gzip.compress(serialize_json(data).encode(), mtime=0)
    return base64.b64encode(compressed).decode()


def _choose_datasets(builders: list[SceneBuilder], initial_dataset: str, max_score_count: int) -> list[str]:
    """Return `initial_dataset`, the quick picks, and as large an evenly spaced sample as fits."""
    datasets = builders[0].curves.datasets
    score_count = sum(builder.aligned.run_scores.size for builder in builders)
    if score_count <= max_score_count:
        return list(datasets)
    chosen = {initial_dataset, *(dataset for builder in builders for dataset in builder.quick_picks.values())}
    sample_size = max(len(datasets) * max_score_count // score_count - len(chosen), 0)
    chosen.update(datasets[index] for index in select_even_indices(len(datasets), sample_size))
    return [dataset for dataset in datasets if dataset in chosen]


def format_fragment(payload: str, fallback_html: str = "<p>The explorer needs JavaScript.</p>") -> str:
    """Return an element that shows `fallback_html`, until its script replaces that with the explorer."""
    return (
        f'<div class="imfas-explorer">{fallback_html}'
        f"<script>(() => {{\n{build_script('page.js')}\n"
        f'startExplorer(document.currentScript.parentElement, "{payload}");\n'
        "})();</script></div>"
    )


def format_document(fragment: str) -> str:
    """Return an HTML document around `fragment`."""
    return DOCUMENT_TEMPLATE.format(fragment=fragment)
