"""Retries a model request after a transient failure: a few times at first, and for long once the work is under way."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import replace

from enki_tui.core.entries import Reply
from enki_tui.core.events import Retrying
from enki_tui.core.feature import CallModel, Feature
from enki_tui.core.ports import Log, Request
from enki_tui.core.text import duration
from enki_tui.core.turn import Turn
from enki_tui.providers.errors import ProviderError

FIRST_DELAY_SECONDS = 0.5
_LONGEST_BACK_OFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 300
_LONGEST_COUNTED_TRY_SECONDS = 300  # One that took longer has had the machine's sleep in it.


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
                seconds = error.retry_after or _back_off(attempt)
                turn.discard_partial_reply()
                turn.emit(Retrying(attempt, retries, seconds, error.kind, error.what_happened))
            await asyncio.sleep(seconds)
        return await proceed(request)


class Outages(Feature):
    """Waits for a provider that has answered before. It wraps the fallback, so either model may end the wait."""

    wraps_side_requests = True

    def __init__(self, max_wait: Callable[[str], float], has_fallback: Callable[[str], bool]) -> None:
        """Both take a model's name."""
        self._max_wait = max_wait
        self._has_fallback = has_fallback
        self._answered: set[str] = set()
        self._answered_in_earlier_runs: set[str] = set()

    def enter(self, log: Log) -> None:
        replies = (message for message in log.conversation.messages if isinstance(message, Reply) and message.usage)
        self._answered_in_earlier_runs = {_provider_of(reply.model) for reply in replies}
        if log.conversation.origin and log.conversation.origin.reason == "summary" and log.conversation.prefix:
            self._answered_in_earlier_runs.add(_provider_of(log.conversation.prefix.model))

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        name = request.model.name
        provider = _provider_of(name)
        max_wait = self._max_wait(name)
        if max_wait and (provider in self._answered or provider in self._answered_in_earlier_runs):
            reply = await self._until_answered(turn, request, proceed, max_wait)
        else:
            reply = await proceed(request)
        self._answered.add(provider)
        return reply

    async def _until_answered(self, turn: Turn, request: Request, proceed: CallModel, max_wait: float) -> Reply:
        is_proven = _provider_of(request.model.name) in self._answered
        one_try = replace(request, retries=0)
        # The usual retries come first where their end hands over to a fallback, or shows that no server is there.
        this_try = one_try if is_proven and not self._has_fallback(request.model.name) else request
        waited = 0.0
        attempt = 0
        while True:
            attempt += 1
            began = time.monotonic()
            try:
                return await proceed(this_try)
            except ProviderError as error:
                if not _may_pass(error) or (_is_unreached(error) and not is_proven):
                    raise
                if attempt > 1:
                    waited += min(time.monotonic() - began, _LONGEST_COUNTED_TRY_SECONDS)
                if waited >= max_wait:
                    what = f"{error.what_happened}. It went on failing for {duration(waited)} (max_wait)"
                    raise ProviderError(error.kind, what, advice=error.advice) from None
                seconds = error.retry_after or _back_off(attempt)
                is_stated = error.kind in ("rate_limit", "quota") and error.retry_after
                if not is_stated:
                    seconds = min(seconds, round(max_wait - waited + 0.01, 2))
                turn.discard_partial_reply()
                left = round(max(max_wait - waited, seconds))
                turn.emit(Retrying(attempt, 0, seconds, error.kind, error.what_happened, seconds_left=left))
                # A limit whose end is stated is no outage, but one that is renewed for ever must still end the turn.
                waited += min(seconds, max_wait / 10) if is_stated else seconds
            await _sleep_by_the_wall_clock(seconds)
            this_try = one_try


def _provider_of(model: str) -> str:
    return model.partition("/")[0]


def _back_off(attempt: int) -> float:
    seconds: float = min(FIRST_DELAY_SECONDS * 2 ** min(attempt - 1, 10), _LONGEST_BACK_OFF_SECONDS)
    return round(seconds * random.uniform(1, 1.25), 2)


def _may_pass(error: ProviderError) -> bool:
    """A redirect or a bad certificate, where all was well an hour ago, is likely a hotel's log-in page."""
    is_limit_with_an_end = error.kind == "quota" and error.status == 429 and bool(error.retry_after)
    is_intercepted = _is_redirect(error) or (error.kind == "network" and error.status is None)
    return error.retryable or is_limit_with_an_end or is_intercepted


def _is_unreached(error: ProviderError) -> bool:
    return error.kind == "network" or _is_redirect(error)


def _is_redirect(error: ProviderError) -> bool:
    return error.status in range(300, 400)


async def _sleep_by_the_wall_clock(seconds: float) -> None:
    """The event loop's clock stands still while the machine sleeps, but the provider's does not."""
    end = time.time() + seconds
    while (left := min(seconds, end - time.time())) > 0:
        await asyncio.sleep(part := min(left, _LONGEST_BACK_OFF_SECONDS))
        seconds -= part
