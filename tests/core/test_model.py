import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from imfas_core import evaluate, load_benchmark, make_ranker


def get_torch_state():
    denormal = (torch.tensor(1e-39) * 1).item()
    return torch.get_num_threads(), denormal, torch.get_rng_state().tolist()


def test_unroll_matches_rank_at_every_prefix(synthetic_curves):
    train, test = synthetic_curves.split()
    test = test.hide(np.arange(6) == np.arange(5)[:, None, None])  # dataset i lacks fidelity i
    ranker = make_ranker("imfas", epochs=4).fit(train)

    unrolled = ranker.unroll(test)

    assert unrolled.hidden.shape == (5, 6, 200)
    for prefix in range(6):
        expected = ranker.rank(test, prefix).pivot(index="dataset", columns="algorithm", values="rank")
        assert_array_equal(unrolled.ranks[:, prefix], expected)


@pytest.mark.parametrize("options", [{}, {"every_prefix": True}, {"loss": "pooled"}])
def test_training_loss_decreases(synthetic_curves, options):
    training_log = make_ranker("imfas", epochs=4, **options).fit(synthetic_curves).training_log

    assert training_log["epoch"].tolist() == [1, 2, 3, 4]
    assert training_log["loss"].iloc[-1] < training_log["loss"].iloc[0]


def test_fit_restores_torch_settings_and_random_state(synthetic_curves):
    expected = get_torch_state()

    make_ranker("imfas", epochs=1).fit(synthetic_curves)

    assert get_torch_state() == expected


@pytest.mark.slow
def test_imfas_beats_the_papers_halving_result_on_xgboost(require_data):
    require_data("yahpo/rbv2_xgboost/model.onnx")
    pytest.importorskip("yahpo_gym")
    train, test = load_benchmark("rbv2_xgboost").split()

    results = evaluate(make_ranker("imfas", epochs=30).fit(train), test, [5])

    assert results["spearman"].mean() > 0.668  # the column SH of Table 1
