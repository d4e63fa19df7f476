"""Undo never destroys, and never claims more than it did."""

import re
import shutil
import subprocess

import pytest

from enki_tui.features.checkpoints import recording, snapshot, store, unstored, watch
from tests.support.desk import ENKIBALL
from tests.support.files import kept_copies, sh, state, without_git
from tests.support.server import call

pytestmark = pytest.mark.needs("bwrap", "git")


def run_advice(said):
    """The commands that a revert has printed, one a line."""
    commands = re.findall(r"^  (.*)", said, re.MULTILINE)
    subprocess.run(["bash", "-ec", "\n".join(commands)], check=True, capture_output=True)
    return commands


def meanwhile(command, then):
    """The user runs a command while the model thinks."""

    def reply(request):
        subprocess.run(f"sleep 0.05; {command}; sleep 0.05", shell=True, check=True)
        return then

    return reply


def saving(path, text, then):
    """The user saves a file while the model thinks."""

    def reply(request):
        path.write_text(text)
        return then

    return reply


class TestFileTools:
    @pytest.mark.parametrize("obstacle", ["", "too large", "no git"])
    def test_all_that_they_write_is_undone_and_redone(self, desk, monkeypatch, obstacle):
        desk.write(".gitignore", ".env\nbuild/")
        desk.write(".env", "KEY=real").chmod(0o600)
        desk.write("big", "x" * 200)
        theirs = desk.write(desk.outside / "notes", "theirs")
        monkeypatch.setattr(snapshot, "MAX_FILE_BYTES", 100)
        if obstacle == "too large":
            monkeypatch.setattr(snapshot, "MAX_NEW_FILES", 0)
        elif obstacle:
            monkeypatch.setenv("PATH", "")
        before = state(desk.project), state(desk.outside)
        names = (".env", "build/deep/new", "plain", desk.outside / "new/file")
        desk.turn(
            *(call("write_file", path=str(name), content="new") for name in names),
            call("edit", path=str(theirs), old_text="theirs", new_text="ours"),
            call("write_file", path="big", content="more", append=True),
            call("edit", path=".env", old_text="new", new_text="newer"),
            dir_permissions=[str(desk.outside)],
            sandbox=False,
        )
        after = state(desk.project), state(desk.outside)
        assert all(result.ok for result in desk.results)
        said = desk.command("/revert files").text
        assert (state(desk.project), state(desk.outside)) == before
        assert f"Restored: .env, {theirs}, big\n" in said and "Kept" not in said and "no checkpoint" not in said
        desk.command("/redo")
        assert (state(desk.project), state(desk.outside)) == after

    def test_what_a_question_on_the_side_writes_goes_with_the_latest_turn(self, desk, server):
        notes = desk.write("notes", "old")
        agent = desk.library(checkpoints=True)
        server.script("hello", call("write_file", path="notes", content="new"))
        agent.chat("one")
        agent.btw("fix the notes")
        assert notes.read_text() == "new" and agent.revert(files=True) == 1 and notes.read_text() == "old"

    def test_diff_shows_them_too(self, desk):
        desk.write(".gitignore", ".env")
        writes = [call("write_file", path=str(name), content="new\n") for name in (".env", desk.outside / "b")]
        desk.turn(*writes, dir_permissions=[str(desk.outside)])
        patch = desk.command("/diff").text
        assert patch.count("+new") == 2 and f"(outside){desk.outside}/b" in patch

    def test_a_commands_later_change_to_such_a_file_is_undone_and_its_earlier_one_is_named(self, desk):
        desk.write(".gitignore", "*.env")
        first = desk.write("a.env", "0")
        second = desk.write("b.env", "0")
        edits = [call("edit", path=name, old_text="0", new_text="1") for name in ("a.env", "b.env")]
        desk.turn(edits[0], call("run_command", command="echo x | tee -a a.env b.env"), edits[1])
        assert desk.command("/revert").rows == (("would partly restore", "b.env"), ("would restore", "a.env"))
        desk.command("/revert files")
        assert (first.read_text(), second.read_text()) == ("0", "0x\n")

    def test_one_that_is_too_large_to_copy_draws_a_warning(self, desk, monkeypatch):
        monkeypatch.setattr(snapshot, "MAX_FILE_BYTES", 10)
        monkeypatch.setattr(store, "MAX_COPIED_BYTES", 10)
        desk.write("big", "x" * 20)
        desk.use("write_file", path="big", content="small")
        assert "may not be able to restore big" in desk.warnings[0]
        assert desk.command("/revert").rows == (("would keep, not stored", "big"),)


