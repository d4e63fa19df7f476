"""/diff by scope, and taking back a file or a hunk."""

import asyncio

import pytest

from enki_tui.core.diffs import parse_diff
from enki_tui.core.errors import ConfigError
from tests.support.server import call

pytestmark = pytest.mark.needs("git", "bwrap")
LINES = "".join(f"line {n}\n" for n in range(1, 31))


def sh(command):
    return call("run_command", command=command)


def read(desk, name):
    return (desk.project / name).read_bytes()


def undo_hunk(desk, scope, place, before=lambda: None):
    async def run():
        agent = desk.agent(continue_newest=True)
        try:
            review = desk.controller.review
            (file,) = parse_diff((await review.changes(scope)).patch)
            before()
            return await review.undo_hunk(scope, file, file.hunks[place])
        finally:
            await agent.close()

    return asyncio.run(run())


def test_the_three_scopes(desk):
    desk.repository()
    desk.write('名 "字".txt', "by the user\n")
    desk.turn(sh("echo 1 > first"))
    desk.go_on(sh("echo 2 > second"))
    names = {
        scope: [file.name for file in parse_diff(desk.command(f"/diff {scope}").text)] for scope in ("turn", "", "HEAD")
    }
    assert names == {"turn": ["second"], "": ["first", "second"], "HEAD": ["first", "second", '名 "字".txt']}
    assert "no such commit" in desk.command("/diff nonsense").text


def test_restore_keeps_the_conversation_and_tells_the_model_also_after_a_restart(desk, server):
    desk.write("dir/a", "old\n")
    desk.turn(sh("rm -r dir; echo new > b; echo c > c"))
    assert "changes to dir/a, b" in desk.command("/restore dir/a b").text.replace("b, dir/a", "dir/a, b")
    assert read(desk, "dir/a") == b"old\n" and not (desk.project / "b").exists() and read(desk, "c")
    assert [file.name for file in parse_diff(desk.command("/diff").text)] == ["c"]
    desk.go_on()
    assert "took back the changes to" in server.requests[-1].text and "rm -r dir" in server.requests[-1].raw.decode()
    assert "no change to take back" in desk.command("/restore b").text


def test_restore_leaves_a_file_that_the_user_has_changed_since(desk):
    desk.turn(sh("echo new > a"))
    desk.write("a", "mine\n")
    assert "both changed" in desk.command("/restore a").text and read(desk, "a") == b"mine\n"


def test_restore_from_a_commit(desk):
    desk.repository()
    for name in ("a", "gone"):
        desk.write(name, LINES)
    desk.git("add", ".")
    desk.git("commit", "-qm", "files")
    desk.turn(sh("echo more >> a; rm gone; echo new > new"))
    assert not desk.command("/restore HEAD .").failed and not desk.git("status", "--porcelain")


@pytest.mark.parametrize(
    "content", [LINES.encode(), LINES.replace("\n", "\r\n").encode(), LINES.encode()[:-1].replace(b"ne 29", b"\xe9")]
)
@pytest.mark.parametrize("place", [0, 1])
def test_a_hunk_goes_back_byte_for_byte_and_the_turn_can_still_be_reverted(desk, content, place):
    desk.write("a", content)
    desk.turn(sh("sed -i 's/line 3\\b/third/; s/line 30/last/' a"))
    undo_hunk(desk, "session", place)
    assert read(desk, "a") == (
        content.replace(b"line 30", b"last") if place == 0 else content.replace(b"line 3", b"third", 1)
    )
    desk.command("/revert files")
    assert read(desk, "a") == content


def test_a_hunk_is_found_where_it_has_moved_and_not_where_it_was_edited(desk):
    desk.write("a", LINES)
    desk.turn(sh("sed -i 's/line 9/ninth/' a"))
    changed = read(desk, "a")
    with pytest.raises(ConfigError, match="has changed"):
        undo_hunk(desk, "turn", 0, lambda: desk.write("a", changed.replace(b"ninth", b"mine")))
    undo_hunk(desk, "turn", 0, lambda: desk.write("a", b"above\n" + changed))
    assert read(desk, "a") == b"above\n" + LINES.encode()


