"""Redacts the values of a pod's Secrets from what is shown of it."""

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

_SHORTEST_SECRET = 4
_SHORTEST_LINE = 12
_FREE_TEXT = ("message", "value", "command", "args")
_PASSWORD_IN_A_URL = re.compile(r"://[^\s:/@]*:([^\s/]+)@")
_UNKNOWN = "\n[Its Secrets cannot be read, so only what looks like a key was removed.]"


@dataclass(frozen=True)
class PodSecrets:
    """The secret values to redact for one pod. `are_known` is false if they could not be fetched."""

    values: list[str]
    are_known: bool
    scrub: Scrub

    async def redact(self, text: str) -> str:
        redacted = await asyncio.to_thread(self.redacted, text)
        return redacted if self.are_known else redacted + _UNKNOWN

    def redact_fields(self, part: Any, key: str = "") -> Any:
        """Redact an object before it is condensed, because a truncated value would no longer be recognised."""
        if isinstance(part, dict):
            return {name: self.redact_fields(value, name) for name, value in part.items()}
        if isinstance(part, list):
            return [self.redact_fields(value, key) for value in part]
        return self.redacted(part) if isinstance(part, str) and key in _FREE_TEXT else part

    def redacted(self, text: str) -> str:
        for value in sorted(set(self.values), key=len, reverse=True):
            text = text.replace(value, REMOVED)
        return self.scrub(text)


def names_in(part: Any) -> Iterator[str]:
    """The names of the Secrets that a pod's spec refers to."""
    if isinstance(part, list):
        for item in part:
            yield from names_in(item)
    elif isinstance(part, dict):
        for key, value in part.items():
            if key not in ("secretKeyRef", "secretRef", "secret"):
                yield from names_in(value)
            elif name := string(record(value).get("name") or record(value).get("secretName")):
                yield name


def values_of(secret: dict[str, Any]) -> Iterator[str]:
    """A Secret's values, in each form in which a program might print them."""
    for encoded in map(string, record(secret.get("data")).values()):
        with contextlib.suppress(ValueError):
            text = plain(base64.b64decode(encoded).decode(errors="replace")).strip()
            lines = (line for line in map(str.strip, text.splitlines()) if len(line) >= _SHORTEST_LINE)
            passwords = _PASSWORD_IN_A_URL.findall(text)
            escaped = (json.dumps(text)[1:-1], quote(text, safe=""))
            forms = (encoded, text, *escaped, *lines, *passwords, *map(unquote, passwords))
            yield from (form for form in forms if len(form) >= _SHORTEST_SECRET)
