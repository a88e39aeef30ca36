"""Chromium, driven over the pipes of its DevTools protocol."""

import base64
import json
import os
import select
import subprocess
from contextlib import contextmanager
from itertools import count

_FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update "
    "disable-sync disable-dev-shm-usage remote-debugging-pipe"
)
_KEY_CODES = {"Tab": 9, "Enter": 13, "ArrowRight": 39}
_SECONDS_TO_ANSWER = 120


class Browser:
    def __init__(self, process):
        self._process, self._numbers, self._unread, self._session = process, count(1), b"", {}
        self._events = []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = {"sessionId": self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]}
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")
        # Requests are still listed, but none can leave.
        self.call("Network.setBlockedURLs", urls=["http://*", "https://*"])

    def call(self, method, **params):
        number = next(self._numbers)
        self._process.stdin.write(
            json.dumps({"id": number, "method": method, "params": params} | self._session).encode()
        )
        self._process.stdin.write(b"\0")
        while (message := self._receive()).get("id") != number:
            pass
        assert "error" not in message, message
        return message["result"]

    def open(self, page, width=1100, media="screen"):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", media=media)
        self._events.clear()
        self.call("Page.navigate", url=page.as_uri())
        while not self._seen("Page.loadEventFired"):
            self._receive()

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def press(self, key):
        text = {"text": "\r"} if key == "Enter" else {}
        for kind, more in (("keyDown", text), ("keyUp", {})):
            self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=_KEY_CODES[key], **more)

    def pdf(self, inches):
        self.call("Emulation.setEmulatedMedia", media="")
        return base64.b64decode(self.call("Page.printToPDF", paperWidth=inches[0], paperHeight=inches[1])["data"])

    @property
    def requests(self):
        urls = [each["request"]["url"] for each in self._seen("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]

    @property
    def complaints(self):
        self.value("new Promise(requestAnimationFrame)")
        return self._seen("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")

    def _seen(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _SECONDS_TO_ANSWER)[0], "chromium does not answer"
            chunk = self._process.stdout.read(1 << 20)
            assert chunk, "chromium has ended"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        self._events.append(json.loads(text))
        return self._events[-1]


@contextmanager
def running(chromium, profile):
    flags = [f"--{flag}" for flag in _FLAGS.split()] + ["--no-sandbox"] * (os.geteuid() == 0)
    # Chromium takes the protocol on descriptors 3 and 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", chromium, *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*command, f"--user-data-dir={profile}"], **pipes) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()
