"""A first checkpoint that borrows from the project's git. Here every project counts as large."""

import os
import shutil
import time

import pytest

from enki_tui.core.events import SlowWork
from enki_tui.features.checkpoints import borrowing, snapshot, store
from enki_tui.features.checkpoints.feature import Checkpoints
from tests.support.server import call

pytestmark = pytest.mark.needs("git", "bwrap")
FILES = {"a.txt": b"one\r\ntwo\r\n", "sub/b.txt": b"plain\n", "empty": b"", "名字 x": b"odd\n"}


@pytest.fixture(autouse=True)
def large(monkeypatch):
    monkeypatch.setattr(borrowing, "LEAST_INDEX_BYTES", 0)
    monkeypatch.setattr(snapshot, "MAX_NEW_FILES", 3)


def commit(desk, *settings):
    for name, content in FILES.items():
        os.utime(desk.write(name, content), (1e9, 1e9))
    (desk.project / "link").symlink_to("a.txt")
    desk.git(*settings, "add", ".")
    desk.git("commit", "-qm", "files")
    later = time.time() + 2  # Or the files would count as changed since the index was written.
    os.utime(desk.project / ".git/index", (later, later))


def destroy(desk, **arguments):
    assert desk.sh("rm -r *", {"allow": ["sandbox(git)"]}, **arguments).ok


def restored(desk):
    desk.command("/revert files")
    return {name: (desk.project / name).read_bytes() for name in FILES if (desk.project / name).exists()}


def packs(desk):
    return list(desk.home.glob(".cache/enkiball/checkpoints/*/objects/pack/*.pack"))


@pytest.mark.parametrize("is_packed", [False, True])
def test_undo_outlasts_the_projects_git_and_covers_what_is_not_committed(desk, is_packed):
    desk.repository()
    commit(desk)
    desk.git("update-index", "--assume-unchanged", "sub/b.txt")
    if is_packed:
        desk.git("gc", "-q")
    mine = {"sub/b.txt": b"mine!\n", "empty": b"not any more"}
    for name, content in mine.items():
        desk.write(name, content)
    destroy(desk)
    assert not desk.warnings and packs(desk)
    shutil.rmtree(desk.project / ".git")
    assert restored(desk) == FILES | mine and (desk.project / "link").is_symlink()
    assert "checkpoint" not in "".join(check.name for check in desk.command("/doctor").checks if not check.ok)


def test_a_command_that_may_write_to_git_waits_for_the_copy(desk):
    desk.repository()
    commit(desk)
    assert desk.sh("rm -r * .git/objects/??", {"allow": ["sandbox(git)"]}, needs=["git"]).ok
    assert restored(desk) == FILES


@pytest.mark.parametrize("how", ["attributes", "config", "filter"])
def test_files_that_git_has_converted_come_back_byte_for_byte(desk, monkeypatch, how):
    monkeypatch.setattr(snapshot, "MAX_NEW_FILES", 9)
    desk.repository()
    if how == "config":
        desk.git("config", "core.autocrlf", "input")
    else:
        desk.git("config", "filter.up.clean", "tr a-z A-Z")
        desk.write(".gitattributes", "*.txt text\n" if how == "attributes" else "*.txt filter=up\n")
    commit(desk)
    destroy(desk)
    assert not desk.warnings and restored(desk) == FILES


def test_a_conversion_that_left_no_sign_is_reported_and_checked_for_next_time(desk):
    desk.repository()
    commit(desk, "-c", "core.autocrlf=input")
    desk.sh("touch new")
    assert "other line ends" in desk.warnings[0]
    destroy(desk)
    assert not desk.warnings and restored(desk) == FILES


def test_a_copy_that_a_kill_prevented_is_made_by_the_next_run(desk, monkeypatch):
    async def nothing(*_):
        pass

    desk.repository()
    commit(desk)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "_end_span", nothing)
        patch.setattr(store.ShadowStore, "try_to_keep_borrowed", nothing)
        desk.sh("true")
    assert not packs(desk)
    destroy(desk)
    assert not desk.warnings and restored(desk) == FILES


def test_a_damaged_pack_is_replaced(desk):
    desk.repository()
    commit(desk)
    desk.sh("true")
    (pack,) = packs(desk)
    pack.chmod(0o600)
    pack.write_bytes(pack.read_bytes()[:30])
    destroy(desk)
    assert "1 pack broken" in desk.warnings[0] and restored(desk) == FILES


def test_a_slow_checkpoint_says_so(desk, monkeypatch):
    monkeypatch.setattr("enki_tui.core.waiting.SLOW_SECONDS", 0)
    desk.turn(call("run_command", command="true"))
    said = [event.text for event in desk.events if isinstance(event, SlowWork)]
    assert said[:2] == ["Taking a checkpoint for undo", ""] and said[-1] == ""


@pytest.mark.parametrize(
    ("attribute", "content"),
    [("filter=lfs", b"x" * 128), ("working-tree-encoding=UTF-16LE", "你好a\n".encode("utf-16-le"))],
)
def test_a_conversion_that_keeps_the_size_is_not_borrowed(desk, monkeypatch, attribute, content):
    monkeypatch.setattr(snapshot, "MAX_NEW_FILES", 9)
    monkeypatch.setitem(FILES, "same", content)
    desk.repository()
    desk.write(".gitattributes", f"same {attribute}\n")
    for key, value in (("process", ""), ("clean", "tr x p"), ("required", "false")):
        desk.git("config", f"filter.lfs.{key}", value)
    commit(desk)
    destroy(desk)
    assert not desk.warnings and restored(desk) == FILES


def test_a_file_that_grows_meanwhile_spoils_nothing(desk, monkeypatch):
    def look_at(self, *arguments, real=snapshot._SeenFiles.look_at):
        with open(desk.project / ".log", "a") as log:
            log.write("more")
        real(self, *arguments)

    desk.repository()
    commit(desk)
    desk.write(".log")
    monkeypatch.setattr(snapshot._SeenFiles, "look_at", look_at)
    destroy(desk)
    assert not desk.warnings and restored(desk) == FILES


def test_a_sparse_index_is_not_borrowed(desk, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_NEW_FILES", 9)
    desk.repository()
    desk.write("left-out/c.txt")
    commit(desk)
    desk.git("sparse-checkout", "set", "--sparse-index", "sub")
    destroy(desk)
    assert not desk.warnings and restored(desk) == FILES
