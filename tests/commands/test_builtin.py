import asyncio
import os

import pytest

from enki_tui.commands.registry import Registry
from enki_tui.core.views import Quit
from tests.support.server import error


@pytest.fixture
def agent(desk):
    agent = desk.agent()
    yield agent
    agent.resources.close()


@pytest.fixture
def command(desk, agent):
    return lambda line: asyncio.run(desk.type(line))


def test_mode_and_risk(agent, command):
    assert "plan" in command("/MODE Plan").text and "danger" in command("/risk danger").text
    assert command("/mode fast").failed and (agent.permissions.mode, agent.permissions.risk) == ("plan", "danger")


def test_grant(desk, agent, command):
    folder = desk.write(desk.outside / "two words/a").parent
    command(f"/grant '{folder}' ro")
    command("/grant git")
    assert command("/grant").rows[1:] == (("read", str(folder)), ("git", "for commands that ask"))
    assert all(command(f"/grant {name}").failed for name in ("missing", desk.config.parent, "'open"))


def test_help_tools_and_leaving(command):
    assert {"/help", "/exit", "/quit", "/tools", "/doctor"} <= {name.split()[0] for name, _ in command("/help").rows}
    assert "run_command" in dict(command("/tools").rows) and command("/exit") == command("/quit") == Quit()
    assert "Did you mean /doctor?" in command("/docter").text
    assert not Registry.is_command("/etc/hosts is wrong")


@pytest.mark.needs("bwrap")
def test_the_doctor_finds_all_well(desk):
    done = desk.run("--doctor")
    assert done.returncode == 0 and "FAIL" not in done.stdout and not desk.logs


def test_the_doctor_names_each_cure(desk):
    desk.server.pages["/v1/models"] = error(401, "bad key")
    done = desk.run("--doctor", env=os.environ | {"PATH": str(desk.outside)})
    assert done.returncode == 1
    assert all(remedy in done.stdout for remedy in ("api_key", "apt install bubblewrap", "package ripgrep"))


def test_the_doctor_goes_on_past_a_broken_config(desk):
    desk.config.write_text("{\nnope")
    assert all(text in desk.run("--doctor").stdout for text in ("FAIL config", "line 2", "sandbox"))
