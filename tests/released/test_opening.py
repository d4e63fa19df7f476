"""The files that each release wrote still open. record.py writes them; never change them by hand."""

import base64
import contextlib
import json
import re
import shutil
import sqlite3
import stat
from pathlib import Path

import pytest

from enki_tui.sessions.repository import folder_key
from tests.released.record import MODES, WORKSPACE

pytestmark = pytest.mark.parametrize("version", sorted(path.name for path in Path(__file__).parent.glob("version-*")))


def unpack(version, desk):
    """Put the files in place as they were written, but for the model's address. Returns the session's id."""
    source = Path(__file__).with_name(version)
    for name, mode in json.loads((source / MODES).read_text()).items():
        target = desk.home.parent / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            target.mkdir(exist_ok=True)
        else:
            shutil.copyfile(source / name, target)
        target.chmod(int(mode, 8))
    desk.config.write_text(re.sub(r"http://127\.0\.0\.1:\d+/v1", desk.server.url, desk.config.read_text()))
    return desk.logs[0].stem


@pytest.fixture
def session(version, desk):
    """As if the release had run in this test's own project."""
    session_id = unpack(version, desk)
    folder = desk.config.parent
    for keyed in list(desk.home.rglob(folder_key(WORKSPACE))):
        keyed.rename(keyed.with_name(folder_key(desk.project)))
    for log in folder.rglob("*.jsonl"):
        log.write_text(log.read_text().replace(str(WORKSPACE), str(desk.project)))
    trust = folder / "trust.json"
    trust.write_text(trust.read_text().replace(WORKSPACE.as_uri(), desk.project.as_uri()))
    with contextlib.closing(sqlite3.connect(folder / "memory.sqlite")) as db, db:
        db.execute("UPDATE memories SET scope = ? WHERE scope = ?", (str(desk.project), str(WORKSPACE)))
    return session_id


def test_the_session_is_listed_searched_and_exported(desk, session):
    fields = desk.run("--list-sessions").stdout.rstrip("\n").split("\t")
    assert (fields[0], *fields[2:]) == (session, "6 turns", "Otter census")
    assert desk.run("--list-sessions", "WALRUS-2291").stdout.startswith(session)
    exported = desk.run("--export", session).stdout
    for text in ("# Otter census", "WALRUS-2291", "Part 0.", "the tide was described", "walrus.png, 3×2", "Tidied."):
        assert text in exported


def test_the_session_resumes_from_its_summary_with_its_image(desk, server, session):
    assert desk.result("--headless", "--continue", "-c", "And now?")["session_id"] == session
    request = server.requests[0]
    assert "the tide was described" in request.text and "Part 0." not in request.text
    assert base64.b64encode((desk.project / "walrus.png").read_bytes()) in request.raw


@pytest.mark.parametrize(("query", "found"), [("Part 0", "Part 0. The tide"), ("census found", "found 4117 otters")])
def test_compacted_text_and_the_subagents_are_recalled(desk, session, query, found):
    assert found in desk.use("recall", {"resume": session}, query=query).text


def test_the_settings_and_the_state_load_without_a_complaint(desk, server, session):
    done = desk.run("--headless", "-c", "hello")
    reminder = "warning: The model is reminded of 1 memory (/memory): #1 The staging host is called heron.\n"
    assert (done.returncode, done.stderr) == (0, reminder)
    assert server.requests[0].body["model"] == "chosen"
    assert desk.sh("git push").status == "denied"


@pytest.mark.needs("bwrap")
def test_the_project_is_still_trusted_and_its_hook_runs(desk, session):
    assert "The guard says no." in desk.sh("echo forbidden").text
    assert desk.sh("echo fine").ok


def test_the_memory_is_found(desk, session):
    assert "The staging host is called heron." in desk.use("memory", action="search", text="staging").text


@pytest.mark.needs("git")
@pytest.mark.skipif(WORKSPACE.exists(), reason="the release's workspace must be gone")
def test_all_of_it_follows_the_project_to_another_folder(desk, version):
    session = unpack(version, desk)
    desk.command("/revert 1 files", resume=session)
    assert (desk.project / "deploy.key").read_text() == "private\n"
    assert "heron" in desk.use("memory", action="search", text="staging").text


@pytest.mark.needs("git")
def test_a_turn_is_shown_and_undone(desk, session):
    patch = desk.command("/diff").text
    assert all(line in patch.splitlines() for line in ("-mine", "+spoilt", "+new", "-private"))
    desk.command("/revert 1 files")
    key = desk.project / "deploy.key"
    assert (key.read_text(), stat.S_IMODE(key.stat().st_mode)) == ("private\n", 0o600)
    assert (desk.project / "notes.txt").read_text() == "mine\n" and not (desk.project / "made.txt").exists()
