from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import HalvingGridSearchCV

from imfas_core import InputError, make_ranker
from imfas_core.halving import select_rung_indices
from tests.support.synthetic import make_synthetic_curves


def compute_ranks(ranker, curves, prefix):
    return ranker.rank(curves, prefix).sort_values("algorithm")["rank"].tolist()


def test_halving_matches_worked_example():
    # Rung 1 promotes a1, a2 and a3, and rung 2 promotes a3 and a2. a2 leads at rung 4, but a0 ends best.
    scores = [[1, 9, 9, 9, 9], [5, 5, 9, 9, 8], [4, 6, 0, 8, 7], [3, 7, 9, 7, 6], [2, 9, 9, 9, 5]]
    curves = replace(make_synthetic_curves(1, 5, 5), scores=np.array([scores], float))
    halving = make_ranker("successive_halving")

    assert compute_ranks(halving, curves, 4) == [5, 3, 1, 2, 4]
    assert compute_ranks(halving, curves, 3) == [5, 3, 2, 1, 4]
    assert halving.bracket(curves, 4).groupby("level").size().tolist() == [5, 3, 2]
    assert halving.cost(curves, 4) == pytest.approx([(1 + 1 + 2 + 4 + 4) / 5])
    assert halving.cost(curves, 4, resume=False) == pytest.approx([(5 + 3 * 2 + 2 * 4) / 5])


def test_halving_cost_for_the_papers_portfolio():
    cost = make_ranker("successive_halving").cost(make_synthetic_curves(1, 50, 10), 9, resume=False)

    assert cost == pytest.approx([50 * 0.1 + 25 * 0.2 + 13 * 0.4 + 7 * 0.8])


@pytest.mark.parametrize(
    ("fidelities", "factor", "expected"),
    [
        ([5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 51], 2, [0, 1, 3, 7]),
        ([0, 1, 2, 4, 8, 10], 3, [1, 2, 4]),
        ([1, 2, 3], 1e300, [0]),
        ([0], 2, [0]),
    ],
)
def test_rungs_are_nearest_fidelities(fidelities, factor, expected):
    assert select_rung_indices(np.array(fidelities, float), factor).tolist() == expected


@pytest.mark.parametrize("factor", [1, 0, -2, np.inf, np.nan, True, "2", None])
def test_halving_rejects_invalid_factor(factor):
    with pytest.raises(InputError, match=r"`factor` must be a number >= 1\.1"):
        make_ranker("successive_halving", factor=factor)
    with pytest.raises(InputError, match=r"`factor` must be a number >= 1\.1"):
        select_rung_indices(np.arange(1.0, 5), factor)


class LookupEstimator(BaseEstimator):
    def __init__(self, scores=None, algorithm=0, fidelity=1):
        self.scores, self.algorithm, self.fidelity = scores, algorithm, fidelity

    def fit(self, inputs, targets=None):
        return self

    def score(self, inputs, targets=None):
        return self.scores[self.algorithm, self.fidelity - 1]


@pytest.mark.parametrize("factor", [2, 3])
def test_bracket_matches_scikit_learn(factor):
    curves = replace(make_synthetic_curves(2, 30, 10, seed=factor), fidelities=np.arange(1.0, 11))
    bracket = make_ranker("successive_halving", factor=factor).bracket(curves)
    for dataset, scores in zip(curves.datasets, curves.scores, strict=True):
        search = HalvingGridSearchCV(
            LookupEstimator(scores),
            {"algorithm": range(30)},
            factor=factor,
            resource="fidelity",
            min_resources=1,
            max_resources=10,
            cv=[([0], [1])],
        )
        evaluations = search.fit(np.zeros((2, 1))).all_cv_results_["params"]
        expected = {(curves.algorithms[params["algorithm"]], params["fidelity"]) for params in evaluations}

        rows = bracket[bracket["dataset"] == dataset]
        assert set(zip(rows["algorithm"], rows["fidelity"], strict=True)) == expected
