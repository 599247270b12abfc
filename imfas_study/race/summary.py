"""The tables and the answer of notebook 8. `replays` is `replay_policies` with a column `benchmark`."""

import numpy as np
import pandas as pd

from imfas_study.answer import Answer, escape_markdown, join_words
from imfas_study.race.replay import RACE, RACE_WITHOUT_HISTORY

RATIO = "race ÷ baseline"
RESAMPLE_COUNT = 1000
INTERVAL_QUANTILES = (0.025, 0.975)


def tabulate_regret(replays: pd.DataFrame) -> pd.DataFrame:
    """Return the mean regret by benchmark and budget, with a column per policy."""
    table = replays.pivot_table("regret", ["benchmark", "share"], "policy", sort=False)
    return table[[RACE, *table.columns.drop(RACE)]]


def compute_regret_ratios(replays: pd.DataFrame) -> pd.DataFrame:
    """Return the race's summed regret over each baseline's, with a 95% bootstrap interval over datasets.

    There is a row per baseline and kind of curves. Below 1, the race is ahead.
    """
    replays, rng = replays[replays["policy"] != RACE_WITHOUT_HISTORY], np.random.default_rng(0)
    tables = {}
    for group, rows in replays.groupby("kind", sort=False):
        regrets: pd.DataFrame = sum(
            _resample_mean_regret(subset, rng) for _, subset in rows.groupby("benchmark")
        )
        ratios = regrets.drop(columns=RACE).rdiv(regrets[RACE], axis=0)
        low, high = (ratios[1:].quantile(level) for level in INTERVAL_QUANTILES)
        tables[group] = pd.DataFrame({RATIO: ratios.iloc[0], "low": low, "high": high})
    return pd.concat(tables, names=["curves", "baseline"])


def compute_pick_calibration(replays: pd.DataFrame) -> pd.DataFrame:
    """Return the mean `p_best` of the race's picks, and the fraction of them that were best."""
    rows = replays.dropna(subset="p_best")
    rows = rows.assign(was_best=rows["regret"] == 0)
    return rows.groupby(["kind", "policy"], sort=False)[["p_best", "was_best"]].mean()


def summarize_results(regrets: pd.DataFrame, ratios: pd.DataFrame) -> Answer:
    """Return the answer, from the results of `tabulate_regret` and `compute_regret_ratios`."""
    strongest = ratios.loc[ratios.groupby("curves", sort=False)[RATIO].idxmax()]
    if (ratios["high"] < 1).all():
        sentences = ["What the race asks for."]
    elif (ratios["low"] > 1).any():
        sentences = ["Not always what the race asks for."]
    else:
        sentences = ["What the race asks for, though these datasets do not prove it."]
    for (kind, baseline), ratio, low, high in strongest.itertuples():
        conclusion = "ahead" if high < 1 else "behind" if low > 1 else "within noise"
        sentences.append(
            f"On {kind}, with a history and at equal cost, its pick has {ratio:.2f} times the regret of the "
            f"strongest baseline, `{baseline}` (95% interval {low:.2f} to {high:.2f}: {conclusion})."
        )
    totals = (
        regrets.drop(columns=RACE_WITHOUT_HISTORY, errors="ignore").groupby("benchmark", sort=False).sum()
    )
    losses = [
        f"`{row.idxmin()}` on {escape_markdown(str(benchmark))}"
        for benchmark, row in totals.iterrows()
        if row.min() < row[RACE]
    ]
    if losses:
        sentences.append(f"Its mean regret is above that of {join_words(losses)}.")
    return Answer(" ".join(sentences), {"race's mean regret": regrets[RACE].mean()}, tolerance=0.005)


def _resample_mean_regret(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return a column per policy, and a row per resample of the datasets. Row 0 is the sample itself."""
    regrets = rows.pivot_table("regret", "dataset", "policy")
    dataset_count = len(regrets)
    counts = rng.multinomial(dataset_count, np.full(dataset_count, 1 / dataset_count), RESAMPLE_COUNT)
    weights = np.vstack([np.ones(dataset_count), counts]) * rows.groupby("dataset").size().to_numpy()
    return pd.DataFrame(weights @ regrets.to_numpy() / weights.sum(1, keepdims=True), columns=regrets.columns)
