"""Caps how many subagents, requests and tools run at once. A call that only waits for something takes no slot."""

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
    async def held(self) -> AsyncIterator[Callable[[], None]]:
        """It yields a function that gives the slot back early."""
        while self.taken >= self.size():
            await self._freed.wait()
        self.taken += 1
        with contextlib.ExitStack() as stack:
            stack.callback(self._free)
            yield stack.close

    def _free(self) -> None:
        self.taken -= 1
        self._freed.set()
        self._freed = asyncio.Event()


class FlowControl(Feature):
    """Limits concurrent requests and tool calls. The request limit halves on a rate limit, then slowly recovers."""

    wraps_side_requests = True

    def __init__(self, limits: Callable[[], LimitSettings]) -> None:
        self.agents = Slots(lambda: limits().agents)
        self.calls = Slots(lambda: limits().tools)
        self.requests = Slots(lambda: int(min(self._adaptive_limit, limits().requests)))
        self._adaptive_limit = float("inf")
        self._reductions = 0
        self._file_locks: weakref.WeakValueDictionary[Path, asyncio.Lock] = weakref.WeakValueDictionary()

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        async with self.requests.held():
            reductions = self._reductions
            try:
                reply = await proceed(request)
            except ProviderError as error:
                # Concurrent requests hit a rate limit together, so halve the limit only once for all of them.
                if error.kind == "rate_limit" and reductions == self._reductions:
                    self._adaptive_limit = max(self.requests.size() // 2, 1)
                    self._reductions = reductions + 1
                raise
            self._adaptive_limit += 1 / self.requests.size()
            return reply

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        effects = context.effects
        if effects.background:
            return await proceed(context)
        async with contextlib.AsyncExitStack() as stack:
            if effects.command is None:
                # Lock each file: if two subagents edited it at once, the later write would undo the earlier one.
                for path in sorted(set(effects.writes)):
                    await stack.enter_async_context(self._file_locks.setdefault(path, asyncio.Lock()))
            if effects.command is not None or not effects.waits:
                context.trace.free_slot = await stack.enter_async_context(self.calls.held())
            return await proceed(context)
