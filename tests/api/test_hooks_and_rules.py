import pytest

from enki_tui import EnkiballError
from tests.support.server import call

WRITING = call("write_file", path="a.txt", content="x")


async def no_later(event):
    return {"hookSpecificOutput": {"permissionDecision": "deny"}}


@pytest.mark.parametrize("guard", [lambda event: False, lambda event: 1 / 0, lambda event: "deny", no_later])
def test_a_function_blocks_a_call_until_it_is_removed(desk, server, guard):
    agent = desk.library()
    remove = agent.add_hook("PreToolUse", guard, matcher="write_file")
    server.script(WRITING, "no", WRITING)
    agent.chat("go")
    assert "A hook blocked" in server.requests[1].results[0] and not (desk.project / "a.txt").exists()
    remove()
    agent.chat("again")
    assert (desk.project / "a.txt").exists()


def test_functions_hear_every_event(desk, server):
    agent, seen = desk.library(), []
    events = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "PreCompact", "SessionEnd"]
    for event in events:
        agent.add_hook(event, seen.append)
    server.script(WRITING)
    agent.chat("go " * 2_000)
    agent.compact()
    agent.shutdown()
    assert [event["hook_event_name"] for event in seen] == events


def test_a_blocked_message_raises_and_is_not_sent_later(desk, server):
    agent = desk.library()
    agent.add_hook("UserPromptSubmit", lambda event: "hunter2" not in event["prompt"])
    with pytest.raises(EnkiballError) as caught:
        agent.chat("hunter2")
    agent.chat("hello")
    assert caught.value.kind == "hook" and "hunter2" not in server.requests[0].text


@pytest.mark.parametrize(("event", "matcher"), [("BeforeLunch", "*"), ("PreToolUse", "(")])
def test_a_bad_hook_raises(desk, event, matcher):
    with pytest.raises(ValueError, match=r"events are|regular expression"):
        desk.library().add_hook(event, print, matcher)


def test_rules_instructions_and_trust_are_arguments(desk, server):
    desk.write("AGENTS.md", "Use tabs.")
    desk.configure_project(system_prompt="The project's prompt.")
    desk.library().chat("go")
    server.script(WRITING)
    desk.library(deny=["write_file(*.txt)"], instructions=True, trust=True).chat("go")
    for text in ("Use tabs.", "The project's prompt."):
        assert text not in server.requests[0].text and text in server.requests[1].text
    assert "write_file(*.txt) denies" in server.requests[2].results[0]
