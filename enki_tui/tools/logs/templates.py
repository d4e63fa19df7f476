"""Mines a log's templates: the words that stay when a message's variables are taken out.

A word is taken for a variable only once many others have been seen in its place. Drain merges two lines as soon as they
are alike, which hides "connection refused" behind "connection opened".
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter

from enki_tui.tools.logs.kinds import Kind
from enki_tui.tools.logs.words import CodeFinder, Words, code_finder, words_of

Positions = tuple[int, ...]
Shape = tuple[int, Positions]  # How many words a record has, and which of them are the template's.
KindKey = tuple[Words, bool]  # The codes, and whether it is of the earlier period.
_MOST_TEMPLATES = 3_000
_NEW_TEMPLATES_A_ROUND = 1_000
_VALUES_OF_A_VARIABLE = 6
_VALUES_OF_SEVERAL_VARIABLES = 40
_RARE_WORD = 3
_TIMES_RARER = 20  # Than the median value of a variable, for a value to stay a kind of its own.
_VALUES_OF_FREE_TEXT = 100
_LONGEST_OPENING = 16
_NEVER_VARIABLE = re.compile(
    rb"(?i)(?:error|exception)\b|\b(?:warn|warning|fatal|crit|critical|severe|panic|fail(?:ed|ure)?|refused|denied|killed"
    rb"|timeout|not)\b"
)
_LONGEST_PAUSE = 64


@dataclass(eq=False)
class Template:
    codes_in: CodeFinder | None
    shapes: set[Shape] = field(default_factory=set)
    kinds: dict[KindKey, Kind] = field(default_factory=dict)
    is_an_outlier: bool = False

    @property
    def count(self) -> int:
        return sum(kind.count for kind in self.kinds.values())

    def take_in(self, other: "Template", kept: Positions) -> None:
        """`kept` are those of the other's words that are ours."""
        self.codes_in = self.codes_in or other.codes_in
        self.shapes |= {(length, tuple(positions[at] for at in kept)) for length, positions in other.shapes}
        for key, kind in other.kinds.items():
            if key in self.kinds:
                self.kinds[key].take_in(kind)
            else:
                self.kinds[key] = kind


# Gives the ways in which some words may be shortened. Those that get the same key are merged, if there are enough.
Ways = Callable[[Words], Iterator[tuple[Hashable, Positions]]]


