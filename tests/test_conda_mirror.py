"""The first micromamba comes from the mirror in the user's .condarc. The mirror here is an empty stand-in."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import write

from hpctorch.envs import conda
from hpctorch.errors import BuildError


@pytest.mark.parametrize("condarc", ["channel_alias: {}/", "custom_channels: {{conda-forge: '{}'}}"])
def test_the_mirror_is_asked(tmp_path, condarc):
    asked = []

    class Mirror(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        write(tmp_path / ".condarc", condarc.format(f"http://127.0.0.1:{server.server_port}/mirror"))
        with pytest.raises(BuildError, match="could not be installed"):
            conda.install_micromamba(tmp_path / "own", ["conda-forge"], tmp_path / "cache", {"HOME": str(tmp_path)})
        server.shutdown()
    assert any(path.startswith("/mirror/conda-forge/") for path in asked)
