"""Chromium and a private JupyterLab on loopback, for the browser tests and the explorer's benchmarks."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
JUPYTERLAB_FLAGS = [
    "--no-browser",
    "--allow-root",
    "--ip=127.0.0.1",
    "--port=0",
    "--LabApp.extension_manager=readonly",
    "--LabApp.expose_app_in_browser=True",
    "--ServerApp.jpserver_extensions=jupyter_lsp=False",
]
JUPYTERLAB_CONFIG_FILES = {
    "labconfig/page_config.json": {"buildCheck": False},
    "lab/user-settings/@jupyterlab/apputils-extension/notification.jupyterlab-settings": {
        "fetchNews": "false",
        "checkForUpdates": False,
    },
}
JUPYTER_DIRECTORY_VARIABLES = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
TIMEOUT_SECONDS = 120
IS_KERNEL_IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
RUN_ALL_CELLS = "jupyterapp.commands.execute('notebook:run-all-cells').then(() => {})"


def find_chromium():
    """Return the path of the browser that IMFAS_BROWSER names, or else of one on PATH, or None."""
    requested_name = os.environ.get("IMFAS_BROWSER")
    names = [requested_name] if requested_name else ["chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None)


def wait_for_startup(process, is_ready, name):
    """Poll `is_ready()`. Raise RuntimeError if `process` exits first, or after TIMEOUT_SECONDS."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not is_ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{name} did not start (exit code {process.returncode}).")
        time.sleep(0.1)


@contextmanager
def chromium():
    """Yield a Playwright browser."""
    from playwright.sync_api import sync_playwright

    executable_path = find_chromium()
    if not executable_path:
        raise SystemExit("No Chromium found. Put it on PATH, or name it in IMFAS_BROWSER.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path, args=CHROMIUM_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def new_page(browser, allowed_prefix, height=800, **options):
    """Return a page 1280 px wide that loads only URLs which start with `allowed_prefix`.

    `page.problems` collects uncaught errors, dialogs and blocked requests.
    """
    page = browser.new_page(viewport={"width": 1280, "height": height}, **options)
    page.problems = []

    def abort_request(route):
        page.problems.append(route.request.url)
        route.abort()

    def close_dialog(dialog):
        if dialog.type == "beforeunload":
            dialog.accept()
        else:
            page.problems.append(dialog.message)
            dialog.dismiss()

    page.route(lambda url: not url.startswith(allowed_prefix), abort_request)
    page.on("pageerror", lambda error: page.problems.append(str(error)))
    page.on("dialog", close_dialog)
    return page


def open_file(browser, path, **options):
    """Return an offline page that shows the file at `path`."""
    url = Path(path).resolve().as_uri()
    page = new_page(browser, url, offline=True, **options)
    page.goto(url)
    return page


@contextmanager
def jupyterlab(root_directory, options=(), **variables):
    """Serve `root_directory` with none of the user's settings, and yield the URL and the token.

    `options` are further command-line flags, and `variables` are further environment variables.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        config_directory = Path(temporary_directory)
        for relative_path, values in JUPYTERLAB_CONFIG_FILES.items():
            path = config_directory / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(values))
        token = secrets.token_hex()
        environment = os.environ | dict.fromkeys(JUPYTER_DIRECTORY_VARIABLES, temporary_directory)
        environment |= {"JUPYTER_PREFER_ENV_PATH": "1", "JUPYTER_TOKEN": token} | variables
        flags = [*JUPYTERLAB_FLAGS, f"--ServerApp.root_dir={root_directory}", *options]
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", "--log-level=ERROR", *flags], env=environment
        )
        try:
            # Once it listens, the server writes its URL to a JSON file, and then this page.
            wait_for_startup(server, lambda: any(config_directory.glob("jpserver-*-open.html")), "JupyterLab")
            yield json.loads(next(config_directory.glob("jpserver-*.json")).read_text())["url"], token
        finally:
            server.terminate()
            server.wait()


def run_notebook(browser, server, notebook_path, **options):
    """Open a notebook on the `server` from `jupyterlab`, run all its cells, and return the page."""
    url, token = server
    page = new_page(browser, url, **options)
    page.set_default_timeout(1000 * TIMEOUT_SECONDS)
    workspace = Path(notebook_path).stem  # A shared workspace would restore other pages' notebooks.
    page.goto(f"{url}lab/workspaces/{workspace}/tree/{notebook_path}?token={token}")
    page.wait_for_function(f"() => {IS_KERNEL_IDLE}")
    page.evaluate(RUN_ALL_CELLS)
    if page.locator(".jp-OutputArea .ansi-red-fg").count():
        raise RuntimeError(f"{notebook_path} failed:\n{page.locator('.jp-OutputArea').all_inner_texts()}")
    return page
