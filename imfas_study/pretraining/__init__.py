"""Generates searches, and trains imfas_zero on them. `make pretrain` runs this package."""
