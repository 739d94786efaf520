"""Stock Firefox behind the few methods of Playwright's page that the main tests use.

Playwright needs its own build of Firefox, so this speaks Marionette, the protocol that geckodriver does.
"""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import quote

import pytest

FIREFOX = next(filter(None, map(shutil.which, ("firefox-esr", "firefox"))), None)
in_both_browsers = pytest.mark.parametrize("page", ["chromium_page", "firefox"], indirect=True)
_KEYS = {"Enter": "\ue007", "Escape": "\ue00c", "ArrowDown": "\ue015"}
_RUN_AS_MODULE = """const [url, done] = arguments;
    document.addEventListener("evaluated", (event) => done(event.detail), { once: true });
    document.head.append(Object.assign(document.createElement("script"), { type: "module", src: url }));"""


class Page:
    def __init__(self, stream):
        self._stream = stream
        self.keyboard = self.mouse = self
        self._receive()  # the greeting
        self.call("NewSession")

    def _receive(self):
        length = b""
        while (digit := self._stream.read(1)) not in (b":", b""):
            length += digit
        return json.loads(self._stream.read(int(length)))

    def call(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result.get("value") if isinstance(result, dict) else result

    def goto(self, url):
        self.call("Navigate", url=url)

    def reload(self):
        self.call("Refresh")

    def evaluate(self, source):
        """In a module of the page's own, since only that sees its import map. A function is called."""
        module = f"""// {time.monotonic()}
            const send = (result) => document.dispatchEvent(new CustomEvent("evaluated", {{ detail: JSON.stringify(result) }}));
            Promise.resolve().then(() => ({source})).then((found) => (typeof found === "function" ? found() : found))
                .then((value) => send({{ value }}), (error) => send({{ error: String(error) }}));"""
        url = f"data:text/javascript,{quote(module)}"
        result = json.loads(self.call("ExecuteAsyncScript", script=_RUN_AS_MODULE, args=[url]))
        assert "error" not in result, result
        return result.get("value")

    def wait_for_selector(self, selector, state="attached", timeout=30_000):
        self.call("SetTimeouts", implicit=timeout)
        return next(iter(self.call("FindElement", using="css selector", value=selector).values()))

    def wait_for_timeout(self, milliseconds):
        time.sleep(milliseconds / 1000)

    def inner_text(self, selector):
        return self.call("GetElementText", id=self.wait_for_selector(selector))

    def click(self, x, y=None, click_count=1):
        """A selector's element, or a point."""
        if y is None:
            self.call("ElementClick", id=self.wait_for_selector(x))
            return
        steps = [{"type": "pointerMove", "x": round(x), "y": round(y)}]
        steps += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")] * click_count
        self.call("PerformActions", actions=[{"type": "pointer", "id": "mouse", "actions": steps}])
        self.call("ReleaseActions")  # or the next click would count on

    def press(self, key):
        self.type(_KEYS.get(key, key))

    def type(self, text):
        steps = [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")]
        self.call("PerformActions", actions=[{"type": "key", "id": "keyboard", "actions": steps}])


@contextmanager
def firefox_page(folder, width, height):
    """Under Marionette, Firefox turns its updates and its telemetry off by itself."""
    (folder / "user.js").write_text('user_pref("marionette.port", 0);\n')
    command = [FIREFOX, "--headless", "--marionette", "--no-remote", "--profile", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port_file, deadline = folder / "MarionetteActivePort", time.monotonic() + 90
            while not (port_file.exists() and port_file.read_text()):
                assert time.monotonic() < deadline and process.poll() is None, "Firefox has not started"
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port_file.read_text()))) as connection:
                page = Page(connection.makefile("rwb"))
                frame = page.call(
                    "ExecuteScript", script="return [outerWidth - innerWidth, outerHeight - innerHeight]"
                )
                page.call("SetWindowRect", width=width + frame[0], height=height + frame[1])
                yield page
        finally:
            process.kill()
