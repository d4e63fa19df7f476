"""Calls in the words of other agents, and with the slips that models make."""

import json

import pytest
from pydantic import Field

from enki_tui.core.entries import Reply, ToolCall
from enki_tui.tools.translation import translated
from enki_tui.tools.typed import Arguments, TypedTool
from tests.support.family import Family
from tests.support.server import Say, call

HOST = {"sandbox": False}
ECHO = "echo two > a.txt"
PATCH = "*** Begin Patch\n*** Update File: a.txt\n@@\n-one\n+two\n*** End Patch"
CHANGES = [
    ("Edit", {"file_path": "a.txt", "old_string": "one", "new_string": "two", "replace_all": False}),
    ("edit", {"filePath": "a.txt", "oldString": "one", "newString": "two", "replaceAll": True}),
    ("edit", {"path": "a.txt", "edits": [{"oldText": "one", "newText": "two"}]}),
    ("edit", {"path": "a.txt", "old_text": "one", "new_text": "two", "explanation": "Why", "mode": ""}),
    ("edit", '{"path": "a.txt", "old_text": "one\n", "new_text": "two\n"}'),
    ("edit", json.dumps(json.dumps({"path": "a.txt", "old_text": "one", "new_text": "two"}))),
    (
        "MultiEdit",
        {
            "file_path": "a.txt",
            "edits": [{"old_string": "one", "new_string": "six"}, {"old_string": "six", "new_string": "two"}],
        },
    ),
    ("Write", {"file_path": "a.txt", "content": "two\n"}),
    ("functions.write", {"filePath": "a.txt", "content": "two\n"}),
    ("apply_patch", {"input": PATCH}),
    ("apply_patch", PATCH),
    ("patch", {"patchText": PATCH}),
    ("shell", {"command": ["apply_patch", PATCH]}),
    ("shell", {"command": ["bash", "-lc", f"apply_patch <<'EOF'\n{PATCH}\nEOF\n"]}),
]
FLASK = "echo flask --app shop run"
COMMANDS = [
    ("Bash", {"command": ECHO, "description": "Change it", "timeout": 60_000, "run_in_background": False}),
    ("bash", {"command": ECHO, "timeout": 30, "workdir": "."}),
    ("shell", {"command": ["bash", "-lc", ECHO], "timeout_ms": 9_000, "with_escalated_permissions": False}),
    ("shell_command", {"command": ECHO, "login": True, "sandbox_permissions": "use_default"}),
    ("exec_command", {"cmd": ECHO, "shell": "/bin/bash", "yield_time_ms": 1_000, "max_output_tokens": 500}),
    ("run_command", {"command": ECHO, "timeout_sec": 0, "cwd": "", "needs": [""], "background": "", "tty": None}),
]


def logged_call(desk):
    return next(event for event in desk.events if isinstance(event, Reply)).calls[0]


@pytest.mark.parametrize("written", CHANGES + COMMANDS)
def test_it_works(desk, written):
    file = desk.write("a.txt", "one\n")
    desk.turn(Say(calls=[written]), **HOST)
    assert file.read_text() == "two\n" and desk.results[0].ok, desk.results


@pytest.mark.parametrize("written", CHANGES + COMMANDS)
def test_no_name_gets_past_a_rule_or_a_hook(desk, written):
    file = desk.write("a.txt", "one\n")
    desk.turn(Say(calls=[written]), deny=["edit(a.txt)", "run_command(echo *)"], **HOST)
    assert desk.results[0].status == "denied"
    guard = """! grep -Eq '"(new_string|content|command)": ?"[^"]*two' || exit 2"""
    desk.configure(hooks={"PreToolUse": [{"matcher": "Edit|Write|Bash", "command": guard}]})
    desk.turn(Say(calls=[written]), **HOST)
    assert "A hook blocked" in desk.results[0].text and file.read_text() == "one\n"


