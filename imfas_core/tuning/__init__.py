"""Spending a budget on one new dataset: the race, and the pruner."""
