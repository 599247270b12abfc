"""The numbers and figures of notebooks 1 to 4."""

from dataclasses import replace
from itertools import combinations

import nbformat
import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau, spearmanr

import imfas_core
from imfas_core import InputError, make_ranker
from imfas_study import explorer, halving, meta_dataset
from imfas_study.panels import plot_against_cost
from tests.support import ROOT
from tests.support.synthetic import make_synthetic_curves


def test_early_score_measures_equal_scipy(synthetic_curves):
    for row in meta_dataset.measure_early_scores(synthetic_curves).sample(30, random_state=0).itertuples():
        scores = synthetic_curves.select([row.dataset]).scores[0]
        early, final = scores[:, synthetic_curves.fidelities == row.fidelity][:, 0], scores[:, -1]
        assert row.crossing == pytest.approx((1 - kendalltau(early, final).statistic) / 2)
        assert row.spearman == pytest.approx(spearmanr(early, final).statistic)
        assert row.leader_wins == (early.argmax() == final.argmax())


def test_ties_and_missing_scores_are_not_crossings():
    curves = make_synthetic_curves(1, 12, 2, gaps=0.15)
    levels = np.random.default_rng(0).integers(4, size=curves.scores.shape)
    curves = replace(curves, scores=0 * curves.scores + levels)
    pairs = np.array([np.prod(first - second) for first, second in combinations(curves.scores[0], 2)])
    assert np.isnan(pairs).any() and (pairs == 0).any() and (pairs < 0).any()
    expected = (pairs < 0).sum() / (~np.isnan(pairs)).sum()
    assert meta_dataset.measure_early_scores(curves)["crossing"].item() == pytest.approx(expected)


def test_crossings_in_a_large_portfolio_are_close_to_exact():
    curves = make_synthetic_curves(1, 500, 2)
    exact = (1 - kendalltau(*curves.scores[0].T).statistic) / 2
    assert meta_dataset.measure_early_scores(curves)["crossing"].item() == pytest.approx(exact, abs=0.01)


def test_schedule_equals_the_papers():
    curves = make_synthetic_curves(2, 50, 10)
    table = halving.tabulate_schedule(make_ranker("successive_halving").fit(curves), curves)
    assert table["candidates"].tolist() == [50, 25, 13, 7]
    assert table.iloc[-1].tolist() == pytest.approx([0.8, 7, 12.9, 20.8])


def test_slow_winner_is_lost_at_the_rung_where_it_trails():
    curves = make_synthetic_curves(2, 4, 5)  # rungs at the first, second and fourth fidelity
    scores = np.array([[4, 4, 4, 4, 4], [3, 3, 3, 3, 9], [2, 2, 2, 2, 2], [1, 1, 1, 1, -1]], float)
    curves = replace(curves, scores=np.stack([scores, scores[:, [0] * 5]]))
    outcomes = halving.tabulate_outcomes(make_ranker("successive_halving").fit(curves), curves)
    assert outcomes.to_numpy().tolist() == [["a0001", 2, "a0000", 0.5], ["a0000", 3, "a0000", 0]]


def test_negated_minimized_metric_gives_equal_results():
    curves = make_synthetic_curves(gaps=0.1)
    flipped = replace(curves, scores=-curves.scores, direction="minimize")
    assert meta_dataset.measure_early_scores(flipped).equals(meta_dataset.measure_early_scores(curves))
    expected, actual = (
        halving.tabulate_measures(halving.score_rules(*variant.split()), variant)
        for variant in (curves, flipped)
    )
    assert actual.equals(expected)
    assert actual.shape == (3, 12)


def test_flat_datasets_are_counted_and_left_out(synthetic_curves):
    scores = synthetic_curves.scores.copy()
    scores[0] = 1
    curves = replace(synthetic_curves, scores=scores)
    assert meta_dataset.tabulate_overview(curves).loc["datasets with all final scores equal"].item() == 1
    assert synthetic_curves.datasets[0] not in set(meta_dataset.measure_early_scores(curves)["dataset"])
    with pytest.raises(InputError, match="not all equal"):
        meta_dataset.measure_early_scores(curves.select(synthetic_curves.datasets[0]))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("shape", "factor"), [((3, 3, 2), 100), ((10, 8, 6), 1.1)])
def test_figures_handle_missing_scores_divergence_and_tex_labels(shape, factor):
    curves = make_synthetic_curves(*shape, gaps=0.2 * (shape[0] > 3))
    scores = -curves.scores
    scores[:, 0, -1] = np.inf
    names = tuple(rf"$\bad{{{i}$ " + "long" * 20 + str(i) for i in range(shape[1]))
    curves = replace(curves, scores=scores, direction="minimize", algorithms=names, algorithm_features=None)
    train, test = curves.split()
    ranker = make_ranker("successive_halving", factor=factor).fit(train)
    figures = [
        *(
            plot(curves)
            for plot in (
                meta_dataset.plot_example_curves,
                meta_dataset.plot_early_against_final,
                meta_dataset.plot_rank_transitions,
                meta_dataset.plot_final_ranks,
            )
        ),
        halving.plot_brackets(ranker, test),
        plot_against_cost(halving.score_rules(train, test)),
        halving.plot_lost_winners(ranker, curves),
    ]
    assert all(figure.png.startswith(b"\x89PNG") for figure in figures)
    assert sum(bar.get_width() for bar in figures[-1].figure.axes[0].patches) == pytest.approx(1)


@pytest.mark.parametrize("factor", [1, 0, -2, float("nan")])
def test_notebook_2_rejects_invalid_factor(factor, synthetic_curves):
    cells = nbformat.read(ROOT / "notebooks/02_halving.ipynb", 4).cells
    [source] = [cell.source for cell in cells if cell.source.startswith("factor = 2")]
    train, test = synthetic_curves.split()
    variables = {
        "imfas": imfas_core,
        "meta_dataset": meta_dataset,
        "train": train,
        "test": test,
        "value": factor,
    }

    with pytest.raises(InputError, match="factor"):
        exec(source.replace("factor = 2", "factor = value"), variables)


@pytest.mark.parametrize(
    ("self_agreement", "expected"),
    [
        ([0.1, 0.96, 0.9, 1], "after 3 of the 3"),
        ([0.1, 0.96, 0.97, 1], "after 1 of"),
        ([1] * 4, "before it reads"),
    ],
)
def test_ranking_settles_after_its_last_step_below_threshold(self_agreement, expected):
    columns = {
        explorer.SELF_COLUMN: self_agreement,
        explorer.TRUE_RANKING_COLUMN: 0.5,
        explorer.LAST_VALUE_COLUMN: 1,
    }

    assert expected in explorer.summarize_results(pd.DataFrame(columns), threshold=0.95).text
