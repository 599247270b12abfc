"""One interface to a tab of Chromium or Firefox, so that a test runs in both.

Firefox is driven over WebDriver BiDi on loopback, because Playwright's protocol needs a patched build.
"""

import json
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

from tests.support.browser import TIMEOUT_SECONDS, new_page, wait_for_startup

WEBDRIVER_KEYS = {
    "End": "\ue010",
    "Home": "\ue011",
    "ArrowLeft": "\ue012",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}
FIREFOX_PREFERENCES = {
    "network.dns.forceResolve": "127.0.0.1",  # for every host name
    "network.trr.mode": 5,  # no DNS over HTTPS
    "focusmanager.testmode": True,  # JupyterLab needs focus events, which a headless window lacks
}
WAIT_TIMEOUT_MS = 1000 * TIMEOUT_SECONDS


def find_firefox():
    return shutil.which("firefox-esr") or shutil.which("firefox")


class Tab(ABC):
    """A browser tab. `problems` collects its uncaught errors."""

    problems: list[str]

    @abstractmethod
    def open(self, url): ...

    @abstractmethod
    def evaluate(self, expression):
        """Return the JSON value of a JavaScript expression. A promise is awaited."""

    @abstractmethod
    def press(self, *keys): ...

    @abstractmethod
    def click(self, x, y): ...

    @abstractmethod
    def set_viewport(self, width, height): ...

    def wait_until(self, condition):
        """Wait until the JavaScript expression `condition` is truthy."""
        is_met = self.evaluate(
            f"""(async () => {{
              const deadline = Date.now() + {WAIT_TIMEOUT_MS};
              while (!({condition}) && Date.now() < deadline) {{
                await new Promise(done => setTimeout(done, 200));
              }}
              return Boolean({condition});
            }})()"""
        )
        assert is_met, f"Timeout while waiting for {condition}. Errors: {self.problems}"

    def wait_for_paint(self):
        self.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


class ChromiumTab(Tab):
    def __init__(self, browser):
        self.page = new_page(browser, ("file:", "http://127.0.0.1:"))
        self.problems = self.page.problems

    def open(self, url):
        self.page.goto(url, timeout=WAIT_TIMEOUT_MS)

    def evaluate(self, expression):
        return json.loads(self.page.evaluate(f"() => {_to_json_promise(expression)}"))

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def click(self, x, y):
        self.page.mouse.click(x, y)

    def set_viewport(self, width, height):
        self.page.set_viewport_size({"width": width, "height": height})


class FirefoxTab(Tab):
    def __init__(self, connection):
        self.problems = []
        self._connection = connection
        self._message_ids = count()
        self._send("session.new", capabilities={"alwaysMatch": {"unhandledPromptBehavior": "accept"}})
        self._send("session.subscribe", events=["log.entryAdded"])
        # In the first tab the address bar keeps the focus, so pages would get no focus events.
        self._context = self._send("browsingContext.create", type="tab")["context"]

    def open(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, expression):
        target = {"context": self._context}
        reply = self._send(
            "script.evaluate", expression=_to_json_promise(expression), target=target, awaitPromise=True
        )
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return json.loads(reply["result"]["value"])

    def press(self, *keys):
        actions = [
            {"type": event, "value": WEBDRIVER_KEYS[key]} for key in keys for event in ("keyDown", "keyUp")
        ]
        self._send_input("key", actions)

    def click(self, x, y):
        actions = [{"type": "pointerMove", "x": round(x), "y": round(y)}]
        actions += [{"type": event, "button": 0} for event in ("pointerDown", "pointerUp")]
        self._send_input("pointer", actions)

    def set_viewport(self, width, height):
        self._send(
            "browsingContext.setViewport", context=self._context, viewport={"width": width, "height": height}
        )

    def _send_input(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self._send("input.performActions", context=self._context, actions=[source])

    def _send(self, method, **params):
        self._connection.send(json.dumps({"id": next(self._message_ids), "method": method, "params": params}))
        while (reply := json.loads(self._connection.recv()))["type"] == "event":
            if reply["params"]["type"] == "javascript":
                self.problems.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]


def _to_json_promise(expression):
    return f"Promise.resolve({expression}).then(value => JSON.stringify(value ?? null))"


@contextmanager
def open_firefox_tab():
    """Start a headless Firefox with an empty profile, and yield its tab."""
    from websocket import create_connection

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile_directory:
        lines = [
            f'user_pref("{name}", {json.dumps(value)});\n' for name, value in FIREFOX_PREFERENCES.items()
        ]
        Path(profile_directory, "user.js").write_text("".join(lines))
        flags = ["--headless", "--no-remote", "--profile", profile_directory, "--remote-debugging-port", "0"]
        process = subprocess.Popen(
            [find_firefox(), *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            server_file = Path(profile_directory, "WebDriverBiDiServer.json")
            wait_for_startup(process, lambda: server_file.exists() and server_file.stat().st_size, "Firefox")
            url = "ws://{ws_host}:{ws_port}/session".format(**json.loads(server_file.read_text()))
            with closing(
                create_connection(url, timeout=2 * TIMEOUT_SECONDS, suppress_origin=True)
            ) as connection:
                yield FirefoxTab(connection)
        finally:
            process.terminate()
            process.wait()
