"""Keeps the values of a pod's Secrets out of what is shown of it."""

import asyncio
import base64
import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from enki_tui.config.secrets import REMOVED, Scrub
from enki_tui.core.text import plain
from enki_tui.providers.loose import record, string

_SHORTEST_SECRET, _SHORTEST_LINE = 4, 12
_FREE_TEXT = ("message", "value", "command", "args")
_PASSWORD_IN_A_URL = re.compile(r"://[^\s:/@]*:([^\s/]+)@")
_UNKNOWN = "\n[Its Secrets cannot be read, so only what looks like a key was removed.]"


@dataclass(frozen=True)
class PodSecrets:
    values: list[str]
    are_known: bool
    scrub: Scrub

    async def taken_from(self, text: str) -> str:
        return await asyncio.to_thread(self._hidden, text) + _UNKNOWN * (not self.are_known)

    def taken_from_fields(self, part: Any, key: str = "") -> Any:
        """For an object that is yet to be condensed: a value that has been cut short is no longer found."""
        if isinstance(part, dict):
            return {name: self.taken_from_fields(value, name) for name, value in part.items()}
        if isinstance(part, list):
            return [self.taken_from_fields(value, key) for value in part]
        return self._hidden(part) if isinstance(part, str) and key in _FREE_TEXT else part

    def _hidden(self, text: str) -> str:
        for value in sorted(set(self.values), key=len, reverse=True):
            text = text.replace(value, REMOVED)
        return self.scrub(text)


def names_in(part: Any) -> Iterator[str]:
    for key, value in part.items() if isinstance(part, dict) else enumerate(part) if isinstance(part, list) else ():
        if key in ("secretKeyRef", "secretRef", "secret"):
            yield from filter(None, [string(record(value).get("name") or record(value).get("secretName"))])
        else:
            yield from names_in(value)


def values_of(secret: dict[str, Any]) -> Iterator[str]:
    """In the forms in which programs print them."""
    for encoded in map(string, record(secret.get("data")).values()):
        with contextlib.suppress(ValueError):
            text = plain(base64.b64decode(encoded).decode(errors="replace")).strip()
            lines = (line for line in map(str.strip, text.splitlines()) if len(line) >= _SHORTEST_LINE)
            passwords = _PASSWORD_IN_A_URL.findall(text)
            escaped = (json.dumps(text)[1:-1], quote(text, safe=""))
            forms = (encoded, text, *escaped, *lines, *passwords, *map(unquote, passwords))
            yield from (form for form in forms if len(form) >= _SHORTEST_SECRET)
