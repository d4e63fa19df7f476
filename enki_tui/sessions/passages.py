"""Cuts what a session holds into passages, and writes them to the index."""

import contextlib
import io
import re
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import IO, Literal

from enki_tui.core.entries import Entry, History, Notice, Reply, Thinking, ToolCall, ToolResult, UserMessage
from enki_tui.core.text import one_line, well_formed
from enki_tui.sessions.record import Record, text_of_part

Kind = Literal["user", "assistant", "call", "result", "summary"]
# A passage's id is its session's number and then its own, so that one session is one range of ids.
SESSION_SHIFT = 32
RECALL = "recall"  # Its calls and results are left out: they would match every query that they once answered.
_PASSAGE_BYTES = 4_096
_OVERLAP_BYTES = 256  # Where a line has to be cut.
_BATCH_BYTES = 1_000_000
_SEAM_BYTES = 64
_LONGEST_LABEL = 90
_WORD_COLUMNS = "rowid, text, subject, kind"
# A result is also found by the command or the path of its call, which follow "result of " in its label.
_WORD_VALUES = "id, spaced(text), iif(label LIKE 'result of %', spaced(substr(label, 11)), ''), kind"
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")


@dataclass(frozen=True)
class _Source:
    """An entry's content, or one part of a reply's."""

    kind: Kind
    label: str
    content: IO[bytes]
    start: int = 0  # In bytes of the entry's content.
    is_dialogue: bool = False  # A user's message or a turn's answer. The ones next to it say what it is about.
    is_failure: bool = False


class Stopped(Exception):
    """The caller has cancelled the indexing."""


def spaced(text: str) -> str:
    """Put spaces around each character of Chinese and the like, so that a word of any length is found as a phrase."""
    return text if text.isascii() else UNSPACED_RUN.sub(lambda run: f" {' '.join(run[0])} ", text)


def ids_of(session: int) -> tuple[int, int]:
    """The lowest and the highest id that a passage of this session can have."""
    return session << SESSION_SHIFT, ((session + 1) << SESSION_SHIFT) - 1


@contextlib.contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def forget(db: sqlite3.Connection, session: int) -> None:
    rows = "FROM passages WHERE id BETWEEN ? AND ?"
    db.execute(f"INSERT INTO words(words, {_WORD_COLUMNS}) SELECT 'delete', {_WORD_VALUES} {rows}", ids_of(session))
    db.execute(f"DELETE {rows}", ids_of(session))
    db.execute("DELETE FROM vectors WHERE passage BETWEEN ? AND ?", ids_of(session))


def catch_up(db: sqlite3.Connection, session: int, record: Record, stamp: str, stop: threading.Event) -> None:
    """Index the session's new entries in batches, so that other processes get their turn and stopping loses little."""
    done = False
    while not done:
        with transaction(db):
            row = db.execute("SELECT offset, seam, indexed FROM sessions WHERE number = ?", [session]).fetchone()
            if row is None or row[2] == stamp:
                return
            offset = row[0]
            grows = record.path.suffix == ".jsonl"
            if offset and not (grows and row[1] == _bytes_before(record, offset)):  # The file was replaced.
                forget(db, session)
                offset = 0
            offset, done = _add_batch(db, session, record, offset, _BATCH_BYTES if grows else 1 << 62, stop)
            progress = [offset, _bytes_before(record, offset) if grows else b"", stamp if done else None, session]
            db.execute("UPDATE sessions SET offset = ?, seam = ?, indexed = ? WHERE number = ?", progress)


def _bytes_before(record: Record, offset: int) -> bytes:
    """The bytes just before `offset`. If they change, the file was replaced rather than appended to."""
    with contextlib.suppress(OSError), record.path.open("rb") as file:
        file.seek(max(offset - _SEAM_BYTES, 0))
        return file.read(min(offset, _SEAM_BYTES))
    return b""


