"""Turns events into the protocol's updates. A stored session's entries go through the same code."""

import base64
import json
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from acp import schema

from enki_tui.acp.tool_calls import ToolCalls
from enki_tui.core.citations import UNFOUNDED
from enki_tui.core.entries import History, Note, Reply, ToolCall, ToolResult, TurnEnd, UserMessage
from enki_tui.core.events import (
    CHECK,
    STOP_EXPLANATIONS,
    TASK,
    USER_COMMAND,
    Alert,
    Discarded,
    Event,
    FileEdited,
    Retrying,
    TextDelta,
    ThinkingDelta,
    ToolOutput,
    ToolStarted,
)
from enki_tui.core.goals import GOAL_SUMMARY, summary_in
from enki_tui.core.markdown import escaped
from enki_tui.core.ports import Blobs
from enki_tui.core.text import duration, joined, one_line, plain, well_formed
from enki_tui.core.timeline import what_happened


class Updates:
    def __init__(self, workspace: Path, send: Callable[[Any], None]) -> None:
        self.calls = ToolCalls(workspace, send)
        self._send = send
        self._message_id = secrets.token_hex(8)
        self._has_streamed = False
        self._has_text = False
        self._half_a_pair = ""  # A server may split an emoji between two chunks.

    def take(self, event: Event) -> None:
        match event:
            case TextDelta() | ThinkingDelta():
                self._stream(event.text, is_thought=isinstance(event, ThinkingDelta))
            case Reply():
                self._finish(event)
            case ToolStarted() | ToolOutput() | FileEdited() | ToolResult():
                self.calls.take(event)
            case Discarded():
                if self._has_text:
                    self.remark("The reply above is withdrawn.")
                self._end_message()
            case Retrying():
                self.remark(f"Retry {event.count} in {duration(event.seconds)}. {event.message}")
            case Alert():
                self.remark(event.text)
            case Note():
                self._note(event)
            case History():
                self.remark(f"{what_happened(event)}.")
            case TurnEnd():
                if event.stop not in ("done", "error", "interrupted"):
                    self.remark(STOP_EXPLANATIONS.get(event.stop, f"Stopped: {event.stop}."))
                self._end_message()

    def replay(self, event: Event, blobs: Blobs) -> None:
        """With what the editor itself shows of a live turn: the prompt, and how it failed."""
        if isinstance(event, UserMessage):
            blocks: list[Any] = [schema.TextContentBlock(type="text", text=well_formed(event.text))]
            for image in event.images:
                if file := blobs.open(image.blob):
                    with file:
                        data = base64.b64encode(file.read()).decode()
                    blocks.append(schema.ImageContentBlock(type="image", data=data, mime_type=image.media_type))
            message_id = secrets.token_hex(8)
            for block in blocks:
                self._send(
                    schema.UserMessageChunk(session_update="user_message_chunk", content=block, message_id=message_id)
                )
        elif isinstance(event, TurnEnd) and event.stop in ("error", "interrupted"):
            self.remark(event.error.message if event.error else STOP_EXPLANATIONS["interrupted"])
        self.take(event)

    def remark(self, text: str) -> None:
        """Words of Enkiball's own, set off from the model's."""
        self.say("\n".join(f"> {escaped(line)}  " for line in plain(text).splitlines()))

    def say(self, markdown: str) -> None:
        self._chunk(f"\n\n{markdown}\n\n", secrets.token_hex(8), is_thought=False)

    def _stream(self, text: str, *, is_thought: bool) -> None:
        text = self._half_a_pair + text
        self._half_a_pair = text[-1:] if "\ud800" <= text[-1:] <= "\udbff" else ""
        self._has_streamed = True
        self._has_text |= not is_thought
        self._chunk(joined([text.removesuffix(self._half_a_pair)]), self._message_id, is_thought=is_thought)

    def _chunk(self, text: str, message_id: str, *, is_thought: bool) -> None:
        if not text:
            return
        fields: dict[str, Any] = {"content": schema.TextContentBlock(type="text", text=text), "message_id": message_id}
        if is_thought:
            self._send(schema.AgentThoughtChunk(session_update="agent_thought_chunk", **fields))
        else:
            self._send(schema.AgentMessageChunk(session_update="agent_message_chunk", **fields))

    def _finish(self, reply: Reply) -> None:
        if not self._has_streamed:
            self._stream(reply.thinking, is_thought=True)
            self._stream(reply.text, is_thought=False)
        self._end_message()
        for call in reply.calls:
            self.calls.announce(call)

    def _end_message(self) -> None:
        self._message_id = secrets.token_hex(8)
        self._has_streamed = False
        self._has_text = False
        self._half_a_pair = ""

    def _note(self, note: Note) -> None:
        data = note.data
        call_id = str(data.get("call_id"))
        if note.owner in (USER_COMMAND, CHECK) and "command" in data:
            call = ToolCall(call_id, "run_command", json.dumps({"command": data["command"]}))
            self.calls.announce(call, f"{data.get('label', '!')} {data['command']}")
            self.calls.resume(call_id)
        elif note.owner in (USER_COMMAND, CHECK):
            self.calls.take(ToolResult(call_id, "run_command", str(data.get("text")), str(data.get("status"))))
        elif note.owner == GOAL_SUMMARY:
            self.remark(str(summary_in(data)))
        elif note.owner == UNFOUNDED:
            self.remark(str(data.get("text")))
        elif note.owner.startswith(TASK) and data.get("background"):
            outcome = ", ".join(str(data[key]) for key in ("state", "summary") if data.get(key))
            self.remark(f"Task {data.get('id')}, {one_line(str(data.get('title')), 60)}: {outcome}")
