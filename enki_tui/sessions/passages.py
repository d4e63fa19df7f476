"""Cuts what a session holds into passages, and writes them to the index."""

import contextlib
import re
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import IO

from enki_tui.core.entries import Entry, History, Notice, Reply, ToolCall, ToolResult, UserMessage
from enki_tui.core.text import one_line
from enki_tui.sessions.record import Record

# A passage's id is its session's number and then its own, so that one session is one range of ids.
SESSION_SHIFT = 32
RECALL = "recall"  # Its calls and results are left out: they would match every query that they once answered.
_PASSAGE_BYTES = 4_096
_OVERLAP_BYTES = 256  # Where a line has to be cut.
_BATCH_BYTES = 1_000_000
_SEAM_BYTES = 64
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")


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
    db.create_function("spaced", 1, spaced)
    rows = "FROM passages WHERE id BETWEEN ? AND ?"
    db.execute(f"INSERT INTO words(words, rowid, text) SELECT 'delete', id, spaced(text) {rows}", ids_of(session))
    db.execute(f"DELETE {rows}", ids_of(session))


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
    newest = db.execute("SELECT max(id) FROM passages WHERE id BETWEEN ? AND ?", ids_of(session)).fetchone()[0]
    number = newest or ids_of(session)[0]
    offset = start
    before = islice(record.backwards(start), 100) if start else ()
    calls = next(({call.id: call for call in entry.calls} for entry in before if isinstance(entry, Reply)), {})
    for entry, offset in record.forwards(start):
        if isinstance(entry, Reply):
            calls = {call.id: call for call in entry.calls}
            entry = replace(entry, parts=tuple(p for p in entry.parts if getattr(p, "name", "") != RECALL))
        if label := _label(entry, calls):
            with record.content(entry) as content:
                for at, text in _passages(content):
                    if stop.is_set():
                        raise Stopped
                    number += 1
                    size -= len(text)
                    db.execute("INSERT INTO passages VALUES (?, ?, ?, ?, ?)", (number, entry.id, at, label, text))
                    db.execute("INSERT INTO words(rowid, text) VALUES (?, ?)", (number, spaced(text)))
        if size <= 0:
            return offset, False
    return offset, True


def _label(entry: Entry, calls: Mapping[str, ToolCall]) -> str:
    """The label for the entry's passages, or an empty string if the entry is not worth indexing."""
    if isinstance(entry, ToolResult):
        argument = calls[entry.call_id].main_argument if entry.call_id in calls else ""
        return "" if entry.name == RECALL else one_line(f"result of {entry.name} {argument}", 90)
    if isinstance(entry, Notice):
        return "" if entry.topic else "notice"
    return {UserMessage: "user", Reply: "assistant", History: "summary"}.get(type(entry), "")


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
