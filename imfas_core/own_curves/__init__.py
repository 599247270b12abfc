"""Advice on a user's own runs: which to stop, at a stated risk for the whole search.

Modules:
    risk.py            the stopping rule
    advice.py          `advise`, which applies it to a forecast
    direction.py       whether the curves contradict the metric's direction
    backtest.py        which method a history supports; `rule_following.py` lets a simple rule advise
    inputs.py          reads the running curves and the history, and chooses the metric
    labels.py          the runs' names and differing hyperparameters
    report/            the advice as terminal text, a page and JSON
    watch.py           applies the advice to live logs; `decisions.py` records it and has `should_stop`
    callbacks/         `should_stop` for Lightning and Transformers
    command.py         `imfas advise` and `imfas watch`; `messages.py` formats their errors

`advise` loads on first use, so that a training process can import `should_stop` without pandas or torch.
"""

from typing import TYPE_CHECKING

import lazy_loader

from imfas_core.files import STUDY_DIRECTORY

if TYPE_CHECKING:
    from imfas_core.own_curves.advice import advise
else:
    __getattr__, _, _ = lazy_loader.attach(__name__, submod_attrs={"advice": ["advise"]})

__all__ = ["EXAMPLE", "advise"]

EXAMPLE = STUDY_DIRECTORY / "params" / "example"
