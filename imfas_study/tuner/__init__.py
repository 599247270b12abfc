"""Notebook 12: whole hyperparameter searches, by imfas and by other tuners."""
