"""Keeps the latest lines of a server's log output and connection events, with secrets removed."""

from collections import deque
from collections.abc import Iterable

from enki_tui.core.text import plain

_MOST_LINES = 500
_LONGEST_LINE = 1_000
_SHORTEST_SECRET = 6


class ServerLog:
    """A bounded log of one server."""

    def __init__(self) -> None:
        self.lines: deque[str] = deque(maxlen=_MOST_LINES)
        self._secrets: set[str] = set()

    def hide(self, secrets: Iterable[str]) -> None:
        self._secrets |= {secret for secret in secrets if len(secret) >= _SHORTEST_SECRET}

    def cleaned(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return plain(text[:_LONGEST_LINE])

    def write(self, text: str) -> None:
        lines = deque(filter(str.strip, text.splitlines()), _MOST_LINES)
        self.lines.extend(map(self.cleaned, lines))
