"""Commands that are typed into, and output that is read while a command runs."""

import json

import pytest

from tests.support.server import call

pytestmark = pytest.mark.needs("bwrap", "python3")


def in_a_terminal(command, **more):
    return call("run_command", command=command, tty=True, **more)


def typing(message, **more):
    return call("task", action="send", id="t1", message=message, **more)


def outputs(desk):
    """Without the line that says how the task stands."""
    return [result.text.partition("\n")[2] for result in desk.results]


@pytest.fixture(params=["bubblewrap", "landlock", "host"])
def anywhere(request, desk):
    if request.param == "host":
        return {"sandbox": False}
    desk.configure(sandbox={"backend": request.param})
    return {"answers": ["once"]}


def test_a_prompt_is_answered(desk, anywhere):
    asking = "read -p 'Go on? ' answer < /dev/tty; echo got-$answer; exit 3"
    desk.turn(in_a_terminal(asking), typing("y\n", wait_sec=30), **anywhere)
    assert outputs(desk)[-1].replace("Go on? ", "") == "y\ngot-y\n[exit code 3]"
    assert "Background task" not in desk.server.requests[-1].text


@pytest.mark.parametrize("ctrl_c", ["\x03", "^C"])
def test_a_repl_keeps_its_state_over_ctrl_c(desk, anywhere, ctrl_c):
    desk.turn(
        in_a_terminal("python3 -q"),
        typing("import time; x = 6; print('nap', end='', flush=True); time.sleep(600)\n", wait_sec=30),
        typing(ctrl_c, wait_sec=30),
        call("write_stdin", session_id=1, chars="x * 7\n", yield_time_ms=30_000),
        typing("\x04", wait_sec=30),
        **anywhere,
    )
    assert "KeyboardInterrupt" in outputs(desk)[2] and outputs(desk)[3] == "x * 7\n42\n>>> "
    assert outputs(desk)[4].endswith("[exit code 0]")


def test_the_sandbox_holds_in_a_terminal(desk):
    desk.write(desk.outside / "secret", "hunter2")
    desk.turn(in_a_terminal("bash --norc"), typing(f"cat {desk.outside}/secret; exit\n", wait_sec=30))
    assert "No such file" in outputs(desk)[1]


@pytest.mark.parametrize(
    "keys",
    [
        ["rm a\n"],
        ["r", "m a\n"],
        ["r\\\n", "m a\r"],
        ["true\nrm a\n"],
        ["y", "rm a\n"],
        ['echo "one\n', 'two" && rm a\n'],
    ],
)
def test_typed_text_meets_the_rules(desk, keys):
    file = desk.write("a")
    desk.turn(in_a_terminal("bash --norc"), *map(typing, keys), deny=["Bash(rm *)"])
    assert desk.results[-1].status == "denied" and file.exists()


@pytest.mark.parametrize("keys", ["rx\x7fm a\n", "rm a\x01\x15\n", "ls\x17rm a\n", "m a\x1b[Hr\n", "a\0b\n"])
def test_keys_that_edit_a_line_are_refused(desk, keys):
    file = desk.write("a")
    desk.turn(in_a_terminal("bash --norc"), typing(keys))
    assert "keys that edit a line" in desk.results[1].text and file.exists()


@pytest.mark.parametrize(("rule", "is_typed"), [("host_command(bash *)", False), ("host_command(*)", True)])
def test_a_rule_for_some_host_commands_does_not_cover_what_is_typed_into_one(desk, rule, is_typed):
    desk.turn(in_a_terminal("bash --norc", privileged=True), typing("bash --version\n"), allow=[rule])
    assert [result.ok for result in desk.results] == [True, is_typed]


@pytest.mark.parametrize("matcher", ["Bash", "run_command"])
def test_typed_text_meets_the_hooks(desk, matcher):
    seen = desk.outside / "seen"
    desk.configure(hooks={"PreToolUse": [{"matcher": matcher, "command": f"! tee {seen} | grep -q touch || exit 2"}]})
    desk.turn(in_a_terminal("bash --norc"), typing("touch a\n"))
    assert "A hook blocked" in desk.results[1].text and not (desk.project / "a").exists()
    assert json.loads(seen.read_text())["tool_input"] == {"command": "touch a", "task": "t1"}


@pytest.mark.parametrize(
    ("access", "questions"), [({"privileged": True}, 2), ({"needs": ["credentials"]}, 2), ({"needs": ["git"]}, 1)]
)
def test_it_asks_again_on_the_host_and_with_credentials_but_not_for_ctrl_c(desk, access, questions):
    steps = (typing("\x03"), typing("touch a; exit\n", wait_sec=30))
    desk.turn(in_a_terminal("bash --norc", **access), *steps, answers=["once", "deny"])
    assert [question.subject for question in desk.questions] == ["bash --norc", "touch a; exit"][:questions]
    assert (desk.project / "a").exists() == (questions == 1)


def test_plan_mode_stops_typing_into_a_command_that_can_still_write(desk):
    def after_the_switch(request):
        desk.controller.agent.permissions.mode = "plan"
        return typing("touch a\n")

    desk.turn(in_a_terminal("bash --norc"), after_the_switch)
    assert "Plan mode" in desk.results[1].text and not (desk.project / "a").exists()


def test_what_cannot_be_typed_is_an_error(desk):
    desk.turn(in_a_terminal("read -p '? ' line"), typing("x" * 5_000 + "\n"), typing("\n", wait_sec=30), typing("a\n"))
    assert [result.status for result in desk.results] == ["ok", "failed", "ok", "failed"]
    desk.turn(call("run_command", command="sleep 60", background=True), typing("a\n"))
    assert "tty=true" in desk.results[1].text


def test_output_gives_only_what_is_new_and_loses_none_of_a_burst(desk):
    waiting = "until [ -e {} ]; do sleep 0.02; done"
    command = f"echo first; {waiting.format('a')}; seq 5000; touch b; {waiting.format('c')}; echo last"
    output = call("task", action="output")
    desk.turn(
        call("run_command", command=command, background=True),
        call("run_command", command=f"touch a; {waiting.format('b')}; sleep 0.5"),
        output,
        output,
        call("run_command", command="touch c"),
        call("task", action="output", wait_sec=30),
    )
    texts = outputs(desk)
    whole = "first\n" + "".join(f"{number}\n" for number in range(1, 5_001))
    assert texts[0] + texts[2] == whole
    assert texts[3].startswith("[Nothing new") and texts[5] == "last\n[exit code 0]"


def test_new_output_that_is_too_long_can_be_recalled_while_the_task_runs(desk):
    desk.configure(limits={"spill_bytes": 2_000})
    desk.turn(in_a_terminal("echo FIRST; seq 6000; read -p '? '"), call("recall", query="3333"))
    assert "FIRST" in desk.results[0].text and "3333" not in desk.results[0].text
    assert "3334" in desk.results[1].text


def test_a_here_document_that_the_grammar_cannot_read_is_not_taken_for_commands(desk):
    denying = {"deny": ["Bash(rm *)"]}
    assert desk.sh("cat <<'E' > c.sh; chmod +x c.sh\nrm -f tmp\nE", denying).ok
    assert desk.sh("cat <<'E' > d.sh; rm c.sh\ntrue\nE", denying).status == "denied"
