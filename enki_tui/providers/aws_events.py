"""Reads the binary frames in which Bedrock streams the events of Messages."""

import base64
import json
from collections.abc import Iterator

from botocore.eventstream import EventStreamBuffer, ParserError

from enki_tui.providers.errors import ProviderError
from enki_tui.providers.loose import string
from enki_tui.providers.sse import json_object

_STATUSES = {"validationexception": 400, "throttlingexception": 429}


class AwsEventReader:
    """Like `EventReader`, for application/vnd.amazon.eventstream."""

    def __init__(self) -> None:
        self._frames = EventStreamBuffer()

    def feed(self, chunk: bytes) -> Iterator[tuple[str, str]]:
        self._frames.add_data(chunk)
        try:
            for frame in self._frames:
                headers = frame.headers
                payload = json_object(frame.payload.decode(errors="replace") or "{}")
                if headers.get(":message-type") == "event":
                    yield "", base64.b64decode(string(payload.get("bytes"))).decode(errors="replace")
                else:
                    kind = str(headers.get(":exception-type") or headers.get(":error-code"))
                    message = payload.get("message") or headers.get(":error-message") or kind
                    yield "error", json.dumps({"type": kind, "code": _STATUSES.get(kind.lower()), "message": message})
        except (ParserError, ValueError):
            raise ProviderError("network", "The server sent a damaged event") from None
