import asyncio

import pytest

from enki_tui.core.views import Send
from enki_tui.runtime.reloading import Reloader
from tests.support.server import call


class Running:
    def __init__(self, desk, runner, **options):
        self._desk, self._run, self.agent = desk, runner.run, desk.agent(**options)
        self._reloader = Reloader(desk.controller)

    def check(self):
        async def check():
            return self._reloader.check(thoroughly=True)

        return "\n".join(self._run(check()))

    def command(self, line):
        return self._run(self._desk.type(line))

    def turn(self, *replies):
        self._desk.server.script(*replies)
        self._run(self._desk.send())
        return self._desk.server.requests[-1]


@pytest.fixture
def start(desk):
    started = []

    def start(**options):
        started.append(Running(desk, runner, **options))
        return started[-1]

    with asyncio.Runner() as runner:
        yield start
        for running in started:
            runner.run(running.agent.close())


def test_changed_settings_and_commands_take_effect(desk, start):
    running = start()
    first = running.turn()
    assert running.check() == ""
    desk.configure(provider={"api_key": "new-key"}, permissions={"deny": ["list_dir", "lsit"]}, checkpoints=False)
    desk.write_own("commands/hi.md", "Hello")
    said = running.check()
    assert all(text in said for text in ("settings: permissions, providers.", "next start: checkpoints", "'lsit'"))
    last = running.turn(call("list_dir"))
    assert "denies" in last.results[0] and last.headers["authorization"] == "Bearer new-key" and last.extends(first)
    assert running.command("/hi") == Send("Hello")


@pytest.mark.parametrize("broken", ['{"mode": ', '{"mode": "fast"}', '{"permissions": {"deny": ["a b"]}}'])
def test_a_broken_edit_keeps_the_old_settings_and_says_so_once(desk, start, broken):
    desk.configure(permissions={"deny": ["list_dir"]})
    running = start()
    desk.config.write_text(broken)
    assert "The settings stay as they were." in running.check() and running.check() == ""
    assert "denies" in running.turn(call("list_dir")).results[0]
    desk.configure(permissions={"deny": ["list_dir"]})
    assert running.check() == "The settings are valid again."


@pytest.mark.parametrize("edit", [{"name": "other"}, {"provider": {"models": {"n": {}}}}])
def test_the_model_never_changes(desk, start, edit):
    desk.configure({"temperature": 0.5})
    running = start()
    desk.configure(**edit)
    running.check()
    assert running.turn().body.items() >= {("model", "m"), ("temperature", 0.5)}
    assert running.agent.model.name == "test/m"


def test_an_edit_that_would_leave_the_model_unusable_is_told_of(desk, start):
    running = start()
    desk.configure(provider={"api_key": "${UNSET_KEY}"})
    assert "keeps its earlier settings" in running.check()
    assert running.turn().headers["authorization"] == "Bearer secret-test-key"


def test_flags_and_the_users_choices_outlast_a_reload(desk, start):
    desk.configure(permissions={"allow": ["sandbox(*)"]})
    running = start(risk="strict", allow=["sandbox(git)"])
    running.command("/mode plan")
    desk.configure(risk="danger")
    assert "overrides these settings: risk" in running.check()
    permissions = running.agent.permissions
    assert (permissions.mode, permissions.risk, permissions.needs) == ("plan", "strict", {"git"})


def test_a_warning_is_given_once(desk, start):
    running = start()
    desk.configure(thmee="light")
    assert "thmee" in running.check()
    desk.configure(thmee="light", bell=False)
    assert running.check() == "Reloaded the settings: bell."


def test_a_changed_project_waits_for_trust_but_for_its_deny_rules(desk, start):
    def project(word, **more):
        desk.configure_project(hooks={"UserPromptSubmit": [{"command": f"echo {word}"}]}, **more)

    project("first-hook", thmee="light")
    running = start()
    assert "trusted now" in running.command(running.command("/trust").options[0].command).text
    assert running.check() == ""
    project("second-hook", permissions={"deny": ["list_dir"]})
    assert "has changed" in running.check()
    last = running.turn(call("list_dir"))
    assert "first-hook" in last.text and "second-hook" not in last.text and "denies" in last.results[0]
    running.command(running.command("/trust").options[0].command)
    assert running.check() == "" and "second-hook" in running.turn().text


def test_trust_that_is_withdrawn_elsewhere_ends_here_too(desk, start):
    desk.configure_project(permissions={"allow": ["sandbox(git)"]})
    desk.trust()
    running = start()
    desk.command("/trust no")
    assert running.agent.permissions.needs and running.check() and not running.agent.permissions.needs


def test_trust_for_one_run_outlasts_a_reload_until_it_is_withdrawn(desk, start):
    desk.configure_project(mode="plan")
    running = start(trust=True)
    desk.configure(bell=False)
    assert running.check() == "Reloaded the settings: bell."
    running.command("/trust no")
    assert running.check() == "" and running.agent.permissions.mode == "auto"


def test_a_project_that_was_broken_all_along_does_not_hold_up_the_users_edit(desk, start):
    desk.write(".mcp.json", "{")
    running = start()
    desk.configure(mode="plan")
    assert running.check() == "Reloaded the settings: mode."


def test_a_project_that_breaks_keeps_its_deny_rules_and_can_lose_its_trust(desk, start):
    file = desk.configure_project(mode="plan", permissions={"deny": ["list_dir"]})
    running = start(trust=True)
    file.write_text("{")
    assert "stay as they were" in running.check() and running.agent.permissions.mode == "plan"
    running.command("/trust no")
    assert running.agent.permissions.mode == "auto" and "denies" in running.turn(call("list_dir")).results[0]
