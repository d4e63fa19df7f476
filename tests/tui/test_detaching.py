"""The app's session outlives its terminal, and can be shown from any other."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from enki_tui.sandbox.socket_address import short_address
from enki_tui.sessions.running import sessions_in
from tests.support.desk import ENKIBALL
from tests.support.processes import processes_of
from tests.support.server import Say, call, error
from tests.support.terminal import eventually, read_until

pytestmark = pytest.mark.needs("tmux", "bwrap")
WAITING = call("run_command", command="echo >> started; until [ -e go ]; do sleep 0.05; done")


def running(desk):
    return [each for each in sessions_in(desk.config.parent / "running") if each.is_live]


def at_work(desk, *arguments, **options):
    terminal = desk.open("go", *arguments, **options)
    assert eventually((desk.project / "started").exists)
    return terminal


def nothing_is_left(desk):
    return eventually(lambda: not processes_of(desk, "enki")) and not list(desk.home.rglob("socket"))


@pytest.mark.parametrize("again", [["--attach"], ["--continue"], ["--resume", "ID"], ["--attach", "ID"]])
def test_a_turn_goes_on_and_is_shown_again_with_its_draft(desk, server, again):
    server.script(WAITING, "finished alone")
    first = at_work(desk)
    first.press("-l", "a draft")
    first.wait_for("a draft")
    first.close()
    assert eventually(lambda: not running(desk)[0].is_watched)
    assert "open in another" in desk.run("-c", "hello", "--continue").stderr
    second = desk.open(*(desk.logs[0].stem if word == "ID" else word for word in again), width=70, height=20)
    second.wait_for("a draft")
    assert second.value("alternate_on") == second.value("mouse_any_flag") == "1"
    desk.write("go")
    second.wait_for("finished alone")
    second.press("C-c", "C-d")
    second.wait_for("[exit 0]")
    assert (desk.project / "started").read_text() == "\n" and len(server.requests) == 2 and nothing_is_left(desk)


def test_detach_gives_the_shell_back_and_the_session_ends_once_it_is_done(desk, server):
    server.script(WAITING, "finished alone")
    first = at_work(desk)
    first.submit("/detach")
    first.wait_for("[exit 0]")
    assert f"--attach {desk.logs[0].stem}" in first.screen
    assert first.value("alternate_on") == first.value("mouse_any_flag") == "0" and first.value("cursor_flag") == "1"
    assert eventually(lambda: "\tworking\t" in desk.run("--running").stdout)
    desk.write("go")
    assert eventually(lambda: not running(desk))
    listed = desk.run("--running")
    assert not listed.stdout and "finished alone" in listed.stderr
    second = desk.open("--attach")
    second.wait_for("finished alone")
    second.press("C-d")
    assert eventually(lambda: not running(desk)) and "finished alone" not in desk.run("--running").stderr


def test_a_question_waits_and_the_hook_says_so(desk, server):
    hook = {"Notification": [{"command": f"cat >> {desk.outside}/notices"}]}
    desk.configure(hooks=hook)
    secret = desk.write(desk.outside / "notes.txt", "from outside")
    server.script(call("read_file", path=str(secret)), "read it")
    session_id = desk.run("--detach", "go").stdout.strip()
    assert eventually(lambda: "waiting for you" in desk.run("--running").stdout)
    assert eventually(lambda: "permission_prompt" in (desk.outside / "notices").read_text())
    terminal = desk.open("--attach", session_id[-6:], showing="Allow this read?")
    assert eventually(lambda: terminal.press("o") or eventually(lambda: len(server.requests) == 2, 2))
    assert "from outside" in server.requests[1].text


def test_a_second_terminal_takes_over_and_brings_its_prompt_but_no_other_flags(desk, server):
    server.script(WAITING, "finished")
    first = at_work(desk, "--allow", "list_dir")
    refused = desk.open("--continue", "--mode", "plan", showing="[exit 2]")
    assert "cannot apply: mode" in refused.screen.replace("\n", "")
    desk.open("--continue", "--allow", "list_dir", "and this", showing="queued: and this")
    first.wait_for("shown in another terminal")
    assert first.value("alternate_on") == "0"


def test_a_suspended_terminal_that_is_closed_does_not_take_the_screen_back(desk, server):
    """A hangup wakes the stopped viewer, as `fg` does."""
    server.script(WAITING, "finished alone")
    first = desk.open(command=("bash", "--norc", "-i"), showing="bash")
    first.submit(f"{ENKIBALL} go")
    assert eventually((desk.project / "started").exists)
    first.press("C-z")
    first.wait_for("Stopped")
    (viewer,) = Path(f"/proc/{first.pid}/task/{first.pid}/children").read_text().split()
    second = desk.open("--attach")
    first.close()
    assert eventually(lambda: int(viewer) not in processes_of(desk))
    desk.write("go")
    second.wait_for("finished alone")


@pytest.mark.parametrize("how", ["setting", signal.SIGKILL, signal.SIGTERM, "--stop"])
def test_what_is_meant_to_end_it_does(desk, server, how):
    desk.configure(**({"on_hangup": "stop"} if how == "setting" else {}))
    server.script(WAITING)
    terminal = at_work(desk)
    if how == "setting":
        terminal.close()
    elif how == "--stop":
        assert desk.run("--stop", desk.logs[0].stem).returncode == 0
    else:
        os.kill(terminal.pid, how)
    assert eventually(lambda: not running(desk)) and '"stop":"interrupted"' in desk.logs[0].read_text()


def test_an_idle_one_ends_with_its_terminal_and_keeps_the_draft_in_the_history(desk):
    terminal = desk.open()
    terminal.press("-l", "half a thought")
    terminal.wait_for("half a thought")
    terminal.close()
    assert nothing_is_left(desk) and not sessions_in(desk.config.parent / "running")
    assert "half a thought" in (desk.config.parent / "history").read_text()


def test_a_killed_session_gives_the_terminal_back_and_is_listed(desk, server):
    server.script(WAITING, WAITING)
    terminal = at_work(desk)
    os.kill(running(desk)[0].pid, signal.SIGKILL)
    terminal.wait_for("ended unexpectedly")
    assert terminal.value("alternate_on") == "0"
    desk.run("--detach", "go")
    os.kill(running(desk)[0].pid, signal.SIGKILL)
    assert eventually(lambda: desk.run("--running").stderr.count("\tkilled\t") == 2)


def test_a_terminal_that_stops_reading_does_not_hold_up_the_turn(desk, server):
    """As over a dead SSH connection, which sends no hangup for hours."""
    server.script(
        *(Say(f"step {n} " * 300, calls=[("run_command", {"command": f"sleep 0.2; echo {n}"})]) for n in range(25)),
        "the end",
    )
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (60, 200))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    desk.start("go", **streams, env=os.environ | {"TERM": "xterm-256color"}, start_new_session=True)
    os.close(theirs)
    try:
        assert eventually(lambda: "turn_end" in desk.logs[0].read_text(), 90)
        assert read_until(ours, "the end").count(b"\x1b[?1049h") == 2  # It had stalled, and is drawn anew.
    finally:
        os.close(ours)


def test_detach_reports_a_start_that_fails(desk, server):
    server.script(error(401, "Invalid key"))
    done = desk.run("--detach", "go")
    assert (done.returncode, done.stdout) == (1, "") and "Invalid key" in done.stderr
    desk.configure_project(mode="plan")
    assert "not trusted" in desk.run("--detach", "go").stderr
    desk.config.write_text("{")
    assert desk.run("--detach", "go").returncode == desk.run("--detach").returncode == 2
    assert nothing_is_left(desk)


def test_no_sandbox_sees_the_socket_and_it_takes_the_token(desk, server):
    look = call("run_command", command=f"find {desk.home} -name socket > found; touch started; sleep 600")
    server.script(look)
    at_work(desk, "--dir-permission", str(desk.home))
    (session,) = running(desk)
    assert not (desk.project / "found").read_text() and session.folder.stat().st_mode & 0o077 == 0
    with socket.socket(socket.AF_UNIX) as stranger, short_address(session.socket) as address:
        stranger.connect(address)
        stranger.sendall(json.dumps({"type": "signal", "number": 15, "token": "guess"}).encode() + b"\n")
        assert stranger.recv(1) == b""
    assert running(desk)


def test_from_the_app_one_starts_switches_and_stops_others(desk, server):
    server.always(lambda request: WAITING if "the long one" in request.text else "short reply")
    desk.configure(titles=False)
    terminal = desk.open("the short one", showing="short reply")
    terminal.submit("/running new the long one")
    terminal.wait_for("Another session is open")
    assert eventually((desk.project / "started").exists) and "short reply" not in terminal.screen
    terminal.submit("/sessions")
    terminal.wait_for("● the short one")
    terminal.press("Enter")
    terminal.wait_until_gone("Sessions")
    terminal.wait_for("short reply")
    terminal.submit("/running")
    terminal.wait_for("working · project")
    terminal.press("C-k")
    terminal.wait_for("Stop “the long one”?")
    terminal.press("y")
    terminal.wait_for("Stopped “the long one”")
    assert [each.title for each in running(desk)] == ["the short one"]


def test_the_desktop_hears_of_a_session_that_nobody_watches(desk, server):
    desk.configure(titles=False)
    server.script(WAITING, "finished alone")
    desk.run("--detach", "the long one")
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    desk.start(**streams, env={name: os.environ[name] for name in ("HOME", "PATH")}, start_new_session=True)
    os.close(theirs)
    try:
        read_until(ours, "Another session")
        desk.write("go")
        read_until(ours, "\x1b]9;Enkiball: the long one has ended its turn: finished alone\x07")
    finally:
        os.close(ours)


def test_the_status_line_shows_the_goal_until_it_is_met(desk, server):
    server.script("Done.", WAITING, "Fixed.")
    terminal = desk.open()
    terminal.submit("/until test -e go")
    terminal.wait_for("· until test -e go ·")
    terminal.submit("fix it")
    assert eventually((desk.project / "started").exists)
    desk.write("go")
    terminal.wait_for("Goal met")
    terminal.wait_until_gone("· until")


def test_one_that_has_ended_is_resumed_with_its_flags(desk, server):
    desk.write("secret.txt", "the secret")
    server.script("Hello.", call("read_file", path="secret.txt"), "That is all.")
    assert desk.run("--detach", "go", "--deny", "read_file(secret.txt)").returncode == 0
    assert eventually(lambda: not running(desk))
    desk.open("--attach", "read it now").wait_for("That is all.")
    assert "denies this" in server.requests[-1].text


def test_attach_prefers_a_live_session_in_a_worktree_of_this_folder(desk, server):
    desk.repository()
    desk.git("commit", "-q", "--allow-empty", "-m", "first")
    server.script("The old one.", Say("The new one.", calls=[("run_command", {"command": "sleep 600"})]))
    desk.run("--detach", "go")
    assert eventually(lambda: not running(desk))
    new = desk.run("--detach", "go", "--worktree").stdout.strip()
    desk.open("--attach").wait_for("The new one.")
    assert desk.run("--stop", new).returncode == 0


def test_detach_holds_none_of_its_callers_descriptors(desk, server):
    server.script(WAITING)
    script = f'id=$("{sys.executable}" -m enki_tui --detach go 3>&1 <&-) && echo "$id"'
    done = subprocess.run(["sh", "-c", script], cwd=desk.project, capture_output=True, text=True, timeout=60)
    assert [each.session_id for each in running(desk)] == done.stdout.split() != [], done.stderr
    running(desk)[0].stop()


@pytest.mark.parametrize("flags", [[], ["--stdin"]])
def test_detach_sends_the_piped_input_or_says_that_it_does_not(desk, server, flags):
    done = desk.run("--detach", "review this", *flags, piped="a piped diff\n")
    assert done.returncode == 0 and ("is not sent" in done.stderr) == (not flags)
    assert eventually(lambda: server.requests) and ("a piped diff" in server.requests[0].text) == bool(flags)
    assert nothing_is_left(desk)


def test_a_detached_run_hears_of_its_open_plan_and_is_listed_with_a_stop_hooks_reason(desk, server):
    desk.configure(titles=False, hooks={"Stop": [{"command": "echo three tests fail >&2; exit 2"}]})
    server.script(call("plan", steps=[{"text": "fix b", "status": "doing"}]), "Next is b.")
    desk.run("--detach", "go")
    assert eventually(lambda: not running(desk)) and "plan open: fix b." in server.requests[2].text
    assert "three tests fail" in desk.run("--running").stderr
