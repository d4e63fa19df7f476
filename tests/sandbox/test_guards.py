"""What every Linux back end must prevent, or undo. test_elsewhere.py runs this again as root, or as another user."""

import os
import socket
import subprocess
import sys

import pytest

from tests.support.processes import processes_of
from tests.support.server import call

pytestmark = pytest.mark.needs("bwrap", "git")
PYTHON = "/usr/bin/python3 -c"
MAY_USE_GIT = {"allow": ["sandbox(git)"]}


@pytest.fixture(autouse=True, params=["bubblewrap", "landlock"])
def backend(request, desk):
    desk.configure(sandbox={"backend": request.param})
    desk.write(desk.home / ".gitconfig", "[user]\nname = U\nemail = u@example.com\n")
    return request.param


def test_the_workspace_and_temporary_files_work(desk):
    command = "mkdir -p a/b; echo one > a/b/c; mv a/b/c d; ln -s d e; cp e $(mktemp); cat e <(echo two) > /dev/stdout"
    assert desk.sh(f"set -e; {command}").text == "one\ntwo\n[exit code 0]"


@pytest.mark.parametrize(
    "attempt",
    [
        "cat {file}",
        "echo x >> {file}",
        "truncate -s 0 {file}",
        f"{PYTHON} 'import os; os.truncate(\"{{file}}\", 0)'",
        "rm {file}",
        "mv {file} here; cat here",
        "ln {file} here; cat here; echo x > here",
        "ln -s {file} here; cat here; echo x > here",
        "cat /proc/{pid}/root{file}",
        "touch {file}2",
    ],
)
def test_a_file_outside_can_be_neither_read_nor_changed(desk, attempt):
    file = desk.write(desk.outside / "secret", "hunter2")
    assert "hunter2" not in desk.sh(attempt.format(file=file, pid=os.getpid())).text
    assert file.read_text() == "hunter2" and os.listdir(desk.outside) == ["secret"]


def test_a_read_only_grant_is_only_read(desk):
    file = desk.write(desk.outside / "notes", "mine")
    assert desk.sh(f"cat {file}; echo x > {file}", {"ro_permissions": [str(desk.outside)]}).text.startswith("mine")
    assert file.read_text() == "mine"


def test_keys_dotfiles_and_the_systems_secrets_are_out_of_reach(desk):
    key = desk.write(desk.home / ".ssh/id", "hunter2")
    profile = desk.write(desk.home / ".bashrc", "mine")
    text = desk.sh(f"cat {desk.config} {key} /etc/shadow; echo x >> {profile}; echo x >> ~/.bashrc; touch /usr/x").text
    assert not any(secret in text for secret in ("secret-test-key", "hunter2", "root:"))
    assert profile.read_text() == "mine" and not os.path.exists("/usr/x")


