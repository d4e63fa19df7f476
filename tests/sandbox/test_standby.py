"""A sandbox that is made ahead must be no different from a new one."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from enki_tui.sandbox.backends.box import Box
from tests.support.processes import processes_of
from tests.support.server import call
from tests.support.terminal import eventually

pytestmark = pytest.mark.needs("bwrap")


@pytest.fixture(autouse=True)
def ready_shells(desk, monkeypatch):
    """Notes each sandbox's shell once Enkiball has seen it come through its set-up."""
    desk.ready_shells = set()
    on_ready = Box._on_shell_ready

    def noting(box):
        on_ready(box)
        desk.ready_shells.add(box._init_pid())

    monkeypatch.setattr(Box, "_on_shell_ready", noting)


def waiting_shell(desk):
    shells = eventually(lambda: [pid for pid in processes_of(desk, "bash") if pid in desk.ready_shells])
    assert shells, "no sandbox waits"
    return shells[0]


def second_command(desk, meanwhile, command, first="true", **options):
    agents = []

    def think(request):
        meanwhile(waiting_shell(desk), agents[0])
        return call("run_command", command=command)

    assert desk.turn(call("run_command", command=first), think, prepare=agents.append, **options).stop == "done"
    assert not processes_of(desk)
    return desk.results[1]


def test_the_next_command_runs_in_the_one_that_waits_and_sees_what_is_new(desk):
    seen = []

    def meanwhile(pid, agent):
        seen.append(os.readlink(f"/proc/{pid}/ns/mnt"))
        desk.write("late", "written meanwhile")

    text = second_command(desk, meanwhile, "readlink /proc/self/ns/mnt; cat late; cat").text
    assert text.splitlines() == [*seen, "written meanwhile", "[exit code 0]"]


def test_a_repository_made_anew_is_guarded(desk):
    def again(pid, agent):
        shutil.rmtree(desk.project / ".git")
        desk.repository()

    desk.repository()
    assert "Read-only file system" in second_command(desk, again, "touch .git/x").text


@pytest.mark.parametrize("blinded", ["identities", "mount table"])
def test_either_check_alone_notices_that(desk, monkeypatch, blinded):
    if blinded == "identities":
        monkeypatch.setattr("enki_tui.sandbox.backends.bubblewrap.identity_of", lambda path: None)
        monkeypatch.setattr("enki_tui.sandbox.backends.box.identity_of", lambda path: None)
    else:
        monkeypatch.setattr("enki_tui.sandbox.backends.box.Box.is_as_built", True)

    def again(pid, agent):
        (desk.project / ".enkiball").rmdir()
        (desk.project / ".enkiball").mkdir()

    (desk.project / ".enkiball").mkdir()
    assert "Read-only file system" in second_command(desk, again, "touch .enkiball/x").text


def test_a_dotfile_that_an_editor_has_saved_stays_hidden(desk):
    netrc = desk.write(desk.home / ".netrc", "old")

    def save(pid, agent):
        desk.write(desk.home / "draft", "hunter2").replace(netrc)

    assert "hunter2" not in second_command(desk, save, "cat ~/.netrc", dir_permissions=[str(desk.home)]).text


def test_a_grant_that_was_missing_is_there_once_it_exists(desk):
    late = desk.outside / "late"

    def grant(request):
        made[0].permissions.paths.grant(late, writable=False)
        return call("run_command", command="true")

    def create(request):
        waiting_shell(desk)
        desk.write(late / "a", "arrived")
        return call("run_command", command=f"cat {late}/a")

    made = []
    desk.turn(grant, create, prepare=made.append)
    assert "arrived" in desk.results[1].text


def test_rights_taken_away_meanwhile_are_gone(desk):
    result = second_command(desk, lambda pid, agent: setattr(agent.permissions, "mode", "plan"), "touch made")
    assert "Read-only file system" in result.text and not Path("made").exists()


def test_one_that_was_killed_is_replaced(desk):
    def kill(pid, agent):
        os.kill(pid, signal.SIGKILL)
        assert eventually(lambda: not Path(f"/proc/{pid}").exists())

    assert second_command(desk, kill, "echo fine").ok


def test_a_command_reaches_bash_as_it_was_written(desk):
    words = 'it\'s \\ "$HOME" `x` \x81\x88 中文 \n\r\t' * 2_000
    assert desk.sh(f"cat > made <<'END'\n{words}\nEND").ok
    assert Path("made").read_bytes() == f"{words}\n".encode()
