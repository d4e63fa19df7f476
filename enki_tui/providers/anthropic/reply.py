"""Reads Messages events."""

import json
from typing import Any

from enki_tui.core.entries import Usage
from enki_tui.core.events import Emit
from enki_tui.providers.draft import Assembler
from enki_tui.providers.errors import provider_error
from enki_tui.providers.loose import amount, count, json_text, objects, record, string, tokens


class AnthropicAssembler(Assembler):
    """Builds a reply from the events of Anthropic's Messages API."""

    def __init__(self, model: str, emit: Emit) -> None:
        super().__init__(model, emit)
        self._counts: dict[str, Any] = {}
        self._server_block: int | None = None  # The index of a block that the server runs itself, such as web search.

    def feed(self, event: dict[str, Any]) -> None:
        index = count(event.get("index"))
        delta = record(event.get("delta"))
        match event.get("type"):
            case "message_start":
                self._take_message(record(event.get("message")))
            case "message":
                self._take_message(event)
            case "content_block_start":
                self._take_block(record(event.get("content_block")), index)
            case "content_block_delta":
                self._take_delta(delta, index)
            case "message_delta":
                self._take_ending(delta, record(event.get("usage")))
            case "message_stop":
                self.complete = True
            case kind if kind == "error" or event.get("error"):
                raise provider_error(None, json.dumps(event))

    def _take_message(self, message: dict[str, Any]) -> None:
        self.answered = True
        for index, block in enumerate(objects(message.get("content"))):
            self._take_block(block, index)
        self._take_ending(message, record(message.get("usage")))

    def _take_block(self, block: dict[str, Any], index: int) -> None:
        match block.get("type"):
            case "tool_use":
                call = self.part("call", index)
                call.id = string(block.get("id"))
                call.name = string(block.get("name"))
                if block.get("input"):
                    call.pieces.append(json_text(block["input"]))
            case "redacted_thinking":
                self.part("thinking", index).opaque["redacted"] = string(block.get("data"))
            case "text" | "thinking":
                self._take_delta(block, index)
            case _:
                self._server_block = index

    def _take_delta(self, delta: dict[str, Any], index: int) -> None:
        self.add_text(string(delta.get("text")), index)
        self.add_thinking(string(delta.get("thinking")), index)
        if signature := string(delta.get("signature")):
            opaque = self.part("thinking", index).opaque
            opaque["signature"] = opaque.get("signature", "") + signature
        if (arguments := string(delta.get("partial_json"))) and index != self._server_block:
            self.part("call", index).pieces.append(arguments)

    def _take_ending(self, holder: dict[str, Any], usage: dict[str, Any]) -> None:
        if reason := string(holder.get("stop_reason")):
            self.complete = True
            if reason in ("max_tokens", "model_context_window_exceeded"):
                self.finish = "length"
            elif reason == "refusal":
                self.finish = "filtered"
        self._counts |= {name: value for name, value in usage.items() if value}
        if usage:
            names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
            fresh, read, written, output = (tokens(self._counts.get(name)) for name in names)
            self.usage = Usage(fresh + read + written, read, output, written, amount(self._counts.get("cost")))
