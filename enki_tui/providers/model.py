"""A model behind any of the three protocols."""

import asyncio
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
from enki_tui.core.ports import Blobs, Request
from enki_tui.core.sizes import BYTES_A_TOKEN
from enki_tui.core.text import byte_size
from enki_tui.providers.anthropic.reply import AnthropicAssembler
from enki_tui.providers.anthropic.request import AnthropicEncoder
from enki_tui.providers.chat.reply import ChatAssembler
from enki_tui.providers.chat.request import ChatEncoder
from enki_tui.providers.draft import Assembler
from enki_tui.providers.encoder import Encoder
from enki_tui.providers.errors import ProviderError
from enki_tui.providers.pace import NAP_SECONDS, Pace
from enki_tui.providers.quirk_detection import Lesson, QuirkCache, lessons
from enki_tui.providers.responses.reply import ResponsesAssembler
from enki_tui.providers.responses.request import ResponsesEncoder
from enki_tui.providers.sse import END_OF_STREAM
from enki_tui.providers.transport import Transport
from enki_tui.providers.window import Window
from enki_tui.providers.wire_log import WireLog

_PROTOCOLS: dict[str, tuple[type[Encoder], type[Assembler]]] = {
    "chat": (ChatEncoder, ChatAssembler),
    "responses": (ResponsesEncoder, ResponsesAssembler),
    "anthropic": (AnthropicEncoder, AnthropicAssembler),
}
_MOST_LESSONS_A_REQUEST = 6
_SLOW_START_SECONDS = 600  # A local server may first load the model, then read the prompt on a CPU.
_USUAL_START_SECONDS = 300


@dataclass
class Tuning:
    """What the user has changed for this run, for every model."""

    settings: dict[str, Any] = field(default_factory=dict)
    wire_log: WireLog = field(default_factory=WireLog)


