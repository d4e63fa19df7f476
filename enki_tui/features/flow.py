"""Caps how many subagents, requests and tools run at once. What only waits for something else holds no slot."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from enki_tui.config.settings import LimitSettings
from enki_tui.core.entries import Reply
from enki_tui.core.feature import CallModel, CallTool, Feature
from enki_tui.core.ports import Request
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.turn import Turn
from enki_tui.providers.errors import ProviderError


class Slots:
    """A semaphore whose size may change."""

    def __init__(self, size: Callable[[], int]) -> None:
        self.size = size
        self.taken = 0
        self._freed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        while self.taken >= self.size():
            await self._freed.wait()
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1
            self._freed.set()
            self._freed = asyncio.Event()


class FlowControl(Feature):
    """Innermost, so that neither a question nor the pause before a retry happens inside a slot."""

    wraps_side_requests = True

    def __init__(self, limits: Callable[[], LimitSettings]) -> None:
        self.agents = Slots(lambda: limits().agents)
        self.calls = Slots(lambda: limits().tools)
        self.requests = Slots(lambda: int(min(self._tolerated, limits().requests)))
        self._tolerated = float("inf")
        self._cuts = 0
        self._writing: weakref.WeakValueDictionary[Path, asyncio.Lock] = weakref.WeakValueDictionary()

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        async with self.requests.held():
            cuts = self._cuts
            try:
                reply = await proceed(request)
            except ProviderError as error:
                # The requests that went out together fail together, which is one sign and not ten.
                if error.kind == "rate_limit" and cuts == self._cuts:
                    self._tolerated, self._cuts = max(self.requests.size() // 2, 1), cuts + 1
                raise
            self._tolerated += 1 / self.requests.size()
            return reply

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        effects = context.effects
        if effects.background or (effects.waits and effects.command is None):
            return await proceed(context)
        async with contextlib.AsyncExitStack() as held:
            # Of two subagents that edit one file at once, the later would undo the other's change.
            for path in sorted(set(effects.writes)) if effects.command is None else ():
                await held.enter_async_context(self._writing.setdefault(path, asyncio.Lock()))
            await held.enter_async_context(self.calls.held())
            return await proceed(context)
