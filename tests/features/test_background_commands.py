import re
import secrets
import subprocess

import pytest

from enki_tui.core.entries import Note
from enki_tui.core.events import TASK
from tests.support.server import call
from tests.support.terminal import eventually

pytestmark = pytest.mark.needs("bwrap", "nsenter", "python3")
SERVER = "python3 -m http.server 8123 --bind 127.0.0.1"


def started(command, **more):
    return call("run_command", command=command, background=True, **more)


def fetch(port, tries=1):
    get = f"python3 -c \"import urllib.request as u; print('got', u.urlopen('http://127.0.0.1:{port}/').status)\""
    return call("run_command", command=f"for n in $(seq {tries}); do {get} && exit; sleep 0.2; done; exit 1")


def is_running(mark):
    return subprocess.run(["pgrep", "-f", f"sleep {mark}"], capture_output=True).returncode == 0


@pytest.fixture
def mark():
    return f"600.{secrets.randbelow(10**9)}"


def test_its_end_is_reported_with_the_end_of_its_output_and_the_rest_is_stored(desk, server):
    command = "until [ -e go ]; do sleep 0.05; done; seq 300000; exit 3"

    def until_reported(request):
        blob = re.search(r'recall\(id="(\w+)"\) has all', request.text)
        return call("recall", id=blob[1]) if blob else call("run_command", command="touch go; sleep 0.3")

    def reply(request):
        return "done" if request.results[0].startswith("1\n2\n") else until_reported(request)

    server.always(lambda request: reply(request) if request.results else started(command))
    desk.turn()
    report = next(message["content"] for message in server.requests[-1].messages if "Background task" in str(message))
    assert "failed" in report and "300000\n[exit code 3]" in report and len(report) < 2_500


def test_later_commands_reach_its_server_and_not_the_hosts(desk, server):
    desk.turn(started(SERVER), fetch(8123, tries=100), fetch(server.server_port), call("task", action="output"))
    assert "got 200" in desk.results[1].text and "refused" in desk.results[2].text and not server.fetched
    assert "t1, command: running" in desk.results[3].text


def test_a_read_only_command_does_not_reach_it(desk, server):
    made = []

    def in_plan_mode(request):
        made[0].permissions.mode = "plan"
        return fetch(8123)

    desk.turn(started(SERVER), fetch(8123, tries=100), in_plan_mode, prepare=made.append)
    assert desk.results[1].ok and "refused" in desk.results[2].text


def test_one_that_fails_at_once_needs_no_report(desk, server):
    desk.turn(started("true", cwd="nowhere"), call("task", action="list"))
    assert "is not a folder" in desk.results[0].text and "t1, command: failed" in desk.results[1].text
    assert "Background task" not in server.requests[-1].text


def test_it_meets_the_gate_first(desk):
    assert desk.sh("true", background=True, needs=["network"]).status == "denied"
    assert "no tasks" in desk.command("/tasks").text


@pytest.mark.parametrize("sandbox", [True, False])
def test_it_lives_across_turns_until_it_is_stopped_and_keeps_its_output(desk, server, mark, sandbox):
    agent = desk.library(sandbox=sandbox, persist=True)
    server.script(started(f"echo up; touch ready; sleep {mark}"))
    agent.chat("go")
    assert eventually(lambda: (desk.project / "ready").exists() and is_running(mark))
    server.script(call("task", action="output", id="1", wait_sec=0.3), call("task", action="stop", id="t1"))
    agent.chat("stop it")
    assert not is_running(mark)
    agent.shutdown()
    assert desk.command("/tasks t1").text.startswith("up\n\n[Stopped.]\nt1: stopped")


def test_headless_stops_it_when_the_turn_ends(desk, server, mark):
    server.script(started(f"sleep {mark}"))
    desk.run("-c", "go")
    assert "final reply ends this run" in server.requests[1].results[0] and not is_running(mark)


def test_it_dies_with_a_killed_enkiball(desk, server, mark):
    server.script(started(f"sleep {mark}"), call("task", action="output", wait_sec=60))
    process = desk.start("-c", "go")
    assert eventually(lambda: len(server.requests) == 2 and is_running(mark))
    process.kill()
    assert eventually(lambda: not is_running(mark))


def test_what_it_plants_is_disarmed_while_it_runs(desk, server):
    desk.turn(
        started("mkdir .enkiball; sleep 600"),
        lambda request: eventually((desk.project / ".enkiball.blocked").exists) and call("task", action="get"),
    )
    assert "running" in desk.results[1].text and not (desk.project / ".enkiball").exists()


def test_a_summary_keeps_the_running_tasks_in_view(desk, server):
    agent = desk.library()
    server.script(started("sleep 600"))
    agent.chat("go")
    agent.compact()
    agent.chat("and now?")
    assert "Your tasks:\n- t1, running: sleep 600" in server.requests[-1].text


def test_a_resumed_session_is_told_once_that_it_was_stopped(desk, server):
    desk.turn(call("run_command", command="sleep 99", background=True))
    desk.go_on("fine"), desk.go_on("fine")
    assert [request.text.count("'sleep 99': stopped") for request in server.requests[-3:]] == [0, 1, 1]


def test_where_nobody_listens_between_turns_the_next_turn_shows_its_end(desk, server):
    server.script(call("run_command", command="until [ -e over ]; do sleep 0.02; done", background=True))
    agent = desk.library(persist=True)
    agent.chat("go")
    desk.write("over")
    assert eventually(lambda: '"state":"done"' in desk.logs[0].read_text())
    notes = [
        event.data for event in agent.events("and now?") if isinstance(event, Note) and event.owner.startswith(TASK)
    ]
    assert [note["state"] for note in notes] == ["done"] and server.requests[-1].text.count("Background task t1") == 1
