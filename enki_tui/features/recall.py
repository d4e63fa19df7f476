"""Lets the model search and read the session's whole history, including what is no longer in its context."""

import asyncio
import codecs
import contextlib
import io
import re
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from pydantic import ConfigDict, Field

from enki_tui.core.entries import History, Image, ToolResult, UserMessage
from enki_tui.core.errors import EnkiballError, ToolError
from enki_tui.core.events import Event
from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.ports import Log
from enki_tui.core.text import byte_size, counted
from enki_tui.core.tool import ROOM_FOR_FOOTER, CallContext, Effects, Outcome, Tool
from enki_tui.core.turn import Turn
from enki_tui.sessions.family import children_of, parent_of
from enki_tui.sessions.record import Record
from enki_tui.sessions.repository import SessionRepository
from enki_tui.tools.disk import in_thread
from enki_tui.tools.typed import Arguments, TypedTool

if TYPE_CHECKING:
    from enki_tui.sessions.index import Index

_MOST_HITS = 10
_EXCERPT_CHARACTERS = (120, 400)
_INDEXING_DELAY_SECONDS = 2


class RecallArguments(Arguments):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    query: str = Field("", max_length=1_000)
    id: str = Field("", max_length=300)
    offset: int = Field(0, ge=0)
    all_sessions: bool = False


class RecallTool(TypedTool[RecallArguments]):
    """Searches the session logs, or pages through one stored item."""

    name = "recall"
    description = (
        "Search all that this session ever held, also what was cut, hidden or summarised (query: words or an exact "
        "string), or read one item (id, byte offset). all_sessions also searches this folder's other sessions."
    )
    arguments = RecallArguments

    def __init__(self, repository: SessionRepository, index: Callable[[], "Index"]) -> None:
        self._repository = repository
        self._index = index

    def effects(self, args: RecallArguments) -> Effects:
        return Effects()

    async def run(self, args: RecallArguments, context: CallContext) -> Outcome:
        record = Record(context.turn.log.path)
        room = context.budget - ROOM_FOR_FOOTER
        if args.id.strip():
            return await asyncio.to_thread(self._page, record, args, room)
        if not args.query.strip():
            raise ToolError("Give a query to search for, or the id of an item to read.")
        return await in_thread(lambda stop: self._search(record, args, room, stop))

    def _search(self, record: Record, args: RecallArguments, room: int, stop: threading.Event) -> Outcome:
        from enki_tui.sessions.search import Query

        hits = self._index().search(
            args.query, record.path, everywhere=args.all_sessions, stop=stop, relatives=_relatives(record)
        )
        query = Query(args.query)
        shown: list[str] = []
        width = min(max(room // 8, _EXCERPT_CHARACTERS[0]), _EXCERPT_CHARACTERS[1])
        for session, hit in hits[:_MOST_HITS]:
            at, excerpt = query.excerpt(hit.text, width)
            name = hit.entry if session == record.id else f"{session}/{hit.entry}"
            found = f"[id {name}, offset {hit.start + at}: {hit.label}]\n{excerpt.strip()}\n"
            room -= byte_size(found) + 1
            if room < 0 and shown:
                break
            shown.append(found)
        if not shown:
            wider = "" if args.all_sessions else ", or all_sessions=true"
            return Outcome(f"Nothing matches. Try fewer or other words{wider}.", display={"summary": "no match"})
        more = " There are more; narrow the query." if len(hits) > len(shown) else ""
        footer = f"[Best first. recall(id, offset) reads on.{more}]"
        return Outcome("\n".join([*shown, footer]), display={"summary": counted(len(shown), "match", "matches")})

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
        span = f"{args.offset} to {after} of {size}"
        images = () if args.offset else images
        return Outcome(f"{text}\n[Bytes {span}. {continuation}]", display={"summary": f"bytes {span}"}, images=images)

    def _item(self, own: Record, name: str) -> tuple[IO[bytes], tuple[Image, ...]]:
        session, _, key = name.rpartition("/")
        with contextlib.suppress(EnkiballError):
            relatives = {path.stem: Record(path) for path in _relatives(own)}
            record = (relatives.get(session) or self._repository.find(session)) if session else own
            if blob := record.blobs.open(key.lower()):
                return blob, ()
            match = re.fullmatch(r"\[?[#Ee]?([0-9]{1,9})\]?", key)
            number = int(match[1]) if match else 0
            candidates = [record]
            if parent_of(record.path) and not session:
                candidates += relatives.values()  # The entries that a fork inherited are in its parent's log.
            for candidate in candidates:
                entry = candidate.entry(number)
                if entry and entry.id == number:
                    if isinstance(entry, UserMessage | ToolResult) and (record is own or session in relatives):
                        return candidate.content(entry), entry.images
                    return candidate.content(entry), ()
        raise ToolError(f"Nothing is stored under the id {name[:80]!r}. Use an id that a result gave, or a query.")


def _relatives(record: Record) -> list[Path]:
    """A session's subagents, or a fork's parent."""
    if parent := parent_of(record.path):
        return [parent] if record.header().get("fork") else []
    return children_of(record.path)


class Recall(Feature):
    """Provides the `recall` tool. Indexes in the background once content leaves the context, to keep searches fast."""

    def __init__(self, repository: SessionRepository, index: Callable[[], "Index"], *, after_turns: bool) -> None:
        self._tool = RecallTool(repository, index)
        self._index = index
        self._after_turns = after_turns
        self._indexing: asyncio.Task[None] | None = None
        self._index_is_stale = False

    def tools(self) -> Sequence[Tool[Any]]:
        return [self._tool]

    def beside(self) -> None:
        """Disabled in side turns: they are not logged, so there is nothing to index."""

    def enter(self, log: Log) -> None:
        self._log = log

    async def leave(self) -> None:
        if self._indexing and self._indexing.cancel():
            await asyncio.wait([self._indexing])

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        if turn.log.conversation.origin:
            self._index_soon()
        try:
            await proceed()
        finally:
            if self._after_turns:
                self._index_soon()

    def observe(self, event: Event) -> None:
        if isinstance(event, History) or (isinstance(event, ToolResult) and event.blob):
            self._index_soon()

    def _index_soon(self) -> None:
        self._index_is_stale = True
        if self._indexing is None or self._indexing.done():
            self._indexing = asyncio.create_task(self._index_until_current())

    async def _index_until_current(self) -> None:
        while self._index_is_stale:
            await asyncio.sleep(_INDEXING_DELAY_SECONDS)
            self._index_is_stale = False
            await in_thread(lambda stop: self._index().catch_up(self._log.path, stop))
