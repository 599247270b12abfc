"""Notebook 5: the paper's printed results, its protocol run here, and the comparison of the two."""
