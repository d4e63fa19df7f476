"""The body of a Chat Completions request."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from enki_tui.config.settings import ModelSettings
from enki_tui.core.entries import Message, Reply, Thinking, ToolResult
from enki_tui.core.ports import Request
from enki_tui.core.text import to_json
from enki_tui.providers.call_ids import IdRule
from enki_tui.providers.encoder import CACHE_HERE, Encoder, Item, Picture, effort_of, thinks

_PLACEHOLDER_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatEncoder(Encoder):
    """Encodes requests for the Chat Completions API, adapted to the server's quirks."""

    path = "/chat/completions"
    _last_role = "system"

    @property
    def limit_field(self) -> str:
        return self.quirks.limit_field

    def id_rules(self) -> tuple[IdRule, IdRule]:
        if self.quirks.short_ids:
            rule = IdRule("[A-Za-z0-9]{9}")
            return rule, rule
        return super().id_rules()

    def options(self, settings: ModelSettings) -> Mapping[str, Any]:
        return {
            "stream_options": {"include_usage": True} if settings.stream else None,
            self.limit_field: self.output_limit(settings.max_tokens),
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            **self._reasoning(settings),
        }

    def cache_options(self, request: Request) -> Mapping[str, Any]:
        usual = super().cache_options(request) if self.quirks.cache_key else {}
        return {**usual, **CACHE_HERE} if self.quirks.cache_control and not request.aside else usual

    def _reasoning(self, settings: ModelSettings) -> Mapping[str, Any]:
        if not self.quirks.chat_reasons_with_tools:
            return {"reasoning_effort": "none"}
        wanted = thinks(settings)
        depth = settings.reasoning_effort if wanted and settings.reasoning_effort != "none" else None
        switched = wanted if settings.thinking is not None or not wanted else None
        match self.quirks.switch:
            case "effort":
                return {"reasoning_effort": effort_of(settings)}
            case "reasoning":
                return {"reasoning.effort": depth, "reasoning.enabled": switched}
            case "thinking":
                return {
                    "reasoning_effort": depth,
                    "thinking.type": {True: "enabled", False: "disabled", None: None}[switched],
                }
            case "template":
                effort = settings.reasoning_effort if settings.thinking is None else depth
                return {"reasoning_effort": effort, "chat_template_kwargs.enable_thinking": switched}

    def opening(self, request: Request, options: Item) -> bytes:
        tools = {"tools": [{"type": "function", "function": tool} for tool in request.tools]} if request.tools else {}
        system = to_json({"role": "system", "content": request.system})
        return b"".join((to_json(options | tools)[:-1], b',"messages":[', system))

    def frame(self, opening: bytes) -> bytes:
        return b"".join((opening, self.history, b"]}"))

    def items(self, messages: Iterable[Message]) -> Iterator[Item]:
        for item in self._plain_items(messages):
            if filler := self._filler_role_before(item["role"]):
                yield {"role": filler, "content": "Understood." if filler == "assistant" else "Go on."}
            self._last_role = item["role"]
            yield item

    def _filler_role_before(self, role: str) -> str | None:
        last = self._last_role
        quirks = self.quirks
        if role == "user" and last == "tool" and (quirks.no_user_after_tool or quirks.alternating_roles):
            return "assistant"
        if quirks.alternating_roles and role == last != "tool":
            return "assistant" if role == "user" else "user"
        return None

    def _plain_items(self, messages: Iterable[Message]) -> Iterator[Item]:
        for _, run in groupby(messages, key=lambda message: isinstance(message, ToolResult)):
            from_tools: list[Picture] = []
            for message in run:
                if isinstance(message, Reply):
                    yield self._reply(message)
                    continue
                text, pictures = self.content(message)
                if isinstance(message, ToolResult):
                    from_tools += pictures
                    yield {"role": "tool", "tool_call_id": message.call_id, "content": text}
                else:
                    yield _from_user(text, pictures)
            if from_tools:  # A tool's message can hold only text.
                yield _from_user("The images from the results above:", from_tools)

    def _reply(self, reply: Reply) -> Item:
        message: Item = {"role": "assistant", "content": reply.text or None}
        for part in reply.parts:
            if isinstance(part, Thinking):
                message |= self._echo(part.text, self.own_data(reply, part), reply.text)
        if self.quirks.reasoning_always or (reply.calls and self.quirks.reasoning_with_calls):
            message.setdefault("reasoning_content", " ")
        if not reply.calls:
            return message
        calls: list[Item] = []
        message["tool_calls"] = calls
        for call in reply.calls:
            calls.append(
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            )
            if (extra := self.own_data(reply, call).get("extra_content")) and self.sends("extra_content"):
                calls[-1]["extra_content"] = extra
        if self.quirks.signature_with_calls:
            calls[0].setdefault("extra_content", _PLACEHOLDER_SIGNATURE)
        return message

    def _echo(self, thought: str, opaque: Item, text: str) -> Item:
        """The message fields that send reasoning back in the form in which the server sent it."""
        field = opaque.get("field")
        if (details := opaque.get("reasoning_details")) and self.sends("reasoning_details"):
            return {"reasoning_details": details}
        if field == "content":
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": thought}]}
            return {"content": [thinking, {"type": "text", "text": text}] if text else [thinking]}
        return {field: thought} if field and self.sends(field) else {}


def _from_user(text: str, pictures: Sequence[Picture]) -> Item:
    images = [{"type": "image_url", "image_url": {"url": picture.url}} for picture in pictures]
    return {"role": "user", "content": [{"type": "text", "text": text}, *images] if images else text}
