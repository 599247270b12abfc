"""Forecasters: rankers that return a joint distribution of the final results of a search."""
