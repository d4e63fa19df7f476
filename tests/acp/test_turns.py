import base64
import json

import pytest

from tests.support.editor import Editor, Refused
from tests.support.mcp_peer import PIXEL
from tests.support.server import Say, call, delta, error, stream_of
from tests.support.terminal import eventually


def test_text_and_thinking_are_streamed_apart_and_usage_follows(desk, server):
    desk.configure(model={"price": {"input": 1, "output": 2}})
    editor = Editor(desk)
    editor.open()
    server.script(Say("你好 [b]there", thinking="Let me see."))
    assert editor.prompt("hi") == "end_turn"
    assert editor.text().endswith("你好 [b]there") and editor.text("agent_thought_chunk") == "Let me see."
    usage = editor.updates("usage_update")[-1]
    assert usage["size"] == 400_000 and usage["used"] > 0 and usage["cost"]["amount"] > 0


def test_an_emoji_that_is_split_between_chunks_arrives_whole(editor, server):
    server.script(stream_of(delta(content="a\ud83d"), delta(content="\ude00b"), delta("stop")))
    editor.prompt("hi")
    assert editor.text().endswith("a😀b")


@pytest.mark.needs("bwrap")
def test_calls_have_kinds_locations_diffs_and_outcomes(editor, desk, server):
    path = str(desk.write("a.py", "one\ntwo\n"))
    server.script(
        call("read_file", path="a.py"),
        call("edit", path="a.py", old_text="two", new_text="2"),
        call("write_file", path="b.txt", content="new\n"),
        call("grep", pattern="one"),
        call("run_command", command="echo '```'; echo out; exit 4"),
    )
    editor.prompt("go")
    read, edit, write, _, command = editor.calls
    assert [(each["kind"], each["status"]) for each in editor.calls] == [
        *[(kind, "completed") for kind in ("read", "edit", "edit", "search")],
        ("execute", "failed"),
    ]
    assert read["locations"] == [{"path": path}] and edit["locations"][0]["path"] == path
    assert edit["content"] == [{"type": "diff", "path": path, "oldText": "one\ntwo\n", "newText": "one\n2\n"}]
    assert write["content"][0]["newText"] == "new\n" and write["content"][0].get("oldText") is None
    assert command["content"][0]["content"]["text"].startswith("````text\n```\nout\n")


@pytest.mark.needs("bwrap")
def test_commands_stay_in_the_sandbox_whatever_the_editor_offers(desk, server):
    editor = Editor(desk, capabilities={"terminal": True, "fs": {"readTextFile": True, "writeTextFile": True}})
    editor.open()
    server.script(call("run_command", command=f"touch inside; cat {desk.config}; touch {desk.home}/escaped"))
    editor.prompt("go")
    assert (desk.project / "inside").exists() and not (desk.home / "escaped").exists()
    assert "secret-test-key" not in server.requests[-1].text and not editor.requests


def test_a_plan_is_sent_as_one(editor, server):
    server.script(call("plan", steps=[{"text": "Look", "status": "done"}, {"text": "Fix", "status": "doing"}]))
    editor.prompt("go")
    entries = editor.updates("plan")[-1]["entries"]
    assert [(each["content"], each["status"]) for each in entries] == [("Look", "completed"), ("Fix", "in_progress")]


def test_images_links_and_embedded_files_reach_the_model(editor, desk, server):
    linked, open_file = desk.write("my notes.md"), desk.write("b.py", "saved")
    editor.prompt(
        "Look at",
        {"type": "resource_link", "uri": linked.as_uri(), "name": "my notes.md"},
        {"type": "resource", "resource": {"uri": open_file.as_uri() + "#L1:2", "text": "not yet saved"}},
        {"type": "image", "data": PIXEL, "mimeType": "image/png"},
    )
    sent = server.requests[0]
    assert 'Look at @"my notes.md" @b.py#L1:2' in sent.text and "not yet saved" in sent.text
    assert b"data:image/png;base64," in sent.raw


@pytest.mark.parametrize("uri", ["file://{}", "{}#L1-2", ".env", "file://.env", "zed:///agent/selection?path={}"])
def test_an_embedded_file_that_a_rule_denies_is_withheld(desk, server, uri):
    desk.configure(permissions={"deny": ["Read(.env)"]})
    editor = Editor(desk)
    editor.open()
    editor.prompt("hi", {"type": "resource", "resource": {"uri": uri.format(desk.write(".env")), "text": "TOKEN=abc"}})
    assert "TOKEN=abc" not in server.requests[0].text and "is kept from the model" in editor.text()


@pytest.mark.parametrize(
    ("block", "said"),
    [
        ({"type": "image", "data": "a", "mimeType": "image/png"}, "not base64"),
        ({"type": "image", "data": base64.b64encode(b"no picture").decode(), "mimeType": "image/png"}, "image"),
        ({"type": "audio", "data": "", "mimeType": "audio/wav"}, "cannot hold audio"),
    ],
)
def test_a_bad_block_is_refused_and_the_session_goes_on(editor, server, block, said):
    with pytest.raises(Refused, match=said):
        editor.prompt("hi", block)
    assert not server.requests and editor.prompt("again") == "end_turn"


@pytest.mark.parametrize(("status", "code"), [(401, -32000), (400, -32603)])
def test_a_failed_turn_is_an_error_and_not_an_end(editor, server, status, code):
    server.script(error(status, "no luck"))
    with pytest.raises(Refused, match="no luck") as refusal:
        editor.prompt("hi")
    assert refusal.value.code == code and editor.prompt("again") == "end_turn"


def test_a_limit_does_not_look_like_a_finished_turn(desk, server):
    editor = Editor(desk, "--max-steps", 1)
    editor.open()
    server.always(call("list_dir"))
    assert editor.prompt("go") == "max_turn_requests" and "step" in editor.text()


def test_a_cancel_ends_a_stream(editor, server):
    server.script(Say("So far", then="hang"))
    waiting = editor.begin("go")
    editor.until(lambda: "So far" in editor.text())
    editor.cancel()
    assert editor.response(waiting) == {"stopReason": "cancelled"} and editor.prompt("again") == "end_turn"


@pytest.mark.needs("bwrap")
def test_a_cancel_ends_a_command_before_the_response(editor, server):
    server.script(call("run_command", command="echo began; sleep 600"))
    waiting = editor.begin("go")
    editor.until(lambda: "began" in json.dumps([each.get("content") for each in editor.calls]))
    editor.cancel()
    assert editor.response(waiting) == {"stopReason": "cancelled"} and editor.calls[0]["status"] == "failed"


def test_the_editors_end_closes_the_turn_in_the_log(editor, desk, server):
    server.script(Say("So far", then="hang"))
    editor.begin("go")
    assert eventually(server.hanging.is_set)
    assert editor.quit() == 0
    assert '"stop":"interrupted"' in desk.logs[0].read_text()
