"""A loopback server for a host: it serves a folder, and keeps the check-ins that it is sent."""

import contextlib
import functools
import ssl
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from livesmith_contracts.hosts import HostReport

TOKEN = "the-hosts-token"


class _Handler(SimpleHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        known = self.path == "/v1/hosts/check-in" and self.headers["Authorization"] == (
            f"Bearer {TOKEN}"
        )
        if known:
            self.server.reports.append(HostReport.model_validate_json(body))
        self.send_response(204 if known else 401)
        self.end_headers()

    def do_GET(self):
        del self.headers["If-Modified-Since"]  # a test may change a file twice in a second
        super().do_GET()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def host_server(folder, key_and_certificate=None):
    handler = functools.partial(_Handler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.reports = []
        server.url = f"http{'s' if key_and_certificate else ''}://127.0.0.1:{server.server_port}"
        if key_and_certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*reversed(key_and_certificate))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