def test_the_preview_of_a_revert_has_the_diff_and_claims_nothing(desk):
    desk.write("a", "old\n")
    desk.turn(sh("echo new > a"))
    offer = desk.command("/undo")
    assert offer.rows == (("would restore", "a"),) and "-new\n+old" in offer.diff
    assert desk.command("/rewind").rows == (("1", "go"),) and "Exported" in desk.command("/export").text


def commit_all(desk):
    desk.git("add", ".")
    desk.git("commit", "-qm", "files")


def test_a_commit_brings_back_modes_links_binaries_and_filtered_files(desk):
    desk.repository()
    desk.write(".gitattributes", "crlf text eol=crlf\n")
    for name, content in {"script": b"true\n", "crlf": b"a\r\n", "binary": b"\0\1"}.items():
        desk.write(name, content)
    (desk.project / "script").chmod(0o755)
    (desk.project / "link").symlink_to("script")
    commit_all(desk)
    desk.turn(sh("rm script link crlf; echo >> binary"))
    assert not desk.command("/restore HEAD .").failed and not desk.git("status", "--porcelain")
    assert read(desk, "crlf") == b"a\r\n" and (desk.project / "link").is_symlink()


def test_a_commit_cannot_name_a_path_outside_or_a_protected_one(desk):
    desk.repository()
    planted = desk.write(f"(outside){desk.outside}/planted", "x\n")
    hook = desk.write(".enkiball/enki.json", "{}")
    commit_all(desk)
    planted.unlink()
    hook.unlink()
    assert "protected" in desk.command("/restore HEAD .").text and not planted.exists()
    assert not desk.command("/restore HEAD '(outside)'").failed
    assert planted.exists() and not (desk.outside / "planted").exists() and not hook.exists()


def test_a_tracked_file_that_is_hidden_is_left_out(desk):
    desk.repository()
    for name in ("a", "private.key", "vault/one"):
        desk.write(name, "old\n")
    commit_all(desk)
    for name in ("a", "private.key", "vault/one"):
        desk.write(name, "new\n")
    assert [file.name for file in parse_diff(desk.command("/diff HEAD", hide=["*.key", "vault"]).text)] == ["a"]


def test_restoring_a_link_leaves_its_target(desk):
    desk.turn(sh("echo work > a; ln -s a link"))
    desk.command("/restore link")
    assert read(desk, "a") == b"work\n" and not (desk.project / "link").is_symlink()


def test_restoring_an_earlier_turns_file_is_no_change_of_the_last_turn(desk):
    desk.turn(sh("echo 1 > a"))
    desk.go_on(sh("echo 2 > b"))
    desk.commands("/restore a", "/revert files")
    assert not list(desk.project.glob("[ab]"))


@pytest.mark.parametrize("scope", ["", "turn"])
def test_a_renamed_file_gets_its_old_name_back(desk, scope):
    desk.write("a.txt", LINES)
    desk.turn(sh("mv a.txt b.txt"))
    said = desk.command(f"/restore {scope} b.txt").text
    assert read(desk, "a.txt") == LINES.encode() and not (desk.project / "b.txt").exists()
    assert "no change" not in said


@pytest.mark.parametrize("scope", ["", "HEAD"])
def test_a_mistyped_path_among_others_is_named(desk, scope):
    desk.repository()
    desk.turn(sh("echo 1 > a.txt; echo 2 > b.txt"))
    assert "no change to take back in b.tx." in desk.command(f"/restore {scope} a.txt b.tx").text
    assert not (desk.project / "a.txt").exists() and (desk.project / "b.txt").exists()


@pytest.mark.parametrize("command", ["echo changed > .env", "rm .env"])
def test_a_diff_names_the_ignored_files_that_a_command_has_changed(desk, command):
    desk.write(".gitignore", ".env\n")
    desk.write(".env", "KEY=1\n")
    desk.turn(sh(command))
    said = desk.command("/diff turn").text
    assert "not shown: .env." in said and "changed no file" not in said


def test_a_diff_and_a_revert_say_that_a_command_has_run_between_turns(desk, server):
    async def run():
        agent = desk.agent()
        try:
            server.script(call("run_command", command="sleep 600", background=True))
            await desk.send()
            await desk.type("/tasks stop all")
            await desk.send()
            return [(await desk.type(line)).text for line in ("/diff", "/diff turn", "/revert 2 files")]
        finally:
            await agent.close()

    assert ["whatever t1 (sleep 600) changed" in text for text in asyncio.run(run())] == [True, False, True]
