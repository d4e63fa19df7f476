"""What a search asks for, and where in a passage it is answered."""

import contextlib
import re
import sqlite3
from collections.abc import Sequence
from functools import cached_property

from enki_tui.core.relevance import STOP_WORDS
from enki_tui.core.text import byte_size, well_formed
from enki_tui.sessions.passages import UNSPACED_RUN, spaced

TOKENIZER = "porter unicode61 remove_diacritics 2"
_MAX_TERMS = 24
_SHORTEST_PREFIX = 4
_LONGEST_SHORT_WORD = 5
_SENTENCE_MARKS = "?!.,;:()'\"“”"
_ORDINARY_WORD = re.compile(r"[^\W\d_]+(?:[-'’][^\W\d_]+)*")
_CONTRACTION = re.compile(r"['’](?:s|d|ll|re|ve)\Z")


class Query:
    """Plain words, in any letter case. Quotes keep a phrase together; nothing else is syntax."""

    def __init__(self, text: str) -> None:
        text = well_formed(text).replace("\0", " ").strip()
        found = re.findall(r'(?<!\S)"([^"]+)"(?!\S)|(\S+)', text)
        self.terms: list[str] = list(dict.fromkeys(quoted or word for quoted, word in found))
        self.whole = self.terms[0] if len(self.terms) == 1 else text
        self._alone = re.compile(rf"(?<!\w){re.escape(self.whole)}(?!\w)", re.IGNORECASE | re.ASCII)
        # Words as one would say them, rather than an identifier, a quotation or an error message.
        self.is_prose = all(_ordinary(term) for term in self.terms)
        words = [_ordinary(term) or term for term in self.terms if any(map(str.isalnum, term))]
        telling = [word for word in words if word.lower() not in STOP_WORDS]
        self.words = list(dict.fromkeys(telling or words))[:_MAX_TERMS]
        self.terms = self.terms[:_MAX_TERMS]

    @cached_property
    def parts(self) -> list[str]:
        """The words, and what they are made of."""
        # Chinese is written without spaces, so pairs of characters are used as its words.
        runs = (run for word in self.words for run in UNSPACED_RUN.findall(word) if len(run) > 2)
        pairs = [run[at : at + 2] for run in runs for at in range(len(run) - 1)]
        compounds = [word for word in self.words if len(self.words) > 1 and _ordinary(word)]
        halves = [half for word in compounds for half in word.split("-") if half.lower() not in STOP_WORDS]
        return list(dict.fromkeys((*self.words, *pairs, *halves)))[: _MAX_TERMS * 2]

    def phrase(self, part: str) -> str:
        """In FTS5's syntax. As a prefix, a short word among others would only find unrelated ones."""
        is_short_word = bool(_ordinary(part)) and len(part) <= _LONGEST_SHORT_WORD
        return phrase(part, is_prefix=len(self.terms) == 1 or not is_short_word)

    def closeness(self, text: str) -> tuple[bool, bool, bool]:
        """A sort key: whether the text has the query in any case, as whole words, and exactly."""
        return self.whole.lower() in text.lower(), bool(self._alone.search(text)), self.whole in text

    def excerpt(self, text: str, width: int) -> tuple[int, str]:
        """The part of `text` around its best match, and the byte at which that starts."""
        if len(text) <= width:
            return 0, text
        at = self._best_offset(text, width)
        start = max(at - width // 3, 0)
        start = text.rfind("\n", start, at) + 1 or start
        return byte_size(text[:start]), text[start : start + width]

    def _best_offset(self, text: str, width: int) -> int:
        # The plain search is far quicker, and a listing makes a thousand excerpts.
        if alone := self._alone.search(text, max(text.lower().find(self.whole.lower()), 0)):
            return alone.start()
        for pattern in self._patterns:
            if found := [(match.start(), match[0].lower()) for match in pattern.finditer(text)][:200]:
                return _densest_match(found, width // 2)
        return 0

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        """What to look for in a passage, from the most telling to the least."""
        stems = stems_of([part for part in self.parts if _ordinary(part)])
        tokens = re.findall(r"[^\W_]+", self.whole)
        word_start = r"(?<![^\W_])"
        patterns = []
        for choices, edge in (([self.whole], ""), ([*self.parts, *stems], word_start), (self.parts, ""), (tokens, "")):
            pattern = "|".join(edge + re.escape(choice) for choice in sorted(choices, key=len, reverse=True))
            patterns.append(re.compile(pattern or "$^", re.IGNORECASE))
        return patterns


def phrase(term: str, *, is_prefix: bool, shortest_prefix: int = _SHORTEST_PREFIX) -> str:
    last_word = re.search(r"[^\W_]*\Z", spaced(term[-100:]))
    quoted = '"' + spaced(term).replace('"', '""') + '"'
    return f"{quoted}*" if is_prefix and last_word and len(last_word[0]) >= shortest_prefix else quoted


def _ordinary(term: str) -> str:
    """The word without the punctuation around it; or an empty string for an identifier, a number or a phrase."""
    word = term.strip(_SENTENCE_MARKS)
    is_camel_case = word[1:] != word[1:].lower() and not word.isupper()
    if is_camel_case or UNSPACED_RUN.search(word) or not _ORDINARY_WORD.fullmatch(word):
        return ""
    return _CONTRACTION.sub("", word)


def stems_of(words: Sequence[str]) -> list[str]:
    """How all forms of these words start, by the index's own stemmer."""
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"CREATE VIRTUAL TABLE words USING fts5(text, tokenize='{TOKENIZER}')")
        db.execute("CREATE VIRTUAL TABLE stems USING fts5vocab(words, row)")
        db.execute("INSERT INTO words VALUES (?)", [" ".join(words)])
        # The stem of "retry" is "retri", and that of "hoping" is "hope".
        return [re.sub(r"(?<=...)[ie]\Z", "", stem) for (stem,) in db.execute("SELECT term FROM stems")]


def _densest_match(found: Sequence[tuple[int, str]], span: int) -> int:
    """The offset of the match that has the most distinct matched text within `span` characters from it."""

    def matched_characters(start: int) -> int:
        words = {word for offset, word in found if start <= offset < start + span}
        return sum(map(len, words))

    return max((offset for offset, _ in found), key=matched_characters)