class TestTheUsersSaves:
    @pytest.mark.parametrize(
        "first", [call("run_command", command="touch a"), call("write_file", path="a", content="")]
    )
    @pytest.mark.parametrize(
        "overwriting", [call("run_command", command="echo model > n"), call("write_file", path="n", content="model")]
    )
    @pytest.mark.parametrize("exists", [True, False])
    def test_one_that_the_model_overwrote_comes_back(self, desk, first, overwriting, exists):
        notes = desk.write("n", "old") if exists else desk.project / "n"
        desk.turn(first, saving(notes, "by hand", overwriting))
        assert "model" in notes.read_text()
        assert "Restored to your edit: n\nDeleted: a" in desk.command("/revert files").text
        assert state(desk.project).keys() == {"n"} and notes.read_text() == "by hand"

    def test_one_that_the_model_left_alone_stays(self, desk):
        early = desk.write("early", "old")
        late = desk.write("late", "old")
        command = call("run_command", command="touch a")
        desk.turn(command, saving(early, "mine", command), saving(late, "mine", "done"))
        assert "Kept, changed meanwhile: early, late" in desk.command("/revert files").text
        assert (early.read_text(), late.read_text()) == ("mine", "mine")

    def test_one_that_cannot_be_told_from_a_commands_work_is_put_aside(self, desk):
        notes = desk.write("n", "old")
        desk.turn(call("run_command", command="printf whose > n"), call("write_file", path="n", content="model"))
        assert "versions of n that the turn overwrote" in desk.command("/revert files").text
        assert notes.read_text() == "old" and kept_copies(desk) == {b"whose", b"model"}

    def test_in_a_workspace_too_large_to_watch_it_is_put_aside_too(self, desk, monkeypatch):
        monkeypatch.setattr(watch, "MOST_WATCHED", 0)
        notes = desk.write("n", "old")
        writing = call("write_file", path="n", content="model")
        desk.turn(call("run_command", command="touch a"), saving(notes, "by hand", writing))
        desk.command("/revert files")
        assert b"by hand" in {notes.read_bytes(), *kept_copies(desk)}

    def test_a_formatting_hook_is_not_taken_for_the_user(self, desk):
        desk.configure(hooks={"PostToolUse": [{"matcher": "Edit", "command": "echo formatted >> n"}]})
        notes = desk.write("n", "a b")
        desk.turn(*(call("edit", path="n", old_text=old, new_text="x") for old in ("b", "a ")))
        assert desk.command("/revert files").text.startswith("Restored: n\n") and notes.read_text() == "a b"

    def test_permissions_set_since_stay(self, desk):
        key = desk.write("key", "old")
        sh(desk, "echo new > key")
        key.chmod(0o600)
        desk.command("/revert files")
        assert state(desk.project) == {"key": (b"old", 0o600)}