@pytest.mark.parametrize(
    ("name", "written", "ours"),
    [
        ("Bash", {"command": "true", "timeout": 2_000}, {"command": "true", "timeout_sec": 2}),
        ("bash", {"command": "true", "timeout": 1_800}, {"command": "true", "timeout_sec": 1_800}),
        ("shell", {"command": ["echo", "a b", ">", 1]}, {"command": "echo 'a b' '>' 1"}),
        ("shell", {"command": '["bash", "-lc", "true"]'}, {"command": "true"}),
        ("exec_command", {"cmd": "tail -f a", "yield_time_ms": 500}, {"command": "tail -f a", "background": True}),
        ("exec_command", {"cmd": FLASK, "yield_time_ms": 500}, {"command": FLASK, "background": True}),
        ("Glob", {"pattern": "/srv/app/**/*.py"}, {"path": "/srv/app", "glob": "/**/*.py"}),
        ("Grep", {"pattern": "a", "-A": 1, "-B": 3, "-n": True}, {"pattern": "a", "context": 3}),
        ("write_stdin", {"session_id": 1, "chars": ""}, {"action": "output", "id": "1", "message": ""}),
        ("KillShell", {"shell_id": "t1"}, {"action": "stop", "id": "t1"}),
        ("TaskOutput", {"task_id": "t1", "timeout": 9_000}, {"action": "output", "id": "t1", "wait_sec": 9}),
        ("Read", {"file_path": "a.pdf", "pages": "3-5"}, {"path": "a.pdf", "offset": 3, "limit": 3}),
    ],
)
def test_the_log_holds_our_arguments(desk, name, written, ours):
    desk.turn(call(name, **written), **HOST)
    assert logged_call(desk).parsed() == ours


@pytest.mark.parametrize(
    ("name", "written", "result"),
    [
        ("Read", {"file_path": "src/b.py"}, "Needle\n"),
        ("Glob", {"pattern": "**/*.py"}, "a.py\nsrc/b.py"),
        ("Glob", {"pattern": "./src/*.py"}, "src/b.py"),
        ("Grep", {"pattern": "needle", "glob": "*.js,*.md"}, "c.js:1:needle"),
        ("find", {"pattern": "*.js", "limit": 100}, "c.js"),
        ("LS", {"path": ".", "ignore": ["src/", "*.js"]}, "a.py"),
        ("Grep", {"pattern": "needle", "-i": True, "type": "py", "output_mode": "count"}, "a.py:2\nsrc/b.py:1"),
        ("Grep", {"pattern": "needle", "output_mode": "files_with_matches", "multiline": False}, "a.py\nc.js"),
        ("Grep", {"pattern": "e.+n", "multiline": True}, "a.py:1:needle\na.py:2:needle"),
        ("Grep", {"pattern": r"N\w+\n", "multiline": True}, "src/b.py:1:Needle"),
        ("grep", {"pattern": "needle", "include": "*.js"}, "c.js:1:needle"),
        ("grep_files", {"pattern": "Needle"}, "src/b.py"),
        ("read", {"path": "c.js", "mode": "slice"}, "needle\n[read_file has no argument mode, so that was ignored.]"),
        (
            "update_plan",
            {"explanation": "x", "plan": [{"step": "a", "status": "completed"}]},
            "Plan updated: 1 of 1 done.",
        ),
        (
            "TodoWrite",
            {"todos": [{"content": "a", "status": "pending", "activeForm": "A"}]},
            "Plan updated: 0 of 1 done.",
        ),
    ],
)
def test_looking_and_planning(desk, grep, name, written, result):
    for path, content in {"a.py": "needle\nneedle\n", "src/b.py": "Needle\n", "c.js": "needle\n"}.items():
        desk.write(path, content)
    assert desk.use(name, **written).text == result


