import pytest

from imfas_core.utils.steps import infer_step_offset


@pytest.mark.parametrize(
    ("steps", "planned", "expected"),
    [
        pytest.param([0], 10, 1, id="first epoch from 0"),
        pytest.param([2, 0, 1, 1], None, 1, id="unordered with repeats"),
        pytest.param(range(10), 10, 1, id="finished from 0"),
        pytest.param([0, 5, 9], 10, 1, id="sparse and ending before the plan"),
        pytest.param([4, 9, 14], 50, 1, id="every fifth epoch from 0"),
        pytest.param([1, 2, 3], 10, 0, id="from 1"),
        pytest.param([5, 10, 15], 50, 0, id="every fifth epoch from 1"),
        pytest.param([1, 3, 5], 10, 0, id="every second epoch from 1"),
        pytest.param(range(11), 10, 0, id="evaluation before training"),
        pytest.param([0, 100, 200], 1000, 0, id="sparse with evaluation before training"),
        pytest.param([4, 9], 14, 0, id="interval does not divide the plan"),
        pytest.param([0, 1, 1.5], 10, 0, id="fractional"),
        pytest.param([], 10, 0, id="empty"),
    ],
)
def test_infer_step_offset(steps, planned, expected):
    assert infer_step_offset(steps, planned) == expected
