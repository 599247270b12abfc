"""Fixtures that keep the benchmark sources away from every real host."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from imfas_core.sources import catalog

POLL_SECONDS = 0.005


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.split("?")[0]
        self.server.requested_paths.append(path)
        response = self.server.responses.get(path, (404, b"not found"))
        status, body = response if isinstance(response, tuple) else (200, response)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if self.server.truncates_body else body)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """A mock of the download hosts. Set `responses[path]` to bytes, or to (status, bytes)."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.responses = {}
        server.requested_paths = []
        server.truncates_body = False
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(catalog, "YAHPO_URL", server.url)
        monkeypatch.setattr(catalog, "FIGSHARE_URL", server.url)
        threading.Thread(target=server.serve_forever, args=(POLL_SECONDS,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def unreachable_url():
    """The URL of a port that this process has bound and does not listen on."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.fixture
def data_directory(require_data, tmp_path, monkeypatch):
    """An empty IMFAS_DATA. `require_data` is set up first, so that it still uses the real one."""
    monkeypatch.setenv("IMFAS_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
