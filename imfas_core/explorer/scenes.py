"""The data of the view, as JSON values.

A *position* is one prefix at which the ranker is run. A *scene* is one model on one dataset, at all
positions. A *preview* is a scene with only the positions that the first repaint needs.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import batched

import numpy as np
import pandas as pd

from imfas_core.evaluation import compute_spearman, compute_top_k_regret, evaluate, get_scoring_status
from imfas_core.explorer.json_values import Json, select_even_indices, to_rounded_list
from imfas_core.explorer.latent import HistoryProjection, project_run_states
from imfas_core.explorer.palette import get_method_color
from imfas_core.explorer.replay import Prediction, Replay, has_dataset_state
from imfas_core.explorer.what_if import WhatIf
from imfas_core.forecasting.forecaster import Forecaster
from imfas_core.forecasting.learning_rate import has_learning_rate
from imfas_core.forecasting.run_status import RunState, compute_run_status
from imfas_core.metadataset import MetaDataset
from imfas_core.methods import make_ranker
from imfas_core.own_curves.labels import format_run_labels
from imfas_core.ranker import Ranker
from imfas_core.sources.titles import get_dataset_titles
from imfas_core.utils.curves import Array, count_reached_fidelities
from imfas_core.utils.labels import has_suffix, shorten_labels
from imfas_core.utils.ranks import compute_hard_ranks
from imfas_core.utils.regret import compute_normalized_regret

BASELINE_LABELS = {
    "successive_halving": "halving",
    "last_value": "last value",
    "average_rank": "average rank",
}
RANKED_METHOD_COUNT = 3  # The ranking panel lists the model, halving and last value.

# A forecast's cost grows with the number of fidelities, so the number of positions must not.
MIN_POSITION_COUNT = 12
MAX_POSITION_COUNT = 26
MAX_RANKS_PER_SCENE = 20_000  # Runs × positions, unless that leaves fewer than MIN_POSITION_COUNT.
MAX_RANKS_PER_BATCH = 5_000  # Bounds the memory of the hidden states when many scenes are built.
MAX_CACHED_SCENE_COUNT = 64

LABEL_WIDTHS = (45, 32, 24, 19, 15, 12)  # The view takes the widest that fits.
MODEL_LABEL_WIDTH = 24
METRIC_LABEL_WIDTH = 20
MAX_EXACT_INTEGER = 1e12


class SceneBuilder:
    """Builds the scenes of one ranker.

    Attributes:
        name: The ranker's name in the Model menu.
        curves: The curves as given.
        aligned: The curves as the ranker reads them.
        max_prefix: The number of fidelities that the furthest run has reached.
        titles: The title of each dataset.
        quick_picks: The dataset of each key of `QUICK_PICK_LABELS`. Empty if no two datasets can be compared.
    """

    def __init__(self, name: str, ranker: Ranker, curves: MetaDataset) -> None:
        self.name = name
        self.ranker = ranker
        self.curves = curves
        self.aligned = ranker.align(curves)
        self.max_prefix = int(count_reached_fidelities(self.aligned.run_scores))
        self.titles = get_dataset_titles(curves)

        self._history = ranker.history if ranker.fitted else None
        self._baselines = {method: make_ranker(method) for method in ("successive_halving", "last_value")}
        if self._history is not None:
            self._baselines["average_rank"] = make_ranker("average_rank").fit(self._history)
        self._history_projection = HistoryProjection(ranker) if has_dataset_state(ranker) else None
        self._max_run_count = int(self.aligned.listed.sum(axis=1).max())
        position_count = np.clip(
            MAX_RANKS_PER_SCENE // self._max_run_count, MIN_POSITION_COUNT, MAX_POSITION_COUNT
        )
        self._prefixes = select_even_indices(self.max_prefix + 1, int(position_count))
        self._scene_cache: dict[str, Json] = {}
        self.quick_picks = self._choose_quick_picks()

    def get_scene(self, dataset: str) -> Json:
        """Return the scene of `dataset`, from the cache if it is there."""
        if dataset not in self._scene_cache:
            self._store_scene(self._create_replay([dataset]))
        return self._scene_cache[dataset]

    def iter_scene_stages(self, dataset: str, prefix: int) -> Iterator[Json]:
        """Yield a preview of `dataset` at `prefix` if its scene is slow to compute, and then the scene."""
        if dataset not in self._scene_cache and isinstance(self.ranker, Forecaster):
            replay = self._create_replay([dataset])
            yield self._build_scenes(replay, preview_prefix=prefix)[0]
            self._store_scene(replay)
        yield self.get_scene(dataset)

    def list_scenes(self, datasets: Sequence[str]) -> list[Json]:
        """Return the scenes of `datasets`. Those not in the cache are built in batches."""
        scenes = dict(self._scene_cache)
        batch_size = max(MAX_RANKS_PER_BATCH // (self._max_run_count * len(self._prefixes)), 1)
        for batch in batched((name for name in datasets if name not in scenes), batch_size, strict=False):
            scenes |= {scene["dataset"]: scene for scene in self._build_scenes(self._create_replay(batch))}
        return [scenes[dataset] for dataset in datasets]

    def build_what_if_scene(self, dataset: str, what_if: WhatIf) -> Json:
        """Return the scene of `dataset` under `what_if`, with the original in its field `whatIf`."""
        original_scene = self.get_scene(dataset)
        curves = what_if.apply(self.ranker.align(self._select_datasets([dataset])))
        [scene] = self._build_scenes(Replay(self.ranker, list(self._baselines.values()), curves))
        # Labels name the hyperparameters, which a what-if may hide.
        labels = {field: original_scene[field] for field in ("names", "labelSets")}
        return scene | labels | {"whatIf": what_if.to_json(original_scene)}

    def build_model(self, scenes: list[Json]) -> Json:
        """Return `scenes` with the fields that they share: all that the view needs for one model."""
        curves = self.curves
        labels = [(self.ranker.name, _shorten_label(self.name, MODEL_LABEL_WIDTH))]
        labels += [(method, BASELINE_LABELS[method]) for method in self._baselines]
        algorithms = sorted({algorithm for scene in scenes for algorithm in scene["algorithms"]})
        return {
            "name": self.name,
            "methods": [{"name": label, "color": get_method_color(method)} for method, label in labels],
            "noun": "algorithm" if curves.runs is None and self._history is not None else "run",
            "metric": _shorten_label(curves.metric, METRIC_LABEL_WIDTH),
            "isBestSoFar": curves.target == "best",
            "isMaximized": curves.direction == "maximize",
            "maxPrefix": self.max_prefix,
            "source": curves.source.partition(";")[0],
            "quickPicks": self.quick_picks,
            "historyStates": self._history_projection and self._history_projection.json,
            # Pairs, because a JavaScript object would treat a name such as `__proto__` specially.
            "hyperparameters": list(self._format_hyperparameters(algorithms).items()),
            "scenes": scenes,
        }

    def _choose_quick_picks(self) -> dict[str, str]:
        """Choose datasets by Spearman's ρ, averaged over the paper's prefixes."""
        is_scored = _get_ranking_status(self.aligned.final_utilities) == "scored"
        if len(self.curves.datasets) < 2 or not is_scored.any():
            return {}
        scored_datasets = np.array(self.aligned.datasets)[is_scored]
        model_spearman, halving_spearman = (
            evaluate(ranker, self.aligned).groupby("dataset")["spearman"].mean().loc[scored_datasets]
            for ranker in (self.ranker, self._baselines["successive_halving"])
        )
        return {
            "best": str(model_spearman.idxmax()),
            "worst": str(model_spearman.idxmin()),
            "gain": str((model_spearman - halving_spearman).idxmax()),
        }

    def _format_hyperparameters(self, algorithms: list[str]) -> dict[str, list[tuple[str, str]]]:
        """Return each algorithm's (name, value) pairs. The curves' table overrides the history's."""
        pairs_by_algorithm = {}
        for curves in (self._history, self.curves):
            if curves is None or curves.algorithm_features is None:
                continue
            table = curves.algorithm_features.reindex(algorithms)
            names = [str(column) for column in table.columns]
            for algorithm, row in zip(algorithms, table.to_numpy(object), strict=True):
                cells = zip(names, row, strict=True)
                if pairs := [(name, _format_value(value)) for name, value in cells if pd.notna(value)]:
                    pairs_by_algorithm[algorithm] = pairs
        return pairs_by_algorithm

    def _select_datasets(self, datasets: Sequence[str]) -> MetaDataset:
        """Return the curves of `datasets`, without the algorithms that only other datasets list."""
        candidate_mask = self.curves.listed[np.isin(self.curves.datasets, datasets)].any(axis=0)
        algorithms = [self.curves.algorithms[index] for index in np.flatnonzero(candidate_mask)]
        return self.curves.select(datasets, algorithms)

    def _create_replay(self, datasets: Sequence[str]) -> Replay:
        return Replay(self.ranker, list(self._baselines.values()), self._select_datasets(datasets))

    def _store_scene(self, replay: Replay) -> None:
        """Cache the scene of the one dataset of `replay`, and evict the oldest entry of a full cache."""
        [scene] = self._build_scenes(replay)
        if len(self._scene_cache) >= MAX_CACHED_SCENE_COUNT:
            del self._scene_cache[next(iter(self._scene_cache))]
        self._scene_cache[scene["dataset"]] = scene

    def _build_scenes(self, replay: Replay, preview_prefix: int | None = None) -> list[Json]:
        """Return a scene, or with `preview_prefix` a preview, for each dataset of `replay`."""
        curves = replay.aligned
        status = compute_run_status(replay.curves, curves)
        names = np.array(format_run_labels(curves), object)
        is_preview = preview_prefix is not None
        scenes = []
        for dataset_index, runs in enumerate(curves.by_dataset(np.arange(len(curves.run_scores)))):
            prefixes = self._choose_prefixes(
                int(count_reached_fidelities(curves.run_scores[runs])), preview_prefix
            )
            # The last position gets the curves whole, with their run states, as `rank(curves)` does.
            predictions = [replay.get_prediction(prefix) for prefix in [*prefixes[:-1].tolist(), None]]
            ranks = _stack_ranks(predictions, runs)
            final_utilities = _get_final_utilities(curves, runs, status.state[runs], status.score[runs])
            sign = 1 if curves.direction == "maximize" else -1
            scene = {
                **self._build_dataset_fields(curves, dataset_index),
                "isPreview": is_preview,
                "prefixes": prefixes.tolist(),
                "names": names[runs].tolist(),
                "labelSets": _build_label_sets(tuple(names[runs])),
                "scores": to_rounded_list(curves.run_scores[runs], 6),
                "finalScores": to_rounded_list(sign * final_utilities, 6),
                "latest": {
                    "fidelity": to_rounded_list(status.fidelity[runs], 12),
                    "score": to_rounded_list(status.score[runs], 6),
                    "state": [str(state) for state in status.state[runs]],
                },
                "ranks": ranks[:RANKED_METHOD_COUNT].tolist(),
                **_build_prediction_fields(predictions, dataset_index, runs),
                **_build_quality_fields(ranks, final_utilities),
            }
            if not is_preview:
                scene |= self._build_latent_fields(replay, predictions, prefixes, dataset_index, runs)
            scenes.append(scene)
        return scenes

    def _choose_prefixes(self, reached_count: int, preview_prefix: int | None) -> Array:
        """Return the prefix at each position of a dataset that has reached `reached_count` fidelities."""
        prefixes = np.append(self._prefixes[self._prefixes < reached_count], reached_count)
        if preview_prefix is None:
            return prefixes
        current_position = prefixes.searchsorted(preview_prefix, side="right") - 1
        middle_position = prefixes.searchsorted(reached_count / 2)  # This and the last one set the axes.
        return np.unique(prefixes[[current_position, middle_position, -1]])

    def _build_dataset_fields(self, curves: MetaDataset, dataset_index: int) -> Json:
        """Return the fields that depend on no prediction. None means that a field does not apply."""
        dataset, history = curves.datasets[dataset_index], self._history
        uses_meta_features = (
            self.ranker.reads_meta_features and history is not None and _has_meta_features(history).any()
        )
        fidelity_scale = (
            1 if curves.planned is None else curves.planned[dataset_index] / curves.fidelities[-1]
        )
        return {
            "dataset": dataset,
            "title": self.titles[dataset],
            "isHeldOut": None if history is None else dataset not in history.datasets,
            "hasMetaFeatures": bool(_has_meta_features(curves)[dataset_index])
            if uses_meta_features
            else None,
            "hasLearningRate": has_learning_rate(curves),
            "fidelities": to_rounded_list(curves.fidelities * fidelity_scale, 12),
            "algorithms": [
                curves.algorithms[index] for index in np.flatnonzero(curves.listed[dataset_index])
            ],
        }

    def _build_latent_fields(
        self, replay: Replay, predictions: list[Prediction], prefixes: Array, dataset_index: int, runs: Array
    ) -> Json:
        if self._history_projection is not None and replay.unrolled is not None:
            return self._history_projection.project_dataset(replay.unrolled.hidden[dataset_index], prefixes)
        states = [
            prediction.run_states[runs] for prediction in predictions if prediction.run_states is not None
        ]
        return project_run_states(np.stack(states, axis=1)) if len(states) == len(predictions) else {}