def _add_batch(
    db: sqlite3.Connection, session: int, record: Record, start: int, size: int, stop: threading.Event
) -> tuple[int, bool]:
    """Index about `size` bytes of text from the offset `start`. Returns the new offset, and whether the log ended."""
    first = number = _highest(db, "id", session)
    place = _highest(db, "place", session)
    offset = start
    before = islice(record.backwards(start), 100) if start else ()
    calls = next(({call.id: call for call in entry.calls} for entry in before if isinstance(entry, Reply)), {})
    is_at_end = True
    for entry, offset in record.forwards(start):  # noqa: B007
        if isinstance(entry, Reply):
            calls = {call.id: call for call in entry.calls}
        for source in _sources(entry, record, calls):
            with source.content:
                for at, text in _passages(source.content):
                    if stop.is_set():
                        raise Stopped
                    number += 1
                    place += source.is_dialogue
                    size -= len(text)
                    where = (number, entry.id, source.start + at, place if source.is_dialogue else None)
                    db.execute(
                        "INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?, ?)", (*where, source.kind, source.label, text)
                    )
                    if not at and source.kind in ("user", "assistant", "summary") and source.label != "thinking":
                        db.execute("INSERT INTO vectors (passage) VALUES (?)", [number])
            if source.is_failure and number > first:  # The end of a failure says what went wrong.
                db.execute("INSERT OR IGNORE INTO vectors (passage) VALUES (?)", [number])
        if size <= 0:
            is_at_end = False
            break
    new = [first + 1, number]
    db.execute(f"INSERT INTO words({_WORD_COLUMNS}) SELECT {_WORD_VALUES} FROM passages WHERE id BETWEEN ? AND ?", new)
    return offset, is_at_end


def _highest(db: sqlite3.Connection, column: str, session: int) -> int:
    select = f"SELECT max({column}) FROM passages WHERE {column} BETWEEN ? AND ?"
    return int(db.execute(select, ids_of(session)).fetchone()[0] or ids_of(session)[0])


def _sources(entry: Entry, record: Record, calls: Mapping[str, ToolCall]) -> Iterator[_Source]:
    """What of the entry is worth indexing."""
    if isinstance(entry, Reply):
        yield from _parts_of(entry)
    elif isinstance(entry, UserMessage):
        yield _Source("user", "user", record.content(entry), is_dialogue=True)
    elif isinstance(entry, ToolResult) and entry.name != RECALL:
        argument = calls[entry.call_id].main_argument if entry.call_id in calls else ""
        label = one_line(f"result of {entry.name} {argument}", _LONGEST_LABEL)
        yield _Source("result", label, record.content(entry), is_failure=entry.status == "failed")
    elif isinstance(entry, Notice) and not entry.topic:
        yield _Source("result", "notice", record.content(entry))
    elif isinstance(entry, History):
        yield _Source("summary", "summary", record.content(entry))


def texts_of(entry: Entry, record: Record) -> Iterator[str]:
    """The passages that the index would have of the entry."""
    for source in _sources(entry, record, {}):
        with source.content:
            yield from (text for _, text in _passages(source.content))


def _parts_of(reply: Reply) -> Iterator[_Source]:
    start = 0
    for part in reply.parts:
        text = well_formed(text_of_part(part)).encode()
        if isinstance(part, ToolCall):
            if part.name != RECALL:
                label = one_line(f"call of {part.name} {part.main_argument}", _LONGEST_LABEL)
                yield _Source("call", label, io.BytesIO(text), start)
        elif isinstance(part, Thinking):
            yield _Source("assistant", "thinking", io.BytesIO(text), start)
        elif text.strip():
            yield _Source("assistant", "assistant", io.BytesIO(text), start, is_dialogue=not reply.calls)
        start += len(text) + 1


def _passages(content: IO[bytes]) -> Iterator[tuple[int, str]]:
    start = 0
    previous = b""
    while piece := content.read(_PASSAGE_BYTES):
        step = len(piece)
        if step == _PASSAGE_BYTES:
            piece = piece[: piece.rfind(b"\n", step // 2) + 1] or piece
            step = len(piece) if piece.endswith(b"\n") else step - _OVERLAP_BYTES
            while step < len(piece) and piece[step] & 0xC0 == 0x80:  # In the middle of a UTF-8 character.
                step += 1
        if piece != previous:
            yield start, piece.decode(errors="ignore").replace("\0", " ")  # SQLite's text functions stop at a NUL.
        start = content.seek(start + step)
        previous = piece
