import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from hpctorch.system import downloads


def test_a_login_in_a_url_goes_to_that_server(tmp_path):
    class Echo(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.headers["Authorization"].encode())

    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        downloads.download(f"http://me:p%40ss@127.0.0.1:{server.server_port}/file", tmp_path / "file", {})
    assert (tmp_path / "file").read_text() == "Basic bWU6cEBzcw=="  # me:p@ss
