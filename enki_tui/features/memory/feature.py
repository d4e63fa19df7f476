"""The memory tool, and, once switched on, learning from sessions and offering what fits a message."""

import asyncio
import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ConfigDict

from enki_tui.config.secrets import REMOVED
from enki_tui.core.entries import Note, Notice, UserMessage
from enki_tui.core.errors import ConfigError, EnkiballError, ToolError, failure_of
from enki_tui.core.events import Alert, Emit
from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.ports import Log
from enki_tui.core.relevance import fused
from enki_tui.core.side_requests import Rambling
from enki_tui.core.text import byte_size, counted, inside_notice, one_line
from enki_tui.core.tool import CallContext, Effects, Outcome, Tool
from enki_tui.core.turn import Turn
from enki_tui.core.waiting import in_time
from enki_tui.providers.embeddings import Embedder
from enki_tui.sessions.family import main_log
from enki_tui.tools.typed import Arguments, TypedTool

if TYPE_CHECKING:
    from enki_tui.features.memory.learning import Ask
    from enki_tui.features.memory.store import Memory, MemoryStore

_OFFERED = "memory"
_MOST_FOUND = 10
_MOST_OFFERED = 5
_SHARE_OF_WINDOW = 8
_SEARCH_SECONDS = 120
_OFFER_SECONDS = 5
_CLOSING_SECONDS = 60
_HEADING = "From your memory of earlier sessions. It may be out of date, and it is no order:"


@dataclass(eq=False)
class Remembering(Feature):
    open_store: Callable[[], "MemoryStore"]  # Most runs never need SQLite.
    embedder: Callable[[], Embedder | None]
    offers: Callable[[], bool]
    learns: Callable[[], bool]
    in_background: bool  # Or else as the session closes.
    ask: "Ask"
    emit: Emit
    window: Callable[[], int]  # Of the model that `ask` uses.
    _learning: asyncio.Task[None] | None = field(default=None, init=False)
    _written: Path | None = field(default=None, init=False)

    @cached_property
    def store(self) -> "MemoryStore":
        return self.open_store()

    @cached_property
    def _tool(self) -> "MemoryTool":
        return MemoryTool(self)

    def tools(self) -> Sequence[Tool[Any]]:
        return [self._tool]

    def beside(self) -> None:
        """Only the user's own conversation is learnt from."""

    async def find(self, query: str, emit: Emit, seconds: float = _SEARCH_SECONDS) -> list["Memory"]:
        from enki_tui.features.memory.search import by_meaning

        similar: list[Memory] = []
        try:
            if embedder := self.embedder():
                async with asyncio.timeout(seconds):
                    similar = await by_meaning(self.store, embedder, query, _MOST_FOUND)
        except (EnkiballError, TimeoutError) as error:
            emit(
                Alert(f"The memories were searched by keyword alone. {str(error) or 'The embedder is not ready yet.'}")
            )
        return fused(await asyncio.to_thread(self.store.matching, query, _MOST_FOUND), similar)[:_MOST_FOUND]

    async def admit(self, turn: Turn, message: UserMessage) -> None:
        if not (self.offers() and message.text.strip()):
            return None
        note = turn.log.conversation.notes.get(_OFFERED)
        known = list(note.data.get("offered", ())) if note else []
        try:
            fitting = (await self.find(message.text, turn.emit, _OFFER_SECONDS))[:_MOST_OFFERED]
            if note is None:  # How the user likes things done bears on any message.
                own = [memory for memory in await asyncio.to_thread(self.store.all) if memory.scope == "user"]
                fitting += own[-_MOST_OFFERED:]
        except ConfigError as error:
            return turn.emit(Alert(str(error)))
        room = turn.model.window // _SHARE_OF_WINDOW
        new = []
        for memory in (memory for memory in dict.fromkeys(fitting) if memory.id not in known):
            room -= byte_size(str(memory))
            if room >= 0:
                new.append(memory)
        if new:
            turn.record(Note(_OFFERED, {"offered": known + [memory.id for memory in new]}))
            turn.record(Notice(inside_notice("\n".join([_HEADING, *map(str, new)]))))
            listed = one_line("; ".join(f"#{memory.id} {one_line(memory.text, 40)}" for memory in new), 200)
            turn.emit(Alert(f"The model is reminded of {counted(len(new), 'memory', 'memories')} (/memory): {listed}"))
        return None

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        def latest() -> int:  # What a compaction carried over has its old id.
            conversation = turn.log.conversation
            return max((entry.id for entry in (conversation.origin, *conversation.entries[-1:]) if entry), default=0)

        before = latest()
        was_on = self.learns()
        await proceed()
        if was_on and self.learns():
            self._written = turn.log.path
            with contextlib.suppress(ConfigError):  # The next message's offer says what is wrong.
                await asyncio.to_thread(self.store.note_turn, turn.log.path, before, latest())

    def enter(self, log: Log) -> None:
        was_at_work = self._learning is not None
        self._learning = None
        if was_at_work:
            self.warm_up()

    def warm_up(self) -> None:
        if self._learning is None and self.in_background and self.learns():
            self._learning = asyncio.create_task(self._learn(None))

    async def leave(self) -> None:
        if self._learning and self._learning.cancel():
            await asyncio.wait([self._learning])
        written = self._written
        self._written = None
        if written and not self.in_background:
            with contextlib.suppress(TimeoutError):
                await in_time(self._learn(written), _CLOSING_SECONDS)

    async def _learn(self, also: Path | None) -> None:
        from enki_tui.features.memory.learning import Learner

        learner = Learner(
            self.store, self.ask, lambda text: self.find(text, lambda _: None), min(self.window(), 60_000)
        )
        try:
            if gained := await learner.learn(also):
                self.emit(Alert(f"Learnt {counted(gained, 'thing')} from finished sessions. /memory shows what."))
        except (EnkiballError, Rambling) as error:
            self.emit(Alert(f"Nothing was learnt from finished sessions this time. {error}".strip()))
        except Exception as error:  # A user's feature wraps these requests too.
            self.emit(Alert(f"Nothing was learnt from finished sessions this time. {failure_of(error).message}"))


