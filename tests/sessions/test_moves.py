"""Sessions, memories and checkpoints follow a project that has moved."""

import contextlib
import json
import os
import shutil
import sqlite3
import time

import pytest

from enki_tui import SessionStore
from enki_tui.agent.sessions import Sessions
from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.features.checkpoints.moving import MovingStores
from tests.sessions.test_old_format import old_session, png
from tests.support.server import call
from tests.tui.test_projects_in_a_terminal import answer

pytestmark = pytest.mark.needs("git", "bwrap")


@pytest.fixture
def enter(desk, monkeypatch):
    def enter(folder):
        folder.mkdir(parents=True, exist_ok=True)
        desk.project = folder
        monkeypatch.chdir(folder)

    return enter


@pytest.fixture
def move(desk, enter):
    def move(name="renamed", folder=None, into="."):
        target = desk.home.parent / name
        target.parent.mkdir(parents=True, exist_ok=True)
        (folder or desk.project).rename(target)
        enter(target / into)

    return move


def session(desk, *replies, prompt="about walruses", **options):
    before = set(desk.logs)
    desk.turn(*replies, prompt=prompt, **options)
    return (set(desk.logs) - before).pop().stem


def working_session(desk):
    desk.write("notes.txt", "mine\n")
    saving = call("memory", action="save", text="The host is called heron.")
    return session(desk, saving, call("write_file", path="new.txt", content="made\n"), "done")


def listed(desk, *query):
    return [line.split("\t")[0] for line in desk.run("--list-sessions", *query).stdout.splitlines()]


def remembers(desk):
    return "heron" in desk.use("memory", {"save_session": False}, action="search", text="host").text


def hints(desk):
    return desk.run("--list-sessions").stderr


def test_all_that_belongs_to_a_session_follows_it(desk, server, move):
    image = desk.write("a.png", png())
    counting = [call("agent", prompt="count"), call("run_command", command="echo $((4000 + 117)) otters"), "counted"]
    first = session(desk, *counting, "done", images=[image])
    content = desk.logs[0].read_bytes()
    old = desk.project
    assert listed(desk, "walruses") == [first]
    move()
    done = desk.run("--headless", "-c", "go on", "--resume", first)
    assert done.returncode == 0 and f"has moved from {old} to {desk.project}." in done.stderr
    request = server.requests[-1]
    assert request.extends(server.requests[-2]) and b"data:image/png" in request.raw
    assert f"Workspace: {desk.project} " in request.text and "had another workspace" in request.text
    (log,) = desk.logs
    assert log.read_bytes().startswith(content) and log.with_suffix(".audit").read_text().count("\n") == 2
    assert [path.name for path in log.parent.parent.glob("*/")] == [log.parent.name]
    assert listed(desk) == listed(desk, "walruses") == [first]
    assert "4117 otters" in desk.use("recall", {"continue_newest": True}, query="otters").text
    assert f"in {desk.project}," in desk.run("--export", first).stdout.replace("\\", "")
    with contextlib.closing(sqlite3.connect(log.parent.with_name("index-2.sqlite"))) as db:
        assert db.execute("SELECT cwd FROM sessions WHERE cwd NOT NULL").fetchall() == [(str(desk.project),)]


@pytest.mark.parametrize("has_its_own", [False, True])
def test_memories_and_checkpoints_follow(desk, move, has_its_own):
    first = working_session(desk)
    move()
    if has_its_own:
        second = session(desk, call("write_file", path="later.txt", content="x"))
    assert not remembers(desk)
    desk.command("/revert 1 files", resume=first)
    assert not (desk.project / "new.txt").exists() and remembers(desk)
    stores = desk.home.glob(".cache/enkiball/checkpoints/*/")
    assert sorted(store.name.partition("-")[0] for store in stores) == ["moved", "renamed"]
    if has_its_own:
        desk.command("/revert 1 files", resume=second)
    assert os.listdir(desk.project) == ["notes.txt"]


def test_the_turn_during_which_it_moved_is_undone_without_the_users_later_work(desk, move):
    first = session(desk, call("write_file", path="new.txt", content="x"), lambda request: move() or "done")
    assert not desk.warnings
    time.sleep(1.5)  # What changes within a second of the turn's last sign of life counts as the turn's.
    desk.write("mine.txt")
    desk.command("/revert 1 files", resume=first)
    assert os.listdir(desk.project) == ["mine.txt"]


