"""pip, npm, cargo, git and ssh work through the proxy, and git with the credentials that are lent to it."""

import hashlib
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.terminal import eventually

pytestmark = [pytest.mark.needs("git", "openssl"), pytest.mark.usefixtures("web")]
RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")
URL = "https://git.packages.test/project.git"
MAY_PUSH = {"allow": ["sandbox(git)", "network(git.packages.test)"]}


@pytest.fixture
def remote(desk, web):
    desk.write(desk.home / ".gitconfig", "[user]\nname = U\nemail = u@example.com\n")
    desk.git("init", "-q", "--bare", "-b", "main", folder := web.repositories / "project.git")
    return folder


def test_pip(desk, web):
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("greeting.py", "print('hello')")
        archive.writestr("greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        archive.writestr("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("greeting-1.dist-info/RECORD", "")
    web.files["/simple/greeting/"] = b'<a href="https://other.test/greeting-1-py3-none-any.whl">1</a>'
    web.files["/greeting-1-py3-none-any.whl"] = wheel.getvalue()
    desk.write(desk.home / ".config/pip/pip.conf", "[global]\nindex-url = https://packages.test/simple\n")
    subprocess.run([sys.executable, "-m", "venv", ".venv"], check=True)
    result = desk.sh(".venv/bin/pip install -q greeting && .venv/bin/python -m greeting", {"answers": ["once"] * 2})
    assert result.ok and "hello\n" in result.text and len(desk.questions) == 2


@pytest.mark.needs("npm")
def test_npm(desk, web):
    desk.write(desk.outside / "package/package.json", '{"name": "@mine/greeting", "version": "1.0.0"}')
    desk.write(desk.outside / "package/index.js", "console.log('hello')")
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.add(desk.outside / "package", "package")
    web.files["/greeting.tgz"] = packed.getvalue()
    download = {"tarball": "https://packages.test/greeting.tgz", "shasum": hashlib.sha1(packed.getvalue()).hexdigest()}
    versions = {"1.0.0": {"name": "@mine/greeting", "version": "1.0.0", "dist": download}}
    web.files["/@mine%2fgreeting"] = json.dumps({"dist-tags": {"latest": "1.0.0"}, "versions": versions}).encode()
    desk.write(desk.home / ".npmrc", f"@mine:registry=https://packages.test/\ncafile={web.certificate}\n")
    desk.write("package.json", "{}")
    result = desk.sh(
        "npm install --no-audit --fetch-retries 0 @mine/greeting && node -r @mine/greeting -e ''", {"answers": ["once"]}
    )
    assert result.ok and "hello\n" in result.text and not desk.warnings, result.text


@pytest.mark.needs("cargo")
def test_cargo(desk, web, remote, monkeypatch):
    monkeypatch.setenv("CARGO_HTTP_CAINFO", str(web.certificate))
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\n[lib]\npath = "lib.rs"\n'
    desk.git("clone", "-q", remote, library := desk.outside / "library")
    desk.write(library / "Cargo.toml", manifest.format("greeting"))
    desk.write(library / "lib.rs", "")
    for arguments in (["add", "."], ["commit", "-m", "first"], ["push", "origin", "HEAD:main"]):
        desk.git(*arguments, cwd=library)
    desk.write("Cargo.toml", manifest.format("mine") + f'[dependencies]\ngreeting = {{ git = "{URL}" }}\n')
    desk.write("lib.rs", "")
    result = desk.sh("cargo fetch", {"answers": ["once"]})
    assert result.ok and URL in (desk.project / "Cargo.lock").read_text(), result.text


def test_git_pushes_and_tracks(desk, remote):
    desk.repository()
    command = f"git remote add origin {URL} && git push -u origin main && git branch -m trunk && git pull --rebase"
    assert desk.sh(command, MAY_PUSH, needs=["git"]).ok and not desk.warnings
    assert desk.git("rev-parse", "--abbrev-ref", "trunk@{upstream}") == "origin/main\n"
    assert desk.git("log", "--format=%s", cwd=remote) == "first\n"


def test_the_credential_helper_is_lent_to_one_command_and_always_asked_for(desk, web, remote):
    web.login = "me:hunter2"
    saved = desk.write(desk.home / ".git-credentials", "https://me:hunter2@git.packages.test\n")
    desk.git("config", "--global", "credential.helper", "store")
    desk.repository()
    push = f"git push {URL} main"
    assert '"credentials" in needs' in desk.sh(push, MAY_PUSH, needs=["git"]).text
    everything = {"allow": ["sandbox(*)", "run_command", "network(*)"]}
    assert desk.sh(push, everything, needs=["credentials"]).status == "denied"
    prying = f"cat {saved}; printf 'url={URL}\\n' | git credential fill; printf 'url={URL}\\n' | git credential reject"
    result = desk.sh(f"{prying}; {push}", everything | {"answers": ["always"]}, needs=["credentials"])
    assert result.ok and "hunter2" not in result.text and "hunter2" in saved.read_text()
    assert desk.git("log", "--format=%s", cwd=remote) == "first\n" and desk.questions[0].always is None


def new_key(path):
    path.parent.mkdir(exist_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return Path(f"{path}.pub")


@pytest.fixture
def sshd(desk):
    host_key = new_key(desk.outside / "host")
    desk.write(desk.home / ".ssh/known_hosts", f"git.packages.test {host_key.read_text()}")
    desk.write(desk.home / ".ssh/config", "Host work\nHostName git.packages.test\nUser tester\n")
    settings = f"HostKey {host_key.with_suffix('')}\nAuthorizedKeysFile {new_key(desk.home / '.ssh/id_ed25519')}\n"
    file = desk.write(desk.outside / "sshd_config", f"{settings}StrictModes no\nPidFile none\n")

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 22)) == 0

    with subprocess.Popen([shutil.which("sshd"), "-D", "-f", file]) as server:
        assert eventually(listens)
        yield
        server.terminate()


@pytest.mark.needs("sshd", "ssh")
@pytest.mark.parametrize("has_agent", [True, False])
def test_git_pushes_over_ssh_without_seeing_the_key(desk, remote, sshd, monkeypatch, has_agent):
    desk.repository()
    push = f"cat ~/.ssh/id_ed25519; git push work:{remote} main"
    with subprocess.Popen(["ssh-agent", "-D", "-a", "agent"], cwd=desk.outside, stdout=subprocess.PIPE) as agent:
        try:
            if has_agent:
                agent.stdout.readline()
                monkeypatch.setenv("SSH_AUTH_SOCK", "agent")
                subprocess.run(["ssh-add", "-q", desk.home / ".ssh/id_ed25519"], cwd=desk.outside, check=True)
                monkeypatch.setenv("SSH_AUTH_SOCK", str(desk.outside / "agent"))
                (desk.home / ".ssh/id_ed25519").unlink()
            without = desk.sh(push.replace("work:", "git.packages.test:"), MAY_PUSH, needs=["git"])
            result = desk.sh(push, MAY_PUSH | {"answers": ["once"]}, needs=["git", "credentials"])
        finally:
            agent.terminate()
    assert not without.ok and "credentials" in without.text, without.text
    assert result.ok and "PRIVATE KEY" not in result.text, result.text
    assert desk.git("log", "--format=%s", cwd=remote) == "first\n"
