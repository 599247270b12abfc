"""What the name of a metric implies: its direction, its bounds, and the data that it is measured on."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from imfas_core.utils.curves import Array

Direction = Literal["maximize", "minimize"]
Phase = Literal["training", "validation", "test"]


class MetricProperties(NamedTuple):
    """What a metric's name implies.

    Attributes:
        direction: Whether higher or lower is better, or None if the name does not say.
        ranges: The usual (lower, upper) bounds of the scores, from the narrowest to the widest.
        phase: The data that the metric is measured on, or None if the name does not say.
    """

    direction: Direction | None = None
    ranges: tuple[tuple[float, float], ...] = ()
    phase: Phase | None = None


NONNEGATIVE = ((0.0, np.inf),)
NONPOSITIVE = ((-np.inf, 0.0),)
PROPORTION = ((0.0, 1.0), (0.0, 100.0))  # a fraction or a percentage

# Regular expressions for whole words of a name. The first row that matches decides, so "dice_loss" and
# "top1_error" are minimized, and "loss_scale" and "reward_std" are not scores.
METRIC_TABLE: dict[str, MetricProperties] = {
    r"std|stddev|stdev|var|scale|weight|coef|coeff|coefficient|gap|minus|runtime|time|per_second": (
        MetricProperties()
    ),
    r"neg(ative)?_?log_?(likelihood|lik)": MetricProperties("minimize", NONNEGATIVE),
    r"perplexity|ppl": MetricProperties("minimize", ((1.0, np.inf), *NONNEGATIVE)),
    r"[a-z]*loss|(cross_?)?entropy|crossentropy|xent|b?ce|nll|m?err(ors?)?|r?m[sa]l?p?e|smape|deviance|brier"
    r"|[wc]er|mmce|ece|fid|kid|lpips|bp[bcd]|bits_per_(byte|char|character|dim)|regret": (
        MetricProperties("minimize", NONNEGATIVE)
    ),
    r"[a-z]*accuracy|[abm]?acc|top_?\d+|(roc|pr)?auc(pr)?|auroc|auprc|f1|f_?(score|beta|measure)|precision|prec"
    r"|recall|sensitivity|specificity|m?iou|jaccard|m?dice|m?ap|ndcg|mrr|hit_rate|success_rate|win_rate"
    r"|exact_match|(sacre)?bleu|rouge(l|lsum)?|chrf|meteor|ssim": MetricProperties("maximize", PROPORTION),
    r"r2|explained_variance|mcc|matthews|kappa|pearsonr?|spearmanr?": (
        MetricProperties("maximize", ((-np.inf, 1.0),))
    ),
    r"rew|rewards?|returns?|psnr|(si_?)?s[nd]r|cider|elbo|(log_?)?likelihood|fitness": (
        MetricProperties("maximize")
    ),
}
PHASE_WORDS: dict[Phase, str] = {
    "validation": r"val|valid|validate|validation|dev|eval|evaluation|holdout",
    "test": r"test|testing",
    "training": r"train|training|learn|trn",
}
NEGATION_WORDS = r"neg|negative"
# A name may join its phase to the metric without a separator, as in "valacc".
JOINED_PHASE = re.compile(r"(?<![a-z])(train|valid|val|eval|test)(?=acc|loss|err|auc|ppl)")
CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")  # two letters, so that "mAP" stays one word


@lru_cache(1024)
def infer_metric_properties(name: str) -> MetricProperties:
    """Return what the metric's `name` implies, such as "val_loss", "eval/top1" or "metrics/mAP50(B)"."""
    words = re.sub(r"[\W_]+", "_", CAMEL_CASE_BOUNDARY.sub("_", name).casefold())
    words = JOINED_PHASE.sub(r"\1_", words)
    phase = next((phase for phase, pattern in PHASE_WORDS.items() if _search_words(pattern, words)), None)
    for pattern, properties in METRIC_TABLE.items():
        if match := _search_words(pattern, words):
            if _search_words(NEGATION_WORDS, words[: match.start()]):
                properties = _negate_properties(properties)
            return properties._replace(phase=phase)
    return MetricProperties(phase=phase)


def infer_score_bounds(name: str, scores: Array) -> tuple[float, float]:
    """Return the (lower, upper) bounds of a metric, in the unit of its scores.

    They are the narrowest range that `name` implies and that contains all finite `scores`, or (-inf, inf)
    if there is no such range or no finite score.
    """
    finite_scores = scores[np.isfinite(scores)]
    if finite_scores.size:
        for lower, upper in infer_metric_properties(name).ranges:
            if lower <= finite_scores.min() and finite_scores.max() <= upper:
                return lower, upper
    return -np.inf, np.inf


def _search_words(pattern: str, words: str) -> re.Match[str] | None:
    return re.search(rf"(?<![a-z])(?:{pattern})(?![a-z])", words)


def _negate_properties(properties: MetricProperties) -> MetricProperties:
    """Negate a loss, as in scikit-learn's "neg_log_loss". In other names "negative" may be a class label."""
    return (
        MetricProperties("maximize", NONPOSITIVE)
        if properties.direction == "minimize"
        else MetricProperties()
    )
