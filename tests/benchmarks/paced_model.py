"""The tests' scripted model, with the times of its requests, and able to stream at a set pace."""

import json
import time

from tests.support import server as scripted
from tests.support.protocols import responses_events

CHUNK_CHARACTERS, CHUNKS_A_SECOND = 16, 250


class _Handler(scripted._Handler):
    def do_POST(self):
        arrived = time.monotonic()
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        request = scripted.Received(raw, {}, self.path, 0)
        is_step = self.server.is_step(request)
        reply = self.server.next_reply(request) if is_step else self.server.reply_beside_the_steps(request)
        events = self._events(request.protocol, reply, len(self.server.steps), self.server.tokens_of(request))
        frames = [f"data: {json.dumps(event)}\n\n".encode() for event in events]
        frames += [b"data: [DONE]\n\n"] * (request.protocol == "completions")
        time.sleep(self.server.thinks_seconds)
        self._send(scripted.Raw(b""), promised_extra=sum(map(len, frames)))
        began, is_paced = time.monotonic(), self.server.is_paced and len(reply.text) > 1_000
        for place, frame in enumerate(frames if is_paced else [b"".join(frames)]):
            if (early := began + place / CHUNKS_A_SECOND - time.monotonic()) > 0:
                time.sleep(early)
            answered = time.monotonic()
            self.wfile.write(frame)
        if is_step:
            self.server.times.append((arrived, answered))

    def _events(self, protocol, reply, number, tokens):
        pieces = [reply.text[at : at + CHUNK_CHARACTERS] for at in range(0, len(reply.text), CHUNK_CHARACTERS)]
        if protocol == "completions":
            calls = scripted.chat_chunks(scripted.Say(calls=reply.calls), number)
            usage = {
                "choices": [],
                "usage": {"prompt_tokens": tokens, "completion_tokens": 50, "total_tokens": tokens + 50},
            }
            ending = (scripted.delta("tool_calls" if reply.calls else "stop"), usage)
            return [*(scripted.delta(content=piece) for piece in pieces), *map(_typed, calls), *ending]
        events = []
        counts = {"input_tokens": tokens, "total_tokens": tokens + 50}
        for event in responses_events(reply, number):
            if event["type"] == "response.output_text.delta":
                events, pieces = events + [event | {"delta": piece} for piece in pieces], []
                continue
            if event.get("item", {}).get("type") == "message":
                content = event["item"]["content"] * event["type"].endswith(".done")
                event["item"] |= {"role": "assistant", "phase": "final_answer", "content": content}
            if "usage" in event.get("response", {}):
                event["response"] |= {"id": f"r{number}", "usage": event["response"]["usage"] | counts}
            events.append(event)
        return events


def _typed(chunk):
    for call in chunk["choices"][0]["delta"]["tool_calls"]:
        call["type"] = "function"
    return chunk


class PacedModel(scripted.Server):
    thinks_seconds = 0
    is_paced = True

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _Handler

    def script(self, *replies):
        super().script(*replies)
        self.steps, self.times = [], []  # For each step, when it arrived and when it was answered.

    def is_step(self, request):
        return b'"tools":' in request.raw and "task title" not in json.dumps(request.messages[-1])  # Codex's has tools.

    def reply_beside_the_steps(self, request):
        return scripted.Say("A title")

    def tokens_of(self, request):
        return 1_000

    def next_reply(self, request):
        self.steps.append(request)
        return scripted.Say(reply) if isinstance(reply := next(self._replies), str) else reply
