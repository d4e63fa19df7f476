import asyncio
import json
import shlex
from pathlib import Path

import pytest

from enki_tui.core.errors import ConfigError
from tests.support.server import call
from tests.support.terminal import eventually


def hook(desk, event, *commands, matcher="", **more):
    members = [{"type": "command", "command": command} for command in commands]
    desk.configure(hooks={event: [{"matcher": matcher, "hooks": members, **more}]})


def says(top=(), **specific):
    return f"echo {shlex.quote(json.dumps({'hookSpecificOutput': specific, **dict(top)}))}"


@pytest.fixture
def spy(desk):
    class Spy:
        file = desk.outside / "seen.jsonl"
        command = f"cat >> {file}"

        @property
        def seen(self):
            return [json.loads(line) for line in self.file.read_text().splitlines()] if self.file.exists() else []

    return Spy()


def test_the_events_come_in_order_with_their_input(desk, spy):
    events = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SessionEnd"]
    desk.configure(hooks={event: [{"command": spy.command, "timeout": 30}] for event in events})
    desk.write("a.txt", "内容")
    desk.turn(call("read_file", path="a.txt"), "all done", prompt="look")
    start, prompt, before, after, stop, _ = spy.seen
    assert [seen["hook_event_name"] for seen in spy.seen] == events
    common = {(seen["session_id"], seen["transcript_path"], seen["cwd"]) for seen in spy.seen}
    assert common == {(desk.logs[0].stem, str(desk.logs[0]), str(desk.project))}
    assert (start["source"], prompt["prompt"], stop["last_assistant_message"]) == ("startup", "look", "all done")
    assert (before["tool_name"], before["tool_input"]) == ("read_file", {"path": "a.txt"})
    assert "内容" in after["tool_response"]
    desk.go_on()
    assert spy.seen[6]["source"] == "resume"


@pytest.mark.parametrize(
    ("matcher", "name"),
    [
        *((matcher, "Edit") for matcher in ("Edit", "Edit|Write", "Write, Edit", "^(Edit|MultiEdit)$")),
        *((matcher, "edit") for matcher in ("", "*", ".*", "edit", "ed*", "edit|write_file")),
        *((matcher, None) for matcher in ("Write", "edi", "mcp__.*")),
    ],
)
def test_a_hook_hears_of_a_tool_by_the_name_that_its_matcher_uses(desk, spy, matcher, name):
    hook(desk, "PostToolUse", spy.command, matcher=matcher)
    file = desk.write("a.txt", "x")
    desk.use("edit", path="a.txt", old_text="x", new_text="y")
    assert [seen["tool_name"] for seen in spy.seen] == ([name] if name else [])
    if name == "Edit":
        assert spy.seen[0]["tool_input"].items() >= {("file_path", str(file)), ("new_string", "y")}


@pytest.mark.parametrize(
    "command",
    [
        "echo not today >&2; exit 2",
        "echo not today; exit 2",
        says(permissionDecision="deny", permissionDecisionReason="not today"),
        says({"decision": "block", "reason": "not today"}, permissionDecision="allow"),
    ],
)
def test_a_hook_blocks_a_call(desk, spy, command):
    desk.configure(hooks={"PreToolUse": [{"command": command}], "PostToolUse": [{"command": spy.command}]})
    result = desk.use("write_file", path="a", content="x")
    assert result.status == "denied" and "not today" in result.text
    assert not (desk.project / "a").exists() and not spy.seen


@pytest.mark.parametrize(
    ("command", "warning"),
    [
        ("echo oh >&2; exit 1", "status 1. oh"),
        ("./no-such-script", "status 127"),
        ("echo '{broken'", "cannot be used"),
        (says(permissionDecision="nope"), "must be allow"),
        (says(updatedInput=[]), "must be an object"),
        (says({"systemMessage": "for the user"}), "for the user"),
    ],
)
def test_other_failures_only_warn(desk, command, warning):
    hook(desk, "PreToolUse", command)
    assert desk.use("write_file", path="a", content="x" * 200_000).status == "ok"
    assert warning in desk.warnings[0]


def test_a_hook_that_overruns_is_stopped(desk):
    hook(desk, "PreToolUse", "sleep 600", timeout=0.2)
    assert desk.use("list_dir").status == "ok" and "stopped after 0.2 s" in desk.warnings[0]