def test_turns_that_are_still_to_be_learnt_from_follow(desk, move):
    desk.configure(memory={"enabled": True}, titles=False)
    first = session(desk, interactive=True)
    move()
    desk.command("/session", resume=first)
    with contextlib.closing(sqlite3.connect(desk.config.with_name("memory.sqlite"))) as db:
        assert db.execute("SELECT log, scope FROM unread").fetchall() == [(bytes(desk.logs[0]), str(desk.project))]


def test_damaged_memories_do_not_hold_the_session_back(desk, move):
    first = session(desk)
    desk.write_own("memory.sqlite", "not a database" * 100)
    move()
    done = desk.run("--headless", "-c", "go on", "--resume", first)
    assert done.returncode == 0 and "stay behind" in done.stderr


def test_trust_does_not_follow(desk, move):
    desk.configure_project(max_steps=7)
    desk.trust()
    first = session(desk)
    move()
    assert "not trusted" in desk.run("--headless", "-c", "go on", "--resume", first).stderr


def test_the_other_sessions_follow_in_their_order(desk, move):
    old = old_session(desk)
    os.utime(old, (1, 1))
    content = old.read_bytes()
    first = session(desk)
    second = session(desk)
    move()
    desk.command("/session", resume=first)
    assert listed(desk) == [second, first, old.stem] and old.read_bytes() == content
    assert dict(desk.command("/session").rows)["id"] == second


def test_one_that_is_open_stays_with_its_checkpoints_until_it_is_resumed(desk, move):
    first = working_session(desk)
    second = session(desk)
    with desk.agent(resume=first).resources:
        move()
        with pytest.raises(EnkiballError, match="open in another"):
            desk.agent(resume=first)
        assert listed(desk) == [] and not remembers(desk)
        assert f"{first} stays behind" in desk.run("--headless", "-c", "go on", "--resume", second).stderr
    move("again")
    desk.command("/revert 1 files", resume=first)
    assert not (desk.project / "new.txt").exists()


def test_a_second_move_and_a_move_back(desk, move):
    old = old_session(desk)
    first = working_session(desk)
    for name in ("second", "elsewhere/third", "project"):
        move(name)
        assert desk.turn(resume=first).stop == "done" and listed(desk) == [first, old.stem] and remembers(desk)
    desk.command("/revert 4 files")
    assert not (desk.project / "new.txt").exists()


def test_a_session_whose_folder_exists_is_refused(desk, move, enter):
    first = session(desk)
    original = desk.project
    move()
    desk.turn(resume=first)
    renamed = desk.project
    enter(original)
    with pytest.raises(ConfigError, match=f"belongs to {renamed}. Resume it from there"):
        desk.agent(resume=first)
    assert "gone" not in hints(desk)


def test_a_link_at_the_old_path_says_where_it_went(desk, move, enter):
    first = working_session(desk)
    old = desk.project
    move()
    new = desk.project
    old.symlink_to(new)
    enter(desk.outside)
    assert f"belongs to {new}." in desk.run("--headless", "-c", "go on", "--resume", first).stderr
    enter(new)
    assert desk.turn(resume=first, cwd=old).stop == "done" and listed(desk) == [first] and remembers(desk)


def test_a_name_that_is_not_utf8(desk, move, enter):
    enter(desk.outside / os.fsdecode(b"caf\xe9"))
    first = session(desk)
    move(os.fsdecode(b"th\xe9"))
    assert first in hints(desk)
    assert desk.run("--headless", "-c", "go on", "--resume", first).returncode == 0 and listed(desk) == [first]


