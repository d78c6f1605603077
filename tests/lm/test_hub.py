"""A backbone's name on the hub, against a hub of our own on the loopback address."""

import hashlib
import json
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from focusjax import InputError
from focusjax.models.lm import files
from tests.lm.test_backbones import model_of

COMMIT = "ab" * 20


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.state, self.path.partition("?")[0]
        hub.requests.append(path)
        name, status, headers = path.rpartition("/")[2], 200, {"X-Repo-Commit": COMMIT}
        if "/revision/" in path:
            listed = [{"rfilename": name} for name in hub.files]
            body = json.dumps({"id": "some/model", "sha": COMMIT, "siblings": listed}).encode()
        elif "/tree/" in path:
            entry = {"type": "file", "oid": COMMIT}
            listed = [entry | {"path": name, "size": len(hub.files[name])} for name in hub.files]
            body = json.dumps(listed).encode()
        elif hub.error:
            status, body, headers = 401, b"", {"X-Error-Code": hub.error}
        else:
            body = hub.files.get(name, b"{}")
        self.send_response(status)
        headers |= {"ETag": hashlib.sha256(body).hexdigest(), "Content-Length": len(body)}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(b"" if name == hub.dropped else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(backbone, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    contents = {path.name: path.read_bytes() for path in backbone.iterdir()}
    server.state = SimpleNamespace(files=contents, requests=[], error=None, dropped=None)
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address, resolve = f"http://127.0.0.1:{server.server_port}", socket.getaddrinfo

    def resolve_only_ours(host, port, *more, **options):
        assert (host, port) == server.server_address
        return resolve(host, port, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_only_ours)
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # The client waits between its tries.
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server.state
    files._snapshot.cache_clear()
    server.shutdown()
    server.server_close()


def test_a_commit_is_fetched_once_and_then_needs_no_request(hub, backbone):
    first = model_of("some/model").load_backbone(False)
    assert first.revision == f"some/model@{COMMIT}"
    assert first.checksum == model_of(backbone).load_backbone(False).checksum
    assert sum("main" in path for path in hub.requests) == 1
    files._snapshot.cache_clear()
    hub.requests.clear()
    assert model_of(first.revision).load_backbone(False).checksum == first.checksum
    assert not hub.requests


def test_a_dropped_download_is_explained_and_can_be_taken_up_again(hub):
    hub.dropped, model = "model.safetensors", model_of(f"some/model@{COMMIT}")
    with pytest.raises(InputError, match=r"could not be downloaded: .* try again"):
        model.load_backbone(False)
    hub.dropped = None
    assert model.load_backbone(False).revision == f"some/model@{COMMIT}"


@pytest.mark.parametrize(
    ("error", "cause"), [("GatedRepo", "is gated"), ("RepoNotFound", "private")]
)
def test_a_closed_model_says_how_to_log_in(hub, error, cause):
    hub.error = error
    with pytest.raises(InputError, match=f"{cause}.* log in by setting HF_TOKEN"):
        model_of("some/model")


@pytest.mark.parametrize("name", ["moved-away", "./moved-away", "/moved/away"])
def test_a_missing_folder_is_not_looked_for_on_the_hub(hub, name):
    with pytest.raises(InputError, match="is no folder, nor an OWNER/NAME"):
        model_of(name)
    assert not hub.requests
