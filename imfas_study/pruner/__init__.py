"""Notebook 11: imfas.Pruner against the pruners of Optuna, on recorded searches."""
