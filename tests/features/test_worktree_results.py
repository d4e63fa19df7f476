"""Nothing that a subagent made in its worktree is lost, and its parent is told where it is."""

import asyncio
import re
import signal
from pathlib import Path

import pytest

from enki_tui.agent.children import Child
from enki_tui.config.app_paths import full_disk_advice
from tests.support.family import Family, agents
from tests.support.server import Say, call, error

pytestmark = pytest.mark.needs("git", "bwrap")
REPORT = "mkdir out && echo findings > out/report.md"
HANG = Say("thinking it over", then="hang")
RESUME = call("task", action="resume", id="t1", message="again", wait_sec=30)
WITH_GIT = {"allow": ["sandbox(git)"]}


@pytest.fixture(autouse=True)
def repository(desk):
    desk.write(desk.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
    desk.repository()
    desk.write(".gitignore", "out/\n*.log\n__pycache__/\nnode_modules/\n")
    desk.write("src/a.txt", "old\n")
    desk.git("add", ".")
    desk.git("commit", "-qm", "files")


def sh(command, **arguments):
    return call("run_command", command=command, **arguments)


def work(desk, command, **options):
    Family(desk.server, agents("make", worktree=True), make=[sh(command, needs=["git"])])
    desk.turn(**WITH_GIT, **options)
    return desk.results[0].text


def kept(text):
    return re.findall(r"^/\S+/files/\S+", text, re.MULTILINE)


@pytest.mark.parametrize("sandbox", [True, False])
def test_the_parent_can_read_and_copy_ignored_output_also_in_a_later_run(desk, server, sandbox):
    text = work(desk, f"{REPORT}; echo trace > src/run.log", sandbox=sandbox)
    out, log = kept(text)
    assert out.endswith("/out/") and log.endswith("/src/run.log") and "changed no file" not in text
    assert str(Path(out).parent.parent) in desk.warnings[0] and len(desk.git("worktree", "list").splitlines()) == 1
    desk.go_on(call("read_file", path=log), sh(f"cp -r {out} ."), sh(f"rm {log}"))
    assert "trace" in desk.results[0].text and (desk.project / "out/report.md").read_text() == "findings\n"
    assert Path(log).exists()


def test_caches_are_dropped_by_name(desk):
    desk.write(".git/info/exclude", ".venv/\n")
    text = work(desk, "mkdir -p out {src,new}/__pycache__ .venv; touch {src,new}/__pycache__/a .venv/pyvenv.cfg")
    assert text.endswith("environments: .venv/, new/, src/__pycache__/]") and "changed no file" not in text
    assert not list(desk.home.glob(".cache/enkiball-results/*"))


def test_what_was_dropped_is_named_beside_a_patch(desk):
    text = work(desk, "mkdir src/__pycache__; touch src/__pycache__/a; echo new > src/a.txt")
    assert "+new" in text and text.endswith("environments: src/__pycache__/]")


def test_an_empty_folder_is_no_change(desk):
    assert "changed no file" in work(desk, "mkdir out")


@pytest.mark.parametrize(
    "name", [".next/static/app.js", "out/lambda/site-packages/m.py", "node_modules/lib/index.js", "out/m.pyc"]
)
def test_output_is_kept_where_a_search_would_not_look(desk, name):
    desk.write(".git/info/exclude", ".next/\n")
    (folder,) = kept(work(desk, f"mkdir -p $(dirname {name}); echo built > {name}"))
    assert (Path(folder).parent / name).read_text() == "built\n"


def test_the_results_are_deleted_with_their_session_and_named_on_a_full_disk(desk):
    (out,) = kept(work(desk, REPORT))
    results = desk.home / ".cache/enkiball-results"
    other = desk.write(results / "session-other/t1-run1/changes.patch")

    async def delete():
        agent = desk.agent()
        await desk.controller.session.delete(desk.logs[0].stem)
        await agent.close()

    asyncio.run(delete())
    assert not Path(out).parents[2].exists() and other.exists() and str(results) in full_disk_advice()


def test_what_the_patch_lacks_is_named_after_a_long_diff(desk):
    text = work(desk, f"{REPORT}; seq 100000 > numbers.txt")
    assert text.endswith("/files/out/")


def test_a_link_is_kept_as_a_link(desk):
    secret = desk.write(desk.outside / "secret", "hunter2")
    (link,) = kept(work(desk, f"ln -s {secret} a.log"))
    assert Path(link).is_symlink() and "hunter2" not in desk.use("read_file", {"continue_newest": True}, path=link).text


@pytest.mark.parametrize(
    ("folder", "then", "name"),
    [("new", "true", "new/"), ("new", "git add x; git commit -m x", "new/"), ("src", "true", "src/.git/")],
)
def test_a_repository_is_kept_beside_the_patch_of_the_rest(desk, folder, then, name):
    text = work(desk, f"echo more > b.txt; git init -q {folder}; cd {folder}; touch x; {then}")
    (path,) = kept(text)
    assert path.endswith(f"/files/{name}") and "+more" in text
    assert (Path(path.removesuffix(".git/")) / ".git/HEAD").exists()


def test_what_it_writes_into_a_submodules_folder_is_kept(desk):
    desk.git("init", "-q", "lib")
    desk.git("commit", "--allow-empty", "-m", "first", cwd=desk.project / "lib")
    (path,) = kept(work(desk, "echo fix > lib/fix.c"))
    assert Path(path, "fix.c").read_text() == "fix\n"


def test_a_commit_that_it_left_behind_is_saved(desk):
    text = work(desk, "echo new > src/a.txt; git commit -qam 'Try one way'; git checkout -q HEAD~")
    assert re.findall(r"^commit \w+ (.*)", text, re.MULTILINE) == ["Try one way"] and "changed no file" not in text
    desk.git("am", re.search(r"\S+/commits\.patch", text)[0])
    assert (desk.project / "src/a.txt").read_text() == "new\n"


def test_its_stash_is_named_and_the_users_is_not(desk):
    desk.write("src/a.txt", "the user's\n")
    desk.git("stash")
    (stash,) = re.findall(r"^stash (\w+)", work(desk, "echo new > src/a.txt; git stash"), re.MULTILINE)
    assert desk.git("show", f"{stash}:src/a.txt") == "new\n"


def test_the_patch_outlasts_the_sessions_tmp(desk):
    (patch,) = re.findall(r"saved as (\S+),", work(desk, "echo new > src/a.txt"))
    (desk.home / ".cache/enkiball/scratch").rename(desk.outside / "pruned")
    desk.go_on(sh(f"git apply {patch}"))
    assert (desk.project / "src/a.txt").read_text() == "new\n"


def test_after_a_failed_request(desk, server):
    Family(server, agents("make", worktree=True), make=[sh(REPORT), error(400, "no")])
    desk.turn()
    assert not desk.results[0].ok and Path(kept(desk.results[0].text)[0], "report.md").exists()


def test_after_an_exception(desk, monkeypatch):
    monkeypatch.setattr(Child, "_outcome", lambda self, end: 1 / 0)
    text = work(desk, REPORT)
    assert "ZeroDivisionError" in text and Path(kept(text)[0], "report.md").exists()


def test_after_an_interrupt_the_next_turn_hears_of_it(desk, server):
    family = Family(server, agents("make", worktree=True), make=[sh(REPORT), HANG])
    process = desk.start("--headless", "-c", "go")
    assert server.hanging.wait(30)
    process.send_signal(signal.SIGINT)
    process.wait(30)
    desk.go_on()
    assert Path(kept(family.last().text.replace("<", "\n"))[0], "report.md").exists()


def test_a_resumed_one_has_its_files_and_cannot_spoil_the_earlier_ones(desk, server):
    again = [sh("cat out/report.md; echo worse > out/report.md")]
    family = Family(server, agents("make", worktree=True), RESUME, make=[sh(REPORT)], again=again)
    desk.turn()
    assert family.last("again").results[0].startswith("findings")
    texts = [Path(kept(result.text)[0], "report.md").read_text() for result in desk.results]
    assert texts == ["findings\n", "worse\n"]


def test_a_patch_that_the_first_release_kept_is_applied_on_resume(desk, server):
    work(desk, "echo new > src/a.txt")
    (run,) = desk.home.glob(".cache/enkiball-results/*/t1-run1")
    old = desk.home / f".cache/enkiball/scratch/{desk.logs[0].stem}/tmp/worktrees/t1.patch"
    desk.write(old, (run / "changes.patch").read_bytes())
    run.rename(desk.outside / "gone")
    Family(server, RESUME)
    desk.go_on()
    assert "+new" in desk.results[0].text


def test_work_that_cannot_be_saved_stays_readable_and_a_resume_saves_it(desk, server):
    obstacle = desk.write(desk.home / ".cache/enkiball-results")
    tree = re.search(r"Its work is still in (\S+),", work(desk, REPORT))[1]
    obstacle.unlink()
    Family(server, sh(f"cat {tree}/out/report.md"), RESUME)
    desk.go_on()
    assert "findings" in desk.results[0].text and Path(kept(desk.results[1].text)[0], "report.md").exists()


def test_after_a_kill_and_a_move_of_the_project(desk, server, monkeypatch):
    Family(server, agents("make", worktree=True), make=[sh(f"{REPORT}; echo new > src/a.txt"), HANG])
    process = desk.start("--headless", "-c", "go")
    assert server.hanging.wait(30)
    process.kill()
    process.wait()
    monkeypatch.chdir(desk.project.rename(desk.outside / "renamed"))
    family = Family(server, RESUME)
    desk.turn(resume=desk.logs[0].stem)
    assert "still in its worktree" in family.requests["go"][0].text
    assert "+new" in desk.results[0].text and Path(kept(desk.results[0].text)[0], "report.md").exists()
