"""Reads Responses events."""

import json
from collections.abc import Hashable
from typing import Any

from enki_tui.core.entries import Usage
from enki_tui.core.events import Emit
from enki_tui.providers.draft import Assembler
from enki_tui.providers.errors import provider_error
from enki_tui.providers.loose import amount, json_text, objects, record, string, tokens


class ResponsesAssembler(Assembler):
    """Builds a reply from the events of OpenAI's Responses API."""

    def __init__(self, model: str, emit: Emit) -> None:
        super().__init__(model, emit)
        self._streamed: set[Hashable] = set()
        self._done: set[Hashable] = set()

    def feed(self, event: dict[str, Any]) -> None:
        kind = string(event.get("type")).removeprefix("response.")
        item = record(event.get("item"))
        if kind == "error" or event.get("error"):
            raise provider_error(None, json.dumps(event))
        # Some servers give no index, and some change an item's id from one event to the next.
        index = event.get("output_index")
        key = index if isinstance(index, int) else string(event.get("item_id") or item.get("id") or item.get("call_id"))
        has_response_prefix = kind != event.get("type", "")
        if has_response_prefix or "output" in event:
            self.answered = True
        if kind.endswith(".delta"):
            self._take_delta(kind, string(event.get("delta")), key)
        elif kind == "reasoning_summary_part.added" and key in self._streamed:
            self.add_thinking("\n\n", key)
        elif kind == "output_item.added" and item.get("type") in ("reasoning", "function_call"):
            self._begin(item, key)
        elif kind == "output_item.done":
            self._take_item(item, key)
        elif kind in ("completed", "done", "incomplete", "failed"):
            self._close(record(event.get("response")))
        elif "output" in event:
            self._close(event)

    def _take_delta(self, kind: str, text: str, key: Hashable) -> None:
        if kind in ("output_text.delta", "refusal.delta"):
            self.add_text(text, key)
        elif kind.startswith("reasoning"):
            self.add_thinking(text, key)
        elif kind == "function_call_arguments.delta":
            self.part("call", key).pieces.append(text)
        self._streamed.add(key)

    def _begin(self, item: dict[str, Any], key: Hashable) -> None:
        part = self.part("thinking" if item["type"] == "reasoning" else "call", key)
        part.id = string(item.get("call_id")) or part.id
        part.name = string(item.get("name")) or part.name

    def _take_item(self, item: dict[str, Any], key: Hashable) -> None:
        """Read a finished item. Only this event holds the complete encrypted reasoning."""
        self._done.add(key)
        kind = item.get("type")
        unseen = key not in self._streamed
        item_id = {"item_id": item["id"]} if item.get("id") else {}
        content = objects(item.get("content"))
        summary = objects(item.get("summary"))
        if kind == "reasoning":
            if unseen:
                self.add_thinking("\n\n".join(string(part.get("text")) for part in summary or content), key)
            if item.get("encrypted_content") or content:
                kept = {name: item[name] for name in ("type", "id", "content", "encrypted_content") if item.get(name)}
                self.part("thinking", key).opaque["item"] = kept | {"summary": summary}
            else:
                # The provider stores nothing, so an item that has only an id cannot be sent back.
                self.part("thinking", key).opaque["item"] = None
        elif kind == "message":
            if unseen:
                self.add_text("".join(string(part.get("text") or part.get("refusal")) for part in content), key)
            self.part("text", key).opaque |= item_id | ({"phase": item["phase"]} if item.get("phase") else {})
        elif kind == "function_call":
            self._begin(item, key)
            call = self.part("call", key)
            call.opaque |= item_id
            if arguments := json_text(item.get("arguments")):
                call.pieces = [arguments]

    def _close(self, response: dict[str, Any]) -> None:
        if response.get("error") or response.get("status") == "failed":
            raise provider_error(None, json.dumps({"error": response.get("error") or "the response failed"}))
        self.complete = True
        output = objects(response.get("output"))
        if len(output) > len(self._done):
            for index, item in enumerate(output):
                item_id = string(item.get("id"))
                key = item_id if item_id in self._streamed | self._done else index
                if key not in self._done:
                    self._take_item(item, key)
        if response.get("status") == "incomplete":
            filtered = record(response.get("incomplete_details")).get("reason") == "content_filter"
            self.finish = "filtered" if filtered else "length"
        if usage := record(response.get("usage")):
            details = record(usage.get("input_tokens_details"))
            self.usage = Usage(
                tokens(usage.get("input_tokens")),
                tokens(details.get("cached_tokens")),
                tokens(usage.get("output_tokens")),
                tokens(details.get("cache_write_tokens")),
                amount(usage.get("cost")),
            )
