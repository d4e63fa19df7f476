"""Searches or lists a session's passages, and writes them out for the model."""

import sqlite3
import sys
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby, islice

from enki_tui.core.entries import Entry, History, Notice, TurnEnd, UserMessage
from enki_tui.core.errors import ToolError
from enki_tui.core.text import byte_size, counted
from enki_tui.core.timeline import turns_of
from enki_tui.core.tool import Outcome
from enki_tui.sessions.passages import Kind
from enki_tui.sessions.query import Query
from enki_tui.sessions.ranking import Hit, Meaning, best_passages
from enki_tui.sessions.record import Record
from enki_tui.sessions.search import Passage, Scope

_MOST_BYTES = 5_800  # Of a search's hits. More costs tokens, and is seldom what was sought.
_MOST_LISTED_BYTES = 12_000
_EXCERPT_CHARACTERS = (120, 400)
_NEIGHBOUR_CHARACTERS = 240
_LAST_ENTRY = sys.maxsize


class Turns:
    """Which entries each turn of a session holds. They are numbered as `/revert` numbers them."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._outline: dict[int, Entry] = {}
        self._read_to = 0
        self._entries: list[range] = []
        self._lock = threading.Lock()

    def catch_up(self) -> "Turns":
        """It reads only what is new."""
        with self._lock:
            entries, self._read_to = self._record.outline_from(self._read_to)
            for entry in entries:
                if isinstance(entry, UserMessage | Notice):
                    self._outline[entry.id] = replace(entry, text="")
                elif isinstance(entry, TurnEnd | History):
                    self._outline[entry.id] = entry
            turns = turns_of(list(self._outline.values()))
            self._entries = [range(t.entries[0].id, t.end.id if t.end else _LAST_ENTRY) for t in turns]
        return self

    def entries_of(self, turn: int) -> range:
        """A negative number counts back from the present turn."""
        number = turn if turn > 0 else len(self._entries) + turn
        if not 1 <= number <= len(self._entries):
            raise ToolError(f"There is no turn {turn}. The present one is {len(self._entries)}.")
        return self._entries[number - 1]

    def describe(self, passage: Passage) -> str:
        number = bisect_right(self._entries, passage.entry, key=lambda entries: entries.start)
        if number and passage.entry in self._entries[number - 1]:
            return f"turn {number}"
        return "" if passage.label in ("summary", "notice") else "taken back or cleared"


@dataclass(frozen=True)
class Results:
    """`own` is the id of the session that asks, and `turns` are its turns."""

    db: sqlite3.Connection
    sessions: Mapping[int, str]
    own: str
    turns: Turns
    room: int

    def search(
        self, text: str, kind: Kind | None, entries: range | None, meaning: Meaning | None, advice: str
    ) -> Outcome:
        query = Query(text)
        answer = best_passages(Scope(self.db, list(self.sessions), kind, entries), query, meaning)
        if not answer.hits:
            return Outcome(f"Nothing matches. Try other words{advice}.", display={"summary": "no match"})
        width = min(max(self.room // 8, _EXCERPT_CHARACTERS[0]), _EXCERPT_CHARACTERS[1])
        shown_ids: set[int] = set()
        texts = (self._hit(hit, query, width, shown_ids) for hit in answer.hits if hit.passage.id not in shown_ids)
        shown, is_all = _fitting(texts, min(self.room, _MOST_BYTES))
        footer = "Best first. recall(id, offset) reads on."
        if not is_all:
            footer += " There are more; narrow the query."
        if answer.unknown_words:
            footer += f" Found nowhere: {', '.join(answer.unknown_words)[:100]}. Try other words{advice}."
        return Outcome("\n".join([*shown, f"[{footer}]"]), display={"summary": counted(len(shown), "match", "matches")})

    def listing(self, kind: Kind | None, entries: range | None, first: int) -> Outcome:
        """The items in order, from the entry `first` on."""
        entries = range(max(first, entries.start if entries else 0), entries.stop if entries else _LAST_ENTRY)
        left = min(self.room, _MOST_LISTED_BYTES)
        shown: list[str] = []
        footer = "That is the end."
        for entry, items in groupby(_items(self._scope(kind, entries).in_order()), key=lambda item: item[0].entry):
            text = "\n".join(
                self._with_its_question(item) if kind == "user" else self._item(item, 400) for item in items
            )
            left -= byte_size(text) + 1
            if left < 0 and shown:
                footer = f"Go on with offset={entry}."
                break
            shown.append(text)
        return Outcome("\n".join([*shown, f"[{footer}]"]), display={"summary": counted(len(shown), "item")})

    def around(self, entry: int, count: int, kind: Kind | None) -> Outcome:
        """An entry, and up to `count` items on each side of it."""
        earlier = islice(_items(self._scope(kind, range(entry)).in_order(backwards=True)), count)
        own = list(_items(self._scope(None, range(entry, entry + 1)).in_order()))
        later = islice(_items(self._scope(kind, range(entry + 1, _LAST_ENTRY)).in_order()), count)
        room = min(self.room, _MOST_LISTED_BYTES)
        width = max(room // (2 * count + len(own)) - 150, _EXCERPT_CHARACTERS[0])
        middle, _ = _fitting((self._item(item, width) for item in own), room // 3)
        half = (room - sum(map(byte_size, middle))) // 2
        before, _ = _fitting((self._item(item, width) for item in earlier), half)
        after, _ = _fitting((self._item(item, width) for item in later), half)
        shown = [*reversed(before), *middle, *after]
        footer = "[In order. recall(id) reads one whole.]"
        return Outcome("\n".join([*shown, footer]), display={"summary": counted(len(shown), "item")})

    def _scope(self, kind: Kind | None, entries: range) -> Scope:
        return Scope(self.db, list(self.sessions), kind, entries)

    def _hit(self, hit: Hit, query: Query, width: int, shown_ids: set[int]) -> str:
        at, excerpt = query.excerpt(hit.passage.text, width)
        copies = f", {hit.copies} times" if hit.copies > 1 else ""
        lines = [f"[{self._heading(hit.passage, at)}{copies}]", excerpt.strip()]
        if not hit.passage.text.endswith(excerpt):
            lines.append("[…]")
        shown_ids.add(hit.passage.id)
        for relation, near in (("before", hit.before), ("after", hit.after)):
            if near and near.id not in shown_ids and near.entry != hit.passage.entry:
                if len(near.text) <= _NEIGHBOUR_CHARACTERS:
                    shown_ids.add(near.id)
                lines.append(self._neighbour(near, relation))
        return "\n".join([*lines, ""])

    def _neighbour(self, near: Passage, relation: str) -> str:
        text = " ".join(near.text.split())
        if len(text) > _NEIGHBOUR_CHARACTERS:
            text = f"…{text[-_NEIGHBOUR_CHARACTERS:]}" if relation == "before" else f"{text[:_NEIGHBOUR_CHARACTERS]}…"
        return f"  ({relation} it, {near.label}, id {self._id(near)}) {text}"

    def _with_its_question(self, item: tuple[Passage, Passage]) -> str:
        """Of a user's message."""
        message = item[0]
        is_short = message.place and len(message.text) <= _NEIGHBOUR_CHARACTERS
        before = Scope(self.db, ()).at_places([(message.place or 0) - 1]) if is_short else []
        questions = (f"{self._neighbour(near, 'before')}\n" for near in before if near.kind == "assistant")
        return self._item(item, 1_200) + "".join(questions)

    def _item(self, item: tuple[Passage, Passage], width: int) -> str:
        """Its start and its end, since a command's outcome and a reply's question come last."""
        first, last = item
        text = first.text.strip()
        if first is not last or len(text) > width:
            text = f"{text[: width // 2]}\n[…]\n{last.text.strip()[-width // 2 :]}"
        return f"[{self._heading(first, 0)}]\n{text}\n"

    def _heading(self, passage: Passage, at: int) -> str:
        offset = passage.start + at
        turn = self.turns.describe(passage) if self.sessions[passage.session] == self.own else ""
        where = ", ".join(filter(None, (f"id {self._id(passage)}", f"offset {offset}" if offset else "", turn)))
        return f"{where}: {passage.label}"

    def _id(self, passage: Passage) -> str:
        session = self.sessions[passage.session]
        return str(passage.entry) if session == self.own else f"{session}/{passage.entry}"


def _items(passages: Iterable[Passage]) -> Iterator[tuple[Passage, Passage]]:
    """The first and the last passage of each message, thought, step's calls or result."""
    for _, group in groupby(passages, key=lambda passage: (passage.entry, passage.label)):
        first = last = next(group)
        for last in group:  # noqa: B007, B031
            pass
        yield (first, last) if first.id <= last.id else (last, first)


def _fitting(texts: Iterable[str], room: int) -> tuple[list[str], bool]:
    """The first of the texts and as many more as fit, and whether those are all."""
    shown: list[str] = []
    for text in texts:
        room -= byte_size(text) + 1
        if room < 0 and shown:
            return shown, False
        shown.append(text)
    return shown, True
