import errno
import io
import json
import os

import pytest

from enki_tui.core.entries import History, Reply, Text, ToolCall, ToolResult, TurnEnd, UserMessage
from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.sessions import reader
from enki_tui.sessions.repository import SessionRepository
from tests.support.server import Say


@pytest.fixture
def repository(tmp_path):
    return SessionRepository(tmp_path / "sessions", tmp_path / "project")


def saved(repository, *entries):
    session = repository.new()
    for entry in (*entries, TurnEnd("done")):
        session.append(UserMessage(entry) if isinstance(entry, str) else entry)
    session.close()
    return session


def reopened(repository):
    session = repository.open(repository.newest())
    session.close()
    return [message.text for message in session.conversation.messages], session.warnings


def test_the_stored_format(repository):
    reply = Reply((Text("hi"), ToolCall("c1", "grep", "{}")), "p/m")
    session = saved(repository, "你好", reply, ToolResult("c1", "grep", "found"))
    lines = [json.loads(line) for line in session.path.read_text().splitlines()]
    assert all(line.pop("time").endswith("Z") for line in lines)
    parts = [{"type": "text", "text": "hi"}, {"type": "call", "id": "c1", "name": "grep", "arguments": "{}"}]
    result = {"call_id": "c1", "name": "grep", "text": "found", "status": "ok", "display": {}}
    assert lines == [
        {"type": "session", "version": 1, "session_id": session.id, "cwd": str(session.cwd)},
        {"type": "user", "id": 1, "parent": 0, "text": "你好"},
        {"type": "assistant", "id": 2, "parent": 1, "parts": parts, "model": "p/m", "finish": "stop"},
        {"type": "tool_result", "id": 3, "parent": 2, **result},
        {"type": "turn_end", "id": 4, "parent": 3, "stop": "done"},
    ]
    assert (session.path.stat().st_mode & 0o777, session.path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_a_log_cut_at_any_byte_keeps_every_whole_line(repository):
    session = saved(repository, "one", "二", "three")
    whole = session.path.read_bytes()
    for size in range(1, len(whole)):
        session.path.write_bytes(whole[:size])
        expected = [text for text in ("one", "二", "three") if f'"{text}"}}'.encode() in whole[:size]]
        resumed = repository.open(repository.newest())
        resumed.append(UserMessage("after"))
        resumed.close()
        assert reopened(repository) == ([*expected, "after"], [])


@pytest.mark.parametrize(
    "damage", [b"\0" * 50, b'{"type":"user","id":2,"parent":1}', b"\xff\xfe", b"[]", b"[" * 99_999]
)
def test_a_damaged_line_costs_itself_and_warns_once(repository, damage):
    session = saved(repository, "one", "two", "three")
    lines = session.path.read_bytes().split(b"\n")
    session.path.write_bytes(b"\n".join([*lines[:2], damage, *lines[3:]]))
    texts, (warning,) = reopened(repository)
    assert texts == ["one", "three"] and "1 damaged line" in warning
    assert reopened(repository) == (["one", "three"], [])


@pytest.mark.parametrize("field", [b'"id":2', b'"parent":1'])
@pytest.mark.parametrize("number", [b"0", b"9"])
def test_a_damaged_number_costs_no_other_line(repository, field, number):
    session = saved(repository, "one", "two", "three")
    session.path.write_bytes(session.path.read_bytes().replace(field, field[:-1] + number))
    assert {"one", "three"} <= set(reopened(repository)[0])


def test_a_log_that_an_editor_saved_opens(repository):
    session = saved(repository, "one", "two")
    session.path.write_bytes(b"\xef\xbb\xbf" + session.path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert reopened(repository) == (["one", "two"], [])


def test_a_request_stays_valid_whichever_line_is_lost(desk):
    desk.turn(Say("look", [("list_dir", {}), ("read_file", {"path": "nope"})]), "answer", prompt="question")
    (log,) = desk.logs
    lines = log.read_bytes().splitlines(keepends=True)
    for lost in range(len(lines)):
        log.write_bytes(b"".join([*lines[:lost], b"damaged\n", *lines[lost + 1 :]]))
        assert desk.turn(continue_newest=True).stop == "done"
        kept = [word for word in ("question", "look", "No such file", '"answer') if word.encode() not in lines[lost]]
        assert all(word.strip('"') in desk.server.requests[-1].text for word in kept)


def test_entries_of_a_later_release_are_passed_over_and_its_formats_refused(repository):
    session = saved(repository, "one")
    with session.path.open("a") as log:
        log.write('{"type":"novel","id":3,"parent":2}\n{"type":"user","id":4,"parent":3,"text":"two","extra":1}\n')
    assert reopened(repository) == (["one", "two"], [])
    session.path.write_bytes(newer := session.path.read_bytes().replace(b'"version":1', b'"version":2'))
    with pytest.raises(EnkiballError, match="newer Enkiball"):
        repository.open(repository.newest())
    assert session.path.read_bytes() == newer


def test_a_resume_reads_back_only_to_the_last_history_entry(repository, monkeypatch):
    saved(repository, *map(str, range(500)), History((UserMessage("gist"),), "test"), "new")
    decoded = []
    decode = reader.decode
    monkeypatch.setattr(reader, "decode", lambda line: decoded.append(line) or decode(line))
    assert reopened(repository) == (["gist", "new"], []) and len(decoded) == 3


def test_one_writer_at_a_time(repository):
    session_id = saved(repository, "one").id
    first = repository.resume(session_id)
    with pytest.raises(EnkiballError, match="open in another Enkiball"):
        repository.resume(session_id)
    first.close()
    assert reopened(repository)[0] == ["one"]


def test_scope_by_folder(tmp_path, repository):
    older = saved(repository, "older")
    newer = saved(repository, "newer")
    os.utime(newer.path, (1, 1))
    assert reopened(repository)[0] == ["older"]
    below = SessionRepository(tmp_path / "sessions", tmp_path / "project/sub")
    assert below.newest() is None
    below.resume(older.id).close()
    with pytest.raises(ConfigError, match=f"belongs to {tmp_path / 'project'}"):
        SessionRepository(tmp_path / "sessions", tmp_path / "other").resume(older.id)
    for name in ("nope", "../x", "*", ""):
        with pytest.raises(ConfigError, match="no session"):
            repository.resume(name)


def test_a_full_disk_leaves_no_half_line(repository):
    class Full(io.FileIO):
        def write(self, data):
            super().write(data[:5])
            raise OSError(errno.ENOSPC, "No space left on device")

    session = repository.new()
    session.append(UserMessage("one"))
    healthy = session._file
    with Full(session.path, "a") as session._file, pytest.raises(EnkiballError, match="disk is full"):
        session.append(UserMessage("lost"))
    session._file = healthy
    session.append(UserMessage("two"))
    session.close()
    assert reopened(repository) == (["one", "two"], [])
