"""Retries a model request after a transient failure, with exponential back-off."""

import asyncio
import random

from enki_tui.core.entries import Reply
from enki_tui.core.events import Retrying
from enki_tui.core.feature import CallModel, Feature
from enki_tui.core.ports import Request
from enki_tui.core.turn import Turn
from enki_tui.providers.errors import ProviderError

FIRST_DELAY_SECONDS = 0.5
_LONGEST_BACK_OFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 300


class Retry(Feature):
    """Repeats a model request that failed with a retryable error."""

    wraps_side_requests = True

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        retries = request.model.max_retries if request.retries is None else request.retries
        for attempt in range(1, retries + 1):
            try:
                return await proceed(request)
            except ProviderError as error:
                if not error.retryable or (error.retry_after or 0) > _MAX_RETRY_AFTER_SECONDS:
                    raise
                back_off = min(FIRST_DELAY_SECONDS * 2 ** min(attempt - 1, 10), _LONGEST_BACK_OFF_SECONDS)
                seconds = error.retry_after or round(back_off * random.uniform(1, 1.25), 2)
                turn.discard_partial_reply()
                turn.emit(Retrying(attempt, retries, seconds, error.kind, error.what_happened))
            await asyncio.sleep(seconds)
        return await proceed(request)
