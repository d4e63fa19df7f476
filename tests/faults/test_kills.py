"""SIGKILL at a random moment of a working session, again and again, each time followed by a resume."""

import contextlib
import itertools
import json
import random
import time

import pytest

from tests.support.server import Say
from tests.support.sizes import small_and_full

KILLS_A_SESSION = 25


def work(rng, numbers):
    number = next(numbers)
    calls = [
        ("run_command", {"command": f"echo {number} >> ran"}),
        ("write_file", {"path": f"{number % 5}.txt", "content": f"{number} 中文\n" * rng.choice([1, 300])}),
        ("read_file", {"path": f"{rng.randrange(5)}.txt"}),
        ("run_command", {"command": f"seq {number} 9000"}),
        ("plan", {"steps": [f"step {number}"]}),
    ]
    return Say(f"Step {number}", rng.sample(calls, rng.choice([0, 1, 1, 2, 2, 3, 3, 3])))


def whole_lines(text):
    for line in text.split(b"\n" if isinstance(text, bytes) else "\n"):
        with contextlib.suppress(ValueError):
            yield json.loads(line)


def killed_run(desk, rng, prompt):
    """The entries that it reported as recorded."""
    process = desk.start("-c", prompt, "--continue", "--no-sandbox", "--output-format", "stream-json")
    # Counting events spreads the kills over the work on a machine of any speed. With none, it falls in the start.
    events = rng.choice([0, rng.randrange(1, 8), *(rng.randrange(8, 90) for _ in range(6))])
    output = "".join(itertools.islice(process.stdout, events))
    time.sleep(rng.uniform(0, 0.02 if events else 0.7))  # The moment of the kill is what varies.
    process.kill()
    with process:
        printed, errors = list(whole_lines(output + process.stdout.read())), process.stderr.read()
    assert "Traceback" not in errors and not any(event.get("error") for event in printed), errors
    return [event for event in printed if "parent" in event]


@pytest.mark.needs("git")
@small_and_full("kills", 3, 200)
def test_no_recorded_entry_is_lost_and_no_call_runs_twice(desk, server, kills):
    rng, model_rng, numbers = random.Random(kills), random.Random(0), itertools.count()
    desk.configure(model={"context_window": 16_000})  # Small enough for kills to meet spills and compactions.
    ran = desk.write("ran", "")
    for first in range(0, kills, KILLS_A_SESSION):
        older = desk.logs
        desk.turn("begun")
        (log,) = {*desk.logs} - {*older}
        server.always(lambda request: work(model_rng, numbers))
        for kill in range(first, min(first + KILLS_A_SESSION, kills)):
            before = log.read_bytes()
            reported = killed_run(desk, rng, f"task {kill}")
            after = log.read_bytes()
            stored = {entry.get("id"): entry for entry in whole_lines(after)}
            assert after.startswith(before), kill
            assert all(
                stored[entry["id"]].items() >= entry.items() or entry["type"] == "history" for entry in reported
            ), kill
        assert desk.go_on("the end").stop == "done"

        _, *entries = whole_lines(log.read_bytes())
        assert [entry["id"] for entry in entries] == list(range(1, len(entries) + 1))
        calls = [part["id"] for entry in entries for part in entry.get("parts", ()) if part["type"] == "call"]
        assert calls == [entry["call_id"] for entry in entries if entry["type"] == "tool_result"]
        assert all(log.with_suffix(".blobs").joinpath(entry["blob"]).exists() for entry in entries if "blob" in entry)
        assert "the end" in desk.run("--export", log.stem).stdout
    assert len(desk.run("--list-sessions", "the end").stdout.splitlines()) == len(desk.logs)
    recorded, done = "".join(log.read_text(errors="replace") for log in desk.logs), ran.read_text().split()
    assert len(done) == len({*done}) and all(f"echo {number} >> ran" in recorded for number in done)
    assert not [warning for warning in desk.warnings if "heckpoint" in warning]
