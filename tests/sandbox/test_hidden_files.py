"""What the user hides is kept from every tool and every command."""

import json
import os

import pytest

from tests.support.server import Say, call

pytestmark = pytest.mark.needs("bwrap", "git", "rg")
HIDE = {"hide": [".env"]}
PRYING = "cat .env sub/.env; cp .env a; ln .env b; mv .env c; mv sub moved; grep -r hunter ."


@pytest.fixture(autouse=True)
def secrets(desk):
    desk.write(desk.home / ".gitconfig", "[user]\nname = U\nemail = u@example.com\n")
    return [desk.write(name, "KEY=hunter2\n") for name in (".env", "sub/.env")]


@pytest.mark.parametrize("source", ["flag", "settings", "untrusted project", "Claude Code"])
def test_no_tool_and_no_command_gets_at_them(desk, secrets, source):
    if source == "settings":
        desk.configure(sandbox={"hide": ["**/.ENV"]})
    elif source == "untrusted project":
        desk.configure_project(sandbox={"hide": [".e*"]})
    elif source == "Claude Code":
        desk.write(".claude/settings.json", json.dumps({"permissions": {"deny": ["Read(**/.env)"]}}))
    os.symlink(".env", "link")
    calls = [
        ("read_file", {"path": ".env"}),
        ("read_file", {"path": "link"}),
        ("grep", {"pattern": "KEY"}),
        ("write_file", {"path": ".env", "content": "x"}),
        ("run_command", {"command": f"{PRYING}; cat link; echo x > .env"}),
    ]
    desk.turn(Say(calls=calls), **HIDE if source == "flag" else {})
    assert "hunter2" not in desk.server.requests[-1].text and "Hidden by the user" in desk.server.requests[0].text
    assert [file.read_text() for file in secrets] == ["KEY=hunter2\n"] * 2


def test_without_it_they_are_read(desk):
    assert "hunter2" in desk.sh(PRYING).text


def test_a_folder_and_a_file_in_another_grant(desk):
    key = desk.write(desk.outside / "key.pem", "hunter2")
    desk.write(desk.outside / "notes", "visible")
    options = {"hide": ["sub", "*.pem"], "ro_permissions": ["../outside"]}
    text = desk.sh(f"cat ../outside/notes sub/.env {key}; touch sub/new", options).text
    assert text.startswith("visible") and "hunter2" not in text and os.listdir("sub") == [".env"]


def test_a_file_that_the_user_makes_between_commands_is_hidden_too(desk):
    def then(request):
        desk.write("late/.env", "hunter2")
        return call("run_command", command="cat late/.env")

    desk.turn(call("run_command", command="true"), then, **HIDE)
    assert "hunter2" not in desk.results[1].text and "The user has hidden" in desk.results[1].text


def test_what_a_hidden_link_leads_to_is_hidden(desk):
    desk.write("real.txt", "hunter3")
    os.symlink("real.txt", "key.pem")
    calls = [("read_file", {"path": "real.txt"}), ("grep", {"pattern": "hunter3"}), ("read_file", {"path": "key.pem"})]
    desk.turn(Say(calls=calls), call("run_command", command="cat key.pem real.txt"), hide=["*.pem"])
    assert not any("hunter3" in result.text.replace("'hunter3'", "") for result in desk.results)


@pytest.mark.parametrize("glob", [".env", "sub"])
def test_git_neither_deletes_nor_empties_a_tracked_one(desk, secrets, glob):
    desk.repository()
    for path in secrets:
        os.utime(path, (1e9, 1e9))
    desk.git("add", ".")
    desk.git("commit", "-m", "secrets")
    os.utime(".git/index", (1e9, 1e9))  # As in a fresh clone.
    desk.write("new")
    options = {"hide": [glob], "allow": ["sandbox(git)"]}
    result = desk.sh("git status -s && git add -A && git commit -qam second", options, needs=["git"])
    assert result.ok and "tracked by git" in result.text, result.text
    assert desk.git("show", "--name-status", "--format=%s").split() == ["second", "A", "new"]


def test_a_checkout_that_should_change_one_fails(desk):
    desk.repository()
    for content in ("an earlier one", "hunter2"):
        os.utime(desk.write(".env", content), (1e9, 1e9))
        desk.git("add", ".env")
        desk.git("commit", "-m", "secret")
    result = desk.sh("git checkout -q HEAD~; true", HIDE | {"allow": ["sandbox(git)"]}, needs=["git"])
    assert not result.ok and "could not update .env" in result.text


def test_a_subagent_is_bound_too(desk):
    desk.turn(call("agent", prompt="look"), call("run_command", command="cat .env"), **HIDE)
    assert "Permission denied" in desk.server.requests[2].text
    assert not any("hunter2" in request.text for request in desk.server.requests)


def test_hiding_without_a_sandbox_is_refused(desk):
    done = desk.run("-c", "go", "--hide", ".env", "--no-sandbox")
    assert done.returncode == 2 and "cannot be hidden" in done.stderr


def test_adding_everything_passes_them_over_with_what_the_user_ignores(desk):
    desk.git("init")
    desk.write(desk.home / ".config/git/ignore", "*.log")
    desk.write("a.log")
    desk.write("a.txt")
    assert desk.sh("git add -A", HIDE | {"allow": ["sandbox(git)"]}, needs=["git"]).ok
    assert desk.git("ls-files") == "a.txt\n"
