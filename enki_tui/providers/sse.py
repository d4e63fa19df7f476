"""Cuts a stream of bytes into server-sent events, and reads their JSON."""

import json
from collections.abc import Iterator
from typing import Any

from enki_tui.providers.errors import ProviderError
from enki_tui.providers.loose import objects

END_OF_STREAM: dict[str, Any] = {"type": "end of stream"}
MAX_EVENT_BYTES = 64_000_000


class EventReader:
    """An incremental parser of server-sent events."""

    def __init__(self) -> None:
        self._open_line = bytearray()
        self._after_cr = False
        self._name = b""
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> Iterator[tuple[str, str]]:
        """The name and the data of each event that this chunk completes."""
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        for piece in rest.splitlines(keepends=True):
            self._size += len(piece)
            if self._size > MAX_EVENT_BYTES:
                raise ProviderError("network", f"The server sent an event of over {MAX_EVENT_BYTES:,} bytes")
            self._open_line += piece
            if not piece.endswith((b"\n", b"\r")):
                return
            line = bytes(self._open_line).rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
            self._open_line.clear()
            field, _, value = line.partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
            elif field == b"event":
                self._name = value.strip()
            elif not line:
                name = self._name
                data = self._data
                self._name = b""
                self._data = []
                self._size = 0
                if name or data:
                    yield name.decode(errors="replace"), b"\n".join(data).decode(errors="replace")


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        is_web_page = text.lstrip().startswith("<")
        raise ProviderError(
            "network", f"The server sent something that is not JSON: {text[:200]!r}", retryable=not is_web_page
        ) from None
    return value if isinstance(value, dict) else next(iter(objects(value)), {})