class ProviderModel:
    def __init__(self, endpoint: Endpoint, tuning: Tuning | None = None, notebooks: Path | None = None) -> None:
        self.endpoint = endpoint
        self.name = endpoint.name
        self.max_retries = endpoint.provider_settings.max_retries
        self._tuning = tuning or Tuning()
        self.transport = Transport(endpoint, self._tuning.wire_log)
        self.context = Window(endpoint, self.transport)
        self._notebook = QuirkCache(notebooks, endpoint)
        self._quirks = self._notebook.recall()
        # One for each log, so that subagents do not make their parent encode its history again.
        self._encoders: WeakKeyDictionary[Blobs, Encoder] = WeakKeyDictionary()
        self._told_of: set[str] = set()

    @property
    def window(self) -> int:
        return self.context.tokens

    @property
    def output_limit(self) -> int | None:
        return self.settings.max_tokens

    @property
    def settings(self) -> ModelSettings:
        configured, tuned = self.endpoint.model_settings, self._tuning.settings
        return configured.model_copy(update=tuned) if tuned else configured

    @property
    def protocol(self) -> str:
        return self._protocol(self._quirks)

    async def close(self) -> None:
        await self.context.close()
        await self.transport.close()

    async def complete(self, request: Request, emit: Emit) -> Reply:
        await self.transport.ready()
        reply, encoder, estimate, learnt = await self._ask(request, emit)
        for lesson in learnt:
            if lesson.lasting:
                self._notebook.keep(self._quirks, lesson.quirks)
            self._quirks = lesson.quirks
            self._encoders.clear()
            self._keep(encoder, request)
        if not (reply.usage and (reply.usage.input_tokens or reply.usage.output_tokens)):
            reply = replace(reply, usage=Usage(estimate, 0, _tokens_in(reply), estimated=True))
        if request.aside:
            return reply
        warnings = [lesson.warning for lesson in learnt] + await self.context.after_reply(estimate, reply.usage)
        for warning in dict.fromkeys(filter(None, (*warnings, *self._losses(encoder, reply)))):
            emit(Alert(warning))
        return reply

    async def _ask(self, request: Request, emit: Emit) -> tuple[Reply, Encoder, int, list[Lesson]]:
        """The reply, with the encoder, estimated tokens and lessons of the request that was answered.

        A refused request is sent again as its error suggests.
        """
        encoder = None if request.blobs is None else self._encoders.get(request.blobs)
        if encoder is None or encoder.messages is not request.messages:
            encoder = self._new_encoder(self._quirks, request)
            self._keep(encoder, request)
        body = await encoder.body(request, self._settings_for(request))
        learnt: list[Lesson] = []
        first_guessed_at: ProviderError | None = None
        while True:
            try:
                reply = await self._exchange(encoder, body, emit)
                return reply, encoder, (len(body) - encoder.image_bytes) // BYTES_A_TOKEN, learnt
            except ProviderError as error:
                mended = await self._mended(error, encoder, request)
                if mended is None or len(learnt) == _MOST_LESSONS_A_REQUEST:
                    # Where a mere guess did not help, the error before it is the telling one.
                    if first_guessed_at and error.kind in ("bad_request", "not_found"):
                        raise first_guessed_at from None
                    raise
                encoder, body, lesson = mended
                learnt.append(lesson)
                first_guessed_at = first_guessed_at or (None if lesson.lasting else error)

    def _settings_for(self, request: Request) -> ModelSettings:
        if not request.effort or self._tuning.settings.keys() & {"reasoning_effort", "thinking"}:
            return self.settings
        return self.settings.model_copy(update={"reasoning_effort": request.effort, "thinking": None})

    def _keep(self, encoder: Encoder, request: Request) -> None:
        if request.blobs is not None and not request.aside:
            self._encoders[request.blobs] = encoder

    def _losses(self, encoder: Encoder, reply: Reply) -> Iterator[str]:
        for key in encoder.settings_left_out:
            if key not in self._told_of:
                self._told_of.add(key)
                yield f"{self.name} rejects this {key}, so it is left out."
        if reply.finish == "stop" and not (reply.calls or reply.text.strip()):
            yield f"{self.name} ended its turn without a word."

    def _protocol(self, quirks: Quirks) -> str:
        api = self.endpoint.api
        return api if api != "auto" else "responses" if quirks.has_responses else "chat"

    def _new_encoder(self, quirks: Quirks, request: Request) -> Encoder:
        return _PROTOCOLS[self._protocol(quirks)][0](self.endpoint, quirks, request.messages)

    async def _mended(
        self, error: ProviderError, encoder: Encoder, request: Request
    ) -> tuple[Encoder, bytes, Lesson] | None:
        settings, unchanged = self._settings_for(request), b""
        for lesson in (lesson for lesson in lessons(error, encoder) if lesson.quirks != encoder.quirks):
            # Not the body as it was sent: a new encoder sets its cache breakpoints elsewhere.
            unchanged = unchanged or await self._new_encoder(encoder.quirks, request).body(request, settings)
            mended = self._new_encoder(lesson.quirks, request)
            if (new_body := await mended.body(request, settings)) != unchanged:
                return mended, new_body, lesson
        return None

    async def _exchange(self, encoder: Encoder, body: bytes, emit: Emit) -> Reply:
        assembler = _PROTOCOLS[self._protocol(encoder.quirks)][1](self.name, emit)
        provider, now = self.endpoint.provider_settings, asyncio.get_running_loop().time
        slow = self.endpoint.self_hosted or not (self.settings.stream and encoder.quirks.streams)
        patience = provider.timeout or (_SLOW_START_SECONDS if slow else _USUAL_START_SECONDS)
        flowing, pace = False, Pace()
        try:
            async with (
                asyncio.timeout(patience) as deadline,
                aclosing(self.transport.post(encoder.path, body)) as events,
            ):
                async for event in events:
                    if flowing:
                        await pace.keep()
                    if event is END_OF_STREAM:
                        assembler.end_of_stream()
                    else:
                        self.context.start_learning()
                        assembler.feed(event)
                    if flowing := flowing or assembler.has_tokens:
                        deadline.reschedule(now() + provider.idle_timeout + NAP_SECONDS)
                        pace.done()
        except TimeoutError:
            if not assembler.complete:
                wait = f"{provider.idle_timeout:g} s (idle_timeout)" if flowing else f"{patience:g} s (timeout)"
                raise ProviderError("network", f"{self.endpoint.host} was silent for {wait}") from None
        except ProviderError as error:
            error.status = None if assembler.has_tokens else error.status
            # Only the closing counts are lost if the line drops after the reply's end.
            if not (assembler.complete and error.kind == "network"):
                raise error.without(self.transport.secrets) from None
        return assembler.reply()


def _tokens_in(reply: Reply) -> int:
    texts = (part.arguments if isinstance(part, ToolCall) else part.text for part in reply.parts)
    return -(-sum(map(byte_size, texts)) // BYTES_A_TOKEN)
