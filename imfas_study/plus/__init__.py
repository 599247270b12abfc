"""Notebook 7: the evaluation of imfas_plus, with its ablations, robustness and calibration."""
