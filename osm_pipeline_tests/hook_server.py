"""A webhook on loopback that keeps what is posted to it."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.is_awake.wait()
        status = self.server.answers.pop(0) if self.server.answers else self.server.status
        self.server.count += 1
        if status == 200:
            self.server.posts.append(body)
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "600")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def webhook():
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.posts, server.status = [], 200
        server.answers, server.count = [], 0  # The answers come first, and then the status.
        server.is_awake = threading.Event()  # Clear it, and the server hangs.
        server.is_awake.set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.setting = f'alerts.webhook = "{server.url}/secret"\n'
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.is_awake.set()
            server.shutdown()
