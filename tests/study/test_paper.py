import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from imfas_core import InputError, evaluate, make_ranker
from imfas_core.sources.portfolio import Portfolio
from imfas_study.paper import (
    claims,
    comparisons,
    figures,
    protocol,
    published,
    published_run,
    table_1,
    variants,
)
from imfas_study.paper.portfolios import count_portfolio_sizes, render_portfolio_sizes
from tests.support.synthetic import make_synthetic_curves

F1_TASK = protocol.Task("rbv2_svm_prerelease", "f1")
SEED_COUNT, EPOCHS = 2, 2


def load_synthetic_benchmark(name, metric):
    """Return synthetic curves under any name. On F1, every third dataset is a placeholder."""
    curves = replace(make_synthetic_curves(datasets=30, fidelities=10), metric=metric or "accuracy")
    scales = np.where((np.arange(30) % 3 == 0) & (metric == "f1"), 0.001, 1)
    return replace(curves, scores=curves.scores * scales[:, None, None])


SPLITS = [load_synthetic_benchmark(*F1_TASK).split(seed) for seed in range(SEED_COUNT)]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IMFAS_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setattr(protocol, "load_benchmark", load_synthetic_benchmark)
        options = {"methods": ["last_value"], "seeds": SEED_COUNT, "further_seeds": 1, "epochs": EPOCHS}
        return protocol.Protocol(table_rows=[F1_TASK.benchmark], **options).run(workers=1)


@pytest.fixture(scope="module")
def cells(results):
    return table_1.compute_cells(results)


def get_cell(cells, version, column):
    [cell] = cells[(cells["version"] == version) & (cells["column"] == column)].to_dict("records")
    return cell


def shift_imfas_scores(results, shift):
    scores = results.scores
    return replace(
        results, scores=scores.assign(spearman=scores["spearman"] + shift * (scores["method"] == "imfas"))
    )


@pytest.mark.slow
def test_cells_equal_scipy_on_separate_fits(cells):
    means_by_version = {table_1.TRUE: [], table_1.NO_PLACEHOLDERS: []}
    for seed, (train, test) in enumerate(SPLITS):
        predictions = (
            make_ranker("imfas", seed=seed, epochs=EPOCHS, learning_rate=0.0005).fit(train).predict(test, 5)
        )
        pairs = zip(predictions.to_numpy(), test.final_utilities, strict=True)
        correlations = np.array([stats.spearmanr(*pair).statistic for pair in pairs])
        means_by_version[table_1.TRUE].append(correlations.mean())
        means_by_version[table_1.NO_PLACEHOLDERS].append(
            correlations[test.final_utilities.max(1) > 0.01].mean()
        )
    assert means_by_version[table_1.TRUE] != means_by_version[table_1.NO_PLACEHOLDERS]
    for version, means in means_by_version.items():
        cell = get_cell(cells, version, "50%")
        assert [cell["mean"], cell["sd"]] == pytest.approx([np.mean(means), np.std(means, ddof=1)])
        assert cell["gap"] == pytest.approx(np.mean(means) - 0.660)


@pytest.mark.slow
def test_halving_is_its_whole_bracket_in_true_spearman_in_every_version(cells):
    means = [
        evaluate(make_ranker("successive_halving").fit(train), test, [9])["spearman"].mean()
        for train, test in SPLITS
    ]
    for version in (table_1.POOLED, table_1.RESCORED, table_1.TRUE):
        assert get_cell(cells, version, "halving")["mean"] == pytest.approx(np.mean(means))


@pytest.mark.slow
def test_only_the_papers_metric_is_compared_with_the_paper(cells):
    assert cells.loc[cells["version"] == table_1.OTHERS, "gap"].isna().all()
    names = ("tables/rbv2_svm", "lcbench_paper", "lcbench_raw_loss", "lcdb")
    assert [published.find_paper_row(name) for name in names] == ["rbv2_svm", "lcbench", None, None]


@pytest.mark.slow
def test_first_win_is_the_first_mean_above_halving(cells):
    first_wins = cells[(cells["version"] == table_1.PUBLISHED) & cells["first_win"]]
    assert first_wins["column"].tolist() == ["20%", "50%", "50%", "50%", "10%", "10%", "20%"]


@pytest.mark.slow
def test_exports_hold_the_cells_and_escape_labels(cells, tmp_path):
    table_1.save_table_1(tmp_path, cells.replace(F1_TASK.benchmark, "a|b_c & <i>"))

    assert np.allclose(pd.read_csv(tmp_path / "table1.csv")["mean"], cells["mean"], atol=1e-4)
    markdown, latex = ((tmp_path / name).read_text(encoding="utf-8") for name in ("table1.md", "table1.tex"))
    for expected in ("**0.698 ± 0.070**", r"a\|b_c \& \<i\>"):
        assert expected in markdown
    for expected in (r"\textbf{0.698 $\pm$ 0.070}", r"b\_c \&", r"10\%"):
        assert expected in latex


@pytest.mark.slow
def test_gains_are_paired_with_the_whole_bracket(results):
    gains = comparisons.compare_with_halving(results).set_index(["metric", "measure", "method", "prefix"])
    means = results.select_scores(F1_TASK).groupby(["method", "prefix", "dataset"])["spearman"].mean()
    expected = stats.ttest_rel(means["imfas", 2], means["successive_halving", 9]).confidence_interval()
    assert gains.loc[("f1", "spearman", "imfas", 2), ["low", "high"]].tolist() == pytest.approx(
        list(expected)
    )


