"""A real HTTP server that judges by a plain rule, and fails as it is told to."""

import json
import random
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

USAGE = {"prompt_tokens": 100, "completion_tokens": 7}


def reply(content, finish="stop", **message):
    """A scripted 200."""
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": content, **message},
    }
    return 200, {}, {"choices": [choice], "usage": dict(USAGE)}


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


class RateLimit:
    """A script that enforces tokens a minute as OpenAI does: a call takes its input and its reply's limit.

    A `minute` lasts so many seconds, and the bucket holds the share `burst` of one.
    """

    def __init__(self, server, limit, minute=60.0, burst=1.0, headers=True):
        self.server, self.limit, self.rate, self.headers = server, limit, limit / minute, headers
        self.size = self.level = limit * burst
        self.at, self.taken, self.refused = time.monotonic(), 0, 0

    def __call__(self, request):
        now, need = time.monotonic(), len(request.chat) // 4 + request.body["max_completion_tokens"]
        self.level, self.at = min(self.size, self.level + (now - self.at) * self.rate), now
        if need > self.level:
            self.refused += 1
            wait = {"retry-after-ms": round(1000 * (need - self.level) / self.rate)}
            status, headers, payload = failure(429, "rate_limit_exceeded", wait, "Rate limit reached")
        else:
            self.level, self.taken = self.level - need, self.taken + need
            status, headers, payload = self.server.answer(request)
        told = {"x-ratelimit-limit-tokens": self.limit, "x-ratelimit-remaining-tokens": int(self.level)}
        return status, headers | (told if self.headers else {}), payload


class JudgeServer(ThreadingHTTPServer):
    request_queue_size = 512
    key = "sk-secret-0123456789"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.probes, self.down = [], None
        """Calls that ask whether it is up, which no script sees; and the response in an outage."""
        self.requests = []
        """Each has path, headers, body, material (None unless it is a grading), trial and fault."""
        self.write, self.model = composed, None
        """The text for a chat that is no grading; the model to reply as, or else gpt-5.2 or the gpt named."""
        self.prefixes = set()
        self.script = lambda request: None
        """Given a request, a scripted response; or None for honest verdicts."""
        self.trickle = 0
        """Seconds between the bytes of a reply."""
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
        chat = request.chat
        request.prefixes = {hash(chat[: 4 * size]): size for size in range(1024, len(chat) // 4, 128)}
        cached = max((size for key, size in request.prefixes.items() if key in self.prefixes), default=0)
        request.usage = {"prompt_tokens": len(chat) // 4 + 1, "completion_tokens": len(text) // 4 + 1}
        request.usage["prompt_tokens_details"] = {"cached_tokens": cached}
        return status, headers, payload | {"usage": request.usage}

    def respond(self, request):
        """What a reply leaves out is filled in: the model, and the tokens of a long chat."""
        scripted = self.down or (reply("OK") if request.probe else self.script(request))
        status, headers, payload = scripted or self.answer(request)
        if status == 200 and isinstance(payload, dict) and "choices" in payload:
            asked = request.body["model"]
            payload = {"model": self.model or (asked if asked.startswith("gpt-") else "gpt-5.2")} | payload
            if payload.get("usage") == USAGE and len(request.chat) > 1500:
                payload["usage"] = USAGE | {"prompt_tokens": len(request.chat) // 4}
        return status, headers, payload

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
        texts = [message["content"] for message in body["messages"]]
        texts = [text if isinstance(text, str) else "".join(part["text"] for part in text) for text in texts]
        content = texts[-1]
        material = json.loads(content) if content.startswith('{"question": ') else None
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body, material=material)
        request.trial = bool(material) and material["question"] == "What colour is snow?"
        request.chat, request.probe = "".join(texts), content == "Reply with OK."
        request.fault, request.prefixes = None, {}
        with server.lock:
            (server.probes if request.probe else server.requests).append(request)
            status, headers, payload = server.respond(request)
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        if server.barrier:
            server.barrier.wait()
        threading.Event().wait(server.delay * (not request.probe and status != 429) if status else payload)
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
        if server.trickle and not request.probe:
            for index in range(len(content)):
                self.wfile.write(content[index : index + 1])
                threading.Event().wait(server.trickle)
        else:
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass
