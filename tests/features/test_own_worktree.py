"""--worktree, /merge, and what makes a worktree usable, also a subagent's."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from enki_tui.core.views import Said, Send
from tests.support.family import Family, agents
from tests.support.server import call

pytestmark = pytest.mark.needs("git", "bwrap")
LINES = "".join(f"line {n}\n" for n in range(1, 11))
SIDE = {"worktree": "side", "allow": ["sandbox(git)"]}


@pytest.fixture(autouse=True)
def repository(desk):
    desk.write(desk.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
    desk.repository()
    desk.write(".gitignore", ".venv/\nnode_modules/\n.env\n*.key\nbuilt\n")
    desk.write("a.txt", LINES)
    desk.write("gone.txt", "old\n")
    desk.write("src/shop/__init__.py", "WHERE = 'project'\n")
    desk.git("add", ".")
    desk.git("commit", "-qm", "files")


def sh(command, **arguments):
    return call("run_command", command=command, **arguments)


def work(desk, command):
    result = desk.sh(command, SIDE, needs=["git"])
    assert result.ok, result.text
    return desk.controller.session.workspace


def merge(desk):
    return desk.command("/merge", **SIDE)


def read(desk, name="a.txt"):
    return (desk.project / name).read_text()


def test_it_has_a_branch_of_its_own_and_is_found_again(desk, server):
    desk.write("uncommitted.txt")
    server.script(call("write_file", path="new.txt", content="x"), "Done.")
    done = desk.run("-c", "go", "--worktree", "team/side", "--output-format", "json")
    result = json.loads(done.stdout)
    tree = Path(result["worktree"]["path"])
    assert (tree / "new.txt").exists() and not (desk.project / "new.txt").exists() and "uncommitted" in done.stderr
    assert desk.git("branch", "--show-current", cwd=tree) == "team/side\n"
    for flags in (["--resume", result["session_id"]], ["--worktree", "team/side", "--continue"]):
        assert desk.result("-c", "again", *flags)["session_id"] == result["session_id"]
    assert "new.txt" in desk.run("-c", "/merge", "--worktree", "team/side").stdout and read(desk, "new.txt") == "x"
    shutil.rmtree(tree)
    assert desk.result("-c", "again", "--worktree", "team/side")["worktree"]["path"] == str(tree)


@pytest.mark.parametrize(
    ("name", "said"), [("main", "checked out elsewhere"), ("../x", "a name has"), ("a..b", "No branch")]
)
def test_a_name_that_cannot_be_used(desk, name, said):
    done = desk.run("-c", "go", "--worktree", name)
    assert done.returncode == 2 and said in done.stderr and desk.git("worktree", "list").count("\n") == 1


def test_outside_a_repository(desk):
    assert "needs a git repository" in desk.run("-c", "go", "--worktree", "--cwd", desk.outside).stderr


def test_merging_is_three_way_and_can_be_repeated(desk):
    work(
        desk, "sed -i 's/line 1$/first/' a.txt; rm gone.txt; mkdir -p 'd e'; printf '\\0' > 'd e/*.bin'; chmod +x a.txt"
    )
    desk.write("a.txt", LINES.replace("line 10", "last"))
    desk.write("mine.txt")
    assert isinstance(merge(desk), Said)
    assert (
        read(desk) == LINES.replace("line 10", "last").replace("line 1\n", "first\n")
        and read(desk, "d e/*.bin") == "\0"
    )
    assert desk.git("status", "--porcelain") == ' M a.txt\n D gone.txt\n?? "d e/"\n?? mine.txt\n'
    assert (desk.project / "a.txt").stat().st_mode & 0o100 and "already" in merge(desk).text
    work(desk, "sed -i s/first/changed/ a.txt")
    assert isinstance(merge(desk), Said) and read(desk).startswith("changed\n") and read(desk).endswith("last\n")


@pytest.mark.parametrize("has_moved_on", [False, True])
def test_its_commits_come_along_if_they_can(desk, has_moved_on):
    work(desk, "echo one > b.txt; git add .; git commit -qm 'Add b'; echo two >> b.txt")
    if has_moved_on:
        desk.git("commit", "-qm", "Other", "--allow-empty")
    assert ("stay on the branch side" in merge(desk).text) == has_moved_on and read(desk, "b.txt") == "one\ntwo\n"
    assert ("Add b" in desk.git("log")) != has_moved_on
    assert desk.git("status", "--porcelain") == ("?? b.txt\n" if has_moved_on else " M b.txt\n")


TWO_COMMITS = "echo one > b.txt; git add .; git commit -qm 'Add b'; git rm -q gone.txt; git commit -qm 'Remove one'"


@pytest.mark.parametrize("then", ["echo two > c.txt", "true"])
def test_commits_on_a_branch_that_it_has_left_are_named_until_they_are_merged(desk, then):
    work(desk, f"{TWO_COMMITS}; git switch -qc other main; {then}")
    assert "from side, and its commits there are NOT" in merge(desk).text and not (desk.project / "b.txt").exists()
    work(desk, "git merge -q --squash side; git commit -qm both")
    assert "NOT merged" not in merge(desk).text and read(desk, "b.txt") == "one\n"


def test_commits_on_a_detached_head_that_it_has_left_are_named(desk):
    tree = work(desk, f"git switch -q --detach; {TWO_COMMITS}; git switch -q side")
    assert f"git merge {desk.git('rev-parse', 'HEAD@{1}', cwd=tree).strip()}`" in merge(desk).text


def test_a_branch_that_was_merged_earlier_or_never_used_or_is_broken_is_not_named(desk):
    work(desk, f"{TWO_COMMITS}; git branch backup; echo two > b.txt; git commit -qa --amend -m amended")
    desk.git("commit", "-qm", "Other", "--allow-empty")
    merge(desk)
    desk.write("b.txt", "the user's\n")
    desk.git("add", "-A")
    desk.git("commit", "-qm", "All of it")
    work(desk, "git switch -qc next main; echo three > c.txt")
    desk.write(".git/refs/heads/old", "")
    assert "NOT merged" not in merge(desk).text and read(desk, "c.txt") == "three\n"


@pytest.mark.parametrize("resolves", [True, False])
def test_a_conflict_goes_to_the_model_and_the_project_waits_for_that(desk, server, resolves):
    tree = work(desk, "sed -i 's/line 5/theirs/' a.txt; echo new > b.txt")
    desk.write("a.txt", LINES.replace("line 5", "ours"))
    resolved = LINES.replace("line 5", "both")

    def resolve(request):
        assert "<<<<<<< project\nours\n" in (tree / "a.txt").read_text() and not (desk.project / "b.txt").exists()
        return call("write_file", path="a.txt", content=resolved) if resolves else "I give up."

    server.script(resolve, "Resolved.")
    done = desk.run("-c", "/merge", "--worktree", "side")
    assert done.returncode == (0 if resolves else 3) and "a.txt" in server.requests[-1].text
    assert read(desk) == (resolved if resolves else LINES.replace("line 5", "ours"))
    assert (desk.project / "b.txt").exists() == resolves and isinstance(merge(desk), Said if resolves else Send)


def test_a_file_that_one_side_deleted_is_not_lost_unseen(desk, server):
    work(desk, "rm gone.txt")
    desk.write("gone.txt", "edited\n")
    desk.run("-c", "/merge", "--worktree", "side")
    assert "gone.txt" in server.requests[-1].text and read(desk, "gone.txt") == "edited\n"


def test_the_projects_rules_and_trusted_hooks_hold_there(desk):
    desk.write("secret.txt", "hunter2")
    desk.git("add", ".")
    desk.git("commit", "-qm", "secret")
    desk.write("guard.sh", "echo no writing >&2; exit 2")
    hooks = {"PreToolUse": [{"matcher": "write_file", "command": "sh guard.sh"}]}
    desk.configure_project(hooks=hooks, permissions={"deny": [f"read_file({desk.project}/secret.txt)"]})
    desk.turn()
    desk.trust()
    assert "no writing" in desk.use("write_file", SIDE, path="b.txt", content="x").text
    assert desk.use("read_file", SIDE, path="secret.txt").status == "denied"
    desk.configure_project(hooks=hooks, permissions={"deny": ["read_file(a.txt)"]})
    assert desk.use("read_file", SIDE, path="a.txt").status == "denied" and "no changes" in merge(desk).text


def install_editable(desk):
    environment = desk.project / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    (packages,) = environment.glob("lib/*/site-packages")
    desk.write(packages / "__editable__.shop.pth", f"{desk.project}/src\n")
    desk.write(".venv/bin/where", f"#!{environment}/bin/python\nimport shop, sys; print(shop.WHERE, sys.prefix)").chmod(
        0o755
    )


def in_a_worktree(desk, whose, command, **options):
    """Returns the command's output, and the request that its model got last."""
    if whose == "session":
        return desk.sh(command, SIDE | options).text, desk.server.requests[-1].text
    family = Family(desk.server, agents("work", worktree=True), work=[sh(command)])
    desk.turn(**options)
    return family.last("work").results[0], family.last("work").text


