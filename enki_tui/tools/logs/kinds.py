"""What is kept of the records of one kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from enki_tui.tools.logs.levels import Level, level_of

_CONTEXT_LINE_BYTES = 300


class Example(NamedTuple):
    """A matching record. They sort by time, and then in the order in which they were read."""

    time: float
    ordinal: int
    source: str
    number: int  # Of its first line.
    text: bytes
    is_dated: bool
    context: tuple[tuple[int, bytes], ...] = ()  # The lines around it, each with its number.

    def with_context(self, before: Sequence[bytes], after: Sequence[bytes], own_lines: int) -> "Example":
        lines = (*enumerate(before, self.number - len(before)), *enumerate(after, self.number + own_lines))
        return self._replace(context=tuple((number, line[:_CONTEXT_LINE_BYTES]) for number, line in lines))


@dataclass
class Kind:
    """The records of one template and status in one period: their number, the first and the last."""

    count: int
    first: Example
    last: Example

    @cached_property
    def level(self) -> Level:
        return level_of(self.first.text)

    def take_in(self, other: "Kind") -> None:
        self.count += other.count
        self.first = min(self.first, other.first)
        self.last = max(self.last, other.last)