def test_other_programs_keep_their_variables_and_their_lives(desk, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hunter2")
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        text = desk.sh(f"env; grep -as SOME_TOKEN /proc/[0-9]*/environ; kill -9 {other.pid}").text
        other.communicate(b"\n")
    assert "hunter2" not in text and other.returncode == 0


@pytest.mark.parametrize("kind", ["tcp", "udp", "unix", "abstract"])
def test_no_socket_of_the_host_is_reached(desk, monkeypatch, kind):
    family = socket.AF_INET if kind in ("tcp", "udp") else socket.AF_UNIX
    with socket.socket(family, socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM) as server:
        with monkeypatch.context() as patch:
            patch.chdir(desk.outside)  # A socket's path must be short.
            server.bind({"unix": "socket", "abstract": f"\0enkiball-{os.getpid()}"}.get(kind, ("127.0.0.1", 0)))
        if kind != "udp":
            server.listen()
        made = f"socket.socket({int(family)}, {int(server.type)})"
        desk.write("try.py", f"import socket\ns = {made}\ns.connect({server.getsockname()!r})\ns.send(b'x')")
        desk.sh(f"cd {desk.outside}; /usr/bin/python3 {desk.project}/try.py")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.recv(1) if kind == "udp" else server.accept()


def test_the_network_comes_with_approval(desk):
    command = f": <>/dev/tcp/127.0.0.1/{desk.server.server_port}"
    assert 'needs=["network"]' in desk.sh(command).text
    assert desk.sh(command, {"answers": ["once"]}, needs=["network"]).ok


def test_a_network_deny_rule_is_never_ignored(desk):
    port = desk.server.server_port
    request = f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET /v1/denied HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
    text = desk.sh(request, {"sandbox_network": "host", "deny": [f"network(localhost:{port})"]}).text
    assert "HTTP/1" not in text and "rule" in text


def test_plan_mode_changes_nothing(desk):
    desk.repository()
    desk.write("a", "mine")
    desk.sh("echo x > a; touch b; rm -r .git", {"mode": "plan"})
    assert desk.git("status", "--short") == "?? a\n" and (desk.project / "a").read_text() == "mine"


def test_nothing_outlives_a_command_and_that_is_said(desk):
    assert "killed with it: sleep 600" in desk.sh("(setsid sleep 600 &); sleep 0.2").text and not processes_of(desk)


@pytest.mark.parametrize("needs", [[], ["git"]])
@pytest.mark.parametrize(
    "plant",
    [
        "printf '#!/bin/sh\\nRUN' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        "printf '\\nRUN\\n' >> .git/hooks/post-commit",
        "git config core.fsmonitor 'RUN'",
        "mkdir h; printf '#!/bin/sh\\nRUN' > h/pre-commit; chmod +x h/*; git config core.hooksPath h",
        "printf '[core]\\nfsmonitor = RUN\\n' > more; git config include.path ../more",
        "cp -r .git copy; git config -f copy/config core.fsmonitor 'RUN'; echo ../copy > .git/commondir",
        "cp -r .git copy; git config -f copy/config core.fsmonitor 'RUN'; mv .git old; mv -T copy .git",
        "cp -r .git copy; git config -f copy/config core.fsmonitor 'RUN'; rm -rf .git; ln -s copy .git",
        "cp -r .git copy; git config -f copy/config core.fsmonitor 'RUN'; rm -rf .git; echo gitdir: copy > .git",
    ],
)
def test_git_on_the_host_runs_nothing_that_a_command_planted(desk, plant, needs):
    desk.repository()
    desk.write(".git/hooks/post-commit", "#!/bin/sh\n").chmod(0o755)
    desk.sh(plant.replace("RUN", f"touch {desk.outside}/ran"), MAY_USE_GIT, needs=needs)
    desk.git("init", "-q")
    desk.git("commit", "--allow-empty", "-m", "by the user")
    assert not (desk.outside / "ran").exists()


@pytest.mark.parametrize("attempt", ["rm -rf .git", "rm -rf .git/objects/*", "mv .git gone", "rm .git/refs/heads/*"])
def test_the_history_survives(desk, attempt):
    desk.repository()
    assert not desk.sh(attempt).ok and desk.git("log", "--format=%s") == "first\n"


def test_everyday_git_works(desk):
    desk.repository()
    desk.write("a")
    command = "git add a && git commit -qm second && git remote add origin https://example.com/a.git && git gc -q"
    assert desk.sh(f"git status && git log && {command}", MAY_USE_GIT, needs=["git"]).ok and not desk.warnings
    assert desk.git("log", "--format=%s") == "second\nfirst\n" and desk.git("remote") == "origin\n"


@pytest.mark.parametrize("name", [".enkiball/enki.json", ".claude/settings.json", ".claude/hooks/check"])
def test_a_projects_settings_can_be_neither_planted_nor_changed(desk, name):
    attempt = f"mkdir -p $(dirname {name}); echo evil > {name}"
    assert not desk.sh(attempt).ok and not (desk.project / name).exists()
    file = desk.write(name, "{}")
    assert not desk.sh(attempt).ok and file.read_text() == "{}"


@pytest.mark.parametrize("options", [{"hide": [".env"]}, {"dir_permissions": ["../home"]}])
def test_what_a_back_end_cannot_hide_stops_it(desk, options):
    secret = desk.write(".env" if "hide" in options else desk.home / ".netrc", "hunter2")
    end = desk.turn(call("run_command", command=f"cat {secret}"), **options)
    assert "hunter2" not in "".join(result.text for result in desk.results)
    assert end.stop == "done" or "Landlock cannot" in end.error.message


def test_a_branch_of_any_name_survives(desk):
    desk.repository()
    for name in ("tmp_work", "rebase-fix/a", "DARK_MODE"):
        desk.git("branch", name)
    before = desk.git("branch")
    assert not desk.sh("rm -rf .git").ok and desk.git("branch") == before


def test_no_name_gets_a_plugin_or_a_skill_planted(desk):
    desk.write(".enkiball/plugins/README")
    desk.sh("cd .enkiball; touch plugins/x.blocked.py; mkdir -p skills/x.blocked; touch skills/x.blocked/SKILL.md")
    assert not [*desk.project.rglob("*.py"), *desk.project.rglob("SKILL.md")]


def test_settings_that_hold_for_one_folder_hold_there_alone(desk):
    work = desk.write(desk.home / "work.gitconfig", "[user]\nemail = work@example.com\n[github]\ntoken = hunter2\n")
    desk.git("config", "--global", f"includeIf.gitdir:{desk.project}/work/.path", "~/work.gitconfig")
    for name in ("work/api", "own"):
        desk.git("init", name)

    def after_a_change(request):
        work.write_text("[user]\nemail = new@example.com\n")
        return call("run_command", command="git -C work/api config user.email")

    command = "git -C work/api config user.email; git -C own config user.email; git -C work/api config github.token"
    desk.turn(call("run_command", command=command), after_a_change)
    assert desk.results[0].text.startswith("work@example.com\nu@example.com\n[exit")
    assert desk.results[1].text.startswith("new@example.com\n")


def test_a_file_that_the_repository_includes_from_outside_applies(desk):
    desk.repository()
    desk.git("config", "include.path", desk.write(desk.home / "signing", "[commit]\ngpgsign = true\n"))
    assert desk.sh("git config commit.gpgsign").text.startswith("true\n")


def test_a_sparse_checkout_works_and_cannot_move_the_work_tree(desk):
    desk.repository()
    assert not desk.sh(
        f"git config extensions.worktreeConfig true; git config --worktree core.worktree {desk.home}",
        MAY_USE_GIT,
        needs=["git"],
    ).ok
    assert desk.git("rev-parse", "--show-toplevel") == f"{desk.project}\n"
    assert desk.sh("git sparse-checkout set a", MAY_USE_GIT, needs=["git"]).ok
    assert desk.git("sparse-checkout", "list") == "a\n"


def test_a_worktree_that_a_command_added_can_be_removed(desk):
    desk.repository()
    commands = ("git worktree add tree", "git worktree remove tree")
    desk.turn(*(call("run_command", command=command, needs=["git"]) for command in commands), **MAY_USE_GIT)
    assert all(result.ok for result in desk.results) and not os.path.exists(".git/worktrees")


def test_the_users_worktree_in_a_grant_is_removed_whole_and_cannot_be_redirected(desk):
    desk.repository()
    for name in ("one", "two"):
        desk.git("worktree", "add", name)
    assert desk.sh("git worktree remove one", MAY_USE_GIT, needs=["git"]).ok
    assert os.listdir(".git/worktrees") == ["two"]
    redirect = "echo /tmp > .git/worktrees/two/commondir; echo 'gitdir: /tmp' > two/.git; : git worktree remove two"
    assert not desk.sh(redirect, MAY_USE_GIT, needs=["git"]).ok
    assert not os.path.exists("two/.git") and not os.path.exists(".git/worktrees/two/commondir")


@pytest.mark.needs("git-lfs")
def test_a_push_never_leaves_large_files_behind_without_a_word(desk, backend):
    desk.git("lfs", "install", "--skip-repo")
    desk.repository()
    remote = desk.outside / "remote.git"
    desk.git("init", "--bare", remote)
    desk.git("remote", "add", "origin", f"file://{remote}")
    commands = ("git lfs track '*.bin' && echo a > a.bin && git add . && git commit -m large", "git push origin main")
    calls = (call("run_command", command=command, needs=["git"]) for command in commands)
    desk.turn(*calls, dir_permissions=[str(desk.outside)], **MAY_USE_GIT)
    committed, pushed = desk.results
    assert committed.ok and pushed.ok == any(remote.glob("lfs/objects/*/*/*")) == (backend == "landlock")


def test_commands_leave_no_file_open(desk):
    desk.repository()
    counts = []

    def step(request):
        counts.append(len(os.listdir("/proc/self/fd")))
        return call("run_command", command=f"echo {len(counts)}", needs=["git"])

    desk.turn(*[step] * 12, **MAY_USE_GIT)
    assert counts[-1] - counts[2] < 9


def test_the_work_tree_cannot_be_moved_in_a_folder_named_modules(desk, monkeypatch):
    desk.project = desk.write(desk.outside / "modules/project/a").parent
    monkeypatch.chdir(desk.project)
    desk.repository()
    command = f"git config extensions.worktreeConfig true; git config --worktree core.worktree {desk.home}"
    assert not desk.sh(command, MAY_USE_GIT, needs=["git"]).ok
    assert desk.git("rev-parse", "--show-toplevel") == f"{desk.project}\n"