EDIT = "echo \"WHERE = 'worktree'\" > src/shop/__init__.py"


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize("whose", ["session", "subagent"])
def test_the_model_is_told_what_is_missing_and_the_projects_python_imports_its_code(desk, whose, sandbox):
    install_editable(desk)
    desk.write("node_modules/left-pad/index.js")
    output, request = in_a_worktree(desk, whose, f"{EDIT}; {desk.project}/.venv/bin/where", sandbox=sandbox)
    assert output.startswith("worktree ") and "git ignores: .venv/, node_modules/" in request


@pytest.mark.parametrize("is_a_copy", [False, True])
@pytest.mark.parametrize("whose", ["session", "subagent"])
def test_the_projects_python_runs_wherever_it_is_installed(desk, whose, is_a_copy):
    installation = desk.outside / "python"
    library = desk.write(installation / "lib/python3.11/os.py", "its library")
    python = desk.write(installation / "bin/python", f"#!/bin/sh\ncat {library} {installation}/token\n")
    python.chmod(0o755)
    desk.write(installation / "token", "hunter2")
    desk.write(".venv/pyvenv.cfg", f"home = {python.parent}\n")
    (desk.project / ".venv/bin").mkdir()
    if is_a_copy:
        shutil.copy(python, desk.project / ".venv/bin")
    else:
        (desk.project / ".venv/bin/python").symlink_to(python)
    output, request = in_a_worktree(desk, whose, f"{desk.project}/.venv/bin/python")
    assert "You can run" in request and output.startswith("its library") and "hunter2" not in output


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize("whose", ["session", "subagent"])
def test_a_trusted_project_lists_files_and_a_set_up_command(desk, whose, sandbox):
    install_editable(desk)
    for name in (".env", "node_modules/left-pad/index.js", "node_modules/private.key"):
        desk.write(name, f"[{name}]")
    setup = f"echo ready > built; touch {desk.outside}/escaped; true"
    desk.configure_project(
        worktree={"include": [".venv", "node_modules/", ".env"], "setup": setup}, sandbox={"hide": ["*.key"]}
    )
    command = f"{EDIT}; PYTHONPATH= .venv/bin/where; cat .env built node_modules/*/*; ls -A node_modules"
    output, request = in_a_worktree(desk, whose, command, trust=True, sandbox=sandbox)
    assert output.startswith("worktree ") and str(desk.project) not in output and "lacks" not in request
    assert "[.env]ready\n[node_modules/left-pad/index.js]left-pad\n" in output and "private" not in output
    assert (desk.outside / "escaped").exists() != sandbox
    assert whose == "session" or "node_modules" not in desk.results[0].text


