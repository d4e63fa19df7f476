"""While a server runs in the background, the user and the model go on working. No guard may undo that work."""

import os

import pytest

from tests.support.server import Say, call
from tests.support.terminal import eventually

pytestmark = pytest.mark.needs("bwrap", "git")
SKILL = "---\nname: a\ndescription: A skill.\n---\n"


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, desk):
    desk.configure(sandbox={"backend": request.param})


@pytest.fixture(autouse=True)
def repository(desk):
    desk.write(desk.home / ".gitconfig", "[user]\nname = U\nemail = u@example.com\n")
    desk.repository()


def beside_a_server(desk, *steps):
    desk.write("serve.sh", "touch started; while [ ! -e stop ]; do sleep 0.1; done")

    def once_started(request):
        eventually((desk.project / "started").exists)
        return call("list_dir", path=".")

    def stop(request):
        desk.write("stop")
        return call("task", action="output", id="t1", wait_sec=30)

    server = call("run_command", command="sh serve.sh", background=True)
    allow = ["sandbox(git)", "run_command(sh serve.sh)"]
    desk.turn(server, once_started, *steps, stop, Say("Done."), allow=allow)
    assert all(result.ok for result in desk.results)


def by_the_user(work):
    def step(request):
        work()
        return call("list_dir", path=".git")

    return step


def test_the_users_commit_survives_a_gc(desk, backend):
    beside_a_server(desk, by_the_user(lambda: (desk.git("commit", "--allow-empty", "-m", "mine"), desk.git("gc"))))
    assert desk.git("log", "--format=%s") == "mine\nfirst\n"


def test_an_approved_commit_stays_and_is_no_news(desk, backend):
    beside_a_server(desk, call("run_command", command="git commit --allow-empty -m mine && git gc", needs=["git"]))
    assert desk.git("log", "--format=%s") == "mine\nfirst\n" and not desk.warnings


def test_what_the_user_removes_from_git_does_not_come_back(desk, backend):
    desk.git("branch", "old")
    desk.git("worktree", "add", "--detach", desk.outside / "tree")

    def work():
        desk.git("branch", "-m", "old", "old/x")
        desk.git("worktree", "remove", desk.outside / "tree")

    beside_a_server(desk, by_the_user(work))
    assert desk.git("branch") == "* main\n  old/x\n" and not os.path.exists(".git/worktrees")


def test_the_models_edit_of_a_skill_stays(desk, backend):
    skill = desk.write(".claude/skills/a/SKILL.md", SKILL + "old\n")
    beside_a_server(
        desk, call("read_file", path=str(skill)), call("write_file", path=str(skill), content=SKILL + "new")
    )
    assert skill.read_text().endswith("new")


def test_a_setting_that_is_undone_twice_is_reported_twice(desk):
    desk.configure(sandbox={"backend": "landlock"})

    def work():
        for number in (1, 2):
            desk.git("config", "core.pager", "less")
            eventually(lambda number=number: len(desk.warnings) == number)

    beside_a_server(desk, by_the_user(work))
    assert len(desk.warnings) == 2 and all(".git/config" in warning for warning in desk.warnings)


def test_a_protected_file_that_an_editor_replaces_is_reported(desk):
    settings = desk.write(".claude/settings.json", "{}")

    def work():
        desk.write(".claude/saved", "{ }").rename(settings)
        eventually(lambda: desk.warnings)

    beside_a_server(desk, by_the_user(work))
    assert ".claude/settings.json. Restart" in desk.warnings[0] and settings.read_text() == "{ }"
