import base64
import io
import json

import pytest
from PIL import Image


def png():
    Image.new("RGB", (2, 2)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def old_session(desk, name="20260101-000000-old-0a1b2c3d", **changes):
    look = {"id": "c1", "type": "function", "function": {"name": "read_image", "arguments": '{"path": "a.png"}'}}
    url = f"data:image/png;base64,{base64.b64encode(png()).decode()}"
    attached = [{"type": "input_image", "path": str(path)} for path in (desk.write("a.png", png()), "/gone.png")]
    messages = [
        {"role": "system", "content": "The old prompt."},
        {"role": "user", "content": "early 问题"},
        {"role": "assistant", "content": "early answer", "_usage": {"prompt_tokens": 9, "completion_tokens": 1}},
        {"role": "system", "content": "the old gist", "_compact": True},
        {"role": "system", "content": "It is Tuesday."},
        {"role": "user", "content": [{"type": "text", "text": "what is it"}, *attached]},
        {"role": "assistant", "content": None, "reasoning_content": "hm \udce9", "tool_calls": [look]},
        {"role": "tool", "tool_call_id": "c1", "content": [{"type": "image_url", "image_url": {"url": url}}]},
        {"role": "assistant", "content": "A pixel."},
    ]
    stamp = "2026-01-01T00:00:00+00:00"
    fields = {"session_id": name, "name": "旧 name", "created_at": stamp, "updated_at": stamp, "cwd": str(desk.project)}
    return desk.write(
        desk.config.parent / f"sessions/{name}.json", json.dumps(fields | {"messages": messages} | changes)
    )


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_it_lists_exports_and_continues_and_the_file_never_changes(desk, api):
    desk.configure(provider={"api": api})
    file = old_session(desk)
    before = file.read_bytes(), file.stat().st_mtime_ns
    assert "2 turns\t旧 name" in desk.run("--list-sessions", "问题").stdout
    assert all(text in desk.run("--export", file.stem).stdout for text in ("early 问题", "A pixel.")) and not desk.logs
    assert desk.go_on().stop == "done"
    sent = desk.server.requests[0].raw
    assert all(text in sent for text in (b"the old gist", b"Tuesday", b"A pixel.", b"gone.png, no longer there"))
    assert b"early" not in sent and b"old prompt" not in sent and sent.count(b"image/png") == 2
    assert desk.run("--list-sessions").stdout.count("\n") == 1 and len(desk.command("/history").rows) == 3
    assert (file.read_bytes(), file.stat().st_mtime_ns) == before


def test_its_summary_is_merged_and_its_turns_can_be_recalled_and_reverted(desk):
    old_session(desk)
    assert "early answer" in desk.use("recall", query="early", all_sessions=True).text
    options = {"resume": "20260101-000000-old-0a1b2c3d"}
    desk.command("/compact", **options)
    assert desk.server.side_requests[0].text.count("the old gist") == 1
    assert desk.command("/revert", **options).returned[0].images[0].name == "a.png"


def test_scope_damage_and_files_as_editors_save_them(desk):
    old_session(desk, "elsewhere", cwd=str(desk.outside))
    old_session(desk, "unbound", cwd=None)
    old_session(desk, "broken", messages=7)
    saved = old_session(desk, "saved")
    saved.write_text(json.dumps(json.loads(saved.read_text()), indent=1), encoding="utf-8-sig", newline="\r\n")
    done = desk.run("--list-sessions")
    assert done.stdout.startswith("saved\t") and done.stdout.count("\n") == 1 and "broken.json" in done.stderr
    assert (
        "belongs to" in desk.run("--export", "elsewhere").stderr and "messages" in desk.run("--export", "broken").stderr
    )
    desk.turn()
    assert desk.command("/session delete saved --yes").failed and saved.exists()