class TestMoves:
    @pytest.fixture(autouse=True)
    def files(self, desk, monkeypatch):
        monkeypatch.setattr(snapshot, "MAX_FILE_BYTES", 100)
        desk.write(".gitignore", "data/\n.env\nbuild/")
        for name in ("data/a.csv", "data/b.csv", ".env", "tracked", "build/app", desk.outside / "theirs"):
            desk.write(name, f"the only {name}"[-90:])
        desk.write("big", "c" * 200)
        (desk.project / "data").chmod(0o700)

    def run(self, desk, command, **options):
        sh(desk, command, dir_permissions=[str(desk.outside)], **options)

    @pytest.mark.parametrize(
        "move",
        [
            *("mv data dataset", "mkdir r; mv data/a.csv r", "mv .env config", "mv data/a.csv tracked", "mv big large"),
            *("mv ../outside/theirs ours", "mv .env data/env", "mv build/app app", "mv data/* ../outside"),
            *("mv .env old; echo new > .env", "cp -p .env old; echo more >> .env"),
        ],
    )
    def test_a_file_that_was_moved_in_goes_back(self, desk, move):
        before = state(desk.project), state(desk.outside)
        self.run(desk, move)
        after = state(desk.project), state(desk.outside)
        assert "Kept" not in desk.command("/revert files").text
        assert (state(desk.project), state(desk.outside)) == before
        desk.command("/redo")
        assert (state(desk.project), state(desk.outside)) == after

    @pytest.mark.parametrize(
        ("move", "holder"),
        [
            ("gzip -c big > z; rm big", "z"),
            ("tar cf t.tar data/a.csv; rm data/a.csv; gzip t.tar", "t.tar.gz"),
            ("mv ../outside/theirs ours; echo more >> ours", "ours"),
            ("mv build/app app; echo more >> app", "app"),
            ("tar czf out.tgz build; rm -r build", "out.tgz"),
            ("cp .env .env.bak; echo new > .env", ".env.bak"),
            ("mv .env old; echo more >> old; echo new > .env", "old"),
        ],
    )
    def test_one_that_was_changed_on_the_way_stays(self, desk, move, holder):
        self.run(desk, move)
        said = desk.command("/revert files").text
        assert (desk.project / holder).exists() and re.search(f"^Kept, .*{holder}", said, re.MULTILINE)

    def test_it_goes_back_although_a_file_tool_has_filled_its_old_place(self, desk):
        before = state(desk.project)
        desk.turn(call("run_command", command="mv .env old"), call("write_file", path=".env", content="new"))
        assert desk.command("/revert files").text.startswith("Restored: .env\nDeleted: old\n")
        assert state(desk.project) == before

    def test_the_users_own_move_between_calls_stays(self, desk):
        command = call("run_command", command="touch made")
        desk.turn(command, meanwhile("mv data/a.csv data/final; mv data/b.csv b", command))
        desk.command("/revert files")
        assert {"data/final", "b"} <= state(desk.project).keys() and not list(desk.project.glob("data/*.csv"))

    def test_a_file_from_an_installed_package_stays_and_a_deleted_installation_is_named(self, desk):
        subprocess.run(["touch", "-d", "yesterday", desk.write("node_modules/p/patched.js")], check=True)
        self.run(desk, "mv node_modules/p/patched.js ours.js; rm -r node_modules")
        rows = (("gone, never stored", "node_modules/"), ("would keep, may be the only copy", "ours.js"))
        assert desk.command("/revert").rows == rows

    def test_what_a_file_tool_made_is_not_kept_for_something_lost(self, desk):
        desk.turn(call("write_file", path="new.py", content="x"), call("run_command", command="rm .env"))
        assert desk.command("/revert").rows == (("gone, never stored", ".env"), ("would delete", "new.py"))

    def test_it_stays_if_its_old_place_is_taken(self, desk):
        self.run(desk, "mv data/a.csv a")
        self.run(desk, "mv a b")
        desk.write("data/a.csv", "another")
        desk.command("/revert 2 files")
        assert [(desk.project / name).read_text() for name in ("a", "data/a.csv")] == ["the only data/a.csv", "another"]

    @pytest.mark.parametrize("why", ["on the host", "too many to list"])
    def test_it_stays_if_it_came_from_out_of_sight(self, desk, monkeypatch, why):
        source = desk.write(desk.home / "download" if why == "on the host" else "data/a.csv", "precious")
        subprocess.run(["touch", "-d", "yesterday", source], check=True)
        monkeypatch.setattr(unstored, "MOST_LISTED", 10_000 if why == "on the host" else 0)
        self.run(desk, f"mv {source} moved; touch made", sandbox=why != "on the host")
        assert desk.command("/revert").rows == (("would keep, may be the only copy", "moved"), ("would delete", "made"))

    def test_one_that_is_too_large_to_copy_comes_with_its_command(self, desk, monkeypatch):
        monkeypatch.setattr(recording, "_MOST_COPIED_AT_ONCE", 1)
        before = state(desk.project)
        self.run(desk, "mv data/a.csv 'a b'")
        run_advice(desk.command("/revert files").text)
        assert state(desk.project) == before

    def test_what_was_only_copied_unpacked_or_rebuilt_is_no_reason_to_keep_anything(self, desk):
        self.run(desk, "cp -p data/a.csv copy; tar c data/b.csv | tar x --strip-components=1; rm build/app; touch new")
        said = desk.command("/revert files").text
        assert "Deleted: b.csv, copy, new" in said and "Gone, never stored: build/app" in said

    def test_other_changes_in_ignored_folders_and_grants_are_named(self, desk):
        self.run(desk, "echo 1 >> data/a.csv; touch ../outside/new; rm data/b.csv")
        kept = (("would keep, not stored", str(desk.outside / "new")), ("would keep, not stored", "data/a.csv"))
        assert desk.command("/revert").rows == (("gone, never stored", "data/b.csv"), *kept)


