import asyncio
import os
import sqlite3

import pytest
from markdown_it import MarkdownIt
from PIL import Image

from enki_tui.core.entries import Note
from tests.support.server import Say, call, error


def three_turns(desk):
    for word in ("one", "two", "three"):
        desk.go_on(f"answer {word}", prompt=f"prompt {word}")
    return desk.logs[0].stem


def turns(desk, **options):
    return [text.rpartition("prompt ")[2] for _, text in getattr(desk.command("/history", **options), "rows", ())]


def listed(desk, *query, **popen):
    return [line.split("\t") for line in desk.run("--list-sessions", *query, **popen).stdout.splitlines()]


def index_of(desk):
    return next(desk.config.parent.glob("sessions/*.sqlite"))


def test_revert_crosses_a_compaction_and_redo_retraces_each_step(desk):
    three_turns(desk)
    desk.command("/compact")
    assert [message.text for message in desk.command("/revert").returned] == ["prompt three"]
    desk.command("/revert 9")
    assert turns(desk) == [] and desk.command("/revert").failed and desk.command("/revert 0").failed
    desk.command("/redo")
    assert turns(desk) == ["one", "two"]
    desk.command("/redo")
    assert turns(desk) == ["one", "two", "three"]
    desk.command("/redo")
    assert "summary" not in dict(desk.command("/context").parts) and desk.command("/redo").failed
    desk.command("/revert")
    desk.go_on()
    assert desk.server.requests[-1].extends(desk.server.requests[1]) and desk.command("/redo").failed


def test_revert_returns_the_images_and_the_earlier_plan(desk):
    Image.new("RGB", (8, 8)).save(desk.project / "a.png")
    desk.turn(call("plan", steps=["early step"]))
    desk.server.script(call("plan", steps=["late step"]))
    desk.result("-c", "look", "--image", "a.png", "--continue")
    assert [image.name for image in desk.command("/revert").returned[0].images] == ["a.png"]
    desk.command("/compact")
    desk.go_on()
    assert "early step" in desk.server.requests[-1].text and "late step" not in desk.server.requests[-1].text


def test_clear_deletes_nothing(desk):
    session = three_turns(desk)
    desk.command("/session rename Kept name")
    desk.command("/reset")
    desk.go_on(prompt="prompt four")
    assert "one" not in desk.server.requests[-1].messages[1]["content"] and len(desk.server.requests[-1].messages) == 2
    assert turns(desk) == ["four"] and dict(desk.command("/session").rows)["title"] == "Kept name"
    assert "answer two" in desk.run("--export", session).stdout


def test_a_fork_stands_alone(desk):
    spilled = desk.sh("seq 99999", {"sandbox": False})
    parent = three_turns(desk)
    before = desk.logs[0].read_bytes()
    assert desk.command("/session fork 5").failed
    desk.command("/session fork 2")
    assert dict(desk.command("/session current").rows)["forked from"] == "“go”" and turns(desk)[1:] == ["one"]
    assert next(log for log in desk.logs if log.stem == parent).read_bytes() == before
    desk.command(f"/session delete {parent} --yes")
    assert "99999" in desk.use("recall", {"continue_newest": True}, id=spilled.id, offset=588_000).text
    assert desk.server.requests[-2].extends(desk.server.requests[2])


@pytest.mark.needs("bwrap")
def test_switching_sessions_in_one_run(desk):
    first = three_turns(desk)

    async def run():
        agent, command = desk.agent(), lambda line: desk.type(line)

        async def sh(line):
            desk.server.script(call("run_command", command=line))
            await desk.send("go")
            return desk.results[-1].text

        await sh("touch /tmp/mine")
        await command("/new 'Bob and Co'")
        assert "mine" not in await sh("ls /tmp") and "prompt one" not in desk.server.requests[-1].text
        assert [row[1].partition("\n")[0] for row in (await command("/sessions")).rows] == [
            "Bob and Co",
            "go",
            "prompt one",
        ]
        assert (await command("/session use 4")).failed and (await command("/resume nope")).failed
        await command("/session use 3")
        assert agent.session.id == first and (await agent.features.spending.session.total()).requests == 3
        await command("/resume 2")
        assert "mine" in await sh("ls /tmp")
        await agent.close()

    asyncio.run(run())


def test_deletion_asks_and_then_leaves_no_trace(desk):
    desk.sh("echo walrus; seq 99999", {"sandbox": False})
    doomed = listed(desk, "walrus")[0][0]
    holder = desk.agent(resume=doomed)
    desk.turn()
    assert "open in another" in desk.command(f"/session delete {doomed} --yes").text
    holder.resources.close()
    assert desk.command("/session delete 1").failed
    offer = desk.command("/session delete 2")
    assert len(desk.logs) == 2 and not desk.command(offer.options[0].command).failed
    stored = [path.read_bytes() for path in desk.config.parent.rglob("*") if path.is_file()]
    assert len(desk.logs) == 1 and not any(b"walrus" in content or b"99998" in content for content in stored)


