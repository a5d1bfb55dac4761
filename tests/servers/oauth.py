"""A stand-in for an OAuth token endpoint, with the client credentials grant."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

CLIENT, SECRET, SCOPE = "lake", "client-secret", "kafka"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        account = base64.b64encode(f"{CLIENT}:{SECRET}".encode()).decode()
        known = self.headers["Authorization"] == f"Basic {account}"
        known &= form == {"grant_type": ["client_credentials"], "scope": [SCOPE]}
        parts = {"alg": "none"}, {"sub": CLIENT, "exp": int(time.time()) + 600}
        token = b".".join(base64.urlsafe_b64encode(json.dumps(each).encode()) for each in parts)
        granted = {"access_token": token.decode().replace("=", "") + ".signed"}
        body = json.dumps(granted if known else {"error": "invalid_client"}).encode()
        self.send_response(200 if known else 401)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def token_endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/token"
        finally:
            server.shutdown()
