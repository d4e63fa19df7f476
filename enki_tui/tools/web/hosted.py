"""A request to one of OpenAI's other services."""

from typing import Any

from enki_tui.core.entries import SideRequest, Usage
from enki_tui.core.turn import Turn
from enki_tui.core.waiting import in_time
from enki_tui.providers.loose import record, tokens
from enki_tui.providers.model import ProviderModel


async def ask_hosted(
    turn: Turn, model: ProviderModel, purpose: str, path: str, body: dict[str, Any], seconds: float
) -> dict[str, Any]:
    """Send the request, and record its usage in the turn."""
    answer = await in_time(model.transport.ask(path, {"model": model.endpoint.model} | body), seconds)
    used = record(answer.get("usage"))
    usage = Usage(tokens(used.get("input_tokens")), 0, tokens(used.get("output_tokens")))
    turn.record(SideRequest(purpose, model.name, usage))
    return answer
