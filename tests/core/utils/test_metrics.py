import numpy as np
import pytest
from numpy import inf

from imfas_core.utils.metrics import infer_metric_properties, infer_score_bounds

NAMES_BY_DIRECTION = {
    "minimize": "val_loss validation-logloss valPPL eval/perplexity top1_err dice_loss"
    " Train/val_cross_entropy rmse wer fid negative_log_likelihood",
    "maximize": "accuracy valacc acc1 eval/top1 top_5 eval_bleu rougeL mIoU metrics/mAP50(B)"
    " roc_auc f1_weighted val_r2 psnr rollout/ep_rew_mean episode_return"
    " neg_log_loss neg_mean_squared_error explained_variance",
    None: "score value epoch lr loss_scale reward_std eval_runtime access_count bitmap negative_recall",
}


@pytest.mark.parametrize("direction", NAMES_BY_DIRECTION)
def test_direction_is_inferred_from_name(direction):
    names = NAMES_BY_DIRECTION[direction].split()

    actual = {name: infer_metric_properties(name).direction for name in names}

    assert actual == dict.fromkeys(names, direction)


def test_phase_is_inferred_from_name():
    expected = {
        "val/loss": "validation",
        "eval_loss": "validation",
        "Train/val_accuracy": "validation",
        "trainloss": "training",
        "test-auc": "test",
        "loss": None,
        "value": None,
        "learning_rate": None,
    }

    assert {name: infer_metric_properties(name).phase for name in expected} == expected


@pytest.mark.parametrize(
    ("name", "scores", "expected"),
    [
        ("accuracy", [0.2, 1, np.nan, inf], (0, 1)),
        ("top1", [0.5, 76], (0, 100)),
        ("loss", [0.1, 1e9], (0, inf)),
        ("ppl", [30, 12], (1, inf)),
        ("log_ppl", [0.5], (0, inf)),
        ("r2", [-3, 0.5], (-inf, 1)),
        ("neg_log_loss", [-0.3], (-inf, 0)),
        ("loss", [-0.1, 2], (-inf, inf)),
        ("accuracy", [np.nan], (-inf, inf)),
        ("reward", [0.5], (-inf, inf)),
    ],
)
def test_score_bounds_are_narrowest_range_that_contains_scores(name, scores, expected):
    assert infer_score_bounds(name, np.array(scores)) == expected
