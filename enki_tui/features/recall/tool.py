"""The `recall` tool: it searches, lists, or pages through one item."""

import asyncio
import codecs
import contextlib
import io
import re
import threading
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal

from pydantic import ConfigDict, Field, field_validator

from enki_tui.core.entries import Entry, Image, ToolResult, UserMessage
from enki_tui.core.errors import EnkiballError, ToolError
from enki_tui.core.tool import ROOM_FOR_FOOTER, CallContext, Effects, Outcome
from enki_tui.core.waiting import said_if_slow
from enki_tui.sessions.family import children_of, parent_of
from enki_tui.sessions.record import Record
from enki_tui.sessions.repository import SessionRepository
from enki_tui.tools.disk import in_thread
from enki_tui.tools.typed import Arguments, TypedTool

if TYPE_CHECKING:
    from enki_tui.features.recall.results import Turns
    from enki_tui.sessions.index import Index
    from enki_tui.sessions.ranking import Meaning

_KIND_NAMES = {"tool": "result", "tool_result": "result", "tool_call": "call", "reply": "assistant", "all": None}
_SHORT_BYTES = 200
_USUAL_AROUND = 5
_MOST_AROUND = 20


class RecallArguments(Arguments):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    query: str = Field("", max_length=1_000)
    kind: Literal["user", "assistant", "call", "result", "summary"] | None = None
    turn: int = 0
    id: str = Field("", max_length=300)
    offset: int = Field(0, ge=0, le=2**53)
    around: int = Field(0, ge=0)
    all_sessions: bool = False

    @field_validator("kind", mode="before")
    @classmethod
    def _normalise_kind(cls, kind: Any) -> Any:
        return _KIND_NAMES.get(kind.lower(), kind.lower() or None) if isinstance(kind, str) else kind

    @field_validator("around", mode="before")
    @classmethod
    def _count_for_true(cls, around: Any) -> Any:
        return _USUAL_AROUND if around is True else around


class RecallTool(TypedTool[RecallArguments]):
    """Searches the session logs, or reads from them."""

    name = "recall"
    description = (
        "Search all that this session ever held, also what was cut or summarised (query: words or an exact string). "
        "kind and turn filter or list. id reads an item from a byte offset, or N messages around it."
    )
    arguments = RecallArguments

    def __init__(
        self,
        repository: SessionRepository,
        index: Callable[[], "Index"],
        meaning_of: Callable[[str, bool], Awaitable["Meaning | None"]],
    ) -> None:
        self._repository = repository
        self._index = index
        self._meaning_of = meaning_of
        self._turns: tuple[Path, Turns] | None = None  # Of the log that was searched last.

    def effects(self, args: RecallArguments) -> Effects:
        return Effects()

    async def run(self, args: RecallArguments, context: CallContext) -> Outcome:
        record = Record(context.turn.log.path)
        room = context.budget - ROOM_FOR_FOOTER
        if args.id.strip() and not args.around:
            return await asyncio.to_thread(self._page, record, args, room)
        if not (args.id.strip() or args.query.strip() or args.kind or args.turn):
            raise ToolError("Give a query to search for, a kind or a turn to list, or the id of an item to read.")
        if args.all_sessions and not args.id.strip() and (args.turn or not args.query.strip()):
            raise ToolError("all_sessions needs a query, and takes no turn.")
        # One word or one identifier is asked for as it is.
        has_meaning = len(args.query.split()) > 1 and not args.id.strip()
        meaning = await self._meaning_of(args.query, args.all_sessions) if has_meaning else None
        with said_if_slow(context.turn.emit, "Indexing the conversation"):
            return await in_thread(lambda stop: self._from_index(record, args, meaning, room, stop))

    def _from_index(
        self, record: Record, args: RecallArguments, meaning: "Meaning | None", room: int, stop: threading.Event
    ) -> Outcome:
        from enki_tui.features.recall.results import Results, Turns

        if self._turns is None or self._turns[0] != record.path:
            self._turns = record.path, Turns(record)
        path, turns = self._turns
        turns = (turns if path == record.path else Turns(record)).catch_up()  # A subagent may have asked meanwhile.

        def answer(logs: list[Path], write: Callable[[Results], Outcome], everywhere: bool = False) -> Outcome:
            return self._index().search(
                logs, lambda db, ids: write(Results(db, ids, record.id, turns, room)), stop, everywhere=everywhere
            )

        if args.id.strip():
            holder, entry = self._entry(record, args.id.strip())
            count = min(args.around, _MOST_AROUND)
            return answer([holder.path], lambda results: results.around(entry.id, count, args.kind))
        entries = turns.entries_of(args.turn) if args.turn else None
        if not args.query.strip():
            listed = answer([record.path], lambda results: results.listing(args.kind, entries, args.offset))
            if parent_of(record.path) and _relatives(record):
                return replace(listed, text=f"{listed.text}\n[What this fork inherited is found by a query or an id.]")
            return listed
        advice = "" if args.all_sessions else ", or all_sessions=true"
        if args.kind or args.turn:
            advice = ", or no kind and turn"
        return answer(
            [record.path] if args.turn else [record.path, *_relatives(record)],
            lambda results: results.search(args.query, args.kind, entries, meaning, advice),
            everywhere=args.all_sessions,
        )

    def _page(self, record: Record, args: RecallArguments, room: int) -> Outcome:
        content, images = self._item(record, args.id.strip())
        with content:
            size = content.seek(0, io.SEEK_END)
            if args.offset and args.offset >= size:
                raise ToolError(f"That item has only {size} bytes.")
            content.seek(args.offset)
            page = content.read(room)
        # A character that the page boundary splits is left for the next page.
        text, used = codecs.utf_8_decode(page, "ignore", False)
        after = args.offset + (used or len(page))
        continuation = f"Go on with offset={after}." if after < size else "That is the end."
        if size < _SHORT_BYTES:
            continuation += " With around=1 you see what it answers."
        span = f"{args.offset} to {after} of {size}"
        images = () if args.offset else images
        return Outcome(f"{text}\n[Bytes {span}. {continuation}]", display={"summary": f"bytes {span}"}, images=images)

    def _item(self, own: Record, name: str) -> tuple[IO[bytes], tuple[Image, ...]]:
        session, _, key = name.rpartition("/")
        with contextlib.suppress(EnkiballError):
            if blob := self._record(own, session).blobs.open(key.lower()):
                return blob, ()
        holder, entry = self._entry(own, name)
        if isinstance(entry, UserMessage | ToolResult) and holder.path in (own.path, *_relatives(own)):
            return holder.content(entry), entry.images
        return holder.content(entry), ()

    def _entry(self, own: Record, name: str) -> tuple[Record, Entry]:
        session, _, key = name.rpartition("/")
        match = re.fullmatch(r"\[?[#Ee]?([0-9]{1,9})\]?", key)
        number = int(match[1]) if match else 0
        with contextlib.suppress(EnkiballError):
            candidates = [self._record(own, session)]
            if parent_of(own.path) and not session:
                candidates += map(Record, _relatives(own))  # The entries that a fork inherited are in its parent's log.
            for candidate in candidates:
                entry = candidate.entry(number)
                if entry and entry.id == number:
                    return candidate, entry
        raise ToolError(f"Nothing is stored under the id {name[:80]!r}. Use an id that a result gave, or a query.")

    def _record(self, own: Record, session: str) -> Record:
        if not session:
            return own
        relative = next((path for path in _relatives(own) if path.stem == session), None)
        return Record(relative) if relative else self._repository.find(session)


def _relatives(record: Record) -> list[Path]:
    """A session's subagents, or a fork's parent."""
    if parent := parent_of(record.path):
        return [parent] if record.header().get("fork") else []
    return children_of(record.path)
