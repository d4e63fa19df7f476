"""Queries the index. Words are found by FTS5; punctuation and parts of words by reading the passages."""

import json
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from enki_tui.core.text import byte_size, one_line, well_formed
from enki_tui.sessions.passages import SESSION_SHIFT, UNSPACED_RUN, ids_of, spaced

_CANDIDATES = 60
_HITS_PER_ENTRY = 3
_MAX_TERMS = 24
_NEWEST_READ = 2_000  # Passages that are read for parts of words even when whole words were found.
_SHORTEST_PREFIX = 4
_CONTAINS = r"text LIKE ? ESCAPE '\'"
_PASSAGE = "SELECT id, entry, start, label, text FROM passages"


@dataclass(frozen=True, slots=True)
class Hit:
    """A passage that matches a query."""

    id: int
    entry: int
    start: int  # In bytes of the entry's content.
    label: str
    text: str

    @property
    def session(self) -> int:
        return self.id >> SESSION_SHIFT


class Query:
    """Plain words, in any letter case. Quotes keep a phrase together; nothing else is syntax."""

    def __init__(self, text: str) -> None:
        text = well_formed(text).replace("\0", " ").strip()
        quoted = re.findall(r'(?<!\S)"([^"]+)"(?!\S)|(\S+)', text)
        self.terms = list(dict.fromkeys(phrase or word for phrase, word in quoted))[:_MAX_TERMS]
        self.whole = self.terms[0] if len(self.terms) == 1 else text
        self._alone = re.compile(rf"(?<!\w){re.escape(self.whole)}(?!\w)", re.IGNORECASE | re.ASCII)
        self.words = [term for term in self.terms if any(map(str.isalnum, term))]
        # Chinese is written without spaces, so pairs of characters are used as its words.
        runs = (run for term in self.words for run in UNSPACED_RUN.findall(term) if len(run) > 2)
        pairs = [run[at : at + 2] for run in runs for at in range(len(run) - 1)]
        self.parts = list(dict.fromkeys((*self.words, *pairs)))[: _MAX_TERMS * 2]

    def closeness(self, text: str) -> tuple[bool, bool, bool]:
        """A sort key: whether the text has the query in any case, as whole words, and exactly. BM25 breaks ties."""
        return self.whole.lower() in text.lower(), bool(self._alone.search(text)), self.whole in text

    def excerpt(self, text: str, width: int) -> tuple[int, str]:
        """The part of `text` around its best match, and the byte at which that starts."""
        at = self._best_offset(text, width)
        start = max(at - width // 3, 0)
        start = text.rfind("\n", start, at) + 1 or start
        return byte_size(text[:start]), text[start : start + width]

    def _best_offset(self, text: str, width: int) -> int:
        # The plain search is far quicker, and a listing makes a thousand excerpts.
        if alone := self._alone.search(text, max(text.lower().find(self.whole.lower()), 0)):
            return alone.start()
        tokens = re.findall(r"[^\W_]+", self.whole)
        for choices, edge in (([self.whole], ""), (self.terms, r"\b"), ([*self.terms, *self.parts], ""), (tokens, "")):
            pattern = "|".join(edge + re.escape(choice) for choice in sorted(choices, key=len, reverse=True))
            matches = re.finditer(pattern or "$^", text, re.IGNORECASE)
            if found := [(match.start(), match[0].lower()) for match in matches][:200]:
                return _densest_match(found, width // 2)
        return 0


def _densest_match(found: Sequence[tuple[int, str]], span: int) -> int:
    """The offset of the match that has the most distinct matched text within `span` characters from it."""

    def matched_characters(start: int) -> int:
        words = {word for offset, word in found if start <= offset < start + span}
        return sum(map(len, words))

    return max((offset for offset, _ in found), key=matched_characters)


def best_passages(db: sqlite3.Connection, text: str, sessions: Sequence[int]) -> list[Hit]:
    query = Query(text)
    if not (query.terms and sessions):
        return []
    scope = _Scope(db, sessions)
    hits = scope.ranked(" AND ".join(map(_phrase, query.words)))
    if len(hits) == _CANDIDATES and not any(query.closeness(hit.text)[1] for hit in hits):
        hits += scope.containing([query.whole], among=_phrase(query.whole))
        hits += scope.containing([f"{query.whole} "], among=_phrase(query.whole))  # Not as the start of a longer name.
    if not hits and len(query.parts) > 1:
        hits = scope.ranked(" OR ".join(map(_phrase, query.parts)))
    hits += scope.containing(query.terms, newest=_NEWEST_READ if hits else -1)
    return list(_without_repeats(sorted(hits, key=lambda hit: query.closeness(hit.text), reverse=True), query))


def sessions_with(db: sqlite3.Connection, text: str, names: Mapping[int, str]) -> dict[int, str]:
    """Those of the sessions whose name or text holds every term, each with an excerpt."""
    query = Query(text)
    scope = _Scope(db, list(names))
    found: dict[int, int | None] = dict.fromkeys(names)
    for term in query.terms:
        first = scope.first_in_each(term)
        named = {number for number in found if term.lower() in names[number].lower()}
        found = {
            number: seen or first.get(number) for number, seen in found.items() if number in first or number in named
        }
    rows = db.execute(f"{_PASSAGE} WHERE id IN (SELECT value FROM json_each(?))", [json.dumps(list(found.values()))])
    excerpts = {hit.session: one_line(query.excerpt(hit.text, 90)[1], 90) for hit in (Hit(*row) for row in rows)}
    return {number: excerpts.get(number, "") for number in found}


class _Scope:
    def __init__(self, db: sqlite3.Connection, sessions: Sequence[int]) -> None:
        self._db = db
        low, _ = ids_of(min(sessions, default=0))
        _, high = ids_of(max(sessions, default=0))
        self._within = f"rowid BETWEEN {low} AND {high}"
        if len(sessions) > 1:
            self._within += f" AND rowid >> {SESSION_SHIFT} IN ({', '.join(map(str, sessions))})"
        self._matching = f"SELECT rowid FROM words WHERE words MATCH ? AND {self._within}"

    def ranked(self, expression: str) -> list[Hit]:
        if not expression:
            return []
        best = self._db.execute(f"{self._matching} ORDER BY bm25(words), rowid DESC LIMIT {_CANDIDATES}", [expression])
        return [Hit(*self._db.execute(f"{_PASSAGE} WHERE id = ?", row).fetchone()) for row in best.fetchall()]

    def containing(self, terms: Sequence[str], among: str = "", newest: int = -1) -> list[Hit]:
        """Passages that contain all the terms, out of those that match `among`, or else out of the `newest` ones."""
        parameters = [_pattern(term) for term in terms]
        if among:
            where = f"id IN ({self._matching})"
            parameters.insert(0, among)
        elif newest > 0:
            where = f"id IN (SELECT id FROM passages WHERE {self._within} ORDER BY id DESC LIMIT {newest})"
        else:
            where = self._within
        where += f" AND {_CONTAINS}" * len(terms)
        select = f"{_PASSAGE} WHERE {where} ORDER BY id DESC LIMIT {_CANDIDATES}"
        return [Hit(*row) for row in self._db.execute(select, parameters)]

    def first_in_each(self, term: str) -> dict[int, int]:
        """For each session that contains the term, the id of the first passage that does."""
        first = f"SELECT rowid >> {SESSION_SHIFT}, min(rowid) FROM"
        searches = [(f"{first} passages WHERE {self._within} AND {_CONTAINS}", [_pattern(term)])]
        if term.isalnum():
            searches.insert(0, (f"{first} words WHERE words MATCH ? AND {self._within}", [_phrase(term, 2)]))
        elif any(map(str.isalnum, term)):
            select = f"{first} passages WHERE id IN ({self._matching}) AND {_CONTAINS}"
            searches.insert(0, (select, [_phrase(term, 2), _pattern(term)]))
        answers = (dict(self._db.execute(f"{select} GROUP BY 1", values)) for select, values in searches)
        return next(filter(None, answers), {})


def _phrase(term: str, shortest_prefix: int = _SHORTEST_PREFIX) -> str:
    last_word = re.search(r"[^\W_]*\Z", spaced(term[-100:]))
    is_prefix = last_word is not None and len(last_word[0]) >= shortest_prefix
    quoted = '"' + spaced(term).replace('"', '""') + '"'
    return f"{quoted}*" if is_prefix else quoted


def _pattern(term: str) -> str:
    return "%" + re.sub(r"[%_\\]", r"\\\g<0>", term) + "%"


def _without_repeats(hits: Sequence[Hit], query: Query) -> Iterator[Hit]:
    """The hits without repeats, such as the same file read twice or a log that repeats one line."""
    excerpts = set[str]()
    entries = Counter[tuple[int, int]]()
    for hit in hits:
        excerpt = query.excerpt(hit.text, 300)[1]
        if excerpt not in excerpts and entries[hit.session, hit.entry] < _HITS_PER_ENTRY:
            excerpts.add(excerpt)
            entries[hit.session, hit.entry] += 1
            yield hit