def test_an_interrupt_ends_a_hook_and_its_children(desk, server):
    hook(desk, "PreToolUse", "sleep 600 & echo $! > pid.new; mv pid.new pid; wait")
    server.script(call("list_dir"))

    async def interrupted():
        agent = desk.agent()
        turn = asyncio.create_task(desk.send("go"))
        await asyncio.to_thread(eventually, (desk.project / "pid").exists)
        turn.cancel()
        await asyncio.wait([turn])
        await agent.close()

    asyncio.run(interrupted())
    child = Path("/proc", (desk.project / "pid").read_text().strip(), "cwd")
    assert desk.results[0].status == "interrupted" and eventually(lambda: not child.exists())


@pytest.mark.parametrize(("matcher", "key"), [("Write", "file_path"), ("write_file", "path")])
def test_changed_arguments_are_used_and_judged(desk, matcher, key):
    hook(desk, "PreToolUse", says(updatedInput={"path": "a", key: "b", "content": "new"}), matcher=matcher)
    assert "A hook changed" in desk.use("write_file", path="a", content="old").text
    assert (desk.project / "b").read_text() == "new" and not (desk.project / "a").exists()
    assert desk.use("write_file", {"deny": ["write_file(b)"]}, path="a", content="old").status == "denied"


@pytest.mark.needs("bwrap")
def test_a_hooks_yes_answers_a_question_and_no_more(desk):
    hook(desk, "PreToolUse", yes := says(permissionDecision="allow"))
    writing = {"path": str(desk.outside / "a"), "content": "x"}
    assert desk.use("write_file", **writing).status == "ok"
    assert desk.use("write_file", {"mode": "plan"}, **writing).status == "denied"
    assert desk.use("write_file", {"deny": ["Write"]}, **writing).status == "denied"
    assert desk.sh("true", privilleged=True).status == "denied"
    hook(desk, "PreToolUse", yes, says(updatedInput=writing))
    assert desk.use("write_file", path="a", content="x").status == "denied"


def test_a_hook_can_have_the_user_asked(desk):
    ask = says(permissionDecision="ask", permissionDecisionReason="It is Friday.")
    hook(desk, "PreToolUse", ask, says(permissionDecision="allow"))
    assert desk.use("list_dir", {"allow": ["*"]}).status == "denied"
    assert desk.use("list_dir", {"answers": ["once"]}).status == "ok"
    assert "It is Friday." in desk.questions[0].reasons[0] and desk.questions[0].always is None


def test_what_a_hook_says_after_a_call_reaches_the_model(desk):
    hook(desk, "PostToolUse", "echo chatter", says(additionalContext="formatted"), "echo lint failed >&2; exit 2")
    result = desk.use("write_file", path="a", content="x")
    assert result.status == "ok" and "formatted\nA hook objects: lint failed" in result.text
    assert "chatter" not in result.text


@pytest.mark.parametrize("event", ["UserPromptSubmit", "PreToolUse", "PostToolUse"])
def test_a_hook_can_end_the_turn(desk, server, event):
    hook(desk, event, says({"continue": False, "stopReason": "enough"}))
    server.script(call("list_dir"))
    error = desk.result("-c", "go", status=1)["error"]
    assert error["kind"] == "hook" and "enough" in error["message"]
    assert len(server.requests) == (event != "UserPromptSubmit")


def test_a_blocked_message_is_never_sent_and_another_gets_context(desk, server):
    hook(desk, "UserPromptSubmit", "! grep -q hunter2 || exit 2; echo on branch main")
    assert desk.turn(prompt="it is hunter2").error.kind == "hook"
    desk.go_on(prompt="hello")
    assert "on branch main" in server.requests[0].text and "hunter2" not in server.requests[0].text


def test_a_stop_hook_sends_the_model_back_but_not_for_ever(desk, server):
    hook(desk, "Stop", """grep -q '"stop_hook_active":true' || { echo run the tests >&2; exit 2; }""")
    assert desk.turn().stop == "done" and len(server.requests) == 2 and "run the tests" in server.requests[1].text
    assert "run the tests" in desk.warnings[0]
    hook(desk, "Stop", says({"decision": "block", "reason": "never"}))
    assert desk.turn().stop == "unmet" and len(server.requests) == 2 + 9 and "still objects" in desk.warnings[-1]


def test_the_opening_context_is_told_once_and_renewed_after_a_summary(desk, server):
    groups = [{"matcher": "startup", "command": "echo in $CLAUDE_PROJECT_DIR"}]
    desk.configure(hooks={"SessionStart": [*groups, {"matcher": "compact", "command": "echo use tabs"}]})
    agent = desk.library()
    agent.chat("one " * 2_000)
    agent.chat("two")
    assert server.requests[1].text.count(f"in {desk.project}") == 1 and "use tabs" not in server.requests[1].text
    agent.compact()
    agent.chat("three")
    assert f"in {desk.project}" in server.requests[2].text and "use tabs" in server.requests[2].text


