import os
import signal

import pytest

from tests.support.server import Say, call, error
from tests.support.terminal import eventually

pytestmark = pytest.mark.needs("tmux", "bwrap")


def test_a_session_is_shared_with_headless_and_drawn_again(desk):
    desk.server.script(call("run_command", command="echo $((6000+42))"), "**Marigold** [/b] \x1b]0;stolen\x07it is")
    terminal = desk.open("name a [red]flower")
    terminal.wait_for("Marigold [/b] it is")
    assert "stolen" not in terminal.value("pane_title") and "6042" not in terminal.screen
    terminal.press("C-d")
    terminal.wait_for(f"enkiball --resume {desk.logs[0].stem}")
    desk.turn("Tulip", continue_newest=True)
    resumed = desk.open("--continue")
    resumed.press("C-o")
    for text in ("name a [red]flower", "6042", "Marigold", "Tulip"):
        resumed.wait_for(text)


def test_escape_interrupts_and_gives_back_what_was_queued(desk):
    desk.server.script(call("run_command", command="echo live-$((1+1)); sleep 40"), "back again")
    terminal = desk.open("go")
    terminal.wait_for("live-2")
    terminal.submit("also this")
    terminal.wait_for("queued: also this")
    terminal.press("Escape")
    terminal.wait_for("❯ also this")
    terminal.press("Enter")
    terminal.wait_for("back again")
    assert "live-2" in desk.server.requests[1].results[0]


def test_the_dialog_takes_a_lone_key_and_passes_typing_on(desk):
    desk.server.script(call("run_command", command=f"touch {desk.outside}/a", privilleged=True), "all over")
    terminal = desk.open("go")
    terminal.wait_for("Allow this command?")
    terminal.wait_until_armed()
    terminal.submit("oh and do")
    terminal.wait_until_read()
    terminal.wait_for("❯ oh and do")
    terminal.wait_until_armed()
    assert "Allow this command?" in terminal.screen and not (desk.outside / "a").exists()
    terminal.press("o")
    terminal.wait_for("all over")
    assert (desk.outside / "a").exists() and "❯ oh and do" in terminal.screen


def test_escape_in_the_dialog_interrupts_the_turn(desk):
    desk.server.script(call("read_file", path="/etc/hostname"))
    terminal = desk.open("go")
    terminal.wait_for("Allow this read?")
    terminal.press("Escape")
    terminal.wait_for("Interrupted.")
    terminal.wait_until_gone("Allow")
    assert len(desk.server.requests) == 1 and "Not run" in desk.logs[0].read_text()


def test_keys_that_arrive_together_keep_their_order(desk):
    desk.open().press("x", "C-u", "a", "b", "c", "BSpace", "d", "Left", "C-j", "End", "e", "BSpace", "Enter")
    assert eventually(lambda: desk.server.requests)[0].messages[1]["content"] == "ab\nd"


def test_a_retry_counts_down_and_leaves_no_doubled_text(desk):
    desk.configure(provider={"max_retries": 2})
    waiting = error(429, "slow down", **{"retry-after": "100"})
    desk.server.script(Say("a walrus, cut", then="drop"), Say("a walrus, whole", thinking="x " * 90 + "END"), waiting)
    terminal = desk.open("go")
    terminal.wait_for("a walrus, whole")
    assert terminal.screen.count("walrus") == 1 and "END" not in terminal.screen
    terminal.submit("/thinking")
    terminal.wait_for("END")
    terminal.submit("again")
    assert eventually(lambda: "Retrying in 1m 3" in terminal.screen)
    terminal.press("Escape")
    terminal.wait_for("Interrupted.")


def test_errors_commands_and_modes(desk):
    desk.server.script(error(401, "who [/are] you"))
    terminal = desk.open("go")
    terminal.wait_for("who [/are] you")
    terminal.submit("/mode plan")
    terminal.wait_for("· plan ·")
    terminal.press("BTab")
    terminal.wait_for("· ask ·")
    terminal.click("ask")
    terminal.wait_for("· auto ·")
    terminal.submit("/quit")
    terminal.wait_for("[exit 0]")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_closes_the_turn_in_the_log(desk, number):
    desk.configure(on_hangup="stop")
    desk.server.script(Say("half", then="hang"))
    terminal = desk.open("go")
    terminal.wait_for("half")
    os.kill(terminal.pid, number)
    terminal.wait_for(f"[exit {128 + number}]")
    assert eventually(lambda: '"interrupted"' in desk.logs[0].read_text()) and '"half"' in desk.logs[0].read_text()
