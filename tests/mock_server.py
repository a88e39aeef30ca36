"""An OpenAI-compatible server on loopback, whose replies the test decides."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def chat(text, finish_reason="stop"):
    return {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}]}


class SkippingClock:
    """Stands in for the client's clock. Sleeping moves it on at once, and threads that sleep together overlap."""

    def __init__(self):
        self.time = 0.0

    def now(self):
        return self.time

    def sleep(self, seconds, unless):
        until = self.time + seconds
        unless.wait(0.001)
        self.time = max(self.time, until)


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    @property
    def host(self):
        return f"127.0.0.1:{self.server_port}"

    @property
    def address(self):
        return f"http://{self.host}/v1#model"


@contextmanager
def serving(respond, completions=None):
    """`respond` maps a request's body to JSON, to (status, headers, bytes), or to None for hanging up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, dict(self.headers), body))
            handle = respond if self.path.partition("?")[0] == "/v1/chat/completions" else completions
            reply = (404, {}, b"") if handle is None else handle(body)
            if reply is None:
                return
            status, headers, content = reply if isinstance(reply, tuple) else (200, {}, json.dumps(reply).encode())
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in {"Content-Length": len(content), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    server = Server(("127.0.0.1", 0), Handler)
    server.requests = []
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
