"""--keep-running leaves the model's servers alive."""

import os
import re
import signal
import socket
import urllib.request

import pytest

from tests.support.processes import processes_of
from tests.support.server import Say, call
from tests.support.terminal import eventually

pytestmark = pytest.mark.needs("bwrap")


def page_at(port):
    try:
        return (
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/a.txt").read()
        )
    except OSError:
        return None


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]])
def test_a_server_outlasts_the_run_until_it_is_stopped_as_printed(desk, server, flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    desk.write("a.txt", "served")
    server.script(
        call("run_command", command=f"python3 -m http.server -b 127.0.0.1 {port}", background=True), "Up.", "Up."
    )
    done = desk.run("-c", "go", "--keep-running", *flags)
    assert (done.returncode, done.stdout) == (0, "Up.\n") and eventually(lambda: page_at(port) == b"served")
    assert "commands left running" in desk.run("--running").stdout
    assert desk.go_on("Hello.").stop == "done" and "left running when that run ended" in server.requests[-1].text
    log = desk.logs[0].read_bytes()
    assert desk.run(*re.search("To stop that: enkiball (.*)", done.stderr)[1].split()).returncode == 0
    assert eventually(lambda: not processes_of(desk)) and desk.logs[0].read_bytes() == log


def test_it_ends_with_its_last_command_and_passes_on_the_status(desk, server):
    server.script(call("run_command", command="until [ -e go ]; do sleep 0.05; done", background=True))
    result = desk.result("-c", "go", "--keep-running", "--max-steps", 1, status=3)
    assert result["left_running"]["pid"] in processes_of(desk)
    desk.write("go")
    assert eventually(lambda: not processes_of(desk))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_ended_early_leaves_nothing(desk, server, number):
    server.script(call("run_command", command="sleep 600", background=True), Say("half", then="hang"))
    process = desk.start("-c", "go", "--keep-running")
    assert eventually(lambda: len(server.requests) == 2)
    os.kill(process.pid, number)
    assert process.wait(30) in (143, -9) and eventually(lambda: not processes_of(desk))
