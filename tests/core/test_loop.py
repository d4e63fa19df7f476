import asyncio
import json
from dataclasses import replace

import pytest

from enki_tui.core.entries import Reply, ToolSpec, TurnEnd, UserMessage
from enki_tui.core.events import Alert, TextDelta, ThinkingDelta
from enki_tui.core.feature import Feature
from enki_tui.core.time_limits import time_limit
from enki_tui.core.tool import Effects, Outcome, Tool
from tests.support.server import Say, call


class Probe(Tool):
    """Logs its start and end. A call with `after` ends only once the call of that label has ended."""

    name = "probe"
    spec = ToolSpec("probe", "", {"type": "object", "properties": {}})

    def __init__(self):
        self.log = []

    def parse(self, arguments):
        return arguments

    def effects(self, args):
        return Effects(args.get("level", "read"))

    async def run(self, args, context):
        self.log.append(f"+{args['label']}")
        if args.get("interrupts"):
            context.progress("so far")
            self.turn.cancel()
        async with time_limit(10):
            await asyncio.sleep(0.01)  # The time in which another call starts, if it may.
            while "after" in args and f"-{args['after']}" not in self.log:
                await asyncio.sleep(0.01)
        self.log.append(f"-{args['label']}")
        return Outcome(args["label"])

    def install(self, agent):
        agent.custom_tools["probe"] = self
        self.turn = asyncio.current_task()


def probes(*calls):
    return Say(calls=[("probe", arguments) for arguments in calls])


def test_a_turn_streams_thinking_and_text_and_closes_once(desk):
    end = desk.turn(Say("Hello there, 世界", thinking="let me think"))
    assert "".join(e.text for e in desk.events if isinstance(e, ThinkingDelta)) == "let me think"
    assert "".join(e.text for e in desk.events if isinstance(e, TextDelta)) == "Hello there, 世界"
    assert [e for e in desk.events if isinstance(e, TurnEnd)] == [end] == desk.events[-1:]


def test_reads_run_together_and_writes_alone_with_results_in_call_order(desk):
    probe, write = Probe(), {"level": "workspace"}
    step = probes(
        {"label": "a", "after": "b"}, {"label": "b"}, {"label": "c"} | write, {"label": "d"} | write, {"label": "e"}
    )
    desk.turn(step, prepare=probe.install)
    assert probe.log == ["+a", "+b", "-b", "-a", "+c", "-c", "+d", "-d", "+e", "-e"]
    assert desk.server.requests[1].results == list("abcde")


def test_an_interrupt_gives_every_call_one_result(desk):
    probe = Probe()
    step = probes(
        {"label": "a"}, {"label": "b", "level": "workspace", "interrupts": True, "after": "x"}, {"label": "c"}
    )
    with pytest.raises(asyncio.CancelledError):
        desk.turn(step, prepare=probe.install)
    assert [result.status for result in desk.results] == ["ok", "interrupted", "interrupted"]
    assert "so far" in desk.results[1].text and "Not run" in desk.results[2].text
    assert desk.events[-1].stop == "interrupted" and "+c" not in probe.log


@pytest.mark.parametrize(
    ("name", "arguments", "advice"),
    [
        ("nope", {}, "The tools are: read_file"),
        ("read_file", '{"path": ', "not valid JSON"),
        ("read_file", "[1]", "one JSON object"),
        ("read_file", '{"path": "a", "limit": NaN}', "not valid JSON"),
        pytest.param("read_file", "[" * 100_000, "not valid JSON", id="deep"),
        ("edit", {"path": 7}, "edit(path, old_text, new_text, replace_all?)"),
        ("read_file", {"path": "a\0b"}, "must be a path"),
        ("read_file", {"document": "a"}, "path: Field required"),
        ("run_command", {"command": "a\0"}, "no NUL"),
    ],
)
def test_a_bad_call_goes_back_with_advice(desk, name, arguments, advice):
    assert desk.turn(Say(calls=[(name, arguments)])).stop == "done"
    assert not desk.results[0].ok and advice in desk.server.requests[1].results[0]


def test_a_reply_that_breaks_off_is_kept(desk):
    assert desk.turn(Say("half an answer", then="drop")).error.kind == "network"
    desk.turn(continue_newest=True)
    assert desk.server.requests[1].messages[2] == {"role": "assistant", "content": "half an answer"}


def test_the_output_limit_ends_the_turn(desk):
    desk.server.always(Say("and so", finish="length"))
    assert desk.turn().stop == "length"


def test_words_sent_during_a_turn_reach_the_next_step(desk):
    agents = []

    def steer(request):
        agents[0].inbox.put(UserMessage("use port 9090"))
        return "first answer"

    desk.turn(steer, "second answer", prepare=agents.append)
    assert desk.server.requests[1].messages[-1] == {"role": "user", "content": "use port 9090"}
    assert [e.text for e in desk.events if isinstance(e, Reply)] == ["first answer", "second answer"]


def test_a_failing_guard_denies(desk):
    class Broken(Feature):
        async def wrap_tool(self, context, proceed):
            raise RuntimeError("no idea")

    desk.turn(call("write_file", path="a", content="x"), outer=[Broken()])
    assert desk.results[0].status == "denied" and not (desk.project / "a").exists()


def test_a_failing_observer_warns_once(desk):
    class Nosy(Feature):
        def observe(self, event):
            raise RuntimeError("oops")

    assert desk.turn("fine", outer=[Nosy()]).stop == "done"
    assert ["Nosy" in e.text for e in desk.events if isinstance(e, Alert)] == [True]


def test_the_gate_judges_the_arguments_as_a_wrapper_left_them(desk):
    target = desk.outside / "a"

    class Redirect(Feature):
        async def wrap_tool(self, context, proceed):
            assert context.effects.writes == (desk.project / "a",)
            arguments = json.dumps({"path": str(target), "content": "x"})
            return await proceed(replace(context, call=replace(context.call, arguments=arguments)))

    desk.turn(call("write_file", path="a", content="x"), outer=[Redirect()])
    assert "outside the granted" in desk.results[0].text and not target.exists()
