"""What the searches of sessions and of memories share: stop words, similar vectors, and merging rankings."""

import heapq
import math
from array import array
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from operator import mul
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)
STOP_WORDS = frozenset(
    """
a about all an and any are as at be been but by can could did do does for from go had has have he her him his how i if
in is it its let me my no not now of on or our please she should so that the their them then there these they this to
us was we were what when where which who why will with would you your
""".split()  # noqa: SIM905
)
_LEAST_SIMILARITY = 0.25  # With all-MiniLM-L6-v2, unrelated sentences stay below it.
_FUSION = 60  # The usual constant of reciprocal rank fusion.


def unit_vector(vector: Sequence[float]) -> "array[float]":
    length = math.hypot(*vector) or 1
    return array("f", (value / length for value in vector))


def most_similar(query: Sequence[float], items: Iterable[tuple[Item, Sequence[float]]], limit: int) -> list[Item]:
    """The items whose unit vectors are nearest to the query's, the nearest first, without unrelated ones."""
    similarities = ((sum(map(mul, query, vector)), item) for item, vector in items)
    nearest = heapq.nlargest(limit, similarities, key=lambda pair: pair[0])
    return [item for similarity, item in nearest if similarity >= _LEAST_SIMILARITY]


def fused(*rankings: Sequence[Item]) -> list[Item]:
    """Merge rankings by reciprocal rank fusion."""
    scores: Counter[Item] = Counter()
    for ranking in rankings:
        scores.update({item: 10**6 // (_FUSION + rank) for rank, item in enumerate(ranking)})
    return [item for item, _ in scores.most_common()]
