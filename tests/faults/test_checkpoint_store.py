"""A store that is damaged or too large, and a revert that is killed."""

import os
import shutil
import subprocess
import sys

import pytest

from enki_tui.features.checkpoints import upkeep
from enki_tui.sandbox import scratch
from enki_tui.sessions.session import Session
from tests.support.files import killed_in_a_command, sh, state, stores
from tests.support.server import call

pytestmark = pytest.mark.needs("bwrap", "git")
MESS = "rm -r dir; echo file > dir; echo new | tee a b; mv c moved; ln -sf a link; chmod 600 b; mkdir -p x/y"


@pytest.fixture
def messed_up(desk):
    for name in ("a", "b", "c", "dir/d"):
        desk.write(name, name)
    before = state(desk.project)
    sh(desk, MESS)
    return before, state(desk.project)


@pytest.mark.parametrize("moment", [1, 3, 5, 7, 9])
def test_a_killed_revert_is_rolled_back_at_the_next_start_and_can_be_run_again(desk, messed_up, moment):
    before, after = messed_up
    assert killed_in_a_command(desk, "/revert files", moment)
    assert state(desk.project) not in (before, after) or moment == 1
    assert "cut short, and is now rolled back" in desk.run("-c", "a new session", "--max-steps", "1").stderr
    assert state(desk.project) == after
    desk.command("/revert files", resume=desk.logs[0].stem if "dir" in desk.logs[0].read_text() else desk.logs[1].stem)
    assert state(desk.project) == before


def test_rolling_back_spares_what_the_user_saved_after_the_kill(desk, messed_up):
    killed_in_a_command(desk, "/revert files", 7)
    desk.write("a", "mine")
    assert ": a" in desk.run("--cli", "--continue", piped="").stdout.replace("\n", " ")
    assert state(desk.project) == messed_up[1] | {"a": (b"mine", 0o644)}


def test_a_revert_that_reached_the_log_is_not_rolled_back(desk, messed_up):
    program = "from enki_tui.features.checkpoints import restore; import os; from enki_tui.main import main\n"
    program += "restore.Journal.close = lambda self: os._exit(9); main()"
    done = subprocess.run([sys.executable, "-c", program, "--cli", "--continue"], input=b"/revert files\n")
    assert done.returncode == 9 and "cut short" not in desk.run("-c", "go", "--continue").stderr
    assert state(desk.project) == messed_up[0]


def test_one_that_cannot_reach_the_log_is(desk, messed_up, monkeypatch):
    def full_disk(self, file, line):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Session, "_write", full_disk)
    said = desk.command("/revert files")
    assert said.failed and "disk is full" in said.text and state(desk.project) == messed_up[1]


def objects(store):
    return list(store.glob("objects/??/*"))


def overwrite(paths, content):
    for path in paths:
        path.unlink()
        path.write_bytes(content)


DAMAGES = {
    "emptied objects": lambda store: overwrite(objects(store), b""),
    "garbled objects": lambda store: overwrite(objects(store), b"garbage"),
    "lost objects": lambda store: shutil.rmtree(store / "objects"),
    "one lost object": lambda store: min(objects(store), key=lambda path: path.stat().st_size).unlink(),
    "HEAD": lambda store: overwrite([store / "HEAD"], b""),
    "config": lambda store: overwrite([store / "config"], b"[garbage"),
    "refs": lambda store: (store / "packed-refs").write_text("garbage"),
    "a file for a folder": lambda store: (store / "replaced").write_text("garbage"),
    "everything": lambda store: overwrite([path for path in store.rglob("*") if path.is_file()], b"\0\0"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_store_is_rebuilt_before_the_next_checkpoint_with_a_warning(desk, damage):
    file = desk.write("a", "1")
    os.utime(file, (0, 0))  # Git then sees no reason to store it again.
    sh(desk, "echo longer than a > b")
    DAMAGES[damage](*stores(desk))
    sh(desk, "echo 2 > a")
    assert len(desk.warnings) == 1 and "was damaged" in desk.warnings[0]
    desk.command("/revert files")
    assert file.read_text() == "1"
    sh(desk, "true")
    assert not desk.warnings


def test_a_damaged_copy_is_not_restored_and_costs_no_other_file(desk):
    desk.write("a", "first")
    desk.write("b", "second")
    blob = desk.git("hash-object", "a").strip()
    sh(desk, "echo new | tee a b")
    overwrite([stores(desk)[0] / "objects" / blob[:2] / blob[2:]], b"garbage")
    assert desk.command("/revert files").text.startswith("Failed: a (its stored copy is damaged)\nRestored: b\n")
    assert (desk.project / "a").read_text() == "new\n"


def test_a_garbled_journal_keeps_nobody_out_and_doctor_finds_a_damaged_copy(desk):
    desk.use("write_file", path="a", content="x")
    (store,) = stores(desk)
    desk.write(store / "journals/x", "{}")
    overwrite(list(store.glob("copies/??/*")), b"garbage")
    assert desk.run("-c", "go").returncode == 0 and "1 copy of single files lost" in desk.run("--doctor").stdout


def test_doctor_checks_the_store_and_the_memories(desk):
    sh(desk, "echo 1 > a")
    desk.command("/memory add The host is called heron.")
    assert desk.run("--doctor").returncode == 0
    DAMAGES["garbled objects"](*stores(desk))
    done = desk.run("--doctor")
    assert done.returncode == 1 and "was damaged" in done.stdout and desk.run("--doctor").returncode == 0
    with (desk.config.parent / "memory.sqlite").open("r+b") as database:
        database.seek(4096)
        database.write(b"garbage" * 500)
    done = desk.run("--doctor")
    assert done.returncode == 1 and "memory.sqlite cannot be used" in done.stdout


def test_a_store_past_its_cap_drops_its_oldest_checkpoints(desk, monkeypatch):
    monkeypatch.setattr(upkeep, "MAX_STORE_BYTES", 2_000_000)
    for _ in range(6):
        last = desk.write("a", os.urandom(500_000)).read_bytes()
        desk.server.script(call("run_command", command="rm a"))
        desk.go_on()
        if desk.warnings:
            break
    assert "oldest checkpoints are deleted" in desk.warnings[0]
    assert sum(path.stat().st_size for path in objects(*stores(desk))) < 2_000_000
    desk.command("/revert files")
    assert (desk.project / "a").read_bytes() == last and "no checkpoint" in desk.command("/revert 9").remark


def test_scratch_folders_past_their_cap_go_oldest_first_unless_in_use(desk, server, monkeypatch):
    monkeypatch.setattr(scratch, "MAX_BYTES", 1_000_000)
    monkeypatch.setattr(scratch, "_MEASURED_EVERY_SECONDS", -1)
    root = desk.home / ".cache/enkiball/scratch"
    in_use = scratch.Scratch(root / "in-use")
    in_use.prepare()
    for place, name in enumerate(("in-use", "old", "recent")):
        desk.write(root / name / "tmp/file", os.urandom(400_000))
        os.utime(root / name, (root.stat().st_mtime - 100 + place,) * 2)
    desk.sh("true")
    assert [(root / name).exists() for name in ("in-use", "old", "recent")] == [True, False, True]
    assert "1 earlier session is deleted" in desk.warnings[0]
    desk.turn(call("run_command", command="head -c 1500000 /dev/urandom > /tmp/big"))
    assert "Delete what you no longer need" in server.requests[-1].text and "tidy up" in desk.warnings[-1]
