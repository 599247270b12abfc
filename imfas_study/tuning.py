"""Notebook 6: Appendix A's search, Hyperband over the options of `imfas`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import optuna
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
from optuna.distributions import BaseDistribution, distribution_to_json
from optuna.trial import TrialState

from imfas_core.evaluation import compute_mean_interval, evaluate
from imfas_core.explorer.palette import METHOD_COLORS
from imfas_core.explorer.style import render_with_style
from imfas_core.metadataset import MetaDataset
from imfas_core.methods import make_ranker
from imfas_core.utils.cache import compute_call_key, fit_cached, load_table, store_table
from imfas_core.utils.digest import compute_code_digest
from imfas_core.utils.errors import validate_minimum
from imfas_core.utils.progress import track_progress
from imfas_study.answer import Answer
from imfas_study.fractions import EARLY_FRACTIONS, get_prefixes, select_fractions

REDUCTION_FACTOR = 3
MAX_RUNG_COUNT = 3
PAPER_SETTING = "paper's setting"
TUNED_SETTING = "tuned"
RESULT_COLUMNS = ["epoch", "spearman", "finished"]

TRIAL_STYLES: dict[str, dict[str, Any]] = {
    "best trial": {"color": METHOD_COLORS["imfas"], "marker": "*", "ms": 13},
    "finished": {"color": "#555555", "marker": "o", "ms": 7},
    "pruned": {"color": "#a5a5a5", "marker": "X", "ms": 7},
}
PAPER_SETTING_STYLE: dict[str, Any] = {"color": "black", "marker": "o", "ms": 17, "mfc": "none", "ls": ""}


def run_hyperband(
    train: MetaDataset,
    space: Mapping[str, BaseDistribution],
    initial_options: Mapping[str, Any],
    *,
    trial_count: int,
    epochs: int,
    seed: int = 0,
) -> pd.DataFrame:
    """Search `space`, scoring on validation datasets that are split from `train`.

    The candidates depend only on `space` and `seed`. Each trial is cached when it ends. A rerun replays those
    to Optuna, so an interrupted or extended search continues as if it had never stopped.

    Args:
        train: The training datasets.
        space: Distributions of options of `imfas`.
        initial_options: The options of trial 0, and the defaults of the others.
        trial_count: The number of trials.
        epochs: The epochs of a trial that is not pruned.
        seed: The seed of the candidates, the split and each fit.

    Returns:
        A row per trial and checkpoint, with the columns `trial`, each option, and RESULT_COLUMNS.
    """
    validate_minimum(1, tuning_trials=trial_count, tuning_epochs=epochs)
    fit_curves, validation_curves = train.split(seed)
    checkpoint_interval = max(epochs // REDUCTION_FACTOR ** (MAX_RUNG_COUNT - 1), 1)
    study = _create_study(checkpoint_interval, epochs, seed)
    serialized_space = {name: distribution_to_json(distribution) for name, distribution in space.items()}
    option_names = list({**initial_options, **space})

    tables = []
    for number in track_progress(range(trial_count), "Hyperband", unit="trial"):
        trial = study.ask(dict(space) if number else None)
        ranker = make_ranker("imfas", seed=seed, epochs=epochs, **{**initial_options, **trial.params})
        # The key holds the trial's number, because its pruning depends on all earlier trials.
        arguments = {"trial_count": number + 1, "epochs": epochs, "seed": seed}
        key = compute_call_key(
            compute_code_digest(), run_hyperband, train, serialized_space, initial_options, **arguments
        )
        if (table := load_table(key)) is None:
            checkpoints = _iter_checkpoints(ranker, fit_curves, validation_curves, checkpoint_interval)
            table = _run_trial(study, trial, checkpoints, epochs)
            # The digest is None if the code was edited during the trial.
            table = store_table(compute_code_digest() and key, table)
        else:
            _run_trial(study, trial, table.itertuples(index=False), epochs)
        options = {name: getattr(ranker, name) for name in option_names}
        tables.append(table.assign(trial=number, **options, finished=table["epoch"].max() == epochs))
    return pd.concat(tables, ignore_index=True)[["trial", *option_names, *RESULT_COLUMNS]]


def _create_study(min_epochs: int, max_epochs: int, seed: int) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        study_name=f"imfas {seed}",  # a trial's bracket is a hash of this name
        direction="maximize",
        sampler=optuna.samplers.RandomSampler(seed),
        pruner=optuna.pruners.HyperbandPruner(min_epochs, max_epochs, REDUCTION_FACTOR),
    )
    optuna.logging.set_verbosity(verbosity)
    return study


def _iter_checkpoints(
    ranker: Any, fit_curves: MetaDataset, validation_curves: MetaDataset, interval: int
) -> Iterator[tuple[int, float]]:
    """Train, and yield the epoch and the mean validation ρ at EARLY_FRACTIONS every `interval` epochs."""
    prefixes = get_prefixes(validation_curves, EARLY_FRACTIONS)
    for epoch in ranker.fit_by_epoch(fit_curves):
        if epoch % interval == 0 or epoch == ranker.epochs:
            yield epoch, evaluate(ranker, validation_curves, prefixes)["spearman"].mean()


def _run_trial(
    study: optuna.Study, trial: optuna.Trial, checkpoints: Iterable[tuple[int, float]], max_epochs: int
) -> pd.DataFrame:
    """Report `checkpoints` until the trial is pruned or ends, and return those that were reported."""
    reported = []
    for epoch, spearman in checkpoints:
        reported.append((epoch, spearman))
        trial.report(spearman, epoch)
        if trial.should_prune() and epoch < max_epochs:
            study.tell(trial, state=TrialState.PRUNED)
            break
    else:
        study.tell(trial, spearman)
    return pd.DataFrame(reported, columns=["epoch", "spearman"])


def rank_trials(trials: pd.DataFrame) -> pd.DataFrame:
    """Return each trial's last checkpoint, by descending epoch and then score. The first row is the best."""
    last_checkpoints = trials.drop_duplicates("trial", keep="last").set_index("trial")
    return last_checkpoints.sort_values(["epoch", "spearman"], ascending=False, kind="stable")


def get_best_options(trials: pd.DataFrame) -> dict[str, Any]:
    """Return the options of the best finished trial."""
    return rank_trials(trials).drop(columns=RESULT_COLUMNS).to_dict("records")[0]


def evaluate_settings(
    options_by_setting: Mapping[str, Mapping[str, Any]],
    train: MetaDataset,
    test: MetaDataset,
    *,
    epochs: int,
    seed_count: int,
    first_seed: int = 0,
) -> pd.DataFrame:
    """Fit `imfas` under each setting and seed, and return the rows of `evaluate` on `test`.

    The column `method` holds the setting's name, and `seed` one of `seed_count` seeds from `first_seed` on.
    """
    validate_minimum(1, tuning_seeds=seed_count)
    fits = [(name, first_seed + offset) for name in options_by_setting for offset in range(seed_count)]
    tables = []
    for name, seed in track_progress(fits, "imfas", unit="fit"):
        ranker = fit_cached("imfas", train, seed=seed, epochs=epochs, **options_by_setting[name])
        tables.append(evaluate(ranker, test).assign(method=name, seed=seed))
    return pd.concat(tables, ignore_index=True)


class _Difference(NamedTuple):
    """A mean difference in ρ, with its 95% interval over datasets.

    Attributes:
        sign: 1 or -1 if the interval and the mean of every seed are on that side of 0, and otherwise 0.
    """

    mean: float
    low: float
    high: float
    sign: int

    def __str__(self) -> str:
        return f"{self.mean:+.2f} (95% interval {self.low:+.2f} to {self.high:+.2f})"


