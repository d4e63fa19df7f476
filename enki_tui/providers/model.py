"""A model behind any of the three protocols."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from enki_tui.config.endpoints import Endpoint
from enki_tui.config.presets import Quirks
from enki_tui.config.settings import ModelSettings
from enki_tui.core.entries import Reply, ToolCall, Usage
from enki_tui.core.events import Alert, Emit
from enki_tui.core.ports import Blobs, LeftOut, Request
from enki_tui.core.sizes import BYTES_A_TOKEN
from enki_tui.core.text import byte_size
from enki_tui.core.time_limits import time_limit
from enki_tui.providers import token_counts
from enki_tui.providers.anthropic.reply import AnthropicAssembler
from enki_tui.providers.anthropic.request import AnthropicEncoder
from enki_tui.providers.chat.reply import ChatAssembler
from enki_tui.providers.chat.request import ChatEncoder
from enki_tui.providers.draft import Assembler
from enki_tui.providers.encoder import Encoder
from enki_tui.providers.errors import ProviderError
from enki_tui.providers.quirk_cache import QuirkCache
from enki_tui.providers.quirk_detection import Workaround, workarounds_for
from enki_tui.providers.responses.reply import ResponsesAssembler
from enki_tui.providers.responses.request import ResponsesEncoder
from enki_tui.providers.sse import END_OF_STREAM
from enki_tui.providers.throttle import SLEEP_SECONDS, Throttle
from enki_tui.providers.transport import Transport
from enki_tui.providers.window import Window
from enki_tui.providers.wire_log import WireLog

_PROTOCOLS: dict[str, tuple[type[Encoder], type[Assembler]]] = {
    "chat": (ChatEncoder, ChatAssembler),
    "responses": (ResponsesEncoder, ResponsesAssembler),
    "anthropic": (AnthropicEncoder, AnthropicAssembler),
}
_MAX_WORKAROUNDS_PER_REQUEST = 6
_SLOW_START_SECONDS = 600  # A local server may first load the model, then read the prompt on a CPU.
_USUAL_START_SECONDS = 300


@dataclass
class Tuning:
    """What the user has changed for this run, for every model."""

    settings: dict[str, Any] = field(default_factory=dict)
    wire_log: WireLog = field(default_factory=WireLog)


class ProviderModel:
    """A model at a provider. It sends requests, streams the replies, and works around the server's quirks."""

    def __init__(self, endpoint: Endpoint, tuning: Tuning | None = None, cache_folder: Path | None = None) -> None:
        self.endpoint = endpoint
        self.name = endpoint.name
        self.max_retries = endpoint.provider_settings.max_retries
        self._tuning = tuning or Tuning()
        self.transport = Transport(endpoint, self._tuning.wire_log)
        self.context = Window(endpoint, self.transport)
        self._quirk_cache = QuirkCache(cache_folder, endpoint)
        self._quirks = self._quirk_cache.load()
        # One for each log, so that subagents do not make their parent encode its history again.
        self._encoders: WeakKeyDictionary[Blobs, Encoder] = WeakKeyDictionary()
        self._reported: set[str] = set()
        self._is_short_of_credit = False

    @property
    def window(self) -> int:
        return self.context.tokens

    @property
    def output_limit(self) -> int | None:
        return self.settings.max_tokens

    @property
    def settings(self) -> ModelSettings:
        configured = self.endpoint.model_settings
        tuned = self._tuning.settings
        return configured.model_copy(update=tuned) if tuned else configured

    @property
    def protocol(self) -> str:
        return self._protocol(self._quirks)

    async def close(self) -> None:
        await self.context.close()
        await self.transport.close()

    async def complete(self, request: Request, emit: Emit) -> Reply:
        await self.transport.ready()
        quirks = _with_left_out(self._quirks, request.left_out or LeftOut())
        reply, encoder, estimate, applied = await self._ask(request, quirks, emit)
        for workaround in applied:
            if workaround.persistent:
                self._quirk_cache.save(quirks, workaround.quirks)
            quirks = workaround.quirks
        if applied:
            self._quirks = _with_left_out(encoder.quirks, LeftOut())
            self._cache_encoder(encoder, request)
            if request.left_out:
                request.left_out.thinking_through = encoder.quirks.stale_thinking_through
                request.left_out.images_through = encoder.quirks.old_images_through
        if isinstance(encoder, AnthropicEncoder) and self.endpoint.api_is_guessed and not self._quirks.messages_worked:
            self._quirks = replace(self._quirks, messages_worked=True)
            self._quirk_cache.save(encoder.quirks, replace(encoder.quirks, messages_worked=True))
            encoder.quirks = replace(encoder.quirks, messages_worked=True)
        if reply.finish == "length":  # Credit may have been added since.
            self._quirks = replace(self._quirks, affordable_output=None)
        if not (reply.usage and (reply.usage.input_tokens or reply.usage.output_tokens)):
            reply = replace(reply, usage=await _own_count(request, reply, estimate))
        if request.aside:
            return reply
        warnings = [workaround.warning for workaround in applied]
        warnings += await self.context.after_reply(estimate, reply.usage)
        for warning in dict.fromkeys(filter(None, (*warnings, *self._reply_warnings(encoder, reply)))):
            emit(Alert(warning))
        return reply

    async def _ask(self, request: Request, quirks: Quirks, emit: Emit) -> tuple[Reply, Encoder, int, list[Workaround]]:
        """Send the request, and resend it with workarounds for as long as its errors suggest some.

        Returns the reply with the encoder, the estimated tokens and the workarounds of the request that succeeded.
        """
        encoder = None if request.blobs is None else self._encoders.get(request.blobs)
        if encoder is None or encoder.messages is not request.messages or encoder.quirks != quirks:
            encoder = self._new_encoder(quirks, request)
            self._cache_encoder(encoder, request)
        body = await encoder.body(request, self._settings_for(request))
        applied: list[Workaround] = []
        error_before_guess: ProviderError | None = None
        while True:
            try:
                reply = await self._exchange(encoder, body, emit)
                return reply, encoder, (len(body) - encoder.image_bytes) // BYTES_A_TOKEN, applied
            except ProviderError as error:
                found = await self._find_workaround(error, encoder, request)
                if found is None or len(applied) == _MAX_WORKAROUNDS_PER_REQUEST:
                    # If a guessed workaround did not help, the error that led to it says more than this one.
                    if error_before_guess and error.kind in ("bad_request", "not_found"):
                        raise error_before_guess from None
                    raise
                encoder, body, workaround = found
                applied.append(workaround)
                if error_before_guess is None and not workaround.persistent:
                    error_before_guess = error

    def _settings_for(self, request: Request) -> ModelSettings:
        if not request.effort or self._tuning.settings.keys() & {"reasoning_effort", "thinking"}:
            return self.settings
        return self.settings.model_copy(update={"reasoning_effort": request.effort, "thinking": None})

    def _cache_encoder(self, encoder: Encoder, request: Request) -> None:
        if request.blobs is not None and not request.aside:
            self._encoders[request.blobs] = encoder

    def _standing_warnings(self, encoder: Encoder, reply: Reply) -> Iterator[str]:
        """What holds for every request, and so is said only once."""
        yield from (f"{self.name} rejects this {key}, so it is left out." for key in encoder.settings_left_out)
        if encoder.moved_effort and encoder.sent_effort == encoder.moved_effort[1]:
            yield f"{self.name} does not take the effort {encoder.moved_effort[0]}, so {encoder.sent_effort} is used."
        if isinstance(encoder, ChatEncoder) and not encoder.quirks.chat_reasons_with_tools:
            yield f"{self.name} reasons with tools only through Responses, which its server lacks. Reasoning is off."
        if encoder.quirks.caches and encoder.cache_watch.keeps_missing(reply.usage):
            yield (
                f"{self.name} has reported no cache hit for several steps, so each may cost the full price. "
                "If a gateway is in between, check that it passes caching on."
            )

    def _reply_warnings(self, encoder: Encoder, reply: Reply) -> Iterator[str]:
        for warning in self._standing_warnings(encoder, reply):
            if warning not in self._reported:
                self._reported.add(warning)
                yield warning
        # The amount falls with every step, so it is said only when such a limit begins.
        affordable = encoder.quirks.affordable_output
        if affordable and not self._is_short_of_credit:
            yield f"Your account's credit or limits allow {self.name} only {affordable:,} tokens a reply."
        self._is_short_of_credit = bool(affordable)

    def _protocol(self, quirks: Quirks) -> str:
        api = "chat" if self.endpoint.api_is_guessed and not quirks.has_messages else self.endpoint.api
        if api not in ("auto", "chat"):
            return api
        wants_responses = (api == "auto" and not quirks.avoids_responses) or not quirks.chat_reasons_with_tools
        return "responses" if wants_responses and quirks.has_responses else "chat"

    def _new_encoder(self, quirks: Quirks, request: Request) -> Encoder:
        encoder_class, _ = _PROTOCOLS[self._protocol(quirks)]
        return encoder_class(self.endpoint, quirks, request.messages)

    async def _find_workaround(
        self, error: ProviderError, encoder: Encoder, request: Request
    ) -> tuple[Encoder, bytes, Workaround] | None:
        """The first workaround for the error that changes the request, with the new encoder and body."""
        settings = self._settings_for(request)
        unchanged = b""
        for workaround in workarounds_for(error, encoder):
            if workaround.quirks == encoder.quirks:
                continue
            # Compare with a fresh encoding, not the body that was sent: cache breakpoints would differ from that.
            unchanged = unchanged or await self._new_encoder(encoder.quirks, request).body(request, settings)
            new_encoder = self._new_encoder(workaround.quirks, request)
            new_body = await new_encoder.body(request, settings)
            if new_body != unchanged:
                return new_encoder, new_body, workaround
        return None

    async def _exchange(self, encoder: Encoder, body: bytes, emit: Emit) -> Reply:
        _, assembler_class = _PROTOCOLS[self._protocol(encoder.quirks)]
        assembler = assembler_class(self.name, emit)
        provider = self.endpoint.provider_settings
        now = asyncio.get_running_loop().time
        slow = self.endpoint.self_hosted or not (self.settings.stream and encoder.quirks.streams)
        start_timeout = provider.timeout or (_SLOW_START_SECONDS if slow else _USUAL_START_SECONDS)
        streaming = False
        throttle = Throttle()
        try:
            async with (
                time_limit(start_timeout) as deadline,
                aclosing(self.transport.post(encoder.path, body, from_root=encoder.from_root)) as events,
            ):
                async for event in events:
                    if streaming:
                        await throttle.before_chunk()
                    if event is END_OF_STREAM:
                        assembler.end_of_stream()
                    else:
                        self.context.start_detection()
                        assembler.feed(event)
                    streaming = streaming or assembler.has_tokens
                    if streaming:
                        deadline.reschedule(now() + provider.idle_timeout + SLEEP_SECONDS)
                        throttle.after_chunk()
        except TimeoutError:
            if not assembler.complete:
                wait = f"{provider.idle_timeout:g} s (idle_timeout)" if streaming else f"{start_timeout:g} s (timeout)"
                raise ProviderError("network", f"{self.endpoint.host} was silent for {wait}") from None
        except ProviderError as error:
            if assembler.has_tokens:
                error.status = None
            # If the connection drops after the reply is complete, only the final token counts are lost.
            if not (assembler.complete and error.kind == "network"):
                raise error.without(self.transport.secrets) from None
        return assembler.reply()


def _with_left_out(quirks: Quirks, left_out: LeftOut) -> Quirks:
    """These two quirks are about one conversation, so they come with its requests and stay out of the model's own."""
    thinking = left_out.thinking_through
    images = left_out.images_through
    if (quirks.stale_thinking_through, quirks.old_images_through) == (thinking, images):
        return quirks
    return replace(quirks, stale_thinking_through=thinking, old_images_through=images)


async def _own_count(request: Request, reply: Reply, estimate: int) -> Usage:
    """For a server that reports no usage."""
    if not token_counts.is_ready():
        return Usage(estimate, 0, _tokens_in(reply), estimated=True)
    sent = await asyncio.to_thread(token_counts.count_request, request)
    return Usage(sent, 0, token_counts.count_messages([reply]), estimated=True)


def _tokens_in(reply: Reply) -> int:
    texts = (part.arguments if isinstance(part, ToolCall) else part.text for part in reply.parts)
    return math.ceil(sum(map(byte_size, texts)) / BYTES_A_TOKEN)
