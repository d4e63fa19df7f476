"""What only seemed to work in the sandbox fails, or is reported to the model and the user."""

import os

import pytest

from tests.support.server import call

pytestmark = pytest.mark.needs("bwrap", "git")
MAY_USE_GIT = {"allow": ["sandbox(git)"]}


@pytest.mark.parametrize("place", ["in the home folder", "elsewhere"])
@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("git log > ~/fix.patch", "fix.patch"),
        ("git worktree add ../hotfix", "hotfix"),
        ("mkdir -p ~/Documents/a && touch ~/Documents/a/b", "Documents"),
        ("echo 'export A=1' >> ~/.bashrc", ".bashrc"),
        ("mkdir -p ~/.config/tool && touch ~/.config/tool/settings", ".config"),
        ("cp -r . ../backup", "backup"),
    ],
)
def test_a_write_that_would_not_last(desk, monkeypatch, command, name, place):
    if place == "in the home folder":
        desk.project = desk.write(desk.home / "code/project/a").parent
        monkeypatch.chdir(desk.project)
    desk.repository()
    result = desk.sh(command, MAY_USE_GIT, needs=["git"])
    if "exit code 0" in result.text:
        assert name in result.text and "not on the host" in result.text and name in desk.warnings[0]
    else:
        assert "read-only in the sandbox" in result.text


def test_caches_and_temporary_files_are_no_news(desk):
    desk.write("tool.sh", "mkdir -p ~/.cache/a ~/.npm/_logs ~/.local/state; touch ~/.npm/_logs/a ~/.lesshst /tmp/a")
    assert desk.sh("sh tool.sh").text == "[exit code 0]" and not desk.warnings


def test_a_write_is_reported_once(desk):
    desk.turn(call("run_command", command="touch ~/a"), call("run_command", command="cat ~/a"))
    assert desk.results[1].text == "[exit code 0]" and len(desk.warnings) == 1


@pytest.mark.parametrize("options", [{}, {"sandbox": False}])
def test_a_process_that_is_killed_with_its_command(desk, options):
    text = desk.sh("nohup sleep 600 >/dev/null 2>&1 &", options).text
    assert "killed with it: sleep 600" in text and "background=true" in text and "sleep 600" in desk.warnings[0]
    assert desk.sh("sleep 0.01 & wait; echo a | tee >(cat >/dev/null)", options).text == "a\n[exit code 0]"


@pytest.mark.parametrize(
    "command",
    ["git checkout -q other", "git checkout other >/dev/null 2>&1; true", "git diff --cached; git checkout -q other"],
)
def test_a_checkout_that_a_protected_file_leaves_half_done_fails(desk, command):
    desk.repository()
    for branch in ("other", "mine"):
        desk.git("checkout", "-b", branch, "main")
        desk.write(".claude/settings.json", f'{{"model": "{branch}"}}')
        desk.git("add", ".")
        desk.git("commit", "-m", branch)
    result = desk.sh(command, MAY_USE_GIT, needs=["git"])
    assert not result.ok and "half done" in result.text and ".claude/settings.json" in desk.warnings[0]


def test_a_folder_is_there_under_the_name_by_which_it_was_granted_or_entered(desk, monkeypatch):
    (granted := desk.home / "data").symlink_to(desk.outside)
    (entered := desk.home / "work").symlink_to(desk.project)
    monkeypatch.setenv("PWD", str(entered))
    result = desk.sh(f"touch {granted}/a {entered}/b", {"dir_permissions": [str(granted)]})
    assert result.text == "[exit code 0]" and (desk.outside / "a").exists() and os.listdir() == ["b"]


def test_a_monorepos_packages_are_readable_and_nothing_else_of_its_top(desk):
    desk.repository()
    desk.write("node_modules/left-pad/index.js", "padded")
    desk.write(".env", "hunter2")
    package = desk.write("packages/app/index.js").parent
    text = desk.sh("cd ../..; cat node_modules/left-pad/index.js .env; touch node_modules/a", {"cwd": package}).text
    assert text.startswith("padded") and "hunter2" not in text and "Read-only" in text


def test_a_write_in_a_dot_folder_of_a_granted_home_folder(desk):
    (desk.home / ".local").mkdir(exist_ok=True)
    result = desk.sh("touch ~/.local/tool", {"dir_permissions": [str(desk.home)]})
    assert "is not kept" in result.text and ".local" in desk.warnings[0]


def test_a_worktree_in_the_sandboxs_home_folder_fails_and_can_be_removed(desk):
    desk.repository()
    commands = ("git worktree add ~/hotfix", "git worktree remove ~/hotfix")
    desk.turn(*(call("run_command", command=command, needs=["git"]) for command in commands), **MAY_USE_GIT)
    assert [result.ok for result in desk.results] == [False, True] and not os.path.exists(".git/worktrees")


def test_a_push_that_cannot_record_its_upstream_fails(desk):
    desk.repository()
    desk.git("init", "--bare", desk.outside / "remote.git")
    desk.git("remote", "add", "origin", desk.outside / "remote.git")
    result = desk.sh("git push -u origin main", {"dir_permissions": [str(desk.outside)]})
    assert not result.ok and "exit code 0" in result.text and 'needs=["git"]' in result.text
