"""Classifies log lines, so that lines which differ only in their numbers and ids are of the same kind.

Regular expressions are too slow to run on every line. They run once per shape instead: a line's shape is its text with
every digit replaced by 2, and most lines share one.
"""

import re
from collections.abc import Callable
from typing import TypeVar

Kind = tuple[int, bytes]
Result = TypeVar("Result")
_MAX_COMPARED_BYTES = 4_000
_SHAPES_KEPT = 20_000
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
_STATUS_CODE = re.compile(rb'(?:" (?=222)|(?:status|code|HTTP|exit|rrno|signal)\W{1,3})(2{1,3})(?!\w|\.2)')


def kind_of(line: bytes) -> Kind:
    line = line[:_MAX_COMPARED_BYTES]
    if parts := _between_hex_ids(line.translate(_HEX_ALIKE)):
        line = _SOME_ID.join([line[part] for part in parts])
    words, status_span = _analyse_shape(line.translate(_DIGITS_ALIKE))
    number = line[status_span]
    is_http_success = len(number) == 3 and number[0] in b"23"  # All of 2xx and 3xx count as one kind.
    return words, b"" if is_http_success else number


def _cached(examine: Callable[[bytes], Result]) -> Callable[[bytes], Result]:
    """Cache results by the shape's hash. lru_cache would keep the shapes, and an access log has thousands."""
    known: dict[int, Result] = {}

    def look_up(shape: bytes) -> Result:
        result = known.get(hash(shape))
        if result is None:
            if len(known) >= _SHAPES_KEPT:
                known.clear()
            result = known[hash(shape)] = examine(shape)
        return result

    return look_up


@_cached
def _between_hex_ids(shape: bytes) -> list[slice]:
    """The stretches between the shape's hexadecimal ids. Empty if it has no such id."""
    edges = [0, *(edge for found in _HEX_ID.finditer(shape) for edge in found.span()), len(shape)]
    return list(map(slice, edges[::2], edges[1::2])) if len(edges) > 2 else []


@_cached
def _analyse_shape(shape: bytes) -> tuple[int, slice]:
    """A hash of the shape's words, and the position of its status or exit code (an empty slice if it has none)."""
    words = hash(_OTHER_ID.sub(b"", shape).translate(None, b"2 -"))
    number = _STATUS_CODE.search(shape)
    return words, slice(*number.span(1)) if number else slice(0)
