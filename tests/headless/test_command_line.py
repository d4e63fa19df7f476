"""The installed command, from outside."""

import json
import os
import resource
import signal
import subprocess
import sys

import pytest

from enki_tui import __version__
from tests.support.server import Say, call, error
from tests.support.terminal import eventually


@pytest.mark.needs("bwrap")
def test_a_task_from_start_to_finish(desk):
    script = desk.write("add.sh", "echo $(($1 - $2))\n")
    edit = {"path": "add.sh", "old_text": "-", "new_text": "+"}
    desk.server.script(
        Say("I see.", [("edit", edit)], "a sign"), call("run_command", command="sh add.sh 40 2"), "Fixed."
    )
    result = desk.result("-c", "add.sh subtracts")
    assert "+" in script.read_text() and desk.server.requests[2].results == ["42\n[exit code 0]"]
    assert result == {
        "type": "result",
        "ok": True,
        "stop": "done",
        "text": "Fixed.",
        "thinking": "a sign",
        "session_id": desk.logs[0].stem,
        "steps": 3,
        "tool_calls": [
            {"name": "edit", "arguments": edit, "ok": True},
            {"name": "run_command", "arguments": {"command": "sh add.sh 40 2"}, "ok": True},
        ],
        "usage": {"input_tokens": 3000, "cached_tokens": 1200, "output_tokens": 150},
        "cost_usd": None,
        "error": None,
    }
    assert len(desk.server.requests[0].raw) < 8_000


def test_stdout_holds_the_reply_alone_and_stderr_the_flag(desk):
    desk.server.script(Say("Looking.", [("read_file", {"path": "../outside/\x1b[2J"})]), "你好")
    done = desk.run("--headless", "two", "words", env=os.environ | {"LC_ALL": "C"})
    assert (done.returncode, done.stdout) == (0, "你好\n") and desk.server.requests[0].messages[1][
        "content"
    ] == "two words"
    assert f"--ro-permission {desk.outside}" in done.stderr and "\x1b" not in done.stderr


def test_stream_json(desk):
    desk.server.script(call("read_file", path="/etc/hostname"), "a\u2028b")
    events = [json.loads(line) for line in desk.run("-p", "go", "--output-format", "stream-json").stdout.splitlines()]
    kinds = [event["type"] for event in events if event["type"] != "notice"]
    assert kinds == [
        "user",
        "assistant",
        "tool_started",
        "tool_result",
        "text_delta",
        "assistant",
        "turn_end",
        "result",
    ]
    assert events[-1]["text"] == "a\u2028b" and "outside the granted" in events[-1]["tool_calls"][0]["denied"]


def test_piped_input(desk):
    desk.run("-c", "why?", piped="\ufeffdisk full\n")
    desk.run("--headless", piped="only piped")
    prompts = [request.messages[1]["content"] for request in desk.server.requests]
    assert prompts == ["why?\n\n<stdin>\ndisk full\n</stdin>", "only piped"]
    with open("/dev/zero") as endless:
        assert "piped input is over" in desk.result("-c", "go", stdin=endless, status=2)["error"]["message"]


def test_a_silent_stdin_is_waited_for_only_on_request(desk):
    patient, hasty = (desk.start("-c", "go", *flags, stdin=subprocess.PIPE) for flags in (["--stdin"], []))
    assert hasty.wait(30) == 0 and "--stdin" in hasty.stderr.read() and patient.poll() is None
    assert desk.start("-c", "go", "--stdin", "--timeout", 0.2, stdin=subprocess.PIPE).wait(30) == 3
    patient.communicate("late", timeout=30)
    assert "late" in desk.server.requests[1].text


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--bogus"], "--bogus"),
        (["--max-steps", "-1"], "whole number"),
        (["--timeout", "nan"], "positive number"),
        (["--cwd", "missing"], "no such folder"),
        (["--ro-permission", "missing"], "no such folder"),
        (["--ro-permission", "."], "plan mode"),
        (["--sandbox-env", "NOT_SET_ANYWHERE"], "no such environment variable"),
        (["--toolset", "nope"], "no toolset 'nope'"),
        (["--allow", "sandbox(all)"], "Unknown rule"),
        (["--resume", "nope"], "no session"),
        (["--config", "missing.json"], "missing.json"),
        (["--no-session", "--continue"], "cannot go with"),
    ],
)
def test_bad_usage(desk, flags, said):
    result = desk.result("-c", "go", *flags, status=2)
    assert (result["ok"], result["error"]["kind"]) == (False, "config") and said in result["error"]["message"]
    assert not desk.server.requests and not desk.logs


