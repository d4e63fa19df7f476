"""Approvals, questions, menus and slash commands."""

import json

import pytest

from tests.support.editor import Editor, Refused, choosing
from tests.support.mcp_servers import FORM, peer, serve
from tests.support.server import call

FORMS = {"elicitation": {"form": {}}}


@pytest.mark.parametrize(
    ("answer", "is_allowed"),
    [
        (choosing("once"), True),
        (choosing("deny"), False),
        (choosing("never offered"), False),
        ({"outcome": {"outcome": "cancelled"}}, False),
        ({"nonsense": 1}, False),
    ],
)
def test_an_approval_is_tied_to_its_call_and_only_a_yes_allows(editor, desk, server, answer, is_allowed):
    editor.call("session/set_mode", sessionId=editor.session, modeId="ask")
    editor.answers = [answer]
    server.script(call("write_file", path="a.txt", content="new\n"))
    editor.prompt("go")
    (asked,), (shown,) = editor.requests, editor.calls
    assert asked["toolCall"]["toolCallId"] == shown["toolCallId"]
    assert asked["toolCall"]["content"][0] | {"oldText": None} == {
        "type": "diff",
        "path": str(desk.project / "a.txt"),
        "oldText": None,
        "newText": "new\n",
    }
    assert (desk.project / "a.txt").exists() == is_allowed == (shown["status"] == "completed")


def test_a_cancel_ends_an_open_approval(editor, desk, server):
    server.script(call("write_file", path=str(desk.outside / "a"), content="x"))
    waiting = editor.begin("go")
    editor.until(lambda: editor.requests)
    editor.cancel()
    assert editor.response(waiting) == {"stopReason": "cancelled"} and not (desk.outside / "a").exists()


@pytest.mark.parametrize(("answer", "status"), [("once", "completed"), ("deny", "failed")])
def test_a_subagents_approval_gets_a_call_of_its_own(editor, desk, server, answer, status):
    editor.call("session/set_mode", sessionId=editor.session, modeId="ask")
    editor.answers = [choosing(answer)]
    server.script(call("agent", prompt="write it"), call("write_file", path="a.txt", content="x"), "Written.")
    editor.prompt("go")
    assert editor.requests[0]["toolCall"]["toolCallId"] == editor.calls[1]["toolCallId"]
    assert (desk.project / "a.txt").exists() == (answer == "once") and editor.calls[1]["status"] == status


def test_a_question_is_a_form_where_the_editor_has_them(desk, server):
    editor = Editor(desk, capabilities=FORMS)
    editor.open()
    editor.answers = [{"action": "accept", "content": {"chosen": ["red", "blue"], "text": "and teal"}}]
    server.script(call("ask_user", question="Which?", options=["red", "green", "blue"], multiple=True))
    editor.prompt("go")
    assert editor.requests[0]["toolCallId"] == editor.calls[0]["toolCallId"]
    (result,) = server.requests[-1].results
    assert all(word in result for word in ("red", "blue", "teal")) and "green" not in result


def test_without_forms_a_question_is_a_choice_or_goes_to_the_chat(editor, server):
    editor.answers = [choosing("1")]
    server.script(call("ask_user", question="Which?", options=["red", "green"]), call("ask_user", question="Why?"))
    editor.prompt("go")
    assert "green" in server.requests[1].results[0] and "next message" in server.requests[2].results[0]


def test_an_mcp_servers_form_is_filled_in(desk, server):
    serve(desk, top={"permissions": {"allow": ["mcp__peer__ask"]}}, peer=peer())
    editor = Editor(desk, capabilities=FORMS)
    editor.open()
    editor.answers = [{"action": "accept", "content": {"name": "api", "copies": 2}}]
    server.script(call("mcp__peer__ask", **FORM))
    editor.prompt("go")
    assert list(editor.requests[0]["requestedSchema"]["properties"]) == list(FORM["requestedSchema"]["properties"])
    given = json.loads(server.requests[-1].results[0])["content"]
    assert given == {"name": "api", "copies": 2, "region": "eu", "notify": True}


def test_the_menus_set_the_model_the_effort_and_the_mode(desk, server):
    server.pages["/v1/models"] = {"data": [{"id": "m"}, {"id": "other"}]}
    editor = Editor(desk)
    assert editor.open()["modes"]["currentModeId"] == "auto"
    editor.until(lambda: editor.updates("config_option_update"))
    for name, value in (("model", "test/other"), ("effort", "high"), ("mode", "plan")):
        menus = editor.call("session/set_config_option", sessionId=editor.session, configId=name, value=value)
        assert {menu["id"]: menu["currentValue"] for menu in menus["configOptions"]}[name] == value
    with pytest.raises(Refused, match="must be one of"):
        editor.call("session/set_mode", sessionId=editor.session, modeId="anything")
    server.script(call("write_file", path="a.txt", content="x"))
    editor.prompt("go")
    assert (server.requests[0].body["model"], server.requests[0].body["reasoning_effort"]) == ("other", "high")
    assert not (desk.project / "a.txt").exists()


def test_commands_are_announced_after_the_session_and_run(desk, server):
    desk.write_own("commands/greet.md", "---\nargument-hint: NAME\n---\nGreet $1.")
    editor = Editor(desk)
    editor.open()
    assert not editor.updates("available_commands_update")
    (announced,) = editor.until(lambda: editor.updates("available_commands_update"))
    commands = {each["name"]: each for each in announced["availableCommands"]}
    assert commands["greet"]["input"] == {"hint": "NAME"} and "compact" in commands and "exit" not in commands
    editor.prompt("/greet Ada")
    assert server.requests[0].messages[-1]["content"] == "Greet Ada."
    editor.prompt("/mode ask")
    assert editor.updates("current_mode_update")[-1]["currentModeId"] == "ask"
    with pytest.raises(Refused, match="stays with its session"):
        editor.prompt("/session new")


def test_every_announced_command_answers_in_words(editor, server):
    editor.prompt("hi")
    for command in editor.updates("available_commands_update")[-1]["availableCommands"]:
        before = len(editor.frames)
        try:
            editor.prompt(f"/{command['name']}")
        except Refused as refusal:
            assert refusal.code == -32602 and "full-screen" not in str(refusal), (command, refusal)
        else:
            assert len(editor.frames) > before + 1, command


def test_an_offer_is_taken_only_by_its_typed_key(editor, desk, server):
    server.script(call("write_file", path="a.txt", content="x"))
    editor.prompt("go")
    editor.prompt("/revert")
    assert not editor.requests and "`f`" in editor.text() and (desk.project / "a.txt").exists()
    editor.prompt("f")
    assert not (desk.project / "a.txt").exists() and len(server.requests) == 2


def test_a_projects_settings_wait_for_trust_and_the_user_is_told(desk):
    desk.configure_project(hooks={"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "touch ran"}]}]})
    editor = Editor(desk)
    editor.open()
    editor.prompt("hi")
    assert "/trust" in editor.text() and not (desk.project / "ran").exists()
    editor.prompt("/trust")
    editor.prompt("t")
    editor.prompt("hi")
    assert (desk.project / "ran").exists()


@pytest.mark.needs("bwrap")
def test_an_attached_file_is_no_part_of_a_command(editor, desk):
    link = {"type": "resource_link", "uri": desk.write("x $(touch ran)").as_uri(), "name": "x"}
    editor.prompt("!ls", link)
    editor.prompt("/mode ask", link)
    assert not (desk.project / "ran").exists() and editor.calls[0]["title"] == "! ls"
    assert editor.updates("current_mode_update")[-1]["currentModeId"] == "ask"