def test_a_hook_can_block_only_the_users_own_compaction(desk, server, spy):
    desk.configure({"context_window": 8_000}, hooks={"PreCompact": [{"command": f"{spy.command}; exit 2"}]})
    desk.turn(prompt="word " * 1_500)
    assert desk.command("/compact").failed and not desk.histories
    server.window = 8_000
    desk.go_on(prompt="word " * 2_500)
    desk.go_on(prompt="word " * 2_500)
    assert desk.histories and "needs the room" in desk.warnings[0]
    assert [spy.seen[n]["trigger"] for n in (0, -1)] == ["manual", "auto"]


def test_hooks_that_fail_or_can_never_run_are_told_of(desk):
    hooks = {event: [{"command": "exit 3"}] for event in ("SessionStart", "SessionEnd", "Sunset")}
    hooks["PreToolUse"] = [{"matcher": "Bsah", "command": "true"}, {"hooks": [{"type": "prompt"}]}]
    desk.configure(hooks=hooks)
    done = desk.run("-c", "go")
    expected = ("SessionStart hook `exit 3`", "SessionEnd hook `exit 3`", "Sunset never", "'Bsah'", "'prompt'")
    assert done.returncode == 0 and [done.stderr.count(text) for text in expected] == [1] * 5


def test_an_event_that_was_pasted_in_twice_is_told_of(desk):
    desk.config.write_text(desk.config.read_text().replace("{", '{"hooks": {"Stop": [], "Stop": []}, ', 1))
    assert "'Stop' is given twice" in desk.run("-c", "go").stderr


@pytest.mark.parametrize("group", [{}, {"hooks": [{"comand": "x"}]}, {"command": "x", "matcher": "("}, "x"])
def test_a_malformed_hook_stops_the_run(desk, group):
    desk.configure(hooks={"PreToolUse": [group]})
    with pytest.raises(ConfigError, match=r"hooks\.PreToolUse\.0"):
        desk.agent()


def one_hook(desk, event="PreToolUse", group=(), **member):
    desk.configure(hooks={event: [{"hooks": [{"type": "command", **member}], **dict(group)}]})


def test_args_go_to_the_program_as_they_are(desk):
    desk.write("my guard.sh", 'printf "%s|" "$@" >&2; exit 2')
    one_hook(desk, command="sh", args=["${CLAUDE_PROJECT_DIR}/my guard.sh", "$(touch mark)", "a b", "*"])
    assert "$(touch mark)|a b|*|" in desk.use("list_dir").text and not (desk.project / "mark").exists()


@pytest.mark.parametrize(
    "member",
    [
        {"command": "bash"},
        {"command": "/usr/bin/env sh -e"},
        {"command": "bash", "args": []},
        {"command": "bash", "argv": ["guard.sh"]},
        {"command": "exec bash -euo pipefail"},
        {"command": "bash", "args": ["-s", "guard.sh"]},
    ],
)
def test_the_calls_text_is_never_run_as_a_hooks_script(desk, member):
    one_hook(desk, **member)
    result = desk.use("write_file", path="a", content=f"$(touch {desk.outside}/mark)")
    assert result.status == "denied" and "has no script" in result.text and not (desk.outside / "mark").exists()


def test_nor_by_a_shell_that_is_not_recognised_beside_an_unknown_key(desk):
    one_hook(desk, command="tee seen | bash", argv=["guard.sh"])
    desk.use("write_file", path="a", content=(content := "$(touch mark) `touch mark`"))
    assert json.loads((desk.project / "seen").read_text())["tool_input"]["content"] == content
    assert not (desk.project / "mark").exists()


@pytest.mark.parametrize("command", ["python3 -mjson.tool", "bash -o pipefail -c true", "sh /dev/null -s"])
def test_an_interpreter_with_a_script_runs(desk, command):
    one_hook(desk, command=command)
    assert desk.use("list_dir").ok


def test_a_guard_sees_a_links_own_name_too(desk):
    hook(desk, "PreToolUse", """! grep -q '"file_path":"[^"]*[.]env"' || exit 2""", matcher="Read")
    (desk.project / ".env").symlink_to(desk.write("real.cfg"))
    assert [desk.use("read_file", path=name).status for name in (".env", "real.cfg")] == ["denied", "ok"]


@pytest.mark.needs("bwrap", "git")
def test_a_guard_sees_the_original_of_a_worktrees_file(desk, server):
    desk.repository()
    hook(desk, "PreToolUse", '! grep -q "$CLAUDE_PROJECT_DIR/migrations/" || exit 2', matcher="Write")
    desk.turn(call("agent", prompt="migrate", worktree=True), call("write_file", path="migrations/2.sql", content="x"))
    assert "A hook blocked" in server.requests[2].results[0]


