"""Searches a session that is not in the index yet, by reading it."""

from enki_tui.core.text import one_line
from enki_tui.sessions.passages import texts_of
from enki_tui.sessions.query import Query
from enki_tui.sessions.record import Record, decode_without_carried
from enki_tui.sessions.stretches import stored_parts

_HAS_A_BLOB = b'"blob":"'


def excerpt(record: Record, query: Query, name: str) -> str | None:
    """Of the first text with a term. None unless each term is in the session's text or in its `name`."""
    wanted = {term.lower(): stored_parts([term]) for term in query.terms if term.lower() not in name.lower()}
    first = ""
    with record.open() as file:
        for line in file:
            if not wanted:
                break
            lowered = line.lower()
            may_match = _HAS_A_BLOB in line or any(all(part in lowered for part in parts) for parts in wanted.values())
            entry = decode_without_carried(line) if may_match else None
            for text in texts_of(entry, record) if entry else ():
                for term in [term for term in wanted if term in text.lower()]:
                    del wanted[term]
                    first = first or one_line(query.excerpt(text, 90)[1], 90)
    return None if wanted else first
