import threading

import pytest

from tests.support.family import Family, agents
from tests.support.server import Say, call
from tests.support.terminal import eventually

pytestmark = pytest.mark.needs("tmux", "bwrap", "git")


@pytest.fixture(autouse=True)
def no_titles(desk):
    desk.configure(titles=False)


def test_a_background_agent_asks_between_turns_and_its_report_starts_a_turn(desk, server):
    may_go_on = threading.Event()
    ask = call("read_file", path=str(desk.outside))
    work = [lambda request: may_go_on.wait(30) and ask, call("write_file", path="a", content="x"), "gold"]
    Family(server, agents("dig", mode="background", name="digger"), "It is on its way.", "It struck gold.", dig=work)
    terminal = desk.open("go")
    terminal.wait_for("It is on its way.")
    terminal.wait_until_gone("Working")
    terminal.wait_for("1 task running")
    terminal.submit("/revert 1")
    terminal.wait_for("still at work")
    may_go_on.set()
    terminal.wait_for("Allow this read for t1 (digger)?")
    terminal.wait_until_armed()
    terminal.press("d")
    terminal.wait_for("It struck gold.")
    assert "◆ t1 (digger) dig: done" in terminal.screen and (desk.project / "a").exists()
    terminal.wait_until_gone("Working")
    terminal.submit("/revert 1 files")
    assert eventually(lambda: not (desk.project / "a").exists()), terminal.screen


def test_a_report_that_comes_during_the_users_command_is_answered_after_it(desk, server):
    until = "until [ -e {} ]; do sleep 0.05; done".format
    server.script(call("run_command", command=until("begun"), background=True), "It runs.", "It has ended.")
    terminal = desk.open("go")
    terminal.wait_for("It runs.")
    terminal.wait_until_gone("Working")
    terminal.submit(f"!touch begun; {until('over')}")
    terminal.wait_for("◆ t1")
    desk.write("over")
    terminal.wait_for("It has ended.")


def test_the_screen_shows_each_task_live_and_stops_one(desk, server):
    ticking = call("run_command", command="for n in $(seq 999); do echo tick $n; sleep 0.2; done", background=True)
    Family(server, agents("dig", mode="background"), ticking, "Both run.", dig=[Say("half a thought", then="hang")])
    terminal = desk.open("go")
    terminal.wait_for("Both run.")
    terminal.submit("/tasks")
    terminal.wait_for("tick 9")
    terminal.press("Down")
    terminal.wait_for("half a thought")
    terminal.press("s")
    terminal.wait_for("■ t1")
    terminal.press("Escape")
    terminal.wait_for("1 task running")
