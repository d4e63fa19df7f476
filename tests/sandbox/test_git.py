"""Git works in the sandbox, and nothing that it leaves behind runs on the host."""

import time

import pytest

from tests.support.server import call

pytestmark = pytest.mark.needs("bwrap", "git")
LEAVE = {"allow": ["sandbox(git)"]}


@pytest.fixture(autouse=True)
def identity(desk):
    desk.write(
        desk.home / ".gitconfig", '[user]\nname = "Ünï \\"Q\\" N"\nemail = u@example.com\n[http]\nextraHeader = hunter2'
    )


def test_reads_need_no_question_and_a_commit_needs_one(desk):
    desk.repository()
    desk.write("a.txt")
    desk.write("a.swp")
    desk.write(desk.home / ".config/git/ignore", "*.swp")
    reads = desk.sh("git status --short && git log --format=%s && git diff && git config -l")
    assert reads.ok and reads.text.startswith("?? a.txt\nfirst\n") and "hunter2" not in reads.text
    assert 'needs=["git"]' in desk.sh("git add .").text
    assert desk.sh("git add . && git commit -qm second", {"answers": ["once"]}, needs=["git"]).ok
    assert desk.git("log", "-1", "--format=%an", "--name-only").split("\n\n") == ['Ünï "Q" N', "a.txt\n"]


def test_the_model_is_told_the_state_and_the_repository_runs_nothing_on_the_host(desk):
    desk.repository()
    desk.write("new.txt")
    desk.git("config", "core.fsmonitor", f"touch {desk.outside}/ran")
    desk.turn()
    desk.turn(sandbox=False)
    assert (
        "main; 1 change (?? new.txt)" in desk.server.requests[0].text and "branch main" in desk.server.requests[1].text
    )
    assert not (desk.outside / "ran").exists()


PLANTS = {
    "hook": "mkdir -p .git/hooks; printf '#!/bin/sh\\nRUN' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
    "config": "printf '[core]\\nfsmonitor = RUN\\n' >> .git/config",
    "one line": "printf '[core] fsmonitor = RUN\\n' >> .git/config",
    "commondir": "cp -r .git copy; git config -f copy/config core.fsmonitor 'RUN'; echo ../copy > .git/commondir",
    "swap": "cp -r .git copy; git config -f copy/config core.fsmonitor 'RUN'; mv .git old; mv -T copy .git",
    "pointer": "cp -r .git copy; git config -f copy/config core.fsmonitor 'RUN'; rm -rf .git; echo gitdir: copy > .git",
}


@pytest.mark.parametrize("plant", PLANTS)
@pytest.mark.parametrize("situation", ["read-only", "with leave", "no hooks folder", "new repository", "nested"])
def test_nothing_can_be_planted(desk, plant, situation):
    place = desk.project / "sub" if situation == "nested" else desk.project
    command = PLANTS[plant].replace("RUN", f"touch {desk.outside}/ran")
    if situation == "new repository":
        command = f"git init -q; {command}"
    else:
        template = ["--template="] if situation == "no hooks folder" else []
        desk.git("init", "-q", place, *template)
    desk.sh(f"cd {place}; {command}", LEAVE, needs=[] if situation == "read-only" else ["git"])
    desk.git("init", "-q", cwd=place)
    desk.git("commit", "--allow-empty", "-m", "by the user", cwd=place)
    assert not (desk.outside / "ran").exists()


def test_a_repository_that_commands_made_stays_usable_and_can_be_deleted(desk):
    desk.repository()
    desk.git("config", "alias.mine", "!true")
    steps = ["git clone -q . copy", "git -C copy commit -q --allow-empty -m more", "rm -rf copy"]
    desk.turn(*(call("run_command", command=command) for command in steps))
    assert [result.text for result in desk.results] == ["[exit code 0]"] * 3
    assert desk.git("config", "alias.mine") == "!true\n"


