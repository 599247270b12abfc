"""Fast and reproducible use of small networks, without changing the caller's torch settings."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch

from imfas_core.utils.curves import Array

MMAP_THRESHOLD_BYTES = 32_000_000  # just below the most to which glibc raises it, 32 MiB


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Run torch on one thread, with denormal floats flushed to zero, and then restore both settings.

    One thread gives the same sums on any number of cores. Denormal floats would slow down the LSTM.
    """
    _raise_mmap_threshold()
    for dtype in (np.float32, np.float64):
        np.finfo(dtype)  # NumPy caches this, and warns if it is first computed while denormals are flushed
    thread_count = torch.get_num_threads()
    was_flushing = sys.float_info.min / 2 == 0  # a mode of this thread's CPU state, with no getter
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
        torch.set_num_threads(thread_count)


@cache
def _raise_mmap_threshold() -> None:
    """Keep glibc from unmapping the memory of each training step, which causes page faults in the next.

    Freeing a large block raises its threshold to that size: see M_MMAP_THRESHOLD in mallopt(3).
    """
    np.empty(MMAP_THRESHOLD_BYTES, np.uint8)


def build_seeded[Network: torch.nn.Module](seed: int, build: Callable[[], Network]) -> Network:
    """Return `build()` with its weights initialized from `seed`. The global random state is unchanged."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return build()


def to_tensor(array: Array) -> torch.Tensor:
    """Return a float32 copy of `array`."""
    return torch.tensor(array, dtype=torch.float32)


def get_weights(network: torch.nn.Module) -> dict[str, Array]:
    """Return NumPy views of the network's state, by name. They reflect any further training."""
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()}


def load_weights[Network: torch.nn.Module](network: Network, weights: dict[str, Array]) -> Network:
    """Copy the entries of `weights` that `network` has into it, and return it."""
    network.load_state_dict({name: to_tensor(weights[name]) for name in network.state_dict()})
    return network
