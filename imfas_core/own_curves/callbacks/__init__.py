"""Callbacks that end a training when `imfas watch` has decided to stop it.

Each module has a `StopCallback` for the trainer of its name, and imports only that package: `lightning`,
`pytorch_lightning` and `transformers`. `lightning_hooks.py` has what the first two share.
"""
