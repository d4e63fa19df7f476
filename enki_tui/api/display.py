"""Messages and events as plain JSON for a web page. All text in it is the model's or the user's: escape it."""

import io
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypedDict, Unpack

from enki_tui.api.arguments import check_keywords
from enki_tui.api.enkiball import Enkiball, client_of
from enki_tui.core.entries import History, Image, Reply, Text, Thinking, ToolResult, TurnEnd, UserMessage
from enki_tui.core.events import (
    Alert,
    Discarded,
    Event,
    Retrying,
    SlowWork,
    Summarising,
    TextDelta,
    ThinkingDelta,
    ToolOutput,
    ToolStarted,
)
from enki_tui.core.ports import Blobs
from enki_tui.core.text import strict_json, to_json
from enki_tui.core.timeline import what_happened
from enki_tui.images import BadImage, fitted
from enki_tui.sessions.chat_form import as_data_url

Json = dict[str, Any]
_THUMBNAIL_SIDE = 320
_THUMBNAIL_BYTES = 100_000


class DisplayOptions(TypedDict, total=False):
    """The keyword arguments of the display functions."""

    image_mode: Literal["data-url", "metadata-only"]
    include_thinking: bool
    include_tool_use: bool


def to_display_messages(agent: Enkiball, **options: Unpack[DisplayOptions]) -> list[Json]:
    """The agent's whole conversation."""
    record = client_of(agent).settled_session().record
    return Projection(record.blobs, options).messages(record.line())


def to_display_event(event: Event, agent: Enkiball, **options: Unpack[DisplayOptions]) -> Json | None:
    """One of that agent's events, or None if there is nothing to show of it."""
    return Projection(client_of(agent).controller.session.log.blobs, options).event(event)


def extract_display_images(messages: Iterable[Json]) -> list[Json]:
    """The image blocks of display messages, each with its `message_id`, and its `src` if it has one."""
    blocks = ((message, block) for message in messages for block in message["blocks"] if block["type"] == "image")
    return [block | block.get("original", {}) | {"message_id": message["id"]} for message, block in blocks]


def check(options: DisplayOptions) -> None:
    check_keywords(options, DisplayOptions)
    if options.get("image_mode", "data-url") not in ("data-url", "metadata-only"):
        raise ValueError('image_mode must be "data-url" or "metadata-only".')


class Projection:
    """Converts one session's entries and events, with one set of options."""

    def __init__(self, blobs: Blobs, options: DisplayOptions) -> None:
        check(options)
        self._blobs = blobs
        self._inline = options.get("image_mode", "data-url") == "data-url"
        self._thinking = options.get("include_thinking", True)
        self._tools = options.get("include_tool_use", True)

    def messages(self, entries: Iterable[Event]) -> list[Json]:
        return [message for entry in entries if (message := self._message(entry))]

    def event(self, event: Event) -> Json | None:
        if message := self._message(event):
            return {"type": "message", "message": message}
        shown = (
            isinstance(event, TextDelta | Discarded | Retrying | Summarising | SlowWork | Alert | TurnEnd)
            or (self._thinking and isinstance(event, ThinkingDelta))
            or (self._tools and isinstance(event, ToolStarted | ToolOutput))
        )
        return strict_json(to_json(event).decode()) if shown else None

    def _message(self, entry: Event) -> Json | None:
        if not isinstance(entry, UserMessage | Reply | ToolResult | History):
            return None
        role = {UserMessage: "user", Reply: "assistant", ToolResult: "tool", History: "system"}[type(entry)]
        blocks = list(self._blocks(entry))
        return {"id": entry.id, "role": role, "time": entry.time, "blocks": blocks} if blocks else None

    def _blocks(self, entry: UserMessage | Reply | ToolResult | History) -> Iterator[Json]:
        match entry:
            case History():
                yield {"type": "text", "text": what_happened(entry)}
            case UserMessage():
                yield {"type": "text", "text": entry.text}
                yield from map(self._image, entry.images)
            case ToolResult():
                if self._tools:
                    about = {"call_id": entry.call_id, "name": entry.name, "status": entry.status}
                    yield {"type": "tool_result", **about, "text": entry.text}
                yield from map(self._image, entry.images)
            case Reply():
                for part in entry.parts:
                    if not isinstance(part, Text | Thinking):
                        call = {"call_id": part.id, "name": part.name, "arguments": part.parsed_or_none()}
                        if self._tools:
                            yield {"type": "tool_use", **call}
                    elif part.text and (self._thinking or isinstance(part, Text)):
                        yield {"type": part.type, "text": part.text}

    def _image(self, image: Image) -> Json:
        block: Json = {"type": "image", "label": image.name, "media_type": image.media_type}
        with self._blobs.open(image.blob) or io.BytesIO() as file:
            block |= {"width": image.width, "height": image.height, "bytes": file.seek(0, io.SEEK_END)}
            if not self._inline:
                return block
            file.seek(0)
            content = file.read()
        try:
            small = fitted(content, [image.media_type], _THUMBNAIL_SIDE, _THUMBNAIL_BYTES)
        except BadImage:  # Its file is gone.
            return block
        return block | {
            "thumbnail": {"src": as_data_url(*small)},
            "original": {"src": as_data_url(image.media_type, content)},
        }
