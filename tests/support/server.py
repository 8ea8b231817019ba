"""A real HTTP server that judges by a plain rule, and fails as it is told to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def reply(content, finish="stop", **message):
    """A scripted 200."""
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": content, **message},
    }
    return 200, {}, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 7}}


def failure(status, code=None, headers=None, message="It went wrong."):
    return status, headers or {}, {"error": {"code": code, "message": message}}


def honest(material):
    """An answer meets an item if it contains the item's text."""
    return {
        label: {number: item.lower() in answer.lower() for number, item in material["items"].items()}
        for label, answer in material["answers"].items()
    }


class JudgeServer(ThreadingHTTPServer):
    key = "sk-secret-0123456789"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.script = lambda request: None
        """Given a request, a scripted response; or None for honest verdicts."""
        self.delay, self.busy, self.most_busy, self.lock = 0, 0, 0, threading.Lock()

    def first(self, *responses):
        """Give these responses, and then be honest."""
        waiting = list(responses)
        self.script = lambda request: waiting.pop(0) if waiting else None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client that timed out has hung up, as it should."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        material = json.loads(body["messages"][-1]["content"])
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body, material=material)
        with server.lock:
            server.requests.append(request)
            status, headers, payload = server.script(request) or reply(json.dumps(honest(material)))
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        threading.Event().wait(server.delay)
        with server.lock:
            server.busy -= 1
        content = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(content),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
