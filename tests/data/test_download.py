import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from nirvana.cases import download
from nirvana_core.errors import MissingData

CONTENT = b"range,move\n1.5,left\n" * 100
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404 if self.path == "/gone" else 200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write({"/cut": CONTENT[:100], "/altered": CONTENT.upper()}.get(self.path, CONTENT))


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_a_file_arrives_in_a_new_folder(server, tmp_path):
    path = tmp_path / "new" / "robot" / "table.csv"
    assert download(f"{server}/table", SHA256, path) == path
    assert path.read_bytes() == CONTENT


def test_a_file_that_is_there_is_left_as_it_is(server, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("mine")
    assert download(f"{server}/table", SHA256, path).read_text() == "mine"


@pytest.mark.parametrize(("name", "reason"), [("gone", "Could not"), ("cut", "Could not"), ("altered", "checksum")])
def test_a_failed_download_leaves_nothing_and_says_what_to_do(server, tmp_path, name, reason):
    with pytest.raises(MissingData, match=reason) as caught:
        download(f"{server}/{name}", SHA256, tmp_path / "table.csv")
    assert f"{server}/{name}" in str(caught.value)
    assert f"by hand and save it as {tmp_path / 'table.csv'}" in str(caught.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("listening", [False, True])
def test_a_refusing_or_silent_server_is_given_up_on(tmp_path, monkeypatch, listening):
    monkeypatch.setattr("nirvana.cases.PATIENCE", 0.2)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        with pytest.raises(MissingData, match="by hand"):
            download(f"http://127.0.0.1:{port.getsockname()[1]}/table", SHA256, tmp_path / "table.csv")
