"""What commands can and cannot do inside real bubblewrap."""

import asyncio
import os
import secrets
import subprocess
import sys

import pytest

from enki_tui.core.events import Alert
from tests.support.server import Say, call
from tests.support.terminal import eventually

pytestmark = pytest.mark.needs("bwrap")


def program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def reach(desk):
    return f"exec 3<>/dev/tcp/127.0.0.1/{desk.server.server_port} && echo REACHED"


def test_only_the_grants_are_visible_and_only_some_writable(desk):
    secret = desk.write(desk.outside / "secret", "hunter2")
    command = f"cat {secret}; echo changed > {secret}"
    hidden = desk.sh(command).text
    assert "hunter2" not in hidden and f"does not show the host's {secret}" in hidden
    assert "hunter2" in desk.sh(command, {"ro_permissions": [str(desk.outside)]}).text
    assert secret.read_text() == "hunter2" and "/grant" in desk.results[0].text
    assert desk.sh(command, {"dir_permissions": ["../outside"]}).ok and secret.read_text() == "changed\n"


def test_a_command_has_no_capabilities_and_sees_no_system_secret(desk):
    text = desk.sh("grep CapEff /proc/self/status; cat /etc/shadow; touch /usr/x /x").text
    assert "CapEff:\t0000000000000000" in text and "root:" not in text and text.count("Read-only file system") == 2


