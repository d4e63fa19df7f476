"""Queries the index. Words are found by FTS5; punctuation and parts of words by reading the passages."""

import json
import re
import sqlite3
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from enki_tui.core.text import one_line
from enki_tui.sessions.passages import SESSION_SHIFT, Kind, ids_of
from enki_tui.sessions.query import Query, phrase, stems_of

_MOST_CONTAINING = 60
_MOST_VECTORS = 20_000
_SHORTEST_STEM = 3
_CONTAINS = r"text LIKE ? ESCAPE '\'"
_PASSAGE = "SELECT id, entry, start, place, kind, label, text FROM passages"
_AMONG = "IN (SELECT value FROM json_each(?))"
_BM25 = "-bm25(words, 1.0, 0.5, 0.0)"  # The weights of the text, the subject and the kind.


@dataclass(frozen=True, slots=True)
class Passage:
    """A piece of an entry's content."""

    id: int
    entry: int
    start: int  # In bytes of the entry's content.
    place: int | None  # Its position in the dialogue, if it is of a user's message or a turn's answer.
    kind: Kind
    label: str
    text: str

    @property
    def session(self) -> int:
        return self.id >> SESSION_SHIFT


class Scope:
    """The passages of some sessions: only those of `kind`, and of a single session's `entries`, if those are given."""

    def __init__(
        self, db: sqlite3.Connection, sessions: Sequence[int], kind: Kind | None = None, entries: range | None = None
    ) -> None:
        self._db = db
        self.kind = kind
        self.is_of_some_entries = entries is not None
        self.of_any_kind: Scope = Scope(db, sessions, None, entries) if kind else self
        low, _ = ids_of(min(sessions, default=0))
        _, high = ids_of(max(sessions, default=0))
        if entries is not None:
            select = "SELECT min(id), max(id) FROM passages WHERE entry BETWEEN ? AND ? AND +id BETWEEN ? AND ?"
            low, high = db.execute(select, (entries.start, entries.stop - 1, low, high)).fetchone()
        self._within = f"rowid BETWEEN {low or 0} AND {high or 0}"
        if len(sessions) > 1:
            self._within += f" AND rowid >> {SESSION_SHIFT} IN ({', '.join(map(str, sessions))})"
        self._wanted = self._within + (f" AND kind = '{kind}'" if kind else "")
        self._matching = f"FROM words WHERE words MATCH ? AND {self._within}"

    def best(self, expression: str, most: int, kinds: Sequence[Kind] = ()) -> list[int]:
        """The ids of the best matches by BM25."""
        select = f"SELECT rowid {self._matching} ORDER BY {_BM25} DESC, rowid DESC LIMIT {most}"
        return [number for (number,) in self._db.execute(select, [self._match(expression, kinds)])]

    def scores(self, expression: str, ids: Iterable[int]) -> dict[int, float]:
        """BM25 for those of the passages that match."""
        # With the plus sign SQLite runs one search, rather than one for each id.
        select = f"SELECT rowid, {_BM25} {self._matching} AND +rowid {_AMONG}"
        return dict(self._db.execute(select, [self._match(expression), json.dumps(list(ids))]))

    def has(self, expression: str) -> bool:
        return bool(self._db.execute(f"SELECT 1 {self._matching} LIMIT 1", [self._match(expression)]).fetchone())

    def passages(self, ids: Iterable[int]) -> list[Passage]:
        return self._select(f"id {_AMONG}", json.dumps(list(ids)))

    def at_places(self, places: Iterable[int]) -> list[Passage]:
        """Whatever their kind, since they are context."""
        return self._select(f"place {_AMONG}", json.dumps(list(places)))

    def admits(self, passages: Iterable[Passage]) -> set[int]:
        select = f"SELECT id FROM passages WHERE id {_AMONG} AND {self._wanted.replace('rowid', '+rowid')}"
        return {number for (number,) in self._db.execute(select, [json.dumps([each.id for each in passages])])}

    def containing(self, terms: Sequence[str], among: str = "", newest: int = -1) -> list[Passage]:
        """Passages that contain all the terms, out of those that match `among`, or else out of the `newest` ones."""
        parameters = [_pattern(term) for term in terms]
        if among:
            where = f"id IN (SELECT rowid {self._matching})"
            parameters.insert(0, self._match(among))
        elif newest > 0:
            where = f"id IN (SELECT id FROM passages WHERE {self._wanted} ORDER BY id DESC LIMIT {newest})"
        else:
            where = self._wanted
        where += f" AND {_CONTAINS}" * len(terms)
        return self._select(f"{where} ORDER BY id DESC LIMIT {_MOST_CONTAINING}", *parameters)

    def in_order(self, *, backwards: bool = False) -> Iterator[Passage]:
        rows = self._db.execute(f"{_PASSAGE} WHERE {self._wanted} ORDER BY id {'DESC' if backwards else ''}")
        return (Passage(*row) for row in rows)

    def vectors(self, embedder: str) -> Iterator[tuple[int, "array[float]"]]:
        """The newest passages that this embedder has seen, each with its vector."""
        select = f"SELECT rowid, vector FROM vectors WHERE embedder = ? AND {self._within} ORDER BY rowid DESC"
        for number, vector in self._db.execute(f"{select} LIMIT {_MOST_VECTORS}", [embedder]):
            yield number, array("f", vector)

    def first_in_each(self, term: str) -> dict[int, int]:
        """For each session that contains the term, the id of the first passage that does."""

        def first(source: str, *parameters: str) -> dict[int, int]:
            select = f"SELECT rowid >> {SESSION_SHIFT}, min(rowid) {source} GROUP BY 1"
            return dict(self._db.execute(select, parameters))

        found: dict[int, int] = {}
        start = self._match(phrase(term, is_prefix=True, shortest_prefix=2))
        checked = f"FROM passages WHERE id IN (SELECT rowid {self._matching}) AND {_CONTAINS}"
        if term.isalnum():
            # Other words have the same stem, and a half-typed word can be longer than the stem of the whole.
            stems = [phrase(term[:end], is_prefix=False) for end in range(_SHORTEST_STEM, min(len(term), 30))]
            shorter = f"({self._match(' OR '.join(stems))}) NOT ({start})" if stems else ""
            is_stemmed = term.isascii() and stems_of([term]) != [term.lower()]
            found = first(checked, start, _pattern(term)) if is_stemmed else first(self._matching, start)
            found = (first(checked, shorter, _pattern(term)) if shorter else {}) | found
        elif any(map(str.isalnum, term)):
            found = first(checked, start, _pattern(term))
        return found or first(f"FROM passages WHERE {self._within} AND {_CONTAINS}", _pattern(term))

    def _match(self, expression: str, kinds: Sequence[Kind] = ()) -> str:
        match = f"{{text subject}}: ({expression})"
        for allowed in filter(None, (" OR ".join(kinds), self.kind)):
            match += f" AND kind: ({allowed})"
        return match

    def _select(self, condition: str, *parameters: str) -> list[Passage]:
        return [Passage(*row) for row in self._db.execute(f"{_PASSAGE} WHERE {condition}", parameters)]


def sessions_with(db: sqlite3.Connection, text: str, names: Mapping[int, str]) -> dict[int, str]:
    """Those of the sessions whose name or text holds every term, each with an excerpt."""
    query = Query(text)
    scope = Scope(db, list(names))
    found: dict[int, int | None] = dict.fromkeys(names)
    for term in query.terms:
        first = scope.first_in_each(term)
        named = {number for number in found if term.lower() in names[number].lower()}
        found = {
            number: seen or first.get(number) for number, seen in found.items() if number in first or number in named
        }
    passages = scope.passages(filter(None, found.values()))
    excerpts = {passage.session: one_line(query.excerpt(passage.text, 90)[1], 90) for passage in passages}
    return {number: excerpts.get(number, "") for number in found}


def _pattern(term: str) -> str:
    return "%" + re.sub(r"[%_\\]", r"\\\g<0>", term) + "%"
