"""Decodes a log's lines, and reads it from its end only as far back as the next request needs."""

import codecs
import json
import mmap
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, Annotated, Any, get_args

from pydantic import Field, TypeAdapter, ValidationError

from enki_tui.core.entries import Entry, History, Note, Stamped
from enki_tui.core.errors import EnkiballError

FORMAT_VERSION = 1
DAMAGE_NOTE = "sessions.damage"
_HEADER_TEXTS = ("session_id", "cwd", "time", "forked_from", "imported_from", "parent_session")
_KNOWN_TYPES = {kind.__dataclass_fields__["type"].default for kind in get_args(Entry)}


@dataclass
class Tail:
    """The entries at the end of a log that are needed to resume it."""

    entries: list[Entry] = field(default_factory=list)
    last_id: int = 0
    new_damage: list[int] = field(default_factory=list)  # Byte offsets of bad lines that were not reported yet.


def read_header(file: IO[bytes], path: Path) -> dict[str, Any]:
    """The first line, or nothing if it is damaged. Refuses a format that this release does not know."""
    file.seek(0)
    header = _json_object(file.readline(1 << 16))
    if header.get("type") != "session":
        return {}
    if isinstance(version := header.get("version"), int) and version > FORMAT_VERSION:
        raise EnkiballError("storage", f"{path} has format {version}, from a newer Enkiball. Upgrade to open it.")
    return {key: value for key, value in header.items() if isinstance(value, str) or key not in _HEADER_TEXTS}


def read_tail(file: IO[bytes], end: int | None = None) -> Tail:
    """The entries from the last history entry (or the start) to the end. Only such an entry ever branches."""
    tail = Tail()
    reported: list[Any] = []
    for offset, line in lines_backwards(file, end):
        entry = decode(line)
        if entry is None:
            if offset not in reported and (offset or _json_object(line).get("type") != "session"):
                tail.new_damage.insert(0, offset)
            continue
        tail.last_id = max(tail.last_id, entry.id)
        if isinstance(entry, Note) and entry.owner == DAMAGE_NOTE and isinstance(entry.data.get("offsets"), list):
            reported += entry.data["offsets"]
        if isinstance(entry, Entry):
            tail.entries.append(entry)
        if isinstance(entry, History):
            break
    tail.entries.reverse()
    return tail


def lines_backwards(file: IO[bytes], end: int | None = None) -> Iterator[tuple[int, bytes]]:
    end = file.seek(0, 2) if end is None else end
    if not end:
        return
    with mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ) as content:
        while end > 0:
            start = content.rfind(b"\n", 0, end) + 1
            if line := content[start:end].strip():
                yield start, line
            end = start - 1


def decode(line: bytes) -> Stamped | None:
    """The line's entry, or None if it is damaged. For an entry type of a later release, only the id is kept."""
    try:
        return _entry_adapter().validate_json(line)
    except ValidationError:
        raw = _json_object(line)
    kind = raw.get("type")
    number = raw.get("id")
    if isinstance(kind, str) and kind not in _KNOWN_TYPES and isinstance(number, int):
        return Stamped(id=number)
    return None


def _json_object(line: bytes) -> dict[str, Any]:
    try:
        value = json.loads(line.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


@cache
def _entry_adapter() -> TypeAdapter[Entry]:
    return TypeAdapter(Annotated[Entry, Field(discriminator="type")])