@pytest.mark.parametrize(
    "command",
    [
        "chmod 777 key",
        "chmod 644 key",
        "rm key; echo x > key",
        "chmod -R a+rwX .",
        "rm -r *",
        "mkdir -p a/b; chmod 500 a",
    ],
)
def test_permissions_and_empty_folders_are_exact(desk, command):
    for name, mode in {"key": 0o600, "shared": 0o664, "ssh/id": 0o400, "tool": 0o4750, "plain": 0o644}.items():
        desk.write(name, name).chmod(mode)
    (desk.project / "ssh").chmod(0o700)
    (desk.project / "empty/inner").mkdir(parents=True, mode=0o750)
    before = state(desk.project)
    sh(desk, command)
    after = state(desk.project)
    desk.command("/revert files")
    assert state(desk.project) == before != after
    desk.command("/redo")
    assert state(desk.project) == after


class TestGit:
    @pytest.fixture(autouse=True)
    def repository(self, desk):
        desk.write(desk.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
        desk.write("a", "committed")
        desk.repository()
        desk.git("add", "a")
        desk.git("commit", "-qm", "a")
        desk.git("branch", "other", "HEAD~")
        desk.write("a", "uncommitted")

    def git_state(self, desk):
        views = (
            ("show-ref",),
            ("status", "--porcelain", "--branch"),
            ("stash", "list"),
            ("rev-parse", "HEAD"),
            ("show", ":a"),
        )
        return [desk.git(*view) for view in views]

    def run(self, desk, command):
        assert desk.sh(command, {"continue_newest": True, "allow": ["sandbox(git)"]}, needs=["git"]).ok

    @pytest.mark.parametrize(
        "commands",
        [
            ["echo new > a; git commit -qam new"],
            ["git commit -qam one", "touch b; git add b; git commit -qm two; git tag v1"],
            ["git checkout -qb feature", "echo new > a; git commit -qam new"],
            ["git stash -q; git checkout -q other"],
            ["git commit -qam new; git checkout -q --detach other; git branch -qf other main"],
            ["git reset -q --hard HEAD~"],
            ["touch b; git add ."],
            ["git stash -q; echo again > a; git stash -q; git stash drop -q 'stash@{1}'"],
            ["git commit -qam x; git checkout -q other; echo y > a; git add a; git commit -qm y; ! git merge main"],
        ],
    )
    @pytest.mark.parametrize("has_staged", [False, True])
    def test_what_is_left_is_told_to_both_and_its_command_works(self, desk, server, commands, has_staged):
        if has_staged:
            desk.git("add", "a")
            desk.write("a", "and more")
        files = without_git(state(desk.project))
        git = self.git_state(desk)
        for command in commands:
            self.run(desk, command)
        assert desk.command(f"/revert {len(commands)}").rows[0][0] == "left to you"
        said = desk.command(f"/revert {len(commands)} files").text
        desk.go_on()
        assert re.search("The repository is not put back: .*(\n  .*)+", said)[0] in server.requests[-1].text
        run_advice(said)
        assert self.git_state(desk) == git and without_git(state(desk.project)) == files

    def test_no_command_is_given_that_would_drop_the_users_commit(self, desk):
        self.run(desk, "git commit -qam model")
        desk.git("commit", "-q", "--allow-empty", "-m", "mine")
        said = desk.command("/revert files").text
        assert "other changes too" in said and "git reset" not in said

    @pytest.mark.parametrize("needs", [[], ["git"]])
    @pytest.mark.parametrize(
        "users",
        [
            "git checkout -qb mine; git commit -qam mine",
            "git stash -q",
            "git -C ../outside/w commit -qm x --allow-empty",
        ],
    )
    def test_the_users_own_git_work_in_the_turn_is_not_taken_for_the_turns(self, desk, needs, users):
        desk.git("worktree", "add", "-q", desk.outside / "w", "other")
        command = call("run_command", command="touch b", needs=needs)
        desk.turn(command, meanwhile(users, command), allow=["sandbox(git)"])
        assert run_advice(desk.command("/revert files").text) in ([], ["git reflog"])

    def test_stashes_that_were_cleared_can_all_be_had_again(self, desk):
        for text in "xyz":
            desk.write("a", text)
            desk.git("stash")
        stashes = desk.git("stash", "list", "--format=%H")
        self.run(desk, "git stash clear")
        run_advice(desk.command("/revert files").text)
        assert desk.git("stash", "list", "--format=%H") == stashes

    def test_a_turn_that_only_looked_says_nothing_of_it(self, desk):
        self.run(desk, "git status; git gc -q; touch b")
        desk.git("commit", "-qam", "mine")
        assert desk.command("/revert").rows == (("would delete", "b"),)

    @pytest.fixture
    def nested(self, desk):
        desk.git("clone", "-q", ".", "vendor/lib")
        desk.write("vendor/lib/.gitignore", "local")
        desk.write("vendor/lib/local", "ignored")
        return desk.project / "vendor/lib"

    def test_one_that_was_moved_and_committed_to_is_not_called_new(self, desk, nested):
        commit = desk.git("rev-parse", "HEAD", cwd=nested)
        sh(desk, "mv vendor/lib lib; git -C lib commit -qm x --allow-empty", sandbox=False)
        assert run_advice(desk.command("/revert files").text) == [f"git -C vendor/lib reset -q {commit[:12]}"]

    @pytest.mark.parametrize(
        ("ignored", "move"), [("", "vendor third"), ("vendor/", "vendor/lib lib"), ("x/", "vendor x")]
    )
    def test_a_nested_repository_that_was_moved_goes_back(self, desk, nested, ignored, move):
        desk.write(".gitignore", ignored)
        before = state(desk.project)
        sh(desk, f"mv {move}", sandbox=not ignored)
        after = state(desk.project)
        said = desk.command("/revert files").text
        assert state(desk.project).items() >= before.items() and "The repository" not in said
        desk.command("/redo")
        assert state(desk.project) == after

    def test_one_that_was_deleted_comes_with_the_way_to_its_history(self, desk, nested):
        commit = desk.git("rev-parse", "HEAD", cwd=nested)
        sh(desk, "rm -rf vendor", sandbox=False)
        said = desk.command("/revert files").text
        assert "The repository in vendor/lib/ was deleted" in said and run_advice(said)
        assert desk.git("rev-parse", "HEAD", cwd=nested) == commit and (nested / "a").read_text() == "committed"

    def test_one_that_was_made_is_named(self, desk):
        sh(desk, "git init -q made; touch made/file")
        assert run_advice(desk.command("/revert files").text) == ["rm -rf made/.git"]

    def test_but_not_for_deleting_once_the_user_has_committed_in_it(self, desk):
        sh(desk, "git init -q made")
        desk.git("commit", "-q", "--allow-empty", "-m", "mine", cwd=desk.project / "made")
        said = desk.command("/revert files").text
        assert "The repository in made/" in said and "rm -rf" not in said


class TestAFolderOfARepository:
    @pytest.mark.parametrize(
        ("file", "rule"), [(".gitignore", "target/"), (".gitignore", "/crates/*/target"), (".git/info/exclude", "*.o")]
    )
    def test_the_ignore_rules_above_it_count(self, desk, monkeypatch, file, rule):
        monkeypatch.setattr(snapshot, "MAX_NEW_FILES", 3)
        desk.repository()
        desk.write(file, rule)
        for number in range(5):
            desk.write(f"crates/a/target/{number}.o")
        source = desk.write("crates/a/main.rs", "1")
        sh(desk, "echo 2 > main.rs", cwd=source.parent)
        desk.command("/revert files", cwd=source.parent)
        assert source.read_text() == "1" and not desk.warnings

    @pytest.mark.parametrize("rule", ["work/", "*"])
    def test_unless_they_ignore_all_of_it(self, desk, rule):
        desk.repository()
        desk.write(".gitignore", rule)
        source = desk.write("work/here/main.rs", "1")
        sh(desk, "echo 2 > main.rs", cwd=source.parent)
        desk.command("/revert files", cwd=source.parent)
        assert source.read_text() == "1"


def test_a_link_that_takes_a_folders_place_is_not_written_through(desk):
    desk.write("dir/file", "old")
    sh(desk, "rm dir/file")
    shutil.rmtree(desk.project / "dir")
    (desk.project / "dir").symlink_to(desk.outside)
    assert "dir/file (Not a directory)" in desk.command("/revert files").text and not list(desk.outside.iterdir())


@pytest.mark.needs("unshare")
@pytest.mark.parametrize(
    ("mode", "command", "said"),
    [(0o555, "echo new > r/f", "Restored: r/f"), (0o000, "chmod 755 r", "Kept, not stored: r/f")],
)
def test_folders_that_are_closed_to_their_owner(desk, server, mode, command, said):
    def as_a_user(*arguments, **options):
        argv = ["unshare", "--map-user=1000", "--map-group=1000", ENKIBALL, "--no-sandbox", *arguments]
        return subprocess.run(argv, capture_output=True, text=True, check=True, **options).stdout

    file = desk.write("r/f", "old")
    file.parent.chmod(mode)
    server.script(call("run_command", command=command))
    as_a_user("-c", "go", stdin=subprocess.DEVNULL)
    assert said in as_a_user("--cli", "--continue", input="/revert files\n")
    assert file.parent.stat().st_mode & 0o777 == mode
    file.parent.chmod(0o700)
    assert file.read_text() == "old"
