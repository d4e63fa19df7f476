"""Converts between log entries and Chat Completions messages, which the library and the files of 0.1.4 use."""

import base64
import binascii
import contextlib
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from enki_tui.core.entries import (
    Carried,
    Entry,
    History,
    Image,
    Note,
    Notice,
    Part,
    Reply,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    TurnEnd,
    Usage,
    UserMessage,
)
from enki_tui.core.history import SUMMARY, SUMMARY_OPENING
from enki_tui.core.ports import Blobs
from enki_tui.core.text import well_formed
from enki_tui.images import MAX_IMAGE_BYTES, BadImage, stored_image

Messages = list[dict[str, Any]]
_MARKER = "[Compact summary of prior conversation]\n\n"


class Loose(BaseModel):
    """A base for imported JSON: unknown keys are ignored, and numbers are accepted as strings."""

    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)


class _Function(Loose):
    name: str = ""
    arguments: Any = "{}"


class _Call(Loose):
    id: str = ""
    function: _Function


class ChatMessage(Loose):
    """One message in Chat Completions form."""

    role: str
    content: Any = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    usage: dict[str, Any] | None = Field(None, alias="_usage")
    compact: bool = Field(False, alias="_compact")

    @property
    def is_prompt(self) -> bool:
        """Whether this is the system prompt, provided that it is the first message."""
        return self.role in ("system", "developer") and not self.compact

    @property
    def parts(self) -> list[Any]:
        return self.content if isinstance(self.content, list) else [self.content or ""]

    @property
    def text(self) -> str:
        return "\n".join(map(_text_in, self.parts))


def first_validation_error(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


@dataclass
class Importer:
    """Turns messages into entries. Images are stored in `blobs`; if that is None, the text only names them."""

    folder: Path  # For an image's relative path.
    blobs: Blobs | None
    model: str

    def entries(self, messages: Sequence[ChatMessage], retained: Sequence[Carried]) -> Iterator[Entry]:
        """Each user message opens a turn. `retained` holds the entries that survive a compaction."""
        tools: dict[str, str] = {}
        in_turn = False
        for index, message in enumerate(messages):
            text, images = self._content(message)
            if message.role == "user":
                if in_turn:
                    yield TurnEnd("done")
                yield UserMessage(text, images)
                in_turn = True
            elif message.role == "assistant":
                reply = self._reply(message, text)
                yield reply
                tools = {call.id: call.name for call in reply.calls}
            elif message.role == "tool":
                call_id = message.tool_call_id or ""
                status = "failed" if text.startswith('{"ok": false') else "ok"
                yield ToolResult(call_id, tools.get(call_id, "tool"), text, status, images=images)
            elif message.compact:
                carried = (*retained, Note(SUMMARY, {"text": text}), Notice(f"{SUMMARY_OPENING}\n{text}"))
                yield History(carried, "summary", {"messages": index, "summary": text}, in_turn)
            else:
                yield Notice(text)
        yield TurnEnd("done")

    def _content(self, message: ChatMessage) -> tuple[str, tuple[Image, ...]]:
        texts = []
        images = []
        for part in message.parts:
            if not isinstance(part, dict) or "image" not in str(part.get("type")):
                texts.append(_text_in(part))
            elif image := self._image(part):
                images.append(image)
            elif (url := _url_in(part)).startswith("http"):
                texts.append(f"[image {url}, not fetched]")
            else:
                remark = ", no longer there" if self.blobs else ""
                texts.append(f"[image {part.get('path', '')}{remark}]")
        return "\n".join(texts), tuple(images)

    def _image(self, part: dict[str, Any]) -> Image | None:
        if self.blobs is None:
            return None
        path = self.folder / str(part.get("path", ""))
        with contextlib.suppress(OSError, ValueError, binascii.Error, BadImage):
            if url := _url_in(part):
                return stored_image(base64.b64decode(url.partition(";base64,")[2]), "image", self.blobs)
            with path.open("rb") if path.is_file() else io.BytesIO() as file:
                return stored_image(file.read(MAX_IMAGE_BYTES + 1), well_formed(path.name), self.blobs)
        return None

    def _reply(self, message: ChatMessage, text: str) -> Reply:
        parts: list[Part] = [part for part in (Thinking(message.reasoning_content or ""), Text(text)) if part.text]
        for call in message.tool_calls or ():
            given = call.function.arguments
            parts.append(ToolCall(call.id, call.function.name, given if isinstance(given, str) else json.dumps(given)))
        sent, got = ((message.usage or {}).get(key) for key in ("prompt_tokens", "completion_tokens"))
        # The counts were those of another request, so mark them as estimates of the size of ours.
        usage = Usage(sent, 0, got, estimated=True) if isinstance(sent, int) and isinstance(got, int) else None
        return Reply(tuple(parts), self.model, usage=usage)


def _text_in(part: Any) -> str:
    return str(part.get("text", "") if isinstance(part, dict) else part)


def _url_in(part: dict[str, Any]) -> str:
    url = part.get("image_url") or ""
    return str(url.get("url") if isinstance(url, dict) else url)


def chat_messages(entries: Iterable[Entry], blobs: Blobs) -> Messages:
    messages: Messages = []
    for entry in entries:
        match entry:
            case UserMessage():
                messages.append({"role": "user", "content": _content(entry, blobs)})
            case ToolResult():
                messages.append({"role": "tool", "tool_call_id": entry.call_id, "content": _content(entry, blobs)})
            case Reply():
                messages.append(_from_reply(entry))
            case Notice(topic=None):
                messages.append({"role": "system", "content": entry.text})
            case History(reason="summary"):
                summary = str(entry.data.get("summary", "")).removeprefix(_MARKER)
                messages.append({"role": "system", "content": _MARKER + summary, "_compact": True})
    return messages


def as_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _image_part(image: Image, blobs: Blobs) -> dict[str, Any]:
    with blobs.open(image.blob) or io.BytesIO() as file:
        return {"type": "image_url", "image_url": {"url": as_data_url(image.media_type, file.read())}}


def _content(message: UserMessage | ToolResult, blobs: Blobs) -> str | list[dict[str, Any]]:
    images = [_image_part(image, blobs) for image in message.images]
    return [{"type": "text", "text": message.text}, *images] if images else message.text


def _from_reply(reply: Reply) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": reply.text}
    if reply.thinking:
        message["reasoning_content"] = reply.thinking
    if reply.calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in reply.calls
        ]
    if reply.usage:
        message["_usage"] = {"prompt_tokens": reply.usage.input_tokens, "completion_tokens": reply.usage.output_tokens}
    return message
