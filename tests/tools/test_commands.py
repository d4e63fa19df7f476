import secrets
import signal
import tracemalloc
from pathlib import Path

import pytest

from enki_tui.core.events import ToolOutput
from enki_tui.core.tool import MAX_STORED_BYTES
from tests.support.server import call
from tests.support.terminal import eventually


@pytest.fixture(params=[pytest.param(True, marks=pytest.mark.needs("bwrap")), False], ids=["sandbox", "host"])
def sandbox(request):
    return request.param


@pytest.fixture
def sh(desk, sandbox):
    return lambda command, **arguments: desk.sh(command, {"sandbox": sandbox}, **arguments)


class Family:
    """A shell with a plain child and a daemon, each recognisable from outside."""

    def __init__(self):
        self.mark = f"40.{secrets.randbelow(10**9)}"
        self.spawn = f"sleep {self.mark} & (setsid sleep {self.mark} &); trap '' TERM INT"

    def living(self):
        def command_line(process):
            try:
                return (process / "cmdline").read_bytes()
            except OSError:
                return b""

        return sum(command_line(p) == f"sleep\0{self.mark}\0".encode() for p in Path("/proc").glob("[0-9]*"))


def test_output_is_merged_in_order_with_the_status(desk, sh):
    result = sh("echo out; echo err >&2; [[ -n $BASH_VERSION ]] && exit 3")
    assert (result.text, result.ok) == ("out\nerr\n[exit code 3]", False)
    assert "".join(e.text for e in desk.events if isinstance(e, ToolOutput)) == "out\nerr\n"


def test_there_is_no_stdin_and_no_terminal(sh):
    assert sh("cat; test -t 1 || echo pipe; (: </dev/tty) 2>/dev/null || echo none").text == "pipe\nnone\n[exit code 0]"


def test_a_closed_pipe_ends_its_writer_quietly(sh):
    assert sh("yes | head -n 1").text == "y\n[exit code 0]"


def test_control_codes_and_bad_bytes_are_made_harmless(sh):
    assert sh(r"printf '\e[31mred\e[0m \xff\0\r\n'").text == "red \ufffd\ufffd\n[exit code 0]"


def test_the_working_folder(desk, sh):
    desk.write("sub/a")
    assert sh("pwd", cwd="sub").text.startswith(f"{desk.project}/sub\n")
    assert "not a folder" in sh("pwd", cwd="nope").text


def test_it_returns_with_the_shell_and_leaves_nothing_running(sh):
    family = Family()
    text = sh(f"{family.spawn}; sleep 0.2; echo done", timeout_sec=20).text
    assert text.startswith("done\n[exit code 0]\n[Still running when the command ended") and family.living() == 0


def test_a_time_out_keeps_the_output_and_kills_the_tree(sh):
    family = Family()
    result = sh(f"{family.spawn}; echo before; sleep 40; echo after", timeout_sec=1)
    assert result.text.startswith("before\n[timed out after 1 s") and not result.ok and family.living() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_tree_dies_with_us(desk, sandbox, number):
    family = Family()
    desk.server.script(call("run_command", command=f"{family.spawn}; sleep 40"))
    process = desk.start("-c", "go", *([] if sandbox else ["--no-sandbox"]))
    assert eventually(lambda: family.living() == 2)
    process.send_signal(number)
    assert eventually(lambda: family.living() == 0, 10)


@pytest.mark.parametrize("source", ["yes 🙂", "cat /dev/urandom"])
def test_a_flood_costs_flat_memory_and_keeps_both_ends(desk, source):
    desk.turn()
    tracemalloc.start()
    result = desk.sh(f"echo first; {source} | head -c 80000000; echo; echo last", {"sandbox": False})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.text.startswith("first\n") and result.text.endswith("last\n[exit code 0]") and peak < 40_000_000
    stored = next(desk.config.parent.glob(f"sessions/*/*.blobs/{result.blob}")).read_bytes()
    assert len(stored) <= MAX_STORED_BYTES and stored.endswith(b"last\n[exit code 0]") and b"were not kept" in stored
