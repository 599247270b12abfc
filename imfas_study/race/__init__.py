"""Notebook 8: the race against its baselines, replayed on known curves and live."""
