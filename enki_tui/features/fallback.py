"""Switches to the provider's fallback_model when a model keeps failing, with a circuit breaker for each model.

A model that has used up its retries is skipped for a cooldown period. Then it gets one request, with no retries:
success closes the circuit, and failure opens it for twice as long.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from enki_tui.core.entries import Reply
from enki_tui.core.events import Alert
from enki_tui.core.feature import CallModel, Feature
from enki_tui.core.ports import Model, Request
from enki_tui.core.turn import Turn
from enki_tui.providers.errors import ProviderError

_FIRST_COOLDOWN_SECONDS = 60
_MAX_COOLDOWN_SECONDS = 900
_MODEL_IS_DOWN = ("rate_limit", "overloaded", "network", "not_found", "quota")


@dataclass
class _Breaker:
    cooldown: float = 0  # Zero while the circuit is closed.
    open_until: float = 0


class Fallback(Feature):
    """Sends a request to the fallback model while the chosen model is failing."""

    wraps_side_requests = True

    def __init__(
        self, fallback_for: Callable[[str], Model | None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.clock = clock
        self._fallback_for = fallback_for
        self._breakers: defaultdict[str, _Breaker] = defaultdict(_Breaker)

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        model = request.model
        tried = {request.model.name}
        while (fallback := self._fallback_for(model.name)) and fallback.name not in tried:
            if reply := await self._through_breaker(turn, replace(request, model=model), proceed, fallback):
                return reply
            model = fallback
            tried.add(fallback.name)
        return await proceed(replace(request, model=model))

    async def _through_breaker(self, turn: Turn, request: Request, proceed: CallModel, fallback: Model) -> Reply | None:
        name = request.model.name
        breaker = self._breakers[name]
        if self.clock() < breaker.open_until:
            return None
        try:
            reply = await proceed(replace(request, retries=0) if breaker.cooldown else request)
        except ProviderError as error:
            if error.kind not in _MODEL_IS_DOWN:
                raise
            breaker.cooldown = min(breaker.cooldown * 2 or _FIRST_COOLDOWN_SECONDS, _MAX_COOLDOWN_SECONDS)
            breaker.open_until = self.clock() + max(breaker.cooldown, error.retry_after or 0)
            turn.discard_partial_reply()
            turn.emit(Alert(f"{name} failed, so {fallback.name} takes over for now. {error.what_happened}."))
            return None
        if breaker.cooldown:
            breaker.cooldown = 0
            turn.emit(Alert(f"{name} answers again."))
        return reply
