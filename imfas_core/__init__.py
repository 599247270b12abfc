"""Rank algorithms on a new dataset from partial learning curves.

The paper:
    model.py       the LSTM that reads learning curves
    loss.py        1 − Spearman's ρ, on soft ranks
    halving.py     successive halving, its baseline

What all methods share:
    metadataset/   curves by dataset, algorithm and fidelity
    ranker/        the interface of a method; `methods/` has the registry and the baselines
    evaluation.py  scoring; `sweep.py` scores many fits in parallel

Beyond the paper:
    reading/       training logs; `sources/` has public benchmarks
    forecasting/   joint forecasts of final scores: imfas_zero and imfas_plus
    own_curves/    advice on which runs to stop; `cli.py` is the `imfas` command
    tuning/        hyperparameter search: Sampler and Pruner for Optuna, Race, and Ray Tune
    explorer/      the widget and its page

Names are imported on first use, so that the command starts quickly and plotting stays optional.
"""

import lazy_loader

from imfas_core.utils import digest  # noqa: F401 (records the state of the files before any other is read)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
