"""joint_gaussian: one Gaussian over the curves of all candidates, estimated from a history that has run them.

Modules:
    prior.py       the history's curves of the candidates, without gaps
    covariance.py  the shrinkage estimate of the covariance
    posterior.py   the distribution of the final results, given the scores so far
    forecaster.py  `JointGaussian`, the `Forecaster`

docs/racing.md has the formulas.
"""