def _stack_ranks(predictions: list[Prediction], runs: Array) -> Array:
    """Return (method_count, position_count, run_count) ranks: the model's, then the baselines'."""
    model_ranks = np.stack([prediction.columns["rank"][runs] for prediction in predictions])
    baseline_values = np.stack([prediction.baseline_values[:, runs] for prediction in predictions], axis=1)
    return np.concatenate([model_ranks[None], compute_hard_ranks(baseline_values)])


def _build_prediction_fields(predictions: list[Prediction], dataset_index: int, runs: Array) -> Json:
    """Return `cost` (method_count, position_count), and `columns`, each (position_count, run_count)."""
    costs = np.stack([prediction.costs[:, dataset_index] for prediction in predictions], axis=1)
    columns = {
        name: to_rounded_list(np.stack([prediction.columns[name][runs] for prediction in predictions]), 5)
        for name in predictions[0].columns
        if name != "rank"
    }
    return {"cost": to_rounded_list(costs, 3), "columns": columns}


def _get_final_utilities(curves: MetaDataset, runs: Array, states: Array, latest_scores: Array) -> Array:
    """Return the runs' final utilities. A run that finished before the last fidelity has its latest."""
    final_utilities = curves.run_utility[runs, -1]
    latest_utilities = latest_scores if curves.direction == "maximize" else -latest_scores
    return np.where(
        (states == RunState.FINISHED) & np.isnan(final_utilities), latest_utilities, final_utilities
    )


