"""Makes a turn of the embedded app one of its program's Enkiball too, for on_tool_event, capture and interrupt."""

import asyncio
from functools import partial
from typing import Any

from enki_tui.agent.agent import Agent
from enki_tui.api.enkiball import Enkiball
from enki_tui.api.operation import Operation, call_back
from enki_tui.core.entries import TurnEnd
from enki_tui.core.events import Emit, Event


async def run_in_library(enkiball: Enkiball, listener: Emit) -> TurnEnd:
    async def work(agent: Agent, operation: Operation[Any]) -> TurnEnd:
        def hear(event: Event) -> None:
            listener(event)  # Not by way of the operation, where a slow callback would hold up the screen.
            operation.hear(event)

        agent.listener = listener
        return await agent.run(hear)

    exchange = enkiball._exchange(work, {})
    exchange.logs_alerts = False
    if on_tool := exchange.on_every_tool:
        exchange.on_every_tool = lambda call: call_back(partial(on_tool, call))
    enkiball._driver.admit(exchange.operation, in_line=True)
    async with exchange.operation as operation:
        async for event in operation:
            await exchange.atake(event)
    end: TurnEnd | None = operation.result()
    if end is None:  # The program has interrupted it.
        raise asyncio.CancelledError
    return end
