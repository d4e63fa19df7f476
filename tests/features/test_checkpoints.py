import os
import shutil
import subprocess
import time

import pytest

from enki_tui.core.views import Offer, Redraw
from enki_tui.features.checkpoints import snapshot
from tests.support.files import sh, state, stores
from tests.support.server import Say, call
from tests.support.terminal import eventually

pytestmark = pytest.mark.needs("bwrap", "git")


@pytest.mark.parametrize("in_git", [False, True])
@pytest.mark.parametrize(
    "mess",
    [
        "echo new > a.txt; rm dir/b.txt; mkdir -p x/y; touch x/y/z empty/c",
        "rm -r dir; echo file > dir; rm a.txt; mkdir a.txt; touch a.txt/in",
        "rm -r dir; ln -s ../outside dir; rm link; echo plain > link",
        "chmod +x a.txt; chmod -x run.sh; rm key; ln -sf run.sh link",
        r"mv a.txt $'odd\n\xff *'; touch ./-rf ':(top)x' 中文; sed -i s/b/B/ crlf.txt",
        "echo changed > nested/file; touch nested/new",
    ],
)
def test_revert_and_redo_are_exact(desk, in_git, mess):
    for name in ("a.txt", "dir/b.txt", "nested/file"):
        desk.write(name, name)
    desk.write("crlf.txt", "a\r\nb\r\n")
    desk.write(".gitattributes", "* text=auto ident filter=none")
    desk.write("run.sh").chmod(0o755)
    desk.write("key").chmod(0o600)
    (desk.project / "link").symlink_to("a.txt")
    (desk.project / "empty").mkdir()
    (desk.project / "dir").chmod(0o700)
    desk.git("init", "-q", "nested")
    if in_git:
        desk.repository()
    before = state(desk.project)
    sh(desk, mess)
    after = state(desk.project)
    assert isinstance(desk.command("/revert"), Offer) and state(desk.project) == after != before
    desk.command("/revert files")
    assert state(desk.project) == before and not list(desk.outside.iterdir())
    desk.command("/redo")
    assert state(desk.project) == after
    desk.command("/revert files")
    assert state(desk.project) == before


def test_the_users_edits_between_turns_are_never_touched(desk):
    _, both, theirs = (desk.write(name, "0") for name in ("ours", "both", "theirs"))
    sh(desk, "echo 1 > ours; echo 1 > both; echo 1 > made")
    for path in (both, theirs, desk.project / "made", desk.project / "fresh"):
        path.write_text("mine")
    desk.go_on(call("write_file", path="ours", content="2"), call("run_command", command="echo 2 > both"))
    offer = desk.command("/revert 2")
    assert set(offer.rows) == {
        ("would restore", "ours"),
        ("would restore to your edit", "both"),
        ("would keep, both changed", "made"),
    }
    assert "while a command ran count as the turn's" in offer.remark and "ignored files" in offer.remark
    assert "both changed: made\nRestored to your edit: both" in desk.command(offer.options[0].command).text
    files = {path.name: path.read_text() for path in desk.project.iterdir()}
    assert files == {"ours": "0", "both": "mine", "theirs": "mine", "made": "mine", "fresh": "mine"}


def test_redo_spares_an_edit_made_since(desk):
    sh(desk, "echo 1 > a; echo 1 > b")
    desk.command("/revert files")
    desk.write("a", "mine")
    assert "both changed: a" in desk.command("/redo").text
    assert [(desk.project / name).read_text() for name in "ab"] == ["mine", "1\n"]


