"""A circuit breaker for each model, which leads to its provider's fallback_model.

A model that has used up its retries is passed over for a while. Then it gets one request, with no retries: success
closes the circuit, and failure opens it for twice as long.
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

_FIRST_REST_SECONDS = 60
_LONGEST_REST_SECONDS = 900
_MODEL_IS_DOWN = ("rate_limit", "overloaded", "network", "not_found", "quota")


@dataclass
class _Breaker:
    rest: float = 0  # Zero while the circuit is closed.
    open_until: float = 0


class Fallback(Feature):
    wraps_side_requests = True

    def __init__(self, spare_for: Callable[[str], Model | None], clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self._spare_for = spare_for
        self._breakers: defaultdict[str, _Breaker] = defaultdict(_Breaker)

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        model, tried = request.model, {request.model.name}
        while (spare := self._spare_for(model.name)) and spare.name not in tried:
            if reply := await self._through_breaker(turn, replace(request, model=model), proceed, spare):
                return reply
            model = spare
            tried.add(spare.name)
        return await proceed(replace(request, model=model))

    async def _through_breaker(self, turn: Turn, request: Request, proceed: CallModel, spare: Model) -> Reply | None:
        name = request.model.name
        breaker = self._breakers[name]
        if self.clock() < breaker.open_until:
            return None
        try:
            reply = await proceed(replace(request, retries=0) if breaker.rest else request)
        except ProviderError as error:
            if error.kind not in _MODEL_IS_DOWN:
                raise
            breaker.rest = min(breaker.rest * 2 or _FIRST_REST_SECONDS, _LONGEST_REST_SECONDS)
            breaker.open_until = self.clock() + max(breaker.rest, error.retry_after or 0)
            turn.discard_partial_reply()
            turn.emit(Alert(f"{name} failed, so {spare.name} takes over for now. {error.what_happened}."))
            return None
        if breaker.rest:
            breaker.rest = 0
            turn.emit(Alert(f"{name} answers again."))
        return reply
