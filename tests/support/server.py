"""A model server on loopback that answers from a script and checks what it is sent."""

import itertools
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.protocols import FAULTS, anthropic_events, as_text, responses_events

_SIDE_PROMPTS = (b"handover notes", b"a title of", b"only a JSON list")


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)  # Of (name, arguments); arguments that are a string go out as they are.
    thinking: str = ""
    finish: str | None = None
    then: str = "end"  # Or "hang" or "drop", both before the closing chunk.


@dataclass
class Raw:
    body: str | bytes
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict = field(default_factory=dict)


def call(name, /, **arguments):
    return Say(calls=[(name, arguments)])


def stream_of(*events, done=True):
    return Raw("".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n" * done)


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def error(status, message, **headers):
    return Raw(json.dumps({"error": {"message": message}}), status, "application/json", headers)


@dataclass
class Received:
    raw: bytes
    headers: dict
    path: str
    port: int

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def protocol(self):
        return self.path.partition("?")[0].rpartition("/")[2]

    @property
    def messages(self):
        return self.body["input" if self.protocol == "responses" else "messages"]

    @property
    def text(self):
        return "\n".join(str(message["content"] or "") for message in self.messages)

    @property
    def results(self):
        """The results of the latest step."""
        latest = itertools.takewhile(lambda message: message["role"] != "assistant", reversed(self.messages))
        return [message["content"] for message in latest if message["role"] == "tool"][::-1]

    @property
    def tokens(self):
        return len(self.raw) // 4

    @property
    def is_step(self):
        return b'"tools":' in self.raw or not any(mark in self.raw for mark in _SIDE_PROMPTS)

    def extends(self, earlier):
        ours, theirs = (r.raw.replace(b',"cache_control":{"type":"ephemeral"}', b"") for r in (self, earlier))
        return ours.startswith(theirs.removesuffix(b"]}"))


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.side_requests = []  # For summaries and titles.
        self.side_reply = lambda request: "A short summary"
        self.window = None  # With one, a request's tokens are counted, and one that has too many is refused.
        self.overflows = 0
        self.faults = []
        self.pages = {"/v1/models": {"data": [{"id": "m"}]}}
        self.fetched = []
        self.services = {}  # By path, what answers a POST that is no chat.
        self.hanging = threading.Event()
        self.stopped = threading.Event()
        self.script()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, *replies):
        """Each is a Say, a Raw, a string, or a function of the request that returns one. After them comes "ok"."""
        self._replies = itertools.chain(replies, itertools.repeat("ok"))

    def always(self, reply):
        self._replies = itertools.repeat(reply)

    def answer(self, request):
        try:
            self.faults += FAULTS[request.protocol](request.body)
        except ValueError as fault:
            self.faults.append(repr(fault))
        if self.window and request.tokens > self.window:
            self.overflows += 1
            return self.overflow(request)
        (self.requests if request.is_step else self.side_requests).append(request)
        reply = next(self._replies) if request.is_step else self.side_reply
        reply = reply(request) if callable(reply) else reply
        return Say(reply) if isinstance(reply, str) else reply

    def overflow(self, request):
        return error(400, f"This model's maximum context length is {self.window} tokens. You sent {request.tokens}.")

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def stop(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        """Keep the test output clean."""

    def do_GET(self):
        if not self.path.startswith(("/v1/", "/api/", "/props")):  # Those ask for the model's window.
            self.server.fetched.append((self.headers["Host"], self.path))
        self._send_page(self.server.pages.get(self.path.partition("?")[0], error(404, "Not Found")))

    def _send_page(self, page):
        self._send(page if isinstance(page, Raw) else Raw(json.dumps(page), content_type="application/json"))

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        if len(raw) < int(self.headers["Content-Length"]):  # Cancelled while it was being sent.
            return None
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(raw, headers, self.path, self.client_address[1])
        if service := self.server.services.get(self.path):
            return self._send_page(service(request))
        reply = self.server.answer(request)
        if isinstance(reply, Raw):
            return self._send(reply)
        if request.protocol != "completions":
            build = responses_events if request.protocol == "responses" else anthropic_events
            return self._send(stream_of(*build(reply, len(self.server.requests)), done=False))
        events = list(chat_chunks(reply, len(self.server.requests)))
        if reply.then == "end":
            sent = request.tokens if self.server.window else 1000
            usage = {"prompt_tokens": sent, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 400}}
            finish = delta(reply.finish or ("tool_calls" if reply.calls else "stop"))
            return self._send(stream_of(*events, finish, {"choices": [], "usage": usage}))
        self._send(stream_of(*events, done=False), promised_extra=1)
        self.close_connection = True
        if reply.then == "hang":
            self.server.hanging.set()
            self.server.stopped.wait(60)
        return None

    def _send(self, reply, promised_extra=0):
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        self.send_response(reply.status)
        sizes = {"Content-Type": reply.content_type, "Content-Length": str(len(body) + promised_extra)}
        for name, value in (sizes | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def chat_chunks(reply, number):
    def sliced(text):
        size = max(7, len(text) // 200)
        return (text[start : start + size] for start in range(0, len(text), size))

    yield from (delta(reasoning_content=piece) for piece in sliced(reply.thinking))
    yield from (delta(content=piece) for piece in sliced(reply.text))
    for index, (name, arguments) in enumerate(reply.calls):
        yield delta(tool_calls=[{"index": index, "id": f"c{number}-{index}", "function": {"name": name}}])
        for piece in sliced(as_text(arguments)):
            yield delta(tool_calls=[{"index": index, "function": {"arguments": piece}}])
