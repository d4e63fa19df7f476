"""Two sessions in one folder: each is warned of, and undo takes back only its own."""

import threading

import pytest

from enki_tui.features.checkpoints import watch
from tests.support.family import Family
from tests.support.server import call
from tests.support.terminal import eventually

pytestmark = pytest.mark.needs("bwrap", "git")
LONG = "echo first > mine.txt; touch started; until [ -e go ]; do sleep 0.05; done; echo last > late.txt"


@pytest.mark.parametrize("flags", [[], ["--no-session"]])
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    "edits",
    [
        [
            call("write_file", path="theirs.txt", content="new"),
            call("edit", path="old.txt", old_text="old", new_text="new"),
        ],
        [call("run_command", command="printf new | tee theirs.txt old.txt")],
    ],
)
def test_what_another_session_edits_during_a_command_is_not_undone(desk, server, monkeypatch, edits, is_large, flags):
    def other_session_works():
        assert eventually((desk.project / "started").exists)
        results.append(desk.run("-c", "other", *flags))
        desk.write("go")

    def begin(agent):
        desk.controller.presence.start("headless")
        threading.Thread(target=other_session_works).start()

    if is_large:
        monkeypatch.setattr(watch, "MOST_WATCHED", 0)
    results = []
    desk.write("old.txt", "old")
    Family(server, call("run_command", command=LONG), other=edits)
    desk.turn(prepare=begin)
    assert "Another session is open" in results[0].stderr
    view = desk.command("/revert 1 files", resume=desk.controller.session.id)
    assert {path.name: path.read_text() for path in desk.project.iterdir()} == {"old.txt": "new", "theirs.txt": "new"}
    assert "theirs.txt" in view.text