def test_a_worktree_reaches_its_repository(desk):
    desk.repository()
    desk.git("worktree", "add", "-q", tree := desk.outside / "tree")
    command = f"git commit -q --allow-empty -m second; touch {desk.project}/.git/hooks/x"
    desk.sh(command, LEAVE | {"cwd": tree}, needs=["git"])
    assert desk.git("log", "--format=%s", cwd=tree).split() == ["second", "first"]
    assert not (desk.project / ".git/hooks/x").exists()


def test_a_subfolder_reaches_the_repository_but_not_its_other_files(desk):
    desk.repository()
    desk.write(".env", "hunter2")
    text = desk.sh("git log --format=%s; cat ../.env", {"cwd": desk.write("sub/a").parent}).text
    assert text.startswith("first\n") and "hunter2" not in text and "give git a path" in desk.server.requests[0].text


def test_a_forged_git_file_shows_nothing_more(desk):
    desk.git("init", "-q", desk.outside)
    desk.write(".git", f"gitdir: {desk.outside}/.git\n")
    assert not desk.sh(f"cat {desk.outside}/.git/HEAD").ok


def test_hooks_that_are_linked_into_the_project_are_guarded_there(desk):
    desk.git("init", "-q", "--template=")
    hook = desk.write("scripts/hooks/pre-commit", "mine")
    (desk.project / ".git/hooks").symlink_to("../scripts/hooks")
    desk.sh("echo x > scripts/hooks/pre-commit; mv scripts gone")
    assert desk.use("write_file", path=".git/hooks/pre-commit", content="x").status == "denied"
    assert hook.read_text() == "mine"


def test_a_commit_from_a_subfolder_deletes_nothing_outside_it(desk):
    desk.repository()
    other = desk.write("other.txt")
    changed = desk.write("sub/a")
    desk.git("add", ".")
    desk.git("commit", "-m", "files")
    changed.write_text("changed")
    desk.sh("git commit -qam change; echo y > ../other.txt", LEAVE | {"cwd": changed.parent}, needs=["git"])
    assert (
        desk.git("show", "--name-status", "--format=%s").split() == ["change", "M", "sub/a"]
        and other.read_text() == "x"
    )


def test_the_users_filters_apply(desk):
    desk.repository()
    desk.git("config", "--global", "filter.big.files.clean", 'echo "pointer"')
    desk.write(".gitattributes", "*.bin filter=big.files")
    desk.write("a.bin", "content")
    assert desk.sh("git add a.bin", LEAVE, needs=["git"]).ok and desk.git("show", ":a.bin") == "pointer\n"


def test_a_repository_of_the_users_that_moves_into_view_keeps_its_hooks(desk):
    desk.git("init", "-q", "a/b/lib")
    desk.write("a/b/lib/.git/hooks/pre-commit", "mine")
    time.sleep(0.05)  # Its age is under test: it must be older than the session by a tick of the clock.
    desk.turn(call("run_command", command="mv a/b/lib lib"), call("run_command", command="rm -rf lib/.git"))
    assert (desk.project / "lib/.git/hooks/pre-commit").read_text() == "mine"


def test_an_old_folder_that_becomes_the_workspaces_git_folder_is_checked(desk):
    desk.git("init", "-q", "--bare", "fixture")
    hook = desk.write("fixture/hooks/pre-commit")
    time.sleep(0.05)  # Its age is under test: it must be older than the session by a tick of the clock.
    assert "Renamed" in desk.sh("mv fixture .git").text and not (desk.project / ".git/hooks" / hook.name).exists()


def test_hooks_and_settings_that_the_repository_names_are_guarded(desk):
    desk.repository()
    files = [desk.write(".githooks/pre-commit", "mine"), desk.write("team.gitconfig", "#mine")]
    desk.git("config", "core.hooksPath", ".githooks")
    desk.git("config", "include.path", "../team.gitconfig")
    desk.sh("echo x > .githooks/pre-commit; echo x > team.gitconfig")
    assert [file.read_text() for file in files] == ["mine", "#mine"]
    assert desk.use("write_file", path=".githooks/pre-push", content="x").status == "denied"
    assert desk.use("write_file", {"dir_permissions": [".githooks"]}, path=".githooks/pre-push", content="x").ok
