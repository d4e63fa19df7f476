"""Orders the passages that answer a query."""

import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from enki_tui.core.relevance import fused, most_similar
from enki_tui.sessions.passages import Kind
from enki_tui.sessions.query import Query, phrase
from enki_tui.sessions.search import Passage, Scope

_SAID: tuple[Kind, ...] = ("user", "assistant", "summary")
_DIALOGUE = ("user", "assistant")
_OUTPUT: tuple[Kind, ...] = ("call", "result")
_CANDIDATES = 150  # Of what was said, and as many again of the rest, so that dumps cannot crowd out a conclusion.
_CANDIDATES_WITH_ALL_WORDS = 60
_CANDIDATES_BY_MEANING = 30
_NEWEST_READ = 2_000  # Passages that are read for parts of words even when whole words were found.
_WEIGHTS: dict[Kind, float] = {"user": 1, "assistant": 1, "summary": 0.8, "call": 0.7, "result": 0.7}
_DUMPS = ("result of read_file ", "result of grep ")
_DUMP_WEIGHT = 0.5
_MOST_DUMPS = 3
# What a word counts for in a message that lacks it, by how far that comes after the one that has it.
_CONTEXT = {1: 0.6, -1: 0.5, 2: 0.4, -2: 0.3}
_WEAKEST_SHARE = 0.15  # Of the best score.
_MOST_AHEAD_OF_EXACT = 2
_HITS_PER_SOURCE = 3
_MOST_HITS = 60
_WITH_NEIGHBOURS = 3
_LINE_NUMBER = re.compile(r"^\s*\d+\t", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Meaning:
    """A query as an embedder sees it."""

    embedder: str
    vector: Sequence[float]


@dataclass(slots=True)
class Hit:
    passage: Passage
    copies: int = 1
    before: Passage | None = None
    after: Passage | None = None


@dataclass(slots=True)
class Answer:
    hits: list[Hit] = field(default_factory=list)  # The best first.
    unknown_words: list[str] = field(default_factory=list)  # Those that no passage has.


def best_passages(scope: Scope, query: Query, meaning: Meaning | None = None) -> Answer:
    if not query.terms:
        return Answer()
    # A short answer is found by the words of its question, which is of the other kind.
    scores = _scores(scope.of_any_kind if scope.kind in _DIALOGUE else scope, query) if query.words else {}
    scores = {passage: score for passage, score in scores.items() if scope.kind in (None, passage.kind)}
    best = max(scores.values(), default=0)
    contained = _containing(scope, query, list(scores))
    for passage in contained:
        scores.setdefault(passage, 0)
    complete = {passage.id for passage in contained} | set(_with_all_words(scope, query))
    strong = (
        each
        for each in scores
        if scores[each] >= best * _WEAKEST_SHARE or each.id in complete or query.closeness(each.text)[0]
    )
    ranked = sorted({*strong, *contained}, key=lambda passage: (scores[passage], passage.id), reverse=True)
    if meaning:
        ranked = fused(ranked, _by_meaning(scope, meaning))
    hits = _with_few_dumps(_folded(_exact_first(_complete_first(ranked, complete, query), query), query), query)
    _add_neighbours(scope, hits[:_WITH_NEIGHBOURS])
    words = [] if scope.is_of_some_entries else query.words
    unknown = [word for word in words if not scope.of_any_kind.has(query.phrase(word))]
    shown = " ".join(hit.passage.text for hit in hits).lower() if unknown else ""
    return Answer(hits, [word for word in unknown if word.lower() not in shown])


def _scores(scope: Scope, query: Query) -> dict[Passage, float]:
    """BM25 for each word, in the passage itself or else, for less, in the messages next to it."""
    phrases = list(dict.fromkeys(map(query.phrase, query.parts)))
    ids = {number for kinds in (_SAID, _OUTPUT) for number in scope.best(" OR ".join(phrases), _CANDIDATES, kinds)}
    ids.update(_with_all_words(scope, query))
    passages = {passage.id: passage for passage in scope.passages(ids)}
    dialogue = _dialogue_around(scope, list(passages.values())) if len(query.words) > 1 else {}
    totals: dict[Passage, float] = {}
    words_found = Counter[Passage]()
    for each in phrases:
        own = {passages[number]: score for number, score in scope.scores(each, ids).items()}
        words_found.update(own.keys())
        for passage, score in _with_context(own, dialogue).items():
            totals[passage] = totals.get(passage, 0) + score
    return {
        passage: total * _weight(passage) * (1 + words_found[passage] / len(phrases))
        for passage, total in totals.items()
    }


def _with_all_words(scope: Scope, query: Query) -> list[int]:
    return scope.best(" AND ".join(map(query.phrase, query.words)), _CANDIDATES_WITH_ALL_WORDS) if query.words else []


def _dialogue_around(scope: Scope, passages: Sequence[Passage]) -> dict[int, Passage]:
    near = scope.at_places({each.place + step for each in passages if each.place for step in _CONTEXT})
    admitted = scope.admits(near)
    return {passage.place: passage for passage in near if passage.place and passage.id in admitted}


def _with_context(own: Mapping[Passage, float], dialogue: Mapping[int, Passage]) -> dict[Passage, float]:
    scores = dict(own)
    for passage, score in own.items():
        for step, weight in _CONTEXT.items() if passage.place else ():
            if neighbour := dialogue.get((passage.place or 0) + step):
                scores[neighbour] = max(scores.get(neighbour, 0), score * weight)
    return scores


def _containing(scope: Scope, query: Query, found: Sequence[Passage]) -> list[Passage]:
    """What the index of words can miss: the exact string among many like it, punctuation, and parts of words."""
    contained = []
    if len(found) >= _CANDIDATES_WITH_ALL_WORDS and not any(query.closeness(each.text)[1] for each in found):
        whole = phrase(query.whole, is_prefix=True)
        contained += scope.containing([query.whole], among=whole)
        contained += scope.containing([f"{query.whole} "], among=whole)  # Not as the start of a longer name.
    return contained + scope.containing(query.terms, newest=_NEWEST_READ if found else -1)


def _by_meaning(scope: Scope, meaning: Meaning) -> list[Passage]:
    nearest = most_similar(meaning.vector, scope.vectors(meaning.embedder), _CANDIDATES_BY_MEANING)
    passages = {passage.id: passage for passage in scope.passages(nearest) if scope.kind in (None, passage.kind)}
    return [passages[number] for number in nearest if number in passages]


def _complete_first(ranked: Sequence[Passage], complete: Container[int], query: Query) -> list[Passage]:
    """A long passage with all the words scores below short ones with some. Of prose, only the best such one leads."""
    if not query.is_prose:
        return sorted(ranked, key=lambda passage: passage.id not in complete)
    best = [passage for passage in ranked if passage.id in complete][:1]
    ahead = ranked[: min(ranked.index(best[0]), _MOST_AHEAD_OF_EXACT)] if best and _is_a_dump(best[0]) else []
    return list(dict.fromkeys((*ahead, *best, *ranked)))


def _exact_first(ranked: Sequence[Passage], query: Query) -> list[Passage]:
    """Passages with the exact string lead. But what was said in those words beats a dump that happens to hold them."""
    ordered = sorted(ranked, key=lambda passage: query.closeness(passage.text), reverse=True)
    if not query.is_prose and ordered and query.closeness(ordered[0].text)[0]:
        return [passage for passage in ordered if query.closeness(passage.text)[0]]  # The rest would be noise.
    if not (query.is_prose and ordered and ordered[0].kind in _OUTPUT):
        return ordered
    better = [passage for passage in ranked[: ranked.index(ordered[0])] if passage.kind in _SAID]
    return list(dict.fromkeys((*better[:_MOST_AHEAD_OF_EXACT], *ordered)))


def _folded(passages: Sequence[Passage], query: Query) -> list[Hit]:
    """One hit for all copies of a text, as of a file that was read twice, and only a few for one long output."""
    hits: dict[tuple[str, ...], Hit] = {}
    sources = Counter[tuple[int, int]]()
    for passage in passages:
        excerpt = query.excerpt(passage.text, 300)[1]
        words = tuple((_LINE_NUMBER.sub("", excerpt) if _is_a_dump(passage) else excerpt).split())
        if words in hits:
            hits[words].copies += 1
        elif sources[passage.session, passage.entry] < _HITS_PER_SOURCE:
            sources[passage.session, passage.entry] += 1
            hits[words] = Hit(passage)
    return list(hits.values())


def _with_few_dumps(hits: Sequence[Hit], query: Query) -> list[Hit]:
    """Some part of a long file fits almost any words, so all but the best few go last, unless they match exactly."""
    loose = [hit for hit in hits if _is_a_dump(hit.passage) and not query.closeness(hit.passage.text)[0]]
    late = {hit.passage.id for hit in loose[_MOST_DUMPS:]}
    return sorted(hits, key=lambda hit: hit.passage.id in late)[:_MOST_HITS]


def _is_a_dump(passage: Passage) -> bool:
    return passage.label.startswith(_DUMPS)


def _weight(passage: Passage) -> float:
    return _DUMP_WEIGHT if _is_a_dump(passage) else _WEIGHTS[passage.kind]


def _add_neighbours(scope: Scope, hits: Sequence[Hit]) -> None:
    for hit in hits:
        if place := hit.passage.place:
            near = {each.place: each for each in scope.at_places([place - 1, place + 1])}
            hit.before, hit.after = near.get(place - 1), near.get(place + 1)
