"""The body of a Messages request."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any
from urllib.parse import quote

from enki_tui.config.clouds import Cloud
from enki_tui.config.presets import BUDGET_THINKING_MODELS, THINKING_BUDGETS
from enki_tui.config.settings import ModelSettings
from enki_tui.core.entries import Message, Notice, Reply, Text, Thinking, ToolResult, UserMessage
from enki_tui.core.ports import Request
from enki_tui.core.text import to_json
from enki_tui.providers.call_ids import IdRule
from enki_tui.providers.encoder import CACHE_HERE, Encoder, Item, effort_of, thinks

_USUAL_OUTPUT = 32_000  # This protocol requires an output limit.
_SMALLEST_BUDGET = 1_024
# Their names for version 2023-06-01. Bedrock has the newer version only for its newest models.
_CLOUD_VERSIONS = {"bedrock": "bedrock-2023-05-31", "vertex": "vertex-2023-10-16"}
_END_OF_MESSAGE = b"}]}"


class AnthropicEncoder(Encoder):
    """Encodes requests for Anthropic's Messages API, with its cache breakpoints."""

    path = "/v1/messages"
    from_root = True
    limit_field = "max_tokens"
    _request_ends: tuple[int, ...] = ()
    _caches = True

    def id_rules(self) -> tuple[IdRule, IdRule]:
        rule = IdRule(r"[\w-]{1,64}")
        return rule, rule

    @property
    def uses_budget(self) -> bool:
        detected = self.quirks.thinking_budget
        return bool(BUDGET_THINKING_MODELS.search(self.endpoint.model)) if detected is None else detected

    def options(self, settings: ModelSettings) -> Mapping[str, Any]:
        # Some servers want the prompt and this limit to fit the window together.
        limit = settings.max_tokens or min(_USUAL_OUTPUT, max((settings.context_window or 10**9) // 4, 1))
        limit = self.output_limit(limit) or limit
        if not thinks(settings):
            off = {"type": "disabled"} if thinks(settings) is False else None
            return {"max_tokens": limit, "thinking": off, "temperature": settings.temperature, "top_p": settings.top_p}
        # The API rejects a temperature when thinking is on.
        if self.uses_budget:
            budget = max(min(THINKING_BUDGETS.get(effort_of(settings) or "", 8_192), limit * 3 // 4), _SMALLEST_BUDGET)
            thinking = {"type": "enabled", "budget_tokens": budget}
            return {"max_tokens": max(limit, budget + _SMALLEST_BUDGET // 4), "thinking": thinking}
        effort = {"none": None, "minimal": "low"}.get(settings.reasoning_effort or "", settings.reasoning_effort)
        return {
            "max_tokens": limit,
            "thinking": {"type": "adaptive", "display": "summarized"},
            "output_config.effort": effort,
        }

    def cache_options(self, request: Request) -> Mapping[str, Any]:
        return {}  # This protocol has breakpoints instead.

    def opening(self, request: Request, options: Item) -> bytes:
        self._caches = self.sends("cache_control") and not request.aside
        if (cloud := self.endpoint.cloud) and cloud.has_own_form:
            self._move_to_path(options, cloud)
        options["system"] = [{"type": "text", "text": request.system} | (CACHE_HERE if self._caches else {})]
        if request.tools:
            options["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": t.parameters} for t in request.tools
            ]
        return to_json(options)[:-1] + b',"messages":['

    def _move_to_path(self, options: Item, cloud: Cloud) -> None:
        """Bedrock and Vertex want the model in the address, and the protocol's version in the body."""
        model = quote(str(options.pop("model")), safe=":@", errors="replace")
        options["anthropic_version"] = _CLOUD_VERSIONS[cloud.name]
        if cloud.name == "bedrock":
            self.path = f"/model/{model}/{'invoke-with-response-stream' if options.pop('stream') else 'invoke'}"
        else:
            place = f"/v1/projects/{quote(cloud.project, safe=':', errors='replace')}/locations/{cloud.region}"
            method = "streamRawPredict" if options["stream"] else "rawPredict"
            self.path = f"{place}/publishers/anthropic/models/{model}:{method}"

    def frame(self, opening: bytes) -> bytes:
        # A cache breakpoint looks back only 20 blocks, so mark the end of the previous request as well as this one's.
        self._request_ends = tuple(dict.fromkeys((*self._request_ends, len(self.history))))[-2:]
        pieces = [opening]
        start = 1
        for end in self._request_ends if self._caches else ():
            mark_at = end - len(_END_OF_MESSAGE)
            pieces += (bytes(self.history[start:mark_at]), b"," + to_json(CACHE_HERE)[1:-1])
            start = mark_at
        return b"".join((*pieces, self.history[start:], b"]}"))

    def items(self, messages: Iterable[Message]) -> Iterator[Item]:
        for are_results, run in groupby(messages, key=lambda message: isinstance(message, ToolResult)):
            items = [self._reply(m) if isinstance(m, Reply) else self._from_user(m) for m in run]
            if are_results:  # A step's results must share one message.
                items = [{"role": "user", "content": [block for item in items for block in item["content"]]}]
            yield from items

    def _from_user(self, message: UserMessage | Notice | ToolResult) -> Item:
        text, pictures = self.content(message)
        sources = ({"type": "base64", "media_type": picture.media_type, "data": picture.data} for picture in pictures)
        blocks: list[Item] = [
            *({"type": "image", "source": source} for source in sources),
            {"type": "text", "text": text},
        ]
        if isinstance(message, ToolResult):
            result = {"type": "tool_result", "tool_use_id": message.call_id, "content": blocks if pictures else text}
            blocks = [result | ({} if message.ok else {"is_error": True})]
        return {"role": "user", "content": blocks}

    def _reply(self, reply: Reply) -> Item:
        blocks: list[Item] = []
        for part in reply.parts:
            own = self.own_data(reply, part) if reply.id > self.quirks.stale_thinking_through else {}
            if isinstance(part, Text):
                if part.text.strip():
                    first_call = next((n for n, block in enumerate(blocks) if block["type"] == "tool_use"), len(blocks))
                    blocks.insert(first_call, {"type": "text", "text": part.text})
            elif not isinstance(part, Thinking):
                blocks.append({"type": "tool_use", "id": part.id, "name": part.name, "input": part.parsed()})
            elif "redacted" in own:
                blocks.append({"type": "redacted_thinking", "data": own["redacted"]})
            elif "signature" in own:
                blocks.append({"type": "thinking", "thinking": part.text, "signature": own["signature"]})
        # A message must not end with thinking, as it would if the call that followed was cut off.
        while blocks[-1]["type"].endswith("thinking"):
            blocks.pop()
        return {"role": "assistant", "content": blocks}