@pytest.mark.parametrize(
    ("signs", "expected"),
    [
        ("", "not tested"),
        ("++", "holds"),
        ("++0", "mostly holds"),
        ("+0", "not shown"),
        ("?", "not shown"),
        ("++-", "depends on the benchmark"),
        ("--0", "mostly fails"),
        ("-", "fails"),
    ],
)
def test_classify_intervals(signs, expected):
    interval_by_sign = {"+": (1, 2), "0": (-1, 1), "-": (-2, -1), "?": (np.nan, np.nan)}
    intervals = pd.DataFrame([interval_by_sign[sign] for sign in signs], columns=["low", "high"])
    assert claims.classify_intervals(intervals)[0] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shift", "verdict", "opening"), [(5, "holds", "Its main claim does."), (-5, "fails", "No.")]
)
def test_verdicts_and_answer_follow_the_results(results, cells, monkeypatch, shift, verdict, opening):
    monkeypatch.setattr(claims, "EPOCHS", EPOCHS)
    claim_results = claims.evaluate_claims(shift_imfas_scores(results, shift))

    table = claim_results.table
    assert (
        table.loc[table["claim"].str.contains("halving|last value|eta-features"), "verdict"].tolist()
        == [verdict] * 8
    )
    text = claims.summarize_results(results, cells, claim_results).text
    assert text.startswith(opening)
    assert "In this run" in text


@pytest.mark.slow
def test_published_rows_replace_only_missing_ones_and_are_labeled(results, cells):
    computed, borrowed = (
        table_1.Layout(cells, version)._repr_markdown_() for version in (table_1.TRUE, table_1.PLUS)
    )
    assert published_run.LABEL not in computed
    assert "rbv2_xgboost" not in computed
    assert published_run.PRETRAINED_LABEL in borrowed
    assert "rbv2_xgboost" in borrowed
    text = claims.summarize_results(results, cells, claims.evaluate_claims(results)).text
    assert re.search(r"published run.* give \d for, \d against", text)


@pytest.mark.slow
def test_figures_have_a_panel_per_task_and_show_the_cells(results, cells):
    rendered_figures = [
        figures.plot_table_1(results, cells),
        figures.plot_figure_2(results),
        figures.plot_gains(comparisons.compare_with_halving(results), "regret_1"),
        figures.plot_ablations(comparisons.compare_ablations(results)),
    ]
    assert [len(rendered.figure.axes) for rendered in rendered_figures] == [1, 1, 2, 1]
    final_loss = rendered_figures[1].figure.axes[0].lines[2].get_ydata()[-1]
    assert final_loss == pytest.approx(1 - get_cell(cells, table_1.TRUE, "50%")["mean"])


@pytest.mark.parametrize("name", ["table_rows", "ablation_benchmarks"])
def test_protocol_rejects_an_empty_list_of_benchmarks(name):
    with pytest.raises(InputError, match=name):
        protocol.Protocol(**{"table_rows": ["lcdb"], name: []})


def test_pooled_score_penalizes_a_perfect_order_at_the_wrong_scale(synthetic_curves):
    final_scores = synthetic_curves.final_utilities
    early_scores = final_scores * np.where(np.arange(24) % 2, 1, 0.01)[:, None]
    curves = replace(synthetic_curves, scores=np.dstack([early_scores] * 5 + [final_scores]))
    ranker = make_ranker("last_value").fit(curves)
    early_batches, final_batches = (
        np.split(scores - scores.mean(1, keepdims=True), [10, 20]) for scores in (early_scores, final_scores)
    )
    pairs = zip(early_batches, final_batches, strict=True)
    expected = np.mean([stats.pearsonr(early.ravel(), final.ravel()).statistic for early, final in pairs])

    assert variants.compute_pooled_score(ranker, curves, 1, batch_size=10) == pytest.approx(expected)
    assert expected < 0.9
    assert np.allclose(evaluate(ranker, curves)["spearman"], 1)


def test_shuffle_meta_features_permutes_the_rows(synthetic_curves):
    original = synthetic_curves.meta_features["size"]
    shuffled = variants.shuffle_meta_features(synthetic_curves, 0).meta_features["size"]
    assert sorted(shuffled) == sorted(original)
    assert (shuffled != original).mean() > 0.7


def test_remove_curves_keeps_only_the_final_scores_at_no_cost(synthetic_curves):
    curves = variants.remove_curves(synthetic_curves, 0)
    assert not curves.scores[..., :-1].any()
    assert np.array_equal(curves.final_utilities, synthetic_curves.final_utilities)
    assert not evaluate(make_ranker("last_value"), curves)["cost"].any()


def test_only_the_worst_three_give_58_candidates(require_data):
    sizes = count_portfolio_sizes(pd.read_parquet(require_data("lcbench/final_results.parquet")), Portfolio())
    matches = sizes.loc[sizes["as in the paper"], ["by", "each dataset's"]]
    assert matches.to_numpy().tolist() == [["final_test_cross_entropy", "highest 3"]]
    assert render_portfolio_sizes(None).data == published_run.format_with_label(
        render_portfolio_sizes(sizes).data
    )