class Miner:
    def __init__(self) -> None:
        self.templates: dict[Words, Template] = {}
        self.forgotten = 0  # Records whose templates had to go.
        self._positions: dict[int, list[Positions]] = {}  # Of the shapes that have variables, by their length.
        self._due_at = _NEW_TEMPLATES_A_ROUND
        self._pause = 0
        self._rounds_to_skip = 0

    def template_of(self, record: bytes) -> Template:
        words = words_of(record)
        template = self.templates.get(words) or self._with_variables(words)[0]
        if template is None and len(self.templates) >= self._due_at:
            self._make_room()
            return self.template_of(record)
        if template is None:
            template = self.templates[words] = Template(code_finder(record), {(len(words), tuple(range(len(words))))})
        return template

    def mine(self) -> None:
        while self._merge(_without_one_word, _VALUES_OF_A_VARIABLE) or self._merge(
            self._without_rare_words(), _VALUES_OF_SEVERAL_VARIABLES
        ):
            pass
        for length in range(_LONGEST_OPENING, 0, -1):
            if len(self.templates) > _MOST_TEMPLATES // 2:
                self._merge(_only_the_first(length), _VALUES_OF_FREE_TEXT)

    def _make_room(self) -> None:
        """Mining is slow, so it pauses for longer each time that it finds little, as it does in free text."""
        if self._rounds_to_skip:
            self._rounds_to_skip -= 1
        else:
            before = len(self.templates)
            self.mine()
            has_helped = before - len(self.templates) > _NEW_TEMPLATES_A_ROUND // 10
            self._pause = 0 if has_helped else min(2 * self._pause + 1, _LONGEST_PAUSE)
            self._rounds_to_skip = self._pause if len(self.templates) > _MOST_TEMPLATES else 0
        if len(self.templates) > _MOST_TEMPLATES:
            self._forget()
        self._due_at = len(self.templates) + _NEW_TEMPLATES_A_ROUND

    def _with_variables(self, words: Words) -> tuple[Template | None, Positions]:
        for positions in self._positions.get(len(words), ()):
            template = self.templates.get(_picker(positions)(words))
            if template and (len(words), positions) in template.shapes:
                variables = _picker(_others(positions, len(words)))(words)
                if not _NEVER_VARIABLE.search(b" ".join(variables)):
                    return template, positions
        return None, ()

    def _merge(self, ways: Ways, least: int) -> bool:
        groups: dict[Hashable, list[tuple[Words, Positions]]] = defaultdict(list)
        for words in self.templates:
            for key, kept in ways(words):
                groups[key].append((words, kept))
        before = len(self.templates)
        for group in sorted(groups.values(), key=len, reverse=True):
            left = [(words, kept) for words, kept in group if words in self.templates]
            for words, kept in self._without_outliers(left) if len(left) >= least else ():
                special = self.templates.pop(words)
                self.templates.setdefault(_picker(kept)(words), Template(None)).take_in(special, kept)
        if len(self.templates) == before:
            return False
        self._index_shapes()
        for words in list(self.templates):  # Those that were too few to be merged by themselves.
            general, kept = self._with_variables(words)
            if general and not self.templates[words].is_an_outlier:
                general.take_in(self.templates.pop(words), kept)
        self._index_shapes()
        return True

    def _without_outliers(self, group: list[tuple[Words, Positions]]) -> list[tuple[Words, Positions]]:
        """One "corrupted" among thousands of ordinary states stays apart. Many such values merge in the next round."""
        usual = sorted(self.templates[words].count for words, _ in group)[(len(group) - 1) // 2]
        for words, _ in group:
            self.templates[words].is_an_outlier = self.templates[words].count * _TIMES_RARER <= usual
        return [(words, kept) for words, kept in group if not self.templates[words].is_an_outlier]

    def _index_shapes(self) -> None:
        """The shape with the fewest variables is tried first."""
        self._positions = {}
        shapes = {shape for template in self.templates.values() for shape in template.shapes}
        for length, positions in sorted(shapes, key=lambda shape: (-len(shape[1]), shape)):
            if len(positions) < length:
                self._positions.setdefault(length, []).append(positions)

    def _without_rare_words(self) -> Ways:
        templates_with = Counter(word for words in self.templates for word in set(words))

        def ways(words: Words) -> Iterator[tuple[Hashable, Positions]]:
            kept = tuple(at for at, word in enumerate(words) if templates_with[word] > _RARE_WORD or _is_fixed(word))
            if len(words) / 2 <= len(kept) < len(words):
                yield _picker(kept)(words), kept

        return ways

    def _forget(self) -> None:
        """Half go: the least severe first, then the rarest and oldest. The most common tenth stays."""

        def count(words: Words) -> int:
            return self.templates[words].count

        def level(words: Words) -> int:
            return min(kind.level for kind in self.templates[words].kinds.values())

        rare = sorted(self.templates, key=count)[: -_MOST_TEMPLATES // 10]
        for words in sorted(rare, key=lambda words: -level(words))[: len(self.templates) // 2]:
            self.forgotten += count(words)
            del self.templates[words]
        self._index_shapes()


def _without_one_word(words: Words) -> Iterator[tuple[Hashable, Positions]]:
    for at, word in enumerate(words if len(words) > 1 else ()):
        if not _is_fixed(word):
            yield (at, hash(words[:at] + words[at + 1 :])), _others((at,), len(words))


def _only_the_first(length: int) -> Ways:
    def ways(words: Words) -> Iterator[tuple[Hashable, Positions]]:
        if len(words) > length:
            kept = (*range(length), *(at for at in range(length, len(words)) if _is_fixed(words[at])))
            if len(kept) < len(words):
                yield _picker(kept)(words), kept

    return ways


@lru_cache(maxsize=1 << 16)
def _is_fixed(word: bytes) -> bool:
    return bool(_NEVER_VARIABLE.search(word))


@lru_cache(maxsize=4_096)
def _others(positions: Positions, length: int) -> Positions:
    return tuple(at for at in range(length) if at not in positions)


@lru_cache(maxsize=4_096)
def _picker(positions: Sequence[int]) -> Callable[[Words], Words]:
    first = positions[0]
    return itemgetter(*positions) if len(positions) > 1 else itemgetter(slice(first, first + 1))