class TestTheWrongFolder:
    @pytest.mark.parametrize("where", ["unrelated", "above"])
    @pytest.mark.parametrize("is_put_back", [False, True])
    def test_all_follows_again_but_what_is_its_own(self, desk, move, enter, where, is_put_back):
        enter(desk.outside / "above/project")
        original = desk.project
        old = old_session(desk)
        other = working_session(desk)
        first = session(desk)
        move("outside/above/renamed")
        right = desk.project
        enter(wrong := desk.outside / where)
        saving = call("memory", action="save", text="The printer is called stork.")
        own = session(desk, saving, call("write_file", path="own.txt", content="x"), "done")
        said = desk.run("--headless", "-c", "go on", "--resume", first).stderr
        assert "None of the files that it used is here. If this is the wrong folder" in said and remembers(desk)

        enter(right := right.rename(original) if is_put_back else right)
        said = desk.run("--headless", "-c", "go on", "--resume", first).stderr
        assert f"has moved from {wrong} to {right}. So did 2 other sessions" in said
        assert {first, other, old.stem} <= set(listed(desk)) and remembers(desk)
        assert "stork" not in desk.use("memory", {"save_session": False}, action="search", text="printer").text
        desk.command("/revert 1 files", resume=other)
        assert sorted(os.listdir(right)) == ["a.png", "notes.txt"]

        enter(wrong)
        assert listed(desk) == [own] and not remembers(desk)
        assert "stork" in desk.use("memory", {"save_session": False}, action="search", text="printer").text
        desk.command("/revert 1 files", resume=own)
        assert not (wrong / "own.txt").exists()

    def test_the_way_back_keeps_the_checkpoints_made_in_the_right_one(self, desk, move, enter):
        first = working_session(desk)
        move()
        right = desk.project
        desk.turn(call("write_file", path="later.txt", content="x"), resume=first)
        for folder in (desk.outside, right):
            enter(folder)
            desk.command("/session", resume=first)
        desk.command("/revert 2 files", resume=first)
        assert os.listdir(right) == ["notes.txt"] and remembers(desk)

    def test_a_subfolder_of_the_right_one_takes_nothing(self, desk, move, enter):
        first = session(desk)
        move()
        desk.turn(resume=first)
        logs = desk.logs
        enter(desk.project / "sub")
        desk.turn(resume=first)
        assert desk.logs == logs

    @pytest.mark.parametrize("content", ["", "[]", '{"folder": 1, "is_replaced": 1, "id": "../x"}'])
    def test_a_damaged_record_of_the_move_is_ignored(self, desk, move, content):
        first = session(desk)
        desk.logs[0].with_suffix(".departure").write_text(content)
        move()
        assert desk.turn(resume=first).stop == "done" and listed(desk) == [first]

    @pytest.mark.parametrize("was_rolled_back", [False, True])
    def test_the_journal_of_a_revert_follows_until_it_is_used(self, desk, was_rolled_back):
        lost, spare, wrong, right = (desk.outside / name for name in ("lost", "spare", "wrong", "right"))
        desk.write(lost / "journals/a")
        desk.write(wrong / "journals/own")
        for holder, new in ((lost, wrong), (wrong, right)):
            if was_rolled_back:
                (wrong / "journals/a").unlink(missing_ok=True)
            stores = MovingStores(lost, spare, holder, new)
            stores.merge()
            stores.finish(keep_lost_store=False)
        assert os.listdir(right / "journals") == ([] if was_rolled_back else ["a"])
        assert os.listdir(wrong / "journals") == ["own"]


def test_it_is_adopted_although_its_folder_was_replaced_during_a_turn(desk, move):
    first = working_session(desk)
    old = desk.project
    end = desk.turn(lambda request: move() or old.mkdir() or "done", resume=first)
    assert f"--resume {first}" in end.error.message
    desk.command("/revert 2 files", resume=first)
    assert os.listdir(desk.project) == ["notes.txt"] and remembers(desk) and listed(desk) == [first]


class TestSubfolders:
    @pytest.fixture
    def top(self, desk):
        desk.repository()
        return desk.project

    def test_a_session_of_a_subfolder_brings_the_repositorys_memories(self, desk, top, move, enter):
        enter(top / "sub")
        first = working_session(desk)
        move(folder=top, into="sub")
        desk.command("/revert 1 files", resume=first)
        assert os.listdir(desk.project) == ["notes.txt"] and remembers(desk)

    def test_also_by_way_of_a_wrong_folder(self, desk, top, move, enter):
        enter(top / "sub")
        first = working_session(desk)
        move(folder=top, into="sub")
        for folder in (desk.outside, desk.project):
            enter(folder)
            desk.command("/session", resume=first)
        assert remembers(desk)

    def test_the_memories_stay_with_a_repository_that_a_subfolder_has_left(self, desk, top, move, enter):
        enter(top / "sub")
        first = working_session(desk)
        move()
        desk.turn(resume=first)
        assert not remembers(desk)
        enter(top)
        assert remembers(desk)

    def test_resumed_from_below_it_goes_to_the_top(self, desk, top, move, enter):
        first = working_session(desk)
        move(into="sub")
        desk.turn(resume=first)
        enter(desk.project.parent)
        desk.command("/revert 2 files")
        assert not (desk.project / "new.txt").exists()

    def test_resumed_from_above_its_files_are_not_restored_in_the_wrong_place(self, desk, top, move, enter):
        enter(top / "sub")
        desk.write("gone.txt")
        first = session(desk, call("run_command", command="rm gone.txt"))
        move(folder=top)
        assert "cannot undo" in desk.run("--headless", "-c", "go on", "--resume", first).stderr
        desk.command("/revert 2 files")
        assert not (desk.project / "gone.txt").exists()

    def test_a_package_with_the_projects_old_name_is_not_taken_for_it(self, desk, top, move):
        desk.write("project/__init__.py")
        first = session(desk)
        move()
        assert first in hints(desk)