@pytest.mark.parametrize("whose", ["session", "subagent"])
def test_an_untrusted_project_gets_neither_and_a_failed_set_up_is_told(desk, whose):
    desk.write(".env")
    desk.configure_project(worktree={"include": [".env"], "setup": "echo broken-$((700000+42)); false"})
    output, request = in_a_worktree(desk, whose, "cat .env")
    assert "No such file" in output and "700042" not in request
    assert "broken-700042" in in_a_worktree(desk, whose, "true", trust=True)[1]


def merging(*ids):
    return [call("task", action="merge", id=task_id) for task_id in ids]


def test_two_workers_that_append_to_one_file_merge_once_each_and_can_be_undone(desk, server):
    one = [sh("printf '\\ndef one():\\n    pass\\n' >> a.txt")]
    two = [sh("printf '\\ndef two():\\n    pass\\n' >> a.txt")]
    Family(server, agents("one", "two", worktree=True), *merging("t1", "t2", "t2"), one=one, two=two)
    desk.turn()
    assert read(desk) == f"{LINES}\ndef one():\n    pass\n\ndef two():\n    pass\n"
    assert all(result.ok for result in desk.results) and "both were kept" in desk.results[3].text
    desk.command("/revert 1 files")
    assert read(desk) == LINES


def test_workers_that_change_one_line_leave_markers_and_a_merge_obeys_the_rules(desk, server):
    scripts = {name: [sh(f"sed -i 's/line 5/{name}/' a.txt")] for name in ("one", "two")}
    Family(server, agents("one", "two", worktree=True), *merging("t1", "t2"), **scripts)
    desk.turn()
    assert "CONFLICT" in desk.results[-1].text and not desk.results[-1].ok and "=======\ntwo\n>>>>>>> t2" in read(desk)
    for options in ({"deny": ["write_file(a.txt)"]}, {"mode": "plan"}):
        assert desk.use("task", {"continue_newest": True, **options}, action="merge", id="t1").status == "denied"


