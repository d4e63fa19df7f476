"""A config folder that is full or read-only. Each is a real mount, in a namespace of its own."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from tests.support.desk import ENKIBALL
from tests.support.server import Say, call
from tests.support.sizes import small_and_full

pytestmark = pytest.mark.needs("unshare", "nsenter", "git")
PAGE = 4096


def in_namespace(script, *arguments):
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh", *map(str, arguments)]


def read_only(desk):
    """The command, for which the whole home folder is read-only."""
    return in_namespace('mount --bind -o ro "$HOME" "$HOME"; exec "$@"', ENKIBALL)


def run(*argv, piped=""):
    done = subprocess.run(argv, capture_output=True, text=True, input=piped, timeout=60)
    assert "Traceback" not in done.stderr and "Error:" not in done.stdout + done.stderr, done
    return done


@pytest.fixture
def small_disk(desk):
    """Makes the home folder a small disk. Gives the start of a command that sees it, and its path from outside."""
    script = 'mount -t tmpfs -o size=4m small "$HOME"; echo ready; read _'
    settings = desk.config.read_text()
    with subprocess.Popen(in_namespace(script), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        home = Path(f"/proc/{holder.pid}/root{desk.home}")
        desk.write(home / desk.config.relative_to(desk.home), settings)
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        yield [*enter, ENKIBALL, "--cwd", str(desk.project), "--no-sandbox"], home


def fill(home, pages_left):
    (filler := home / "filler").unlink(missing_ok=True)
    filler.write_bytes(bytes(max(os.statvfs(home).f_bavail - pages_left, 0) * PAGE))


@small_and_full("tries", 1, 8)
def test_a_disk_that_fills_at_any_moment_stops_the_turn_and_loses_nothing(desk, server, small_disk, tries):
    command, home = small_disk
    for number, pages in enumerate([0] * (tries > 1) + random.Random(tries).sample(range(1, 60), tries)):
        made = desk.project / f"{number}.txt"
        server.script(
            Say("words " * 1_500, [("write_file", {"path": made.name, "content": f"content {number}"})]),
            call("run_command", command=f"seq {number} 20000"),
            call("recall", query="words"),
        )
        fill(home, pages)
        done = run(*command, "-c", f"task {number}", "--continue", "--output-format", "stream-json")
        *events, result = map(json.loads, done.stdout.splitlines())
        assert result["ok"] or (result["error"]["kind"], done.returncode) == ("storage", 1), done
        assert result["ok"] or "disk is full" in result["error"]["message"], result
        assert run(*command, "--list-sessions", "task").returncode == 0

        (home / "filler").unlink()
        server.script(call("write_file", path="later.txt", content=str(number)))
        done = run(*command, "-c", "go on", "--continue")
        assert done.returncode == 0 and (pages == 0 or "warning" not in done.stderr), done
        (log,) = home.glob(".config/enkiball/sessions/*/*.jsonl")
        stored = [json.loads(line) for line in log.read_bytes().splitlines()]
        assert all(event in stored for event in events if event.get("parent") and event["type"] != "history")
        assert not made.exists() or f"content {number}" in log.read_text()


def test_a_read_only_home_still_serves_what_needs_no_writing(desk, server):
    desk.turn("an answer", prompt="a question")
    command, session = read_only(desk), desk.logs[0].stem
    for more in ([], ["--continue"]):
        refused = run(*command, "-c", "go", *more)
        assert refused.returncode == 1 and "Read-only" in refused.stderr and "--no-session" in refused.stderr
    assert len(server.requests) == 1
    assert session in run(*command, "--list-sessions", "answer").stdout
    assert "a question" in run(*command, "--export", session).stdout
    server.script(call("write_file", path="a", content="x"), call("run_command", command="cat a > b"))
    assert run(*command, "-c", "go", "--no-session", "--no-sandbox").stdout == "ok\n"
    assert (desk.project / "b").read_text() == "x"


@pytest.mark.heavy
@pytest.mark.needs("tmux")
@pytest.mark.parametrize("flags", [[], ["--cli"]], ids=["app", "cli"])
def test_a_person_is_told_of_a_full_disk_and_goes_on_once_there_is_room(desk, server, small_disk, flags):
    command, home = small_disk
    fill(home, 0)
    server.script("all is well")
    terminal = desk.open(*flags, "first", command=command, showing="disk is full", width=300)
    (home / "filler").unlink()
    terminal.press("-l", "second")
    terminal.wait_for("firstsecond")  # What could not be stored is handed back.
    terminal.press("Enter")
    terminal.wait_for("all is well")
    assert "firstsecond" in server.requests[0].text


def test_a_checkpoint_that_fills_the_disk_frees_it_again_and_names_the_folders(desk, server, small_disk):
    command, home = small_disk
    for number in range(8):
        desk.write(f"{number}.bin", os.urandom(1_000_000))
    notes = desk.write("notes", "old")
    server.script(call("run_command", command="touch made"), call("write_file", path="notes", content="new"))
    done = run(*command, "-c", "go")
    assert done.returncode == 0 and "enkiball/checkpoints" in done.stderr and "enkiball/scratch" in done.stderr
    assert os.statvfs(home).f_bavail * PAGE > 3_500_000
    assert "no checkpoint" in run(*command, "--cli", "--continue", piped="/revert files\n").stdout
    assert notes.read_text() == "old"


def test_a_revert_that_finds_no_room_changes_nothing_and_frees_what_it_took(desk, server, small_disk):
    command, home = small_disk
    server.script(call("run_command", command="head -c 2500000 /dev/urandom > made"))
    run(*command, "-c", "go")
    free = os.statvfs(home).f_bavail
    assert "Nothing was changed" in run(*command, "--cli", "--continue", piped="/revert files\n").stdout
    assert (desk.project / "made").exists() and os.statvfs(home).f_bavail > free - 20