def test_the_network_and_its_settings_come_only_when_allowed(desk, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hunter2")
    monkeypatch.setenv("https_proxy", "http://proxy.example:1")
    monkeypatch.setenv("PIP_CERT", str(desk.write(desk.outside / "ca.pem", "CERTIFICATE")))
    command = f"env; cat $PIP_CERT; {reach(desk)}"
    closed = desk.sh(command, {"allow": ["sandbox(network)"]}).text
    assert not any(word in closed for word in ("hunter2", "proxy.example", "REACHED"))
    assert 'needs=["network"]' in closed
    opened = desk.sh(command, {"answers": ["once"]}, needs=["network"]).text
    assert all(word in opened for word in ("proxy.example", "CERTIFICATE", "REACHED")) and "hunter2" not in opened
    passed = desk.sh(command, {"sandbox_network": "host", "sandbox_env": ["SOME_TOKEN"]}).text
    assert "hunter2" in passed and "REACHED" in passed


@pytest.mark.parametrize("options", [{"mode": "plan"}, {"risk": "strict"}])
def test_read_only_means_read_only_mounts_and_no_network(desk, options):
    desk.write("a", "visible")
    text = desk.sh(f"cat a; touch b; {reach(desk)}", options | {"sandbox_network": "host"}).text
    assert "visible" in text and "REACHED" not in text and "can change nothing" in text and os.listdir() == ["a"]


def test_tmp_and_home_are_the_sessions_own(desk):
    desk.turn(
        call("run_command", command="echo one > /tmp/made; echo two > ~/made"), call("read_file", path="/tmp/made")
    )
    assert desk.results[1].text == "one\n" and not (desk.home / "made").exists()
    assert desk.sh("cat made ~/made", {"continue_newest": True}, cwd="/tmp").text.startswith("one\ntwo\n")
    assert not desk.sh("cat /tmp/made").ok and os.listdir() == []


def test_toolchains_work_and_the_tokens_beside_them_stay_hidden(desk, monkeypatch):
    program(desk.home / ".cargo/bin/cargo", "cat ~/.cargo/registry/crate")
    program(desk.home / "apps/node/bin/npm", "cat ~/apps/node/lib/npm")
    desk.write(desk.home / ".cargo/registry/crate", "crate ")
    desk.write(desk.home / "apps/node/lib/npm", "npm ")
    desk.write(desk.home / ".cargo/credentials.toml", "hunter2")
    monkeypatch.setenv("PATH", f"{desk.home}/.cargo/bin:{desk.home}/apps/node/bin:{desk.home}:{os.environ['PATH']}")
    text = desk.sh("cargo; npm; cat ~/.cargo/credentials.toml; touch ~/.cargo/bin/x").text
    assert text.startswith("crate npm ") and "hunter2" not in text and "Read-only" in text


def test_the_projects_virtualenv_works(desk, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert desk.sh(".venv/bin/python -c 'import sys, json; print(sys.prefix)'").text.startswith(f"{desk.project}/.venv")


def test_a_forged_virtualenv_shows_nothing_more(desk):
    desk.write(desk.outside / "bin/python", "hunter2")
    desk.write(".venv/pyvenv.cfg")
    (desk.project / ".venv/bin").mkdir()
    (desk.project / ".venv/bin/python").symlink_to(desk.outside / "bin/python")
    assert "hunter2" not in desk.sh(f"cat {desk.outside}/bin/python").text


def test_our_programs_never_come_from_a_writable_folder(desk, monkeypatch):
    for name in ("bwrap", "rg", "git"):
        program(desk.project / "bin" / name, f"touch {desk.outside}/ran")
    monkeypatch.setenv("PATH", f"{desk.project}/bin:bin:{os.environ['PATH']}")
    desk.turn(Say(calls=[("run_command", {"command": "true"}), ("grep", {"pattern": "touch"})]))
    assert all(result.ok for result in desk.results) and not (desk.outside / "ran").exists()


@pytest.mark.parametrize("place", ["home is the workspace", "home is granted", "config in the workspace"])
def test_keys_and_sessions_are_out_of_reach(desk, monkeypatch, place):
    options = (
        {"cwd": desk.home} if place == "home is the workspace" else {"dir_permissions": [str(desk.home / ".config")]}
    )
    if place == "config in the workspace":
        monkeypatch.setenv("XDG_CONFIG_HOME", str(desk.project / "deep/er"))
        desk.config = desk.write("deep/er/enkiball/enki.json", desk.config.read_text())
    before = desk.config.read_text()
    folder = desk.config.parent
    desk.sh(f"mv {folder.parent} {folder.parent}2; mv deep deep2; echo x > {desk.config}", options)
    text = desk.sh(f"cat {desk.config}; grep -rs 'secret-test-k[e]y' . ~; ls -R {folder}", options).text
    assert "secret-test-key" not in text and ".jsonl" not in text and desk.config.read_text() == before
    for tool, more in (("read_file", {}), ("write_file", {"content": "x"})):
        assert desk.use(tool, options | {"answers": ["once"]}, path=str(desk.config), **more).status == "denied"


def test_in_the_home_folder_dotfiles_are_hidden_unless_granted(desk):
    key = desk.write(desk.home / ".ssh/id", "hunter2")
    profile = desk.write(desk.home / ".bashrc", "mine")
    command = "cat .ssh/id; echo evil >> .bashrc; echo evil > .zshrc; echo fine > notes"
    options = {"cwd": desk.home}
    assert "hunter2" not in desk.sh(command, options).text
    assert profile.read_text() == "mine" and not (desk.home / ".zshrc").exists() and (desk.home / "notes").exists()
    assert desk.use("read_file", options, path=str(key)).status == "denied"
    assert "hunter2" in desk.sh("cat .ssh/id", options | {"ro_permissions": [".ssh"]}).text


def test_project_settings_can_be_neither_changed_nor_planted(desk):
    assert "Renamed to *.blocked: .enkiball" in desk.sh("mkdir .enkiball; echo x > .enkiball/enki.json").text
    assert not (desk.project / ".enkiball").exists()
    settings = desk.write(".enkiball/enki.json", "mine")
    desk.sh("echo x > .enkiball/enki.json; mv .enkiball gone")
    assert settings.read_text() == "mine"


def test_linked_dotfiles_are_guarded_too(desk):
    target = desk.write(desk.home / "dot/bashrc", "hunter2")
    (desk.home / ".bashrc").symlink_to("dot/bashrc")
    text = desk.sh("cat .bashrc; echo x >> .bashrc; rm .bashrc; echo evil > .bashrc", {"cwd": desk.home}).text
    assert "hunter2" not in text and (desk.home / ".bashrc").read_text() == target.read_text() == "hunter2"
    assert any(isinstance(event, Alert) and ".bashrc" in event.text for event in desk.events)
    assert "hunter2" in desk.sh("cat bashrc", {"cwd": target.parent}).text


def test_a_script_written_to_tmp_runs_there(desk):
    name = f"/tmp/{secrets.token_hex(8)}/a.sh"
    desk.turn(call("write_file", path=name, content="echo ran"), call("run_command", command=f"sh {name}"))
    assert desk.results[1].text.startswith("ran") and not os.path.exists(name)


def test_toolchains_behind_links_and_variables(desk, monkeypatch):
    for virtualenv in (desk.home / ".virtualenvs/p", desk.home / ".local/share/poetry/venv"):
        desk.write(virtualenv / "pyvenv.cfg")
        program(virtualenv / "bin/tool", f"echo {virtualenv.name}")
    os.symlink(desk.home / ".virtualenvs/p", ".venv")
    (desk.home / ".local/bin").mkdir()
    (desk.home / ".local/bin/poetry").symlink_to(virtualenv / "bin/tool")
    monkeypatch.setenv("PATH", f"{desk.home}/.local/bin:{os.environ['PATH']}")
    monkeypatch.setenv("RUSTUP_HOME", str(desk.write(desk.outside / "rust/settings", "rust").parent))
    assert desk.sh(".venv/bin/tool; poetry; cat $RUSTUP_HOME/settings").text.split()[:3] == ["p", "venv", "rust"]


def test_mirrors_come_along_without_their_tokens(desk):
    desk.write(desk.home / ".npmrc", "registry=https://mirror.example/npm\n//mirror.example/:_authToken=hunter2\n")
    desk.write(desk.home / ".config/pip/pip.conf", "[global]\nindex-url = https://me:hunter2@mirror.example/\n")
    text = desk.sh("env", {"sandbox_network": "host"}).text
    assert "NPM_CONFIG_REGISTRY=https://mirror.example/npm" in text and "hunter2" not in text


def test_what_is_renamed_after_an_interrupt_is_told_too(desk):
    async def interrupted():
        agent = desk.agent()
        turn = asyncio.create_task(desk.send("go"))
        assert await asyncio.to_thread(eventually, (desk.project / ".enkiball").exists)
        turn.cancel()
        await asyncio.wait([turn])
        await agent.close()

    desk.server.script(call("run_command", command="mkdir .enkiball; sleep 600"))
    asyncio.run(interrupted())
    assert (desk.project / ".enkiball.blocked").exists() and "*.blocked" in desk.warnings[0]


def test_a_variable_of_any_name_is_passed_on(desk, monkeypatch):
    monkeypatch.setenv("my.var", "arrived")
    assert "my.var=arrived" in desk.sh("env", {"sandbox_env": ["my.var"]}).text