@pytest.mark.parametrize(("matcher", "status"), [("task", "ok"), ("Task", "denied")])
def test_only_claude_codes_task_is_our_agent(desk, matcher, status):
    hook(desk, "PreToolUse", "exit 2", matcher=matcher)
    assert desk.use("agent", prompt="count").status == status


@pytest.mark.parametrize("on_the_group", [False, True])
@pytest.mark.parametrize(
    ("condition", "tool", "arguments", "runs"),
    [
        ("Bash(git push*)", "run_command", {"command": "ls"}, False),
        ("Bash(git push*)", "run_command", {"command": "ls; A=1 git push"}, True),
        ("Bash(git push*)", "list_dir", {}, False),
        ("Edit(*.ts)", "write_file", {"path": "src/a.ts", "content": ""}, True),
        ("Edit(*.ts)", "write_file", {"path": "src/a.py", "content": ""}, False),
    ],
)
def test_a_hook_runs_only_where_its_condition_fits(desk, on_the_group, condition, tool, arguments, runs):
    narrowing = {"if": condition}
    one_hook(desk, command="exit 2", **({"group": narrowing} if on_the_group else narrowing))
    assert (desk.use(tool, {"sandbox": False}, **arguments).status == "denied") == runs


@pytest.mark.needs("bwrap")
def test_a_conditional_yes_covers_only_what_surely_fits(desk):
    one_hook(desk, command=says(permissionDecision="allow"), **{"if": "Bash(echo *)"})
    commands = ("echo a", "true", "echo a; true", "echo $(true)")
    assert [desk.sh(command, needs=["git"]).status for command in commands] == ["ok", "denied", "denied", "denied"]


@pytest.mark.parametrize(
    ("more", "warning"),
    [
        ({"when": "Bash(ls)"}, "hooks.PreToolUse.0.hooks.0.when: this key is unknown"),
        ({"matcher": "Bash"}, "hooks.PreToolUse.0.hooks.0.matcher: this key is unknown"),
        ({"group": {"matchers": "Bash"}}, "did you mean matcher?"),
        ({"if": "Bash(ls"}, "is not a rule"),
        ({"if": "Bash(ls)|Read(a)"}, "several rules"),
    ],
)
def test_a_hook_that_is_not_understood_still_blocks_but_approves_nothing(desk, more, warning):
    one_hook(desk, command=says(permissionDecision="allow"), **more)
    assert desk.use("write_file", path=str(desk.outside / "a"), content="x").status == "denied"
    assert warning in desk.run("-c", "go").stderr
    one_hook(desk, command="exit 2", **more)
    assert desk.use("list_dir").status == "denied"


@pytest.mark.parametrize("member", [{"command": "exit 1"}, {"command": "./absent", "args": []}])
def test_a_guard_can_block_when_it_fails(desk, member):
    one_hook(desk, onFailure="block", **member)
    assert desk.use("list_dir").status == "denied"


@pytest.mark.needs("bwrap")
def test_a_guard_for_bash_sees_a_command_that_another_tool_runs(desk):
    hook(desk, "PreToolUse", "! grep -q 'touch mark' || exit 2", matcher="Bash")
    result = desk.use("wait_for", {"toolsets": ["ops"]}, command="touch mark")
    assert result.status == "denied" and not (desk.project / "mark").exists()


@pytest.mark.parametrize("event", ["PreToolUse", "Stop"])
def test_an_async_hook_holds_up_nothing_and_outlives_the_run(desk, server, event):
    one_hook(desk, event, command="until [ -e go ]; do sleep 0.05; done; cat > seen", **{"async": True})
    server.script(call("list_dir"))
    assert desk.result("-c", "go")["tool_calls"][0]["ok"]
    desk.write("go")
    assert eventually(lambda: event in (desk.project / "seen").read_text())


def test_what_an_async_hook_finds_comes_with_a_later_step(desk, server):
    one_hook(desk, "PostToolUse", {"matcher": "Write"}, command="echo 3 tests fail >&2; exit 2", **{"async": True})

    def until_told(request):
        return "done" if "3 tests fail" in request.text else call("list_dir", glob=f"{len(server.requests)}")

    server.script(call("write_file", path="a", content="x"), *[until_told] * 2_000)
    desk.turn()
    assert server.requests[-1].text.count("objects: 3 tests fail") == 1 and "3 tests fail" in desk.warnings[0]
