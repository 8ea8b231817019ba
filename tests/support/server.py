"""A real HTTP server that judges by a plain rule, and fails as it is told to."""

import json
import random
import re
import threading
from collections import Counter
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


def silence(seconds=0):
    """No reply: the server hangs up, after a while."""
    return None, {}, seconds


def failure(status, code=None, headers=None, message="It went wrong."):
    return status, headers or {}, {"error": {"code": code, "message": message}}


def honest(material):
    """An answer meets an item if it contains the item's text."""
    return {
        label: {number: item.lower() in answer.lower() for number, item in material["items"].items()}
        for label, answer in material["answers"].items()
    }


def composed(request):
    """The text for a chat that asks for no verdicts: some of its words, as a rubric if it asks for one."""
    chat = " ".join(message["content"] for message in request.body["messages"])
    words = random.Random(chat).choices(re.findall(r"\w{4,}", chat) or ["nothing"], k=40)
    if "Points:" in chat:
        return "\n".join(f"Points: {points}, Item: {words[points]}" for points in (4, 3, 2, 1))
    return " ".join(words)


def flaky(seed=0, share=0.3):
    """A script that fails this share of calls, in every way that leaves a judge usable.

    Of the other gradings it dresses up half, with right verdicts. The trial call is spared. Whether a
    call fails depends on its text and on how often that was sent, not on the order of the threads.
    """
    sent = Counter()

    def script(request):
        chat = json.dumps(request.body["messages"])
        if request.trial:
            return None
        sent[chat] += 1
        chance = random.Random(f"{seed} {sent[chat]} {chat}")
        faults, disguises = _FAULTS, [None]
        if request.material:
            wrong, dressed = _misreplies(honest(request.material))
            faults, disguises = faults | wrong, [*map(reply, dressed), *[None] * len(dressed)]
        if chance.random() >= share:
            return chance.choice(disguises)
        request.fault = chance.choice(list(faults))
        return faults[request.fault]

    return script


_FAULTS = {
    "500": failure(500),
    "503": failure(503),
    "408": failure(408),
    "429": failure(429, headers={"retry-after-ms": 5}),
    "hang-up": silence(),
    "silence": silence(0.3),
    "html": (200, {}, b"<html>"),
    "empty": reply(None),
    "filter": failure(400, "content_filter"),
    "filtered reply": reply(None, "content_filter"),
    "cut off": reply("", "length"),
}


def _misreplies(right):
    """Replies that hold no usable verdicts, by name; and replies that hold the right ones, oddly."""

    def each(change):
        return json.dumps({label: change(row) for label, row in right.items()})

    good, draft = json.dumps(right), each(lambda row: {n: not met for n, met in row.items()})
    wrong = {
        "prose": "They all look fine.",
        "conflict": f"{draft} or rather {good}",
        "only a draft": f"<think>{draft}",
        "null": each(lambda row: row | {"1": None}),
        "list": f"[{draft}]",
        "item missing": each(lambda row: dict(list(row.items())[1:])),
        "item added": each(lambda row: row | {"0": True}),
        "id repeated": good.replace('{"1": ', '{"1": true, "1": '),
    }
    dressed = [
        f"```json\n{good}\n```\nThat is my verdict.",
        f"<think>{draft}</think>{good}",
        each(lambda row: {n: str(met).lower() for n, met in row.items()}),
        each(lambda row: dict(reversed(row.items()))),
    ]
    return {name: reply(text) for name, text in wrong.items()}, dressed


class JudgeServer(ThreadingHTTPServer):
    request_queue_size = 512
    key = "sk-secret-0123456789"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        """Each has path, headers, body, material (None unless it is a grading), trial and fault."""
        self.write, self.model = composed, None
        """The text for a chat that is no grading; the model to reply as, if not the one asked for."""
        self.prefixes = set()
        self.script = lambda request: None
        """Given a request, a scripted response; or None for honest verdicts."""
        self.barrier = None
        """If set, no reply goes out until so many requests are in flight."""
        self.delay, self.busy, self.most_busy, self.lock = 0, 0, 0, threading.Lock()

    def first(self, *responses):
        """Give these responses, and then be honest."""
        waiting = list(responses)
        self.script = lambda request: waiting.pop(0) if waiting else None

    def answer(self, request):
        """The honest reply. A token is 4 characters, and prefixes are cached as OpenAI does it."""
        text = json.dumps(honest(request.material)) if request.material else self.write(request)
        status, headers, payload = reply(text)
        chat = "".join(message["content"] for message in request.body["messages"])
        request.prefixes = {hash(chat[: 4 * size]): size for size in range(1024, len(chat) // 4, 128)}
        cached = max((size for key, size in request.prefixes.items() if key in self.prefixes), default=0)
        request.usage = {"prompt_tokens": len(chat) // 4 + 1, "completion_tokens": len(text) // 4 + 1}
        request.usage["prompt_tokens_details"] = {"cached_tokens": cached}
        return (
            status,
            headers,
            payload | {"usage": request.usage, "model": self.model or request.body["model"]},
        )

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
        content = body["messages"][-1]["content"]
        material = json.loads(content) if content.startswith('{"question": ') else None
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body, material=material)
        request.trial = bool(material) and material["question"] == "What colour is snow?"
        request.fault, request.prefixes = None, {}
        with server.lock:
            server.requests.append(request)
            status, headers, payload = server.script(request) or server.answer(request)
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        if server.barrier:
            server.barrier.wait()
        threading.Event().wait(server.delay if status else payload)
        with server.lock:
            server.busy -= 1
            server.prefixes.update(request.prefixes)
        if not status:
            return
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
