"""Write the samples of format version 2, and what they must give when they are loaded.

It ran once, with a checkout of commit ee523f1 and its tests directory on PYTHONPATH.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from synthetic import synthetic

import imfas_core as imfas

SAMPLES = Path(__file__).parent
WEIGHT_PERIOD = 97  # periodic weights compress the network from 2 MB to a small file

log = pd.DataFrame(
    [
        ("task a", "007", 1, 0.9, 1.5),
        ("task a", "007", 2, 0.8, 3.0),
        ("task a", "diverged", 1, np.inf, 1.0),
        ("täsk b", "long", 2, 0.7, 2.0),
        ("täsk b", "long", 4, 0.6, 4.0),
    ],
    columns=["dataset", "algorithm", "fidelity", "loss", "seconds"],
)
hyperparameters = pd.DataFrame(
    {"algorithm": ["007", "diverged", "long"], "lr": [0.1, 10, None], "optimizer": ["sgd", None, "adam"]}
)
curves = imfas.read_curves(
    log,
    metric="loss",
    direction="minimize",
    planned={"task a": 2, "täsk b": 4},
    target="best",
    algorithm_features=hyperparameters,
)
curves = replace(curves, nominees={"task a": ["007"], "täsk b": ["long"]})
curves.save(SAMPLES / "v2.curves")
expected = {
    "curves": curves.to_long().to_dict("list"),
    "runs": curves.runs.to_dict("list"),
    "algorithm_features": curves.algorithm_features.to_dict("list"),
}

history = synthetic(8, 4, 3, gaps=0.1)
lstm = imfas.make_ranker("imfas", epochs=1, batch_size=4, seed=3).fit(history)
for weights in lstm.learned.values():
    weights[...] = np.resize(weights.ravel()[:WEIGHT_PERIOD], weights.shape)
lstm.save(SAMPLES / "v2_imfas.ranker")
expected["imfas_predictions"] = lstm.predict(history, 2).to_numpy().tolist()

plus = imfas.make_ranker("imfas_plus", steps=10, seed=3).fit(history)
plus.save(SAMPLES / "v2.ranker")

candidates = [{"lr": lr, "optimizer": "sgd"} for lr in (0.001, 0.01, 0.1)]
races = {
    "v2.race": imfas.Race(plus, budget=3),
    "v2_zero.race": imfas.Race(
        imfas.make_ranker("imfas_zero"), budget=2, candidates=candidates, planned=8, direction="minimize"
    ),
}
for name, race in races.items():
    for score in (0.6, 0.7):
        race.tell(race.ask(), score)
    job = race.ask()
    race.save(SAMPLES / name)
    expected[name] = {
        "log": race.log[["algorithm", "start", "fidelity", "cost", "score"]].to_dict("list"),
        "budget": race.budget,
        "spent": race.spent,
        "pending": {"algorithm": job.algorithm, "fidelity": job.fidelity, "params": job.params},
    }
(SAMPLES / "v2_expected.json").write_text(json.dumps(expected, indent=1) + "\n")
