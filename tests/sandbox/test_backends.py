"""Which back end is used, and what the user is told when it is a weaker one or none."""

import os
import re
import shutil
from pathlib import Path

import pytest

from enki_tui.features.permissions.prefixes import command_prefixes
from enki_tui.sandbox.backends import seatbelt
from enki_tui.sandbox.backends.interface import Launch, Mount
from tests.support.server import call

pytestmark = pytest.mark.needs("git")
BLOCKED = "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"


def replace_bwrap(desk, monkeypatch, script):
    desk.write(desk.outside / "bin/bwrap", f"#!/bin/bash\n{script}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{desk.outside}/bin:{os.environ['PATH']}")


@pytest.fixture
def blocked(desk, monkeypatch):
    replace_bwrap(desk, monkeypatch, BLOCKED)


def commands(*texts):
    return [call("run_command", command=text) for text in texts]


def test_with_nobody_to_ask_landlock_takes_over_with_a_warning(desk, blocked):
    desk.server.script(*commands("touch a ../outside/b", "true"))
    done = desk.run("-c", "go")
    assert done.stderr.count("Landlock, which is weaker") == 1 and "AppArmor" in done.stderr
    assert os.listdir() == ["a"] and not (desk.outside / "b").exists()
    assert "Landlock works, but is weaker" in desk.run("--doctor").stdout


def test_the_user_is_asked_once(desk, blocked):
    desk.turn(*commands("touch a", "touch b"), answers=["always"])
    assert desk.sh("touch c", {"answers": []}).ok and len(desk.questions) == 1 and len(os.listdir()) == 3


def test_once_declined_each_command_asks_for_the_host(desk, blocked):
    desk.turn(*commands("touch a", "touch b"), answers=["deny", "deny"])
    assert "on the host" in desk.questions[1].reasons[0] and os.listdir() == []


@pytest.mark.needs("tmux")
def test_the_status_line_names_it(desk, blocked):
    desk.open(showing="weaker sandbox (Landlock)")


def test_under_landlock_a_background_command_is_asked_for_and_credentials_are_refused(desk):
    desk.configure(sandbox={"backend": "landlock"})
    assert desk.sh("touch a", {"answers": ["deny"]}, background=True).status == "denied"
    assert "cannot lend" in desk.sh("touch a", {"answers": []}, needs=["credentials"]).text and os.listdir() == []


def test_under_landlock_a_history_that_git_itself_threw_away_is_in_the_backup(desk):
    desk.configure(sandbox={"backend": "landlock"})
    desk.repository()
    desk.git("commit", "--allow-empty", "-m", "precious")
    text = desk.sh("git reset -q --hard HEAD~ && git reflog expire --expire=now --all && git gc -q --prune=now").text
    backup = re.search(r"is in (\S+\.git)", text)[1]
    assert desk.git("log", "-1", "--format=%s", cwd=backup) == "precious\n"
    assert not desk.sh(f"rm -r {backup}").ok


def test_a_back_end_that_confines_nothing_fails_its_self_test(desk, monkeypatch):
    entering = 'while [[ $1 != -- ]]; do [[ $1 == --chdir ]] && cd "$2"; shift; done; shift; exec "$@"'
    replace_bwrap(desk, monkeypatch, entering)
    desk.configure(sandbox={"backend": "bubblewrap"})
    message = desk.turn(*commands("touch a")).error.message
    assert "wrote outside its folder and read the config folder and made a connection" in message and not os.listdir()


def test_with_no_back_end_each_command_asks_or_fails_closed(desk, blocked):
    desk.configure(sandbox={"backend": "bubblewrap"})
    end = desk.turn(*commands("touch a"))
    assert end.error.kind == "sandbox" and "AppArmor" in end.error.message
    assert desk.sh("touch a", {"answers": [], "mode": "plan"}).status == "denied"
    later = ("git init -q one", "git init -q two", "git init -q three; touch b", "git init $(touch c)")
    desk.turn(*commands(*later), answers=["always", "deny", "deny"])
    assert sorted(os.listdir()) == ["one", "two"] and "start with git init" in desk.questions[0].always


@pytest.mark.parametrize(
    ("command", "prefixes"),
    [
        ("pytest -q tests", ["pytest"]),
        ("python -m pytest -q && npm run build", ["python -m pytest", "npm run build"]),
        ("python -c 'print(1)'", []),
        ("git -c alias.a=!sh a", []),
        ("sudo bash", []),
        ("uv run python", []),
        ("ls > a", []),
    ],
)
def test_a_prefix_never_stands_for_every_command(command, prefixes):
    assert command_prefixes(command) == prefixes


@pytest.mark.needs("bwrap")
def test_a_sandbox_that_fails_after_the_probe_ends_the_turn(desk, monkeypatch):
    real = shutil.which("bwrap")
    failing = f'[[ $* == *"{desk.project}"* ]] && {{ echo "bwrap: no mount" >&2; exit 1; }}; exec {real} "$@"'
    replace_bwrap(desk, monkeypatch, failing)
    failure = desk.turn(*commands("touch a")).error
    assert failure.kind == "sandbox" and "could not start the command: bwrap: no mount" in failure.message


def test_seatbelts_profile_denies_by_default_and_holds_no_path():
    odd = Path('/work/") (allow default) ("')
    mounts = [Mount("hide folder", odd / "keys"), Mount("write", odd), Mount("read", Path("/usr"))]
    _, _, profile, *parameters = seatbelt.command_prefix(Launch("true", mounts, odd, {}))
    assert "(deny default)" in profile and "(allow default)" not in profile and "network" not in profile
    assert profile.splitlines()[-1] == '(deny file-read* file-write* (subpath (param "PATH_2")))'
    assert parameters == ["-DPATH_0=/usr", f"-DPATH_1={odd}", f"-DPATH_2={odd}/keys", "--"]


def test_seatbelt_is_not_trusted_without_its_self_test(desk, monkeypatch):
    program = desk.write(
        desk.outside / "sandbox-exec", '#!/bin/bash\nwhile [[ $1 != -- ]]; do shift; done; shift; "$@"'
    )
    program.chmod(0o755)
    monkeypatch.setattr(seatbelt, "PROGRAM", program)
    desk.configure(sandbox={"backend": "seatbelt"})
    assert "Seatbelt failed its self-test" in desk.turn(*commands("touch a")).error.message