def test_the_app_needs_a_terminal(desk):
    done = desk.run("hello")
    assert done.returncode == 2 and "--headless" in done.stderr


def test_a_broken_config_is_left_alone(desk):
    desk.config.write_text(broken := '{\n"mode": 3}')
    done = desk.run("-c", "go")
    assert done.returncode == 2 and f"{desk.config}, line 2, key mode" in done.stderr
    assert desk.config.read_text() == broken


def test_failures_and_limits_have_their_statuses(desk):
    desk.server.script(error(401, "who?"), call("list_dir"), Say("slow", then="hang"))
    assert desk.result("-c", "go", status=1)["error"]["kind"] == "auth"
    assert desk.result("-c", "go", "--max-steps", 1, status=3)["stop"] == "max_steps"
    assert desk.result("-c", "go", "--timeout", 3, status=3)["stop"] == "timeout"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_partial_reply(desk, number):
    desk.server.script(Say("half", then="hang"))
    process = desk.start("-c", "go", "--output-format", "stream-json")
    next(line for line in process.stdout if "text_delta" in line)
    process.send_signal(number)
    result = json.loads(process.stdout.readlines()[-1])
    assert (process.wait(), result["stop"], result["text"]) == (128 + number, "interrupted", "half")
    desk.turn(resume=result["session_id"])
    assert desk.server.requests[1].messages[2]["content"] == "half"


def test_a_kill_loses_nothing_and_reruns_nothing(desk):
    calls = [("run_command", {"command": f"echo {name} >> ran; sleep 40"}) for name in "ab"]
    desk.server.script(Say("Working", [("write_file", {"path": "a", "content": "x"}), *calls]))
    process = desk.start("-c", "the task", "--no-sandbox")
    assert eventually((desk.project / "ran").exists)
    assert "another Enkiball" in desk.result("-c", "me too", "--continue", status=1)["error"]["message"]
    process.kill()
    process.wait()
    assert desk.result("-c", "go on", "--continue", "--no-sandbox")["tool_calls"] == []
    first, resumed = desk.server.requests
    assert resumed.extends(first) and [text[:6] for text in resumed.results] == ["Wrote ", "[Inter", "[Inter"]
    assert (desk.project / "ran").read_text() == "a\n"


def test_a_log_that_cannot_grow_stops_the_turn_before_it_acts(desk):
    desk.server.script(call("write_file", path="a", content="x" * 50_000))

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert desk.result("-c", "the task", status=1, preexec_fn=small_disk)["error"]["kind"] == "storage"
    assert not (desk.project / "a").exists() and desk.turn(continue_newest=True).stop == "done"
    assert "the task" in desk.server.requests[1].text


def test_no_session_leaves_nothing(desk):
    desk.server.script(call("run_command", command="seq 99999"))
    result = desk.result("-c", "go", "--no-session", "--no-sandbox", env=os.environ | {"TMPDIR": str(desk.outside)})
    assert result["session_id"] is None and not list(desk.outside.iterdir())
    assert [path for path in desk.home.rglob("*") if path.is_file()] == [desk.config]


def test_a_reader_that_left_is_no_crash(desk):
    process = desk.start("-c", "go", "--output-format", "stream-json")
    process.stdout.close()
    assert process.wait(30) == 1 and "Broken pipe" in process.stderr.read()


def test_flags_that_print_need_no_model(desk):
    desk.config.unlink()
    assert desk.run("--version").stdout == f"enkiball {__version__}\n"
    assert [line.split()[0] for line in desk.run("--list-tools").stdout.splitlines()][:2] == ["read_file", "read_image"]
    assert str(desk.config) in desk.result("-c", "go", status=2)["error"]["message"]


def test_the_package_has_its_second_name_and_starts_light(desk):
    code = "import sys, enkiball, enki_tui.headless.turn\n"
    code += "print(enkiball.__version__, {'textual', 'openai'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{__version__} set()\n"
