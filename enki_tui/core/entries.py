"""What a session's log holds. These fields are the stored format: see docs/sessions.md before changing one."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from enki_tui.core.errors import Failure, ToolError
from enki_tui.core.text import strict_json

_KEY_NAMES = str.maketrans({"\n": "⏎", "\r": "⏎", "\x03": "^C", "\x04": "^D"})
_FILE_OF_A_PATCH = re.compile(r"^\*\*\* \w+ File:(.+)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens of one request, or the sum of several."""

    input_tokens: int = 0  # Includes the cached ones.
    cached_tokens: int = 0
    output_tokens: int = 0
    cache_write_tokens: int = 0  # Also among the input tokens.
    cost_usd: float | None = None  # Of one request, where the provider says.
    estimated: bool = False  # The provider gave no counts.

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            estimated=self.estimated or other.estimated,
        )


@dataclass(frozen=True, slots=True)
class Image:
    """An image in a message. Its bytes are a blob of the session."""

    blob: str
    media_type: str
    width: int
    height: int
    name: str


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Text:
    """A part of a reply that is meant for the user."""

    text: str
    opaque: dict[str, Any] | None = None  # What the provider wants back with this part, such as a signature.
    type: Literal["text"] = "text"


@dataclass(frozen=True, slots=True)
class Thinking:
    """A part of a reply that holds the model's reasoning."""

    text: str
    opaque: dict[str, Any] | None = None
    type: Literal["thinking"] = "thinking"


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A part of a reply that asks for a tool to be run."""

    id: str
    name: str
    arguments: str  # As the model wrote them, which need not be JSON.
    opaque: dict[str, Any] | None = None
    type: Literal["call"] = "call"

    def parsed(self) -> dict[str, Any]:
        try:
            value = strict_json(self.arguments.strip() or "{}")
        except ValueError as error:
            raise ToolError(f"The arguments are not valid JSON ({error}). Send the call again.") from None
        if not isinstance(value, dict):
            raise ToolError("The arguments must be one JSON object. Send the call again.")
        return value

    def parsed_or_none(self) -> dict[str, Any] | None:
        try:
            return self.parsed()
        except ToolError:
            return None

    @property
    def main_argument(self) -> str:
        """The argument that says most about the call in a one-line view."""
        strings = {key: value for key, value in (self.parsed_or_none() or {}).items() if isinstance(value, str)}
        if patched_files := _FILE_OF_A_PATCH.findall(strings.get("input", "")):
            return ", ".join(
                dict.fromkeys(posixpath.join(strings.get("cwd", ""), name.strip()) for name in patched_files)
            )
        if "action" in strings and strings.keys() <= {"action", "id", "message"}:
            words = " ".join(strings[key] for key in ("action", "id", "message") if key in strings)
            return words.translate(_KEY_NAMES)
        telling = (
            strings[key] for key in ("command", "pattern", "query", "path", "prompt", "text", "name") if key in strings
        )
        return next(telling, next(iter(strings.values()), ""))


Part = Text | Thinking | ToolCall


@dataclass(frozen=True, slots=True, kw_only=True)
class Stamped:
    """The log fills these in as it appends an entry."""

    id: int = 0
    parent: int = 0
    time: str = ""


@dataclass(frozen=True, slots=True)
class Prefix(Stamped):
    """What every request starts with, until the next such entry."""

    system: str
    tools: tuple[ToolSpec, ...]
    model: str
    reason: str
    type: Literal["prefix"] = "prefix"
    instructions: str | None = field(default=None, kw_only=True)  # The end of `system`, which features added.
    first_time: str | None = field(default=None, kw_only=True)  # The `time` of the session's first, if this is later.

    @property
    def began(self) -> str:
        return self.first_time or self.time


@dataclass(frozen=True, slots=True)
class UserMessage(Stamped):
    """What the user sent. It is recorded when the model's next step takes it from the queue."""

    text: str
    images: tuple[Image, ...] = ()
    type: Literal["user"] = "user"


@dataclass(frozen=True, slots=True)
class Notice(Stamped):
    """Words from Enkiball to the model. One with a topic supersedes the last on that topic."""

    text: str
    topic: str | None = None
    type: Literal["notice"] = "notice"


@dataclass(frozen=True, slots=True)
class Reply(Stamped):
    """The model's answer to one request, recorded before any of its calls runs."""

    parts: tuple[Part, ...]
    model: str
    finish: str = "stop"  # Or "length" (the output limit), or "cut" (an interrupt or an error).
    usage: Usage | None = None
    type: Literal["assistant"] = "assistant"

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def thinking(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Thinking))

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


@dataclass(frozen=True, slots=True)
class ToolResult(Stamped):
    """The result of a tool call. Every recorded call gets exactly one."""

    call_id: str
    name: str
    text: str
    status: str = "ok"  # Or "failed", "denied", "interrupted".
    display: dict[str, Any] = field(default_factory=dict)
    blob: str | None = None  # The whole result, where `text` is an excerpt.
    seconds: float | None = None
    images: tuple[Image, ...] = ()
    type: Literal["tool_result"] = "tool_result"

    @property
    def ok(self) -> bool:
        return self.status == "ok"


@dataclass(frozen=True, slots=True)
class TurnEnd(Stamped):
    """The last event of every turn. `stop` is "done", "interrupted", "error", or the limit that was reached."""

    stop: str
    error: Failure | None = None
    type: Literal["turn_end"] = "turn_end"


@dataclass(frozen=True, slots=True)
class Note(Stamped):
    """A feature's own record. The model never sees it."""

    owner: str
    data: dict[str, Any]
    type: Literal["note"] = "note"


@dataclass(frozen=True, slots=True)
class SideRequest(Stamped):
    """What a request beside the conversation used."""

    purpose: str
    model: str
    usage: Usage | None = None
    type: Literal["side_request"] = "side_request"


Message = UserMessage | Notice | Reply | ToolResult
Carried = Message | Prefix | Note


@dataclass(frozen=True, slots=True)
class History(Stamped):
    """Replaces all that came before it with the entries it holds, so a resume reads no further back."""

    entries: tuple[Carried, ...]
    reason: str
    data: dict[str, Any] = field(default_factory=dict)  # What was done, for the user to see.
    in_turn: bool = False
    type: Literal["history"] = "history"


Entry = Carried | TurnEnd | History | SideRequest
