"""The body of a Responses request. Nothing is stored at the provider, so reasoning travels encrypted."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from enki_tui.config.settings import ModelSettings
from enki_tui.core.entries import Message, Reply, Text, Thinking, ToolResult
from enki_tui.core.ports import Request
from enki_tui.core.text import to_json
from enki_tui.providers.call_ids import IdRule
from enki_tui.providers.encoder import Encoder, Item, effort_of, thinks


class ResponsesEncoder(Encoder):
    """Encodes requests for OpenAI's Responses API."""

    path = "/responses"
    limit_field = "max_output_tokens"

    def id_rules(self) -> tuple[IdRule, IdRule]:
        return IdRule(r".{1,64}"), IdRule(r"[\w-]{1,64}")

    def options(self, settings: ModelSettings) -> Mapping[str, Any]:
        return {
            "store": False,
            "include": ["reasoning.encrypted_content"],
            self.limit_field: self.output_limit(settings.max_tokens),
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "reasoning.effort": effort_of(settings),
            "reasoning.summary": settings.reasoning_summary or ("auto" if thinks(settings) else None),
        }

    def opening(self, request: Request, options: Item) -> bytes:
        # Without `strict: false`, every optional argument would become a required one.
        tools = [
            {
                "type": "function",
                "name": t.name,
                "description": t.description,
                "parameters": t.parameters,
                "strict": False,
            }
            for t in request.tools
        ]
        head = to_json(options | {"instructions": request.system} | ({"tools": tools} if tools else {}))
        return head[:-1] + b',"input":['

    def frame(self, opening: bytes) -> bytes:
        return b"".join((opening, self.history[1:], b"]}"))

    def items(self, messages: Iterable[Message]) -> Iterator[Item]:
        for message in messages:
            if isinstance(message, Reply):
                yield from self._reply(message)
                continue
            text, pictures = self.content(message)
            images = [{"type": "input_image", "image_url": picture.url, "detail": "auto"} for picture in pictures]
            content = [{"type": "input_text", "text": text}, *images] if images else text
            if isinstance(message, ToolResult):
                yield {"type": "function_call_output", "call_id": message.call_id, "output": content}
            else:
                yield {"role": "user", "content": content}

    def _reply(self, reply: Reply) -> list[Item]:
        thoughts = [self.own_data(reply, part).get("item") for part in reply.parts if isinstance(part, Thinking)]
        # An item's id ties it to the reasoning before it, so it is sent only together with that.
        tied = bool(thoughts) and all(thoughts) and reply.id > self.quirks.stale_thinking_through
        items: list[Item] = []
        for part in reply.parts:
            own = self.own_data(reply, part)
            item_id = {"id": own["item_id"]} if tied and "item_id" in own else {}
            if isinstance(part, Thinking):
                if tied:
                    items.append(own["item"])
            elif isinstance(part, Text):
                phase = {"phase": own["phase"]} if "phase" in own and self.sends("phase") else {}
                message: Item = {"type": "message", "role": "assistant", "content": part.text}
                if item_id:  # The form of an output needs its id.
                    content = [{"type": "output_text", "text": part.text, "annotations": []}]
                    message |= {"status": "completed", "content": content}
                first_call = next((n for n, item in enumerate(items) if item["type"] == "function_call"), len(items))
                items.insert(first_call, message | item_id | phase)  # Some servers reject a message between calls.
            else:
                items.append(
                    {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": part.arguments}
                    | item_id
                )
        while items[-1]["type"] == "reasoning":  # Reasoning is refused without the item that it led to.
            items.pop()
        return items
