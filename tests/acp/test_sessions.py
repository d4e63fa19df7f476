import json
import os
import re
import subprocess

import pytest

from tests.support.desk import ENKIBALL
from tests.support.editor import ACPX, Editor, Refused, choosing, validate
from tests.support.mcp_peer import PIXEL
from tests.support.mcp_servers import offered, peer
from tests.support.server import Say, call


def test_a_session_is_listed_and_replayed_before_the_load_is_answered(editor, desk, server):
    desk.write("a.py", "one\n")
    server.script(call("read_file", path="a.py"), call("edit", path="a.py", old_text="one", new_text="1"), "Edited.")
    editor.prompt("change it", {"type": "image", "data": PIXEL, "mimeType": "image/png"})
    editor.quit()
    later = Editor(desk)
    assert later.call("session/list", cwd=str(desk.outside))["sessions"] == []
    (listed,) = later.call("session/list", cwd=str(desk.project))["sessions"]
    assert listed["sessionId"] == editor.session
    later.open("session/load", sessionId=editor.session)
    assert [each["content"]["type"] for each in later.updates("user_message_chunk")] == ["text", "image"]
    assert later.text() == "Edited." and later.calls[1]["content"][0]["newText"] == "1\n"
    later.prompt("more")
    assert server.requests[-1].extends(server.requests[-2])


def test_a_terminals_session_resumes_without_a_replay(desk, server):
    session = desk.result("-c", "from the terminal")["session_id"]
    editor = Editor(desk)
    editor.open("session/resume", sessionId=session)
    editor.prompt("from the editor")
    assert not editor.updates("user_message_chunk") and "from the terminal" in server.requests[-1].text


def test_an_open_thread_goes_on_in_a_terminal_and_then_in_the_editor(editor, desk, server):
    server.script("First.", "Second.", "Third.")
    editor.prompt("one")
    assert desk.result("--resume", editor.session, "-c", "two")["text"] == "Second."
    editor.prompt("three")
    assert re.findall(r"^(one|two|three|First|Second)\b", server.requests[2].text, re.MULTILINE) == [
        *("one", "First", "two", "Second", "three")
    ]
    assert editor.text("user_message_chunk") == "two" and editor.text().endswith("Second.Third.")


def test_a_thread_is_refused_while_a_terminal_works_in_its_session(editor, desk, server):
    server.script("First.", Say("So far", then="hang"))
    editor.prompt("one")
    desk.start("--resume", editor.session, "-c", "two")
    assert server.hanging.wait(60)
    with pytest.raises(Refused, match="open in another"):
        editor.prompt("three")


def test_one_session_works_while_another_waits_and_each_has_its_folder(editor, desk, server):
    first = editor.session
    server.script(Say("Slow", then="hang"), call("write_file", path="b.txt", content="b"), "Quick.")
    waiting = editor.begin("one")
    editor.until(lambda: "Slow" in editor.text())
    editor.open(cwd=str(desk.outside))
    assert editor.prompt("two") == "end_turn" and (desk.outside / "b.txt").exists()
    assert "Quick." not in editor.text(session=first)
    editor.call("session/close", sessionId=first)
    assert editor.response(waiting) == {"stopReason": "cancelled"}
    with pytest.raises(Refused, match="not open"):
        editor.response(editor.begin("again", session=first))


@pytest.mark.parametrize(
    ("method", "params", "said"),
    [
        ("session/new", {"cwd": "relative"}, "absolute"),
        ("session/new", {"cwd": "/no/such/folder"}, "/no/such/folder"),
        ("session/load", {"sessionId": "nothing"}, "nothing"),
        ("session/load", {"sessionId": "../../enki"}, "enki"),
    ],
)
def test_a_bad_request_names_its_cause(editor, method, params, said):
    with pytest.raises(Refused, match=said):
        editor.open(method, **params)
    assert editor.prompt("hi") == "end_turn"


def test_the_editors_mcp_servers_are_used_and_not_saved(desk, server):
    given = peer() | {"name": "peer", "env": [{"name": "COLOUR", "value": "teal"}]}
    editor = Editor(desk)
    editor.open(mcpServers=[given])
    editor.answers = [choosing("once")]
    server.script(call("mcp__peer__env", name="COLOUR"))
    editor.prompt("go")
    assert "mcp__peer__env" in offered(server.requests[0]) and server.requests[1].results == ["teal"]
    assert "peer" not in desk.config.read_text()