@pytest.mark.parametrize("name", ["Task", "task", "Agent"])
def test_a_subagent_in_another_agents_words(desk, server, name):
    Family(server, call(name, description="Look round", prompt="look", subagent_type="Explore"), look=["Found it."])
    desk.turn()
    assert desk.results[0].text.startswith("Found it.") and "Look round" in desk.results[0].text


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("write_file", {"path": "a.txt", "file_path": "b.txt", "content": "x"}),
        ("read_file", {"path": "a.txt", "file_path": "b.txt"}),
        ("write_file", {"path": "a.txt", "content": "x", "overwrite": False}),
        ("write_file", {"path": "a.txt", "content": ["x", "y"]}),
        ("write_file", {"path": {"name": "a.txt"}, "content": "x"}),
        ("write_file", {"path": "a.txt", "content": None}),
        ("run_command", {"command": ECHO, "dry_run": True}),
        ("run_command", {"command": f"apply_patch <<EOF\n{PATCH}\nEOF", "dry_run": True}),
        ("run_command", {"command": ECHO, "privilleged": False, "privileged": True}),
        ("exec_command", {"cmd": ECHO, "shell": "fish"}),
        ("edit", {"path": "a.txt", "old_text": "", "new_text": "x"}),
        ("edit", {"path": "a.txt", "old_text": "one", "new_text": "x", "edits": [{"old_text": "o", "new_text": ""}]}),
        ("edit", {"path": "a.txt", "edits": [{"old_text": "one", "new_text": "x"}] * 2}),
        ("run_command", {"command": f"touch b.txt && apply_patch <<EOF\n{PATCH}\nEOF"}),
    ],
)
def test_what_is_ambiguous_gets_an_error_and_changes_nothing(desk, name, written):
    file = desk.write("a.txt", "one\n")
    assert desk.use(name, HOST, **written).status == "failed"
    assert file.read_text() == "one\n" and list(desk.project.iterdir()) == [file]


def test_numbers_and_objects_where_text_was_due(desk):
    file = desk.write("version", "1.10 or 1.1\n")
    desk.turn(Say(calls=[("edit", '{"path": "version", "old_text": 1.10, "new_text": 2}')]))
    assert file.read_text() == "2 or 1.1\n"
    desk.use("write_file", path="a.json", content=["é", "b"])
    assert (desk.project / "a.json").read_text() == '[\n  "é",\n  "b"\n]\n'


def test_an_edit_of_nothing_creates_the_file(desk):
    desk.use("Edit", file_path="new/a.txt", old_string="", new_string="one\n")
    assert (desk.project / "new/a.txt").read_text() == "one\n"
    assert desk.use("Edit", {"deny": ["Write"]}, file_path="b", old_string="", new_string="").status == "denied"


def test_a_plug_ins_arguments_are_left_alone():
    class MailArguments(Arguments):
        max_count: int = Field(1, alias="maxCount")

    class Mail(TypedTool):
        name = description = "mail"
        arguments = MailArguments
        effects = run = None

    written = ToolCall("1", "mail", '{"maxCount": 2, "title": "Hi"}')
    assert translated(written, {"mail": Mail()}) == [written]


def test_a_cd_that_did_not_last_is_pointed_out(desk):
    desk.write("src/a")
    desk.turn(*(call("Bash", command=command) for command in ("cd src && ls", "cat a", "cat a", "cd src")), **HOST)
    assert ["cd does not last" in result.text for result in desk.results] == [False, True, False, True]


def test_a_programs_tool_keeps_its_name_and_its_arguments(desk, server):
    agent = desk.library()

    def shell(cmd: str, description: str) -> str:
        return f"{cmd} {description}"

    agent.register_tool(shell)
    server.script(call("shell", cmd="a", description="b"))
    agent.chat("go")
    assert "a b" in server.requests[1].results[0]


@pytest.mark.parametrize("key", ["privileged", "privilleged", "dangerouslyDisableSandbox"])
def test_the_model_sees_privileged_spelt_right_and_programs_get_the_old_key(desk, server, key):
    seen = desk.outside / "seen"
    desk.configure(hooks={"PreToolUse": [{"command": f"cat > {seen}"}]})
    server.script(call("run_command", command="true", **{key: True}))
    (made,) = desk.result("-c", "go", "--allow", "host_command(true)")["tool_calls"]
    assert made["ok"] and made["arguments"] == {"command": "true", "privilleged": True}
    assert json.loads(seen.read_text())["tool_input"] == made["arguments"]
    assert b"privilleged" not in server.requests[1].raw and b'\\"privileged\\": true' in server.requests[1].raw


def test_a_search_across_lines_names_the_file_that_it_gives_up(desk, monkeypatch):
    monkeypatch.setattr("enki_tui.tools.search._MULTILINE_SECONDS", 1)
    desk.write("big.py", "def f():\n    retry(x)\n" * 100_000)
    desk.write("small.py", "def f():\n    retry(3)\n")
    text = desk.use("Grep", pattern=r"def .*\n.*retry\(\d", multiline=True).text
    assert "small.py:2:    retry(3)" in text and "not searched to the end: big.py" in text