def test_a_file_that_only_came_into_view_is_not_deleted(desk, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_FILE_BYTES", 100)
    desk.write(".gitignore", ".env\nbuild/\n*.log\n")
    for name in (".env", "build/out", "logs/a.log", "grows"):
        desk.write(name, "precious")
    desk.write("shrinks", "x" * 200)
    sh(desk, "echo > .gitignore; echo small > shrinks; seq 99 > grows; touch logs/new")
    rows = desk.command("/revert").rows
    kept = {name for action, name in rows if action == "would keep, not stored"}
    assert kept == {".env", "build/out", "logs/a.log", "grows", "shrinks"} and ("would delete", "logs/new") in rows
    desk.command("/revert files")
    assert all((desk.project / name).exists() for name in kept) and not (desk.project / "logs/new").exists()


def test_a_turn_that_ignores_everything_is_still_undone(desk):
    kept = desk.write("kept", "0")
    sh(desk, "echo '*' > .gitignore; echo 1 > kept")
    sh(desk, "true")
    desk.command("/revert 2 files")
    assert kept.read_text() == "0"


def test_keeping_the_files_tells_the_model(desk):
    desk.turn("first")
    sh(desk, "touch made")
    view = desk.command("/revert chat")
    assert (desk.project / "made").exists() and [message.text for message in view.returned] == ["go"]
    desk.go_on()
    assert "not as they were: made" in desk.server.requests[-1].text and "touch" not in desk.server.requests[-1].text


def test_only_turns_that_may_write_take_one(desk):
    desk.use("list_dir")
    desk.sh("true", {"mode": "plan"})
    desk.use("write_file", path="/tmp/note", content="x")
    assert not stores(desk) and isinstance(desk.command("/revert"), Redraw)


def test_the_projects_own_git_settings_are_not_obeyed(desk):
    desk.repository()
    for key in ("core.fsmonitor", "filter.x.clean", "diff.x.textconv", "diff.external"):
        desk.git("config", key, f"touch {desk.outside}/ran; cat")
    desk.write(".gitattributes", "* filter=x diff=x")
    shutil.copy(desk.project / ".git/config", desk.home / ".gitconfig")
    sh(desk, "echo 1 > a")
    assert "+1" in desk.command("/diff").text
    desk.command("/revert files")
    assert not (desk.outside / "ran").exists() and not (desk.project / "a").exists()


def test_the_home_folders_dotfiles_are_not_stored(desk):
    desk.write(desk.home / ".ssh/id", "a key")
    desk.write(desk.home / ".gitignore", "!*")
    desk.sh("touch a", {"cwd": desk.home})
    assert subprocess.check_output(["git", "--git-dir", stores(desk)[0], "ls-files"], text=True) == "a\n"


def test_a_huge_workspace_switches_them_off_with_one_notice(desk, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_NEW_FILES", 3)
    for name in "abcd":
        desk.write(name)
    desk.turn(call("run_command", command="rm a"), call("write_file", path="e", content="x"))
    assert len(desk.warnings) == 1 and "over 3 new files" in desk.warnings[0] and all(r.ok for r in desk.results)
    assert desk.command("/revert").rows == (("would delete", "e"),) and "no checkpoint" in desk.command("/diff").title


def test_they_can_be_switched_off(desk):
    desk.configure(checkpoints=False)
    sh(desk, "touch a")
    assert desk.command("/diff").failed and "no checkpoint" in desk.command("/revert").remark and not stores(desk)


def test_a_killed_turn_is_undone_but_for_what_the_user_did_after(desk):
    changed = desk.write("changed", "0")
    mine = desk.write("mine", "0")
    photos = desk.write(desk.outside / "photos/p.jpg").parent
    dropped = desk.write("dropped")
    desk.server.script(call("run_command", command="echo 1 > changed; touch started; sleep 60"))
    process = desk.start("-c", "go")
    assert eventually((desk.project / "started").exists)
    process.kill()
    process.wait()
    time.sleep(1.2)  # What changes within a second of the turn's last sign of life counts as the turn's.
    mine.write_text("my edit")
    photos.rename(desk.project / "photos")
    dropped.unlink()
    desk.command("/revert files")
    assert (changed.read_text(), mine.read_text()) == ("0", "my edit")
    assert set(state(desk.project)) == {"changed", "mine", "photos", "photos/p.jpg"}


def test_a_killed_turns_move_into_a_grant_is_undone_by_a_run_without_that_grant(desk):
    desk.write(".gitignore", ".env")
    secret = desk.write(".env", "the only copy")
    desk.write(desk.outside / "theirs")
    desk.server.script(call("run_command", command="mv .env ../outside/env; touch started; sleep 60"))
    process = desk.start("-c", "go", "--dir-permission", desk.outside)
    assert eventually((desk.project / "started").exists)
    process.kill()
    process.wait()
    assert "Gone" not in desk.command("/revert files").text
    assert secret.read_text() == "the only copy"
    assert set(state(desk.outside)) == {"theirs"}


def test_a_change_that_keeps_size_and_time_is_undone_even_within_one_second(desk):
    time.sleep(1 - time.time() % 1)  # Git would notice the change if a new second began in between.
    target = desk.write("target", "old")
    source = desk.write("source", "new")
    for path in (target, source):
        os.utime(path, (1_000_000_000, 1_000_000_000))
    sh(desk, "cp -p source target")
    assert desk.command("/revert files").text.startswith("Restored: target\n")
    assert target.read_text() == "old"


def test_an_interrupted_turn_ends_with_a_checkpoint(desk):
    assert desk.turn(call("run_command", command="touch a; sleep 60"), timeout=3).stop == "timeout"
    desk.write("later")
    assert desk.command("/revert").rows == (("would delete", "a"),)


def test_diff_shows_the_sessions_net_changes(desk):
    desk.write("a", "one\n")
    sh(desk, "echo two > a; touch brief")
    desk.write("mine")
    sh(desk, "echo three > a; rm brief; mkdir sub; echo new > sub/b")
    patch = desk.command("/diff")
    assert "2 files" in patch.title and "-one\n+three" in patch.text and "mine" not in patch.text
    assert "three" not in desk.command("/diff sub/").text
    desk.command("/revert 2 files")
    assert "changed no file" in desk.command("/diff").text


def test_the_ledger_names_what_commands_changed(desk):
    desk.write("old.txt")
    sh(desk, "rm old.txt; touch earlier.txt")
    desk.configure(model={"context_window": 6_000})
    chatter = [Say("I wonder. " * 200, [("list_dir", {"depth": 1, "glob": f"{n}"})]) for n in range(20)]
    desk.go_on(call("run_command", command="touch now.txt"), *chatter)
    assert "changed:\nearlier.txt\nold.txt (gone)\nnow.txt" in desk.server.requests[-1].text
    assert ("would delete", "now.txt") in desk.command("/revert").rows


def test_old_checkpoints_are_pruned_and_a_damaged_index_is_rebuilt(desk):
    desk.write("a", "the first version")
    sh(desk, "echo 1 > a")
    (store,) = stores(desk)
    forgotten = desk.write(store.with_name("other") / "lock")
    blob = desk.git("hash-object", desk.write(desk.outside / "copy", "the first version")).strip()
    for path in (*store.glob("trees/*"), store / "pruned", forgotten):
        os.utime(path, (0, 0))
    (store / "index").write_text("damaged" * 99)
    sh(desk, "echo 2 > a")
    assert not (store / "objects" / blob[:2] / blob[2:]).exists() and stores(desk) == [store]
    assert "no checkpoint" in desk.command("/revert 2").remark
    desk.command("/revert files")
    assert (desk.project / "a").read_text() == "1\n"


def test_a_commands_change_to_an_ignored_file_is_named_and_a_committed_one_is_undone(desk):
    desk.repository()
    for name, content in {".gitignore": ".env\n*.lock", ".env": "0", "a.lock": "0", "x/__pycache__/a": "0"}.items():
        desk.write(name, content)
    desk.git("add", "-f", "a.lock")
    sh(desk, "echo 1 | tee .env a.lock new; rm -r x/__pycache__")
    assert desk.command("/revert").rows == (
        ("would keep, not stored", ".env"),
        ("would restore", "a.lock"),
        ("would delete", "new"),
    )


def test_a_turn_that_makes_too_many_files_is_still_undone_for_the_others(desk, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_NEW_FILES", 5)
    kept = desk.write("kept")
    sh(desk, "rm kept; touch {1..9}")
    assert "not stored: 1, 2" in desk.command("/revert files").text and kept.exists()


def test_an_offer_holds_only_for_the_turns_it_showed_and_the_files_can_come_back_later(desk):
    sh(desk, "touch a")
    stale = desk.command("/revert").options[0].command
    sh(desk, "touch b")
    desk.command(desk.command(stale).options[0].command)
    desk.go_on()
    assert desk.command("/redo").failed and set(state(desk.project)) == {"a"}
    assert "Restored: b" in desk.command("/redo files").text
