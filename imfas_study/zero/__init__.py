"""Notebook 10: imfas_zero on single searches, with no history."""
