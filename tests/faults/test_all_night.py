"""One goal of thousands of steps, through outages, lost terminals, compactions and a kill."""

import json
import os
import random
import signal

import pytest

from enki_tui.sessions.running import sessions_in
from tests.support.processes import processes_of
from tests.support.server import Say, call, error
from tests.support.sizes import small_and_full
from tests.support.terminal import eventually

SEED = int(os.environ.get("SEED", "1"))
FAILURES = (
    error(529, "Overloaded"),
    error(429, "Try again in 0.2s."),
    error(502, "Bad gateway"),
    Say("ha", then="drop"),
)


class Worker:
    """The model. Each command writes a number of its own, so one that ran twice shows."""

    def __init__(self, steps):
        self.step = 0
        self.allowed = 0
        self._steps = steps
        self._random = random.Random(SEED)
        self._failures_to_come = 0
        self._long_outage_at = steps // 3

    def __call__(self, request):
        if not request.body.get("tools"):
            return "A summary of the work so far."
        eventually(lambda: self.step < self.allowed, 120)
        if self._failures_to_come:
            self._failures_to_come -= 1
            return FAILURES[1] if self._failures_to_come > 2 else self._random.choice(FAILURES)
        self.step += 1
        if self.step == self._long_outage_at:
            self._failures_to_come = 12  # More than the usual retries.
        elif self._random.random() < 0.01:
            self._failures_to_come = self._random.randint(1, 2)
        if self.step > self._steps or self.step % 50 == 0:
            return "All done!"
        if self.step == self._steps - 1:
            return call("write_file", path="finished", content="yes")
        prose = f"Step {self.step} is next. " * 12
        return Say(
            prose,
            calls=[("run_command", {"command": f"echo {self.step} >> ran.txt; seq {self.step} {self.step + 400}"})],
        )


@pytest.mark.needs("tmux", "bwrap", "git")
@small_and_full("size", (100, 3), (2_000, 20))
def test_a_goal_is_met_whatever_happens_on_the_way(desk, server, size):
    def live():
        return [each for each in sessions_in(desk.config.parent / "running") if each.is_live]

    steps, losses = size
    chance = random.Random(SEED)
    models = {"m": {"context_window": 16_000}}
    desk.config.write_text(json.dumps({"providers": {"test": {"base_url": server.url, "models": models}}}))
    server.always(worker := Worker(steps))
    terminal = desk.open("--until", "test -e finished", "work")
    killed_at = chance.randrange(losses)
    for loss in range(losses):
        worker.allowed = (loss + 1) * steps // (losses + 1)
        mark = worker.allowed - chance.randint(3, 15)
        assert eventually(lambda: worker.step >= mark, 300), terminal.screen  # noqa: B023
        terminal.close()
        if loss == killed_at:
            os.kill(live()[0].pid, signal.SIGKILL)
            assert eventually(lambda: not live())
        size = {"width": chance.randint(90, 160), "height": chance.randint(20, 50)}
        terminal = desk.open("--attach", *["go on"] * (loss == killed_at), showing="· until test", **size)
    terminal.close()
    worker.allowed = 2 * steps
    assert eventually(lambda: not live(), 300)

    entries = [json.loads(line) for line in desk.logs[0].read_text().splitlines()]
    assert len(desk.logs) == 1 and [e["stop"] for e in entries if e["type"] == "turn_end"] == ["interrupted", "done"]
    assert {"hide", "summary"} <= {e["reason"] for e in entries if e["type"] == "history"}
    summary = next(e["data"] for e in reversed(entries) if e.get("owner") == "goal_summary")
    assert (summary["met"], summary["check"], summary["files"]) == (True, "exit code 0", ["finished", "ran.txt"])
    ran = (desk.project / "ran.txt").read_text().split()
    assert len(ran) == len(set(ran)) >= steps - steps // 50 - 3  # The kill may cost one, and a reply that nobody read.
    assert eventually(lambda: not processes_of(desk)), processes_of(desk)
    assert not [path for path in desk.home.rglob("*") if path.is_socket()]
