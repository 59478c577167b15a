import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def serve(monkeypatch):
    """Starts a server whose `answer(request, body)` gives a status, headers and chunks; gives its spec and requests."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("ART_OD_TOKEN", raising=False)
    servers = []

    def start(answer):
        seen = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.arrived = time.monotonic()
                seen.append(self)
                status, headers, chunks = answer(self, self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                for chunk in chunks:
                    self.wfile.write(chunk)

            def log_message(self, *_):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.handle_error = lambda *_: None  # The client hangs up on purpose.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"endpoint:http://127.0.0.1:{server.server_port}/detect", seen

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
