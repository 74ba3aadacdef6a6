"""A package index on loopback, with what centres put in front of theirs: TLS, a password, a redirect or a proxy."""

import base64
import hashlib
import http.server
import json
import ssl
import threading
from contextlib import contextmanager
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name
from support import run

JSON = "application/vnd.pypi.simple.v1+json"


class Index:
    """Serves the files below `folder`. The page of PROJECT under /A/B/ lists those below folder/A/B."""

    def __init__(self, folder):
        self.folder = folder
        self.has_json_pages = False
        self.password = None
        # A leading part of the path, such as a token, without which nothing is served.
        self.token = ""
        self.yanked = set()
        self.false_hashes = set()
        self.requests = []
        self.url = ""

    def answer(self, path, headers):
        """Return the status, the headers and the body."""
        self.requests.append(path)
        if path.startswith("/moved/"):
            return 301, {"Location": path.removeprefix("/moved")}, b""
        if self.password and headers["Authorization"] != f"Basic {base64.b64encode(self.password.encode()).decode()}":
            return 401, {"WWW-Authenticate": "Basic"}, b""
        if not path.startswith(f"{self.token}/"):
            return 403, {}, b""
        target = self.folder / unquote(path.removeprefix(self.token)).strip("/")
        if target.is_file():
            return (
                200,
                {"Content-Type": "application/octet-stream", "Cache-Control": "max-age=999"},
                target.read_bytes(),
            )
        found = [each for each in sorted(target.parent.rglob("*-*")) if self._get_project(each) == target.name]
        if not found:
            return 404, {}, b""
        files = [self._describe(each) for each in found]
        if self.has_json_pages:
            page = {"meta": {"api-version": "1.0"}, "name": target.name, "files": files}
            return 200, {"Content-Type": JSON}, json.dumps(page).encode()
        links = []
        for file in files:
            yanked = ' data-yanked=""' if file["yanked"] else ""
            links.append(f'<a href="{file["url"]}#sha256={file["hashes"]["sha256"]}"{yanked}>{file["filename"]}</a>')
        return 200, {"Content-Type": "text/html"}, f"<!DOCTYPE html>{''.join(links)}".encode()

    def _get_project(self, path):
        return canonicalize_name(path.name.partition("-")[0])

    def _describe(self, path):
        content = b"other bytes" if path.name in self.false_hashes else path.read_bytes()
        return {
            "filename": path.name,
            "url": f"{self.token}/{quote(str(path.relative_to(self.folder)))}",
            "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
            "yanked": path.name in self.yanked,
        }


def make_certificate(folder):
    """Make a self-signed certificate for 127.0.0.1, in one file with its key."""
    options = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-subj", "/CN=lab", "-days", "2"]
    path = folder / "lab.pem"
    run("openssl", "req", "-x509", *options, "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", path, "-out", path)
    return path


@contextmanager
def serve(index, certificate=None):
    """Serve an index on a free port. It also acts as the proxy for any host, so that a name need not resolve."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = index.answer(urlsplit(self.path).path, self.headers)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(body))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        index.url = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield index
        finally:
            server.shutdown()