def _get_ranking_status(final_utilities: Array) -> Array:
    """Return `get_scoring_status` of the finished runs. A diverged run is not a finished one."""
    return get_scoring_status(np.where(np.isfinite(final_utilities), final_utilities, np.nan))


def _build_quality_fields(ranks: Array, final_utilities: Array) -> Json:
    """Return the true ranks and each method's measures, if enough runs have finished.

    A diverged run has no true rank. The measures count it as the worst, as `evaluate` does.
    """
    status = str(_get_ranking_status(final_utilities))
    if status != "scored":
        return {"status": status}
    is_finished = np.isfinite(final_utilities)
    true_ranks = np.where(is_finished, compute_hard_ranks(final_utilities, is_finished), np.nan)
    return {
        "status": status,
        "trueRanks": to_rounded_list(true_ranks, 9),
        "runRegrets": to_rounded_list(compute_normalized_regret(final_utilities), 3),
        "spearman": to_rounded_list(compute_spearman(-ranks, final_utilities), 4),
        "regret": to_rounded_list(compute_top_k_regret(-ranks, final_utilities), 4),
    }


@lru_cache(8)
def _build_label_sets(names: tuple[str, ...]) -> list[Json]:
    """Return the labels of `names` at each of `LABEL_WIDTHS`, without repeated sets."""
    label_sets: list[Json] = []
    for width in LABEL_WIDTHS:
        label_by_name = shorten_labels(names, width)
        labels = [label_by_name[name] for name in names]
        label_set = {"labels": labels, "isNumbered": any(map(has_suffix, names, labels, strict=True))}
        if label_set not in label_sets:
            label_sets.append(label_set)
    return label_sets


def _shorten_label(name: str, width: int) -> str:
    return shorten_labels([name], width)[name]


def _has_meta_features(curves: MetaDataset) -> Array:
    """Return a (dataset_count,) mask of the datasets with at least one meta-feature."""
    if curves.meta_features is None:
        return np.zeros(len(curves.datasets), bool)
    return curves.meta_features.notna().to_numpy().any(axis=1)


def _format_value(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if value.is_integer() and abs(value) < MAX_EXACT_INTEGER else f"{value:.4g}"