def test_a_fatal_git_add_merges_nothing_and_takes_nothing_back(desk):
    tree = work(desk, "echo b > b.txt")
    merge(desk)
    desk.git("config", "core.autocrlf", "input")
    desk.git("config", "core.safecrlf", "true")
    (tree / "c.txt").write_bytes(b"c\r\n")
    said = merge(desk)
    assert said.failed and "CRLF" in said.text and read(desk, "b.txt") == "b\n"


@pytest.mark.parametrize("by", ["the user", "the model"])
def test_backing_out_of_a_conflict_costs_the_project_nothing(desk, server, by):
    tree = work(desk, "sed -i 's/line 2/theirs/' a.txt; git commit -qam theirs")
    ours = LINES.replace("line 2", "ours") + "an hour of work\n"
    desk.write("a.txt", ours)
    server.script(*[sh("git show HEAD:a.txt > a.txt")] * (by == "the model"), "I give up.")
    assert desk.run("-c", "/merge", "--worktree", "side").returncode == 3
    desk.git("checkout", "a.txt", cwd=tree)
    asked = merge(desk)
    assert isinstance(asked, Send) and "a.txt" in asked.text and read(desk) == ours
    assert desk.git("show", "refs/enkiball/before-merge/side:a.txt") == ours


def test_a_conflict_that_no_marker_shows_needs_an_answer_and_then_another_merge(desk, server):
    work(desk, "rm gone.txt; echo b > b.txt")
    desk.write("gone.txt", "edited\n")
    assert isinstance(merge(desk), Send) and isinstance(merge(desk), Send)
    server.script("It should go.")
    done = desk.run("-c", "/merge", "--worktree", "side")
    assert done.returncode == 3 and "Nothing is merged yet" in done.stderr and read(desk, "gone.txt") == "edited\n"
    assert "b.txt, gone.txt" in merge(desk).text and not (desk.project / "gone.txt").exists()
    desk.git("restore", "-s", "refs/enkiball/before-merge/side", "gone.txt")
    assert read(desk, "gone.txt") == "edited\n"


def test_work_that_the_project_has_stashed_is_merged_again(desk):
    work(desk, "echo more >> a.txt")
    merge(desk)
    desk.git("stash")
    assert "Merged 1 file" in merge(desk).text and read(desk).endswith("more\n")


def test_what_cannot_be_merged_is_said(desk):
    assert "no changes to merge" in (typo := desk.run("-c", "/merge", "--worktree", "sdie")).stderr and typo.returncode
    assert "sdie" in desk.run("-c", "go", "--worktree", "--continue").stderr
    assert "takes no goal" in desk.run("-c", "/merge", "--worktree", "sdie", "--until", "false").stderr
    tree = work(desk, "echo b > b.txt")
    desk.git("init", "-q", "nested", cwd=tree)
    desk.write(tree / "nested/file")
    assert "git cannot add them: nested/" in merge(desk).text


