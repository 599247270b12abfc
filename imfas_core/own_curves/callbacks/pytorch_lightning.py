"""The stop callback for `pytorch_lightning.Trainer`."""

from pytorch_lightning import Callback

from imfas_core.own_curves.callbacks.lightning_hooks import StopHooks


class StopCallback(StopHooks, Callback):
    """Ends the training when `imfas watch` has decided to stop it. `StopHooks` describes the arguments."""
