"""Reads Chat Completions chunks, in the many shapes that servers give them."""

import json
import re
from typing import Any

from enki_tui.core.entries import Usage
from enki_tui.core.events import Emit
from enki_tui.providers.draft import Assembler, PartDraft, has_complete_arguments
from enki_tui.providers.errors import ProviderError, provider_error
from enki_tui.providers.loose import amount, json_text, objects, record, string, tokens

# Finish reasons. Any other, such as "eos", is a server's own word for a normal end.
_FILTERED = re.compile("content_filter|sensitive|safety|recitation|prohibited|blocklist")
_FAILED = re.compile("error|abort|malformed|insufficient")


class ChatAssembler(Assembler):
    """Builds a reply from the chunks of the Chat Completions API."""

    def __init__(self, model: str, emit: Emit) -> None:
        super().__init__(model, emit)
        self._calls: list[tuple[Any, PartDraft]] = []  # Each with the index that the server gave it.

    def feed(self, event: dict[str, Any]) -> None:
        choice = next(iter(objects(event.get("choices"))), {})
        groq = record(event.get("x_groq"))
        has_choices = isinstance(event.get("choices"), list)
        looks_like_error = not has_choices and any(event.get(key) for key in ("message", "msg", "detail", "base_resp"))
        for holder in (event, choice, groq):
            if holder.get("error") or (holder is event and looks_like_error and not event.get("usage")):
                raise provider_error(None, json.dumps(holder))
        if has_choices:
            self.answered = True
        # A closing chunk may repeat the whole message.
        delta = record(choice.get("delta")) or ({} if self.has_tokens else record(choice.get("message")))
        self._take_reasoning(delta)
        self._take_content(delta.get("content"))
        self._take_content(delta.get("refusal"))
        for call in objects(delta.get("tool_calls")):
            self._take_call(call, whole="message" in choice and "delta" not in choice)
        if reason := string(choice.get("finish_reason")).lower():
            self.complete = True
            if reason in ("length", "model_length", "max_tokens"):
                self.finish = "length"
            elif _FILTERED.search(reason):
                self.finish = "filtered"
            elif _FAILED.search(reason):
                raise ProviderError("overloaded", f"The provider gave up on the reply ({reason[:100]})")
        for holder in (groq, choice, event):
            if usage := record(holder.get("usage")):
                self.usage = _usage(usage)

    def end_of_stream(self) -> None:
        self.complete = True  # Some servers send no finish reason.

    def _take_reasoning(self, delta: dict[str, Any]) -> None:
        details = objects(delta.get("reasoning_details"))
        for detail in details:
            _merge_detail(self.part("thinking").opaque.setdefault("reasoning_details", []), detail)
        for name in ("reasoning_content", "reasoning"):
            if thought := string(delta.get(name)):
                return self._think(thought, name)
        return self.add_thinking("".join(string(detail.get("text") or detail.get("summary")) for detail in details))

    def _think(self, thought: str, field: str) -> None:
        self.part("thinking").opaque["field"] = field
        self.add_thinking(thought)

    def _take_content(self, content: Any) -> None:
        self.add_text(string(content))
        for part in objects(content):
            inner = part.get("thinking")
            if thought := string(inner) or "".join(string(item.get("text")) for item in objects(inner)):
                self._think(thought, "content")
            self.add_text(string(part.get("text")))

    def _take_call(self, piece: dict[str, Any], *, whole: bool) -> None:
        function = record(piece.get("function"))
        index = piece.get("index")
        call_id = string(piece.get("id"))
        name = string(function.get("name"))
        name = name.partition("<|")[0].removeprefix("functions.")  # Chat template tokens leak into the name.
        call = None if whole else self._continued(index, call_id, name)
        if call is None:
            call = self.part("call", len(self._calls))
            self._calls.append((index, call))
        call.id = call.id or call_id
        call.name = call.name or name
        arguments = json_text(function.get("arguments"))
        # An object that follows complete arguments replaces them: a placeholder {} came first, or the call is repeated.
        if (
            arguments.startswith("{")
            and "".join(call.pieces[-2:]).rstrip().endswith("}")
            and has_complete_arguments(call)
        ):
            if arguments != "{}":
                call.pieces = [arguments]
        elif arguments != "null" or any(call.pieces):
            call.pieces.append(arguments)
        if extra := piece.get("extra_content"):
            # A signature that arrives on its own, after the calls, belongs to the first call.
            is_on_its_own = index is None and not (function or call_id)
            owner = self._calls[0][1] if is_on_its_own else call
            owner.opaque["extra_content"] = extra

    def _continued(self, index: Any, call_id: str, name: str) -> PartDraft | None:
        """The call that this fragment continues, if any. Servers may omit or repeat the index, the id and the name."""
        candidates = [call for known, call in self._calls if index is None or known == index]
        latest = candidates[-1] if candidates else None
        call = next((call for call in candidates if call_id and call.id == call_id), latest)
        if call is None and not name and self._calls and not has_complete_arguments(self._calls[-1][1]):
            return self._calls[-1][1]
        if call is None or not (name and call.name):
            return call
        if name != call.name:
            return None
        if call_id and call.id and call_id != call.id:
            in_mid_arguments = any(call.pieces) and not has_complete_arguments(call)
            return call if in_mid_arguments and index is not None else None
        # The same name after complete arguments starts a second call, unless both the index and the id match.
        return None if has_complete_arguments(call) and not (call_id and index is not None) else call


def _merge_detail(details: list[dict[str, Any]], detail: dict[str, Any]) -> None:
    """Join the fragments of a signed reasoning block, since its signature is valid only for the whole block."""
    last = details[-1] if details else {}
    same_block = all(last.get(key) == detail.get(key) for key in ("type", "index"))
    if not last or not same_block or "data" in detail or last.get("signature"):
        details.append(dict(detail))
        return
    for key, value in detail.items():
        if key in ("text", "summary"):
            last[key] = string(last.get(key)) + string(value)
        elif value:
            last[key] = value


def _usage(usage: dict[str, Any]) -> Usage:
    details = record(usage.get("prompt_tokens_details"))
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
    counts = (usage.get("prompt_tokens"), cached, usage.get("completion_tokens"), details.get("cache_write_tokens"))
    input_tokens, cached_tokens, output_tokens, written = map(tokens, counts)
    # Some servers leave reasoning out of completion_tokens, although it is billed.
    output_tokens = max(output_tokens, tokens(usage.get("total_tokens")) - input_tokens)
    return Usage(input_tokens, cached_tokens, output_tokens, written, amount(usage.get("cost")))
