"""Reads a session of Enkiball 0.1.4, one JSON file in Chat Completions form, as a log. The file is never written."""

import base64
import binascii
import contextlib
import io
import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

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
from enki_tui.core.errors import EnkiballError
from enki_tui.core.history import SUMMARY, SUMMARY_OPENING, TITLE
from enki_tui.core.images import MAX_IMAGE_BYTES, BadImage, stored_image
from enki_tui.core.ports import Blobs
from enki_tui.core.text import to_json, well_formed
from enki_tui.sessions.record import Record
from enki_tui.sessions.session import header_line

_UNKNOWN_MODEL = "0.1.4/unknown"


class _Loose(BaseModel):
    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)


class _Function(_Loose):
    name: str = ""
    arguments: Any = "{}"


class _Call(_Loose):
    id: str = ""
    function: _Function


class _Message(_Loose):
    role: str
    content: Any = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    usage: dict[str, Any] | None = Field(None, alias="_usage")
    compact: bool = Field(False, alias="_compact")


class _File(_Loose):
    name: str | None = None
    created_at: str | None = None
    updated_at: str | None = None
    cwd: str | None = None
    messages: list[_Message]


class OldRecord(Record):
    """With `blobs`, the images are stored there; without, they are only named."""

    def __init__(self, path: Path, blobs: Blobs | None = None) -> None:
        super().__init__(path)
        self._image_store = blobs

    def header(self) -> dict[str, Any]:
        return {"cwd": self._file.cwd or "", "time": self._file.created_at or ""}

    @cached_property
    def as_log(self) -> bytes:
        file = self._file
        lines = [header_line(self.id, Path(file.cwd or ""), time=file.created_at or "", imported_from=self.path.name)]
        for number, entry in enumerate(self._entries(), 1):
            lines.append(to_json(replace(entry, id=number, parent=number - 1, time=file.updated_at or "")) + b"\n")
        return b"".join(lines)

    def _bytes(self) -> IO[bytes]:
        content, file = self.as_log, tempfile.TemporaryFile()  # noqa: SIM115  # A real file, which can be mapped.
        file.write(content)
        file.seek(0)
        return file

    @cached_property
    def _file(self) -> _File:
        try:
            return _File.model_validate(json.loads(to_json(json.loads(self.path.read_bytes()))))
        except OSError as error:
            cause = str(error.strerror)
        except ValidationError as error:
            cause = f"{'.'.join(map(str, error.errors()[0]['loc']))}: {error.errors()[0]['msg']}"
        except (ValueError, RecursionError) as error:
            cause = f"it is not JSON ({error})"
        raise EnkiballError("storage", f"Cannot read {self.path} as a session of Enkiball 0.1.4: {cause}.")

    def _entries(self) -> Iterator[Entry]:
        name = self._file.name
        title = [Note(TITLE, {"text": name, "final": True})] if name and name != "untitled" else []
        yield from title
        tools: dict[str, str] = {}
        in_turn = False
        for index, message in enumerate(self._file.messages):
            text, images = self._content(message.content)
            if message.role == "user":
                yield from [TurnEnd("done")] * in_turn
                yield UserMessage(text, images)
                in_turn = True
            elif message.role == "assistant":
                yield (reply := _reply(message, text))
                tools = {call.id: call.name for call in reply.calls}
            elif message.role == "tool":
                call_id, status = message.tool_call_id or "", "failed" if text.startswith('{"ok": false') else "ok"
                yield ToolResult(call_id, tools.get(call_id, "tool"), text, status, images=images)
            elif message.compact:
                carried: tuple[Carried, ...] = (
                    *title,
                    Note(SUMMARY, {"text": text}),
                    Notice(f"{SUMMARY_OPENING}\n{text}"),
                )
                yield History(carried, "summary", {"messages": index - 1, "summary": text}, in_turn)
            elif index:  # The first is that release's system prompt, which names its own tools.
                yield Notice(text)
        yield TurnEnd("done")

    def _content(self, content: Any) -> tuple[str, tuple[Image, ...]]:
        texts, images = [], []
        for part in content if isinstance(content, list) else [content or ""]:
            if not isinstance(part, dict) or "image" not in str(part.get("type")):
                texts.append(str(part.get("text", "") if isinstance(part, dict) else part))
            elif image := self._image(part):
                images.append(image)
            else:
                texts.append(f"[image {part.get('path', '')}{', no longer there' * bool(self._image_store)}]")
        return "\n".join(texts), tuple(images)

    def _image(self, part: dict[str, Any]) -> Image | None:
        if self._image_store is None:
            return None
        url, path = part.get("image_url"), Path(self._file.cwd or "", str(part.get("path", "")))
        with contextlib.suppress(OSError, ValueError, binascii.Error, BadImage):
            if url:
                data = str(url.get("url") if isinstance(url, dict) else url).partition(";base64,")[2]
                return stored_image(base64.b64decode(data), "image", self._image_store)
            with path.open("rb") if path.is_file() else io.BytesIO() as file:
                return stored_image(file.read(MAX_IMAGE_BYTES + 1), well_formed(path.name), self._image_store)
        return None


def _reply(message: _Message, text: str) -> Reply:
    parts: list[Part] = [part for part in (Thinking(message.reasoning_content or ""), Text(text)) if part.text]
    for call in message.tool_calls or ():
        arguments = call.function.arguments
        parts.append(
            ToolCall(call.id, call.function.name, arguments if isinstance(arguments, str) else json.dumps(arguments))
        )
    sent, got = ((message.usage or {}).get(key) for key in ("prompt_tokens", "completion_tokens"))
    usage = Usage(sent, 0, got) if isinstance(sent, int) and isinstance(got, int) else None
    return Reply(tuple(parts), _UNKNOWN_MODEL, usage=usage)
