"""Failed downloads, through the real libraries, from a Hub on loopback."""

import errno
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants, hf_api

from grpo.runtime.hub import why_failed

CAUSES = {"network": "no network", "gated": "is gated", "name": "name is wrong", "disk": "disk is full"}
COMMIT, FILES = "0" * 40, ("README.md", "train.jsonl")


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        code = {"gated": "GatedRepo", "name": "RepoNotFound"}.get(self.server.fault)
        body = b"{}"
        if "/api/" in self.path and "/tree/" in self.path:
            body = json.dumps([{"type": "file", "path": p, "size": 2, "oid": "a"} for p in FILES]).encode()
        elif "/api/" in self.path:
            body = b'{"id": "some/thing", "sha": "%s"}' % COMMIT.encode()
        self.send_response(401 if code else 200)
        headers = {"X-Error-Code": code} if code else {"X-Repo-Commit": COMMIT, "ETag": '"a"'}
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture(params=CAUSES)
def fault(request, monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub, socket.socket() as deaf:
        hub.fault = request.param
        deaf.bind(("127.0.0.1", 0))  # It does not listen, so a connection is refused.
        url = f"http://127.0.0.1:{(deaf if hub.fault == 'network' else hub.socket).getsockname()[1]}"
        # HF_ENDPOINT is read on import.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(hf_api.api, "endpoint", url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)
        if hub.fault == "disk":
            monkeypatch.setattr("huggingface_hub.file_download.http_get", full_disk)
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield hub.fault
        hub.shutdown()


@pytest.mark.parametrize(
    "flags",
    [
        "--reward format --model some/thing",
        "--reward format --data medqa",
        "--reward format --data some/thing",
        "--reward fairness --data bbq --max-new-tokens 48",
        "--reward functional --judge local:some/thing",
    ],
)
def test_a_failed_download_names_its_cause_and_no_other(command, tiny, fault, flags):
    error = command(f"train.py --debug --model {tiny()} --max-new-tokens 8 {flags}", fails=True)

    assert [cause for cause, words in CAUSES.items() if words in error] == [fault]


def test_a_full_disk_elsewhere_is_no_failed_download():
    with pytest.raises(OSError, match="space") as caught:
        full_disk()

    assert why_failed(caught.value) == ""
