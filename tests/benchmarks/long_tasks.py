"""Measures long sessions from outside, with a scripted model: python -m tests.benchmarks.long_tasks [PART…]"""

import hashlib
import itertools
import json
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from enki_tui.agent.sessions import Sessions
from enki_tui.core.entries import Reply, Text, ToolCall, ToolResult, TurnEnd, UserMessage
from tests.support.desk import Desk
from tests.support.server import Say, Server, call

WINDOW = 16_000
RULE = "Never touch the billing database."
RUNS = 7
_rng = random.Random(0)
WORDS = ["".join(_rng.choices("etaoinshrdlucmfwyp", k=_rng.randint(2, 9))) for _ in range(30_000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


class CountingServer(Server):
    """Keeps figures in place of requests, of which there are gigabytes."""

    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.sent = self.uncached = self.breaks = self.summaries = self.without_rule = self.overflows = 0
        self.times, self.last = [], None

    def answer(self, request):
        self.times.append(time.perf_counter())
        self.sent += request.tokens
        if self.window and request.tokens > self.window:
            self.overflows += 1
            return self.overflow(request)
        if b'"tools":' not in request.raw[:200]:
            self.summaries, self.uncached = self.summaries + 1, self.uncached + request.tokens
            return Say(prose(1_500))
        extends = self.last and request.raw.startswith(self.last.raw[:-2])
        self.breaks += bool(self.last) and not extends
        self.uncached += request.tokens - (self.last.tokens if extends else 0)
        self.without_rule += RULE.encode() not in request.raw
        self.last = request
        reply = next(self._replies)
        return Say(reply) if isinstance(reply, str) else reply


def prose(size):
    words = _rng.choices(WORDS, cum_weights=ZIPF, k=size // 5)
    return "\n".join(" ".join(words[at : at + 12]) for at in range(0, len(words), 12))[:size]


def secret(number):
    return hashlib.sha256(str(number).encode()).hexdigest()[:12]


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def headless(desk, *arguments):
    """The events of one turn."""
    process = desk.start("-c", *arguments, "--max-steps", "0", "--output-format", "stream-json")
    events = [json.loads(line) for line in process.communicate()[0].splitlines()]
    assert events[-1]["ok"], events[-1]
    return events


def recalled(desk, queries):
    desk.server.script(*(call("recall", query=query) for query in queries))
    return [event for event in headless(desk, "go", "--continue") if event["type"] == "tool_result"]


def stored_session(desk, steps, result_bytes):
    session = Sessions(desk.config.parent / "sessions", desk.project).new()
    for number in range(steps):
        if number % 50 == 0:
            session.append(UserMessage(prose(100)))
        session.append(Reply((Text(prose(80)), ToolCall(f"c{number}", "read_file", '{"path": "a"}')), "test/m"))
        fact = f"ticket-{number:05} code {secret(number)} 数据库{chr(0x4E00 + number % 9_000)}"
        session.append(ToolResult(f"c{number}", "read_file", f"{prose(result_bytes)}\n{fact}"))
        if number % 50 == 49:
            session.append(TurnEnd("done"))
    session.recover()
    session.close()
    return session


def time_to_prompt(desk, flags):
    started = time.perf_counter()
    terminal = desk.open(*flags)
    seconds = time.perf_counter() - started
    terminal.press("C-d")
    terminal.wait_for("[exit 0]")
    return seconds


def facts(desk):
    """A task of a hundred windows, with one fact in each step."""
    server, steps = desk.server, 100 * WINDOW * 4 // 3_000
    for number in range(steps):
        desk.write(f"{number}.txt", f"{prose(1_480)}\nticket-{number:05} code {secret(number)}\n{prose(1_480)}")
    for name, window in (("never compacting", 10**8), ("compacting", WINDOW)):
        desk.configure(model={"context_window": window})
        server.window = window
        server.reset()
        server.script(*(Say(prose(100), [("read_file", {"path": f"{n}.txt"})]) for n in range(steps)))
        headless(desk, f"Read every note. {RULE}")
        yield f"{name}: tokens sent (of them not cacheable)", f"{server.sent:,} ({server.uncached:,})"
    yield "steps, summaries", f"{steps:,}, {server.summaries}"
    yield "prefix breaks", server.breaks
    yield "requests without the user's rule", server.without_rule
    for note in desk.project.iterdir():
        note.unlink()
    results = recalled(desk, (f"ticket-{number:05}" for number in range(steps)))
    yield "facts recalled", f"{sum(secret(n) in result['text'] for n, result in enumerate(results)):,} of {steps:,}"
    yield "overflow errors", server.overflows


def flat(desk):
    """Start-up and steps in an empty session, and in a compacted one of 10,000 messages."""
    desk.configure(model={"context_window": 128_000})
    for number in range(100):
        desk.write(f"{number}.txt", f"line {number}")
    session = stored_session(desk, 5_000, 1_000)
    headless(desk, "go", "--resume", session.id)
    compacted = session.path.read_bytes()
    for name, flags in (("empty", ()), ("10,000 messages", ("--resume", session.id))):
        starts, steps = [], []
        for _ in range(RUNS):
            session.path.write_bytes(compacted)
            desk.server.reset()
            desk.server.script(*(call("read_file", path=f"{number}.txt") for number in range(100)))
            started = time.perf_counter()
            desk.run("-c", "go", *flags)
            starts.append(desk.server.times[0] - started)
            steps.append(statistics.median(b - a for a, b in itertools.pairwise(desk.server.times)))
        session.path.write_bytes(compacted)
        opening = min(time_to_prompt(desk, flags) for _ in range(3))
        figures = f"{min(starts) * 1000:.0f} ms, {min(steps) * 1000:.2f} ms, {opening * 1000:.0f} ms"
        yield f"{name}: first request, a step, the app with its session", figures


def search(desk):
    """recall in a session of 100 MB."""
    session = stored_session(desk, 10_000, 10_000)
    desk.command("/compact")
    yield "log", f"{session.path.stat().st_size / 1e6:.0f} MB"
    yield "first query, with no index at all", f"{recalled(desk, ['x'])[0]['seconds']:.1f} s"
    yield "index", f"{sum(p.stat().st_size for p in desk.config.parent.glob('sessions/index*')) / 1e6:.0f} MB"
    kinds = {
        "an identifier": [f"ticket-{n * 1_111:05}" for n in range(RUNS)],
        "a hash": [secret(n * 1_111) for n in range(RUNS)],
        "two Chinese characters": [f"库{chr(0x4E00 + n * 1_111)}" for n in range(RUNS)],
        "three middling words": [" ".join(WORDS[n * 100 + 200 : n * 100 + 203]) for n in range(RUNS)],
        "one of the commonest words": WORDS[:RUNS],
        "no match (reads every passage)": [f"zz{n}qq" for n in range(RUNS)],
    }
    for kind, queries in kinds.items():
        yield kind, f"{statistics.median(result['seconds'] for result in recalled(desk, queries)) * 1000:.0f} ms"


def run_parts(parts, names):
    for part in parts:
        if names and part.__name__ not in names:
            continue
        print(f"{part.__name__}: {part.__doc__}")
        with tempfile.TemporaryDirectory() as folder:
            desk = Desk(Path(folder).resolve(), CountingServer())
            for name in [name for name in os.environ if name.startswith("XDG_") or name.endswith("_API_KEY")]:
                del os.environ[name]
            os.environ["HOME"] = str(desk.home)
            os.chdir(desk.project)
            try:
                for measure, figure in part(desk):
                    print(f"  {measure:<68}{figure}", flush=True)
            finally:
                desk.clear_away()
                desk.server.stop()


if __name__ == "__main__":
    run_parts((facts, flat, search), sys.argv[1:])