def test_the_listing_searches_full_text_and_titles(desk):
    desk.turn(call("run_command", command="echo 数据库已经恢复 a.b_c"), prompt="restore\tit", sandbox=False)
    desk.command("/session rename Night shift")
    desk.turn("a b c", prompt="something else")
    assert [row[2:] for row in listed(desk)] == [["1 turn", "something else"], ["1 turn", "Night shift"]]
    for query in (["恢复"], ["night", "RESTORE"], ["a.b_c"], ["resto"], ["estor"]):
        assert [row[3] for row in listed(desk, *query)] == ["Night shift"], query
    assert "恢复" in listed(desk, "恢复")[0][4] and not listed(desk, "restore else")
    assert index_of(desk).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("harm", ["delete", "overwrite", "cut", "drop a table", "make it a folder"])
def test_the_index_is_disposable(desk, harm):
    desk.turn(prompt="a walrus " * 9_000)
    listed(desk, "walrus")
    index = index_of(desk)
    if harm == "overwrite":
        index.write_bytes(b"damaged" * 999)
    elif harm == "cut":
        os.truncate(index, index.stat().st_size // 2)
    elif harm == "drop a table":
        sqlite3.connect(index).execute("DROP TABLE passages").connection.close()
    else:
        index.unlink()
        index.mkdir() if harm == "make it a folder" else None
    assert len(listed(desk, "walrus")) == 1


def test_the_index_follows_a_log_that_is_replaced_or_unreadable(desk):
    desk.turn(prompt="a walrus")
    listed(desk, "walrus")
    log = desk.logs[0]
    log.write_bytes(log.read_bytes().replace(b"a walrus", b"a narwhal, and a long one"))
    log.with_name("later.jsonl").write_text('{"type": "session", "version": 99}\n')
    assert len(listed(desk, "narwhal")) == 1 and not listed(desk, "walrus")
    assert "newer Enkiball" in desk.run("--list-sessions").stderr


def test_many_processes_share_the_index(desk):
    for number in range(6):
        desk.turn(prompt=f"walrus {number} " * 9_000)
    processes = [desk.start("--list-sessions", "walrus") for _ in range(5)]
    assert [process.communicate()[0].count("\n") for process in processes] == [6] * 5


def test_an_export_holds_all_and_keeps_text_as_text(desk):
    prompt = "<script>x</script>\n```\n# not a heading"
    desk.turn(Say("Look:\n```py\nopen(", [("list_dir", {})], "a thought"), error(401, "<b>bad</b> key"), prompt=prompt)
    citable = f"<summary>Result E{desk.results[0].id} of list_dir</summary>"
    desk.command("/compact")
    desk.go_on("taken back")
    desk.command("/revert")
    markdown = desk.run("--export", desk.logs[0].stem).stdout
    html = MarkdownIt().render(markdown)
    assert all(text in markdown for text in (prompt, "a thought", "A short summary", citable))
    assert "taken back" not in markdown
    assert "<script>" not in html and "<b>" not in html and "<strong>list_dir</strong>" in html
    assert desk.run("--export", "nope").returncode == 2


def test_export_overwrites_only_its_own_file(desk):
    session = three_turns(desk)
    desk.write("README.md", "mine")
    assert desk.command(f"/session export {desk.logs[0]}").failed
    assert desk.command("/session export README.md").failed and (desk.project / "README.md").read_text() == "mine"
    assert not any(desk.command(f"/session export {path}").failed for path in ("", "", "my notes/a.md"))
    assert "answer two" in (desk.config.parent / f"exports/{session}.md").read_text()
    assert (desk.project / "my notes/a.md").exists()


class TestTitles:
    def test_a_headless_turn_asks_for_none_unless_configured(self, desk):
        desk.result("-c", "go")
        assert not desk.server.side_requests
        desk.configure(titles=True, roles={"fast": "test/quick"})
        desk.server.side_reply = lambda request: 'Here is a **title:**\n"Walrus \x1b[31mcare"\nand more'
        desk.result("-c", "go")
        assert listed(desk)[0][3] == "Walrus care" and desk.server.side_requests[0].body["model"] == "quick"

    def test_it_is_refined_once_and_never_replaces_the_users(self, desk):
        desk.configure(titles=True)
        for _ in range(6):
            desk.go_on()
        assert len(desk.server.side_requests) == 2
        desk.turn(prepare=lambda agent: agent.session.append(Note("sessions.title", {"text": "Mine", "final": True})))
        assert len(desk.server.side_requests) == 2

    def test_a_failure_is_silent(self, desk):
        desk.configure(titles=True, provider={"max_retries": 2})
        desk.server.side_reply = lambda request: error(500, "down")
        done = desk.run("-c", "first words")
        assert (done.returncode, done.stderr, listed(desk)[0][3]) == (0, "", "first words")