@pytest.mark.parametrize(
    ("command", "in_the_way", "said"),
    [("mkdir d; echo x > d/x", "d", "d is no folder"), ("rm -r src; echo x > src", "src/own", "src is a folder")],
)
def test_an_obstacle_is_found_before_anything_is_written(desk, command, in_the_way, said):
    work(desk, f"{command}; rm gone.txt")
    desk.write(in_the_way, "mine")
    assert said in merge(desk).text and read(desk, "gone.txt") and read(desk, in_the_way) == "mine"
    (desk.project / in_the_way).unlink()
    assert "Merged 2 files" in merge(desk).text or read(desk, "src") == "x\n"
    assert not (desk.project / "gone.txt").exists()


def test_a_file_that_the_sandbox_protects_stops_the_merge_before_it_begins(desk):
    desk.write(".githooks/pre-commit", "true\n")
    desk.git("add", ".")
    desk.git("commit", "-qm", "hooks")
    desk.git("config", "core.hooksPath", str(desk.project / ".githooks"))
    work(desk, "echo false >> .githooks/pre-commit; rm gone.txt")
    assert ".githooks is read-only" in merge(desk).text and read(desk, "gone.txt")


def test_a_merge_keeps_modes_untracked_files_and_the_users_own_instructions(desk):
    desk.write("AGENTS.md", "first")
    (desk.project / "a.txt").chmod(0o600)
    work(desk, "echo more >> a.txt; git rm -q --cached gone.txt; echo gone.txt >> .gitignore")
    desk.write("AGENTS.md", "second")
    assert "Merged 2 files: .gitignore, a.txt." in merge(desk).text
    assert (desk.project / "a.txt").stat().st_mode & 0o777 == 0o600
    assert (read(desk, "gone.txt"), read(desk, "AGENTS.md")) == ("old\n", "second")


def test_a_link_does_not_bring_a_hidden_file_along(desk, server):
    desk.write("private.key", "the secret")
    (desk.project / "AGENTS.md").symlink_to("private.key")
    assert "the secret" not in desk.sh("cat AGENTS.md", SIDE | {"hide": ["*.key"]}).text + server.requests[-1].text


@pytest.mark.parametrize("rule", ["{link}/a.txt", "{link}/*.txt", "{parent}/*/a.txt", "{parent}/**/a.txt"])
def test_a_rule_for_the_project_holds_there_however_it_spells_the_path(desk, rule):
    (desk.outside / "link").symlink_to(desk.project)
    deny = {"deny": [f"read_file({rule.format(link=desk.outside / 'link', parent=desk.project.parent)})"]}
    assert desk.use("read_file", SIDE | deny, path="a.txt").status == "denied"
    assert desk.use("read_file", SIDE | deny, path=".gitignore").ok


@pytest.mark.parametrize("command", [".venv/bin/python guard.py", ".venv/bin/where && sh guard.sh"])
def test_a_hook_that_names_the_virtualenv_runs_there(desk, command):
    install_editable(desk)
    desk.write("guard.py", "import sys; print('the guard ran', file=sys.stderr); sys.exit(2)")
    desk.write("guard.sh", "echo the guard ran >&2; exit 2")
    desk.configure_project(hooks={"PreToolUse": [{"matcher": "write_file", "command": command}]})
    desk.turn()
    desk.trust()
    assert "the guard ran" in desk.use("write_file", SIDE, path="b.txt", content="x").text


def test_a_check_that_names_the_virtualenv_gets_a_copy_of_it(desk):
    install_editable(desk)
    assert desk.turn("Done.", until=".venv/bin/where", **SIDE).stop == "done"


def test_a_link_in_place_of_an_ignored_folder_is_not_merged(desk):
    desk.write("node_modules/left-pad/index.js")
    work(desk, f"ln -s {desk.project}/node_modules node_modules; echo b > b.txt")
    assert "Merged 1 file: b.txt." in merge(desk).text


@pytest.mark.parametrize("undone_in", ["worktree", "project"])
def test_an_edit_counts_after_the_worktree_has_caught_up(desk, undone_in):
    tree = work(desk, "echo b > b.txt")
    merge(desk)
    desk.write("a.txt", LINES.replace("line 2", "main"))
    desk.git("commit", "-qam", "main")
    desk.git("merge", "-q", "--ff-only", desk.git("rev-parse", "HEAD").strip(), cwd=tree)
    desk.write("a.txt", (LINES if undone_in == "project" else read(desk)) + "mine\n")
    if undone_in == "worktree":
        desk.write(tree / "a.txt", LINES)
    assert not merge(desk).failed and read(desk) == LINES + "mine\n"