def _summarize_differences(differences: pd.Series) -> _Difference:
    """Summarize differences that are indexed by dataset and seed."""
    interval = compute_mean_interval(differences.groupby("dataset").mean())
    values = pd.Series([interval["low"], interval["high"], *differences.groupby("seed").mean()])
    sign = int((values > 0).all()) - int((values < 0).all())
    return _Difference(interval["mean"], interval["low"], interval["high"], sign)


def summarize_results(
    scores: pd.DataFrame, baseline_scores: pd.DataFrame, test: MetaDataset, epochs: int
) -> Answer:
    """Answer whether tuning moves `imfas` to the other side of `last_value`.

    Args:
        scores: The rows of `evaluate_settings` for PAPER_SETTING and TUNED_SETTING.
        baseline_scores: The rows of `evaluate` for `last_value`.
        test: The datasets that both were evaluated on.
        epochs: The epochs of each fit.
    """
    by_setting = select_fractions(scores, test, EARLY_FRACTIONS).pivot_table(
        "spearman", ["dataset", "seed"], "method"
    )
    baseline = select_fractions(baseline_scores, test, EARLY_FRACTIONS).groupby("dataset")["spearman"].mean()
    untuned, tuned = (
        _summarize_differences(by_setting[name].sub(baseline, level="dataset"))
        for name in (PAPER_SETTING, TUNED_SETTING)
    )
    side = "above" if tuned.sign > 0 else "below"
    if not tuned.sign or not untuned.sign:
        verdict = "These datasets and seeds cannot tell which side of `last_value` `imfas` is on."
    elif tuned.sign == untuned.sign:
        verdict = f"No: `imfas` stays {side} `last_value`."
    else:
        verdict = f"Yes: `imfas` moves {side} `last_value`."
    means = by_setting.mean()
    seeds = "one seed" if scores["seed"].nunique() == 1 else f"{scores['seed'].nunique()} seeds"
    return Answer(
        f"{verdict} In fits of {epochs} epochs with {seeds}, tuning takes its mean ρ at 10 to 50% of the "
        f"fidelities from {means[PAPER_SETTING]:.2f} to {means[TUNED_SETTING]:.2f}. Its difference from "
        f"`last_value` is {untuned} before, and {tuned} after.",
        headline={name: means[name] for name in (PAPER_SETTING, TUNED_SETTING)},
        tolerance=0.05,
    )


@render_with_style
def plot_trials(trials: pd.DataFrame) -> Figure:
    """Plot each trial's validation curve, and beside it its learning rate and batch size."""
    figure = Figure(figsize=(9.5, 3.8))
    curve_axes, option_axes = figure.subplots(1, 2)
    ranked = rank_trials(trials)
    handles_by_label: dict[str, Any] = {}
    for number, last in reversed(ranked.to_dict("index").items()):  # the best trial is drawn on top
        label = "finished" if last["finished"] else "pruned"
        if number == ranked.index[0]:
            label = "best trial"
        rows, position = trials[trials["trial"] == number], (last["learning_rate"], last["batch_size"])
        curve_axes.plot(rows["epoch"], rows["spearman"], markevery=[-1], **TRIAL_STYLES[label])
        [handles_by_label[label]] = option_axes.plot(*position, ls="", **TRIAL_STYLES[label])
        if number == 0:
            curve_axes.plot(last["epoch"], last["spearman"], **PAPER_SETTING_STYLE)
            [handles_by_label["the paper's setting"]] = option_axes.plot(*position, **PAPER_SETTING_STYLE)

    curve_axes.set(xlabel="epoch", ylabel="validation ρ, mean at 10, 20 and 50%")
    curve_axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    option_axes.set(xlabel="learning rate", ylabel="batch size", xscale="log", yscale="log")
    option_axes.minorticks_off()
    option_axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    option_axes.xaxis.set_major_formatter("{x:g}")
    batch_sizes = ranked["batch_size"].unique()
    option_axes.set_yticks(batch_sizes, map(str, batch_sizes))
    option_axes.margins(0.12)
    figure.legend(handles_by_label.values(), handles_by_label.keys(), loc="outside lower center", ncols=4)
    return figure