def test_an_empty_home_gets_a_way_to_sign_in(desk, server):
    desk.config.unlink()
    editor = Editor(desk, "--model", "openai/m", capabilities={"auth": {"terminal": True}})
    (method,) = editor.hello["authMethods"]
    with pytest.raises(Refused, match="--login") as refusal:
        editor.open()
    assert refusal.value.code == -32000 and method["type"] == "terminal"
    terminal = desk.open("--acp", *method["args"], showing="Provider:")
    for prompt, answer in (("Provider:", "openai"), ("Address:", server.url), ("API key:", "k"), ("Model:", "m")):
        terminal.wait_for(prompt)
        terminal.press("C-u")
        terminal.press(answer, "Enter")
    terminal.wait_for("Now using")
    editor.open()
    assert editor.prompt("hi") == "end_turn"


def test_it_says_so_when_no_editor_has_started_it(desk):
    done = desk.run("--acp")
    assert done.returncode == 2 and "for an editor" in done.stderr


@pytest.mark.heavy
@pytest.mark.needs("bwrap", str(ACPX))
def test_the_acpx_client_runs_a_task(desk, server):
    desk.write("a.py", "one\n")
    server.script(
        Say(thinking="First a plan.", calls=[("plan", {"steps": [{"text": "Edit", "status": "done"}]})]),
        call("read_file", path="a.py"),
        call("edit", path="a.py", old_text="one", new_text="1"),
        call("run_command", command="cp a.py b.py"),
        "Done.",
    )
    argv = [ACPX, "--approve-all", "--format", "json", "--agent", f"{ENKIBALL} --acp --mode ask", "exec", "go"]
    done = subprocess.run(argv, capture_output=True, text=True, env=os.environ, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done
    frames = [json.loads(line) for line in done.stdout.splitlines()]
    waiting = []
    for frame in frames:  # Both sides number their requests from 0.
        if "method" in frame:
            validate(frame, {})
            waiting += [frame] if "id" in frame else []
        else:
            request = next(each for each in reversed(waiting) if each["id"] == frame["id"])
            waiting.remove(request)
            validate(frame, {frame["id"]: request["method"]})
    assert sum(frame.get("method") == "session/request_permission" for frame in frames) == 2
    assert frames[-1]["result"] == {"stopReason": "end_turn"} and (desk.project / "b.py").read_text() == "1\n"


def test_a_reopened_thread_keeps_its_mode_and_effort(editor, desk, server):
    for name, value in (("mode", "plan"), ("effort", "low")):
        editor.call("session/set_config_option", sessionId=editor.session, configId=name, value=value)
    editor.prompt("one")
    desk.result("--resume", editor.session, "-c", "two")
    menus = editor.open("session/resume", sessionId=editor.session)["configOptions"]
    assert [menu["currentValue"] for menu in menus] == ["plan", "test/m", "low"]


def test_a_yes_does_not_approve_a_plan_that_came_from_elsewhere(editor, desk, server):
    server.script("1. Plan A", "1. Plan B")
    editor.prompt("/plan do it")
    desk.result("--resume", editor.session, "--mode", "plan", "-c", "otherwise")
    editor.prompt("y")
    assert len(server.requests) == 2 and "not carried out" in editor.text()
    server.script(Say("On it", then="hang"))
    editor.begin("y")
    editor.until(lambda: "On it" in editor.text())
    assert editor.updates("current_mode_update")[-1]["currentModeId"] == "auto"


@pytest.mark.needs("bwrap")
def test_a_background_commands_end_is_shown_once_and_frees_the_session(editor, desk, server):
    server.script(call("run_command", command="until [ -e go ]; do sleep 0.05; done", background=True))
    editor.prompt("one")
    editor.open("session/resume", sessionId=editor.session, additionalDirectories=[str(desk.outside)])
    desk.write("go")
    editor.until(lambda: "done, exit" in editor.text())
    editor.prompt("two")
    assert editor.text().count("done, exit") == 1 and "elsewhere" not in editor.text()
    assert "keeps its folders" in editor.text()
    assert desk.result("--resume", editor.session, "-c", "three")["ok"]
