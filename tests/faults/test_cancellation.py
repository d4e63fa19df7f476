"""An interrupt at every await of a turn: it is run again and again, and cancelled at another step each time."""

import asyncio
import os
import random
import signal

import pytest

from enki_tui.core.entries import History, Reply, ToolResult, TurnEnd, UserMessage
from enki_tui.core.events import Retrying
from enki_tui.sandbox.process import run_process
from enki_tui.sessions.record import Record
from tests.support.processes import processes_of
from tests.support.server import Say, call, error
from tests.support.sizes import small_and_full
from tests.support.terminal import eventually


class SteppedLoop(asyncio.SelectorEventLoop):
    """Every task that goes on from an await does so through `call_soon`."""

    def __init__(self):
        super().__init__()
        self.steps, self.actions = 0, {}

    def call_soon(self, *arguments, **options):
        self.steps += 1
        if action := self.actions.pop(self.steps, None):
            super().call_soon(action)
        return super().call_soon(*arguments, **options)


READ = ("read_file", {"path": "a.txt"})
# The model's replies, and an event that shows that the turn got where it was meant to.
TURNS = {
    "connect and stream": ([Say("Some words in pieces", thinking="A thought")], Reply),
    "retry wait": ([error(429, "slow down", **{"retry-after": "0.01"}), Say("cut", then="drop")], Retrying),
    "approval": ([call("read_file", path="../outside/b.txt")], ToolResult),
    "reads": ([Say(calls=[READ, ("grep", {"pattern": "x"}), ("list_dir", {})])], ToolResult),
    "write": ([Say(calls=[("write_file", {"path": "new.txt", "content": "x"}), READ])], ToolResult),
    "command": ([call("run_command", command="sleep 300 >/dev/null 2>&1 & seq 9000")], ToolResult),
    "compaction": ([error(400, "This model's maximum context length is 16000 tokens. You sent 17000.")], History),
}


async def interrupted_turn(desk, name, moments):
    """The steps that the turn took."""
    loop, events, (replies, sign) = asyncio.get_running_loop(), [], TURNS[name]

    async def approve(question):
        await asyncio.sleep(0.001)  # An answer that takes time, so that an interrupt can fall in it.
        return "once"

    agent = desk.agent(approver=approve)
    desk.server.script()
    for text in ["words " * 1_500] * 3 * (name == "compaction"):
        await desk.send(text, lambda event: None)
    prompt = f"go {moments}"
    # A request of a cancelled turn may reach the server late, and must not take a reply that is meant for this one.
    script = iter(replies)
    desk.server.always(lambda request: next(script, "ok") if request.messages[-1]["content"] == prompt else "ok")
    # As the app does it: a message that the turn has not recorded stays queued.
    agent.inbox.put(UserMessage(prompt))
    unsubscribe = desk.controller.subscribe(events.append)
    turn = asyncio.create_task(agent.run_turn())
    start, cancelled = loop.steps, []
    loop.actions = {start + moment: lambda: cancelled.append(turn.cancel()) for moment in moments}
    assert (await asyncio.wait([turn], timeout=30))[0], "the turn hangs"
    steps, loop.actions = loop.steps - start, {}

    unsubscribe()
    assert turn.cancelled() == any(cancelled), "the interrupt was swallowed"
    assert moments or any(isinstance(event, sign) for event in events)
    if events:
        assert [event for event in events if isinstance(event, TurnEnd)] == events[-1:]
        assert events[-1].stop == ("interrupted" if turn.cancelled() else "done"), events[-1]
    made = [made.id for event in events if isinstance(event, Reply) for made in event.calls]
    assert made == [event.call_id for event in events if isinstance(event, ToolResult)]
    assert not agent.busy and not agent.session.conversation.turn_open

    assert (await desk.send("go on", lambda event: None)).stop == "done"
    assert prompt in agent.session.path.read_text(), "the message was lost"
    stored = Record(agent.session.path).conversation_at(agent.session.last_id)
    assert stored.messages == agent.session.conversation.messages
    await agent.close()
    return steps


@pytest.mark.needs("bwrap", "git")
@pytest.mark.parametrize("name", TURNS)
@small_and_full("tries", 2, 120)
def test_the_turn_closes_once_and_the_session_goes_on(desk, monkeypatch, name, tries):
    monkeypatch.setattr("enki_tui.features.retry.FIRST_DELAY_SECONDS", 0.005)
    desk.configure(model={"context_window": 16_000}, provider={"max_retries": 2})
    desk.write("a.txt")
    desk.write(desk.outside / "b.txt")
    rng, troubles = random.Random(name), []

    def attempt(*moments):
        with asyncio.Runner(loop_factory=SteppedLoop) as runner:
            runner.get_loop().set_exception_handler(lambda loop, context: troubles.append(context))
            try:
                return runner.run(interrupted_turn(desk, name, moments))
            except AssertionError as failure:
                failure.add_note(f"Cancelled at {moments}")
                raise

    steps = range(1, attempt() + 1)
    print(f"{name}: {len(steps)} steps")
    # Only the turns that take checkpoints have more steps than that, most of them the same wait for git.
    for moment in rng.sample(steps, min(tries, len(steps))):
        attempt(moment, *[moment + rng.randint(1, 8)] * (moment % 2))  # An impatient user presses twice.
    assert not troubles
    assert eventually(lambda: not processes_of(desk), 10), processes_of(desk)


def test_a_process_that_is_interrupted_as_it_starts_leaves_no_child(desk):
    async def interrupt():
        argv, kill = ["sh", "-c", "sleep 20 & touch started; wait"], lambda pid: os.killpg(pid, signal.SIGKILL)
        run = asyncio.create_task(run_process(argv, print, kill=kill, cwd=desk.project, env=os.environ, timeout=20))
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        assert eventually((desk.project / "started").exists)  # This holds the loop, so asyncio is still starting it.
        run.cancel()
        await asyncio.wait([run])

    asyncio.run(interrupt())
    assert eventually(lambda: not processes_of(desk), 10)
