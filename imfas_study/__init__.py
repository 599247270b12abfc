"""What only the notebooks need: their numbers and figures, the runner, and pretraining."""
