import asyncio
from dataclasses import replace
from pathlib import Path

import pytest

from enki_tui import Arguments, Effects, Feature, Outcome, TypedTool, UserMessage
from enki_tui.agent import chains
from enki_tui.agent.subagent_guards import SubagentScope
from enki_tui.features.limits import Limits
from enki_tui.features.permissions import Gate
from enki_tui.features.tasks.roles import roles_in
from tests.support.server import call


@pytest.fixture
def every_chain(desk):
    agent = desk.agent(features=[Feature()], interactive=True)
    features = agent.features
    scope = SubagentScope(
        task_id="t1",
        role=next(iter(roles_in({}, None, print).values())),
        sandbox=agent.sandbox,
        parent_policy=agent.permissions.paths,
        in_worktree=True,
        rules=agent.setup.rules,
        limits=Limits(1, None),
        skills=features.skills.beside(),
        fetch_messages=None,
    )
    with agent.resources:
        yield {
            "turn": chains.turn_chain(features),
            "subagent": chains.subagent_chain(features, scope),
            "/btw": chains.side_question_chain(features, []),
            "!": chains.user_command_chain(features),
            "recheck": chains.recheck_chain(features, Path("log")),
            "side request": chains.background_request_chain(features),
        }


def places(chain, kind):
    return [place for place, feature in enumerate(chain) if isinstance(feature, kind)]


def test_every_chain_keeps_every_constraint(every_chain):
    for outer, inner, reason in chains.CONSTRAINTS:
        assert places(every_chain["turn"], outer) and places(every_chain["turn"], inner), reason
        for name, chain in every_chain.items():
            if places(chain, outer) and places(chain, inner):
                assert places(chain, outer)[0] < places(chain, inner)[-1], f"{name}: {reason}"


def test_every_chain_that_runs_tools_has_the_gate_inside_the_users_features(every_chain):
    del every_chain["side request"]
    for name, chain in every_chain.items():
        (gate,) = places(chain, Gate)
        custom = [place for place, feature in enumerate(chain) if type(feature) is Feature]
        assert len(custom) == (name not in ("!", "recheck")) and all(place < gate for place in custom), name


class Redacting(Feature):
    wraps_side_requests = True

    async def wrap_model(self, turn, request, proceed):
        messages = [
            replace(message, text=message.text.replace("hunter2", "***"))
            if isinstance(message, UserMessage)
            else message
            for message in request.messages
        ]
        return await proceed(replace(request, messages=messages))


def test_a_redacting_feature_covers_titles_and_memories(desk):
    desk.configure(titles=True, memory={"enabled": True, "headless": True})
    desk.server.side_reply = lambda request: "[]"
    desk.turn(prompt="Remember that my password is hunter2, always. " * 20, features=[Redacting()])
    sent = [request.text for request in desk.server.side_requests]
    assert any("a title of" in text for text in sent) and any("only a JSON list" in text for text in sent)
    assert all("***" in text and "hunter2" not in text for text in sent)


def test_instructions_do_not_pile_up_on_a_resume(desk):
    class Telling(Feature):
        def __init__(self, text):
            self.text = text

        def instructions(self):
            return self.text

    for text in ("RULE one", "RULE one", "RULE two"):
        desk.go_on(features=[Telling(text)])
    first, second, third = desk.server.requests
    assert second.extends(first)
    assert third.text.count("RULE") == 1 and "RULE two" in third.text


@pytest.mark.parametrize("error", [RuntimeError, asyncio.CancelledError, SystemExit])
def test_a_failing_leave_stops_no_other_part_of_the_shutdown(desk, caplog, error):
    done = []

    class Failing(Feature):
        async def leave(self):
            done.append("leave")
            raise error

        async def rest(self):
            done.append("rest")
            raise error

    agent = desk.library(persist=True, features=[Failing(), Failing()])
    agent.chat("go")
    agent.shutdown()
    assert done == ["leave", "leave", "rest", "rest"] and "Failing failed in leave()" in caplog.text
    assert desk.run("--continue", "-c", "go").returncode == 0 and len(desk.logs) == 1


@pytest.mark.parametrize(("tool_name", "runs", "warning"), [("edit", False, "left out"), ("grep", True, "replaces")])
def test_a_features_tool_replaces_no_built_in_silently(desk, caplog, tool_name, runs, warning):
    class Mine(TypedTool):
        name = tool_name
        description = "d"
        arguments = Arguments

        def effects(self, args):
            return Effects()

        async def run(self, args, context):
            return Outcome("mine")

    class Offering(Feature):
        def tools(self):
            return [Mine()]

    desk.server.script(call(tool_name))
    desk.library(features=[Offering()]).chat("go")
    assert (desk.server.requests[-1].results == ["mine"]) is runs and caplog.text.count(warning) == 1


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_users_feature_is_prepared_in_a_subagent(desk, is_shared):
    calls = []

    class Watching(Feature):
        def beside(self):
            return self if is_shared else Watching()

        def enter(self, log):
            calls.append(("enter", log.path))

        async def prepare(self, turn):
            await asyncio.sleep(0)
            calls.append(("prepare", turn.log.path))

    desk.turn(call("agent", prompt="p"), "a report", features=[Watching()])
    (main,) = desk.logs
    in_child = [method for method, path in calls if path != main]
    assert in_child == (["prepare"] if is_shared else ["enter", "prepare"])
