"""A direction that the curves contradict is reported."""

from dataclasses import replace

import numpy as np
import pytest

from imfas_core import InputError
from imfas_core.own_curves.direction import DirectionWarning
from tests.core.own_curves.stubs import compute_advice, make_curves

pytestmark = pytest.mark.filterwarnings("error::imfas_core.own_curves.direction.DirectionWarning")


def make_trending_curves(metric, direction, slope, target="last", run_count=10, epoch_count=4):
    """Return curves with this slope, except for the first, which has the opposite one."""
    slopes = np.where(np.arange(run_count) == 0, -slope, slope)
    scores = 10 * np.arange(run_count)[:, None] + np.outer(slopes, np.arange(epoch_count))
    if target == "best":
        scores = (np.maximum if direction == "maximize" else np.minimum).accumulate(scores, 1)
    curves = make_curves({f"r{index}": row for index, row in enumerate(scores)}, planned=40)
    return replace(curves, metric=metric, direction=direction, target=target)


@pytest.mark.parametrize("target", ["last", "best"])
@pytest.mark.parametrize(
    ("metric", "direction", "slope"),
    [("val_loss", "maximize", -1), ("eval/valLoss", "maximize", -1), ("val_acc1", "minimize", 1)],
)
def test_direction_that_name_and_curves_contradict_is_rejected(metric, direction, slope, target):
    with pytest.raises(InputError, match=r"would stop your best runs.* 9 of its 10 curves"):
        compute_advice(make_trending_curves(metric, direction, slope, target))


@pytest.mark.parametrize("target", ["last", "best"])
@pytest.mark.parametrize("size", [{}, {"run_count": 5, "epoch_count": 30}])
def test_contradicted_direction_of_unknown_metric_warns_and_stops_nothing(target, size):
    with pytest.warns(DirectionWarning, match="probably reversed"):
        advice = compute_advice(make_trending_curves("quality", "minimize", 1, target, **size))

    assert set(advice["advice"]) == {"continue"}


def test_worsening_curves_of_known_metric_warn_and_are_advised():
    with pytest.warns(DirectionWarning, match="overfitting"):
        advice = compute_advice(make_trending_curves("val_loss", "minimize", 1))

    assert "stop" in set(advice["advice"])


@pytest.mark.parametrize("metric", ["val_loss", "quality"])
def test_improving_curves_are_advised_whatever_their_name(metric):
    assert "stop" in set(compute_advice(make_trending_curves(metric, "maximize", 1))["advice"])


def test_noise_issues_no_warning():
    rng = np.random.default_rng(0)
    for _ in range(20):
        scores_by_run = {f"r{index}": rng.normal(size=3) for index in range(4)}
        assert len(compute_advice(scores_by_run)) == 4