def commit(desk, name, text="x\n", cwd=None):
    desk.write((cwd or desk.project) / name, text)
    desk.git("add", name, cwd=cwd)
    desk.git("commit", "-qm", f"Write {name}", cwd=cwd)


@pytest.mark.parametrize("case", ["older", "diverged", "no record", "caught up"])
def test_another_branch_does_not_get_the_commits_of_the_one_it_started_from(desk, case):
    desk.git("branch", "release")
    if case != "caught up":
        commit(desk, "unreleased.txt")
    tree = work(desk, "echo b > b.txt; git add .; git commit -qm b; echo more >> a.txt")
    if case == "caught up":
        commit(desk, "unreleased.txt")
        desk.git("rebase", "-q", "--autostash", "main", cwd=tree)
    if case == "no record":
        (tree.parent / ".enkiball-files/start").unlink()
    desk.git("switch", "-q", "release")
    if case == "diverged":
        commit(desk, "fix.txt")
    head = desk.git("rev-parse", "HEAD")
    said = merge(desk)
    assert said.failed and "`git switch main`" in said.text and "the branch release" in said.text
    assert desk.git("rev-parse", "HEAD") == head and not desk.git("status", "--porcelain")
    desk.git(*re.search(r"`git (rebase .*?)`", said.text)[1].split(), cwd=tree)
    assert "now on the branch release" in merge(desk).text and read(desk).endswith("more\n") and read(desk, "b.txt")
    assert not (desk.project / "unreleased.txt").exists()


def test_a_commit_that_the_project_has_dropped_does_not_come_back(desk):
    commit(desk, "mistake.txt")
    work(desk, "echo b > b.txt")
    desk.git("reset", "-q", "--hard", "HEAD~")
    said = merge(desk)
    assert said.failed and "git rebase" in said.text and not (desk.project / "mistake.txt").exists()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("switch -qc new", "now on the branch new"),
        ("switch -q --detach", "now on the detached HEAD"),
        ("branch -m renamed", "now on the branch renamed"),
        ("commit -q --amend -m reworded", "stay on the branch side"),
    ],
)
def test_a_branch_that_has_the_starting_commit_gets_the_work(desk, change, said):
    commit(desk, "c.txt")
    work(desk, "echo b > b.txt; git add .; git commit -qm 'b: Fast-forward'")
    desk.git(*change.split())
    text = merge(desk).text
    assert said in text and "not made" not in text and read(desk, "b.txt") == "b\n"


def test_commits_that_the_worktree_took_from_another_branch_are_named(desk):
    desk.git("switch", "-qc", "other")
    commit(desk, "other.txt")
    desk.git("switch", "-q", "main")
    work(desk, "git merge -q other; echo b > b.txt; git add .; git commit -qm b")
    assert re.search(r"1 commit not made in this worktree: \w+ Write other.txt\.", merge(desk).text)


@pytest.mark.parametrize("where", ["project", "worktree"])
@pytest.mark.parametrize(
    "command", ["merge --no-ff --no-commit other", "revert -n HEAD", "cherry-pick other", "rebase other"]
)
def test_nothing_is_merged_while_git_has_unfinished_work(desk, where, command):
    desk.git("switch", "-qc", "other")
    commit(desk, "c.txt" if command.startswith("merge") else "a.txt", "other\n")
    desk.git("switch", "-q", "main")
    commit(desk, "a.txt", "main\n")
    tree = work(desk, "echo b > b.txt; git add .; git commit -qm b")
    place = tree if where == "worktree" else desk.project
    subprocess.run(["git", *command.split()], cwd=place, capture_output=True, check=False)
    head = desk.git("rev-parse", "HEAD")
    said = merge(desk)
    operation = command.split()[0]
    assert said.failed and f"unfinished {operation} in {place}" in said.text
    assert desk.git("rev-parse", "HEAD") == head and not (desk.project / "b.txt").exists()
    desk.git(operation, "--abort", cwd=place)
    assert "Merged 1 file: b.txt." in merge(desk).text


