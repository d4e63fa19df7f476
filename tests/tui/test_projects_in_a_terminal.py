"""Trust, saved rules and reloading, in the app and in the REPL."""

import json

import pytest

from tests.support.server import call
from tests.support.terminal import eventually, pause_typing

pytestmark = pytest.mark.needs("tmux", "bwrap")
both = pytest.mark.parametrize("flags", [(), ("--cli",)], ids=["app", "repl"])


def answer(terminal, flags, key, until):
    if "--cli" in flags:
        pause_typing()
    else:
        terminal.wait_until_armed()
    terminal.press(key)
    assert eventually(until), terminal.screen


@both
def test_the_project_is_asked_about_once(desk, server, flags):
    desk.configure_project(hooks={"SessionStart": [{"command": "echo from-the-hook"}]})
    terminal = desk.open(*flags, "go", showing="t trust it")
    assert "echo from-the-hook" in terminal.screen and not server.requests
    answer(terminal, flags, "t", (desk.config.parent / "trust.json").exists)
    assert "from-the-hook" in eventually(lambda: server.requests)[0].text and "Ignored" not in terminal.screen
    desk.open(*flags, "go", showing="❯ go")
    assert eventually(lambda: server.requests[1:]) and "from-the-hook" in server.requests[1].text


@both
def test_a_project_that_is_not_trusted_runs_nothing(desk, server, flags):
    desk.configure_project(hooks={"SessionStart": [{"command": "touch mark"}]})
    terminal = desk.open(*flags, "go", showing="t trust it")
    answer(terminal, flags, "n", lambda: "t trust it" not in terminal.screen or "→ not now" in terminal.screen)
    terminal.wait_for("Ignored, as this project is not trusted")
    assert eventually(lambda: server.requests) and not (desk.project / "mark").exists()


@both
def test_an_answer_is_saved_as_a_rule(desk, server, flags):
    server.script(*[call("run_command", command=f"echo {n}", needs=["git"]) for n in (1, 2)], "both ran")
    terminal = desk.open(*flags, "go", showing="s save")
    answer(terminal, flags, "s", lambda: "permissions" in desk.config.read_text())
    terminal.wait_for("both ran")
    assert json.loads(desk.config.read_text())["permissions"] == {"allow": ["sandbox(git)"]}


@both
def test_edits_are_taken_up_and_a_broken_one_is_told_of(desk, server, flags):
    terminal = desk.open(*flags, showing="test/m", width=300)
    desk.write_own("commands/hi.md", "Hello $1")
    desk.configure(bell=False)
    terminal.submit("/hi you")
    terminal.wait_for("Reloaded the settings: bell.")
    assert "Hello you" in eventually(lambda: server.requests)[0].text
    desk.config.write_text('{"bell": ')
    terminal.submit("again")
    terminal.wait_for("enki.json, line 1")
    assert eventually(lambda: server.requests[1:])


def test_a_theme_follows_its_file_and_a_project_may_bring_one(desk):
    def shows(colour):
        return eventually(lambda: f"48;2;{colour}" in terminal.tmux("capture-pane", "-p", "-e"))

    desk.configure(theme="mine")
    file = desk.write_own("themes/mine.toml", 'background = "#010203"')
    terminal = desk.open(env={"COLORTERM": "truecolor"})
    assert shows("1;2;3")
    file.write_text('background = "#040506"')
    assert shows("4;5;6")
    file.write_text("background = ")
    terminal.wait_for("The theme")
    assert shows("4;5;6")
    desk.configure_project(theme="ours")
    desk.write(".enkiball/themes/ours.toml", 'background = "#070809"')
    desk.trust()
    assert shows("7;8;9")
