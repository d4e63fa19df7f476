"""The terminal goes away, as when a window is closed or an SSH connection drops."""

import contextlib
import fcntl
import os
import pty
import signal
import termios

import pytest

from tests.support.processes import processes_of
from tests.support.server import Say, call
from tests.support.terminal import eventually, read_until

MOMENTS = {
    "idle": ("finished", "finished"),
    "stream": (Say("halfway", then="hang"), "halfway"),
    "command": (call("run_command", command="sleep 300 & touch started; sleep 300"), "sleep"),
    "question": (call("read_file", path="/etc/passwd"), "deny"),
}


def case(front_end, moment, hangup):
    is_usual = (front_end, moment, hangup) in (("app", "command", False), ("cli", "idle", True))
    return pytest.param(front_end, moment, hangup, marks=() if is_usual else pytest.mark.heavy)


@pytest.mark.parametrize(
    ("front_end", "moment", "hangup"),
    [case(end, moment, hangup) for end in ("app", "cli") for moment in MOMENTS for hangup in (True, False)],
)
def test_nothing_stays_behind_and_the_session_goes_on(desk, server, front_end, moment, hangup):
    """Without `hangup` no signal comes, as under a shell that does not pass it on: reads and writes just fail."""
    reply, sign = MOMENTS[moment]
    desk.configure(on_hangup="stop")
    server.script(reply)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (30, 100))
    process = desk.start(
        *["--cli"] * (front_end == "cli"),
        *("--no-sandbox", "go"),
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        env=os.environ | {"TERM": "xterm-256color"},
        start_new_session=True,
        preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if hangup else None,
    )
    os.close(theirs)
    try:
        read_until(ours, sign)
        assert moment != "command" or eventually((desk.project / "started").exists)
        assert moment != "idle" or eventually(lambda: "turn_end" in desk.logs[0].read_text())
    finally:
        os.close(ours)
    try:
        assert eventually(lambda: process.poll() is not None and not processes_of(desk), 10), processes_of(desk)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    log = desk.logs[0].read_text()
    assert log.count('"turn_end"') == 1 and sign in log.replace("passwd", "deny")
    assert desk.go_on().stop == "done"


@pytest.mark.needs("tmux")
def test_a_repl_whose_unwinding_is_stuck_still_ends(desk):
    program = """
        import os, signal, time
        from enki_tui import embedding

        def stubborn(argv, context):
            try:
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(600)
            finally:
                time.sleep(600)

        embedding._UNWINDING_SECONDS = 0.2
        cli = embedding.EnkiballCLI()
        cli.register_command("stubborn", stubborn)
        cli.run("/stubborn")
    """
    assert "[exit 143]" in desk.open_program(program, "[exit").screen
