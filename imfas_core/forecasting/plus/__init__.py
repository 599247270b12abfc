"""imfas_plus: the forecast of imfas_zero, corrected by what past datasets show.

Modules, in the order in which data flows:
    outliers.py              limits the influence of exploded scores
    imputation.py            fills the missing scores of the history
    curve_features.py        each run's rank and trend among the runs of its dataset
    kernel_regression.py     estimates final ranks from similar past datasets
    portfolio.py             caches that regression, and shards a long history
    blend_inputs.py          the estimates for one search, before they are weighted
    replay.py                past datasets cut back to an earlier stage, as training data
    trees.py                 a forest that predicts the residual
    blend.py                 weights the estimates
    blend_training.py        fits the forest and those weights on the replays
    interval_calibration.py  shifts and scales the intervals of final scores
    repeats.py               recognizes runs that the history holds, finished
    ranker.py                `ImfasPlus`
"""
