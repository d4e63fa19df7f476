"""Tells which lines of a log differ only in their numbers and ids.

A regular expression is too slow to run on every line, so each is run once for a line's shape, which most lines share.
"""

import re
from collections.abc import Callable
from typing import TypeVar

Kind = tuple[int, bytes]
Finding = TypeVar("Finding")
_COMPARED_OF_A_LINE, _SHAPES_KEPT = 4_000, 20_000
_DIGITS_ALIKE = bytes.maketrans(b"0123456789", b"2" * 10)
_HEX_ALIKE = bytes.maketrans(b"0123456789abcdefABCDEF", b"2" * 22)
_HEX_ID = re.compile(rb"2(?<![A-Za-z2]2)(?:x2)?[2-]{7,}(?![A-Za-z2])")
_SOME_ID = b"0" * 8
_OTHER_ID = re.compile(
    rb"""(?<![A-Za-z2])(?:
          [A-Za-z]*+2++[A-Za-z]++2[A-Za-z2]*+
        | (?<=-)[bcdfghj-np-tv-xz2]{5}  # What Kubernetes adds to a name.
        | Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun
    )(?![A-Za-z2])""",
    re.VERBOSE,
)
_TELLING_NUMBER = re.compile(rb'(?:" (?=222)|(?:status|code|HTTP|exit|rrno|signal)\W{1,3})(2{1,3})(?!\w|\.2)')


def kind_of(line: bytes) -> Kind:
    line = line[:_COMPARED_OF_A_LINE]
    if parts := _between_hex_ids(line.translate(_HEX_ALIKE)):
        line = _SOME_ID.join([line[part] for part in parts])
    words, place = _of_shape(line.translate(_DIGITS_ALIKE))
    number = line[place]
    return words, b"" if len(number) == 3 and number[0] in b"23" else number  # HTTP's successes are one kind.


def _remembered(examine: Callable[[bytes], Finding]) -> Callable[[bytes], Finding]:
    """By the shape's hash. lru_cache would keep the shapes themselves, and an access log has thousands."""
    known: dict[int, Finding] = {}

    def look_up(shape: bytes) -> Finding:
        if (finding := known.get(hash(shape))) is None:
            if len(known) >= _SHAPES_KEPT:
                known.clear()
            finding = known[hash(shape)] = examine(shape)
        return finding

    return look_up


@_remembered
def _between_hex_ids(shape: bytes) -> list[slice]:
    """Empty if it has none."""
    edges = [0, *(edge for found in _HEX_ID.finditer(shape) for edge in found.span()), len(shape)]
    return list(map(slice, edges[::2], edges[1::2])) if len(edges) > 2 else []


@_remembered
def _of_shape(shape: bytes) -> tuple[int, slice]:
    """What its words come to, and where the number is that tells how something ended."""
    number = _TELLING_NUMBER.search(shape)
    return hash(_OTHER_ID.sub(b"", shape).translate(None, b"2 -")), slice(*number.span(1) if number else (0,))