@pytest.mark.parametrize(
    ("resolution", "is_resolved"),
    [
        ("ours\n||||||| base\nline 5\ntheirs", False),
        ("ours\n=======\ntheirs", False),
        ("ours\r\n======= \r\ntheirs", False),
        ("<<<<<<<\nours\ntheirs", False),
        ("ours\ntheirs", True),
        ("ours and theirs\n===============", True),
    ],
)
def test_any_marker_that_is_left_stops_the_merge(desk, server, resolution, is_resolved):
    text = f"Heading\n=======\n>>>>>>> worktree\n{LINES}"
    commit(desk, "a.txt", text)
    work(desk, "sed -i 's/line 5/theirs/' a.txt")
    ours = text.replace("line 5", "ours")
    desk.write("a.txt", ours)
    resolved = text.replace("line 5", resolution).replace("Heading", "Renamed")
    server.script(call("write_file", path="a.txt", content=resolved), "Resolved.")
    assert desk.run("-c", "/merge", "--worktree", "side").returncode == (0 if is_resolved else 3)
    assert read(desk) == (resolved if is_resolved else ours)
    assert isinstance(merge(desk), Said if is_resolved else Send)


def test_both_sides_new_headings_are_no_markers(desk, server):
    work(desk, r"sed -i 's/line 5/Their\n=======/' a.txt")
    desk.write("a.txt", LINES.replace("line 5", "Our\n======="))
    resolved = LINES.replace("line 5", "Our\n=======\nTheir\n=======")
    server.script(call("write_file", path="a.txt", content=resolved), "Resolved.")
    assert desk.run("-c", "/merge", "--worktree", "side").returncode == 0 and read(desk) == resolved


@pytest.mark.parametrize("is_committed_in", ["project", "worktree"])
def test_work_that_was_put_back_is_merged_again_beside_the_projects_later_edit(desk, is_committed_in):
    tree = work(desk, "sed -i 's/line 2/work/' a.txt")
    merge(desk)
    desk.git("stash")
    desk.write("a.txt", LINES.replace("line 9", "fix"))
    desk.git("commit", "-qam", "Later", cwd=tree if is_committed_in == "worktree" else None)
    text = merge(desk).text
    assert "a.txt, so that is merged again" in text and "lacks" not in text
    assert read(desk) == LINES.replace("line 9", "fix").replace("line 2", "work") and "already" in merge(desk).text


@pytest.mark.parametrize("committed", ["never", "before", "after"])
@pytest.mark.parametrize(
    ("old", "new", "lacks"),
    [
        ("work", "better", True),
        ("work", "line 2", True),
        ("line 7\n", "line 7\nline 8\n", True),
        ("line 3", "beside it", False),
        ("line 5", "apart from it", False),
    ],
)
def test_the_users_edit_of_merged_lines_stays_and_is_named(desk, committed, old, new, lacks):
    tree = work(desk, "sed -i 's/line 2/work/; /line 8/d' a.txt")
    if committed == "before":
        desk.git("commit", "-qam", "Work", cwd=tree)
    merge(desk)
    edited = read(desk).replace(old, new)
    desk.write("a.txt", edited)
    if committed == "after":
        desk.git("commit", "-qam", "Work", cwd=tree)
    for _ in range(2):
        text = merge(desk).text
        assert read(desk) == edited and ("lacks some of this worktree's work in a.txt" in text) == lacks
        assert not (lacks and "already" in text)


def test_missing_work_is_named_also_where_it_is_no_text(desk):
    commit(desk, "c.bin", "\0old")
    work(desk, r"printf '\0new' > c.bin; rm gone.txt; chmod +x a.txt; echo more >> a.txt; echo b > b.txt")
    merge(desk)
    for name, text in {"c.bin": "\0mine", "gone.txt": "mine", "b.txt": "b\nmine\n"}.items():
        desk.write(name, text)
    (desk.project / "a.txt").chmod(0o644)
    assert "work in a.txt, c.bin, gone.txt:" in merge(desk).text and read(desk, "c.bin") == "\0mine"


def test_merging_again_is_told_also_after_a_conflict(desk, server):
    work(desk, "echo more >> a.txt")
    merge(desk)
    desk.git("stash")
    work(desk, "echo theirs > gone.txt")
    desk.write("gone.txt", "ours\n")
    server.script(call("write_file", path="gone.txt", content="both\n"), "Resolved.")
    assert "a.txt, so that is merged again" in desk.run("-c", "/merge", "--worktree", "side").stderr
