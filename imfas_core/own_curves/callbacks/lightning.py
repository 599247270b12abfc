"""The stop callback for `lightning.pytorch.Trainer`."""

from lightning.pytorch import Callback

from imfas_core.own_curves.callbacks.lightning_hooks import StopHooks


class StopCallback(StopHooks, Callback):
    """Ends the training when `imfas watch` has decided to stop it. `StopHooks` describes the arguments."""
