"""Asks a model something beside the conversation: with no tools, unseen by the user, but counted."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from enki_tui.core.entries import Reply, SideRequest, Usage, UserMessage
from enki_tui.core.events import Event, TextDelta, ThinkingDelta
from enki_tui.core.feature import CallModel
from enki_tui.core.ports import Model, Request
from enki_tui.core.sizes import BYTES_A_TOKEN, text_tokens
from enki_tui.core.text import byte_size
from enki_tui.core.turn import Turn

# Takes the purpose, the system prompt, the text, and the reply's limit in bytes. Returns the reply's text.
AskInBackground = Callable[[str, str, str, int], Awaitable[str]]

_MOST_RETRIES = 2
_MOST_THINKING_BYTES = 100_000


class Rambling(Exception):
    """The reply went far past its limit, and was broken off."""


async def side_request(
    turn: Turn, model: Model, purpose: str, system: str, text: str, most_bytes: int, *, aloud: bool = False
) -> Reply:
    """With `aloud`, the turn's listener gets the text as it comes. In a running turn that would pass for a reply."""

    async def complete(request: Request) -> Reply:
        streamed = {TextDelta: 0, ThinkingDelta: 0}

        def watch(event: Event) -> None:
            if isinstance(event, TextDelta | ThinkingDelta):
                streamed[type(event)] += byte_size(event.text)
                if streamed[TextDelta] > most_bytes or streamed[ThinkingDelta] > _MOST_THINKING_BYTES:
                    usage = Usage(
                        text_tokens(system + text), 0, sum(streamed.values()) // BYTES_A_TOKEN, estimated=True
                    )
                    turn.record(SideRequest(purpose, request.model.name, usage))
                    raise Rambling
            if aloud and isinstance(event, TextDelta):
                turn.emit(event)

        return await request.model.complete(request, watch)

    ask: CallModel = complete
    for feature in reversed(turn.features):
        if feature.wraps_side_requests:
            ask = partial(feature.wrap_model, turn, proceed=ask)
    retries = min(model.max_retries, _MOST_RETRIES)
    reply = await ask(Request(model, system, (), [UserMessage(text)], None, retries, aside=True))
    turn.record(SideRequest(purpose, reply.model, reply.usage))
    return reply


def list_in(reply: str) -> Any:
    """The JSON list among a model's words. Raises ValueError or RecursionError."""
    return json.loads(reply[reply.index("[") : reply.rindex("]") + 1])