@pytest.mark.parametrize("dies_at", (1, 2, 3, 4, 5, 6, 7, 9))
def test_after_a_kill_at_any_rename_the_same_command_finishes_the_move(desk, move, monkeypatch, dies_at):
    other = session(desk, images=[desk.write("a.png", png())])
    first = working_session(desk)
    move()
    if (child := os.fork()) == 0:
        steps = iter(range(1, 1_000))

        def dying(function):
            return lambda *given, **named: os._exit(9) if next(steps) == dies_at else function(*given, **named)

        try:
            for name in ("rename", "replace", "rmdir"):
                monkeypatch.setattr(os, name, dying(getattr(os, name)))
            Sessions(desk.config.with_name("sessions"), desk.project).resume(first)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    desk.command("/revert 1 files", resume=first)
    desk.turn(resume=other)
    assert not (desk.project / "new.txt").exists() and b"data:image/png" in desk.server.requests[-1].raw
    assert len(desk.logs) == 2 and remembers(desk)


@pytest.mark.parametrize("flag", ["--export", "--replay"])
def test_reading_needs_no_adoption(desk, move, flag):
    old = old_session(desk)
    first = session(desk)
    logs = desk.logs
    move()
    assert "about walruses" in desk.run(flag, first).stdout and "A pixel." in desk.run(flag, old.stem).stdout
    assert desk.logs == logs


def test_a_file_of_0_1_4_is_adopted(desk, server, move):
    old = old_session(desk)
    move()
    assert old.stem in hints(desk)
    desk.turn(resume=old.stem)
    assert "A pixel." in server.requests[0].text and listed(desk) == [old.stem]


def test_the_resume_command_adopts(desk, move):
    first = session(desk)
    move()
    assert "has moved from" in desk.command(f"/resume {first}").text and listed(desk) == [first]


@pytest.mark.parametrize("persist", [False, True])
def test_the_library_adopts(desk, move, persist):
    first = session(desk)
    move()
    assert SessionStore().load(first).messages[1]["content"] == "about walruses" and listed(desk) == []
    agent = desk.library(persist=persist)
    assert agent.load_session(first).cwd == str(desk.project)
    agent.chat("go on")
    assert agent.save_session().session_id == first and listed(desk, "go on") == [first]


class TestContinue:
    def test_headless_names_the_command_and_takes_nothing(self, desk, move):
        first = session(desk)
        move()
        done = desk.run("--headless", "--continue", "-c", "go on", "--output-format", "json")
        assert f"enkiball --resume {first}" in done.stderr and "“about walruses”" in done.stderr
        assert json.loads(done.stdout)["session_id"] != first and first not in listed(desk)

    @pytest.mark.parametrize("front_end", [[], ["--cli"]])
    @pytest.mark.parametrize("key", ["y", "n"])
    def test_the_app_and_the_repl_ask(self, desk, server, move, front_end, key):
        first = session(desk)
        move()
        terminal = desk.open(*front_end, "--continue", showing="Has this project moved?")
        answer(terminal, front_end, key, until=lambda: "Enkiball 0." in terminal.screen)
        server.script("Here I am.")
        terminal.submit("go on")
        terminal.wait_for("Here I am.")
        assert ("about walruses" in server.requests[-1].text) == (first in listed(desk)) == (key == "y")

    def test_the_likeliest_comes_first_and_an_unrelated_one_not_at_all(self, desk, move, enter):
        first = working_session(desk)
        project = desk.project
        enter(desk.outside / "chat")
        chat = session(desk)
        enter(desk.outside / "other")
        session(desk, call("write_file", path="other.txt", content="x"))
        move("far/away", project)
        shutil.rmtree(desk.outside)
        assert [line.split()[-1] for line in hints(desk).splitlines()[1:]] == [first, chat]

    @pytest.mark.parametrize(("name", "is_offered"), [("renamed", False), ("elsewhere/project", True)])
    def test_after_a_month_only_a_strong_sign_counts(self, desk, move, name, is_offered):
        first = session(desk)
        os.utime(desk.logs[0], (1, 1))
        move(name)
        assert (first in hints(desk)) == is_offered
