"""Jupyter kernels of the current interpreter, regardless of the kernels that the user has installed."""

import json
import os
import subprocess
import sys
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Any

import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner
from jupyter_core.utils import run_sync
from nbclient.exceptions import DeadKernelError

PID_PREFIX = b"kernel "


def _build_environment() -> dict[str, str]:
    # The arrays are small, so a second notebook uses a core better than a second thread does.
    return {"OMP_NUM_THREADS": "1"} | dict(os.environ)


class ForkedProcess:
    """A kernel's process, with the subset of `Popen` that Jupyter uses. Its exit status is unknown."""

    stdin = stdout = stderr = None

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.process = psutil.Process(pid)

    def poll(self) -> int | None:
        """Return None while the process runs, and 0 afterwards."""
        return None if self.process.is_running() else 0

    wait = poll  # Jupyter waits only for a process that has exited

    def send_signal(self, signal_number: int) -> None:
        """Send a signal, unless the process has exited."""
        with suppress(psutil.NoSuchProcess):
            self.process.send_signal(signal_number)


class ForkServer:
    """The client of a `fork_server.py` process, whose kernels start with the slow libraries imported."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.process: subprocess.Popen[Any] = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("fork_server.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_build_environment(),
            start_new_session=True,
            bufsize=0,
        )

    def spawn_kernel(self, arguments: list[str]) -> ForkedProcess:
        """Fork a kernel with these command-line arguments, or raise DeadKernelError."""
        assert self.process.stdin and self.process.stdout
        with self.lock, suppress(BrokenPipeError, psutil.NoSuchProcess):
            self.process.stdin.write(json.dumps(arguments).encode() + b"\n")
            for line in self.process.stdout:
                if line.startswith(PID_PREFIX):  # an import may have printed other lines
                    return ForkedProcess(int(line.removeprefix(PID_PREFIX)))
        raise DeadKernelError


@contextmanager
def start_fork_server(is_enabled: bool) -> Generator[ForkServer | None]:
    """Yield a fork server, or None if it is disabled or the system is not Linux.

    On macOS, forking is unsafe after the numerical libraries have loaded.
    """
    if not is_enabled or sys.platform != "linux":
        yield None
        return
    server = ForkServer()
    with server.process:
        try:
            yield server
        finally:
            server.process.kill()


class ForkingProvisioner(LocalProvisioner):
    """Starts a `KernelManager`'s kernel through its fork server."""

    async def launch_kernel(self, cmd: list[str], **_: Any) -> Any:
        """Fork a kernel with the arguments of `cmd`, and return its connection information."""
        kernel_arguments = cmd[cmd.index("-f") :]
        process = self.parent.fork_server.spawn_kernel(kernel_arguments)  # type: ignore[union-attr]
        self.process = process
        self.pid = self.pgid = process.pid
        return self.connection_info


class KernelManager(AsyncKernelManager):
    """Manages one kernel, which comes from `fork_server` if that is not None."""

    def __init__(self, fork_server: ForkServer | None) -> None:
        super().__init__(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        self.fork_server = fork_server
        self.clients: list[Any] = []
        if fork_server:
            self.provisioner = ForkingProvisioner(kernel_spec=self.kernel_spec, parent=self)

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        """Start the kernel. Its stdout and stderr are discarded, because the notebook records both."""
        await super().start_kernel(
            **options, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=_build_environment()
        )

    def client(self, **options: Any) -> Any:
        """Return a new client, whose channels `close` stops."""
        self.clients.append(super().client(**options))
        return self.clients[-1]

    def kill_kernel(self) -> None:
        """Kill the kernel. Any thread may call this."""
        if self.provisioner and self.has_kernel:
            run_sync(self.provisioner.kill)()

    def close(self) -> None:
        """Shut down the kernel, and stop the channels of its clients."""
        if self.has_kernel:
            run_sync(self.shutdown_kernel)()
        for client in self.clients:
            client.stop_channels()