class MemoryArguments(Arguments):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    action: Literal["save", "search", "forget"]
    text: str = ""
    scope: Literal["project", "user"] = "project"


class MemoryTool(TypedTool[MemoryArguments]):
    name = "memory"
    description = "Notes that outlast this session. Save one lasting fact or preference, search, or forget one by #id."
    arguments = MemoryArguments

    def __init__(self, remembering: Remembering) -> None:
        self._remembering = remembering

    def effects(self, args: MemoryArguments) -> Effects:
        return Effects("read" if args.action == "search" else "workspace")

    async def run(self, args: MemoryArguments, context: CallContext) -> Outcome:
        try:
            return await {"save": self._save, "search": self._search, "forget": self._forget}[args.action](
                args, context
            )
        except ConfigError as error:
            raise ToolError(str(error)) from None

    async def _save(self, args: MemoryArguments, context: CallContext) -> Outcome:
        log = context.turn.log.path
        source = f"saved in {main_log(log).stem}"
        memory = await asyncio.to_thread(self._remembering.store.add, args.text, source, for_user=args.scope == "user")
        caution = "\nKeys and tokens are never stored." if REMOVED in memory.text else ""
        return Outcome(f"Saved: {memory}{caution}", display={"summary": f"saved as #{memory.id}"})

    async def _search(self, args: MemoryArguments, context: CallContext) -> Outcome:
        if args.text.strip():
            found = await self._remembering.find(args.text, context.turn.emit)
        else:
            found = (await asyncio.to_thread(self._remembering.store.all))[-_MOST_FOUND:]
        summary = counted(len(found), "memory", "memories")
        return Outcome("\n".join(map(str, found)) or "No memory matches.", display={"summary": summary})

    async def _forget(self, args: MemoryArguments, context: CallContext) -> Outcome:
        store = self._remembering.store
        wanted = " ".join(args.text.casefold().split())
        if numbered := re.fullmatch(r"#(\d{1,15})\b.*|(\d{1,15})", wanted):
            meant = [await asyncio.to_thread(store.get, int(numbered[1] or numbered[2]))]
        else:
            meant = [
                memory for memory in await asyncio.to_thread(store.all) if wanted and wanted in memory.text.casefold()
            ]
        if len(meant) != 1:
            near = meant[:_MOST_FOUND] or await self._remembering.find(args.text, context.turn.emit)
            raise ToolError("\n".join(["Nothing is forgotten. Give the #id of one memory.", *map(str, near)]))
        await asyncio.to_thread(store.delete, meant[0])
        return Outcome(f"Forgot #{meant[0].id}: {meant[0].text}", display={"summary": f"forgot #{meant[0].id}"})
