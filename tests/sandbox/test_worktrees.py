"""No git command in the sandbox harms a worktree that it cannot see."""

import shutil

import pytest

from tests.support.family import Family, Latch, agents
from tests.support.server import call

pytestmark = pytest.mark.needs("bwrap", "git")
WITH_GIT = {"allow": ["sandbox(git)"]}
GC = "git -c gc.worktreePruneExpire=now gc -q --prune=now"


@pytest.fixture(autouse=True)
def repository(desk):
    desk.write(desk.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
    desk.repository()


def add_side(desk, repository=None, path=None):
    """With a commit that only its HEAD has, and a file that only its index has."""
    side = path or desk.outside / "side"
    desk.git("worktree", "add", "-q", "--detach", side, cwd=repository)
    desk.write(side / "committed", "only in a detached commit")
    desk.git("add", ".", cwd=side)
    desk.git("commit", "-qm", "detached", cwd=side)
    desk.write(side / "staged", "only in the index")
    desk.git("add", ".", cwd=side)
    return side


def assert_whole(desk, side):
    listed = desk.git("worktree", "list", "--porcelain", cwd=side)
    assert f"worktree {side}\n" in listed and "locked" not in listed and "prunable" not in listed
    assert desk.git("show", "HEAD:committed", ":staged", cwd=side) == "only in a detached commitonly in the index"
    desk.git("fsck", cwd=side)


def sh(desk, command, **options):
    return desk.sh(command, WITH_GIT | options, needs=["git"])


@pytest.mark.parametrize(
    "command",
    [
        "git worktree remove SIDE",
        "git worktree unlock SIDE; git worktree remove -f -f SIDE",
        "git worktree repair; git worktree remove -f -f side",
        "git worktree remove -f -f /dev/outside-the-sandboxSIDE",
        "git worktree move -f -f side moved",
        "git worktree add -f -f --detach SIDE",
        "git worktree move -f -f SIDE moved",
        "mkdir x; echo gitdir: $PWD/.git/worktrees/side > x/.git; git worktree repair x; rm -r x",
        "mv .git/worktrees .git/old",
    ],
)
def test_it_cannot_be_unregistered(desk, command):
    side = add_side(desk)
    reflog = desk.git("reflog", cwd=side)
    sh(desk, f"{command.replace('SIDE', str(side))}; {GC}")
    assert_whole(desk, side)
    assert desk.git("reflog", cwd=side) == reflog


def test_it_follows_its_branch_to_a_new_name(desk):
    side = add_side(desk)
    desk.git("switch", "-qc", "before", cwd=side)
    result = sh(desk, f"git branch -m before after; git worktree prune; {GC}; git worktree list")
    assert "HEAD is not updated" not in result.text and f"/dev/outside-the-sandbox{side} " in result.text
    assert desk.git("status", "-sb", cwd=side) == "## after\nA  staged\n"
    assert_whole(desk, side)


@pytest.mark.parametrize("start", ["top", "subfolder", "linked", "linked subfolder", "linked and moved"])
def test_tidying_works_and_spares_it(desk, start):
    side = add_side(desk)
    cwd = desk.project
    if "linked" in start:
        desk.git("worktree", "add", "-q", cwd := desk.outside / "linked")
    if "moved" in start:
        cwd = cwd.rename(desk.outside / "moved")
        (desk.outside / "linked").symlink_to(cwd)
    if "subfolder" in start:
        cwd = desk.write(cwd / "sub/a").parent
    tidying = f"git worktree prune && git reflog expire --expire=now --all && {GC}"
    result = sh(desk, f"{tidying} && git commit -q --allow-empty -m second", cwd=cwd)
    assert result.ok and "error" not in result.text, result.text
    assert_whole(desk, side)
    assert desk.git("log", "-1", "--format=%s", cwd=cwd) == "second\n" and list(
        desk.project.glob(".git/objects/pack/*")
    )


@pytest.mark.parametrize("kind", ["nested", "submodule", "bare behind a pointer", "bare workspace"])
def test_other_kinds_of_repository(desk, kind):
    inner = desk.project / "lib"
    options = {}
    if kind == "nested":
        desk.git("clone", "-q", ".", inner)
    elif kind == "submodule":
        desk.git("-c", "protocol.file.allow=always", "submodule", "add", desk.project, "lib")
    else:
        desk.git("clone", "-q", "--bare", ".", inner / ".bare")
        desk.write(inner / ".git", "gitdir: .bare\n")
        options = {"cwd": inner / ".bare"} if kind == "bare workspace" else {}
    side = add_side(desk, inner)
    assert sh(desk, f"{'true' if options else 'cd lib'} && git worktree prune && {GC}", **options).ok
    assert_whole(desk, side)


def test_one_in_a_read_only_grant(desk):
    side = add_side(desk)
    assert "A  staged" in sh(desk, f"git -C {side} status --short", ro_permissions=[str(side)]).text
    sh(desk, f"git worktree remove -f {side}; git worktree remove -f -f side", ro_permissions=[str(side)])
    assert_whole(desk, side)


def test_worktrees_inside_the_workspace_work_as_ever(desk):
    side = add_side(desk)
    inside = add_side(desk, path=desk.project / "inside")
    assert sh(desk, "git worktree add -q --detach brief && git worktree remove brief && git -C inside commit -m x").ok
    assert sh(desk, "git worktree add -q --detach lasting").ok
    assert desk.git("log", "-1", "--format=%s", cwd=inside) == "x\n"
    assert len(desk.git("worktree", "list").splitlines()) == 4
    assert_whole(desk, side)


def test_one_in_the_sessions_tmp_stays_usable(desk):
    steps = ["git worktree add -q --detach /tmp/scratch-tree", "git -C /tmp/scratch-tree commit --allow-empty -m x"]
    desk.turn(*(call("run_command", command=step, needs=["git"]) for step in steps), **WITH_GIT)
    assert [result.ok for result in desk.results] == [True, True]


def test_one_that_is_really_gone_is_shown_as_prunable(desk):
    shutil.rmtree(add_side(desk))
    assert "prunable" in sh(desk, "git worktree list").text


def test_a_link_among_its_files_shows_nothing_of_the_host(desk):
    add_side(desk)
    (desk.project / ".git/worktrees/side/link").symlink_to(desk.write(desk.outside / "secret", "hunter2"))
    assert "hunter2" not in sh(desk, "cat .git/worktrees/side/link").text


def test_a_subagent_and_its_parent_spare_each_others(desk, server):
    side = add_side(desk)
    written = Latch()
    pruned = Latch()
    tidy = call("run_command", command=f"git worktree prune; {GC}", needs=["git"])
    stage = call("run_command", command=f"echo new > a; git add a; git worktree prune; {GC}", needs=["git"])
    family = Family(
        server,
        agents("make", worktree=True, mode="background"),
        written.then(tidy),
        pruned.opened_by("waiting"),
        make=[stage, lambda request: pruned.then(written.opened_by("made")(request))(request)],
    )
    desk.turn(**WITH_GIT)
    assert "+new" in family.last().text
    assert_whole(desk, side)
