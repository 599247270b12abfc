"""A script that imports the slow libraries once, and then forks a kernel for each line on stdin.

A line holds the kernel's arguments as JSON, and the reply is "kernel <pid>". Kernels exit with this process.
"""

import gc
import json
import os
import signal
import sys
from importlib import import_module

# Four seconds of imports. Creating the first optimizer imports torch._dynamo.
PRELOADED_MODULES = (
    "ipykernel.kernelapp",
    "matplotlib.figure",
    "pandas.io.formats.style",
    "scipy.stats",
    "sklearn.linear_model",
    "torch._dynamo",
)
KERNEL_MAX_COLUMNS = 20  # pandas' default where it is imported in a kernel


def serve_fork_requests() -> None:
    """Fork a kernel for each line on stdin, until stdin is closed."""
    if not sys.flags.safe_path:
        del sys.path[0]  # this script's directory
    os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")  # as a kernel does
    gc.disable()
    for name in PRELOADED_MODULES:
        import_module(name)
    gc.freeze()  # otherwise each kernel's collector would touch, and so copy, all inherited memory
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # kernels that exit leave no zombies
    server_pid = os.getpid()
    for line in sys.stdin:
        kernel_pid = os.fork()
        if kernel_pid == 0:
            run_kernel([*json.loads(line), f"--IPKernelApp.parent_handle={server_pid}"])
            return
        print(f"kernel {kernel_pid}", flush=True)
    os._exit(0)  # there is nothing to save, and unloading torch takes a second


def run_kernel(arguments: list[str]) -> None:
    """Detach a forked process from the server, and run a kernel in it with these command-line arguments."""
    import numpy as np
    import pandas as pd
    import torch
    from ipykernel.kernelapp import launch_new_instance

    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for stream in (sys.stdin, sys.stdout):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream.fileno())
    # The state that these imports would have had in a new kernel.
    np.random.seed()
    torch.seed()
    pd.set_option("display.max_columns", KERNEL_MAX_COLUMNS)
    launch_new_instance(arguments)


if __name__ == "__main__":
    serve_fork_requests()
